"""The one table of operations: value, derivative and domain.

A missing value (NaN) must stay missing, so a condition is a float: 1, 0 or NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special
import sympy as sp

from symprop.core.formula.operation import NUMPY_NAMESPACE, OPERATIONS, Domain, Operation

# The names that a formula may call.
FUNCTIONS: dict[str, Operation] = {}


def operation(name: str) -> Operation:
    return OPERATIONS[name]


def _operator(name: str, code: str, symbolic: Callable[..., Any], **traits: Any) -> Operation:
    arity = sum(f"{{{slot}}}" in code for slot in range(3))
    OPERATIONS[name] = Operation(name, arity, code, symbolic, **traits)
    return OPERATIONS[name]


def _function(
    names: str,
    value: np.ufunc | str,
    symbolic: Callable[..., Any],
    domain: Domain | None = None,
    slopes: Callable[..., tuple[Any, ...]] | None = None,
    branches: bool = False,
) -> Operation:
    """Add a function under its name and aliases. `value` is a ufunc, or code."""
    name = names.split()[0]
    if isinstance(value, str):
        code = value
    else:
        NUMPY_NAMESPACE[name] = value
        code = f"{name}({', '.join(f'{{{slot}}}' for slot in range(value.nin))})"
    made = _operator(name, code, symbolic, domain=domain, stable_slopes=slopes, branches=branches)
    FUNCTIONS.update(dict.fromkeys(names.split(), made))
    return made


def _unless_missing(code: str) -> str:
    return f"select(({{0}} != {{0}}) | ({{1}} != {{1}}), nan, {code})"


def _either(test: Any, then: Any, otherwise: Any) -> Any:
    return sp.Piecewise((then, test), (otherwise, True))


def _flat(*operands: Any) -> tuple[int, ...]:
    return (0,) * (len(operands) - 1)


def _comparison(name: str, sign: str, relation: Callable[..., Any]) -> Operation:
    code = _unless_missing(f"select({{0}} {sign} {{1}}, 1.0, 0.0)")
    return _operator(name, code, relation, stable_slopes=_flat)


def _symbolic_power(base: Any, exponent: Any) -> Any:
    # sympy would work out a huge whole power digit by digit.
    factors = [factor.as_base_exp()[0] for factor in sp.Mul.make_args(base)]
    bits = sum(max(abs(f.p), f.q).bit_length() for f in factors if f.is_Rational)
    huge = exponent.is_Rational and abs(exponent.p) * max(bits, 1) > 4000
    return base ** (sp.Float(exponent) if huge else exponent)


_POSITIVE = Domain(lambda a: a > 0, "its argument must be positive")
_NOT_NEGATIVE = Domain(lambda a: a >= 0, "its argument must not be negative")
_UNIT_RANGE = Domain(lambda a: abs(a) <= 1, "its argument must lie between -1 and 1")
_NOT_ZERO = Domain(lambda a: a != 0, "zero has no negative power")
_DIVISOR = Domain(lambda a, b: b != 0, "the divisor must not be zero")
_REAL_POWER = Domain(
    lambda a, b: (a > 0) | ((a == 0) & (b >= 0)) | ((a < 0) & (b == np.floor(b))),
    "a negative base needs a whole exponent, and zero has no negative power",
)

NUMPY_NAMESPACE["power"] = np.power

PI = _operator("pi", repr(np.pi), lambda: sp.pi)
IDENTITY = _operator("identity", "{0}", lambda a: a)
NEGATE = _operator("negate", "-{0}", lambda a: -a)
ADD = _operator("add", "{0} + {1}", lambda a, b: a + b)
SUBTRACT = _operator("subtract", "{0} - {1}", lambda a, b: a - b)
MULTIPLY = _operator("multiply", "{0} * {1}", lambda a, b: a * b)
DIVIDE = _operator(
    "divide",
    "{0} / {1}",
    lambda a, b: a / b,
    domain=_DIVISOR,
    stable_slopes=lambda a, b, y: (1 / b, -y / b),
)
POWER = _function(
    "pow",
    _unless_missing("power({0}, {1})"),
    _symbolic_power,
    _REAL_POWER,
    # At a = 0 these are the limits from a > 0.
    lambda a, b, y: (
        _either(sp.Eq(b, 0), 0, b * a ** (b - 1)),
        _either(sp.Eq(y, 0) & (a >= 0), 0, y * sp.log(a)),
    ),
)
SQUARE = _operator("square", "{0} * {0}", lambda a: a**2)

COMPARISONS = {
    "<": _comparison("less", "<", sp.Lt),
    "<=": _comparison("less_equal", "<=", sp.Le),
    ">": _comparison("greater", ">", sp.Gt),
    ">=": _comparison("greater_equal", ">=", sp.Ge),
    "==": _comparison("equal", "==", sp.Eq),
    "!=": _comparison("not_equal", "!=", sp.Ne),
}
# As in Python, the second condition counts only where the first does not decide.
AND = _operator("and", "select({0} == 1, {1}, {0})", sp.And, stable_slopes=_flat, branches=True)
OR = _operator("or", "select({0} == 0, {1}, {0})", sp.Or, stable_slopes=_flat, branches=True)
NOT = _operator("not", "1.0 - {0}", sp.Not, stable_slopes=_flat)
CHOOSE = _operator(
    "choose",
    "select({0} == 1, {1}, select({0} == 0, {2}, nan))",
    _either,
    stable_slopes=lambda test, a, b, y: (0, test, 1 - test),
    branches=True,
)

EXP = _function("exp", np.exp, sp.exp)
_function("expm1", np.expm1, lambda a: sp.exp(a) - 1)
_function("exp2", np.exp2, lambda a: _symbolic_power(sp.S(2), a))
_function("exp10", "power(10.0, {0})", lambda a: _symbolic_power(sp.S(10), a))
LOG = _function("log ln", np.log, sp.log, _POSITIVE)
_function("log10", np.log10, lambda a: sp.log(a, 10), _POSITIVE)
_function("log2", np.log2, lambda a: sp.log(a, 2), _POSITIVE)
_function(
    "log1p",
    np.log1p,
    lambda a: sp.log(1 + a),
    Domain(lambda a: a > -1, "its argument must be above -1"),
)
SQRT = _function("sqrt", np.sqrt, sp.sqrt, _NOT_NEGATIVE, lambda a, y: (1 / (2 * y),))
_function(
    "cbrt",
    np.cbrt,
    lambda a: sp.sign(a, evaluate=a.is_number) * sp.cbrt(sp.Abs(a, evaluate=a.is_number)),
    slopes=lambda a, y: (1 / (3 * y**2),),
)
HYPOT = _function(
    "hypot", np.hypot, lambda a, b: sp.sqrt(a**2 + b**2), slopes=lambda a, b, y: (a / y, b / y)
)

_function("sin", np.sin, sp.sin)
_function("cos", np.cos, sp.cos)
_function("tan", np.tan, sp.tan)
# (1 - a)(1 + a) keeps the digits that 1 - a² loses near the ends.
_function(
    "asin arcsin", np.arcsin, sp.asin, _UNIT_RANGE, lambda a, y: (1 / sp.sqrt((1 - a) * (1 + a)),)
)
_function(
    "acos arccos", np.arccos, sp.acos, _UNIT_RANGE, lambda a, y: (-1 / sp.sqrt((1 - a) * (1 + a)),)
)
_function("atan arctan", np.arctan, sp.atan)
_function("atan2 arctan2", np.arctan2, sp.atan2)
_function("sinh", np.sinh, sp.sinh)
_function("cosh", np.cosh, sp.cosh)
_function("tanh", np.tanh, sp.tanh, slopes=lambda a, y: (1 / sp.cosh(a) ** 2,))
_function("asinh arcsinh", np.arcsinh, sp.asinh)
_function(
    "acosh arccosh",
    np.arccosh,
    sp.acosh,
    Domain(lambda a: a >= 1, "its argument must be at least 1"),
    lambda a, y: (1 / (sp.sqrt(a - 1) * sp.sqrt(a + 1)),),
)
_function(
    "atanh arctanh",
    np.arctanh,
    sp.atanh,
    Domain(lambda a: abs(a) < 1, "its argument must lie strictly between -1 and 1"),
    lambda a, y: (1 / ((1 - a) * (1 + a)),),
)
_function("erf", scipy.special.erf, sp.erf)
_function("erfc", scipy.special.erfc, sp.erfc)

# Evaluated, sympy would take a name for complex, and turn |exp(x)| into exp(re(x)).
ABS = _function("abs", np.absolute, lambda a: sp.Abs(a, evaluate=a.is_number))
MINIMUM = _function(
    "min",
    _unless_missing("select({0} <= {1}, {0}, {1})"),
    sp.Min,
    slopes=lambda a, b, y: (_either(a <= b, 1, 0), _either(a <= b, 0, 1)),
    branches=True,
)
MAXIMUM = _function(
    "max",
    _unless_missing("select({0} >= {1}, {0}, {1})"),
    sp.Max,
    slopes=lambda a, b, y: (_either(a >= b, 1, 0), _either(a >= b, 0, 1)),
    branches=True,
)
_function("sign", np.sign, sp.sign, slopes=_flat)
_function("floor", np.floor, sp.floor, slopes=_flat)
_function("ceil", np.ceil, sp.ceiling, slopes=_flat)

# Functions of two arguments that a formula may give more.
ASSOCIATIVE = (MINIMUM, MAXIMUM, HYPOT)

# Cheaper forms of x**n, for an exponent written in the formula.
LITERAL_POWERS = {
    2.0: SQUARE,
    3.0: _operator("cube", "{0} * {0} * {0}", lambda a: a**3),
    4.0: _operator("fourth_power", "({0} * {0}) * ({0} * {0})", lambda a: a**4),
    0.5: SQRT,
    -1.0: _operator("reciprocal", "1.0 / {0}", lambda a: 1 / a, domain=_NOT_ZERO),
    -2.0: _operator("inverse_square", "1.0 / ({0} * {0})", lambda a: a**-2, domain=_NOT_ZERO),
}

# The engine's own operations, which no formula names.

# A product that is zero wherever its first factor is, even if the second is undefined.
GATE = _operator("gate", "select({0} == 0, 0.0, {0} * {1})", lambda a, b: a * b, branches=True)
# The product of the last two, but zero wherever the first is.
GATED = _operator(
    "gated",
    "select({0} == 0, 0.0, {1} * {2})",
    lambda used, a, b: _either(sp.Eq(used, 0), 0, a * b),
    stable_slopes=lambda used, a, b, y: (0, b, a),
    branches=True,
)
# Infinite where a reach into what a fit cannot determine is more than rounding of the second.
UNDETERMINED = _operator("undetermined", "select({0} > 1e-7 * {1}, inf, 0.0)", lambda a, b: sp.oo)
SPREAD = _operator(
    "spread",
    "select({0} >= 0, {0}, nan)",
    lambda a: a,
    domain=Domain(lambda a: a >= 0, "a standard deviation or width must not be negative"),
)

"""The one table of operations. A row says all that the rest of symprop knows of one.

A function needs only its names, its NumPy or SciPy function, and its sympy form. `Operation`
describes the traits that a row may add.

A missing value (NaN) must stay missing, so a condition is a float: 1, 0 or NaN.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.special as sc
import sympy as sp

from symprop.core.formula import special
from symprop.core.formula.choices import extremum, piecewise
from symprop.core.formula.operation import NUMPY_NAMESPACE, OPERATIONS, SILENT, Domain, Operation
from symprop.core.wide import extended, linear_near_zero, narrowly

# The names that a formula may call.
FUNCTIONS: dict[str, Operation] = {}
# The operation that each NumPy or SciPy ufunc stands for.
BY_UFUNC: dict[np.ufunc, Operation] = {}


def operation(name: str) -> Operation:
    return OPERATIONS[name]


def _operator(
    name: str,
    code: str,
    symbolic: Callable[..., Any],
    *,
    ufuncs: tuple[np.ufunc, ...] = (),
    **traits: Any,
) -> Operation:
    """Add an operation that formulas do not call by name. `ufuncs` compute the same."""
    arity = sum(f"{{{slot}}}" in code for slot in range(3))
    OPERATIONS[name] = Operation(name, arity, code, symbolic, **traits)
    BY_UFUNC.update(dict.fromkeys(ufuncs, OPERATIONS[name]))
    return OPERATIONS[name]


def _function(
    names: str,
    value: Callable[..., Any] | str,
    symbolic: Callable[..., Any],
    domain: Domain | None = None,
    slopes: Callable[..., tuple[Any, ...]] | None = None,
    *,
    wide: Callable[..., Any] | None = None,
    ufuncs: tuple[np.ufunc, ...] = (),
    inverse: str | None = None,
    **traits: Any,
) -> Operation:
    """Add a function under its name and aliases.

    `value` is code, a ufunc, or another function of one array. `wide` computes it on `Wide`
    numbers, and is needed only if its value or its argument may lie beyond the range of float64.
    """
    name = names.split()[0]
    if isinstance(value, str):
        code = value
    else:
        code = _call(name, value, getattr(value, "nin", 1), wide)
        ufuncs += (value,) if isinstance(value, np.ufunc) else ()
    if inverse:
        traits["inverses"] = (inverse,)
    made = _operator(
        name, code, symbolic, ufuncs=ufuncs, domain=domain, stable_slopes=slopes, **traits
    )
    FUNCTIONS.update(dict.fromkeys(names.split(), made))
    return made


def _helper(
    name: str,
    value: Callable[..., Any],
    symbolic: Callable[..., Any],
    wide: Callable[..., Any] | None = None,
) -> None:
    """Add a function of a fixed order and an argument, which only derivatives call."""
    _operator(name, _call(name, value, 2, wide), symbolic, stored=False)


def _call(name: str, value: Callable[..., Any], arity: int, wide: Callable[..., Any] | None) -> str:
    """Let code call `value` by this name, and return the code that does so."""
    NUMPY_NAMESPACE[name] = extended(value, wide)
    if getattr(np, value.__name__, None) is not value:
        SILENT.add(name)
    return f"{name}({', '.join(f'{{{slot}}}' for slot in range(arity))})"


def _unless_missing(code: str) -> str:
    return f"select(({{0}} != {{0}}) | ({{1}} != {{1}}), nan, {code})"


def _either(test: Any, then: Any, otherwise: Any) -> Any:
    return piecewise([(then, test), (otherwise, True)])


def _flat(*operands: Any) -> tuple[int, ...]:
    return (0,) * (len(operands) - 1)


def _comparison(name: str, sign: str, relation: Callable[..., Any]) -> Operation:
    code = _unless_missing(f"select({{0}} {sign} {{1}}, 1.0, 0.0)")
    return _operator(
        name, code, relation, stable_slopes=_flat, breaks_at="tie", dimension="compared"
    )


def _symbolic_power(base: Any, exponent: Any) -> Any:
    # sympy would work out a huge whole power digit by digit.
    factors = [factor.as_base_exp()[0] for factor in sp.Mul.make_args(base)]
    bits = sum(max(abs(f.p), f.q).bit_length() for f in factors if f.is_Rational)
    huge = exponent.is_Rational and abs(exponent.p) * max(bits, 1) > 4000
    return base ** (sp.Float(exponent) if huge else exponent)


_POSITIVE = Domain(lambda a: a > 0, "its argument must be positive")
_NOT_NEGATIVE = Domain(lambda a: a >= 0, "its argument must not be negative")
_UNIT_RANGE = Domain(lambda a: abs(a) <= 1, "its argument must lie between -1 and 1")
_NO_POLE_OF_GAMMA = Domain(
    lambda a: (a > 0) | (a != np.floor(a)), "its argument must not be 0 or a negative whole number"
)
_NOT_ZERO = Domain(lambda a: a != 0, "zero has no negative power")
_DIVISOR = Domain(lambda a, b: b != 0, "the divisor must not be zero")
_REAL_POWER = Domain(
    lambda a, b: (a > 0) | ((a == 0) & (b >= 0)) | ((a < 0) & (b == np.floor(b))),
    "a negative base needs a whole exponent, and zero has no negative power",
)

NUMPY_NAMESPACE["power"] = np.power

PI = _operator("pi", repr(np.pi), lambda: sp.pi, stored=False)
IDENTITY = _operator("identity", "{0}", lambda a: a, ufuncs=(np.positive,), magnifies=False)
NEGATE = _operator(
    "negate",
    "-{0}",
    lambda a: -a,
    ufuncs=(np.negative,),
    magnifies=False,
    dimension=1,
    inverses=("-u",),
)
ADD = _operator(
    "add",
    "{0} + {1}",
    lambda a, b: a + b,
    ufuncs=(np.add,),
    magnifies=False,
    dimension="alike",
    inverses=("u - c", "u - c"),
)
SUBTRACT = _operator(
    "subtract",
    "{0} - {1}",
    lambda a, b: a - b,
    ufuncs=(np.subtract,),
    magnifies=False,
    dimension="alike",
    inverses=("u + c", "c - u"),
)
MULTIPLY = _operator(
    "multiply",
    "{0} * {1}",
    lambda a, b: a * b,
    ufuncs=(np.multiply,),
    underflows=True,
    inverses=("u/c", "u/c"),
)
DIVIDE = _operator(
    "divide",
    "{0} / {1}",
    lambda a, b: a / b,
    domain=_DIVISOR,
    stable_slopes=lambda a, b, y: (1 / b, -y / b),
    ufuncs=(np.divide,),
    underflows=True,
    scale_free=True,
    inverses=("u*c", "c/u"),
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
    ufuncs=(np.power, np.float_power),
    underflows=True,
    # A root is never negative, so a negative u is left undefined.
    inverses=("u**(1/c) if u >= 0 or c == -1 else sqrt(u)", "log(u)/log(c)"),
)
SQUARE = _operator(
    "square", "{0} * {0}", lambda a: a**2, ufuncs=(np.square,), underflows=True, magnifies=False
)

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
    dimension="alike",
)

EXP = _function("exp", np.exp, sp.exp, underflows=True, inverse="log(u)")
EXPM1 = _function("expm1", np.expm1, lambda a: sp.exp(a) - 1, inverse="log1p(u)")
_function(
    "exp2", np.exp2, lambda a: _symbolic_power(sp.S(2), a), underflows=True, inverse="log2(u)"
)
_function(
    "exp10",
    "power(10.0, {0})",
    lambda a: _symbolic_power(sp.S(10), a),
    ufuncs=(sc.exp10,),
    underflows=True,
    inverse="log10(u)",
)
LOG = _function("log ln", np.log, sp.log, _POSITIVE, scale_free=True, inverse="exp(u)")
_function(
    "log10", np.log10, lambda a: sp.log(a, 10), _POSITIVE, scale_free=True, inverse="exp10(u)"
)
_function("log2", np.log2, lambda a: sp.log(a, 2), _POSITIVE, scale_free=True, inverse="exp2(u)")
_function(
    "log1p",
    np.log1p,
    lambda a: sp.log(1 + a),
    Domain(lambda a: a > -1, "its argument must be above -1"),
    inverse="expm1(u)",
)
SQRT = _function(
    "sqrt",
    np.sqrt,
    sp.sqrt,
    _NOT_NEGATIVE,
    lambda a, y: (1 / (2 * y),),
    scale_free=True,
    dimension=1 / 2,
    inverse="u**2 if u >= 0 else sqrt(u)",
)
_function(
    "cbrt",
    np.cbrt,
    lambda a: sp.sign(a, evaluate=a.is_number) * sp.cbrt(sp.Abs(a, evaluate=a.is_number)),
    slopes=lambda a, y: (1 / (3 * y**2),),
    scale_free=True,
    dimension=1 / 3,
    inverse="u**3",
)
HYPOT = _function(
    "hypot",
    np.hypot,
    lambda a, b: sp.sqrt(a**2 + b**2),
    slopes=lambda a, b, y: (a / y, b / y),
    magnifies=False,
    dimension="alike",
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
_function("atan2 arctan2", np.arctan2, sp.atan2, underflows=True, dimension="compared")
_function("sinh", np.sinh, sp.sinh, inverse="asinh(u)")
_function("cosh", np.cosh, sp.cosh)
_function("tanh", np.tanh, sp.tanh, slopes=lambda a, y: (1 / sp.cosh(a) ** 2,), inverse="atanh(u)")
_function("asinh arcsinh", np.arcsinh, sp.asinh, inverse="sinh(u)")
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
    inverse="tanh(u)",
)

_function("erf", sc.erf, sp.erf, wide=linear_near_zero(narrowly(sc.erf), 2 / np.sqrt(np.pi)))
_function("erfc", sc.erfc, sp.erfc, wide=special.wide_erfc, underflows=True)
_function(
    "ndtr normcdf",
    sc.ndtr,
    lambda a: sp.erfc(-a / sp.sqrt(2)) / 2,
    wide=lambda x: special.wide_erfc(-x / np.sqrt(2)) / 2,
    underflows=True,
    symbol="Phi",
)
_function(
    "expit logistic sigmoid",
    sc.expit,
    lambda a: 1 / (1 + sp.exp(-a)),
    # The usual y(1 - y) is 0 as soon as y rounds to 1.
    slopes=lambda a, y: (1 / (4 * sp.cosh(a / 2) ** 2),),
    compiled="1.0 / (1.0 + exp(-{0}))",
    wide=lambda x: 1 / (1 + np.exp(-x)),
    underflows=True,
    inverse="logit(u)",
)
_function(
    "logit",
    sc.logit,
    lambda a: sp.log(a / (1 - a)),
    Domain(lambda a: (a > 0) & (a < 1), "its argument must lie strictly between 0 and 1"),
    lambda a, y: (1 / (a * (1 - a)),),
    # The second form keeps its digits near 1/2.
    compiled="select({0} < 0.25, log({0} / (1.0 - {0})), log1p((2.0*{0} - 1.0) / (1.0 - {0})))",
    wide=lambda x: np.where(x < 1e-300, np.log(x), sc.logit(x.narrowed())),
    inverse="expit(u)",
)

_function(
    "gamma",
    sc.gamma,
    sp.gamma,
    _NO_POLE_OF_GAMMA,
    wide=special.wide_gamma,
    underflows=True,
    symbol="Gamma",
)
_function(
    "gammaln lgamma",
    sc.gammaln,
    lambda a: sp.log(sp.Abs(sp.gamma(a), evaluate=a.is_number)),
    _NO_POLE_OF_GAMMA,
    lambda a, y: (sp.polygamma(0, a),),
)
_function("loggamma", sc.loggamma, sp.loggamma, _POSITIVE)
_helper("polygamma", special.polygamma, sp.polygamma)

# sympy writes a Bessel function's slope with the neighbouring orders, which holds at 0 too.
_function("j0 besselj0", sc.j0, lambda a: sp.besselj(0, a), symbol="J_0")
_function(
    "j1 besselj1",
    sc.j1,
    lambda a: sp.besselj(1, a),
    wide=linear_near_zero(narrowly(sc.j1), 0.5),
    symbol="J_1",
)
_helper("jv", sc.jv, sp.besselj)
_function(
    "i0 besseli0",
    sc.i0,
    lambda a: sp.besseli(0, a),
    wide=lambda x: sc.i0e(x) * np.exp(abs(x)),
    symbol="I_0",
)
_function(
    "i1 besseli1",
    sc.i1,
    lambda a: sp.besseli(1, a),
    wide=linear_near_zero(lambda x: sc.i1e(x) * np.exp(abs(x)), 0.5),
    symbol="I_1",
)
_helper("iv", sc.iv, sp.besseli, wide=lambda order, x: sc.ive(order, x) * np.exp(abs(x)))

_function(
    "lambertw LambertW",
    special.lambertw,
    sp.LambertW,
    Domain(lambda a: a >= special.LAMBERT_BRANCH_POINT, "its argument must be at least -1/e"),
    # sympy's y/(a(1 + y)) is 0/0 at 0.
    lambda a, y: (sp.exp(-y) / (1 + y),),
    wide=linear_near_zero(special.wide_lambertw),
    inverse="u*exp(u) if u >= -1 else sqrt(u)",
    symbol="W",
)

# Evaluated, sympy would take a name for complex, and turn |exp(x)| into exp(re(x)).
ABS = _function(
    "abs",
    np.absolute,
    lambda a: sp.Abs(a, evaluate=a.is_number),
    ufuncs=(np.fabs,),
    magnifies=False,
    breaks_at="zero",
    dimension=1,
)
MINIMUM = _function(
    "min",
    _unless_missing("select({0} <= {1}, {0}, {1})"),
    partial(extremum, sp.Min),
    slopes=lambda a, b, y: (_either(a <= b, 1, 0), _either(a <= b, 0, 1)),
    ufuncs=(np.minimum,),
    breaks_at="tie",
    dimension="alike",
    branches=True,
)
MAXIMUM = _function(
    "max",
    _unless_missing("select({0} >= {1}, {0}, {1})"),
    partial(extremum, sp.Max),
    slopes=lambda a, b, y: (_either(a >= b, 1, 0), _either(a >= b, 0, 1)),
    ufuncs=(np.maximum,),
    breaks_at="tie",
    dimension="alike",
    branches=True,
)
_function("sign", np.sign, sp.sign, slopes=_flat, breaks_at="zero", dimension="compared")
_function("floor", np.floor, sp.floor, slopes=_flat, breaks_at="whole")
_function("ceil", np.ceil, sp.ceiling, slopes=_flat, breaks_at="whole")

# Functions of two arguments that a formula may give more.
ASSOCIATIVE = (MINIMUM, MAXIMUM, HYPOT)

# Cheaper forms of x**n, for an exponent written in the formula.
LITERAL_POWERS = {
    2.0: SQUARE,
    3.0: _operator("cube", "{0} * {0} * {0}", lambda a: a**3, underflows=True),
    4.0: _operator("fourth_power", "({0} * {0}) * ({0} * {0})", lambda a: a**4, underflows=True),
    0.5: SQRT,
    -1.0: _operator(
        "reciprocal",
        "1.0 / {0}",
        lambda a: 1 / a,
        domain=_NOT_ZERO,
        ufuncs=(np.reciprocal,),
        underflows=True,
        scale_free=True,
    ),
    -2.0: _operator(
        "inverse_square",
        "1.0 / ({0} * {0})",
        lambda a: a**-2,
        domain=_NOT_ZERO,
        underflows=True,
        scale_free=True,
    ),
}

# The engine's own operations, which no formula names.

# A product that is zero wherever its first factor is, even if the second is undefined.
GATE = _operator(
    "gate", "select({0} == 0, 0.0, {0} * {1})", lambda a, b: a * b, branches=True, underflows=True
)
# The product of the last two, but zero wherever the first is.
GATED = _operator(
    "gated",
    "select({0} == 0, 0.0, {1} * {2})",
    lambda used, a, b: _either(sp.Eq(used, 0), 0, a * b),
    stable_slopes=lambda used, a, b, y: (0, b, a),
    branches=True,
    underflows=True,
    stored=False,
)
# Infinite where a row depends on a direction that a fit's data leave open. The first argument is
# the size of that dependence, and the second is the scale below which it is only rounding.
UNDETERMINED = _operator(
    "undetermined", "select({0} > 1e-7 * {1}, inf, 0.0)", lambda a, b: sp.oo, stored=False
)
# A standard deviation or a width: its argument, but undefined where that is negative.
SPREAD = _operator(
    "spread",
    "select({0} >= 0, {0}, nan)",
    lambda a: a,
    domain=Domain(lambda a: a >= 0, "a standard deviation or width must not be negative"),
)

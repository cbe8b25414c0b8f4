"""Every row of the table of functions against mpmath: value and derivative."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import sympy

from symprop import Model, Normal
from symprop.core.formula.functions import FUNCTIONS, LITERAL_POWERS
from symprop.core.formula.operation import OPERATIONS
from symprop.errors import collected_warnings
from tests.formula.test_special_functions import SPECIAL
from tests.shorthand import close, estimate, figures

SIZES = [
    1e-300,
    1e-160,
    1e-20,
    1e-8,
    0.3,
    1 - 1e-12,
    1 + 1e-12,
    2.5,
    25.5,
    700.5,
    1e15,
    1e160,
    1e300,
]
POINTS = [sign * size for size in SIZES for sign in (1, -1)]
PAIRED = [1e-200, -3e-200, 0.7, -2.0, 3.0, 40.5, 2e200, -1e200]

# Each function's value, then its partial derivatives, as in any table of integrals.
REFERENCES = {
    "exp": (mp.exp, mp.exp),
    "expm1": (mp.expm1, mp.exp),
    "exp2": (lambda a: 2**a, lambda a: 2**a * mp.log(2)),
    "exp10": (lambda a: 10**a, lambda a: 10**a * mp.log(10)),
    "log": (mp.log, lambda a: 1 / a),
    "log10": (mp.log10, lambda a: 1 / (a * mp.log(10))),
    "log2": (lambda a: mp.log(a, 2), lambda a: 1 / (a * mp.log(2))),
    "log1p": (mp.log1p, lambda a: 1 / (1 + a)),
    "sqrt": (mp.sqrt, lambda a: 1 / (2 * mp.sqrt(a))),
    "cbrt": (lambda a: mp.sign(a) * mp.cbrt(abs(a)), lambda a: 1 / (3 * mp.cbrt(a * a))),
    "sin": (mp.sin, mp.cos),
    "cos": (mp.cos, lambda a: -mp.sin(a)),
    "tan": (mp.tan, lambda a: mp.sec(a) ** 2),
    "asin": (mp.asin, lambda a: 1 / mp.sqrt(1 - a * a)),
    "acos": (mp.acos, lambda a: -1 / mp.sqrt(1 - a * a)),
    "atan": (mp.atan, lambda a: 1 / (1 + a * a)),
    "sinh": (mp.sinh, mp.cosh),
    "cosh": (mp.cosh, mp.sinh),
    "tanh": (mp.tanh, lambda a: mp.sech(a) ** 2),
    "asinh": (mp.asinh, lambda a: 1 / mp.sqrt(a * a + 1)),
    "acosh": (mp.acosh, lambda a: 1 / mp.sqrt(a * a - 1)),
    "atanh": (mp.atanh, lambda a: 1 / (1 - a * a)),
    "erf": (mp.erf, lambda a: 2 * mp.exp(-a * a) / mp.sqrt(mp.pi)),
    "erfc": (
        lambda a: mp.erfc(max(min(a, 1e5), -1e5)),
        lambda a: -2 * mp.exp(-a * a) / mp.sqrt(mp.pi),
    ),
    "abs": (abs, mp.sign),
    "sign": (mp.sign, lambda a: 0),
    "floor": (mp.floor, lambda a: 0),
    "ceil": (mp.ceil, lambda a: 0),
    "pow": (mp.power, lambda a, b: b * a ** (b - 1), lambda a, b: a**b * mp.log(a)),
    "hypot": (mp.hypot, lambda a, b: a / mp.hypot(a, b), lambda a, b: b / mp.hypot(a, b)),
    "atan2": (mp.atan2, lambda a, b: b / (a * a + b * b), lambda a, b: -a / (a * a + b * b)),
    "min": (min, lambda a, b: int(a < b), lambda a, b: int(b < a)),
    "max": (max, lambda a, b: int(a > b), lambda a, b: int(b > a)),
    "add": (lambda a, b: a + b, lambda a, b: 1, lambda a, b: 1),
    "subtract": (lambda a, b: a - b, lambda a, b: 1, lambda a, b: -1),
    "multiply": (lambda a, b: a * b, lambda a, b: b, lambda a, b: a),
    "divide": (lambda a, b: a / b, lambda a, b: 1 / b, lambda a, b: -a / b**2),
    "negate": (lambda a: -a, lambda a: -1),
    "identity": (lambda a: a, lambda a: 1),
    "square": (lambda a: a**2, lambda a: 2 * a),
    "cube": (lambda a: a**3, lambda a: 3 * a**2),
    "fourth_power": (lambda a: a**4, lambda a: 4 * a**3),
    "reciprocal": (lambda a: 1 / a, lambda a: -1 / a**2),
    "inverse_square": (lambda a: a**-2, lambda a: -2 / a**3),
}
SPELLINGS = {
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a*b",
    "divide": "a/b",
    "negate": "-a",
    "identity": "a",
    **{op.name: f"a**{power}" for power, op in LITERAL_POWERS.items() if op.name != "sqrt"},
}
TESTS = {
    "less": "a < b",
    "less_equal": "a <= b",
    "greater": "a > b",
    "greater_equal": "a >= b",
    "equal": "a == b",
    "not_equal": "a != b",
    "and": "a > 0 and b > 0",
    "or": "a > 0 or b > 0",
    "not": "not a > b",
    "choose": "-1 < a <= b",
}
# No formula can name these. The tests of branches, distributions, fits and slopes reach them.
INTERNAL = {"gate", "gated", "undetermined", "spread", "polygamma", "jv", "iv"}


def formula_of(name):
    return SPELLINGS.get(name) or f"{name}({', '.join('ab'[: OPERATIONS[name].arity])})"


def real(function, point):
    """mpmath's value as a float, or NaN if it is complex."""
    with mp.workdps(40):
        value = function(*map(mp.mpf, point))
        return math.nan if isinstance(value, mp.mpc) else float(value)


def test_every_row_has_a_reference():
    assert {operation.name for operation in FUNCTIONS.values()} <= {*REFERENCES, *SPECIAL}
    assert set(OPERATIONS) - INTERNAL == {*REFERENCES, *SPECIAL, *TESTS, "pi"}


@pytest.mark.parametrize("name", REFERENCES)
def test_the_reference_derivatives_are_mpmaths_own(name):
    value, *slopes = REFERENCES[name]
    point = (1.6 if name == "acosh" else 0.6, 1.7)[: len(slopes)]
    for by, slope in enumerate(slopes):
        orders = [int(place == by) for place in range(len(slopes))]
        assert real(lambda *x: mp.diff(value, x, orders), point) == close(real(slope, point))  # noqa: B023


@pytest.mark.parametrize("engine", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", REFERENCES)
def test_value_and_derivative_from_tiny_to_huge(name, engine):
    value, *slopes = REFERENCES[name]
    points = [(a,) for a in POINTS] if len(slopes) == 1 else [*itertools.permutations(PAIRED, 2)]
    if name == "pow":
        points = [(a, b) for a, b in points if abs(b) < 1e100]
    data = dict(zip("ab", np.transpose(points), strict=False))
    with collected_warnings():
        y = estimate(formula_of(name), data, engine=engine)
    values = np.array([real(value, point) for point in points])
    defined = np.isfinite(values)
    assert y.valid.tolist() == defined.tolist()
    # Below 1e-307, float64 itself has few digits.
    np.testing.assert_allclose(y.value[defined], values[defined], rtol=5e-15, atol=1e-307)
    for argument, slope in zip("ab", slopes, strict=False):
        expected = np.array([real(slope, point) for point in points])[defined]
        found = y.sensitivity(argument)[defined]
        np.testing.assert_allclose(found, expected, rtol=2e-13, atol=1e-307)


@pytest.mark.parametrize("name", REFERENCES)
def test_the_sympy_view_has_the_same_value_and_derivative(name):
    value, *slopes = REFERENCES[name]
    model = Model(f"y = {formula_of(name)}")
    gradient = model.gradient("y")
    for a in (-0.6, 0.6, 1.6):
        point = (a, 3.0)[: len(slopes)]
        if math.isnan(real(value, point)):
            continue
        at = dict(zip(sympy.symbols("a b"), point, strict=False))
        assert float(model.expression("y").subs(at)) == close(real(value, point))
        for argument, slope in zip("ab", slopes, strict=False):
            if not math.isnan(real(slope, point)):
                assert float(gradient[argument].subs(at)) == close(real(slope, point))


@pytest.mark.parametrize("engine", ["numpy", "numba"])
def test_conditions_are_pythons(engine):
    points = list(itertools.product([-1.0, 0.0, 2.0], repeat=2))
    data = dict(zip("ab", np.transpose(points), strict=True))
    formula = " + ".join(f"({2**n} if {test} else 0)" for n, test in enumerate(TESTS.values()))
    expected = [eval(formula, {"a": a, "b": b}) for a, b in points]
    assert estimate(formula, data, engine=engine).value.tolist() == expected


def test_aliases_and_pi():
    aliases = {name: op.name for name, op in FUNCTIONS.items() if name != op.name}
    aliases = {alias: name for alias, name in aliases.items() if name not in SPECIAL}
    assert aliases.pop("ln") == "log"
    assert all(alias == "arc" + name[1:] for alias, name in aliases.items())
    assert estimate("pi").value == math.pi


@pytest.mark.parametrize(
    ("formula", "x"),
    [
        ("exp(x**2)*erfc(x)", 30),
        ("log(1 + exp(x))", 800),
        ("log(cosh(x))", 900),
        ("sinh(x)/cosh(x - 1)", -900),
        ("sqrt(x*x + 1)", 1e200),
        ("cbrt(x**4)/x", 1e200),
        ("x**5.5/x**5", 1e100),
        ("log10(x*x)", 1e-200),
        ("cbrt(x*x)/x", 1e-200),
        ("floor(x*x)/x", 1e200),
        *(
            (f"{name}(1/x/x)*x*x*x", 1e200)
            for name in "sin tan asin atan sinh tanh asinh atanh expm1 log1p erf".split()  # noqa: SIM905
        ),
        ("atan2(1/x, x)*x*x*x", 1e200),
    ],
)
def test_steps_on_the_way_may_leave_the_range_of_float64(formula, x):
    names = {name: reference[0] for name, reference in REFERENCES.items()}
    with mp.workdps(500):
        value, step = eval(formula, {**names, "x": mp.mpf(x)}), mp.mpf(x) * mp.mpf(10) ** -30
        slope = (eval(formula, {**names, "x": mp.mpf(x) + step}) - value) / step
        expected = float(value), float(abs(slope * x) / 100)
    y = estimate(formula, x=Normal(x, rel=0.01))
    assert y.value == close(expected[0])
    assert figures(y) == pytest.approx(expected, rel=1e-9, abs=1e-12 * abs(expected[0]))

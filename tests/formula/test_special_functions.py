"""The special functions against mpmath, and what one row of the table gives each of them."""

import math

import mpmath as mp
import numpy as np
import pytest
import sympy
from scipy import special

from symprop import Model, Normal, SympropError, fit, load
from symprop.compiler import compiled, loops
from symprop.core.chain_rule import derivatives
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.operation import NUMPY_NAMESPACE, OPERATIONS
from symprop.core.formula.parser import parse_formula
from symprop.core.terms import ZERO
from symprop.errors import collected_warnings
from symprop.report.mathematics import LATEX
from tests.shorthand import close, estimate, figures

# Each function in mpmath, some points inside its domain, and some outside.
SPECIAL = {
    "ndtr": (mp.ncdf, [-30, -2, 0, 0.7, 9], []),
    "expit": (lambda a: 1 / (1 + mp.exp(-a)), [-600, -3, 0, 1e-9, 0.4, 50], []),
    "logit": (
        lambda a: mp.log(a / (1 - a)),
        [1e-12, 0.2, 0.5, 0.5 + 1e-9, 1 - 1e-9],
        [0, 1, -1, 2],
    ),
    "gamma": (mp.gamma, [-20.3, -2.5, -0.1, 1e-8, 1, 4.5, 150], [0, -1, -7]),
    "gammaln": (lambda a: mp.log(abs(mp.gamma(a))), [-1e9 - 0.25, -0.4, 1e-8, 1, 3, 1e12], [0, -2]),
    "loggamma": (mp.loggamma, [1e-8, 1, 2.5, 1e12], [0, -0.5]),
    "j0": (mp.j0, [-7, 0, 1e-9, 1.2, 40], []),
    "j1": (mp.j1, [-7, 0, 1e-9, 1.2, 40], []),
    "i0": (lambda a: mp.besseli(0, a), [-7, 0, 1e-9, 1.2, 300], []),
    "i1": (lambda a: mp.besseli(1, a), [-7, 0, 1e-9, 1.2, 300], []),
    "lambertw": (mp.lambertw, [-0.36, -0.1, 0, 1e-9, 1, 1e20], [-0.37, -5]),
}
ENGINES = ["numpy", "numba"]


def taylor(name, x, order):
    """The value and the derivatives up to `order`."""
    with mp.workdps(45):
        found = [mp.diff(SPECIAL[name][0], x, n) for n in range(order + 1)]
        return [float(value) for value in found]


@pytest.mark.parametrize("name", SPECIAL)
def test_values_and_derivatives_to_fourth_order(name):
    points = SPECIAL[name][1]
    terms = [estimate(f"{name}(x)", x=Normal(points, 1.0))._term]
    for _ in range(4):
        terms += derivatives(terms[-1]).values() or [ZERO]
    expected = np.transpose([taylor(name, x, 4) for x in points])
    np.testing.assert_allclose(evaluate(terms, "numpy"), expected, rtol=2e-12, atol=1e-40)


# The compiled engine has forms of its own for two, and calls out for the others alike.
@pytest.mark.parametrize(
    ("name", "engine"),
    [
        *((name, "numpy") for name in SPECIAL),
        *((name, "numba") for name in ("expit", "logit", "gamma")),
    ],
)
def test_rows_outside_the_domain_alone_are_bad(name, engine):
    _, inside, outside = SPECIAL[name]
    x = [*inside, *outside, math.nan]
    with collected_warnings():
        y = estimate(f"{name}(x)", x=Normal(x, 1e-3), engine=engine)
    assert y.valid.tolist() == [place < len(inside) for place in range(len(x))]
    values, slopes = np.transpose([taylor(name, x, 1) for x in inside])
    np.testing.assert_allclose(y.value[y.valid], values, rtol=1e-12, atol=1e-40)
    np.testing.assert_allclose(y.std[y.valid], 1e-3 * abs(slopes), rtol=1e-12, atol=1e-40)
    for point in outside:
        with pytest.raises(SympropError, match=f"{name}.* is undefined: its argument must"):
            estimate(f"{name}(x)", x=Normal(point, 1e-3))


def test_second_order_at_zero_where_the_slope_vanishes():
    # J0(x) = 1 - x²/4 + ..., and x² has the mean u² and the variance 2u⁴.
    y = Model("y = j0(x)", x=Normal(0, 0.01)).propagate(method="quadratic")["y"]
    assert figures(y) == pytest.approx((1 - 1e-4 / 4, math.sqrt(2) * 1e-4 / 4), rel=1e-4)


def test_lambert_w_at_the_end_of_its_branch():
    assert estimate("lambertw(-exp(-1))").value == -1


@pytest.mark.parametrize(
    ("formula", "x", "engine"),
    [
        ("gamma(x + 0.5)/gamma(x)", 400, "numpy"),
        ("log(abs(gamma(x)))", -300.5, "numpy"),
        ("i1(x)/i0(x)", -900, "numpy"),
        ("log(i0(x))", 900, "numpy"),
        ("lambertw(exp(x))", 2000, "numpy"),
        ("log(ndtr(x))", -50, "numpy"),
        ("log(erfc(x))", 40, "numpy"),
        ("logit(expit(x))", -900, "numpy"),
        ("j1(1/x/x)*i1(1/x/x)/lambertw(1/x/x)*x*x*x", 1e200, "numpy"),
        ("log(i0(x))", 900, "numba"),
        ("log(ndtr(x))", -50, "numba"),
    ],
)
def test_steps_on_the_way_may_leave_the_range_of_float64(formula, x, engine):
    names = {**vars(mp), **{name: row[0] for name, row in SPECIAL.items()}}
    with mp.workdps(80):
        value, ahead = (eval(formula, {**names, "x": x * (1 + mp.mpf(h))}) for h in (0, 1e-30))
        expected = float(value), float(abs(ahead - value) * 1e30 * 1e-6)
    y = estimate(formula, x=Normal([x, x], rel=1e-6), engine=engine)
    assert (y.value[0], y.std[0]) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("name", SPECIAL)
def test_to_sympy_and_back(name):
    x = SPECIAL[name][1][1]
    model = Model(f"y = {name}(x)")
    value, slope = taylor(name, x, 1)
    assert float(model.gradient("y")["x"].subs("x", x)) == pytest.approx(slope, abs=1e-12)
    assert float(model.expression("y").subs("x", x)) == pytest.approx(value, abs=1e-12)
    again = Model(y=model.expression("y"), x=x).propagate()["y"]
    assert again.value == pytest.approx(value, abs=1e-12)


def test_sympys_own_functions_become_their_rows():
    x = sympy.Symbol("x")
    for form in (sympy.besselj(1, x), sympy.besseli(0, x), sympy.LambertW(x), sympy.loggamma(x)):
        assert Model(y=form).expression("y") == form


def test_aliases_typesetting_and_functions_as_names():
    text = "lgamma(x) + sigmoid(x) + logistic(x) + normcdf(x) + besselj0(x) + LambertW(x)"
    assert str(parse_formula(text)) == (
        "gammaln(x) + expit(x) + expit(x) + ndtr(x) + j0(x) + lambertw(x)"
    )
    assert LATEX.formula(parse_formula("j0(x)")) == r"J_{\mathrm{0}}\left(x\right)"
    assert LATEX.formula(parse_formula("gamma(x)")) == r"{\Gamma}\left(x\right)"
    assert estimate("gamma(gamma)*i0 + logit", gamma=4, i0=2, logit=1).value == 13


def test_each_ufunc_is_its_operation():
    assert functions.BY_UFUNC[special.j0].name == "j0"
    assert functions.BY_UFUNC[np.maximum] is functions.MAXIMUM
    for ufunc, operation in functions.BY_UFUNC.items():
        point = np.array([1.6 if ufunc is np.arccosh else 0.6, 1.7])[: ufunc.nin]
        assert operation.numpy(*point) == close(ufunc(*point))


def test_each_inverse_undoes_its_operation():
    for operation in OPERATIONS.values():
        point = np.array([0.6, 1.7])[: operation.arity]
        for place, inverse in enumerate(operation.inverses):
            known = {"u": operation.numpy(*point), "c": point[::-1][place]}
            assert estimate(inverse, known).value == close(point[place])


def test_logit_on_the_left_of_a_fit():
    x = np.linspace(-2, 2, 12)
    score = 0.3 + 1.2 * x + 0.05 * np.cos(7 * x)
    curve = fit("logit(p) = a + b*x", {"x": x, "p": special.expit(score)}, {"a": 0, "b": 1})
    expected = special.expit(np.polyval(np.polyfit(x, score, 1), 0.5))
    assert curve.propagate({"x": 0.5})["p"].value == pytest.approx(expected)


def test_a_formula_and_an_estimate_are_saved(tmp_path):
    text = " + ".join(f"{name}(x)" for name in SPECIAL)
    earlier = estimate(text, x=Normal(0.3, 1e-4))
    Model(y=text, x=Normal(0.3, 1e-4), earlier=earlier).save(tmp_path / "model")
    result = load(tmp_path / "model").propagate()
    value, slope = np.sum([taylor(name, 0.3, 1) for name in SPECIAL], axis=0)
    assert figures(result["y"]) == figures(result["earlier"]) == close((value, abs(slope) * 1e-4))


@pytest.mark.parametrize("as_estimate", [False, True])
def test_a_file_with_an_unknown_function_says_to_upgrade(as_estimate, tmp_path, monkeypatch):
    model = Model("y = j0(x)", x=Normal(1, 0.01))
    (Model(z=model.propagate()["y"]) if as_estimate else model).save(tmp_path / "model")
    monkeypatch.delitem(functions.FUNCTIONS, "j0")
    monkeypatch.delitem(OPERATIONS, "j0")
    with pytest.raises(SympropError, match=r"unknown function 'j0'\. Upgrade symprop"):
        load(tmp_path / "model")


def test_the_steps_around_a_special_function_stay_compiled(monkeypatch):
    x = np.linspace(0.1, 5, 3000)
    monkeypatch.delattr(compiled, "run_numpy")
    y = estimate("exp(-j0(2*x))*x", x=Normal(x, 1e-4), engine="numba")
    decay = np.exp(-special.j0(2 * x))
    assert y.value == close(decay * x)
    assert y.std == close(1e-4 * abs(decay * (1 + 2 * x * special.j1(2 * x))))
    assert loops.can_compile(functions.FUNCTIONS["expit"])


def test_one_row_is_enough(tmp_path):
    tables = [functions.FUNCTIONS, functions.BY_UFUNC, OPERATIONS, NUMPY_NAMESPACE]
    before = [dict(table) for table in tables]
    try:
        functions._function("erfi", special.erfi, sympy.erfi)
        Model(y=sympy.erfi(sympy.Symbol("x")), x=Normal([0.5, 1], 1e-3)).save(tmp_path / "model")
        for engine in ENGINES:
            y = load(tmp_path / "model").propagate(engine=engine)["y"]
            assert y.value == close([float(mp.erfi(0.5)), float(mp.erfi(1))])
            assert y.std == close(2e-3 / math.sqrt(math.pi) * np.exp([0.25, 1]))
    finally:
        for table, rows in zip(tables, before, strict=True):
            table.clear()
            table.update(rows)

"""Where error propagation commonly goes wrong, on both engines.

The right values are closed forms, exact fractions or mpmath's.
"""

import copy
import math
import pickle

import numpy as np
import pytest
from pytest import approx

from symprop import Correlated, DomainWarning, Model, Normal, Readings, SympropError
from tests.shorthand import close, estimate, figures

NAN = math.nan


@pytest.fixture
def first_order(engine):
    return lambda *arguments, **nodes: estimate(*arguments, engine=engine, **nodes)


@pytest.mark.parametrize(
    "name",
    ["E", "I", "S", "N", "Q", "O", "beta", "gamma", "zeta", "rf", "re", "lambda", "exp", "nan"],
)
def test_names_of_constants_functions_and_keywords_are_the_users(first_order, name):
    y = first_order(f"{name}*x", x=Normal(2, 0.1), **{name: Normal(2, 0.1)})
    assert figures(y) == close((4, 0.2 * math.sqrt(2)))


def test_names_do_not_clash_with_generated_code(first_order):
    assert first_order("e*x*exp(1)", e=2, x=1).value == close(2 * math.e)
    assert figures(first_order("abs(sign)", sign=Normal(-2, 0.1))) == close((2, 0.1))
    for name in ("row", "v0", "select", "count", "scalars"):
        assert figures(first_order(f"3*{name}", **{name: Normal(2, 0.1)})) == close((6, 0.3))
    micro, mu = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
    y = first_order(f"{micro} - {mu}", **{micro: Normal(5, 0.3), mu: Normal(1, 0.4)})
    assert figures(y) == close((4, 0.5))


@pytest.mark.parametrize(
    ("formula", "column"),
    [
        ("len('abc')+x", 5),
        ("1,5*x", 6),
        ("x==1", 5),
        ("k(T+1)", 5),
        ("x/0", 7),
        ("sqrt(-1)*x", 5),
        ("9**9**9", 5),
        ("2x", 6),
    ],
)
def test_text_that_is_not_arithmetic_is_refused_with_its_position(first_order, formula, column):
    with pytest.raises(SympropError, match=f"line 1, column {column}"):
        first_order(formula, x=1)


@pytest.mark.parametrize("std", [0, 0.1])
@pytest.mark.parametrize(
    ("formula", "x", "cause"),
    [
        ("sqrt(x)**2", -4, "must not be negative"),
        ("exp(log(x))", -4, "must be positive"),
        ("log(x)-log(x)", -4, "must be positive"),
        ("x/x", 0, "divisor must not be zero"),
        ("x*z/x", 0, "divisor must not be zero"),
        ("exp(log(x))", 0, "must be positive"),
        ("1/(1/x)", 0, "divisor must not be zero"),
    ],
)
def test_the_domain_is_that_of_the_formula_as_typed(first_order, formula, x, cause, std):
    with pytest.raises(SympropError, match=f"In 'y'.*{cause}"):
        first_order(formula, x=Normal(x, std), z=2)


@pytest.mark.parametrize(
    ("formula", "expected"), [("abs(x)", (4, 0.1)), ("sqrt(x**2)", (4, 0.1)), ("max(x,0)", (0, 0))]
)
def test_no_name_is_assumed_positive(first_order, formula, expected):
    assert figures(first_order(formula, x=Normal(-4, 0.1))) == close(expected)


def test_everyday_spellings(first_order):
    x = Normal(100, 1)
    assert figures(first_order("log10(x)", x=x)) == close((2, 1 / (100 * math.log(10))))
    assert figures(first_order("x^2", x=x)) == close((1e4, 200))
    assert figures(first_order("ln(x)", x=x)) == close((math.log(100), 0.01))


def test_a_root_at_zero_has_no_first_order_answer(first_order):
    with pytest.raises(SympropError, match="sqrt has no finite slope"):
        first_order("sqrt(x)", x=Normal(0, 0.1))
    with pytest.warns(DomainWarning, match="1 of 2 rows.*sqrt has no finite slope"):
        y = first_order("sqrt(x)", x=Normal([0, 4], 0.1))
    assert list(y.std) == close([NAN, 0.025])


@pytest.mark.parametrize("x", [0, Normal(0, 0)])
def test_an_exact_input_may_sit_at_an_infinite_slope(first_order, x):
    assert figures(first_order("z+sqrt(x)", z=Normal(2, 0.1), x=x)) == close((2, 0.1))


def test_a_root_of_a_product_with_an_exact_zero(first_order):
    assert list(first_order("sqrt(D*t)", {"t": [0, 4]}, D=Normal(1, 0.1)).std) == close([0, 0.1])


@pytest.mark.parametrize("formula", ["x**n", "x**n/(K**n+x**n)", "x**1.5"])
def test_a_power_law_is_flat_at_zero(first_order, formula):
    y = first_order(formula, x=Normal(0, 0.1), n=Normal(2, 0.1), K=Normal(1, 0.1))
    assert figures(y) == (0, 0)
    assert [y.sensitivity(name) for name in "xnK"] == [0, 0, 0]


def test_a_negative_base_needs_an_exact_whole_exponent(first_order):
    assert figures(first_order("x**n", x=Normal(-2, 0.1), n=3)) == close((-8, 1.2))
    with pytest.raises(SympropError, match=r"negative base.*uncertain exponent"):
        first_order("x**n", x=Normal(-2, 0.1), n=Normal(3, 0.1))
    for formula in ("(-8)**(1/3)", "x**(1/3)"):
        with pytest.raises(SympropError, match="negative base needs a whole exponent"):
            first_order(formula, x=-8)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("log(x)**2+log(x) if x>0 else -x", (4, 0.1)),
        ("sqrt(x) if x>0 else -x", (4, 0.1)),
        ("1 if x>0 and log(x)>1 else -x", (4, 0.1)),
        ("(x if log(x)>1 else sqrt(x)) if x>0 else -x", (4, 0.1)),
        ("sqrt(max(x, 0))", (0, 0)),
    ],
)
def test_an_unused_branch_may_be_undefined(first_order, formula, expected):
    assert figures(first_order(formula, x=Normal(-4, 0.1))) == close(expected)


def test_a_branch_does_not_hide_an_infinite_slope_that_it_takes(first_order):
    # The slope is -1/2, which the chain rule meets as 0·∞. Zero would be wrong.
    with pytest.raises(SympropError, match="sqrt has no finite slope"):
        first_order("cos(sqrt(x)) if x>=0 else cosh(sqrt(-x))", x=Normal(0, 0.1))


@pytest.mark.parametrize(("size", "unit"), [(1e-199, 1e-200), (1e200, 1e198)])
def test_a_variance_may_leave_the_range_of_float64(first_order, size, unit):
    y = first_order("a+b", a=Normal(size, 3 * unit), b=Normal(size, 4 * unit, dof=4))
    assert figures(y) == close((2 * size, 5 * unit))
    assert y.budget().shares == close({"a": 9 / 25, "b": 16 / 25})
    assert y.dof == close(4 * (25 / 16) ** 2)


def test_a_slope_may_leave_the_range_of_float64(first_order):
    assert figures(first_order("1/x", x=Normal(1e200, 1e198))) == close((1e-200, 1e-202))
    assert figures(first_order("1/x", x=Normal(1e-200, 1e-202))) == close((1e200, 1e198))
    logistic = "1/(1+exp(x))"
    assert figures(first_order(logistic, x=Normal(400, 1))) == close((math.exp(-400),) * 2)
    assert figures(first_order(logistic, x=Normal(800, 1))) == (0, 0)
    assert first_order("tanh(x)", x=Normal(20, 1)).std == close(1.6993417e-17, 1e-7)


def test_integers_become_floats(first_order):
    assert first_order("x**n", x=2, n=-2).value == 0.25
    assert list(first_order("x**n", {"x": np.array([2]), "n": np.array([-2])}).value) == [0.25]
    assert list(first_order("x**4", {"x": np.array([100000])}).value) == [1e20]
    assert list(first_order("a-b", {"a": np.uint8([1]), "b": np.uint8([2])}).value) == [-1]


def test_literals_keep_their_size_and_digits(first_order):
    assert first_order("6*10**23*x", x=2).value == close(1.2e24, 1e-15)
    assert first_order("x*log(10**23)", x=2).value == close(46 * math.log(10), 1e-15)
    assert first_order("1.0000000000000049*x", x=1).value == 1.0000000000000049


@pytest.mark.parametrize(
    ("formula", "x", "values", "cause"),
    [
        ("sqrt(x)", [4, -1, 9], [2, NAN, 3], r"sqrt\(-1\) is undefined"),
        ("1/x", [1, 0, 2], [1, NAN, 0.5], "divisor must not be zero"),
        ("x**-2", [1, 0, 2], [1, NAN, 0.25], "zero has no negative power"),
        ("exp(x)", [0, 800, 0], [1, NAN, 1], "out of the range of float64"),
        ("x if x>0 else 0", [1, NAN, -1], [1, NAN, 0], "missing"),
        ("max(x,0)", [1, NAN, -1], [1, NAN, 0], "missing"),
        ("min(0,x)", [1, NAN, -1], [0, NAN, -1], "missing"),
        ("1 if not x>0 else 2", [1, NAN, -1], [2, NAN, 1], "missing"),
        ("x**0", [1, NAN, -1], [1, NAN, 1], "missing"),
    ],
)
def test_a_bad_or_missing_row_spoils_only_itself(first_order, formula, x, values, cause):
    with pytest.warns(DomainWarning, match=f"1 of 3 rows of 'y'.*row 1.*{cause}") as caught:
        y = first_order(formula, {"x": x})
    assert len(caught) == 1
    assert list(y.value) == close(values)
    assert list(y.std) == close([0, NAN, 0])
    assert list(y.valid) == [True, False, True]


def test_a_constant_partial_has_every_row(first_order):
    y = first_order("2*x+z**2", x=Normal(np.ones(3), 0.1), z=Normal(np.ones(3), 0.1))
    assert np.column_stack([y.sensitivity("x"), y.sensitivity("z")]).tolist() == [[2, 2]] * 3


def chain(step, count):
    lines = [f"x{n + 1} = {step.replace('x', f'x{n}')}" for n in range(count)]
    return Model("\n".join(lines), x0=Normal(1, 0.1))


@pytest.mark.slow
def test_a_deep_graph_propagates_and_pickles(engine):
    model = pickle.loads(pickle.dumps(chain("1.0001*x+0.001", 5000)))
    result = model.propagate(engine=engine, check=False)
    last = result["x5000"]
    assert last.std == close(0.1 * 1.0001**5000, 1e-10)
    if engine == "numpy":  # copying involves no engine
        for twin in (copy.deepcopy(last), pickle.loads(pickle.dumps(result))["x5000"]):
            assert figures(estimate("a - b", a=last, b=twin)) == (0, 0)
        holder = pickle.loads(pickle.dumps(Model("y = 2*x", x=last)))
        assert holder.propagate(check=False)["y"].std == close(2 * last.std)


def test_reuse_does_not_multiply_the_work(engine):
    assert chain("x/2+x/2", 60).propagate(engine=engine)["x60"].std == close(0.1)


@pytest.mark.parametrize(
    "duplicate", [lambda x: x, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("mean", [1, [1, 2]])
def test_a_quantity_minus_its_copy_is_exact(first_order, duplicate, mean):
    assert not np.any(figures(first_order("x-x", x=Normal(mean, 0.1))))
    x = first_order("x", x=Normal(mean, 0.1))
    assert not np.any(figures(first_order("a-b", a=x, b=duplicate(x))))


def test_intermediates_keep_their_shared_inputs(first_order):
    inputs = {"L": Normal(8, 2), "C": Normal(11, 0.2), "A": Normal(5, 0.15)}
    d = first_order("6*V/S", V="A*L", S="2*A+C*L", **inputs)
    assert figures(d) == close((2.448980, 0.0992675), 1e-6)


@pytest.mark.parametrize(
    ("corr", "message"),
    [
        ([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]], "'a', 'b', 'c' cannot all hold.*-0.8"),
        ([[1, 1.5, 0], [1.5, 1, 0], [0, 0, 1]], "'a' with 'b' is 1.5.*between -1 and 1"),
        ([[1, 0, 0], [0, 1, 0.5], [0, 0.2, 1]], "'b' with 'c' is 0.5.*symmetric"),
    ],
)
def test_an_impossible_matrix_is_refused(corr, message):
    with pytest.raises(SympropError, match=message):
        Correlated({name: Normal(0, 1) for name in "abc"}, corr)


def test_a_singular_matrix_is_valid(engine):
    pair = Correlated({"a": Normal(1, 0.1), "b": Normal(1, 0.1)}, 1)
    result = Model("d = a-b; s = a+b", pair).propagate(engine=engine)
    assert (result["d"].std, result["s"].std) == close((0, 0.2))


@pytest.mark.parametrize("as_covariance", [False, True])
def test_a_badly_scaled_matrix_keeps_its_small_members(engine, as_covariance):
    stds = np.array([2.1e-35, 2.1e-35, 3.4e4])
    corr = np.array([[1, 0.9992, -0.0004], [0.9992, 1, -0.0004], [-0.0004, -0.0004, 1]])
    if as_covariance:
        group = Correlated.from_cov(dict.fromkeys("abc", 0), corr * np.outer(stds, stds))
    else:
        group = Correlated({n: Normal(0, std) for n, std in zip("abc", stds, strict=True)}, corr)
    assert Model("y = b-a", group).propagate(engine=engine)["y"].std == close(8.4e-37, 1e-10)


def test_a_budget_shows_the_cross_term(engine):
    pair = Correlated({"a": Normal(0, 1), "b": Normal(0, 2)}, 0.5)
    budget = Model("y = a+b", pair).propagate(engine=engine)["y"].budget()
    assert budget.variances == close({"a, b": 7})
    beneath = [line.split() for line in budget.to_text(120).splitlines() if line.startswith("  ")]
    shares = {cells[0]: cells[-1] for cells in beneath}
    assert shares == {"a": "14.3%", "b": "57.1%", "correlation": "28.6%"}


def test_a_shared_error_does_not_average_out(first_order):
    rows = first_order("x+offset", x=Normal(np.zeros(100), 0.1), offset=Normal(0, 0.2))
    assert rows.mean().std == close(math.sqrt(0.04 + 0.0001))


def test_few_readings_have_few_degrees_of_freedom(first_order):
    readings = Readings([10.1, 9.9, 10.2, 9.8])
    x = first_order("x", x=readings)
    assert (x.value, x.std, x.dof) == close((10, math.sqrt(1 / 120), 3))
    assert first_order("x+x", x=readings).dof == 3
    y = first_order("a+b", a=Normal(0, 1, dof=4), b=Normal(0, 1, dof=9))
    assert y.dof == close(144 / 13)
    assert y.interval()[1] / y.std == approx(2.19912, abs=1e-5)


@pytest.mark.parametrize(
    ("value", "std", "spec", "text"),
    [
        (9.96, 0.096, "", "9.960(96)"),
        (9.96, 0.0996, "", "9.96(10)"),
        (9.996, 0.0996, "", "10.00(10)"),
        (-0.004, 0.3, "", "0.00(30)"),
        (0.9992500000000001, 0.00022, ".1", "0.9993(2)"),
        (123, 0, "", "123(0)"),
        (6.02214076e23, 0, "", "6.02214076e+23(0)"),
        (6.02214076e23, 1.2e16, "", "6.02214076(12)e23"),
        (10, 0.95, ".1±", "10 ± 1"),
        (1, 0.0355, "±", "1.000 ± 0.036"),
    ],
)
def test_rounding_carries(first_order, value, std, spec, text):
    assert format(first_order("1*x", x=Normal(value, std)), spec) == text


@pytest.mark.parametrize(("std", "cause"), [(-0.1, "negative"), (NAN, "missing")])
def test_a_bad_sigma_is_refused_or_flagged(first_order, std, cause):
    with pytest.raises(SympropError, match=f"Input 'x'.*std is {cause}"):
        first_order("x", x=Normal(1, std))
    with pytest.warns(DomainWarning, match=f"In 'x', row 1.*{cause}"):
        y = first_order("x", x=Normal([1, 2, 3], [0.1, std, 0]))
    assert list(y.std) == close([0.1, NAN, 0])


def test_a_relative_sigma_is_of_each_rows_size(first_order):
    y = first_order("x", {"x": [-10, 0, 200]}, x=Normal("x", rel=0.02))
    assert list(y.std) == close([0.2, 0, 4])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("sqrt(a*a + b*b)*c", 5e-200), ("a*b*c*1e140", 12e-260), ("(a*a)/(b*b)*c", 0.5625)],
)
def test_an_underflow_on_the_way_is_not_a_zero(first_order, formula, expected):
    y = first_order(formula, a=3e-200, b=4e-200, c=Normal(1, 0.1))
    assert figures(y) == close((expected, expected / 10))


def test_awkward_rows_are_right_among_many(first_order):
    x = np.tile(np.linspace(1, 2, 1001), (300, 1))
    x[0, 0], x[150, 7], x[-1, -1] = -1, 1e200, NAN
    scale = np.arange(1.0, 301)[:, None]
    with pytest.warns(DomainWarning, match="2 of 300,300 rows"):
        y = first_order("s*log(x*x*x)", s=scale, x=Normal(x, rel=0.01))
    x[0, 0] = NAN
    np.testing.assert_allclose(y.value, 3 * scale * np.log(x), rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(y.std, 0.03 * scale + 0 * x, rtol=1e-12)

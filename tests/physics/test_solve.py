"""Implicit equations, against closed forms, mpmath and explicit inverses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.linear_model import LinearRegression

from symprop import (
    DomainWarning,
    Function,
    Model,
    NonlinearityWarning,
    Normal,
    SympropError,
    Table,
    fit,
)
from symprop.adapters import from_sklearn
from tests.physics.helpers import is_estimate, solved
from tests.shorthand import close

COLEBROOK = "solve f in (0.001, 1): 1/sqrt(f) = -2*log10(e/3.7 + 2.51/(Re*sqrt(f)))"
PIPE = {"Re": Normal(1e5, 2000), "e": Normal(1e-4, 1e-5)}
PROPANE = """
    Tr = T/369.83; Pr = P/4.248e6; m = 0.37464 + 1.54226*w - 0.26992*w^2
    A = 0.45724*(1 + m*(1 - sqrt(Tr)))^2*Pr/Tr^2; B = 0.0778*Pr/Tr
"""
STATE = {"T": Normal(300, 0.1), "P": Normal(9e5, 2000), "w": Normal(0.152, 0.002)}


def cubic(unknown, choice="", bracket="(0, 2)"):
    equation = "Z^3 - (1 - B)*Z^2 + (A - 3*B^2 - 2*B)*Z = A*B - B^2 - B^3"
    return f"solve {choice} Z in {bracket}: {equation}".replace("Z", unknown)


@pytest.mark.parametrize("where", ["in (0.001, 1)", "in (0, 1)", "in (1, -1)", "near 0.1"])
def test_colebrooks_friction_factor(where):
    f = Model(COLEBROOK.replace("in (0.001, 1)", where), **PIPE).propagate()["f"]
    assert is_estimate(f, 0.01851386608, 8.5786722e-5)
    assert (f.sensitivity("Re"), f.sensitivity("e")) == close((-3.4602179e-8, 5.0696335), 1e-7)


def test_second_order_and_draws_find_colebrooks_mean():
    model = Model(COLEBROOK, **PIPE)
    assert model.propagate(method="quadratic")["f"].value == pytest.approx(0.01851465739, abs=2e-9)
    drawn = model.propagate(method="montecarlo", samples=2**15)["f"]
    assert drawn.value == pytest.approx(0.01851465739, abs=4 * 8.6e-5 / 2**7.5)
    assert drawn.std == pytest.approx(8.583917e-5, rel=0.02)


@pytest.mark.parametrize("bracket", ["(0, 2)", "(B, 2)", "(-100, 1000)"])
def test_three_roots_are_never_passed_over(bracket):
    both = [cubic("liquid", "smallest", bracket), cubic("gas", "largest", bracket)]
    found = Model(PROPANE, *both, cubic("middle", "", "(0.05, 0.5)"), **STATE).propagate()
    assert is_estimate(found["liquid"], 0.03134167364, 7.0741786e-5)
    assert is_estimate(found["middle"], 0.1121508838, 3.8223193e-4)
    assert is_estimate(found["gas"], 0.8361876869, 4.7565978e-4)
    assert found.corr("liquid", "gas") == close(-0.78602931, 1e-7)
    model = Model(PROPANE, cubic("Z", "", bracket), **STATE)
    with pytest.raises(SympropError, match=r"3 roots .*: 0.0313417, 0.112151, 0.836188"):
        model.propagate()
    with pytest.warns(DomainWarning, match="solve largest Z"):
        Z = model.replace(T=Normal([300, 400], 0.1)).propagate()["Z"]
    assert not Z.valid[0]
    assert is_estimate(Z[1], 0.9348523971, 1.588662e-4)


@pytest.mark.parametrize(
    ("guess", "c", "T", "correlation"),
    [
        ((0.9, 324), (0.8772529461, 0.0036514651), (324.4754434, 0.32797106), -0.96984973),
        ((0.5, 350), (0.4999182860, 0.019710878), (350.0055287, 1.1943212), -0.99567066),
        ((0.2, 370), (0.2087613796, 0.010807988), (369.7049134, 0.94739896), -0.99028123),
    ],
)
def test_each_steady_state_of_a_stirred_tank(guess, c, T, correlation):
    found = solved(
        f"""k = k0*exp(-8750/T)
        solve c near {guess[0]}: 0 = 1 - c - k*c
        solve T near {guess[1]}: 0 = 350 - T + 50000/239*k*c + UA/23900*(Tc - T)""",
        k0=Normal(7.2e10, 7.2e8),
        UA=Normal(5e4, 250),
        Tc=Normal(300, 0.1),
    )
    assert found.outputs == ("c", "T")
    assert is_estimate(found["c"], *c)
    assert is_estimate(found["T"], *T)
    assert found.corr("c", "T") == close(correlation, 1e-7)


def test_a_titration_spans_twelve_orders_of_magnitude():
    model = Model(
        "solve h in (1e-15, 1): h + Cb = 1e-14/h + Ca*Ka/(Ka + h); Ka = 10^-pKa; pH = -log10(h)",
        pKa=Normal(4.756, 0.005),
        Ca=Normal(0.1, 0.0002),
        Cb=Normal([0, 0.05, 0.1, 0.11], rel=0.002),
    )
    with pytest.warns(NonlinearityWarning):
        pH = model.propagate(method="linear")["pH"]
    values = [2.880875749, 4.756304457, 8.878021689, 12.00000025]
    assert is_estimate(pH, values, [0.0025216309, 0.005567245, 8.1335031, 0.012912488])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("solve x in (-1, 2): x^2 + a = 0", r"x\*\*2 \+ a = 0 has no root in \(-1, 2\)"),
        ("solve x in (0.1, 2.3): 1/(x - a) = 0", "only at a pole or a jump"),
        ("solve x in (0, 1.7): x + (a if x > 1 else -2) = 0", "only at a pole or a jump"),
        ("solve x in (1, 2): tan(x) = 0*a", "only at a pole or a jump"),
        ("solve x in (0, 4): (x - a)^2*(x - 3) = 0", "2 roots"),
        ("solve x in (0, 1): x*(x - a/1000) = 0", "2 roots"),
        ("solve x in (0.1, 1): sin(1e6*x) = a/2", "turns too often|roots"),
        ("solve x near 1: x^2 + a = 0", "singular|stalls"),
        ("solve x near -1: log(x) = a", "has no value at x = -1"),
        ("solve x near 0: x + y = a; solve y near 0: 2*x + 2*y = 3", "is singular"),
        ("solve x in (-1, 1): x^3 = a - 1", "no finite slope"),
    ],
)
def test_a_failure_names_the_equation_and_the_cause(text, cause):
    with pytest.raises(SympropError, match=cause):
        solved(text, a=Normal(1, 0.01))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from(["exp(u)", "u^3 + u", "atan(u)", "log(u)", "u/(1 + u)", "i0(u)", "1/u^2"]),
    st.floats(0.01, 9),
    st.sampled_from([1e-12, 1, 1e12]),
    st.sampled_from(["in (0, 1000*s)", "in (s/1e9, 10*s)", "near 1.2*x0"]),
)
def test_solving_undoes_a_formula_at_any_scale(formula, root, scale, where):
    forward = f"u = x0/s; y = s*({formula})"
    backward = f"solve x {where}: s*({formula.replace('u', '(x/s)')}) = y"
    x = solved(f"{forward}; {backward}", s=scale, x0=Normal(root * scale, rel=0.01))["x"]
    assert is_estimate(x, root * scale, 0.01 * root * scale)


def test_a_residual_may_overflow_or_end_within_the_bracket():
    assert solved("solve x in (0, 5000): exp(x) = 5")["x"].value == close(np.log(5))
    assert solved("solve x in (1, 800): exp(x)/expm1(x)^2 = exp(-30)")["x"].value == close(30)
    assert solved("solve x in (-9, 90): sqrt(x - 1) = 0.01")["x"].value == close(1.0001)
    assert solved("solve x in (0, 1): x^2 = 1e-60")["x"].value == close(1e-30)
    assert solved("solve x in (0, 1): x = 1")["x"].value == 1


def test_second_order_of_a_system_is_that_of_its_closed_form():
    inputs = {"s": Normal(5, 0.1), "p": Normal(4, 0.2)}
    implicit = Model("solve x near 3: x + y = s; solve y near 0: x*y = p", **inputs)
    explicit = Model("x = (s + sqrt(s^2 - 4*p))/2", **inputs)
    a, b = (own.propagate(method="quadratic", check=False)["x"] for own in (implicit, explicit))
    assert is_estimate(a, b.value, b.std)


def test_solving_through_a_function():
    with pytest.raises(SympropError, match="one system"):
        Model("solve x in (0, 3): x + w = 2; solve w in (0, 9): w*exp(w) = x")
    x = solved("solve x in (0, 3): g = a", g=Function(special.erf, "x"), a=Normal(0.5, 0.01))["x"]
    root = special.erfinv(0.5)
    assert is_estimate(x, root, 0.01 * np.sqrt(np.pi) / 2 * np.exp(root**2))


def test_a_function_within_a_solver_is_still_checked():
    for text in ("solve x in (0, 3): g = 1", "y = integral(g, x, 0, 1)"):
        with pytest.raises(SympropError, match="treat each row on its own"):
            solved(text, g=Function(np.cumsum, "x"))
        with pytest.raises(SympropError, match="raised ZeroDivisionError"):
            solved(text, g=Function(lambda x: 1 // 0, "x"))


def test_solving_through_a_trajectory():
    decay = "dA/dt = -k*A; A(0) = 1; "
    half_life = solved(decay + "solve t in (0, 20): A = 0.5", k=Normal(0.5, 0.01))["t"]
    assert is_estimate(half_life, 2 * np.log(2), 0.04 * np.log(2), 1e-6)
    k = solved(decay + "solve k in (0.01, 5): A = left", t=2, left=Normal(0.5, 0.01))["k"]
    assert is_estimate(k, np.log(2) / 2, 0.01, 1e-6)
    text = "dA/dt = -A; A(0) = A0; solve A0 near 1: A = left"
    assert is_estimate(solved(text, t=1, left=Normal(2, 0.1))["A0"], 2 * np.e, 0.1 * np.e, 1e-6)


@pytest.mark.parametrize("where", ["c in (0, 10)", "largest c in (-10, 10)", "c near 1"])
def test_a_root_within_a_rate(where):
    """Only the free drug c is cleared, and the rest is bound."""
    inputs = {"K": Normal(0.5, 0.02), "k": Normal(0.3, 0.01), "t": [1, 6]}
    rate = "dx/dt = -k*c; x(0) = 2; x += 1 at 3; "
    implicit = solved(rate + f"solve {where}: c + c/(K + c) = x", **inputs)["x"]
    explicit = solved(rate + "b = K + 1 - x; c = (sqrt(b^2 + 4*K*x) - b)/2", **inputs)["x"]
    assert is_estimate(implicit, explicit.value, explicit.std, 1e-7)


@pytest.mark.parametrize(("which", "side"), [("smallest", -1), ("largest", 1)])
@pytest.mark.parametrize(
    ("peak", "half_width"),
    [
        ("exp(-((c - d)/0.01)^2)", 0.01 * np.log(2) ** 0.5),
        ("max(0, 1 - 100*abs(c - d))", 0.005),
        ("interp(spike, c - d)", 0.005),
    ],
)
def test_a_solve_within_a_rate_finds_a_narrow_peak(which, side, peak, half_width):
    spike = Table([-100, -0.01, 0, 0.01, 100], [0, 0, 1, 0, 0])
    text = f"dx/dt = c; x(0) = 0; solve {which} c in (0, 100): {peak} = 0.5 + 0*x"
    x = Model(text, d=Normal(41.3, 0.1), spike=spike, t=2).propagate(outputs="x")["x"]
    assert is_estimate(x, 2 * (41.3 + side * half_width), 0.2, 1e-7)


def test_several_roots_within_a_rate_are_a_bad_row():
    with pytest.raises(SympropError, match="rate with no value"):
        solved("dx/dt = c; x(0) = 1; solve c in (-7, 9): (c - 0.2)^2 = x/1e4", t=1)


@pytest.mark.parametrize("adapter", [False, True])
def test_a_calibration_line_is_inverted_with_all_its_errors(adapter):
    x, y = np.arange(6.0), np.array([0.1, 2.1, 3.8, 6.1, 7.9, 10.2])
    if adapter:
        trained = LinearRegression().fit(x[:, None], y)
        line = from_sklearn(trained, x[:, None], y, features="x", outputs="y")
    else:
        line = fit("y = a + b*x", {"x": x, "y": y}, {"a": 0, "b": 1})
    (b, a), (squares,), *_ = np.polyfit(x, y, 1, full=True)
    root = (7 - a) / b
    std = np.sqrt(squares / 4 * (1 + 1 / 6 + (root - 2.5) ** 2 / 17.5)) / b
    found = Model(line, "solve x in (0, 5): y = 7").propagate(check=False)
    assert is_estimate(found["x"], root, std)
    assert found["y"].std < 1e-12


def test_an_unknown_has_the_unit_of_its_bounds():
    model = Model("solve d in (0, most): d^2 = area", most="1 m", area=Normal(4, 0.04, unit="cm^2"))
    assert is_estimate(model.propagate()["d"].to("mm"), 20, 0.1)
    assert is_estimate(model.with_units({"d": "cm"}).propagate()["d"], 2, 0.01)
    with pytest.raises(SympropError, match="the left side and the right side differ"):
        model.replace(most="1 s")


def test_an_equation_that_uses_its_own_name_is_offered_solve():
    with pytest.raises(SympropError, match=r"write solve X in \(low, high\)"):
        solved("X = k*tau*(1 - X)**2", k=1, tau=2)
    assert solved("solve X in (0, 1): X = k*tau*(1 - X)**2", k=1, tau=2)["X"].value == close(0.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("solve x: x = 1", "bracket or a guess"),
        ("solve x in (0, 1) x = 1", "Expected ':'"),
        ("solve largest x near 1: x = 1", "bracket or a guess"),
        ("solve x in (0, 1): X = 1", "does not depend on 'x'"),
        ("solve x in (0, y): x = 1; y = 2*x", "known only after solving"),
    ],
)
def test_a_slip_is_an_error_when_the_model_is_built(text, cause):
    with pytest.raises(SympropError, match=cause):
        Model(text)


def test_no_name_has_become_reserved():
    plain = "solve integral interp j inf near at every largest real imag phase conj dx dt"
    words = plain.split()
    text = "; ".join(f"{word} = {value}" for value, word in enumerate(words))
    assert solved(f"{text}; y = {' + '.join(words)} + dx/dt")["y"].value == 105 + 13 / 14
    assert solved("solve largest in (0, 2): largest = 1")["largest"].value == 1

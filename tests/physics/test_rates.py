"""Differential equations, against closed forms and values on which two other solvers agree."""

import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, linalg, special

from symprop import DomainWarning, Function, Model, Normal, SympropError, SympropWarning, Table, fit
from tests.physics.helpers import solved
from tests.shorthand import close, estimate, figures

CHAIN = """
    dA/dt = -k1*A;        A(0) = A0
    dB/dt = k1*A - k2*B;  B(0) = 0
    dC/dt = k2*B;         C(0) = 0
"""
CONSTANTS = {"k1": Normal(0.5, 0.025), "k2": Normal(0.2, 0.01), "A0": Normal(1, 0.01)}
DECAY = "dx/dt = -k*x; x(0) = 1"


def near(*expected):
    return close(expected if len(expected) > 1 else expected[0], 1e-6)


@pytest.mark.parametrize("scale", [1, 1e-12, 1e20])
def test_consecutive_reactions_at_any_scale(scale):
    found = solved(CHAIN, {"t": [1, 5]}, **CONSTANTS | {"A0": Normal(scale, 0.01 * scale)})
    expected = {
        "A": [[0.6065306597, 0.08208499862], [0.016331338, 0.010293406]],
        "B": [[0.3536668223, 0.4763240709], [0.014062439, 0.015575908]],
        "C": [[0.03980251801, 0.4415909305], [0.0025353547, 0.017877133]],
    }
    assert found.outputs == ("A", "B", "C")
    for name, own in expected.items():
        assert np.array(figures(found[name])) / scale == near(np.array(own))


def test_times_and_states_share_their_errors():
    found = solved(CHAIN, {"t": [1, 5]}, **CONSTANTS)
    rise = estimate("b - a", a=found["B"][0], b=found["B"][1])
    assert figures(rise) == near(0.1226572486, 0.017854837)
    whole = Model(found, "whole = A + B + C").propagate()["whole"]
    assert whole.std == near([0.01, 0.01])
    assert solved(CHAIN, t=Normal(5, 0.1), **CONSTANTS)["B"].std == near(0.01649271)
    equal = solved(CHAIN, t=5, **CONSTANTS | {"k2": Normal(0.5, 0.025)})
    assert figures(equal["B"]) == near(0.2052124966, 0.013239785)
    assert figures(equal["C"]) == near(0.7127025048, 0.01948835)


def test_second_order_and_draws_find_the_mean():
    model = Model(CHAIN, t=5, **CONSTANTS)
    second = model.propagate(outputs="B", method="quadratic", check=False)["B"]
    assert second.value == pytest.approx(0.47628019, abs=2e-6)  # the nominal is 4.4e-5 higher
    drawn = model.propagate(outputs="B", method="montecarlo", samples=10_000, check=False)["B"]
    assert drawn.value == pytest.approx(0.47628019, abs=4 * 0.0156 / 100)
    assert drawn.std == pytest.approx(0.015594636, rel=0.03)


def test_a_cooled_batch_reactor():
    found = solved(
        """r = kr*exp(E*(1/320 - 1/T))*c
        dc/dt = -r; c(0) = 1
        dT/dt = dT*r - h*(T - 300); T(0) = Ti""",
        {"t": [12, 3, 6, 3]},
        kr=Normal(0.05, 0.001),
        E=Normal(8000, 80),
        dT=Normal(80, 1),
        h=Normal(0.1, 0.005),
        Ti=Normal(315, 0.2),
    )
    c, T = found["c"], found["T"]
    assert found.outputs == ("c", "T")
    assert c.value == near([0.432319239, 0.8891110732, 0.7559894115, 0.8891110732])
    assert c.std == near([0.056014058, 0.0038083286, 0.012190562, 0.0038083286])
    assert T.value[:3] == near([332.3198842, 318.8120167, 323.1776942])
    assert T.std[:3] == near([4.0330696, 0.48991378, 1.181456])
    assert found["r"].value == close(0.05 * np.exp(8000 * (1 / 320 - 1 / T.value)) * c.value)


@pytest.mark.slow
def test_robertsons_stiff_reactions():
    k = {"k1": 0.04, "k2": 3e7, "k3": 1e4}
    found = solved(
        """dA/dt = -k1*A + k3*B*C; A(0) = 1
        dB/dt = k1*A - k3*B*C - k2*B^2; B(0) = 0
        dC/dt = k2*B^2; C(0) = 0""",
        {"t": [0.4, 40, 4e5, 1e11]},
        **{name: Normal(value, rel=0.05) for name, value in k.items()},
    )
    A, B = found["A"], found["B"]
    assert A.value == near([0.9851721139, 0.7158270687, 0.004938274521, 2.0833401497e-8])
    assert B.value == near([3.386395379e-5, 9.185534765e-6, 1.984994088e-8, 8.333360770e-14])
    assert A.std[:3] == near([7.1389726e-4, 0.011449152, 7.0887314e-4])
    assert B.std[:3] == near([1.1181228e-6, 2.2685691e-7, 1.6096296e-9])
    slopes = {
        "k1": [-0.014238103, -0.16990235, -0.0094533493, 1.5610176e-5, 1.8364785e-6, -1.8336314e-8],
        "k2": [
            -4.7495299e-4,
            -0.068650653,
            -0.0047251454,
            -1.5870123e-5,
            -3.4141785e-6,
            -1.9087544e-8,
        ],
        "k3": [9.5423814e-4, 0.13730808, 0.0094502719, -2.130961e-6, -2.3571921e-6, 1.8325072e-8],
    }
    for name, expected in slopes.items():
        both = [*A.sensitivity(name)[:3], *B.sensitivity(name)[:3]]
        assert k[name] * np.array(both) == near(expected)


def test_an_infusion_with_an_uncertain_end():
    x = solved(
        "dx/dt = (R if t < T else 0) - k*x; x(0) = 0",
        t=6,
        R=Normal(50, 0.5),
        k=Normal(0.3, 0.015),
        T=Normal(2, 0.1),
    )["x"]
    assert (*figures(x), x.sensitivity("T")) == near(22.64922062, 2.25637, 15.059711)


def test_no_step_passes_over_a_short_pulse():
    inputs = {"t": 60, "R": Normal(1e4, 100), "k": Normal(0.1, 0.005)}
    x = solved("dx/dt = (R if 50 <= t < 50.01 else 0) - k*x; x(0) = 0", **inputs)["x"]
    assert figures(x) == near(36.80634422, 1.8758602)
    bell = solved("dx/dt = R*exp(-((t - 50)/0.01)^2) - k*x; x(0) = 0", **inputs)["x"]
    assert bell.value == near(100 * np.sqrt(np.pi) * np.exp(-1 + 0.0005**2))


@pytest.mark.parametrize("when", ["lag every 12", "lag, lag + 12, lag + 24"])
def test_doses_with_an_uncertain_lag(when):
    inputs = {"D": Normal(100, 2), "k": Normal(0.1, 0.005), "lag": Normal(0.5, 0.1), "t": 30}
    x = solved(f"dx/dt = -k*x; x(0) = 0; x += D at {when}", **inputs)["x"]
    assert figures(x) == near(80.30634598, 4.2746132)


def test_a_dose_at_an_output_time_is_given_and_its_interval_has_a_slope():
    text = "dx/dt = -k*x; x(0) = 0; x += 1 at 0 every gap"
    assert solved(text, {"t": [0, 0.3, 0.29]}, k=0, gap=0.1)["x"].value == close([1, 4, 3])
    x = solved(text, t=2.5, k=1, gap=Normal(1, 0.01))["x"]
    assert x.sensitivity("gap") == near(np.exp(-1.5) + 2 * np.exp(-0.5))


def test_a_start_at_rest_keeps_its_uncertainty():
    inputs = {"a": Normal(2, 0.1), "k": Normal(2, 0.05), "x0": Normal(1, 0.02), "t": 10}
    assert figures(solved("dx/dt = a - k*x; x(0) = x0", **inputs)["x"]) == near(1, 0.055901699)


def test_any_variable_and_any_start_in_both_directions():
    V = np.array([3.0, 0.5, 2.0, -1.0])
    text = "dX/dV = k*(1 - X) if V > 0 else 0; X(V0) = 0.3"
    X = solved(text, {"V": V}, k=0.7, V0=Normal(2, 0.1))["X"]
    left = 0.7 * np.exp(-0.7 * (V.clip(0) - 2))
    assert X.value == near(1 - left)
    assert X.sensitivity("V0") == near(-0.7 * left)


def test_a_grid_and_a_long_table_agree():
    k, t = np.array([[0.1], [2.0], [0.1]]), np.array([3.0, 0.0, 1.0, 3.0])
    grid = solved(DECAY, {"t": t}, k=Normal(k, 0.01))["x"]
    assert grid.value == near(np.exp(-k * t))
    assert grid.std == near(0.01 * t * np.exp(-k * t))
    long = {"t": np.tile(t, 3)[::-1], "k": Normal(np.repeat(k, 4)[::-1], 0.01)}
    assert solved(DECAY, long)["x"].std[::-1].tolist() == grid.std.ravel().tolist()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([1, 1e3, 1e7]), st.sampled_from([1e-12, 1, 1e12]))
def test_stable_linear_systems_follow_the_matrix_exponential(seed, spread, unit):
    random = np.random.default_rng(seed)
    rotation, skew = np.linalg.qr(random.normal(size=(3, 3)))[0], random.normal(size=(3, 3))
    matrix = skew - skew.T - rotation * np.geomspace(0.3, spread, 3) @ rotation.T
    start, direction = random.normal(size=3), np.outer([1, 0, 0], [0, 1, 0])
    text = "\n".join(f"dx{i}/dt = a{i}0*x0 + a{i}1*x1 + a{i}2*x2; x{i}(0) = b{i}" for i in range(3))
    nodes = {f"a{i}{j}": value / unit for (i, j), value in np.ndenumerate(matrix)}
    nodes |= {f"b{i}": value * unit for i, value in enumerate(start)}
    found = solved(text, t=2 * unit, **nodes | {"a01": Normal(nodes["a01"], 1 / unit)})
    value, slope = (own @ start for own in linalg.expm_frechet(2 * matrix, 2 * direction))
    values, stds = np.transpose([figures(found[f"x{i}"]) for i in range(3)]) / unit
    assert values == pytest.approx(value, abs=1e-6 * abs(value).max())
    assert stds == pytest.approx(abs(slope), abs=1e-6 * abs(slope).max())


def test_a_decay_keeps_its_digits_or_becomes_zero():
    x = Model(DECAY, k=Normal(1, 1e-4), t=[45, 100, 1e6]).propagate()["x"]
    assert (x.value, x.std) == (near([np.exp(-45), 0, 0]), near([45e-4 * np.exp(-45), 0, 0]))
    drained = Model("dx/dt = -k*sqrt(max(x, 0)); x(0) = 1", k=Normal(1, 0.001), t=[1, 3])
    assert drained.propagate()["x"].value == near([0.25, 0])


def test_a_long_chain_from_zero():
    links = [f"dx{i}/dt = k*(x{i - 1} - x{i}); x{i}(0) = 0" for i in range(1, 13)]
    model = Model("dx0/dt = -k*x0; x0(0) = 1", *links, k=Normal(1, 0.01), t=[3, 20])
    x, t = model.propagate(check=False)["x12"], np.array([3, 20.0])
    poisson = np.exp(-t) * t**12 / special.factorial(12)
    assert (x.value, x.std) == (near(poisson), near(0.01 * abs(12 - t) * poisson))


def test_special_functions_and_roots_of_zero_in_a_rate():
    x = solved("dx/dt = j1(a*t) + gamma(a); x(0) = 0", a=Normal(2, 0.01), t=3)["x"]
    assert x.value == near((1 - special.j0(6)) / 2 + 3)
    tank = solved("dh/dt = q - sqrt(h); h(0) = 0", q=Normal(2, 0.1), t=1)["h"]
    level = tank.value**0.5
    assert -2 * level - 4 * np.log(1 - level / 2) == near(1)
    growth = integrate.quad(lambda h: (2 - h**0.5) ** -2, 0, tank.value)[0]
    assert tank.sensitivity("q") == near((2 - level) * growth)


def test_units_follow_the_state_and_the_variable():
    model = Model(
        "r = k*A; dA/dt = -r; A(0) = 2; dB/dt = r; B(0) = 0; B += 1 at lag",
        k=Normal(3, 0.03, unit="1/h"),
        t=Normal(20, 0, unit="min"),
        lag="60 s",
    )
    found = model.with_units({"A": "mmol/L", "B": "mol/L"}).propagate()
    assert (found["A"].unit, *figures(found["A"])) == ("mmol/L", near(2 / np.e), near(0.02 / np.e))
    assert found["B"].value == near(1 + 0.002 * (1 - 1 / np.e))
    with pytest.raises(SympropError, match="differ in dimension"):
        Model(DECAY, k="1.0(1) m", t="1 s").propagate()  # its bare start waits for a unit till then
    with pytest.raises(SympropError, match="differ in dimension"):
        Model("dx/dt = -k*x; x(0) = x0", k="1.0(1) m", t="1 s", x0="1 g")


def test_a_state_may_have_a_functions_name():
    assert solved("dgamma/dt = 2; gamma(0) = gamma(3)", t=1)["gamma"].value == near(4)


def test_it_composes_renames_and_pickles():
    model = Model("dx/dt = -k*x", "x(0) = 1", k=Normal(0.5, 0.01))
    later = model.rename({"x": "late", "t": "then"})
    both = pickle.loads(pickle.dumps(Model(model, later, model, "ratio = late/x")))
    ratio = both.propagate({"t": 1, "then": 3})["ratio"]
    assert figures(pickle.loads(pickle.dumps(ratio))) == near(1 / np.e, 0.02 / np.e)
    assert model.replace(x="2*t").inputs == ("t",)
    k, t = sympy.symbols("k t")
    assert {*model.expression("x").args} == {k, t}
    assert "dx/dt = -k*x; x(0) = 1" in repr(model)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dx/dt = k*x^2; x(0) = 1", r"dx/dt = k\*x\*\*2 has a solution that blows up near t = 1\b"),
        ("dx/dt = log(1 - k*t); x(0) = 1", "no value just beyond t = 1|blows up near t = 1"),
        ("dx/dt = -k; x(0) = 0; x += 1 at 0 every 1.5 - 2*k", "interval that is not positive"),
    ],
)
def test_a_failure_is_an_error_or_one_bad_row(text, cause):
    with pytest.raises(SympropError, match=cause):
        solved(text, k=Normal(1, 0.01), t=2)
    with pytest.warns(DomainWarning, match=cause):
        x = solved(text, k=Normal([0.1, 1], 0.01), t=2)["x"]
    assert x.valid.tolist() == [True, False]


def test_rows_before_a_blow_up_and_beside_a_gap_stay_good():
    with pytest.warns(DomainWarning):
        x = solved("dx/dt = x^2; x(0) = a", {"t": [0.5, 2, np.nan]}, a=Normal(1, 0.01))["x"]
    assert (x.value[0], x.std[0], *x.valid) == (near(2), near(0.04), True, False, False)


def test_endless_work_is_cut_short():
    with pytest.raises(SympropError, match="takes too many steps"):
        solved("dx/dt = -x; x(0) = 0; x += 1 at 0 every 1e-12", t=1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dx/dt = -x", "no initial value"),
        ("x(0) = 1", "no rate"),
        ("d^2x/dt^2 = -w^2*x; x(0) = 1", "first derivative.*dx/dt = v; dv/dt = "),
        ("m*d2y/dz2 = -y; y(0) = 1", "dy/dz = v"),
        ("d²x/dt² = -x; x(0) = 1", "dx/dt = v"),
        ("m*dv/dt = -c*v; v(0) = 1", "dv/dt must stand alone on the left"),
        ("-dA/dt = k*A; A(0) = 1", "dA/dt must stand alone on the left"),
        ("y = 2; y += 1 at 3", "a dose, but no rate"),
        (DECAY + "; x(0) = 2", "two initial values"),
        (DECAY + "; x = 2", "defined twice"),
        (DECAY + "; x += 1", "Expected 'at'"),
        (DECAY + "; x += x at 1", "must not change along"),
        ("dx/dt = 1; x(0) = a; a = 2*t", "must not change along"),
        ("dx/dt = y; x(0) = 0; dy/dt = 1; y(1) = 0", "one variable and one start"),
        ("dx/dt = y; x(0) = 0; dy/dz = x; y(0) = 0", "one variable and one start"),
        (DECAY + "; k = a; a = k", "cycle"),
    ],
)
def test_a_slip_is_an_error_when_the_model_is_built(text, cause):
    with pytest.raises(SympropError, match=cause):
        Model(text)


def test_what_the_solver_cannot_do_is_refused():
    with pytest.raises(SympropError, match="not known in advance"):
        solved("dx/dt = 1 if x < 2 else 0; x(0) = 0", t=3)
    with pytest.raises(SympropError, match="'k' changes along the trajectory"):
        solved(DECAY, k=Function(np.sqrt, "t"), t=3)
    with pytest.raises(SympropError, match=r"name it: r = \.\.\.; dA/dt = r"):
        solved("dA/dt = -A; A(0) = 1; dB/dt = -dA/dt; B(0) = 0", t=1)
    with pytest.raises(SympropError, match="needs 'k2'"):
        solved(CHAIN, t=1, k1=1, A0=1)


def test_a_logged_column_is_not_mistaken_for_a_forcing():
    text, t = "dx/dt = -k*T*x; x(0) = 1", np.tile(np.arange(5.0), 2)
    log = {"t": t, "T": 1 + t / 10, "x": np.exp(-0.5 * (t + t**2 / 20))}
    with pytest.warns(SympropWarning, match="log of a run, in which 'T' changes"):
        Model(text, k=0.5).propagate({"t": t, "T": log["T"]})
    with pytest.warns(SympropWarning, match="log of a run"):
        fit(text, log, {"k": 1}, check=False)
    Model(text, k=0.5).propagate({"t": t, "T": np.repeat([1.0, 2], 5)})  # two isothermal runs
    followed = [text, "T = interp(logged, t)", {"logged": Table(t[:5], log["T"][:5])}]
    assert fit(followed, {"t": t, "x": log["x"]}, {"k": 1}).parameters["k"].value == near(0.5)


def test_a_log_is_recognised_wherever_its_times_start():
    t, model = np.arange(1, 11.0), Model("dx/dt = -T*x; x(0) = 1")
    with pytest.warns(SympropWarning, match="log of a run"):
        model.propagate({"t": t, "T": 1 + t / 10})
    model.propagate({"t": t[[0, 2, 4, 9, 1, 8, 3, 7, 6, 5]], "T": 1 + t / 10})  # separate runs


@pytest.mark.parametrize("order", [0.05, 0.2, 1 / 3, 0.4, 0.45, 0.5, 0.67, 0.9])
@pytest.mark.parametrize("amount", ["max(m, 0)", "m"])
def test_a_state_that_runs_out_stays_empty(order, amount):
    text = f"r = c*{amount}^{order}; dm/dt = -r; m(0) = m0; dP/dt = r; P(0) = 0"
    t = np.array([0.5, 2]) / (1 - order)
    found = solved(text, t=t, c=Normal(1, 0.02), m0=Normal(1, 0.01))
    assert found["m"].value == near(0.5 ** (1 / (1 - order)), 0)
    assert figures(found["m"][1]) == (0, 0)
    assert figures(found["P"][1]) == near(1, 0.01)


def test_an_empty_state_is_refilled_and_a_draining_tank_is_fitted():
    text = "dm/dt = -c*max(m, 0)^(1/3); m(0) = 1; m += 1 at 5"
    m = solved(text, t=5.75, c=Normal(1, 0.02))["m"]
    assert figures(m) == near(0.5**1.5, 0.02 * 0.75 * 0.5**0.5)
    t = np.linspace(0, 6, 13)
    data = {"t": t, "y": (2 - t / 2).clip(0) ** 2}
    tank = fit("dy/dt = -k*sqrt(y); y(0) = 4", data, {"k": 0.8}, sigma=0.1, check=False)
    assert tank.parameters["k"].value == near(1)


@pytest.mark.parametrize(
    ("shape", "start"), [(0.2, 0), (0.7, 0), (1, 0), (1.02, 0), (0.5, 3), (0.7, 3), (1, 3)]
)
def test_a_rate_may_be_infinite_at_its_start(shape, start):
    text = f"dy/dt = -0.3*n*(t - {start})^(n - 1)*y; y({start}) = 1"
    y, hazard = solved(text, t=start + 4, n=Normal(shape, 0.01))["y"], 0.3 * 4**shape
    expected = np.exp(-hazard), 0.01 * hazard * np.log(4) * np.exp(-hazard)
    assert figures(y) == near(*expected)


def test_a_rate_with_only_a_limit_at_its_start():
    uptake = solved("dy/dt = p/sqrt(t); y(0) = 0", t=4, p=Normal(1, 0.01))["y"]
    assert figures(uptake) == near(4, 0.04)
    transit = "dy/dt = 10*exp(n*log(10*t) - 10*t - gammaln(n + 1)); y(0) = 0"
    y = solved(transit, t=2, n=Normal(21, 1))["y"]
    slope = (special.gammainc(22 - 1e-4, 20) - special.gammainc(22 + 1e-4, 20)) / 2e-4
    assert figures(y) == near(special.gammainc(22, 20), slope)
    with pytest.raises(SympropError, match="t = 0"):
        solved("dy/dt = 1/t; y(0) = 0", t=1)
    with pytest.raises(SympropError, match="t = 3"):  # too much of it lies within rounding of 3
        solved("dy/dt = (t - 3)^-0.9; y(3) = 0", t=4)


@pytest.mark.parametrize("push", [0, 1e-12, 1e-6])
def test_second_order_from_an_uncertain_zero(push):
    model = Model("dy/dt = y + c; y(0) = b", b=Normal(0, 1), c=push, t=2)
    y = model.propagate(method="quadratic")["y"]
    assert figures(y) == pytest.approx((0, np.e**2), abs=1e-4)


def test_one_name_as_a_start_a_dose_and_a_constant():
    text = "dx/dt = -a*x; x(a) = a; x += a at 2*a; dy/dt = x; y(a) = a"
    a = sympy.Symbol("a")
    x = a * sympy.exp(-a * (3 - a)) + a * sympy.exp(-a * (3 - 2 * a))
    found = solved(text, t=3, a=Normal(0.7, 0.01))["x"]
    assert (found.value, found.sensitivity("a")) == near(
        *(float(f.subs(a, 0.7)) for f in (x, x.diff(a)))
    )

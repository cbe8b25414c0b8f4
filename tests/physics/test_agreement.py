"""On random models with doses, tables and kinks, the three solvers agree with each other."""

import numpy as np
import pytest

from symprop import Model, Normal, SympropError, Table

END = 40
# Each has a time {a}, and is in use within a rate and within an integrand.
FORCINGS = [
    "(1 if t < {a} else 0.2)",
    "(3 if {a} <= t < {a} + 0.3 else 0)",
    "max(0, 1 - abs(t - {a})/0.4)",
    "min(1, max(0, t - {a})/3)",
    "2*exp(-((t - {a})/0.1)^2)",
    "max(0, 1 - (t - {a})^2)",
    "interp(line, max(0, t - {a}))",
    "interp(curve, abs(t - {a}))",
    "interp(steps, t + {a}/2)",
    "max(0, sin(t - {a}))",
]
DOSES = ["x += D at {a}", "x += D at {a} every tau", "y -= D/4 at {a}, 2*{a}"]


def random_model(seed):
    """Two states, their equations, and a formula f of them. Times are whole in odd seeds."""
    rng = np.random.default_rng(seed)

    def timed(choices):
        return rng.choice(choices).format(a=rng.choice(["a", "b", "c"]))

    def table(method):
        knots = np.sort(np.append([0, 60], 1 + rng.choice(58, 7, replace=False)))
        return Table(knots, rng.uniform(0, 2, 9), method=method)

    text = f"""
        dx/dt = {timed(FORCINGS)} - k*x; x(0) = 0.5
        dy/dt = k*x + {timed(FORCINGS)} - y/2; y(0) = 0
        {timed(DOSES)}; {timed(DOSES)}
        f = {rng.choice(["x", "y", "x*y", "x + y"])}*(1 + {timed(FORCINGS)})
    """
    times = rng.uniform([1, 1, 1, 4], [19, 19, 19, 12])
    values = dict(zip(["a", "b", "c", "tau"], times.round() if seed % 2 else times, strict=True))
    values |= {"k": rng.uniform(0.2, 3), "D": rng.uniform(1, 10)}
    tables = {"line": table("linear"), "curve": table("cubic"), "steps": table("previous")}
    used = {name for name in (*values, *tables) if name in Model(text).inputs}
    return (
        text,
        {n: values[n] for n in values if n in used},
        {n: tables[n] for n in used & {*tables}},
    )


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_an_integral_agrees_with_its_own_rate_equation(seed):
    text, values, tables = random_model(seed)
    by_rate = Model(text, "dI/dt = f; I(0) = 0", t=END, **tables)
    integral = Model(text, f"I = integral(f, t, 0, {END})", **tables)

    def area(model, moved=None, step=0.0):
        data = {
            name: Normal(value + step * (name == moved), 0.01) for name, value in values.items()
        }
        return model.propagate(data, outputs="I", check=False)["I"]

    found, expected = area(integral), area(by_rate)
    assert found.value == pytest.approx(expected.value, rel=1e-6)
    for name in values:
        # Where two times coincide, the area has a kink, and the slope of either side is right.
        sides = [area(by_rate, name, step) for step in (1e-7, -1e-7)] if seed % 2 else [expected]
        errors = [abs(found.sensitivity(name) - side.sensitivity(name)) for side in sides]
        assert min(errors) < 1e-5 * abs(expected.value), name


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_the_smallest_root_agrees_with_a_dense_scan(seed):
    text, values, tables = random_model(seed)
    t = np.linspace(0, END, 200_001)
    f = Model(text, **values, **tables).propagate({"t": t}, outputs="f")["f"].value
    search = Model(text, f"solve smallest t in (0, {END}): f = level", **values, **tables)
    # A step that is far larger than its neighbours is a jump, and so no root.
    steps = abs(np.diff(f))
    is_smooth = steps < 1e-6 + 5 * np.maximum(np.roll(steps, 1), np.roll(steps, -1))
    for level in np.quantile(f, [0.1, 0.5, 0.9, 0.999]) * 1.0001:
        crossings = t[1:][(np.diff(np.sign(f - level)) != 0) & is_smooth]
        if crossings.size:
            root = search.propagate({"level": level}, outputs="t")["t"].value
            assert root == pytest.approx(crossings[0], abs=2 * t[1])
        else:
            with pytest.raises(SympropError, match="has no root"):
                search.propagate({"level": level}, outputs="t")


@pytest.mark.parametrize("power", [1, 3, 12])
def test_a_rate_reads_a_table_with_crowded_knots_as_numpy_does(power):
    x = np.linspace(0.1, 1, 300) ** power
    y = np.random.default_rng(power).normal(size=x.size)
    area = Model("dA/dt = interp(log, t); A(t0) = 0", log=Table(x, y), t0=x[0]).propagate({"t": x})
    assert area["A"].value[1:] == pytest.approx(
        np.cumsum(np.diff(x) * (y[1:] + y[:-1]) / 2), rel=1e-6
    )

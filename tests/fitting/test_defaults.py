"""With no option given, a fit's errors are those that a statistician would work out by hand."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

from symprop import (
    ExtrapolationWarning,
    FitWarning,
    Model,
    Normal,
    Uniform,
    fit,
    fit_groups,
    load,
)

LINE, START = "y = a + b*x", {"a": 0, "b": 1}
ARRHENIUS = {"T": np.arange(300, 341, 5), "k": [0.6, 0.9, 1.4, 2.2, 3.1, 4.2, 5.7, 7.6, 10.1]}


def test_weights_that_name_the_response_follow_the_curve():
    rng, x = np.random.default_rng(1), np.linspace(1, 20, 200)
    y, counts = 3 * x * rng.normal(1, 0.15, 200), rng.poisson(12, 400)
    for data, weights in ({"y": y}, "1/y**2"), ({"y": Normal(y, rel=0.15)}, None):
        found = fit("y = b*x", {"x": x, **data}, {"b": 1}, weights=weights)
        assert found.parameters["b"].value == approx(np.mean(y / x), rel=1e-6)
    background = fit("n = B", {"n": counts}, {"B": 10}, sigma="sqrt(n)").parameters["B"]
    assert (background.value, background.std) == approx((counts.mean(), counts.sum() ** 0.5 / 400))


def test_weights_give_one_scatter_of_unknowns_however_they_are_stated():
    x = np.array([1, 2, 5, 10, 20, 50])
    data = {"x": x, "y": [2.1, 3.9, 10.3, 19.5, 41.2, 97], "w": 100 / x**2}
    by_formula = fit(LINE, data, START, weights="100/x**2").inverse("x", [2.1, 97]).std
    assert by_formula == approx([0.048, 1.9], rel=0.03)
    for weights in "w", 1e6 / x**2:
        found = fit(LINE, data, START, weights=weights).inverse("x", [2.1, 97])
        assert found.std == approx(by_formula, rel=0.01)


def test_a_list_of_groups_is_the_nested_analysis_of_variance():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lot": np.arange(6).repeat(12), "vial": np.arange(72) // 3 % 4})
    table["y"] = rng.normal(50, 2, 6)[table.lot] + rng.normal(0, 0.3, 24).repeat(3)
    table["y"] += rng.normal(0, 0.1, 72)
    m = fit("y = m", table, {"m": 50}, groups=["lot", "vial"]).parameters["m"]
    assert (m.std, m.dof) == approx((table.groupby("lot").y.mean().sem(), 5), rel=1e-3)


def test_the_coverage_factor_keeps_every_degree_of_freedom():
    y = [10.53, 10.43, 10.24, 10.94, 10.89, 10.88, 10.34, 10.44, 10.18, 8.66, 8.60, 8.82]
    m = fit("y = m", {"y": y}, {"m": 10}, groups=np.arange(12) // 3).parameters["m"]
    assert m.certificate().k == approx(stats.t.ppf(0.975, 3), rel=0.01)


def test_a_label_may_be_a_node():
    rng, day, x = np.random.default_rng(1), np.arange(40) // 5, np.arange(40.0) % 5
    y = 1 + 2 * x + rng.normal(0, 0.3, 8)[day] + rng.normal(0, 0.1, 40)
    line, new = fit(LINE, {"day": day, "x": x, "y": y}, START, groups="day"), np.linspace(0, 4, 20)
    between = line.summary().figures["standard deviation between groups"]
    found = Model(line, day=1).propagate({"x": new})["y"].mean()
    assert found.aleatoric_var == approx(between**2 + line.sigma**2 / 20)


def test_the_difference_of_correlated_responses_has_the_error_of_its_own_fit():
    rng, x = np.random.default_rng(0), np.arange(1, 13.0)
    shared = rng.normal(0, 0.3, 12)
    data = {"x": x, "p": 2 * x + shared, "q": x + 0.8 * shared + rng.normal(0, 0.1, 12)}
    both = fit("p = a + b*x; q = c + d*x", data, {**START, "c": 0, "d": 1})
    direct = fit(LINE, {"x": x, "y": data["p"] - data["q"]}, START, check=False)
    found = Model(both, "w = p - q").propagate({"x": 5})["w"]
    assert found.std == approx(direct.propagate({"x": 5})["y"].std, rel=1e-6)


def test_replicates_that_share_an_error_count_as_their_means():
    rng, x = np.random.default_rng(0), np.arange(6.0)
    y = rng.normal(2 * x, 0.5).repeat(4) + rng.normal(0, 0.05, 24)
    line = fit(LINE, {"x": x.repeat(4), "y": y}, START)
    of_means = stats.linregress(x, y.reshape(6, 4).mean(axis=1))
    slope = line.parameters["b"]
    assert (slope.value, slope.std, slope.dof) == approx((of_means.slope, of_means.stderr, 4), 1e-3)
    assert "replicates" in str(line.summary())


def test_draws_keep_to_a_bound_and_to_the_curve():
    start = {"A": 5e8, "E": 6000, "c": 0.1}
    bounded = fit("k = A*exp(-E/T) + c", ARRHENIUS, start, bounds={"c": (0, None)}, check=False)
    curve = bounded.with_scatter(std=0)
    drawn = curve.propagate({"T": 320}, method="montecarlo", samples=4000, check=False)["k"]
    assert drawn.interval() == approx((2.87, 3.12), abs=0.15)
    assert bounded.parameters["c"].interval()[0] == approx(0, abs=1e-9)


def test_a_prefactor_s_interval_is_near_its_profile():
    data = {"T": np.linspace(300, 330, 6), "k": [1.2, 1.1, 2.5, 2.9, 4.9, 6.0]}
    found = fit("k = A*exp(-E/T)", data, {"A": 5e8, "E": 6000})
    row = found.summary().to_frame().loc["A"]
    for ends in found.parameters["A"].interval(), (row.low, row.high):
        assert np.log10(ends) == approx(np.log10([2.07e6, 1.09e11]), abs=0.25)


def test_a_reading_near_a_plateau_has_no_upper_limit():
    x, y = [0.25, 0.5, 1, 2, 3, 4, 6, 8], [0.13, 0.2, 0.41, 0.62, 0.79, 0.84, 0.97, 0.97]
    curve = fit("y = A*(1 - exp(-k*x))", {"x": x, "y": y}, {"A": 1, "k": 0.5})
    assert curve.inverse("x", 0.95).interval() == approx((4.59, np.inf), rel=0.01)


def test_a_sample_above_the_top_standard_is_flagged():
    line = fit(LINE, {"x": [0, 2, 4, 6, 8, 10], "y": [0.01, 0.2, 0.41, 0.59, 0.81, 1.0]}, START)
    with pytest.warns(ExtrapolationWarning):
        line.inverse("x", 2.9)


def test_laboratories_that_disagree_are_flagged():
    with pytest.warns(FitWarning, match="larger than sigma"):
        fit("x = m", {"x": [10.0, 10.3, 9.8, 10.25, 9.85]}, {"m": 10}, sigma=0.12)


NOISY = {"x": np.linspace(0, 5, 12)}
NOISY["y"] = np.random.default_rng(1).normal(1 + 2 * NOISY["x"], 0.1)


@pytest.mark.parametrize("factor", [0.05, 10])
def test_what_if_weighs_a_prior_again(factor):
    def slope(std):
        return fit(LINE, NOISY, START, sigma=0.1, prior={"b": Normal(2, std)}).parameters["b"]

    assert slope(0.02).what_if({"b": factor}).std == approx(slope(0.02 * factor).std, rel=1e-6)
    assert slope(0.02).tolerances(0.008) is not None


def test_what_if_weighs_an_informed_constant_again():
    def slope(std):
        return fit([LINE, {"a": Normal(1, std)}], NOISY, {"b": 1}, sigma=0.1).parameters["b"]

    assert slope(0.05).what_if({"a": 5}).std == approx(slope(0.25).std, rel=1e-6)


def test_a_group_that_crosses_a_pole_is_listed():
    T = np.linspace(300, 360, 8)
    data = {"T": T, "y": -5 + 0.02 * (T - 300) + 1e-4 * (T - 300) ** 2}
    data = {"T": [*T, *T], "y": [*data["y"], *(-1 - 400 / (T - 180) + 1e-3 * np.cos(T))]}
    with pytest.warns(FitWarning):
        found = fit_groups(
            "y = a - B/(T - T0)", data, {"a": -1, "B": 400, "T0": 180}, [0] * 8 + [1] * 8
        )
    assert [*found.failed, *found.doubtful] == [0]


def test_priors_that_set_the_slope_leave_nothing_to_extrapolate():
    prior = {"a": Normal(-5, 1), "b": Normal(0.02, 0.005)}
    data, start = {"T": [343.0], "y": [-4.0]}, {"a": -5, "b": 0.02}
    found = fit("y = a + b*(T - 298)", data, start, sigma=0.1, prior=prior).propagate({"T": 342})
    assert found["y"].value == approx(-4.02, abs=0.01)


def test_an_implicit_fit_warns_only_of_a_wrong_law():
    rng, angle = np.random.default_rng(1), np.linspace(0, 4, 15)
    x, y = rng.normal(3 + 5 * np.cos(angle), 0.05), rng.normal(5 * np.sin(angle) - 1, 0.05)
    start = {"a": 2, "b": 0, "r": 4}
    circle = fit("z = hypot(x - a, y - b) - r", {"x": x, "y": y, "z": 0 * x}, start)
    peer = optimize.least_squares(lambda p: np.hypot(x - p[0], y - p[1]) - p[2], [2, 0, 4]).x
    assert [circle.parameters[name].value for name in start] == approx(peer, rel=1e-6)
    with pytest.warns(FitWarning, match="pattern along the curve"):  # an ellipse
        fit("z = hypot(x - a, y - b) - r", {"x": 1.5 * x, "y": y, "z": 0 * x}, start)


def test_a_uniform_prior_is_a_pair_of_bounds():
    data = {"x": np.arange(5), "y": [0.1, 1.3, 2.0, 3.6, 4.4]}
    found = fit(LINE, data, START, prior={"b": Uniform(0, 1)}).parameters["b"]
    assert 0.5 < found.interval()[0] < found.interval()[1] == approx(1)


def test_a_complex_response_is_its_two_parts(tmp_path):
    rng, w = np.random.default_rng(0), np.geomspace(0.1, 10, 20)
    Z = 5 / (1 + 2j * w) + rng.normal(0, 0.02, 20) + 1j * rng.normal(0, 0.02, 20)

    def parts(w, R, tau):
        return (R / (1 + 1j * w * tau)).view(float)

    values, covariance = optimize.curve_fit(parts, w, Z.view(float), [4, 1])
    fit("Z = R/(1 + 1j*w*tau)", {"w": w, "Z": Z}, {"R": 4, "tau": 1}).save(tmp_path / "fit")
    table = load(tmp_path / "fit").summary().to_frame()
    assert [*table["value"], *table["std"]] == approx(
        [*values, *covariance.diagonal() ** 0.5], 1e-5
    )


def test_a_robust_loss_combines_with_groups():
    rng, day, x = np.random.default_rng(0), np.arange(80) // 8, np.arange(80.0) % 8
    y = 1 + 2 * x + rng.normal(0, 0.5, 10)[day] + rng.normal(0, 0.1, 80)
    clean = fit(LINE, {"x": x, "y": y}, START, groups=day).summary().to_frame()
    y[[7, 23]] += 30
    found = fit(LINE, {"x": x, "y": y}, START, groups=day, loss="huber").summary().to_frame()
    assert (abs(found["value"] - clean["value"]) < clean["std"]).all()
    assert found["std"].to_numpy() == approx(clean["std"].to_numpy(), rel=0.25)


def test_a_ridge_penalty_combines_with_a_prior():
    found = fit(LINE, NOISY, START, sigma=0.1, l2={"a": 4}, prior={"b": Normal(2, 0.02)})
    design = np.vander(NOISY["x"], 2, increasing=True) / 0.1
    covariance = np.linalg.inv(design.T @ design + np.diag([4, 0.02**-2]))
    values = covariance @ (design.T @ NOISY["y"] / 0.1 + [0, 2 / 0.02**2])
    table = found.summary().to_frame()
    assert [*table["value"], *table["std"]] == approx(
        [*values, *covariance.diagonal() ** 0.5], 1e-5
    )


@pytest.mark.parametrize("kind", ["prior", "uncertain", "weights", "growth"])
def test_each_of_many_groups_gets_what_its_own_fit_gives(kind):
    rng, run, x = np.random.default_rng(0), np.arange(120) // 40, np.arange(120.0) % 40 + 1
    y = rng.normal(2 * x, 0.1 * x if kind in ("weights", "growth") else 0.3)
    model = [LINE, {"x": Normal("x", 0.05)}] if kind == "uncertain" else LINE
    options = {"prior": {"prior": {"b": Normal(2, 0.01)}}, "weights": {"weights": "1/y**2"}}
    options = options.get(kind, {})
    found = fit_groups(model, {"x": x, "y": y}, START, run, **options)
    alone = fit(model, {"x": x[:40], "y": y[:40]}, START, **options).summary().to_frame()
    assert found.values.iloc[0].to_numpy() == approx(alone["value"].to_numpy(), rel=1e-5)
    if kind == "growth":  # all groups tell how it grows, so the truth is the reference
        gains = np.linalg.pinv(np.vander(x[:40], 2, increasing=True))
        true = np.linalg.norm(gains * 0.1 * x[:40], axis=1)
        assert found.std.mean().to_numpy() == approx(true, rel=0.15)
    else:
        assert found.std.iloc[0].to_numpy() == approx(alone["std"].to_numpy(), rel=1e-3)

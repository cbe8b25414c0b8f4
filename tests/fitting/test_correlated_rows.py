"""Groups, autocorrelation, weights of new rows, and several responses."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pint import Quantity as Q
from pytest import approx
from scipy import optimize, stats

from symprop import ExtrapolationWarning, SympropError, fit

LINE, START = "y = a + b*x", {"a": 1, "b": 1}


def column(fitted, name):
    return fitted.summary().to_frame()[name].to_numpy()


def specimens(seed, sizes=None):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 9, 12) if sizes is None else sizes
    g = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    x = rng.uniform(0, 5, len(g))
    y = 1 + 2 * x + rng.normal(0, 0.5, len(sizes))[g] + rng.normal(0, 0.3, len(g))
    return pd.DataFrame({"g": g, "x": x, "y": y})


def drifting(count=60):
    rng = np.random.default_rng(0)
    t = np.cumsum(rng.uniform(0.5, 1.5, count))
    errors = np.linalg.cholesky(np.exp(-abs(t[:, None] - t) / 3)) @ rng.normal(0, 0.3, count)
    return pd.DataFrame({"t": t, "x": t / 10, "y": 1 + t / 5 + errors})


@pytest.mark.parametrize("seed", range(3))
def test_groups_agree_with_statsmodels_mixed_model(seed):
    table = specimens(seed)
    design = sm.add_constant(table.x)
    peer = sm.MixedLM(table.y, design, table.g).fit(method="bfgs", gtol=1e-7)
    found = fit(LINE, table, START, groups="g", check=False)
    between = found.summary().figures["standard deviation between groups"]
    assert column(found, "value") == approx(peer.fe_params, rel=1e-5)
    assert (found.sigma**2, between**2) == approx((peer.scale, peer.cov_re.iloc[0, 0]), rel=1e-4)
    # statsmodels' own errors add the coupling to the variances, which vanishes on average.
    assert column(found, "std") == approx(peer.bse_fe, rel=0.01)
    cov = peer.scale * np.eye(len(table)) + between**2 * np.equal.outer(*[table.g.to_numpy()] * 2)
    stds = np.sqrt(np.diag(sm.GLS(table.y, design, cov).fit().normalized_cov_params))
    assert [own.std for own in found.parameters.values()] == approx(stds, rel=1e-4)
    most = sm.MixedLM(table.y, design, table.g).fit(reml=False, method="bfgs", gtol=1e-7)
    assert found.summary().figures["AIC"] == approx(most.aic, abs=1e-4)


def test_a_balanced_design_has_the_degrees_of_freedom_of_its_strata():
    table = specimens(0, [5] * 6).sort_values("g").assign(x=np.tile(np.arange(5) - 2, 6))
    table["y"] = np.random.default_rng(0).normal(table.g + table.x, 0.3)
    found = fit(LINE, table, START, groups="g").parameters
    means = table.groupby("g").y.mean()
    assert found["a"].interval() == approx(stats.ttest_1samp(means, 0).confidence_interval(), 1e-4)
    assert (found["a"].dof, found["b"].dof) == approx((5, 23), rel=1e-3)


def test_new_rows_of_one_specimen_share_its_part_of_the_scatter():
    found = fit(LINE, specimens(0), START, groups="g")
    within, between = (
        found.sigma**2,
        found.summary().figures["standard deviation between groups"] ** 2,
    )
    new = {"x": [1, 2, 2, 3], "g": list("aaab")}

    def variances(y):
        return y.aleatoric_var[0], (y[0] - y[1]).aleatoric_var, (y[0] - y[3]).aleatoric_var

    whole = within + between
    shared = approx((whole, 2 * within, 2 * whole))
    assert variances(found.propagate(new)["y"]) == shared
    assert variances(found.propagate({"x": new["x"]}, groups=new["g"])["y"]) == shared
    assert variances(found.propagate(new, groups=False)["y"]) == approx(
        (whole, 2 * whole, 2 * whole)
    )
    later = found.propagate({"x": [4], "g": ["a"]})["y"][0]
    assert (later - found.propagate(new)["y"][0]).aleatoric_var == approx(2 * within)
    assert found.inputs == ("x",)


def test_a_dask_frame_shares_a_group_s_scatter_too():
    found, new = fit(LINE, specimens(0), START, groups="g"), specimens(1)[["g", "x"]]
    frame = dd.from_pandas(new, 2)
    lazy = found.propagate(frame, groups="g")["y"].mean()
    assert lazy.std == approx(found.propagate(new)["y"].mean().std)
    with pytest.raises(SympropError, match="Pass groups='g'"):
        found.propagate(frame)


def test_autocorrelation_is_the_reml_estimate_in_any_order_of_rows():
    table = drifting()
    t, y, design = table.t.to_numpy(), table.y.to_numpy(), sm.add_constant(table.x.to_numpy())

    def gls(length):
        return sm.GLS(y, design, np.exp(-abs(t[:, None] - t) / length)).fit()

    def deviance(length):
        own = gls(length)
        logs = (
            np.linalg.slogdet(own.model.sigma)[1] - np.linalg.slogdet(own.normalized_cov_params)[1]
        )
        return logs + 58 * np.log(own.scale)

    length = optimize.minimize_scalar(deviance, bounds=(0.1, 50), options={"xatol": 1e-7}).x
    dated = table.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(t, "s"))
    for rows in table, dated.sample(frac=1, random_state=0):
        found = fit(LINE, rows, START, autocorrelation="t")
        assert found.summary().figures["correlation length"] == approx(length, rel=1e-4)
        assert column(found, "value") == approx(gls(length).params, rel=1e-5)
        assert column(found, "std") == approx(gls(length).bse, rel=1e-4)


def test_new_rows_close_in_time_share_their_scatter():
    found = fit(LINE, drifting(), START, autocorrelation="t")
    length, t = found.summary().figures["correlation length"], np.array([70, 70.5, 75, 71])
    expected = found.sigma**2 * np.exp(-abs(t[:, None] - t) / length)
    y = found.propagate({"x": t / 10, "t": t})["y"]
    assert y.aleatoric_var == approx(expected.diagonal())
    assert y.mean().aleatoric_var == approx(expected.mean())
    apart = found.propagate({"x": 7, "t": 70})["y"] - found.propagate({"x": 7, "t": 71})["y"]
    assert apart.aleatoric_var == approx(2 * (expected[0, 0] - expected[0, 3]))
    drawn = found.propagate({"x": t / 10, "t": t}, method="montecarlo", samples=20_000)["y"].mean()
    assert drawn.std == approx(y.mean().std, rel=0.02)
    assert found.propagate({"x": t / 10})["y"].mean().aleatoric_var == approx(found.sigma**2 / 4)


def test_repeated_times_get_a_scatter_of_their_own():
    table = pd.concat([drifting(40)] * 2, ignore_index=True)
    table["y"] += np.random.default_rng(1).normal(0, 0.1, 80)
    found = fit(LINE, table, START, autocorrelation="t")
    y = found.propagate({"x": [1, 1], "t": [5, 5]})["y"]
    pairs = table.y[:40].to_numpy() - table.y[40:].to_numpy()
    assert (y[0] - y[1]).std == approx(np.sqrt(np.mean(pairs**2)), rel=0.05)


def test_new_rows_follow_the_weights_in_any_unit():
    x = np.geomspace(1, 100, 12)
    y = 3 * x * np.random.default_rng(0).normal(1, 0.05, 12)
    bands = []
    for unit in 1, 1000:
        found = fit(LINE, {"x": x, "y": y * unit}, START, weights="1/y**2")
        new = found.propagate({"x": [2, 50]})["y"]
        assert np.sqrt(new.aleatoric_var) == approx(found.sigma * new.value)
        bands.append(np.array(new.interval()) / unit)
    assert bands[0] == approx(bands[1])
    for weights in "w", y**-2:  # numbers for each row are carried over along the curve
        found = fit(LINE, {"x": x, "y": y, "w": y**-2}, START, weights=weights)
        assert found.inputs == ("x",)
        new = found.propagate({"x": [2, 50]})["y"]
        assert np.sqrt(new.aleatoric_var) == approx(found.sigma * new.value, rel=0.15)
        plain = found.with_scatter(weight=1).propagate({"x": 2})["y"]
        assert plain.aleatoric_var == approx(found.sigma**2)


def test_a_formula_warns_only_far_outside_its_data():
    found = fit(LINE, specimens(0), START, check=False)
    found.propagate({"x": [-0.4, 5.4]})
    with pytest.warns(ExtrapolationWarning, match="'x' reaches 50"):
        found.propagate({"x": 50})


T = np.linspace(0.5, 8, 16)
DECAY, RATE = "A = A0*exp(-k*t); B = A0 - A", {"A0": 1, "k": 1}
NOISE = np.random.default_rng(0).normal(0, [[0.01], [0.1]], (2, 16))
SPECIES = pd.DataFrame(
    {"t": T, "A": 2 * np.exp(-0.4 * T) + NOISE[0], "B": 2 - 2 * np.exp(-0.4 * T) + NOISE[1]}
)
SPECIES.loc[[1, 4, 5], "B"] = np.nan


def stacked_fit(sigmas):
    def residuals(p):
        A = p[0] * np.exp(-p[1] * T)
        return np.r_[(A - SPECIES.A) / sigmas[0], ((p[0] - A - SPECIES.B) / sigmas[1]).dropna()]

    found = optimize.least_squares(residuals, [2, 0.4], "3-point", xtol=1e-14, ftol=1e-14)
    return found, np.linalg.inv(found.jac.T @ found.jac)


@pytest.mark.parametrize(
    ("options", "sigmas"),
    [
        ({"sigma": {"A": 0.01, "B": 0.1}}, (0.01, 0.1)),
        ({"weights": 1}, (1, 1)),
        ({"weights": {"A": 100}}, (0.1, 1)),
    ],
)
def test_several_responses_are_one_stacked_fit(options, sigmas):
    found, (peer, cov) = fit(DECAY, SPECIES, RATE, check=False, **options), stacked_fit(sigmas)
    scale = 1 if "sigma" in options else np.sqrt(2 * peer.cost / 27)
    assert (column(found, "value"), found.dof) == (approx(peer.x), 27)
    assert column(found, "std") == approx(scale * np.sqrt(cov.diagonal()))
    new = found.propagate({"t": 2})
    assert new.outputs == ("A", "B")
    assert [new[name].aleatoric_var ** 0.5 for name in "AB"] == approx(scale * np.array(sigmas))


@pytest.mark.parametrize("sigma", [None, {"A": 0.01}])
def test_each_response_has_a_scatter_of_its_own(sigma):
    found = fit(DECAY, SPECIES, RATE, sigma=sigma)
    peer, cov = stacked_fit([0.01, found.sigma[1]] if sigma else found.sigma)
    assert column(found, "value") == approx(peer.x)
    assert column(found, "std") == approx(np.sqrt(cov.diagonal()))
    # At the REML estimate, a response's sum of squares is its share of the degrees of freedom.
    spare = 1 - np.einsum("ij,jk,ik->i", peer.jac, cov, peer.jac)
    assert np.sum(peer.fun[16:] ** 2) == approx(spare[16:].sum(), rel=1e-4)
    assert found.residuals.response.value_counts().to_dict() == {"A": 16, "B": 13}


def test_options_name_only_responses():
    with pytest.raises(
        SympropError, match=r"sigma names 'b', which is no response. Did you mean 'B'"
    ):
        fit(DECAY, SPECIES, RATE, sigma={"b": 1})
    with pytest.raises(SympropError, match="'B' has no row"):
        fit(DECAY, SPECIES.assign(B=np.nan), RATE)


def test_new_times_are_put_on_the_scale_of_the_fit():
    minutes, rng = np.arange(60.0), np.random.default_rng(0)
    x, dates = rng.uniform(size=60), pd.Series(pd.date_range("2020", periods=60, freq="min"))
    data = {"x": x, "y": x + rng.normal(0, 0.1, 60).cumsum()}
    scales = {"plain": minutes, "min": Q(minutes, "min"), "h": Q(minutes / 60, "h"), "dates": dates}

    def std_of_mean(fitted_on, new):
        line = fit("y = b*x", {**data, "t": scales[fitted_on]}, {"b": 1}, autocorrelation="t")
        return line.propagate({"x": x, "t": scales[new]})["y"].mean().std

    expected = approx(std_of_mean("plain", "plain"), rel=1e-4)
    for pair in ("min", "h"), ("min", "plain"), ("h", "dates"), ("dates", "min"):
        assert std_of_mean(*pair) == expected
    for pair in ("plain", "dates"), ("plain", "h"), ("dates", "plain"):
        with pytest.raises(SympropError, match="plain numbers"):
            std_of_mean(*pair)

    line = fit("y = b*x", {**data, "t": minutes}, {"b": 1}, autocorrelation="t")
    frame = dd.from_pandas(pd.DataFrame({"x": x, "t": minutes}), npartitions=2)
    with pytest.raises(SympropError, match="Propagate the rows in memory"):
        print(line.propagate(frame)["y"].mean())

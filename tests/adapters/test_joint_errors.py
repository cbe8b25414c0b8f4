"""Models that were trained on the same rows."""

import pickle
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import GammaRegressor, LinearRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from symprop import DomainWarning, ExtrapolationWarning, FitWarning, Model, Normal, load
from symprop.adapters import from_sklearn
from tests.adapters.kinetics import RT, catalysts, chain_coverage

rng = np.random.default_rng(2)
X, Y = catalysts(rng, 80, 0.9)
Y = Y.set_axis(["a", "b"], axis=1) / [1, RT]
Y["c"] = Y.a - Y.b + 10 + rng.normal(0, 0.5, 80)
NEW = 0.1 + 0.8 * catalysts(rng, 5, 0)[0]
KERNEL = kernels.RBF() + kernels.WhiteKernel(0.7)
FAMILIES = {
    "line": (LinearRegression, {}),
    "ridge": (Ridge, {}),
    "gamma": (lambda: GammaRegressor(alpha=0, solver="newton-cholesky"), {}),
    "forest": (lambda: RandomForestRegressor(40, random_state=0), {}),
    "process": (lambda: GaussianProcessRegressor(KERNEL, normalize_y=True, optimizer=None), {}),
    "cv": (KNeighborsRegressor, {"cv": 4}),
}


@cache
def adapted(family, outputs, features="uvw"):
    make, options = FAMILIES[family]
    table, targets = X[list(features)], Y[list(outputs)] if outputs[1:] else Y[outputs]
    return from_sklearn(make().fit(table, targets), table, targets, **options)


def line(table, target, **options):
    estimator = LinearRegression().fit(table, target, options.get("sample_weight"))
    return from_sklearn(estimator, table, target, **options)


def difference(*parts, data=NEW, **options):
    return Model(*parts, "d = a - b").propagate(data, check=False, **options)["d"]


def design(table):
    return np.column_stack([np.ones(len(table)), table])


def correlations(*parts, data=NEW):
    """Of a with b, in the epistemic and in the aleatoric part."""
    found = Model(*parts, "d = a - b").propagate(data, check=False)
    variances = [[getattr(found[n], k) for n in "abd"] for k in ("epistemic_var", "aleatoric_var")]
    return [(a + b - d) / (2 * np.sqrt(a * b)) for a, b, d in variances]


WAYS = {
    "one estimator": lambda: [adapted("line", "ab")],
    "separate calls": lambda: [adapted("line", "a"), adapted("line", "b")],
    "dict": lambda: [from_sklearn({n: LinearRegression().fit(X, Y[n]) for n in "ba"}, X, Y)],
    "multi-output": lambda: [
        from_sklearn(
            make_pipeline(StandardScaler(), MultiOutputRegressor(LinearRegression())).fit(X, Y),
            X,
            Y,
        )
    ],
    "imported": lambda: [{n: adapted("line", n).propagate(NEW)[n] for n in "ab"}],
    "one imported": lambda: [adapted("line", "a"), {"b": adapted("line", "b").propagate(NEW)["b"]}],
    "reordered rows": lambda: [adapted("line", "a"), line(X[::-1], Y.b[::-1])],
    "reordered array": lambda: [
        adapted("line", "a"),
        line(X.to_numpy()[::-1], Y.b.to_numpy()[::-1], features=list(X), outputs="b"),
    ],
    "two and one": lambda: [adapted("line", "ca"), adapted("line", "b", "wvu")],
    "pickled": lambda: pickle.loads(pickle.dumps(WAYS["separate calls"]())),
}


@pytest.mark.parametrize("way", WAYS)
def test_least_squares_on_one_design_is_exact(way):
    residuals = np.linalg.lstsq(design(X), Y.a - Y.b)[1].item()
    leverage = design(NEW) @ np.linalg.inv(design(X).T @ design(X)) @ design(NEW).T
    found = difference(*WAYS[way]())
    np.testing.assert_allclose(found.cov(), residuals / 76 * (leverage + np.eye(5)), rtol=1e-9)
    np.testing.assert_allclose(found.epistemic_var, residuals / 76 * leverage.diagonal(), rtol=1e-9)
    np.testing.assert_allclose(found.dof, 76)
    assert len(found.budget().variances) == 2


def test_weighted_least_squares_is_exact():
    weights = np.linspace(0.2, 3, 80)
    a, b, d = (
        line(X, target, sample_weight=weights) for target in (Y.a, Y.b, (Y.a - Y.b).rename("d"))
    )
    np.testing.assert_allclose(difference(a, b).cov(), d.propagate(NEW)["d"].cov(), rtol=1e-9)


@pytest.mark.parametrize("features", [("uv", "vw"), ("u", "w")])
def test_least_squares_on_other_columns_is_exact(features):
    smoothers, residuals = [], []
    for name, own in zip("ab", map(list, features), strict=True):
        inverse = np.linalg.pinv(design(X[own]))
        smoothers.append(design(NEW[own]) @ inverse)
        residuals.append((Y[name] - design(X[own]) @ inverse @ Y[name]) / np.sqrt(79 - len(own)))
    expected = residuals[0] @ residuals[1] * (1 + np.sum(smoothers[0] * smoothers[1], axis=1))
    found = Model(*map(adapted, ["line"] * 2, "ab", features)).propagate(NEW)
    np.testing.assert_allclose(found.cov("a", "b"), expected, rtol=1e-9)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(st.sampled_from(list(FAMILIES)), min_size=2, max_size=2),
    st.sampled_from(["uvw", "vw", "w"]),
    st.sampled_from(["a", "ca"]),
)
def test_joining_keeps_each_variance_and_agrees_across_rows(families, features, outputs):
    a = adapted(families[0], "a" if families[0] == "gamma" else outputs)
    b = adapted(families[1], "b", features)
    found = Model(a, b, "d = a - b").propagate(NEW, check=False)
    for name, fit in (("a", a), ("b", b)):
        alone = fit.propagate(NEW, check=False)[name]
        np.testing.assert_allclose(found[name].epistemic_var, alone.epistemic_var, rtol=1e-9)
        np.testing.assert_allclose(found[name].aleatoric_var, alone.aleatoric_var, rtol=1e-9)
    d = found["d"]
    assert (d.var < 0.6 * (found["a"].var + found["b"].var)).all()
    assert d[2:3].sum().var == pytest.approx(d.var[2], rel=1e-7)
    assert d.sum().var == pytest.approx(d.cov().sum(), rel=1e-7)
    shares = d.budget().shares
    assert len(shares) == 2 and min(shares.values()) > 0
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize("features", ["uvw", "vw"])
def test_forests_correlate_in_full_in_both_parts(features):
    forests = [
        RandomForestRegressor(60, oob_score=True, random_state=seed).fit(X[list(own)], Y[name])
        for seed, (name, own) in enumerate((("a", "uvw"), ("b", features)))
    ]
    a, b = (Y[name] - forest.oob_prediction_ for name, forest in zip("ab", forests, strict=True))
    fit = from_sklearn(dict(zip("ab", forests, strict=True)), X, Y)
    expected = a @ b / np.sqrt((a @ a) * (b @ b))
    np.testing.assert_allclose(correlations(fit), expected, rtol=1e-9)
    np.testing.assert_allclose(correlations(fit.out_of_bag(), data=None), expected, rtol=1e-9)
    assert set(difference(fit).budget().variances) == {"a, b fit", "a, b scatter"}


@pytest.mark.parametrize("family", ["line", "ridge"])
def test_parameters_join_and_still_give_the_predictions(family):
    a, b = adapted(family, "a"), adapted(family, "b")
    slopes = Model(a.parameters, b.parameters, "d = a_u - b_u").propagate()
    assert slopes.corr("a_u", "b_u") == pytest.approx(correlations(a, b)[1][0], rel=1e-3)
    curve = "gap = a - a_intercept - a_u*u - a_v*v - a_w*w"
    gap = Model(a, a.parameters, adapted("forest", "b"), curve).propagate(NEW)["gap"]
    np.testing.assert_allclose(gap.epistemic_var, 0, atol=1e-20)


@pytest.mark.parametrize("family", ["line", "forest"])
def test_one_fit_stays_one_quantity_however_it_was_merged(family):
    a, b, c = (adapted(family, name) for name in "abc")
    versions = [Model(*fits).propagate(NEW)["a"] for fits in ([a], [a, b], [b, a], [c, a, b])]
    for other in versions:
        other = pickle.loads(pickle.dumps(other))
        gap = Model("gap = x - y", x=versions[1], y=other).propagate()["gap"]
        np.testing.assert_allclose(gap.std, 0, atol=1e-7)
    np.testing.assert_allclose(difference({"a": versions[1]}, b).var, difference(a, b).var)


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_joint_source_keeps_its_label_when_it_meets_its_fits_again(names):
    model = Model(*(adapted("line", name) for name in names), "d = a - b")
    earlier, later = (model.propagate(rows)["d"] for rows in (NEW, NEW / 2))
    label = ", ".join(names)
    assert set((earlier - later).budget().variances) == {f"{label} fit", f"{label} scatter"}
    again = Model(model, "e = m - d", m=earlier.mean()).propagate(NEW)["e"]
    assert set(again.budget().variances) == {f"{label} fit", f"{label} scatter"}


def test_selected_rows_and_means_keep_the_correlation():
    a, b = (adapted("line", name).propagate(NEW)[name] for name in "ab")
    whole = difference(adapted("line", "ab"))
    assert difference({"a": a[2], "b": b[2]}, data=None).var == pytest.approx(whole.var[2])
    assert difference({"a": a.mean(), "b": b.mean()}, data=None).var == pytest.approx(
        whole.mean().var
    )


def test_other_specimens_have_independent_scatter():
    a, b = adapted("line", "a"), adapted("line", "b")
    found = difference(a, b.rename({"u": "t"}), data=NEW.assign(t=NEW.u[::-1].to_numpy()))
    others = np.arange(5) != 2  # reversed, the middle row is still the same specimen
    np.testing.assert_allclose(found.aleatoric_var[others], a.sigma**2 + b.sigma**2)
    assert found.aleatoric_var[2] == pytest.approx(difference(a, b).aleatoric_var[2])


def test_groups_share_the_joint_scatter():
    table, labels = NEW.iloc[[0, 0, 1, 1]], [0, 0, 1, 1]
    apart, together = (WAYS[way]() for way in ("separate calls", "one estimator"))
    found, expected = (difference(*fits, data=table, groups=labels) for fits in (apart, together))
    np.testing.assert_allclose(found.cov(), expected.cov())


def test_unrelated_rows_stay_independent():
    other, targets = catalysts(np.random.default_rng(3), 80, 0)
    for table in (other, other.set_axis(list("pqr"), axis=1)):
        data = NEW.assign(p=0.5, q=0.5, r=0.5)
        found = difference(adapted("line", "a"), line(table, targets.lnA.rename("b")), data=data)
        assert set(found.budget().variances) == {"a fit", "a scatter", "b fit", "b scatter"}


def test_rows_dropped_from_one_model_do_not_hide_the_rest():
    b = line(X[10:], Y.b[10:])
    assert correlations(adapted("line", "a"), b)[1] == pytest.approx(0.9, abs=0.05)


def test_a_feature_of_one_model_does_not_reach_the_other():
    a, b = adapted("forest", "a", "uv"), adapted("forest", "b", "vw")
    found = Model(a, b, w=Normal("w", 0.01)).propagate(NEW, check=False)
    assert set(found["a"].budget().variances) == {"a, b fit", "a, b scatter"}
    with pytest.warns(DomainWarning):
        found = Model(a, b).propagate(NEW.assign(w=[np.nan, 0.5, 0.5, 0.5, 0.5]))
    np.testing.assert_allclose(found["a"].var, a.propagate(NEW)["a"].var)


def test_one_model_may_feed_another():
    table = X[["v"]].assign(a=Y.a)
    second = LinearRegression().fit(table, Y.b)
    first = Ridge().fit(X, Y.a)
    errors = Y.b - second.predict(table.assign(a=first.predict(X)))
    chain = Model(from_sklearn(first, X, Y.a), from_sklearn(second, table, Y.b))
    found = chain.propagate(NEW, check=False)["b"]
    np.testing.assert_allclose(found.aleatoric_var, errors @ errors / 76.5, rtol=0.02)


def test_correlation_that_is_left_out_is_warned_of():
    a, b = adapted("line", "a", "uv"), adapted("line", "b")
    with pytest.warns(FitWarning, match="do not pair up"):
        difference(a, b, data={"u": 0.5, "v": 0.5, "w": [0.2, 0.4]})
    held, targets = catalysts(np.random.default_rng(3), 40, 0)
    with pytest.warns(FitWarning, match="measured on different rows"):
        difference(line(X, Y.a, holdout=(held, targets.lnA)), b)


@pytest.mark.parametrize("family", ["line", "forest", "process", "cv"])
def test_monte_carlo_agrees_with_first_order(family):
    fits = adapted(family, "a"), adapted(family, "b", "vw")
    drawn, linear = difference(*fits, method="montecarlo", samples=20_000), difference(*fits)
    np.testing.assert_allclose(drawn.std, linear.std, rtol=0.03)
    assert drawn.mean().std == pytest.approx(linear.mean().std, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0.9, -0.9])
@pytest.mark.parametrize(("family", "repeats"), [("linear", 20), ("forest", 6)])
def test_intervals_cover_at_the_end_of_a_chain(family, repeats, correlation):
    assert 0.87 <= chain_coverage(family, correlation, repeats, training_rows=300) <= 0.93


def test_stated_scatter_is_joint_and_has_no_degrees_of_freedom_to_lose():
    apart, together = (
        difference(*(fit.with_scatter(std=2) for fit in WAYS[way]()))
        for way in ("separate calls", "one estimator")
    )
    np.testing.assert_allclose(apart.var, together.var)
    for found in (apart, together):
        np.testing.assert_allclose(found.dof, 76 * (found.var / found.epistemic_var) ** 2)


@pytest.mark.parametrize("collinear", ["a", "ab"])
def test_a_point_that_cannot_be_estimated_stays_infinite_and_spoils_no_other(collinear):
    a, b = (line(X.assign(z=2 * X.u) if name in collinear else X, Y[name]) for name in "ab")
    data = NEW.assign(z=np.where(NEW.index == 1, 2 - 2 * NEW.u, 2 * NEW.u))
    with pytest.warns(ExtrapolationWarning):
        found = difference(a, b, data=data).var
    expected = difference(adapted("line", "ab")).var
    np.testing.assert_allclose(found, np.where(NEW.index == 1, np.inf, expected))


def test_joint_false_keeps_a_fit_apart_even_after_saving(tmp_path):
    a = from_sklearn(LinearRegression().fit(X, Y.a), X, Y.a)
    from_sklearn(LinearRegression().fit(X, Y.b), X, Y.b, joint=False).save(tmp_path / "b")
    assert Model(a, load(tmp_path / "b")).propagate(NEW.iloc[0]).cov("a", "b") == 0
    lines = {name: LinearRegression().fit(X, Y[name]) for name in "ab"}
    assert from_sklearn(lines, X, Y, joint=False).propagate(NEW.iloc[0]).cov("a", "b") == 0
    assert from_sklearn(lines, X, Y).propagate(NEW.iloc[0]).corr("a", "b") > 0.8

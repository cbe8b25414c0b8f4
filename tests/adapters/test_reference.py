"""The reference method, against closed forms and against simulated truths."""

import numpy as np
import pandas
import pytest
from scipy.spatial.distance import cdist
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from symprop import FitWarning, Model, SympropError
from symprop.adapters import from_predictor, from_sklearn
from symprop.adapters.gaussian.kernels import Kernel
from symprop.adapters.reference import field, process
from tests.adapters.kinetics import RT, catalysts


def truth(X):
    return 3 * np.sin(3 * X.u) + 2 * X.v**2


def simulated(rows, seed, noise=lambda X: 0.3):
    rng = np.random.default_rng(seed)
    X = pandas.DataFrame(rng.uniform(size=(rows, 3)), columns=list("uvw"))
    return X, (truth(X) + rng.normal(0, noise(X), rows)).rename("y")


def boosting():
    return GradientBoostingRegressor(n_estimators=40, learning_rate=0.2, random_state=0)


def covered(estimate, observed):
    low, high = estimate.interval(0.9)
    return np.asarray((low <= observed) & (observed <= high))


(X, y), (NEW, OBSERVED) = simulated(300, 0), simulated(1500, 1)
TREE = DecisionTreeRegressor(random_state=0).fit(X, y)  # it has no training error at all
FIT = from_sklearn(TREE, X, y)


@pytest.mark.parametrize("inducing", [False, True])
def test_the_process_equals_the_textbook_formulas(inducing, monkeypatch):
    monkeypatch.setattr(process, "EXACT_ROWS", 0 if inducing else 100)
    rng = np.random.default_rng(0)
    points, targets, new = (
        rng.normal(size=(30, 2)),
        rng.normal(size=(30, 2)),
        rng.normal(size=(4, 2)),
    )
    noise, specimens = rng.uniform(0.5, 2, 30), np.arange(30) // 3
    settings = process.Settings(Kernel("reference"), np.array([0.5, 2]), 0.1, 0.2)
    found = process.condition(process.ProcessRows(points, targets, noise, specimens), settings)

    def matern(a, b):
        r = np.linalg.norm((a[:, None] - b) * settings.scales, axis=2)
        return (1 + r) * np.exp(-r)

    C = matern(points, points) + np.diag(0.1 * noise) + 0.2 * (specimens[:, None] == specimens)
    k, near = matern(new, points), found.process.near(new * settings.scales)
    np.testing.assert_allclose(near @ found.weights, k @ np.linalg.solve(C, targets), 1e-5)
    variance = found.process.variance(new, found.process.explained(near))
    np.testing.assert_allclose(variance, 1 - np.diag(k @ np.linalg.solve(C, k.T)), 1e-5)
    gain = C[:3, 3:] @ np.linalg.inv(C[3:, 3:])  # without the first specimen
    np.testing.assert_allclose(found.residuals[:3], targets[:3] - gain @ targets[3:], 1e-5)
    left = np.diag(C[:3, :3] - gain @ C[3:, :3])
    np.testing.assert_allclose(0.3 * found.residual_variance[:3], left, 1e-5)


def test_over_fitting_does_not_fool_the_split():
    found = FIT.propagate(NEW)["y"]
    np.testing.assert_array_equal(found.value, TREE.predict(NEW))
    assert found.aleatoric_var.mean() == pytest.approx(0.3**2, rel=0.25)
    error = np.mean((found.value - truth(NEW)) ** 2)
    assert found.epistemic_var.mean() == pytest.approx(error, rel=0.25)
    assert 0.87 < covered(found, OBSERVED).mean() < 0.95


def test_a_mean_keeps_the_bias_of_a_model():
    fit = from_predictor(
        lambda rows: TREE.predict(pandas.DataFrame(rows, columns=X.columns)) + 0.5, X, y
    )
    assert fit.propagate(NEW[:300])["y"].mean().std == pytest.approx(0.5, rel=0.15)


def test_sums_of_many_rows_agree_with_the_exact_ones(monkeypatch):
    smooth = from_predictor(lambda rows: 3 * np.sin(3 * rows[:, 0]) + 2 * rows[:, 1] ** 2, X, y)
    exact = smooth.propagate(NEW[:400])["y"].mean().epistemic_var
    monkeypatch.setattr(field, "EXACT_POINTS", 200)
    found = smooth.propagate(NEW[:400])["y"]
    assert found.mean().epistemic_var == pytest.approx(exact, rel=0.03)
    np.testing.assert_allclose(found.cov().diagonal(), found.var, rtol=1e-6)


def test_both_variances_follow_the_noise_and_the_data():
    def noise(X):
        return 0.1 + 0.6 * X.w

    (X, y), (new, observed) = simulated(400, 2, noise), simulated(2000, 3, noise)
    fit = from_sklearn(boosting().fit(X, y), X, y)
    found = fit.propagate(new)["y"]
    assert np.corrcoef(found.aleatoric_var**0.5, noise(new))[0, 1] > 0.9
    assert covered(found, observed)[new.w > 0.8].mean() > 0.83
    assert fit.sigma == pytest.approx(np.sqrt(np.mean(noise(X) ** 2)), rel=0.15)
    even = from_sklearn(boosting().fit(X, y), X, y, scatter="constant").propagate(new[:9])["y"]
    assert np.ptp(even.aleatoric_var) == 0


@pytest.mark.parametrize("option", ["cv", "holdout", None])
def test_held_out_rows_narrow_a_model_that_is_far_better(option):
    def steps(rows, seed):
        X, y = simulated(rows, seed, lambda X: 0.1)
        return X, y - truth(X) + 5 * (X.u > 0.5) * (X.v > 0.3) + 3 * (X.w // 0.25 % 2)

    (X, y), held, (new, observed) = steps(400, 0), steps(200, 1), steps(1000, 2)
    model = DecisionTreeRegressor(max_leaf_nodes=24, random_state=0).fit(X, y)
    plain = from_sklearn(FrozenEstimator(model), X, y).propagate(new)["y"]  # it has no copies
    fit = from_sklearn(
        model, X, y, **{"cv": {"cv": 5}, "holdout": {"holdout": held}, None: {}}[option]
    )
    found = fit.propagate(new)["y"]
    assert np.median(found.std) < 0.7 * np.median(plain.std)
    assert covered(found, observed).mean() > 0.85
    assert ("copies of the model" in " ".join(fit.summary().notes)) == (option is None)


def test_tanimotos_kernel_is_chosen_for_data_that_follows_it():
    rng = np.random.default_rng(0)
    scaffolds = rng.random((4, 200)) < [[0.02], [0.05], [0.2], [0.4]]
    bits = scaffolds[np.arange(150) % 4] ^ (rng.random((150, 200)) < 0.01)
    similarity = 1 - cdist(bits, bits, "jaccard")
    y = rng.multivariate_normal(np.zeros(150), similarity + 0.001 * np.eye(150))
    fit = from_sklearn(KNeighborsRegressor().fit(1.0 * bits, y), 1.0 * bits, y)
    assert "Tanimoto" in " ".join(fit.summary().notes)
    np.testing.assert_allclose(
        Kernel("tanimoto").between(1e6 * bits, 1e6 * bits), similarity, atol=1e-9
    )
    assert len(fit.propagate(1.0 * bits[:1])["y"].budget().shares) == 2
    # One new bit is nothing unusual, and a new scaffold is.
    analogue, other = bits[2] | (np.arange(200) == bits.sum(axis=0).argmin()), rng.random(200) < 0.2
    rows = dict(zip(fit.inputs, np.array([analogue, other], float).T, strict=True))
    assert fit.novel(rows).tolist() == [False, True]


def test_the_summary_says_when_the_reference_is_better():
    notes = " ".join(from_sklearn(TREE, X, y, cv=5).summary().notes)
    assert "The reference predicts 'y' better" in notes
    assert "better than the model" not in " ".join(FIT.summary().notes)


def test_an_offset_in_the_holdout_is_warned_of():
    with pytest.warns(FitWarning, match="differs by"):
        from_sklearn(TREE, X, y, holdout=(NEW[:100], OBSERVED[:100] + 0.4))


def test_weights_are_inverse_variances():
    weights = np.tile([25.0, 100, 400, 0], 75)
    noisy = truth(X) + (y - truth(X)) * 10 / np.sqrt(np.maximum(weights, 1e-4))
    fit = from_sklearn(boosting().fit(X, noisy, weights), X, noisy, sample_weight=weights)
    assert fit.sigma == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("together", [True, False])
def test_errors_of_two_outputs_cancel_where_they_should(together):
    rng = np.random.default_rng(0)
    (X, Y), (new, true) = catalysts(rng, 300, 0.95), catalysts(rng, 1500, 0.95)
    model = MultiOutputRegressor(boosting()).fit(X, Y)
    model = model if together else dict(zip(Y, model.estimators_, strict=True))
    found = Model(from_sklearn(model, X, Y), f"lnk = lnA - Ea/{RT}").propagate(new)
    assert 0.85 < covered(found["lnk"], true.lnA - true.Ea / RT).mean() < 0.96


def long_table(specimens, seed):
    X, y = simulated(specimens, seed, lambda X: 0.5)
    rows = np.repeat(np.arange(specimens), 5)
    table = X.iloc[rows].assign(age=np.tile(np.arange(5.0), specimens)).reset_index(drop=True)
    noise = np.random.default_rng(seed).normal(0, 0.1, len(rows))
    return table, pandas.Series(y.to_numpy()[rows] + 0.3 * table.age + noise, name="y")


@pytest.mark.parametrize("model", [RandomForestRegressor(30, random_state=0), boosting()])
def test_a_long_table_is_grouped_by_its_specimens(model):
    (X, y), (new, observed) = long_table(70, 0), long_table(300, 1)
    model.fit(X, y)
    fit = from_sklearn(model, X, y)
    assert "70 specimens, with equal 'u', 'v', 'w'" in " ".join(fit.summary().notes)
    assert covered(fit.propagate(new)["y"], observed).mean() > 0.85 and fit.dof == 70


def test_advice_says_what_more_data_would_gain():
    advice = FIT.propagate(NEW[:50])["y"].advice()
    assert advice.floor < advice.actions[0].std < advice.actions[1].std < advice.std


def test_any_family_takes_it_on_request():
    fit = from_sklearn(LinearRegression().fit(X, y), X, y, variance="reference")
    found = fit.propagate(NEW)["y"]  # the line's misfit is now epistemic
    assert found.aleatoric_var.mean() == pytest.approx(0.3**2, rel=0.25)
    assert np.corrcoef(found.epistemic_var, (found.value - truth(NEW)) ** 2)[0, 1] > 0.9


def test_exact_and_constant_targets_get_finite_errors():
    for target in (truth(X[:60]), np.full(60, 2.0)):
        fit = from_sklearn(KNeighborsRegressor().fit(X[:60], target), X[:60], target)
        assert np.isfinite(fit.propagate(X[:3])["y"].std).all()


def test_too_few_rows_are_refused():
    with pytest.raises(SympropError, match="too few"):
        from_sklearn(TREE, X[:15], y[:15])

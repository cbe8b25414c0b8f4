"""The fast forest code equals scikit-learn's predictions and a slow transcription of the method."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from symprop.adapters import from_sklearn
from symprop.adapters.forests import calibration as forest_calibration
from symprop.records import Invalid
from symprop.storage import codec
from tests.adapters.forest_reference import SlowForest

rng = np.random.default_rng(0)
X = rng.uniform(size=(70, 3))
NOISE = rng.normal(size=(70, 2)) * (0.3 + X[:, 1:2])
Y = np.column_stack([5 * X[:, 0] + NOISE[:, 0], 1e4 * (X[:, 2] - NOISE[:, 0] + NOISE[:, 1])])
WEIGHTS = rng.uniform(2, 3, 70)
NEW = rng.uniform(0.1, 0.9, size=(12, 3))
# Each side finds the blend's three shares by its own numerical search.
RTOL = 1e-6

FORESTS = {
    "random": (RandomForestRegressor(50), Y[:, 0], None),
    "two outputs": (RandomForestRegressor(50, max_features=2), Y, None),
    "large leaves": (RandomForestRegressor(50, min_samples_leaf=4), Y, None),
    "max_samples": (RandomForestRegressor(50, max_samples=0.4), Y[:, 0], None),
    "extra": (ExtraTreesRegressor(50, bootstrap=True), Y[:, 1], None),
    "bagged": (BaggingRegressor(n_estimators=50, max_features=2), Y[:, 0], None),
    "weighted": (RandomForestRegressor(60), Y[:, 0], WEIGHTS),
}


def as_data(features):
    return {f"x{place}": column for place, column in enumerate(features.T)}


def covariances(result, outputs):
    return np.array([[result.cov(a, b) for a in outputs] for b in outputs]).T


@pytest.fixture(scope="module", params=FORESTS)
def pair(request):
    forest, y, weights = FORESTS[request.param]
    forest = clone(forest).set_params(random_state=0).fit(X, y, sample_weight=weights)
    outputs = ["a", "b"][: y.ndim]
    fit = from_sklearn(forest, X, y, sample_weight=weights, outputs=outputs)
    slow = SlowForest(forest, X, y, weights)
    # It comes from a Gaussian process, and is tested against a known truth elsewhere.
    slow.bias_share = fit._details.members[0].mean.predictor.bias_share
    return fit.with_scatter(weight=1), slow, outputs


@pytest.fixture(params=["numpy", "compiled"])
def walk(request, monkeypatch):
    monkeypatch.setattr(
        "symprop.adapters.means.trees.COMPILE_FROM", 0 if request.param == "compiled" else 10**9
    )


@pytest.mark.slow
def test_new_rows_follow_the_formulas(pair, walk):
    fit, slow, outputs = pair
    result, points = fit.propagate(as_data(NEW)), slow.points(NEW)
    epistemic = np.array([slow.epistemic(p, p) for p in points])
    aleatoric = np.array([slow.aleatoric(p) for p in points])
    for place, name in enumerate(outputs):
        assert_array_equal(result[name].value, slow.forest.predict(NEW).reshape(12, -1)[:, place])
        assert_allclose(result[name].epistemic_var, epistemic[:, place, place], rtol=RTOL)
        assert_allclose(result[name].aleatoric_var, aleatoric[:, place, place], rtol=RTOL)
    assert_allclose(covariances(result, outputs), epistemic + aleatoric, rtol=RTOL)


def test_rows_share_the_epistemic_part_alone(pair, walk):
    fit, slow, outputs = pair
    estimate, points = fit.propagate(as_data(NEW))[outputs[-1]], slow.points(NEW)
    shared = np.array([[slow.epistemic(p, q)[-1, -1] for p in points] for q in points])
    own = np.array([slow.aleatoric(p)[-1, -1] for p in points])
    assert_allclose(estimate.cov(), shared + np.diag(own), rtol=RTOL, atol=1e-9 * own.max())
    assert_allclose(estimate.mean().epistemic_var, shared.mean(), rtol=RTOL)
    assert_allclose(estimate.mean().aleatoric_var, own.mean() / len(own), rtol=RTOL)


def test_training_rows_use_their_out_of_bag_trees_alone(pair):
    fit, slow, outputs = pair
    estimate = fit.out_of_bag()[outputs[0]]
    values = [votes[trees, 0].mean() for _, votes, trees in slow.rows]
    aleatoric = [slow.aleatoric(p, without=i)[0, 0] for i, p in enumerate(slow.rows)]
    assert_allclose(estimate.value, values, rtol=1e-12)
    assert_allclose(estimate.aleatoric_var, aleatoric / slow.weights, rtol=RTOL)
    shared = np.array([[slow.epistemic(p, q)[0, 0] for p in slow.rows[:8]] for q in slow.rows[:8]])
    assert_allclose(estimate.epistemic_var[:8], shared.diagonal(), rtol=RTOL)
    assert_allclose(estimate[:8].mean().epistemic_var, shared.mean(), rtol=RTOL)


def test_a_sample_of_each_large_leaf_stands_for_all_of_it(monkeypatch, walk):
    features = np.random.default_rng(1).uniform(size=(2000, 3))
    y = 3 * features[:, 0] + np.random.default_rng(2).normal(size=2000)
    forest = RandomForestRegressor(40, max_depth=4, max_features=1, random_state=0).fit(features, y)
    sampled = from_sklearn(forest, features, y)
    monkeypatch.setattr(forest_calibration, "_LEAF_SAMPLE", 10**6)
    whole = from_sklearn(forest, features, y)
    assert len(pickle.dumps(sampled)) < 0.75 * len(pickle.dumps(whole))
    stds = [fit.propagate(as_data(NEW))["y"].epistemic_var ** 0.5 for fit in (sampled, whole)]
    assert_allclose(*stds, rtol=0.15)


def test_trees_variance_is_the_spread_plus_the_out_of_bag_error(walk):
    y = Y[:, 0]
    forest = RandomForestRegressor(50, oob_score=True, random_state=0).fit(X, y)
    fit = from_sklearn(forest, X, y, variance="trees")
    estimate = fit.propagate(as_data(NEW))["y"]
    votes = np.array([tree.predict(NEW) for tree in forest.estimators_])
    assert_allclose(estimate.epistemic_var, votes.var(axis=0, ddof=1))
    assert_allclose(estimate.mean().epistemic_var, votes.mean(axis=1).var(ddof=1))
    assert_allclose(estimate.aleatoric_var, np.mean((y - forest.oob_prediction_) ** 2))
    pairs = zip(forest.estimators_, forest.estimators_samples_, strict=True)
    unseen = [tree.predict(X[:1])[0] for tree, drawn in pairs if 0 not in drawn]
    assert_allclose(fit.out_of_bag()["y"].epistemic_var[0], np.var(unseen, ddof=1))


def test_a_pipeline_equals_its_forest_on_the_transformed_features():
    steps = StandardScaler(), PolynomialFeatures(2, include_bias=False)
    pipeline = make_pipeline(*steps, RandomForestRegressor(50, random_state=0)).fit(X, Y[:, 0])
    slow = SlowForest(pipeline[-1], pipeline[:-1].transform(X), Y[:, 0])
    estimate = from_sklearn(pipeline, X, Y[:, 0]).propagate(as_data(NEW))["y"]
    slow.bias_share = np.zeros(1)  # which leaves the total as it is
    points = slow.points(pipeline[:-1].transform(NEW))
    assert_array_equal(estimate.value, pipeline.predict(NEW))
    assert_allclose(
        estimate.var, [(slow.epistemic(p, p) + slow.aleatoric(p))[0, 0] for p in points]
    )


@pytest.fixture(scope="module")
def plain():
    forest = RandomForestRegressor(30, random_state=0).fit(X, Y[:, 0])
    return forest, from_sklearn(forest, X, Y[:, 0])._details.members[0].mean.predictor


def test_features_at_a_threshold_go_where_scikit_learn_sends_them(plain, walk):
    forest, predictor = plain
    tree = forest.estimators_[0].tree_
    cuts = tree.threshold[tree.feature >= 0].astype(np.float32)
    near = np.concatenate([cuts, np.nextafter(cuts, 0), np.nextafter(cuts, 1), tree.threshold])
    features = np.column_stack([near] * 3)
    assert_array_equal(predictor.trees.predict(features)[:, 0], forest.predict(features))


def through_a_file(predictor):
    writer = codec.Writer()
    writer.number_of(predictor)
    reader = codec.Reader(writer.arrays)
    for record in writer.records:
        reader.add(record)
    return reader.entries[-1].value


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 2000), st.integers(0, 1), st.integers(-3, 3000))
def test_a_damaged_child_is_refused_or_still_leads_to_a_leaf(plain, node, side, target):
    trees = plain[1].trees
    children = trees.children.copy()
    children[node, side] = target
    is_leaf = trees.children[node, 0] == node
    if target == node if is_leaf else node < target < len(children):
        assert (through_a_file(replace(trees, children=children)).leaves(NEW) >= 0).all()
    else:
        with pytest.raises(Invalid):
            through_a_file(replace(trees, children=children))


@pytest.mark.parametrize(
    ("part", "name", "damage"),
    [
        ("trees", "roots", lambda array: array + 10**6),
        ("trees", "feature", lambda array: array + 1),
        ("trees", "feature", lambda array: array - 1),
        ("trees", "threshold", lambda array: array[:-1]),
        ("trees", "values", lambda array: array[:-1]),
        ("trees", "values", lambda array: np.tile(array, 2)),
        ("training_votes", "leaves", lambda array: array + 10**6),
        ("leaves", "starts", lambda array: array[::-1]),
        ("leaves", "members", lambda array: array + 1),
        ("leaves", "weights", lambda array: -array),
        ("leaves", "evidence", lambda array: array[1:]),
        ("leaves", "member_scatter", lambda array: array[:5]),
    ],
)
def test_damaged_arrays_are_refused(plain, part, name, damage):
    own = getattr(plain[1], part)
    with pytest.raises(Invalid):
        through_a_file(
            replace(plain[1], **{part: replace(own, **{name: damage(getattr(own, name))})})
        )

"""Forests whose out-of-bag errors would mislead are refused or warned of, and others are not."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.ensemble import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor

from symprop import DomainWarning, SympropError
from symprop.adapters import from_sklearn
from tests.shorthand import needs

rng = np.random.default_rng(0)
X = rng.uniform(size=(150, 4))
y = 5 + 10 * X[:, 0] + rng.normal(size=150)
WEIGHTS = rng.uniform(0.5, 2, 150)
SWAPPED = [1, 0, *range(2, 150)]


def forest(X=X, y=y, weights=None, **options):
    return RandomForestRegressor(30, random_state=0, **options).fit(X, y, weights)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (RandomForestRegressor(30, bootstrap=False), "bootstrap=True.*holdout=.*cv="),
        (ExtraTreesRegressor(30), "bootstrap=True.*holdout=.*cv="),
        (RandomForestRegressor(5), "5 trees.*n_estimators=20"),
        (BaggingRegressor(), "10 trees"),
        pytest.param(
            RandomForestRegressor(20, max_samples=1000),
            "out of bag.*max_samples",
            marks=needs("scikit-learn", "1.8", "max_samples cannot exceed the rows"),
        ),
    ],
)
def test_forests_without_enough_out_of_bag_rows_are_refused(estimator, message):
    with pytest.raises(SympropError, match=message):
        from_sklearn(estimator.fit(X, y), X, y)


@pytest.mark.parametrize(
    "options", [{}, {"max_depth": 2}, {"criterion": "absolute_error"}, {"criterion": "poisson"}]
)
def test_only_the_training_data_is_accepted(options):
    fitted = forest(**options)
    assert from_sklearn(fitted, X, y).sigma > 0
    extra = np.vstack([X, X[:20] * 0.9]), np.append(y, y[:20])
    wrong = [(X[::-1], y[::-1]), (X, y[::-1]), (X[:, ::-1], y), (X[:100], y[:100]), (X, 2 * y)]
    for data in [*wrong, extra, (X[SWAPPED], y[SWAPPED])]:
        with pytest.raises(SympropError, match="trained on"):
            from_sklearn(fitted, *data)


def test_constrained_leaves_are_no_mismatch():
    fitted = forest(monotonic_cst=[1, 1, 0, 0])
    assert from_sklearn(fitted, X, y).sigma == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize(
    ("used", "given"), [(WEIGHTS, None), (None, WEIGHTS), (WEIGHTS, 1 / WEIGHTS)]
)
def test_other_weights_than_the_training_weights_are_refused(used, given):
    with pytest.raises(SympropError, match="sample_weight"):
        from_sklearn(forest(weights=used), X, y, sample_weight=given)


def test_weights_may_multiply_the_draws_as_in_older_scikit_learn():
    fitted = forest(min_samples_leaf=3)
    for tree, drawn in zip(fitted.estimators_, fitted.estimators_samples_, strict=True):
        tree.fit(X, y, sample_weight=np.bincount(drawn, minlength=len(y)) * WEIGHTS)
    fit = from_sklearn(fitted, X, y, sample_weight=WEIGHTS)
    assert fit.sigma == pytest.approx(WEIGHTS.mean() ** 0.5, rel=0.2)
    with pytest.raises(SympropError, match="sample_weight"):
        from_sklearn(fitted, X, y)


@needs("scikit-learn", "1.8", "rows are not drawn by weight")
def test_a_row_that_every_tree_saw_has_no_out_of_bag_result():
    weights = np.append([40, 0], np.ones(148))
    fit = from_sklearn(forest(weights=weights), X, y, sample_weight=weights)
    with pytest.warns(DomainWarning):
        valid = fit.out_of_bag()["y"].valid
    assert list(np.flatnonzero(~valid)) == [0]


def test_an_unknown_variance_lists_the_known_ones():
    with pytest.raises(SympropError, match="marginal"):
        from_sklearn(forest(), X, y, variance="jackknife")


@pytest.mark.parametrize(("copies", "jitter"), [(2, 0), (5, 0), (20, 0), (3, 0.003)])
def test_replicates_of_specimens_are_held_out_together(copies, jitter):
    rng = np.random.default_rng(1)
    features = np.repeat(X[:40], copies, axis=0) + rng.normal(0, jitter, (40 * copies, 4))
    targets = np.repeat(y[:40], copies) + rng.normal(0, 0.3, 40 * copies)
    estimator, labels = forest(features, targets), np.arange(40).repeat(copies)
    found, told = (from_sklearn(estimator, features, targets, groups=g) for g in (None, labels))
    assert "replicates" in str(found.summary())
    assert found.sigma == pytest.approx(told.sigma, rel=0.2)


ORDINARY = {
    "one feature": X[:, :1],
    "collinear": X[:, :1] ** [1, 2, 3],
    "a repeated factorial design": np.array(list(itertools.product(range(3), repeat=3)) * 4, float),
    "few levels": rng.integers(0, 4, (300, 4)).astype(float),
    "indicators": np.column_stack([rng.integers(0, 3, 300), np.eye(8)[rng.integers(0, 8, 300)]]),
    "diabetes": load_diabetes().data[:200] * 20,
}


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize("noise", [0.01, 1])
def test_ordinary_data_raises_no_warning(name, noise, recwarn):
    features = ORDINARY[name]
    targets = 10 * features[:, 0] + np.random.default_rng(2).normal(0, noise, len(features))
    from_sklearn(forest(features, targets), features, targets)
    assert not recwarn.list

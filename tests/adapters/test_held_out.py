"""Any regressor, through `holdout` or `cv`."""

import numpy as np
import pandas
import pytest
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from symprop import Model, SympropError
from symprop.adapters import from_sklearn
from tests.adapters.kinetics import catalysts

rng = np.random.default_rng(0)
(X, Y), (HELD, HELD_Y), (NEW, _) = (catalysts(rng, rows, 0.8) for rows in (100, 50, 5000))
y, NEIGHBOURS = Y.lnA, KNeighborsRegressor().fit(X, Y.lnA)


def test_the_variance_is_the_held_out_error():
    estimator = KNeighborsRegressor().fit(X, Y)
    errors = (HELD_Y - estimator.predict(HELD)).to_numpy()
    moments = errors.T @ errors / 50
    found = from_sklearn(estimator, X, Y, holdout=(HELD, HELD_Y), variance="marginal").propagate(
        NEW.iloc[0]
    )
    covariance = [[found.cov(a, b) for a in Y] for b in Y]
    np.testing.assert_allclose(covariance, moments)
    low, high = found["lnA"].interval(0.9)
    assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.95, 50) * moments[0, 0] ** 0.5)


def test_a_mean_of_many_rows_keeps_the_bias():
    observed = HELD_Y.lnA + 0.5
    errors = observed - NEIGHBOURS.predict(HELD)
    fit = from_sklearn(NEIGHBOURS, X, y, holdout=(HELD, observed), variance="marginal")
    mean = fit.propagate(NEW)["lnA"].mean()
    assert mean.epistemic_var == pytest.approx(errors.mean() ** 2 + errors.var() / 50)
    for report in (mean.budget(), fit.summary()):
        assert "cannot tell epistemic from aleatoric" in " ".join(str(report).split())


def test_cv_equals_cross_val_predict_with_weights():
    weights, folds = np.linspace(1, 5, 100), KFold(4)
    estimator = make_pipeline(StandardScaler(), LinearRegression()).fit(X, y)
    routed = {"linearregression__sample_weight": weights}
    errors = y - cross_val_predict(estimator, X, y, cv=folds, params=routed)
    fit = from_sklearn(estimator, X, y, cv=folds, sample_weight=weights)
    assert fit.propagate(NEW.iloc[0])["lnA"].var == pytest.approx(np.mean(errors**2))


def test_groups_make_a_forest_on_replicates_honest():
    labels = np.repeat(np.arange(100), 4)
    table, target = X.iloc[labels], y.iloc[labels] + rng.normal(0, 0.05, 400)
    forest = RandomForestRegressor(15, random_state=0).fit(table, target)
    fit = from_sklearn(forest, table, target, cv=4, groups=labels)
    new, truth = catalysts(np.random.default_rng(1), 2000, 0.8)
    found = fit.propagate(new)["lnA"].coverage(truth.lnA).to_frame()
    assert found.observed[0.9] == pytest.approx(0.9, abs=0.06)  # 100 specimens: ±0.025
    assert fit.dof == 100
    assert from_sklearn(forest, table, target, cv=4).dof == 100
    with pytest.raises(SympropError, match="groups that it also trains on"):
        from_sklearn(forest, table, target, cv=[(np.arange(398), [398, 399])], groups=labels)


def test_boosting_takes_categories_and_gaps():
    table = X.assign(kind=pandas.Categorical(["p", "q"] * 50), u=X.u.where(X.index % 9 > 0))
    estimator = HistGradientBoostingRegressor(max_iter=5).fit(table, y + 3 * (table.kind == "p"))
    fit = from_sklearn(estimator, table, y + 3 * (table.kind == "p"), cv=2)
    np.testing.assert_allclose(fit.propagate(table[1:5])["y"].value, estimator.predict(table[1:5]))


def test_a_dict_on_one_holdout_has_joint_errors():
    estimators = {name: KNeighborsRegressor().fit(X, Y[name]) for name in Y}
    a, b = (HELD_Y[name] - one.predict(HELD) for name, one in estimators.items())
    found = Model(
        from_sklearn(estimators, X, Y, holdout=(HELD, HELD_Y), variance="marginal")
    ).propagate(NEW.iloc[0])
    assert found.cov("lnA", "Ea") == pytest.approx(a @ b / 50, rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": (X, y)}, "100 of the holdout's 100 rows"),
        (
            {"holdout": (pandas.concat([HELD, X[:9]]), pandas.concat([HELD_Y.lnA, y[:9]]))},
            "9 of the holdout's 59",
        ),
        ({"holdout": (HELD[:6], HELD_Y.lnA[:6])}, "6 rows, too few"),
        ({"holdout": HELD}, "pair"),
        ({"holdout": (HELD[["w", "v", "u"]], HELD_Y.lnA)}, "order"),
        ({"holdout": (HELD, HELD_Y)}, "same outputs"),
        ({"holdout": (HELD.where(HELD.u > 0.1), HELD_Y.lnA)}, "cannot predict"),
        ({"holdout": (HELD, HELD_Y.lnA), "sample_weight": 1}, "does not apply"),
        ({"holdout": (HELD, HELD_Y.lnA), "variance": "marginal", "groups": "u"}, "only with cv"),
        ({"cv": 1}, "cannot split"),
        ({"cv": "five"}, "cannot split"),
        ({"cv": GroupKFold()}, "cannot split"),
        ({"cv": 3, "groups": np.arange(100) % 3}, "3 specimens"),
        ({"cv": 3, "groups": [1, 2]}, "one label for each row"),
    ],
)
def test_errors_that_cannot_be_measured_are_refused(options, message):
    with pytest.raises(SympropError, match=message):
        from_sklearn(NEIGHBOURS, X, y, **options)


def test_cv_refuses_an_estimator_that_would_not_refit():
    with pytest.raises(SympropError, match="holdout"):
        from_sklearn(FrozenEstimator(NEIGHBOURS), X, y, cv=5)

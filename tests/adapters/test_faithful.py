"""A model predicts what its own library does, live and from a file."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from symprop import Normal, SympropError, load
from symprop.adapters import from_predictor, from_sklearn

pytestmark = pytest.mark.filterwarnings("ignore::symprop.ExtrapolationWarning")
xgb, lgb = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(0, 3, (80, 2)), columns=["a", "b"])
y = (3 * X.a + X.b + rng.normal(0, 0.2, 80)).rename("y")
NEW = pd.DataFrame({"a": [-999, 0, np.nan, 1.5], "b": [1, 2, 1, 0.0]})
QUIET = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 3}


def assert_same(model, expected, path, rows=NEW):
    model.save(path / "m.symprop")
    for own in (model, load(path / "m.symprop")):
        assert_allclose(own.propagate(rows)["y"].value, expected, rtol=1e-5)


@pytest.mark.parametrize(("code", "is_sparse"), [(-999, False), (0, False), (np.nan, True)])
def test_codes_for_missing_values(code, is_sparse, tmp_path):
    form = scipy.sparse.csr_matrix if is_sparse else pd.DataFrame
    booster = xgb.XGBRegressor(missing=code, n_estimators=10, n_jobs=1).fit(form(X), y)
    model = from_sklearn(booster, form(X), y, features=["a", "b"])
    assert_same(model, booster.predict(form(NEW)), tmp_path)


def test_a_coded_gap_has_the_uncertainty_of_any_gap():
    stds = []
    for code in (np.nan, -999):
        own = X.assign(a=np.where(X.index % 8, X.a, code))
        booster = xgb.XGBRegressor(missing=code, n_estimators=10, n_jobs=1).fit(own, y)
        stds.append(from_sklearn(booster, own, y).propagate(own[:4])["y"].std)
    assert_allclose(*stds)


@pytest.mark.parametrize("setting", ["zero_as_missing", "linear_tree"])
def test_what_trees_cannot_hold_is_refused_by_name(setting, tmp_path):
    booster = lgb.train(QUIET | {setting: True}, lgb.Dataset(X, y), 20)
    with pytest.raises(SympropError, match=setting):
        from_sklearn(booster, X, y).save(tmp_path / "m.symprop")


def test_native_boosters(tmp_path):
    booster = xgb.train({"nthread": 1}, xgb.DMatrix(X, y), 10)
    assert_same(from_sklearn(booster, X, y), booster.predict(xgb.DMatrix(NEW)), tmp_path)
    early = lgb.train(
        QUIET,
        lgb.Dataset(X[:60], y[:60]),
        200,
        [lgb.Dataset(X[60:], 0.7 * y[60:] + 2)],
        keep_training_booster=True,
        callbacks=[lgb.early_stopping(20, verbose=False)],
    )
    assert early.best_iteration < early.num_trees()
    assert_same(from_sklearn(early, X[:60], y[:60]), early.predict(NEW), tmp_path)
    for native in (booster, early):
        with pytest.raises(SympropError, match="order"):
            from_sklearn(native, X[["b", "a"]], y)


def test_spaces_in_names_and_early_stopping_under_cv():
    named = X.rename(columns={"a": "flow rate"})
    booster = lgb.LGBMRegressor(n_estimators=20, **QUIET).fit(named, y)
    assert "flow rate" in from_sklearn(booster, named, y).inputs
    early = xgb.XGBRegressor(n_estimators=30, early_stopping_rounds=2, n_jobs=1)
    early.fit(X, y, eval_set=[(X, y)], verbose=False)
    assert_allclose(from_sklearn(early, X, y, cv=2).propagate(X)["y"].value, early.predict(X))


def test_an_offset_does_not_hide_the_steps():
    booster = lgb.LGBMRegressor(n_estimators=60, **QUIET).fit(X, y + 1e7)
    model = from_sklearn(booster, X, y + 1e7)
    found = model.propagate({"a": Normal(np.linspace(1, 2, 9), 0.3), "b": 1.5}, check=False)["y"]
    assert_allclose(found.sensitivity("a"), 3, rtol=0.25)


def test_networks_with_hooks_pruning_and_numpy():
    torch = pytest.importorskip("torch")
    from torch.nn.utils import prune

    def line():
        layer = torch.nn.Linear(2, 1)
        layer.load_state_dict({"weight": torch.tensor([[3.0, 1]]), "bias": torch.zeros(1)})
        return layer

    class Detour(torch.nn.Module):
        def forward(self, x):
            return torch.from_numpy(3 * x.detach().numpy()[:, 0]) + x[:, 1]

    hooked = torch.nn.Sequential(line())
    hooked.register_forward_hook(lambda _, __, output: output.clamp(min=-50))
    assert from_predictor(hooked, X, y).propagate({"a": -90, "b": 0})["y"].value == -50
    with torch.inference_mode():
        inferred = line()
        models = [from_predictor(inferred, X, y)]
    models += [
        from_predictor(m, X, y) for m in (Detour(), hooked, prune.identity(line(), "weight"))
    ]
    for model in models:
        found = model.propagate({"a": Normal(1, 0.1), "b": 1})["y"]
        assert found.sensitivity("a") == pytest.approx(3, rel=1e-3)

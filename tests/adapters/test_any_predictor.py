"""Boosters, networks and functions: their values, their slopes, their files and their faults."""

import subprocess
import sys

import numpy as np
import pandas
import pytest
import scipy.sparse
import sklearn
from sklearn import ensemble, linear_model
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from symprop import ExtrapolationWarning, Function, Model, Normal, SympropError, load
from symprop.adapters import NonlinearRegressor, from_predictor, from_sklearn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = pandas.DataFrame(rng.uniform(size=(120, 2)), columns=["u", "v"])
y = (2 + np.sin(3 * X.u) + X.v + rng.normal(0, 0.1, 120)).rename("y")
NEW = pandas.DataFrame(rng.uniform(0.1, 0.9, size=(40, 2)), columns=["u", "v"])
METALS = pandas.CategoricalDtype(["Pt", "Au", "Rh", "Ni"])
MIXED = X.assign(
    u=X.u.where(X.index % 7 > 0), metal=pandas.Categorical(["Pt", "Ni", "Au"] * 40, dtype=METALS)
)
MIXED_Y = y + 2 * (MIXED.metal == "Ni") - (MIXED.metal == "Au")


def booster(library, **settings):
    if library == "sklearn":
        return ensemble.HistGradientBoostingRegressor(max_iter=15, min_samples_leaf=5, **settings)
    pytest.importorskip("treelite")
    module = pytest.importorskip(library)
    if library == "xgboost":
        return module.XGBRegressor(
            n_estimators=15, max_depth=3, enable_categorical=True, **settings
        )
    few = {"min_child_samples": 5, "min_data_per_group": 5, "verbose": -1}
    return module.LGBMRegressor(n_estimators=15, n_jobs=1, **few, **settings)


def assert_saved(fit, estimator, rows, path, rtol=1e-12):
    fit.save(path / "model.symprop")
    original, copy = (one.propagate(rows) for one in (fit, load(path / "model.symprop")))
    expected = np.reshape(estimator.predict(rows), (len(rows), -1))
    for name, values in zip(fit.outputs, expected.T, strict=True):
        np.testing.assert_allclose(original[name].value, values, rtol=1e-12)
        np.testing.assert_allclose(copy[name].value, values, rtol=rtol)
        np.testing.assert_allclose(copy[name].std, original[name].std, rtol=1e3 * rtol)


@pytest.mark.parametrize("library", ["sklearn", "xgboost", "lightgbm"])
def test_boosters_keep_their_gaps_and_categories_in_a_file(library, tmp_path):
    estimator = booster(library).fit(MIXED, MIXED_Y)
    fit = from_sklearn(estimator, MIXED, MIXED_Y)
    assert_saved(fit, estimator, MIXED, tmp_path)
    with pytest.warns(ExtrapolationWarning, match="'Fe'"):
        found = load(tmp_path / "model.symprop").propagate(
            {"u": 0.5, "v": 0.5, "metal": ["Fe", "Pt"]}
        )
    assert found["y"].valid.all()
    assert fit.propagate(MIXED[:3].assign(v=[0.5, np.nan, 0.5]))["y"].valid.all()


@pytest.mark.parametrize(
    ("library", "settings"),
    [
        ("sklearn", {"loss": "gamma"}),
        ("xgboost", {"objective": "reg:gamma"}),
        ("lightgbm", {"objective": "poisson", "learning_rate": 0.3}),
    ],
)
def test_a_log_link_survives_saving(library, settings, tmp_path):
    estimator = booster(library, **settings).fit(X, y)
    assert_saved(from_sklearn(estimator, X, y), estimator, NEW, tmp_path, rtol=1e-6)


def test_early_stopping_and_several_outputs_survive_saving(tmp_path):
    stopped = booster("xgboost", early_stopping_rounds=1, learning_rate=0.9)
    stopped.fit(X[:90], y[:90], eval_set=[(X[90:], y[90:])], verbose=False)
    assert_saved(from_sklearn(stopped, X[:90], y[:90]), stopped, NEW, tmp_path)
    Y = pandas.DataFrame({"a": y, "b": X.v + rng.normal(0, 0.1, 120)})
    for both in (booster("xgboost"), MultiOutputRegressor(booster("lightgbm"))):
        assert_saved(from_sklearn(both.fit(X, Y), X, Y), both, NEW, tmp_path)


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.GammaRegressor(alpha=0),
        ensemble.BaggingRegressor(max_features=0.5, random_state=0),
        ensemble.ExtraTreesRegressor(5, random_state=0),
        GaussianProcessRegressor(alpha=0.03, normalize_y=True, optimizer=None),
        KernelRidge(0.01, kernel="rbf"),
        PLSRegression(),
        NonlinearRegressor("y = a + sin(b*u) + v", {"a": 2, "b": 3}),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimators_under_cv_are_saved(estimator, tmp_path):
    assert_saved(from_sklearn(estimator.fit(X, y), X, y, cv=2), estimator, NEW, tmp_path, 1e-10)


def test_a_file_opens_without_the_libraries_that_trained_it(tmp_path):
    estimator = booster("xgboost").fit(X, y)
    from_sklearn(estimator, X, y).save(tmp_path / "model.symprop")
    script = (
        "import sys; sys.modules.update(sklearn=None, xgboost=None, treelite=None, torch=None)\n"
        "import symprop\n"
        "print(symprop.load(sys.argv[1]).propagate({'u': 0.5, 'v': 0.5})['y'].value)"
    )
    command = [sys.executable, "-c", script, tmp_path / "model.symprop"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(printed) == estimator.predict(pandas.DataFrame({"u": [0.5], "v": [0.5]}))[0]


def slope_of(fit):
    return Model(fit, u=Normal("at", 0.01)).propagate({"at": NEW.u, "v": NEW.v}, check=False)["y"]


def test_a_perceptron_passes_a_feature_by_its_derivative():
    network = MLPRegressor(hidden_layer_sizes=(6, 4), solver="lbfgs", max_iter=60, random_state=0)
    estimator = make_pipeline(StandardScaler(), network).fit(X, y)
    step = estimator.predict(NEW.assign(u=NEW.u + 1e-7)) - estimator.predict(NEW)
    found = slope_of(from_sklearn(estimator, X, y))
    np.testing.assert_allclose(found.sensitivity("u"), step / 1e-7, atol=1e-6)
    assert "y steps" not in found.budget().variances


def trained_module(*layers):
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(*layers)
    rows, targets = (torch.tensor(each.to_numpy(), dtype=torch.float32) for each in (X, y))
    optimiser = torch.optim.Adam(module.parameters(), 0.05)
    for _ in range(80):
        optimiser.zero_grad()
        ((module(rows)[:, 0] - targets) ** 2).mean().backward()
        optimiser.step()
    return module


@pytest.mark.parametrize(
    "activation", ["LeakyReLU", "Tanh", "GELU", "SiLU", "ELU", "Softplus", "Mish"]
)
def test_a_torch_module_passes_a_feature_by_its_derivative(activation, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Linear(2, 8), nn.BatchNorm1d(8), getattr(nn, activation)(), nn.Dropout(0.02)
    module = trained_module(*layers, nn.Linear(8, 1))
    with pytest.raises(SympropError, match=r"\.eval\(\)"):
        from_predictor(module, X, y)
    fit = from_predictor(module.eval(), X, y)
    rows = torch.tensor(NEW.to_numpy(), dtype=torch.float32, requires_grad=True)
    (values := module(rows)).sum().backward()
    found = slope_of(fit)
    np.testing.assert_allclose(found.value, values.detach()[:, 0], rtol=1e-5)
    np.testing.assert_allclose(found.sensitivity("u"), rows.grad[:, 0], atol=1e-5)
    if activation == "Mish":
        with pytest.raises(SympropError, match="no plain chain"):
            fit.save(tmp_path / "model.symprop")
    else:
        fit.save(tmp_path / "model.symprop")
        np.testing.assert_array_equal(slope_of(load(tmp_path / "model.symprop")).std, found.std)


def smooth(rows):
    return 2 + np.sin(3 * rows[:, 0]) + rows[:, 1]


@pytest.mark.parametrize(
    ("function", "has_steps"),
    [
        (smooth, False),
        (lambda rows: smooth(rows.astype(np.float32)), False),
        (lambda rows: smooth(rows) + 0.2 * abs(rows[:, 1] - 0.5), False),
        (lambda rows: smooth(rows.round(2)), True),
        (lambda rows: smooth(np.column_stack([rows[:, 0].round(2), rows[:, 1]])), True),
    ],
)
def test_steps_are_told_by_behaviour(function, has_steps):
    found = slope_of(from_predictor(function, X, y))
    assert ("y steps" in found.budget().variances) == has_steps
    tolerance = 0.3 if has_steps else 0.01
    np.testing.assert_allclose(found.sensitivity("u"), 3 * np.cos(3 * NEW.u), atol=tolerance)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda rows: np.where(rows[:, 0] > 0.9, np.nan, smooth(rows)), {}, "NaN or infinity"),
        (lambda rows: smooth(rows) + rng.normal(0, 0.01, len(rows)), {}, "one call to the next"),
        (lambda rows: (smooth(rows) - y.mean()) / y.std(), {}, "another scale"),
        (lambda rows: y.mean() + (smooth(rows) - y.mean()) / 10, {}, "another scale"),
        (lambda rows: rows, {}, "2 outputs"),
        (smooth, {"cv": 5}, "holdout"),
        (linear_model.LinearRegression(), {}, "from_sklearn"),
    ],
)
def test_faulty_predictions_are_refused(function, options, message):
    with pytest.raises(SympropError, match=message):
        from_predictor(function, X, y, **options)


FROZEN = FrozenEstimator(DecisionTreeRegressor().fit(X, y))


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.VotingRegressor([("a", FROZEN), ("b", linear_model.Ridge())]),
        ensemble.StackingRegressor([("a", FROZEN)]),
        TransformedTargetRegressor(FROZEN),
        make_pipeline(FrozenEstimator(TargetEncoder().fit(X, y)), linear_model.Ridge()),
    ],
)
def test_cv_refuses_a_frozen_part_that_saw_the_targets(estimator):
    with pytest.raises(SympropError, match="its frozen"):
        from_sklearn(estimator.fit(X, y), X, y, cv=5)


def clipping(parent):
    return type("Clipped", (parent,), {"predict": lambda s, X: parent.predict(s, X).clip(0)})


@pytest.mark.parametrize(
    "estimator",
    [
        clipping(ensemble.RandomForestRegressor)(10, random_state=0),
        ensemble.BaggingRegressor(clipping(DecisionTreeRegressor)(), random_state=0),
        clipping(MultiOutputRegressor)(linear_model.Ridge()),
        clipping(GridSearchCV)(linear_model.Ridge(), {"alpha": [0.1]}),
    ],
)
def test_a_subclass_gives_its_own_prediction(estimator, tmp_path):
    target = y - 2.8
    target = target.to_frame() if isinstance(estimator, MultiOutputRegressor) else target
    fit = from_sklearn(estimator.fit(X, target), X, target)
    np.testing.assert_allclose(fit.propagate(NEW)["y"].value, estimator.predict(NEW).ravel())
    with pytest.raises(SympropError, match="only its own library"):
        fit.save(tmp_path / "model.symprop")


def test_steps_that_train_on_other_numbers_than_they_give_are_accepted():
    wide = rng.normal(size=(600, 120))
    target = wide[:, 0] + rng.normal(size=600)
    table = X.assign(metal=MIXED.metal.astype(str))
    encoder = make_column_transformer((TargetEncoder(), ["metal"]), remainder="passthrough")
    for step, data, labels in ((PCA(10), wide, target), (encoder, table, MIXED_Y)):
        estimator = make_pipeline(step, linear_model.LinearRegression()).fit(data, labels)
        names = [f"x{place}" for place in range(data.shape[1])]
        fit = from_sklearn(estimator, data, labels, features=names)
        rows = pandas.DataFrame(data[:5]).set_axis(names, axis=1)
        np.testing.assert_allclose(fit.propagate(rows)["y"].value, estimator.predict(data[:5]))


def test_cv_takes_weights_under_metadata_routing():
    weights = np.linspace(1, 3, 120)
    plain = make_pipeline(StandardScaler(), linear_model.Ridge()).fit(X, y)
    expected = from_sklearn(plain, X, y, cv=3, sample_weight=weights).sigma
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        routed = make_pipeline(scaler, linear_model.Ridge().set_fit_request(sample_weight=True))
        routed.fit(X, y, sample_weight=weights)
        assert from_sklearn(routed, X, y, cv=3, sample_weight=weights).sigma == expected


def test_a_new_category_gets_the_prediction_of_an_encoder_that_takes_it(tmp_path):
    table = X.assign(metal=MIXED.metal.astype(str))
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["metal"]), remainder="passthrough"
    )
    estimator = make_pipeline(encoder, ensemble.GradientBoostingRegressor(n_estimators=20))
    fit = from_sklearn(estimator.fit(table, MIXED_Y), table, MIXED_Y)
    with pytest.warns(ExtrapolationWarning):
        assert_saved(fit, estimator, table[:3].assign(metal=["Fe", "Pt", None]), tmp_path)


def test_a_float32_network_as_a_function_has_its_slope():
    first, bias, last = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)

    def network(x):
        return 20 + np.maximum(x.astype(np.float32)[:, None] * first + bias, 0) @ last

    at = np.linspace(-2, 2, 1000)
    model = Model(x=Normal("at", 0.1), y=Function(network, "x"))
    found = model.propagate({"at": at}, check=False)["y"].sensitivity("x")
    expected = (at[:, None] * first + bias > 0) @ (first * last)
    # A row within a step of one of the 64 kinks gets a slope between those of its two sides.
    assert (found != 0).all() and np.mean(abs(found - expected) < 0.01 * expected.std()) > 0.97


def test_a_feature_with_gaps_keeps_its_error_in_the_other_rows():
    fit = from_sklearn(booster("sklearn").fit(MIXED, MIXED_Y), MIXED, MIXED_Y)
    rows = {"u": [np.nan, 0.2], "v": 0.5, "metal": "Pt"}
    slopes = fit.propagate(rows)["y"].sensitivity("u")
    assert slopes[0] == 0 and slopes[1] > 0.5
    model = Model(fit, u=Normal("u", 0.05))
    found, alone = (model.propagate(each, check=False)["y"] for each in (rows, rows | {"u": 0.2}))
    assert found.std == pytest.approx([fit.propagate(rows)["y"].std[0], alone.std])


@pytest.mark.parametrize("estimator", [SVR(), KernelRidge(kernel="rbf"), SVR(kernel="linear")])
def test_an_estimator_trained_on_a_sparse_matrix_is_read_as_a_formula(estimator, tmp_path):
    sparse = scipy.sparse.csr_matrix(X.to_numpy())
    estimator.fit(sparse, y)
    fit = from_sklearn(estimator, sparse, y, features=["u", "v"], cv=3, variance="marginal")
    fit.save(tmp_path / "sparse.symprop")
    found = load(tmp_path / "sparse.symprop").propagate(NEW)["y"].value
    np.testing.assert_allclose(found, estimator.predict(NEW.to_numpy()), rtol=1e-9)

"""Each step as a basis: its values, slopes and formula against scikit-learn's own transform."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import RFE, SelectKBest, VarianceThreshold, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import FeatureUnion, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    PowerTransformer,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)

from symprop import FitWarning, SympropError
from symprop.adapters.pipelines.categories import UNSEEN, encode
from symprop.adapters.pipelines.fourier import FourierFeatures
from symprop.adapters.pipelines.pipeline import unwrap

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
NAMES = ["a", "b", "c"]
X = RNG.uniform(2, 4, (60, 3)) * [1, 2, 0.5]
Y = X @ [1, -2, 0] + RNG.normal(0, 0.1, 60)
NEW = RNG.uniform(0.5, 6, (25, 3)) * [1, 2, 0.5]  # inside the training range, and on both sides
FRAME = pd.DataFrame(X, columns=NAMES)
MODES = ["constant", "linear", "continue", "periodic"]


def scaled(*columns, **options):
    return ColumnTransformer(
        [(f"part{i}", StandardScaler(), chosen) for i, chosen in enumerate(columns)], **options
    )


FORMULAS = [
    StandardScaler(),
    StandardScaler(with_mean=False),
    StandardScaler(with_std=False),
    StandardScaler(copy=False),
    MinMaxScaler((-1, 3)),
    MinMaxScaler(clip=True),
    MaxAbsScaler(),
    RobustScaler(),
    RobustScaler(with_centering=False, unit_variance=True),
    PolynomialFeatures(3),
    PolynomialFeatures((2, 3), include_bias=False),
    PolynomialFeatures(3, interaction_only=True),
    *(SplineTransformer(4, extrapolation=mode) for mode in MODES),
    *(SplineTransformer(4, 2, extrapolation=mode, include_bias=False) for mode in MODES),
    SplineTransformer(3, 1, knots="quantile", sparse_output=True),
    PCA(2),
    PCA(whiten=True),
    TruncatedSVD(2),
    FourierFeatures([1, 2.5, 7], 2),
    *(FunctionTransformer(f) for f in (None, np.log, np.log1p, np.log10, np.sqrt, np.exp)),
    *(FunctionTransformer(f) for f in (np.reciprocal, np.square, np.negative, np.tanh, np.cbrt)),
    SelectKBest(f_regression, k=2),
    VarianceThreshold(0.2),
    RFE(LinearRegression(), n_features_to_select=2),
    SimpleImputer(),
    "passthrough",
    scaled([2, 0], [-1], remainder="passthrough"),
    scaled([True, False, True], [], slice(1, 3), transformer_weights={"part2": 0.5}),
    scaled([0], remainder=PolynomialFeatures()),
    make_column_transformer(("drop", [0]), ("passthrough", [2, 1])),
    FeatureUnion(
        [("pca", PCA(1)), ("none", "drop"), ("same", "passthrough"), ("again", "passthrough")],
        transformer_weights={"pca": 3, "same": 2},
    ),
    make_pipeline(
        FunctionTransformer(np.log),
        make_union(make_pipeline(StandardScaler(), PolynomialFeatures()), scaled([1])),
        PCA(3),
    ),
    make_pipeline(SplineTransformer(3, sparse_output=True), StandardScaler(with_mean=False)),
]
ON_FRAMES = [
    scaled(["c", "a"], remainder="passthrough"),
    scaled(slice("b", "c"), [0]),
    scaled(make_column_selector("a|c"), FRAME.columns[1:].astype(object)),
    make_pipeline(StandardScaler(), scaled(["b"], remainder=PCA(1))).set_output(transform="pandas"),
    make_pipeline(FunctionTransformer(np.log), scaled(["b"])),
    make_pipeline(FourierFeatures(3), scaled(["cos2(b)"])).set_output(transform="pandas"),
]


class ClippedScaler(StandardScaler):
    """Differs from its parent only far outside the training range."""

    def transform(self, X):
        return np.clip(super().transform(X), -4, 4)


NUMERICAL = [
    Normalizer(),
    PowerTransformer(),
    RBFSampler(n_components=4, gamma=0.1, random_state=0),
    KNNImputer(),
    ClippedScaler(),
    FunctionTransformer(lambda X: np.column_stack([X[:, 0] / X[:, 1], X[:, 2] ** 1.5])),
    make_pipeline(PCA(2), make_union(Normalizer(), "passthrough"), PolynomialFeatures()),
]


def unwrapped(step, data=X):
    """The parts of a pipeline with this step, and scikit-learn's transform as a dense array."""
    step = step if isinstance(step, str | FrozenEstimator) else clone(step)
    fresh = data.clone() if isinstance(data, pl.DataFrame) else data.copy()
    pipeline = make_pipeline(FunctionTransformer(), step, DummyRegressor()).fit(fresh, Y)

    def transform(rows):
        if isinstance(rows, np.ndarray) and isinstance(data, pd.DataFrame):
            rows = pd.DataFrame(rows, columns=data.columns)
        design = rows.copy() if isinstance(rows, np.ndarray) else rows
        design = design if step == "passthrough" else pipeline[1].transform(design)
        return design.toarray() if scipy.sparse.issparse(design) else np.asarray(design, float)

    return unwrap(pipeline, data, Y), transform


def evaluated(expressions, symbols, rows):
    function = sympy.lambdify(symbols, expressions, "math", dummify=False, docstring_limit=0)
    return np.array([function(*row) for row in rows.tolist()], dtype=float)


def is_plain(value):
    if dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return value.__dataclass_params__.frozen and all(map(is_plain, parts))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def label(value):
    return " ".join(repr(value).split())[:50] if hasattr(value, "fit") else type(value).__name__


CASES = [(step, X) for step in FORMULAS] + [(step, FRAME) for step in ON_FRAMES]


@pytest.mark.parametrize(("step", "data"), CASES + [(step, X) for step in NUMERICAL], ids=label)
def test_values_and_slopes_are_scikit_learns(step, data):
    parts, transform = unwrapped(step, data)
    rows, direction = NEW.copy(), np.random.default_rng(1).normal(size=NEW.shape)
    rows.flags.writeable = direction.flags.writeable = False
    design = parts.basis.transform(rows)
    np.testing.assert_allclose(design, transform(rows), rtol=1e-12, atol=1e-12)

    def difference(h):
        return (transform(rows + h * direction) - transform(rows - h * direction)) / (2 * h)

    expected = (4 * difference(1e-5) - difference(2e-5)) / 3
    slopes = parts.basis.derivative(rows, direction)
    np.testing.assert_allclose(slopes, expected, rtol=1e-6, atol=1e-7)
    assert len(set(parts.basis.column_names(NAMES))) == design.shape[1]
    assert parts.basis.transform(rows[:0]).shape == (0, design.shape[1])


@pytest.mark.parametrize(("step", "data"), CASES, ids=label)
def test_known_steps_are_formulas_of_plain_data(step, data):
    parts, transform = unwrapped(step, data)
    assert is_plain(parts.basis)
    symbols = sympy.symbols(NAMES)
    found = evaluated(parts.basis.symbolic(symbols), symbols, NEW)
    np.testing.assert_allclose(found, transform(NEW), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("step", NUMERICAL, ids=label)
def test_other_steps_say_that_they_are_numerical(step):
    assert any("differentiated numerically" in note for note in unwrapped(step)[0].basis.notes)


@pytest.mark.parametrize("step", [s for s in FORMULAS if type(s).__name__.endswith("Scaler")])
def test_scalers_round_as_scikit_learn_does(step):
    parts, transform = unwrapped(step)
    np.testing.assert_array_equal(parts.basis.transform(NEW), transform(NEW))


def test_scalers_of_sparse_data_round_as_scikit_learn_does():
    parts, transform = unwrapped(MaxAbsScaler(), scipy.sparse.csr_matrix(X))
    expected = transform(scipy.sparse.csr_matrix(NEW))
    np.testing.assert_array_equal(parts.basis.transform(NEW), expected)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    degree=st.integers(1, 4),
    extra_knots=st.integers(0, 3),
    mode=st.sampled_from(MODES),
    bias=st.booleans(),
    ties=st.sampled_from([(2, 4), (3, 4), (2, 3)]),
)
def test_splines_hold_with_repeated_knots(degree, extra_knots, mode, bias, ties):
    column = np.clip(X[:, :1], *ties)
    step = SplineTransformer(
        degree + 1 + extra_knots, degree, knots="quantile", extrapolation=mode, include_bias=bias
    )
    parts, transform = unwrapped(step, column)
    rows = np.vstack([NEW[:, :1], column[:8]])
    assert is_plain(parts.basis)
    np.testing.assert_allclose(parts.basis.transform(rows), transform(rows), atol=1e-12)
    if mode == "periodic":
        # Repeated knots make a jump at the seam, where rounding may pick either side.
        rows = rows[(rows != column.min()) & (rows != column.max())][:, None]
    x = sympy.Symbol("x")
    found = evaluated(parts.basis.symbolic([x]), [x], rows)
    np.testing.assert_allclose(found, transform(rows), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("step", "bad"),
    [
        (SplineTransformer(extrapolation="error"), 100),
        (FunctionTransformer(np.log), -1),
        (make_pipeline(FunctionTransformer(np.log), MinMaxScaler(clip=True)), 0),
        (make_pipeline(FunctionTransformer(np.log), SimpleImputer()), -1),
        (PowerTransformer("box-cox"), -1),
    ],
    ids=label,
)
def test_a_row_outside_the_domain_spoils_no_other(step, bad):
    parts, transform = unwrapped(step)
    rows = X[:9].copy()
    rows[4, 0] = bad
    design = parts.basis.transform(rows)
    assert np.isnan(design[4]).any()
    np.testing.assert_allclose(np.delete(design, 4, 0), transform(np.delete(rows, 4, 0)))
    assert np.isfinite(np.delete(parts.basis.derivative(rows, np.ones((9, 3))), 4, 0)).all()


def test_an_infinite_slope_of_an_exact_feature_does_no_harm():
    basis = unwrapped(make_pipeline(FunctionTransformer(np.sqrt), PolynomialFeatures(1)))[0].basis
    slopes = basis.derivative(np.array([[0.0, 4, 1]]), np.array([[0.0, 1, 0]]))
    np.testing.assert_array_equal(slopes, [[0, 0, 0.25, 0]])


def test_an_option_that_shows_only_outside_the_training_range_is_caught():
    scaler = StandardScaler().fit(X)
    plain = scaler.transform
    scaler.transform = lambda rows: np.clip(plain(rows), -2.5, 2.5)
    parts, _ = unwrapped(FrozenEstimator(scaler))
    np.testing.assert_array_equal(parts.basis.transform(NEW), np.clip(plain(NEW), -2.5, 2.5))


def test_a_step_that_depends_on_its_batch_is_refused():
    with pytest.raises(SympropError, match="FunctionTransformer gives a row different numbers"):
        unwrapped(FunctionTransformer(lambda X: X - X.mean(axis=0)))


def test_a_step_that_depends_on_the_number_type_is_refused():
    with pytest.raises(SympropError, match="Convert X to float64"):
        unwrapped(FunctionTransformer(np.reciprocal), X.astype(int))


def test_float32_data_keeps_its_formulas():
    parts, transform = unwrapped(make_pipeline(StandardScaler(), PCA(2)), X.astype(np.float32))
    assert is_plain(parts.basis)
    np.testing.assert_allclose(parts.basis.transform(NEW), transform(NEW), atol=1e-12)


@pytest.mark.parametrize("step", [StandardScaler(copy=False), PCA(2), PowerTransformer()])
def test_the_estimator_and_the_basis_cannot_change_each_other(step):
    data = X.copy()
    pipeline = make_pipeline(clone(step), LinearRegression()).fit(X.copy(), Y)
    before, expected = pickle.dumps(pipeline), pipeline[0].transform(NEW.copy())
    basis = unwrap(pipeline, data, Y).basis
    assert pickle.dumps(pipeline) == before
    np.testing.assert_array_equal(data, X)
    pipeline.fit(X**2, Y)
    np.testing.assert_allclose(basis.transform(NEW), expected)


TABLE = FRAME.assign(
    metal=["Pt"] * 25 + ["Pd"] * 20 + ["Ni"] * 10 + ["Rh"] * 3 + ["Au"] * 2,
    passes=np.tile([8, 2, 4], 20),
    stirred=np.tile([True, False], 30),
    sample=[f"run {i}" for i in range(60)],
    day=pd.date_range("2020-01-01", periods=60),
)
CATEGORICAL = ["metal", "passes", "stirred"]
ENCODERS = [
    OneHotEncoder(),
    OneHotEncoder(drop="first", sparse_output=False, dtype=np.float32),
    OneHotEncoder(drop="if_binary", handle_unknown="ignore"),
    OneHotEncoder(drop=["Pd", 4, True]),
    OneHotEncoder(min_frequency=5),
    OneHotEncoder(max_categories=3, drop="first"),
    OneHotEncoder(categories=[["Rh", "Pt", "Ir", "Pd", "Ni", "Au"], [2, 4, 8], [False, True]]),
    OrdinalEncoder(),
    OrdinalEncoder(min_frequency=5),
    make_pipeline(OrdinalEncoder(), StandardScaler()),
]


def coded(table, categories):
    columns = [np.asarray(table[name], dtype=object) for name in table.columns]
    return np.column_stack(
        [
            encode(column, categories[place], "")[0]
            if place in categories
            else column.astype(float)
            for place, column in enumerate(columns)
        ]
    )


@pytest.mark.parametrize("encoder", ENCODERS, ids=label)
def test_encoders_are_formulas(encoder):
    step = make_column_transformer((encoder, CATEGORICAL), (PolynomialFeatures(), ["a", "passes"]))
    parts, transform = unwrapped(step, TABLE)
    assert is_plain(parts.basis)
    seen = {place: tuple(c for c in own if c != UNSEEN) for place, own in parts.categories.items()}
    assert seen == {
        3: ("Au", "Ni", "Pd", "Pt", "Rh"),
        4: (2, 4, 8),
        5: (0, 1),
        6: (),
        7: (),
    }
    rows, expected = coded(TABLE, parts.categories), transform(TABLE)
    np.testing.assert_allclose(parts.basis.transform(rows), expected, atol=1e-14)

    direction = np.zeros(rows.shape)
    direction[:, 0] = 1
    exact = (transform(TABLE.assign(a=TABLE.a + 1)) - transform(TABLE.assign(a=TABLE.a - 1))) / 2
    np.testing.assert_allclose(parts.basis.derivative(rows, direction), exact, atol=1e-13)

    columns = parts.basis.symbolic(sympy.symbols(list(TABLE)))
    for row in (0, 31, 50, 56, 59):
        values = {name: float(TABLE[name][row]) for name in ("a", "passes", "stirred")}
        values |= {f"metal[{m}]": int(m == TABLE.metal[row]) for m in parts.categories[3]}
        values = {sympy.Symbol(name): sympy.S(value) for name, value in values.items()}
        found = [float(column.xreplace(values)) for column in columns]
        np.testing.assert_allclose(found, expected[row], atol=1e-13)


MIXED = TABLE[["a", "metal", "passes"]]


@pytest.mark.parametrize(
    "data",
    [
        MIXED.to_numpy(),
        MIXED.astype({"metal": "category", "passes": "category"}),
        MIXED.astype({"metal": object, "passes": "Int64"}),
        pl.DataFrame(MIXED.to_dict("list")),
    ],
    ids=["objects", "categoricals", "nullable", "polars"],
)
@pytest.mark.parametrize("numeric", [StandardScaler(), PowerTransformer()], ids=label)
def test_any_container_will_do(data, numeric):
    step = make_column_transformer((OneHotEncoder(), [1, 2]), (numeric, [0]))
    parts, transform = unwrapped(step, data)
    assert is_plain(parts.basis) == isinstance(numeric, StandardScaler)
    found = parts.basis.transform(coded(MIXED, parts.categories))
    np.testing.assert_allclose(found, transform(data), atol=1e-14)


def test_a_column_transformer_finds_reordered_columns_by_name():
    pipeline = make_pipeline(scaled(["a"], [1]), DummyRegressor()).fit(FRAME, Y)
    basis = unwrap(pipeline, FRAME[["c", "a", "b"]], Y).basis
    assert basis.column_names(["c", "a", "b"]) == ["scaled(a)", "scaled(b)"]


def test_text_passes_through_a_step_without_a_formula():
    initial = FunctionTransformer(lambda metal: metal.str[0].to_frame())
    step = make_column_transformer((make_pipeline(initial, OneHotEncoder()), "metal"))
    parts, transform = unwrapped(step, MIXED)
    found = parts.basis.transform(coded(MIXED, parts.categories)[20:50])
    np.testing.assert_array_equal(found, transform(MIXED[20:50]))


@pytest.mark.parametrize(
    "text_steps",
    [[], [SimpleImputer(strategy="most_frequent")], [SimpleImputer(strategy="constant")]],
    ids=["own category", "commonest", "new label"],
)
def test_gaps_in_training_rows_are_filled_as_the_pipeline_does(text_steps):
    gappy = MIXED.astype({"passes": float})
    gappy.loc[[3, 7], "a"] = gappy.loc[[7, 40], "metal"] = gappy.loc[[9], "passes"] = np.nan
    step = make_column_transformer(
        (SimpleImputer(add_indicator=True), ["a"]),
        (make_pipeline(*text_steps, OneHotEncoder()), ["metal"]),
        (OneHotEncoder(), ["passes"]),
    )
    parts, transform = unwrapped(step, gappy)
    assert is_plain(parts.basis)
    found = parts.basis.transform(coded(gappy, parts.categories))
    np.testing.assert_array_equal(found, transform(gappy))


def test_columns_have_readable_names():
    step = make_column_transformer(
        (PolynomialFeatures(include_bias=False), ["a", "b"]),
        (OneHotEncoder(drop="first", min_frequency=5), ["metal", "passes"]),
        (FourierFeatures(1, 1), ["c"]),
    )
    assert unwrapped(step, TABLE)[0].basis.column_names(list(TABLE)) == [
        *("a", "b", "a^2", "a*b", "b^2"),
        *("metal[Pd]", "metal[Pt]", "metal[infrequent]", "passes[4]", "passes[8]"),
        *("sin1(c)", "cos1(c)"),
    ]


def test_a_target_encoder_needs_held_out_rows():
    pipeline = make_pipeline(TargetEncoder(), DummyRegressor()).fit(MIXED[["metal"]], Y)
    with pytest.warns(FitWarning, match="TargetEncoder.*holdout"):
        unwrap(pipeline, MIXED[["metal"]], Y)
    parts = unwrap(pipeline, MIXED[["metal"]], Y, held_out=True)
    found = parts.basis.transform(np.arange(5.0)[:, None])
    np.testing.assert_array_equal(found[:, 0], pipeline[0].encodings_[0])

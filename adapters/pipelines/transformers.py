"""The formulas of scikit-learn's single transformers, read from their public attributes.

To add one, write a function from the fitted step to a `Basis`, and list it in `FORMULAS`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas
import scipy.special
from sklearn import decomposition, feature_selection, impute, preprocessing

from symprop.adapters.pipelines.arithmetic_steps import (
    Elementwise,
    Monomials,
    Projection,
    Rescaling,
)
from symprop.adapters.pipelines.basis import (
    Basis,
    Chain,
    Imputation,
    RawFeatures,
    Selection,
    SideBySide,
)
from symprop.adapters.pipelines.categories import Encoding, positions
from symprop.adapters.pipelines.fourier import FourierFeatures
from symprop.adapters.pipelines.layout import Column, Sample
from symprop.adapters.pipelines.splines import Splines
from symprop.arrays import Array
from symprop.core.formula.operation import NUMPY_NAMESPACE, OPERATIONS

ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)

_OTHER_UFUNCS = {
    np.fabs: "abs",
    np.negative: "negate",
    np.reciprocal: "reciprocal",
    np.square: "square",
    scipy.special.exp10: "exp10",
}


def behaves_as(step: Any, kind: type, method: str = "transform") -> bool:
    """Whether it is of this class, or of a subclass that leaves the method alone."""
    owners = (cls for cls in type(step).__mro__ if method in vars(cls))
    return isinstance(step, kind) and next(owners, None) in kind.__mro__


def formula_of(step: Any, sample: Sample) -> Basis | None:
    """The step as a basis, if its formula is known. `sample` is what it is given."""
    readers = (read for kind, read in FORMULAS.items() if behaves_as(step, kind))
    return next((read(step, sample) for read in readers), None)


def function_name(function: Any) -> str | None:
    """A ufunc's name in the table of operations."""
    if not isinstance(function, np.ufunc) or function.nin != 1:
        return None
    names = (name for name in OPERATIONS if NUMPY_NAMESPACE.get(name) is function)
    return next(names, _OTHER_UFUNCS.get(function))


def _floats(values: Any) -> Array | None:
    return None if values is None else np.array(values, dtype=np.float64)


def _scaler(step: Any, sample: Sample) -> Basis:
    """A standard, robust or max-abs one."""
    centre = step.mean_ if getattr(step, "with_mean", False) else getattr(step, "center_", None)
    limits = (-1.0, 1.0) if getattr(step, "clip", False) else None
    if sample.layout.container == "sparse" and step.scale_ is not None:
        return Rescaling(factor=_floats(1 / step.scale_), limits=limits)  # it rounds so there
    return Rescaling(_floats(centre), _floats(step.scale_), limits=limits)


def _min_max_scaler(step: Any, sample: Sample) -> Basis:
    low, high = map(float, step.feature_range)
    limits = (low, high) if step.clip else None
    return Rescaling(factor=_floats(step.scale_), offset=_floats(step.min_), limits=limits)


def _polynomial_features(step: Any, sample: Sample) -> Basis:
    features = np.arange(step.n_features_in_)
    return Monomials(tuple(tuple(np.repeat(features, row).tolist()) for row in step.powers_))


def _spline_transformer(step: Any, sample: Sample) -> Basis:
    kept, parts = slice(None) if step.include_bias else slice(-1), []
    zero_if_missing = getattr(step, "handle_missing", "error") == "zeros"
    for curve in step.bsplines_:
        shape = curve.t.astype(float), curve.c[:, kept].astype(float), int(curve.k)
        tails = _spline_tails(curve, step.extrapolation, kept)
        parts.append(Splines(*shape, step.extrapolation, tails, zero_if_missing))
    return _feature_by_feature(parts)


def _spline_tails(curve: Any, extrapolation: str, kept: slice) -> Array | None:
    if extrapolation not in ("constant", "linear"):
        return None
    linear = extrapolation == "linear"
    ends = curve.t[curve.k], curve.t[-curve.k - 1]
    tails = np.array([[curve(end), linear * curve(end, nu=1)] for end in ends])
    # scikit-learn extends only the outermost splines, though repeated knots let more reach an end.
    reach = curve.k + (linear and curve.k <= 1)
    tails[0, :, reach:] = 0
    tails[1, :, : max(tails.shape[2] - reach, 0)] = 0
    return tails[..., kept]


def _projection(step: Any, sample: Sample) -> Basis:
    axes = step.components_.T
    shift, spread = np.zeros(axes.shape[1]), np.ones(axes.shape[1])
    if hasattr(step, "mean_"):
        shift += (step.mean_[None] @ axes)[0]
    if getattr(step, "whiten", False):
        deviations = np.sqrt(step.explained_variance_)
        spread *= np.maximum(deviations, np.finfo(deviations.dtype).eps)
    return Projection(axes.astype(float), shift, spread)


def _function_transformer(step: Any, sample: Sample) -> Basis | None:
    if step.func is None:
        return RawFeatures()
    name = None if step.kw_args else function_name(step.func)
    return Elementwise(name) if name else None


def _selector(step: Any, sample: Sample) -> Basis:
    return Selection(tuple(step.get_support(indices=True).tolist()))


def _simple_imputer(step: Any, sample: Sample) -> Basis | None:
    if not pandas.isna(step.missing_values):
        return None
    kept = np.flatnonzero(~pandas.isna(step.statistics_)).tolist()
    fill = []
    for place in kept:
        value, labels = step.statistics_[place], sample.columns[place].labels
        if sample.columns[place].origin is None and not np.isnan(sample.matrix[:, place]).any():
            value, labels = np.nan, None  # a gap here means that a row left an earlier domain
        # A new label, such as "missing", takes the next position.
        fill.append(float(value) if labels is None else (*labels, value).index(value))
    flagged = step.indicator_.features_.tolist() if step.add_indicator else []
    return Imputation(Selection(tuple(kept)), np.array(fill, float), Selection(tuple(flagged)))


def _one_hot_encoder(step: Any, sample: Sample) -> Basis:
    parts = []
    for place, column in enumerate(sample.columns):
        known = step.categories_[place].tolist()
        rare = getattr(step, "infrequent_categories_", [None] * len(sample.columns))[place]
        is_rare = pandas.Index(known, dtype=object).isin([] if rare is None else rare.tolist())
        # The frequent categories keep their order, and the others share a last column.
        slots = np.where(is_rare, np.sum(~is_rare), np.cumsum(~is_rare) - 1)
        titles = [_title(label) for label, merged in zip(known, is_rare, strict=True) if not merged]
        titles += ["infrequent"] * bool(is_rare.any())
        if step.drop_idx_ is not None and step.drop_idx_[place] is not None:
            dropped = slots[step.drop_idx_[place]]
            slots = np.where(slots == dropped, -1, slots - (slots > dropped))
            del titles[dropped]
        keys = np.unique(sample.matrix[:, place])
        found = positions(column.decoded(keys), known)
        if pandas.isna(known[-1]):
            found[np.isnan(keys)] = len(known) - 1
        # A category that it never saw joins the rare ones, or else is all zeros.
        joins = is_rare.any() and step.handle_unknown in ("infrequent_if_exist", "warn")
        slots = np.append(slots, slots[is_rare][0] if joins else -1)
        found = np.nan_to_num(found, nan=len(known)).astype(int)
        labels = _labels(column, keys)
        parts.append(Encoding(keys, labels, slots[found], np.ones(len(keys)), tuple(titles)))
    return _feature_by_feature(parts)


def _ordinal_encoder(step: Any, sample: Sample) -> Basis:
    codes = Sample.of(step.transform(sample.data())).matrix
    parts = []
    for place, column in enumerate(sample.columns):
        keys, rows = np.unique(sample.matrix[:, place], return_index=True)
        slots = np.zeros(len(keys), dtype=int)
        parts.append(Encoding(keys, _labels(column, keys), slots, codes[rows, place], ("code",)))
    return _feature_by_feature(parts)


def _labels(column: Column, keys: Array) -> tuple[str, ...] | None:
    return None if column.labels is None else tuple(map(str, column.decoded(keys)))


def _title(label: Any) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _feature_by_feature(parts: Sequence[Basis]) -> Basis:
    if len(parts) == 1:
        return parts[0]
    return SideBySide(tuple(Chain((Selection((i,)), part)) for i, part in enumerate(parts)))


FORMULAS: dict[type, Callable[[Any, Sample], Basis | None]] = {
    preprocessing.StandardScaler: _scaler,
    preprocessing.RobustScaler: _scaler,
    preprocessing.MaxAbsScaler: _scaler,
    preprocessing.MinMaxScaler: _min_max_scaler,
    preprocessing.PolynomialFeatures: _polynomial_features,
    preprocessing.SplineTransformer: _spline_transformer,
    preprocessing.FunctionTransformer: _function_transformer,
    preprocessing.OneHotEncoder: _one_hot_encoder,
    preprocessing.OrdinalEncoder: _ordinal_encoder,
    decomposition.PCA: _projection,
    decomposition.TruncatedSVD: _projection,
    feature_selection.SelectorMixin: _selector,
    impute.SimpleImputer: _simple_imputer,
    FourierFeatures: lambda step, sample: step.basis_,
}

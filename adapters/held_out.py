"""Any regressor, with the errors that it makes on rows that it never saw."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from symprop.adapters.pipelines.basis import Basis, as_matrix
from symprop.adapters.pipelines.layout import Layout
from symprop.adapters.pipelines.pipeline import Unwrapped
from symprop.adapters.predictor import Prediction, Predictor
from symprop.adapters.request import Request
from symprop.adapters.training import Training
from symprop.adapters.trend import Stepped
from symprop.arrays import Array, blocks
from symprop.core.noise import Field, FieldAt
from symprop.core.routines import Call, Routine
from symprop.core.source import Source
from symprop.core.terms import Constant, Term
from symprop.errors import FitWarning, SympropError, warn
from symprop.fitting.summary import Summary, by_output
from symprop.joint.lineage import row_hashes
from symprop.joint.roots import matrix_power, whitening

# With fewer, not one error is expected outside a 95% interval.
FEWEST_ROWS = 20
_FEWEST_GROUPS = 5
_ROWS_AT_ONCE = 100_000
# The estimator's training error over its copies' held-out error. Random starts vary it a little.
_DOUBTFUL_RATIO, _REFUSED_RATIO = 1.25, 2
_NOTE = (
    "Held-out errors cannot tell epistemic from aleatoric: the 'fit' line is only the model's "
    "overall bias, and the 'scatter' line holds the rest of the model's error as well as the noise."
)
_LIMITS = (
    "Every row gets the same uncertainty, which holds on average over rows like the held-out ones. "
    "Similar rows share more error than the overall bias, so their mean is less certain than shown."
)


def on_holdout(parts: Unwrapped, training: Training, X: Array, Y: Array) -> HeldOut:
    if len(X) < FEWEST_ROWS:
        raise SympropError(
            f"The holdout has {len(X)} rows, too few to measure the errors. Give at least "
            f"{FEWEST_ROWS}, or use cv=5, which measures them on all the training rows."
        )
    seen = row_hashes(np.hstack([training.X, training.Y]))
    repeats = int(np.isin(row_hashes(np.hstack([X, Y])), seen).sum())
    # Coarse data repeats itself by chance, about as often as it does within the training rows.
    chance = _repeated_share(seen)
    if repeats > 2 + len(X) * min(3 * chance, (1 + chance) / 2):
        raise SympropError(
            f"{repeats} of the holdout's {len(X)} rows are also training rows, so its errors are "
            "too small. Pass as X and y the rows of the training alone, and as holdout rows that "
            "the estimator never saw; or use cv=5."
        )
    regressor = Regressor.of(parts, training)
    residuals = Y - regressor.values(X)
    _require_finite(residuals, "holdout")
    return _predictor(regressor, residuals, np.arange(len(X)), f"a holdout of {len(X)} rows")


def cross_validated(request: Request, parts: Unwrapped, training: Training) -> HeldOut:
    residuals = np.full(training.Y.shape, np.nan)
    splits = folds(request)
    for train, test in splits:
        # A row that several splits test counts once.
        if (test := test[np.isnan(residuals[test, 0])]).size:
            with np.errstate(all="ignore"):
                predicted = parts.link.forward(_refit_and_predict(request, train, test))
            residuals[test] = training.Y[test] - predicted
            _require_finite(residuals[test], "folds")
    tested = np.isfinite(residuals[:, 0])
    groups = request.groups if isinstance(request.groups, np.ndarray) else np.arange(len(tested))
    if tested.sum() < FEWEST_ROWS or len(np.unique(groups[tested])) < _FEWEST_GROUPS:
        raise SympropError(
            f"cv tests {tested.sum()} rows of {len(np.unique(groups[tested]))} specimens, too few "
            f"to measure the errors. It takes {FEWEST_ROWS} rows of {_FEWEST_GROUPS} specimens. "
            "Add data, or use a linear model."
        )
    if request.groups is None and (share := _repeated_share(row_hashes(training.X))) > 0.25:
        warn(
            FitWarning,
            f"{share:.0%} of the training rows have the same features as another. If they are "
            "replicates of one specimen, the errors of cv are too small: pass groups=<a label "
            "for each row>. If they are separate specimens, pass groups=False.",
        )
    regressor = Regressor.of(parts, training)
    _check_like_its_copies(regressor, training.X[tested], training.Y[tested], residuals[tested])
    return _predictor(regressor, residuals, groups, f"cross-validation on {len(splits)} splits")


def _check_like_its_copies(regressor: Regressor, X: Array, Y: Array, held_out: Array) -> None:
    """It should fit rows that it saw at least as well as its copies fit rows that they did not."""
    own = np.linalg.norm(Y - regressor.values(X), axis=0)
    rounding = 1e-6 * np.linalg.norm(Y, axis=0) + 1e-300
    ratio = float((own / (np.linalg.norm(held_out, axis=0) + rounding)).max())
    finding = (
        f"The {type(regressor.estimator).__name__} misses the rows of X and y by {ratio:.2g} times "
        "as much as its copies do in cv, so their errors are not its own. Pass the X and y of its "
        "training, scaled or transformed as they were then. If you did, its fit went badly: fit it "
        "again, or pass holdout=(X, y)."
    )
    if ratio > _REFUSED_RATIO:
        raise SympropError(finding)
    if ratio > _DOUBTFUL_RATIO:
        warn(FitWarning, finding)


def folds(request: Request) -> list[tuple[Array, Array]]:
    cv, rows = request.cv, np.arange(len(request.Y))
    groups = request.groups if isinstance(request.groups, np.ndarray) else None
    try:
        if isinstance(cv, numbers.Integral):
            # Shuffled, since tables are often sorted; by a fixed seed, so that runs repeat.
            cv = (KFold if groups is None else GroupKFold)(int(cv), shuffle=True, random_state=0)
        splits = [(rows[a], rows[b]) for a, b in check_cv(cv).split(request.X, request.y, groups)]
    except (ValueError, TypeError, IndexError) as error:
        raise SympropError(
            f"cv={request.cv!r:.60} cannot split these rows ({error}). Give a number of folds, "
            "a splitter, or pairs of training and test positions."
        ) from None
    labels = rows if groups is None else groups
    if any(np.isin(labels[test], labels[train]).any() for train, test in splits):
        raise SympropError(
            f"cv={request.cv!r:.60} tests {'rows' if groups is None else 'groups'} that it also "
            "trains on. Give a number of folds, or a splitter such as GroupKFold."
        )
    return splits


def _refit_and_predict(request: Request, train: Array, test: Array) -> Array:
    estimator, X = request.estimator, request.X
    if not hasattr(estimator, "get_params") or _is_frozen(estimator):
        raise SympropError(
            f"cv refits copies of the estimator, which this {type(estimator).__name__} does not "
            "allow. Pass holdout=(X, y) instead."
        )
    X = X.tocsr() if hasattr(X, "tocsr") else X
    weights = {} if request.weights is None else {_weight_key(estimator): request.weights[train]}
    try:
        refit = clone(estimator).fit(_safe_indexing(X, train), request.y[train], **weights)
        return _table(refit.predict(_safe_indexing(X, test)))
    except (ValueError, TypeError) as error:
        raise SympropError(
            f"A copy of the {type(estimator).__name__} failed on a fold of cv: {error} Use more "
            "folds, or pass holdout=(X, y) instead."
        ) from error


def _is_frozen(estimator: Any) -> bool:
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    return clone(last) is last


def _weight_key(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_key(last)}"
    if isinstance(estimator, TransformedTargetRegressor):
        return _weight_key(estimator.regressor_)
    best = getattr(estimator, "best_estimator_", None)
    return "sample_weight" if best is None else _weight_key(best)


def _table(values: Any) -> Array:
    return np.asarray(values, dtype=float).reshape(len(values), -1)


def _repeated_share(hashes: Array) -> float:
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts[counts > 1].sum() / len(hashes))


def _require_finite(residuals: Array, where: str) -> None:
    if bad := int((~np.isfinite(residuals).all(axis=1)).sum()):
        raise SympropError(
            f"The estimator has no prediction for {bad} rows of the {where}. Drop the rows with "
            "missing features, or put an imputer in the pipeline."
        )


def _predictor(regressor: Regressor, residuals: Array, groups: Array, method: str) -> HeldOut:
    """The mean squared error, of which the bias and its uncertainty are shared by all rows."""
    tested = np.isfinite(residuals[:, 0])
    errors, (_, specimens) = residuals[tested], np.unique(groups[tested], return_inverse=True)
    count, bias = specimens.max() + 1, errors.mean(axis=0)
    sums = np.zeros((count, errors.shape[1]))
    np.add.at(sums, specimens, errors - bias)
    # The second part is the variance of a mean over clusters.
    shared = np.vstack([bias, sums / len(errors) * np.sqrt(count / (count - 1))])
    root, inverse = whitening(errors.T / np.sqrt(len(errors)))
    shares, directions = np.linalg.eigh(inverse @ shared.T @ shared @ inverse.T)
    share = (directions * shares.clip(0, 1)) @ directions.T
    scatter = root @ matrix_power(np.eye(len(root)) - share, 0.5)
    offset = Offset(root @ matrix_power(share, 0.5))
    return HeldOut(regressor, method, offset, scatter, residuals, scatter @ scatter.T, float(count))


@dataclass(frozen=True, eq=False)
class Regressor:
    """A copy of the last step behind its pipeline. Unlike other predictors, it is no plain data."""

    estimator: Any
    basis: Basis
    layout: Layout | None
    output_count: int
    feature_std: Array

    @classmethod
    def of(cls, parts: Unwrapped, training: Training) -> Regressor:
        count, spread = len(training.outputs), training.feature_std
        regressor = cls(copy.deepcopy(parts.last_step), parts.basis, parts.layout, count, spread)
        regressor.values(training.X[:1])
        return regressor

    def values(self, features: Array) -> Array:
        values = np.full((len(features), self.output_count), np.nan)
        for rows in blocks(len(features), _ROWS_AT_ONCE):
            design = self.basis.transform(features[rows])
            # A gap in the features is the estimator's business, but not a step that has no value.
            usable = np.isfinite(design).all(axis=1) | np.isnan(features[rows]).any(axis=1)
            if usable.any():
                values[rows][usable] = self._predict(design[usable])
        return values

    def _predict(self, design: Array) -> Array:
        kind = type(self.estimator).__name__
        try:
            data = self.layout.restore(design) if self.layout else design
            predicted = _table(self.estimator.predict(data))
        except (ValueError, TypeError) as error:
            raise SympropError(
                f"The {kind} cannot predict these rows: {error} Give it features like those of "
                "its training."
            ) from error
        if predicted.shape[1] != self.output_count:
            raise SympropError(
                f"The {kind} predicts {predicted.shape[1]} outputs, but y has "
                f"{self.output_count}. Pass the y of its training."
            )
        return predicted

    @property
    def is_smooth(self) -> bool:
        """Only what is known to be. A trend serves for the rest, whatever steps it may have."""
        family = type(self.estimator).__module__.split(".")
        smooth = ("linear_model", "svm", "kernel_ridge", "gaussian_process", "cross_decomposition")
        return family[0] == "sklearn" and family[1] in smooth


class _Smooth(Routine):
    def __init__(self, regressor: Regressor) -> None:
        self.regressor, self.output_count = regressor, regressor.output_count

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return list(self.regressor.values(as_matrix(columns)).T)


class _Stepped(Stepped, _Smooth):
    def __init__(self, regressor: Regressor) -> None:
        super().__init__(regressor)
        self.value_count, self.feature_std = regressor.output_count, regressor.feature_std

    def values(self, features: Array) -> Array:
        return self.regressor.values(features)


@dataclass(frozen=True, eq=False)
class Offset(Field):
    """One error for all rows."""

    factor: Array

    def __post_init__(self) -> None:
        vars(self).update(output_count=len(self.factor), rank=len(self.factor))

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.factor[None]


@dataclass(frozen=True, eq=False)
class HeldOut(Predictor):
    regressor: Regressor
    method: str
    bias: Offset
    scatter: Array
    residuals: Array
    mean_scatter: Array
    dof: float

    scatter_holds_model_error = True
    budget_note = _NOTE

    unstorable = (
        "an estimator with holdout or cv, whose predictions only scikit-learn can compute",
        "Use a linear model, a forest or a Gaussian process, without holdout and cv.",
    )

    def takes(self) -> tuple[Basis, int]:
        return self.regressor.basis, len(self.regressor.layout.columns)

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        routine = (_Smooth if self.regressor.is_smooth else _Stepped)(self.regressor)
        call = Call(routine, features, node)
        values: list[Term] = list(call.outputs)
        if isinstance(routine, Stepped):
            for output, residual in enumerate(routine.residuals(call, fit)):
                values[output] += residual
        bias = FieldAt(fit, self.bias, (), [Constant(entry) for entry in self.bias.factor.flat])
        return Prediction(values, bias.errors, [list(map(Constant, row)) for row in self.scatter])

    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary:
        errors = self.residuals[np.isfinite(self.residuals[:, 0])]
        figures = {"held-out rows": float(len(errors)), "degrees of freedom": self.dof}
        rms, mean = np.sqrt(np.mean(errors**2, axis=0)), errors.mean(axis=0)
        figures |= by_output(outputs, {"held-out RMS error": rms, "held-out mean error": mean})
        title = f"{type(self.regressor.estimator).__name__}, with errors from {self.method}"
        return Summary(title, [], figures, [_NOTE, _LIMITS], level=level)

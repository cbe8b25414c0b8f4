"""From one estimator to its family's predictor, and on to its sources."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from symprop.adapters.families import family_of
from symprop.adapters.label_errors import doubt_of_no_scatter, mean_label_covariance, shrinkage
from symprop.adapters.lineage import EstimatorLineage
from symprop.adapters.node import Adapted, Naming
from symprop.adapters.pipelines.categories import encode
from symprop.adapters.pipelines.layout import Sample
from symprop.adapters.pipelines.pipeline import Unwrapped, unwrap
from symprop.adapters.predictor import Predictor
from symprop.adapters.request import Request
from symprop.adapters.training import Training
from symprop.arrays import Array, index_of
from symprop.core.source import ALEATORIC, Source, new_identity
from symprop.errors import SympropError
from symprop.fitting.fitted import Fit
from symprop.fitting.ranges import Ranges
from symprop.joint.lineage import label_hashes


class Fitted(NamedTuple):
    predictor: Predictor
    parts: Unwrapped
    training: Training
    # The features of the rows that the predictor's residuals belong to.
    measured_at: Array


def unwrapped(request: Request) -> Unwrapped:
    return unwrap(request.estimator, request.X, request.y, held_out=request.is_held_out)


def single(request: Request) -> Fit:
    """The fit of one estimator, whatever its number of outputs."""
    parts = unwrapped(request)
    if _holds_a_fit(parts) and not request.is_held_out:
        from symprop.adapters.formula_fit import handed_back

        return handed_back(request, parts, _encoded(request.X, parts, request.features))
    adapted = assemble(request, fitted(request, parts))
    return Fit._of(adapted.nodes(), adapted)


def _holds_a_fit(parts: Unwrapped) -> bool:
    return isinstance(getattr(parts.last_step, "fit_", None), Fit)


def fitted(request: Request, parts: Unwrapped) -> Fitted:
    X = _encoded(request.X, parts, request.features)
    Y = _on_last_scale(request.Y, parts, "y")
    training = Training(
        request.features,
        request.outputs,
        request.X,
        X,
        Y,
        parts.categories,
        request.weights,
        request.variance,
    )
    if request.is_held_out:
        from symprop.adapters import held_out

        if request.holdout is None:
            return Fitted(held_out.cross_validated(request, parts, training), parts, training, X)
        held = _encoded(request.holdout[0], parts, request.features)
        observed = _on_last_scale(request.holdout[1], parts, "The holdout's y")
        return Fitted(held_out.on_holdout(parts, training, held, observed), parts, training, held)
    if family := family_of(parts.last_step):
        _require_complete(parts, training)
        return Fitted(family.adapt(parts.last_step, parts.basis, training), parts, training, X)
    lack = (
        "no joint errors with other models" if _holds_a_fit(parts) else "no uncertainty of its own"
    )
    raise SympropError(
        f"{type(parts.last_step).__name__} has {lack}. Pass holdout=(X, y), "
        "with rows that it never saw, or cv=5 to measure its errors by refitting copies of it "
        "(with groups= if several rows come from one specimen). Either needs 20 rows or more."
    )


def _encoded(X: Any, parts: Unwrapped, features: tuple[str, ...]) -> Array:
    sample = Sample.of(X)
    matrix = np.array(sample.matrix, dtype=float)
    for place, (column, name) in enumerate(zip(sample.columns, features, strict=True)):
        if place in parts.categories:
            values = column.decoded(matrix[:, place]).astype(object)
            matrix[:, place] = encode(values, parts.categories[place], name)
        elif column.labels is not None:
            raise SympropError(
                f"{name!r} holds {column.labels[0]!r:.60}, but held numbers in the training. "
                "Convert it to numbers."
            )
    return matrix


def _on_last_scale(Y: Array, parts: Unwrapped, what: str) -> Array:
    with np.errstate(all="ignore"):
        transformed = parts.link.forward(Y)
    if (bad := np.flatnonzero(~np.isfinite(transformed).all(axis=1))).size:
        raise SympropError(
            f"{what} is {Y[bad[0]].tolist()} in row {bad[0]}, where the estimator's transformation "
            "of the target has no value. Drop such rows."
        )
    return transformed


def _require_complete(parts: Unwrapped, training: Training) -> None:
    """Gaps are fine if the pipeline fills them."""
    gaps = ~np.isfinite(training.X)
    rows = np.flatnonzero(gaps.any(axis=1))
    if rows.size:
        with np.errstate(all="ignore"):
            rows = rows[~np.isfinite(parts.basis.transform(training.X[rows])).all(axis=1)]
    if rows.size:
        raise SympropError(
            f"X is missing or infinite in {rows.size} of {len(gaps)} rows, first for "
            f"{training.features[np.argmax(gaps[rows[0]])]!r} in row {rows[0]}. Pass the rows of "
            "the training. If it had gaps, put an imputer in the pipeline, or pass holdout or cv."
        )


def label_covariance(request: Request, found: Fitted) -> Array | None:
    if request.y_cov is None:
        return None
    weights = None if request.is_held_out else request.weights
    return mean_label_covariance(request.y_cov, request.Y, found.parts.link, weights)


def assemble(request: Request, found: Fitted, scatter_residuals: Array | None = None) -> Adapted:
    predictor, parts, training, measured_at = found
    is_known = bool(np.isfinite(predictor.mean_scatter).all())
    labels = label_covariance(request, found) if is_known else None
    shrink = None if labels is None else shrinkage(predictor.mean_scatter, labels)
    if scatter_residuals is None:
        scatter_residuals = (
            predictor.residuals if shrink is None else predictor.residuals @ shrink.T
        )
    identity = new_identity()
    lineage = EstimatorLineage(
        identity,
        measured_at,
        None if request.has_default_features else request.features,
        label_hashes(index_of(request.X if request.holdout is None else request.holdout[0])),
        predictor.residuals,
        None if request.is_held_out else request.weights,
        hashlib.sha256(np.ascontiguousarray(training.X).data).hexdigest(),
        predictor.exact_in_training_rows,
        predictor,
        scatter_residuals,
        shrink,
    )
    shared: dict[str, Any] = {
        "dof": predictor.dof or np.inf,  # with none, the errors themselves are infinite
        "title": request.name,
        "variance_estimate": identity,
        "lineage": lineage if is_known and request.joint else None,
    }
    report, doubts = _label_notes(request.outputs, predictor.mean_scatter, shrink)
    outputs = request.outputs
    return Adapted(
        predictor,
        request.features,
        outputs,
        Source(identity, outputs, role="fit", learning_rate=predictor.learning_rate, **shared),
        Source(
            new_identity(),
            outputs,
            ALEATORIC,
            role="scatter",
            laws=predictor.scatter_laws,
            holds_model_error=predictor.scatter_holds_model_error,
            note=" ".join(filter(None, [predictor.budget_note, *doubts])),
            **shared,
        ),
        Ranges.of(training.X, parts.categories),
        parts.link,
        parts.categories,
        (*parts.basis.notes, *parts.link.notes, *report, *doubts),
        shrink,
        Naming(request.features if request.has_default_features else (), request.call),
    )


def _label_notes(
    outputs: tuple[str, ...], scatter: Array, shrink: Array | None
) -> tuple[list[str], list[str]]:
    """What `y_cov` did, and what to doubt about it."""
    if shrink is None:
        return [], []
    left = (shrink @ scatter @ shrink.T).diagonal() / np.maximum(scatter.diagonal(), 1e-300)
    shares = ", ".join(f"{1 - x:.0%} for {name}" for name, x in zip(outputs, left, strict=True))
    report = (
        f"y_cov takes the labels' own error out of the scatter's variance: {shares}. Predictions "
        "are for true values, not for new labels."
    )
    return [report], [
        doubt_of_no_scatter(n) for n, x in zip(outputs, left, strict=True) if x < 1e-12
    ]

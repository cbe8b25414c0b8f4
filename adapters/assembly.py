"""From one estimator to its family's predictor, and on to its sources."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symprop.adapters import measuring
from symprop.adapters.families import family_of
from symprop.adapters.held_out import one_variance
from symprop.adapters.label_errors import LabelErrors, doubt_of_no_scatter, shrinkage
from symprop.adapters.lineage import EstimatorLineage
from symprop.adapters.long_tables import warn_of_long_table
from symprop.adapters.node import Adapted
from symprop.adapters.novelty import Neighbourhood
from symprop.adapters.pipelines.categories import encode
from symprop.adapters.pipelines.layout import Sample
from symprop.adapters.pipelines.link import Link
from symprop.adapters.pipelines.pipeline import Unwrapped, overrides_predict, unwrap
from symprop.adapters.predictor import Predictor
from symprop.adapters.reference.calibration import fit_reference
from symprop.adapters.reference.predictor import Referenced
from symprop.adapters.regressors.readers import title_of
from symprop.adapters.regressors.regressor import Regressor
from symprop.adapters.request import Request
from symprop.adapters.training import Training
from symprop.adapters.varying import with_scatter_model
from symprop.arrays import Array, index_of
from symprop.core.source import ALEATORIC, Source, new_identity
from symprop.errors import SympropError, collected_warnings, reissue
from symprop.fitting.fitted import Fit
from symprop.fitting.node import Naming
from symprop.joint.lineage import label_hashes


class Fitted(NamedTuple):
    predictor: Predictor
    parts: Unwrapped
    training: Training
    # The features of the rows that the predictor's residuals belong to, and their pandas index.
    measured_at: Array
    index: Any
    # The part of the predictor's scatter that is the labels' own error.
    label_share: Array | None


def unwrapped(request: Request) -> Unwrapped:
    # A step that learns from the targets misleads only a family's own method, if that is forced.
    is_honest = request.is_held_out or request.variance in (None, "reference")
    return unwrap(request.estimator, request.X, request.y, is_honest)


def single(request: Request) -> Fit:
    """The fit of one estimator, whatever its number of outputs."""
    parts = unwrapped(request)
    if _holds_a_fit(parts) and _may_use_own_method(request, parts):
        from symprop.adapters.formula_fit import handed_back

        return handed_back(request, parts, _encoded(request.X, parts, request.features))
    adapted = assemble(request, fitted(request, parts))
    return Fit._of(adapted.nodes(), adapted)


def _may_use_own_method(request: Request, parts: Unwrapped) -> bool:
    if request.variance is None and parts.encodes_targets:
        return False
    return not request.is_held_out and request.variance != "reference"


def _holds_a_fit(parts: Unwrapped) -> bool:
    step = parts.last_step
    return isinstance(getattr(step, "fit_", None), Fit) and not overrides_predict(step)


def fitted(request: Request, parts: Unwrapped) -> Fitted:
    """Choose the method for the estimator's errors, and apply it."""
    labels = None
    if request.y_cov is not None:
        labels = LabelErrors.of(request.y_cov, request.Y, parts.link, request.weights)
    training = Training(
        request.features,
        request.outputs,
        request.X,
        _encoded(request.X, parts, request.features),
        _on_last_scale(request.Y, parts, "y"),
        parts.categories,
        request.weights,
        request.variance,
        request.scatter,
        request.groups if isinstance(request.groups, np.ndarray) else None,
        labels,
        parts.ignored,
    )
    measured, index = training, index_of(request.X)
    with collected_warnings() as cautions:
        predictor = _by_own_method(request, parts, training)
        if predictor is None:
            predictor, measured = _by_general_method(request, parts, training)
    reissue(cautions)
    if measured.X is not training.X:
        index = index_of(measured.raw_X)
    # Linear models and Gaussian processes state their own assumptions about the rows.
    is_flexible = isinstance(predictor, Referenced) or not predictor.widens_far_away
    if is_flexible and request.groups is None and request.holdout is None and not cautions:
        warn_of_long_table(training)
    share = None
    if labels and np.isfinite(predictor.mean_scatter).all():
        predictor, share = predictor.with_label_errors(measured)
    if not isinstance(predictor, Referenced) and (request.scatter or not request.is_held_out):
        predictor = with_scatter_model(predictor, measured)
    return Fitted(predictor, parts, training, measured.X, index, share)


def _by_own_method(request: Request, parts: Unwrapped, training: Training) -> Predictor | None:
    """None if the estimator has no method of its own, or one that does not suit this case."""
    family = family_of(parts.last_step)
    if not family or not _may_use_own_method(request, parts):
        return None
    may_defer = request.variance is None
    if (rows := _rows_with_unfilled_gaps(parts, training)).size:
        if may_defer and parts.lenient_basis.gap_features:
            return None
        feature = training.features[np.argmin(np.isfinite(training.X[rows[0]]))]
        raise SympropError(
            f"X is missing or infinite in {rows.size} of {len(training.X)} rows, first for "
            f"{feature!r} in row {rows[0]}. Pass the rows of the training. If it had gaps, put an "
            'imputer in the pipeline, or pass variance="reference".'
        )
    try:
        predictor = family.adapt(parts.last_step, parts.basis, training)
    except SympropError:
        if may_defer and parts.is_inexact:  # its training cannot be retraced
            return None
        raise
    if predictor and training.groups is not None:
        raise SympropError(
            f"For a {type(parts.last_step).__name__}, groups applies only with cv or with "
            'variance="reference". Add one of them, or leave groups out. To share scatter '
            "between new rows, "
            "pass groups to propagate."
        )
    return predictor


def _by_general_method(
    request: Request, parts: Unwrapped, training: Training
) -> tuple[Predictor, Training]:
    """The reference method or one variance, and the rows that its residuals belong to."""
    has_method = family_of(parts.last_step) or _holds_a_fit(parts)
    method = request.variance or ("marginal" if has_method and request.is_held_out else "reference")
    if method != "reference" and not (method == "marginal" and request.is_held_out):
        raise SympropError(
            f"variance={method!r:.60} does not apply "
            + ("with holdout or cv" if request.is_held_out else f"to a {title_of(parts.last_step)}")
            + '. Use "reference", or "marginal" with holdout or cv.'
        )
    if method == "marginal" and request.holdout and training.groups is not None:
        raise SympropError(
            'groups applies only with cv or with variance="reference", since one variance comes '
            "from the holdout alone. Leave groups out."
        )
    regressor = Regressor.of(parts, training)
    residuals = holdout = None
    if request.cv is not None:
        residuals = measuring.out_of_fold(request, regressor, parts.link, training)
    else:
        measuring.require_scale(regressor, training, request.is_held_out)
    if request.holdout:
        X = _encoded(request.holdout[0], parts, request.features)
        holdout = X, _on_last_scale(request.holdout[1], parts, "The holdout's y")
        held = measuring.on_holdout(regressor, training, *holdout)
    if method == "reference":
        return fit_reference(regressor, training, residuals, holdout), training
    # One variance for all rows takes no account of weights.
    measured = replace(training, sample_weight=None)
    if request.y_cov is not None:
        # A holdout's labels are taken to be as noisy as the average training label.
        each = LabelErrors.of(request.y_cov, request.Y, parts.link, None).each
        each = np.broadcast_to(each.mean(axis=0), each.shape) if holdout else each
        measured = replace(measured, labels=LabelErrors.of(each, training.Y, Link(), None))
    if request.holdout and holdout:
        measured = replace(
            measured, raw_X=request.holdout[0], X=holdout[0], Y=holdout[1], groups=None
        )
        residuals, source = held, f"a holdout of {len(held)} rows"
    else:
        source = f"cross-validation on {len(request.cv)} splits"
    assert residuals is not None
    specimens = np.arange(len(residuals)) if measured.groups is None else measured.groups
    return one_variance(regressor, residuals, specimens, source), measured


def _encoded(X: Any, parts: Unwrapped, features: tuple[str, ...]) -> Array:
    sample = Sample.of(X)
    matrix = np.array(sample.matrix, dtype=float)
    for place, (column, name) in enumerate(zip(sample.columns, features, strict=True)):
        if place in parts.categories:
            values = column.decoded(matrix[:, place]).astype(object)
            matrix[:, place] = encode(values, parts.categories[place], name)[0]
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


def _rows_with_unfilled_gaps(parts: Unwrapped, training: Training) -> Array:
    rows = np.flatnonzero(~np.isfinite(training.X).all(axis=1))
    if rows.size:
        with np.errstate(all="ignore"):
            rows = rows[~np.isfinite(parts.basis.transform(training.X[rows])).all(axis=1)]
    return rows


def assemble(request: Request, found: Fitted, scatter_residuals: Array | None = None) -> Adapted:
    predictor, parts, training, measured_at, index, labels = found
    is_known = bool(np.isfinite(predictor.mean_scatter).all())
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
        label_hashes(index),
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
        Neighbourhood.around(training, predictor.widens_far_away),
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

"""From one estimator to its family's predictor, and on to its sources."""

import hashlib
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symprop.adapters.details import AdaptedEstimator, EstimatorDetails
from symprop.adapters.errors import measuring
from symprop.adapters.errors.held_out import one_variance
from symprop.adapters.errors.label_errors import LabelErrors, doubt_of_labels, shrinkage
from symprop.adapters.errors.own_spread import has_spread, with_own_spread
from symprop.adapters.errors.scatter_model import ScatterModel
from symprop.adapters.estimator_mean import EstimatorMean, EstimatorRows
from symprop.adapters.families import family_of, is_for_amounts
from symprop.adapters.linear.fit import with_own_values
from symprop.adapters.linear.remedies import takes_remedies
from symprop.adapters.means.regressor import Regressor
from symprop.adapters.pipelines.basis import without_codes
from symprop.adapters.pipelines.categories import encode
from symprop.adapters.pipelines.layout import Sample
from symprop.adapters.pipelines.link import Link
from symprop.adapters.pipelines.pipeline import Unwrapped, overrides_predict, unwrap
from symprop.adapters.predictor import Predictor, Training
from symprop.adapters.reference.calibration import expected_errors, fit_reference
from symprop.adapters.request import Request
from symprop.arrays import Array, index_of
from symprop.core.source import Source, new_identity
from symprop.errors import SympropError
from symprop.fitted.fit import Fit
from symprop.fitted.model import FittedModel, Naming
from symprop.fitted.neighbours import Neighbours
from symprop.fitted.support import Ranges, Support
from symprop.joint.training_rows import label_hashes


class Measured(NamedTuple):
    scatter: ScatterModel
    parts: Unwrapped
    training: Training
    # The rows that the predictor's residuals belong to.
    rows: Training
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
    return fit_of((assemble(request, measured(request, parts)),))


def fit_of(members: tuple[AdaptedEstimator, ...], is_by_output: bool = False) -> Fit:
    nodes = {name: node for member in members for name, node in member.model.nodes().items()}
    return Fit._of(nodes, EstimatorDetails(members, is_by_output))


def _may_use_own_method(request: Request, parts: Unwrapped) -> bool:
    if request.variance is None and parts.encodes_targets:
        return False
    return not request.is_held_out and request.variance != "reference"


def _holds_a_fit(parts: Unwrapped) -> bool:
    step = parts.last_step
    return isinstance(getattr(step, "fit_", None), Fit) and not overrides_predict(step)


def measured(request: Request, parts: Unwrapped) -> Measured:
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
        request.groups,
        labels,
        parts.ignored,
        request.levels,
    )
    rows, unit_weight, share = training, 1.0, None
    if (predictor := _by_own_method(request, parts, training)) is None:
        if request.weights is not None:  # the reference is tuned for weights near 1
            unit_weight = float(request.weights[request.weights > 0].mean())
            rows = training.at_weight(unit_weight)
        predictor, rows = _by_general_method(request, parts, rows)
    if labels and np.isfinite(predictor.mean_scatter).all():
        predictor, share = predictor.with_label_errors(rows)
    scatter = ScatterModel.of(predictor, rows, request.is_held_out)
    size = replace(scatter.size, unit_weight=1.0 if rows.sample_weight is None else unit_weight)
    predictor = with_own_values(scatter.predictor, parts.last_step)
    return Measured(replace(scatter, predictor=predictor, size=size), parts, training, rows, share)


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
        predictor: Predictor | None = family.adapt(parts.last_step, parts.basis, training)
    except SympropError:
        if may_defer and parts.is_inexact:  # its training cannot be retraced
            return None
        raise
    if predictor and training.groups is not None and not takes_remedies(predictor):
        if may_defer:
            return None
        raise SympropError(
            f"variance={request.variance!r} takes no account of groups. Leave one of them out."
        )
    return predictor


def _by_general_method(
    request: Request, parts: Unwrapped, training: Training
) -> tuple[Predictor, Training]:
    """The reference method or one variance, and the rows that its residuals belong to."""
    regressor, members = Regressor.of(parts, training), parts.last_step
    is_shaped = not request.variance and has_spread(members, training.X)
    has_method = family_of(parts.last_step) or _holds_a_fit(parts) or request.is_pretrained
    is_even = is_shaped or (has_method and request.is_held_out)
    method = request.variance or ("marginal" if is_even else "reference")
    _require_applicable(request, method, regressor.title)
    residuals = holdout = refit = None
    if request.cv is not None:
        residuals = measuring.out_of_fold(request, regressor, parts.link, training)
    else:
        measuring.require_scale(regressor, training, request.is_held_out)
    if request.holdout:
        X = _encoded(request.holdout[0], parts, request.features)
        holdout = X, _on_last_scale(request.holdout[1], parts, "The holdout's y")
        seen = None if request.is_pretrained else training
        held = measuring.on_holdout(regressor, seen, *holdout)
    if method == "reference":
        if not request.is_held_out and measuring.is_cheap_to_refit(parts, training):
            refit = partial(measuring.out_of_fold_unasked, request, regressor, parts.link, training)
        return fit_reference(regressor, training, residuals, holdout, refit), training
    rows = replace(training, sample_weight=None)  # one variance takes no account of weights
    if request.y_cov is not None:
        # A holdout's labels are taken to be as noisy as the average training label.
        each = LabelErrors.of(request.y_cov, request.Y, parts.link, None).each
        each = np.broadcast_to(each.mean(axis=0), each.shape) if holdout else each
        rows = replace(rows, labels=LabelErrors.of(each, training.Y, Link(), None))
    if request.holdout and holdout:
        rows = replace(rows, raw_X=request.holdout[0], X=holdout[0], Y=holdout[1])
        residuals, source = held, f"a holdout of {len(held)} rows"
    elif residuals is None:
        residuals, source = expected_errors(regressor, training), "a reference process"
    else:
        source = f"cross-validation on {len(request.cv)} splits"
    even = one_variance(regressor, residuals, rows.specimens, source)
    return with_own_spread(even, members, rows.X) if is_shaped else even, rows


def _require_applicable(request: Request, method: str, title: str) -> None:
    allowed = (None, "reference", "marginal") if request.is_held_out else (None, "reference")
    if request.variance not in allowed:
        where = "with holdout or cv" if request.is_held_out else f"to a {title}"
        raise SympropError(
            f'variance={method!r:.60} does not apply {where}. Use "reference", or "marginal" with '
            "holdout or cv."
        )
    has_unused_groups = request.groups is not None and not request.is_pretrained
    if method == "marginal" and request.holdout and has_unused_groups:
        raise SympropError(
            'groups applies only with cv or with variance="reference", since one variance comes '
            "from the holdout alone. Leave groups out."
        )


def _encoded(X: Any, parts: Unwrapped, features: tuple[str, ...]) -> Array:
    sample = Sample.of(X)
    matrix = without_codes(np.array(sample.matrix, dtype=float), parts.lenient_basis.gap_codes)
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


def assemble(
    request: Request, found: Measured, scatter_residuals: Array | None = None
) -> AdaptedEstimator:
    scatter_model, parts, training, rows, labels = found
    predictor, outputs = scatter_model.predictor, request.outputs
    is_known = bool(np.isfinite(predictor.mean_scatter).all())
    # Where a likelihood has parted the two, a poor label may have swollen both.
    dof = predictor.dof if rows.labels and labels is rows.labels.typical else np.inf
    shrink = None if labels is None else shrinkage(predictor.mean_scatter, labels, dof)
    if scatter_residuals is None and shrink is not None:
        scatter_residuals = predictor.residuals @ shrink.T
    identity, size = new_identity(), replace(scatter_model.size, shrinkage=shrink)
    lineage = EstimatorRows(
        identity,
        rows.X,
        None if request.has_default_features else request.features,
        label_hashes(index_of(rows.raw_X)),
        predictor.residuals,
        None if request.is_held_out else request.weights,
        hashlib.sha256(np.ascontiguousarray(training.X).data).hexdigest(),
        predictor.exact_in_training_rows,
        predictor,
        predictor.residuals if scatter_residuals is None else scatter_residuals,
        size,
    )
    fit = Source(
        identity,
        outputs,
        dof=predictor.error_dof or predictor.dof or np.inf,  # with none, the errors are infinite
        title=request.name,
        role="fit",
        variance_estimate=identity,
        learning_rate=predictor.learning_rate,
        lineage=lineage if is_known and request.joint else None,
    )
    notes = [*scatter_model.notes, *request.notes, *parts.basis.notes, *parts.link.notes]
    doubts = []
    if labels is not None and shrink is not None:
        notes.append(_label_note(outputs, predictor.mean_scatter, shrink))
        for own in zip(outputs, predictor.mean_scatter.diagonal(), labels.diagonal(), strict=True):
            doubts += doubt_of_labels(*own, dof)
    scatter = scatter_model.scatter(fit, size, " ".join([predictor.budget_note, *doubts]).strip())
    neighbours = Neighbours.among(training.X, training.groups, parts.categories, parts.ignored)
    ranges = Ranges.of(training.X, training.categories)
    is_not_negative = type(parts.link) is Link and is_for_amounts(parts.last_step)
    model = FittedModel(
        EstimatorMean(predictor, fit, parts.link, parts.categories, is_not_negative),
        scatter,
        request.features,
        outputs,
        Support(request.features, ranges, neighbours, predictor.widens_far_away),
        Naming(request.features if request.has_default_features else (), request.call),
    )
    data = training.X, request.Y, index_of(request.X)
    return AdaptedEstimator(model, (*notes, *doubts), scatter_model.figures, *data)


def _label_note(outputs: tuple[str, ...], scatter: Array, shrink: Array) -> str:
    left = (shrink @ scatter @ shrink.T).diagonal() / np.maximum(scatter.diagonal(), 1e-300)
    shares = ", ".join(f"{1 - x:.0%} for {name}" for name, x in zip(outputs, left, strict=True))
    return (
        f"y_cov takes the labels' own error out of the scatter's variance: {shares}. Predictions "
        "are for true values, not for new labels."
    )

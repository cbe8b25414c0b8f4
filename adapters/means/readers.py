"""From a fitted estimator to its mean function.

A formula or a table of trees replaces the estimator only if it predicts what the estimator does.
"""

from __future__ import annotations

import contextlib
import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from symprop.adapters.gaussian.kernels import Kernel, read_kernel
from symprop.adapters.means.dense import DenseNetwork, Layer
from symprop.adapters.means.functions import KernelSum, MeanFunction, OutputByOutput, as_table
from symprop.adapters.means.torch_modules import TorchModule, dense_form
from symprop.adapters.means.tree_readers import read_trees, unreadable
from symprop.adapters.pipelines.layout import Layout
from symprop.arrays import Array, is_from
from symprop.errors import SympropError

_PROBED_ROWS = 256
# What float32 arithmetic may lose, as a share of the predictions' range, and of their size.
_ROUNDING, _SINGLE, _DOUBLE = 2e-5, 2e-6, 1e-12
# Steps are sought on lines between training rows, each cut into parts, again and again.
_LINES, _PARTS, _CUTS = 24, 8, 4
# A jump of this share of the predictions' range is a step.
_LEAST_JUMP = 2e-3


@dataclass(frozen=True, eq=False)
class Foreign(MeanFunction):
    """Another library's estimator, which is called for each prediction."""

    estimator: Any
    layout: Layout
    output_count: int
    # Rows like those of the training, on which a plain form of it must agree with it.
    probes: Array
    # Of all entries of the training design, from which SVR takes its default kernel width.
    design_variance: float
    is_smooth: bool = True

    @property
    def unstorable(self) -> tuple[str, str]:
        if reason := unreadable(self.estimator):
            return f"a {title_of(self.estimator)} with {reason}", "Train it without that."
        return (
            f"a {title_of(self.estimator)} whose predictions only its own library can compute",
            "Use a linear model, trees, gradient boosting, a kernel model or a dense network, "
            "or save the rest and add this one after loading.",
        )

    def widths(self) -> tuple[int, int]:
        return len(self.layout.columns), self.output_count

    def values(self, design: Array) -> Array:
        kind = title_of(self.estimator)
        try:
            predicted = as_table(self.estimator.predict(self.layout.restore(design)))
        except (ValueError, TypeError) as error:
            raise SympropError(
                f"The {kind} cannot predict these rows: {error} Give it features like those of "
                "its training."
            ) from error
        if predicted.shape != (len(design), self.output_count):
            raise SympropError(
                f"The {kind} predicts {predicted.shape[1]} outputs in {len(predicted)} rows, for "
                f"{len(design)} rows of X, and y has {self.output_count} outputs. Pass the y of "
                "its training, and give it a prediction for each row."
            )
        return predicted

    def as_data(self) -> MeanFunction:
        # A library's next release may keep its trees elsewhere.
        with contextlib.suppress(AttributeError, KeyError):
            return self.verified(_plain_form(self.estimator, self, with_trees=True)) or self
        return self

    def verified(self, other: MeanFunction | None) -> MeanFunction | None:
        """Return `other` if it predicts the same, and otherwise None."""
        if other is None or other.widths() != self.widths():
            return None
        with np.errstate(all="ignore"):
            return other if _agree(other.values(self.probes), self.values(self.probes)) else None


def title_of(estimator: Any) -> str:
    """Return a name for messages: its class, or the function that it wraps."""
    return str(getattr(estimator, "symprop_title", type(estimator).__name__))


def read_function(
    estimator: Any, layout: Layout, design: Array, unusual: Array, outputs: int
) -> MeanFunction:
    """Return a copy of the estimator as a function. `design` is that of its training.

    `unusual` are further rows, with the gaps and the new categories that it takes.
    """
    spaced = np.linspace(0, len(design) - 1, _PROBED_ROWS).astype(int)
    rows = np.vstack([design[np.unique(spaced)], unusual[:_PROBED_ROWS]])
    foreign = Foreign(_copy(estimator), layout, outputs, rows, float(design.var()))
    _require_repeatable(foreign)
    lines = _lines(rows, layout)
    if _has_steps(foreign, *lines):
        # Its own library walks trees faster than NumPy does, so they are read only for a file.
        between = (lines[0] + lines[1]) / 2
        return replace(foreign, is_smooth=False, probes=np.vstack([rows, between]))
    # An option that clips may show only outside the training range.
    foreign = replace(foreign, probes=np.vstack([rows, _beyond(foreign, *lines)]))
    if isinstance(foreign.estimator, TorchModule):
        dense = foreign.verified(dense_form(foreign.estimator, rows.shape[1]))
        return dense or (foreign.estimator if _has_true_slopes(foreign, *lines) else foreign)
    exact = foreign.verified(_plain_form(foreign.estimator, foreign, with_trees=False))
    return exact if exact and exact.has_derivative else foreign


def _copy(estimator: Any) -> Any:
    """LightGBM copies a booster through its text, which leaves out where it stopped early."""
    own = copy.deepcopy(estimator)
    if is_from(estimator, "lightgbm", "Booster"):
        own.best_iteration = estimator.best_iteration
    return own


def _has_true_slopes(module: Foreign, starts: Array, ends: Array) -> bool:
    """Whether autograd agrees with differences. It misses what a module computes outside it."""
    middles, steps = (starts + ends) / 2, (ends - starts) / 200
    changes = (module.values(middles + steps) - module.values(middles - steps)) / 2
    try:
        missed = abs(module.estimator.derivative(middles, steps) - changes)
    except (RuntimeError, SympropError):
        return False
    # A few lines may cross a kink.
    allowed = 0.02 * abs(changes).mean(axis=0) + _rounding(module.values(middles))
    return bool((np.quantile(missed, 0.75, axis=0) <= allowed).all())


def _require_repeatable(function: Foreign) -> None:
    rows, kind = function.probes, title_of(function.estimator)
    first = function.values(rows)
    if not np.isfinite(first).all():
        raise SympropError(
            f"The {kind} predicts NaN or infinity for rows of X. Check that its training did not "
            "diverge, and drop the rows with missing features or put an imputer before it."
        )
    some = slice(len(rows) // 3, None, -1)
    if not _agree(function.values(rows[some]), first[some]):
        raise SympropError(
            f"The {kind} gives the same row different predictions from one call to the next. If it "
            "is a network with dropout or batch normalisation, call its .eval() first."
        )


def _rounding(values: Array) -> Array:
    """For each output. A large offset must not hide what happens on top of it."""
    is_single = (values.astype(np.float32) == values).all(axis=0)
    size = np.where(is_single, _SINGLE, _DOUBLE) * abs(values).max(axis=0)
    return np.asarray(_ROUNDING * np.ptp(values, axis=0) + size)


def _agree(found: Array, expected: Array) -> bool:
    return bool((abs(found - expected) <= _rounding(expected)).all())


def _lines(rows: Array, layout: Layout) -> tuple[Array, Array]:
    """The ends of lines between rows. Categories and gaps stay as they are at the start."""
    starts, ends = rows[np.random.default_rng(0).integers(len(rows), size=(2, _LINES))]
    movable = np.array([own.labels is None and own.dtype is None for own in layout.columns])
    movable &= ~np.isin(rows, (0, 1)).all(axis=0)
    return starts, np.where(movable & ~np.isnan(starts + ends), ends, starts)


def _beyond(function: Foreign, starts: Array, ends: Array) -> Array:
    """Rows further along these lines, as far as the function has values there."""
    rows = starts + 3 * (ends - starts)
    try:
        with np.errstate(all="ignore"):
            return np.asarray(rows[np.isfinite(function.values(rows)).all(axis=1)])
    except SympropError:
        return np.asarray(rows[:0])


def _has_steps(function: Foreign, starts: Array, ends: Array) -> bool:
    """Whether it jumps, judged by closing in on the most uneven part of each line.

    A continuous function's increments even out as the parts shrink, and a jump keeps its size.
    """
    lines, shares = np.arange(len(starts)), np.linspace(0, 1, _PARTS + 1)[:, None]
    known = function.values(function.probes)
    least = _LEAST_JUMP * np.ptp(known, axis=0) + _rounding(known) + 1e-300
    moves = np.ones(len(starts), dtype=bool)
    for cut in range(_CUTS):
        points = starts[:, None] + shares * (ends - starts)[:, None]
        values = function.values(points.reshape(-1, starts.shape[1]))
        increments = np.diff(values.reshape(len(starts), _PARTS + 1, -1), axis=1) / least
        uneven = abs(increments - np.median(increments, axis=1, keepdims=True)).max(axis=2)
        part = np.nan_to_num(uneven).argmax(axis=1)
        starts, ends = points[lines, part], points[lines, part + 1]
        if cut == 0:
            moves = np.asarray(increments.any(axis=(1, 2)))
    jumps = np.count_nonzero(uneven[lines, part] > 1)
    # Thousands of trees make steps too small for that test, but are level between them.
    is_level = np.mean(increments[moves] == 0) > 0.6 if moves.any() else True
    return bool(jumps >= 2 or (is_level and (uneven[lines, part] > 0.05).sum() >= moves.sum() / 2))


def _plain_form(estimator: Any, like: Foreign, with_trees: bool) -> MeanFunction | None:
    """A guess from the estimator's attributes, which `Foreign.verified` then tests."""
    from sklearn import gaussian_process, kernel_ridge, multioutput, neural_network, svm

    from symprop.adapters.nonlinear import NonlinearRegressor
    from symprop.adapters.pipelines.pipeline import overrides_predict

    if overrides_predict(estimator):
        return None
    width = like.widths()[0]
    match estimator:
        case multioutput.MultiOutputRegressor():
            members = [_plain_form(member, like, with_trees) for member in estimator.estimators_]
            return None if None in members else OutputByOutput(tuple(filter(None, members)))
        case neural_network.MLPRegressor():
            kinds = [estimator.activation] * (estimator.n_layers_ - 2) + [estimator.out_activation_]
            parts = zip(estimator.coefs_, estimator.intercepts_, kinds, strict=True)
            return DenseNetwork(tuple(Layer(_dense(w), _dense(b), kind) for w, b, kind in parts))
        case NonlinearRegressor():
            return estimator._curve(width)
        case gaussian_process.GaussianProcessRegressor():
            kernel, points = read_kernel(estimator.kernel_), np.array(estimator.X_train_, float)
            return _rescaled_sum(estimator, like, kernel, points, as_table(estimator.alpha_))
        case svm.SVR(kernel="rbf") | svm.NuSVR(kernel="rbf"):
            rules = {"scale": 1 / (width * like.design_variance + 1e-300), "auto": 1 / width}
            gamma = rules.get(estimator.gamma, estimator.gamma)
            kernel = Kernel("matern inf", scales=np.array((2 * gamma) ** -0.5))
            points, weights = _dense(estimator.support_vectors_), _dense(estimator.dual_coef_)
            return KernelSum(kernel, points, weights.T, estimator.intercept_)
        case kernel_ridge.KernelRidge(kernel="rbf"):
            scale = (2 * (estimator.gamma or 1 / width)) ** -0.5
            kernel, weights = Kernel("matern inf", scales=np.array(scale)), estimator.dual_coef_
            level = np.zeros(as_table(weights).shape[1])
            return KernelSum(kernel, _dense(estimator.X_fit_), as_table(weights), level)
    linear = _linear(estimator, like)
    return linear or (read_trees(estimator, like.layout, like.probes) if with_trees else None)


def _dense(attribute: Any) -> Array:
    """A copy. An estimator that was trained on a sparse matrix may keep its attributes so."""
    return np.array(attribute.toarray() if issparse(attribute) else attribute, dtype=float)


def _rescaled_sum(
    estimator: Any, like: Foreign, kernel: Kernel, points: Array, weights: Array
) -> KernelSum:
    """A Gaussian process keeps its targets' mean and scale private, so they are measured."""
    inner = kernel.between(like.probes, points) @ weights
    outer = as_table(estimator.predict(like.layout.restore(like.probes)))
    scale = outer.std(axis=0) / np.maximum(inner.std(axis=0), 1e-300)
    return KernelSum(kernel, points, weights * scale, (outer - scale * inner).mean(axis=0))


def _linear(estimator: Any, like: Foreign) -> DenseNetwork | None:
    try:
        slopes = np.atleast_2d(_dense(estimator.coef_)).T
        if len(slopes) != like.widths()[0]:
            return None
        bias = np.broadcast_to(estimator.intercept_, slopes.shape[1]).astype(float)
    except (AttributeError, TypeError, ValueError):
        return None
    first = as_table(estimator.predict(like.layout.restore(like.probes[:1])))
    with np.errstate(all="ignore"):
        has_log_link = np.allclose(np.exp(like.probes[:1] @ slopes + bias), first, 1e-5, atol=0)
    if hasattr(estimator, "x_weights_"):  # partial least squares centres the features itself
        bias = (first - like.probes[:1] @ slopes)[0]
    return DenseNetwork((Layer(slopes, bias, "exp" if has_log_link else "identity"),))

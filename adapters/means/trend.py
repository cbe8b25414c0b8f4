"""First order through a step function, whose derivative is zero wherever it has one.

The slopes come from a regression on points that follow the features' joint uncertainty. What the
regression leaves over is a source of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from symprop.adapters.routines import OfRows
from symprop.arrays import Array, as_matrix, blocks
from symprop.core.laws import NORMAL
from symprop.core.noise import Draw, Noise, Population, sources_of
from symprop.core.routines import Call, Routine
from symprop.core.source import EPISTEMIC, KINDS, Source
from symprop.core.terms import ONE, ZERO, RowPicker, Term, total
from symprop.linalg import cholesky, matrix_power
from symprop.methods.contributions import covariance as covariance_by_source

_POINTS = 128
_ELEMENTS_AT_ONCE = 2_000_000
# The sensitivity to an exact feature is the trend over this share of its training deviation.
_EXACT_WINDOW = 0.25
# Features whose correlation matrix has an eigenvalue below this move as one.
_TIED = 0.01
_NOTE = (
    "The model's slopes are trends over its features' uncertainty, and the 'steps' line is the "
    "variation that they leave out. If the training features had the same errors, the scatter "
    "already holds them."
)


class Stepped(Routine):
    """A routine whose first `value_count` outputs are step functions. The rest have no slope."""

    smooth = False

    def __init__(self, values: OfRows, count: int, feature_std: Array, cost: float) -> None:
        self.values, self.feature_std, self.cost = values, feature_std, cost
        self.value_count = self.output_count = count

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return list(self.values(as_matrix(columns)).T)

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        self._regress(call)
        return call.slopes[argument]

    def with_steps(self, features: Sequence[Term], fit: Source, node: str) -> list[Term]:
        """Return the outputs, with the error that its slopes leave out added to each value."""
        call = Call(self, features, node)
        outputs: list[Term] = list(call.outputs)
        if not call.uncertain:
            return outputs
        trend, factors = self._regress(call)
        count, entries = self.value_count, iter(factors)
        # Rows that share their uncertain features, as in a sweep of another, share the steps.
        varied = Term(tuple(call.args[place] for place in trend.varied))
        for kind in trend.kinds:
            source = Source(
                f"{fit.identity} {kind} steps",
                fit.subjects,
                kind,
                title=fit.title,
                role="steps" if len(trend.kinds) == 1 else f"{kind} steps",
                laws=(NORMAL,) * count,
                linearisation_residual=True,
                note=_NOTE,
            )
            draw = Draw(Population(source, varied.shape, varied.args))
            scores = [Noise(draw, member, ZERO, ONE) for member in range(count)]
            for value in range(count):
                outputs[value] += total(next(entries) * z for z in scores)
        return outputs

    def _regress(self, call: Call) -> tuple[_Trend, Sequence[Term]]:
        """Fill in all the call's slopes, since one regression gives them together."""
        varied = [place for place, arg in enumerate(call.args) if arg.uncertain]
        regression = _TrendCall.of(self, call.args, varied, call.node)
        trend, outputs, count = regression.routine, regression.outputs, self.value_count
        for order, place in enumerate(varied):
            slopes = outputs[order * count : (order + 1) * count]
            call.slopes[place] = [*slopes, *[None] * (self.output_count - count)]
        return trend, outputs[len(varied) * count :]


class _TrendCall(Call):
    """Its arguments are the features, then their covariances, which follow any change to them."""

    __slots__ = ()
    routine: _Trend

    @classmethod
    def of(
        cls,
        stepped: Stepped,
        features: Sequence[Term],
        varied: list[int],
        node: str,
        kinds: Sequence[str] = (),
    ) -> _TrendCall:
        # In units of each feature's spread, the covariances neither overflow nor underflow.
        scale = np.where(stepped.feature_std > 0, stepped.feature_std, 1)[varied]
        scaled = [features[place] / size for place, size in zip(varied, scale, strict=True)]
        covariances = _covariances(scaled)
        present = {kind for kind, _, _ in covariances}
        kinds = kinds or [kind for kind in KINDS if kind in present] or [EPISTEMIC]
        probed = [any(s.role == "probe" for s in sources_of([feature])) for feature in scaled]
        trend = _Trend(stepped, varied, scale, np.array(probed), kinds, list(covariances))
        return cls(trend, [*features, *covariances.values()], node)

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        trend = self.routine
        features = args[: len(trend.stepped.feature_std)]
        return self.of(trend.stepped, features, trend.varied, self.node, trend.kinds)

    def at_rows(self, args: tuple[Term, ...], pick: RowPicker) -> Term:
        call = _TrendCall(self.routine, args, self.node)
        if self.values is not None:
            call.values = [pick(values) for values in self.values]
        return call


def _covariances(features: Sequence[Term]) -> dict[tuple[str, int, int], Term]:
    """The first-order covariances within a row, by kind and pair. Known zeros are left out."""
    found: dict[tuple[str, int, int], list[Term]] = {}
    sources = [set(sources_of([feature])) for feature in features]
    for a, b in combinations_with_replacement(range(len(features)), 2):
        if sources[a].isdisjoint(sources[b]):
            continue
        for source, shared in covariance_by_source(features[a], features[b], "auto").items():
            if source.role != "probe":
                found.setdefault((source.kind, a, b), []).append(shared)
    return {key: total(parts) for key, parts in found.items()}


def _standardised(covariance: Array, std: Array) -> Array:
    unit = np.where(std > 0, std, 1)
    return np.asarray(covariance / unit[:, :, None] / unit[:, None])


@cache
def _scores(dimensions: int) -> Array:
    """Sobol points as normal scores, with exactly zero mean and unit covariance."""
    from scipy.stats import qmc

    power = int(np.ceil(np.log2(max(_POINTS, 4 * dimensions))))
    scores = special.ndtri(qmc.Sobol(dimensions, rng=0).random_base2(power).clip(1e-9))
    scores -= scores.mean(axis=0)
    return np.asarray(scores @ matrix_power(scores.T @ scores / len(scores), -0.5))


@dataclass(eq=False)
class _Trend(Routine):
    """From the features and their covariances to the slopes, then each kind's residual factor."""

    stepped: Stepped
    # The uncertain features: their positions, the units of their covariances, and which of them
    # a sensitivity is asked of.
    varied: list[int]
    scale: Array
    probed: Array
    kinds: Sequence[str]
    # The kind and the pair of each covariance among the arguments.
    entries: list[tuple[str, int, int]]

    smooth = False

    def __post_init__(self) -> None:
        count = self.stepped.value_count
        self.output_count = len(self.varied) * count + len(self.kinds) * count**2

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        return [None] * self.output_count

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        width, size = len(columns) - len(self.entries), len(self.varied)
        results = np.zeros((len(columns[0]), self.output_count))
        for rows in blocks(len(results), _ELEMENTS_AT_ONCE // (max(_POINTS, 12 * size) * width)):
            centres = as_matrix([column[rows] for column in columns[:width]])
            covariance = np.zeros((len(self.kinds), len(centres), size, size))
            for (kind, a, b), column in zip(self.entries, columns[width:], strict=True):
                own = covariance[self.kinds.index(kind)]
                own[:, a, b] = own[:, b, a] = column[rows]
            if self.probed.any():
                covariance[0] += self._windows(covariance.sum(axis=0))
            if (moving := covariance.any(axis=(0, 2, 3))).any():
                results[rows][moving] = self._regression(centres[moving], covariance[:, moving])
        return list(results.T)

    def _windows(self, covariance: Array) -> Array:
        """A slope needs its feature to vary, and to do so apart from the other features."""
        std, identity = np.sqrt(covariance.diagonal(axis1=1, axis2=2)), np.eye(len(self.varied))
        correlation = np.where(identity, 1, _standardised(covariance, std))
        tied = np.linalg.eigvalsh(correlation)[:, :1] < _TIED
        windows = np.where(std > 0, std * tied, _EXACT_WINDOW) * self.probed
        return np.asarray(identity * windows[:, None] ** 2)

    def _regression(self, centres: Array, covariance: Array) -> Array:
        std = np.sqrt(covariance.sum(axis=0).diagonal(axis1=1, axis2=2))
        correlation = _standardised(covariance, std)
        roots = matrix_power(correlation, 0.5)
        inverse = np.linalg.pinv(correlation.sum(axis=0), 1e-6, hermitian=True)
        # With both kinds, a third set of scores draws the aleatoric errors a second time.
        sets = 2 * len(self.kinds) - 1
        scores = np.hsplit(_scores(sets * len(self.varied)), sets)
        points = len(scores[0])

        def response(offsets: Array) -> Array:
            features = np.repeat(centres[:, None], points, axis=1)
            features[:, :, self.varied] += offsets * (std * self.scale)[:, None]
            values = self.stepped.values(features.reshape(-1, centres.shape[1]))
            values = values.reshape(len(centres), points, -1)
            values = values - values[:, :1]
            return np.asarray(values - values.mean(axis=1, keepdims=True))

        offsets = np.sum([z @ root for z, root in zip(scores, roots, strict=False)], axis=0)
        values = response(offsets)
        slopes = inverse @ (offsets.mT @ values) / points
        residuals = values - offsets @ slopes
        factors = [cholesky(residuals.mT @ residuals / points)]
        if sets > 1:
            # What two draws with the same epistemic errors have in common is epistemic.
            offsets = scores[0] @ roots[0] + scores[2] @ roots[1]
            again = response(offsets) - offsets @ slopes
            squares = (residuals**2 + again**2).sum(axis=1) / 2
            share = (residuals * again).sum(axis=1) / np.where(squares > 0, squares, 1)
            share = share.clip(0, 1)[:, :, None]
            factors = [factors[0] * np.sqrt(part) for part in (share, 1 - share)]
        parts = slopes / (np.where(std > 0, std, 1) * self.scale)[:, :, None], *factors
        return np.hstack([part.reshape(len(centres), -1) for part in parts])

"""First order: the law of propagation of uncertainty (GUM 5.1 and 5.2)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, blocks, take_rows
from symprop.core.evaluation import evaluate, evaluate_tape
from symprop.core.formula import functions
from symprop.core.laws import EmpiricalLaw
from symprop.core.noise import Noise, error_terms, sources_of
from symprop.core.prepared import prepare
from symprop.core.rewriting import substitute
from symprop.core.source import ALEATORIC, EPISTEMIC, KINDS, Source
from symprop.core.terms import ZERO, Constant, Term, total, zeros
from symprop.core.threads import map_threaded
from symprop.lazy import cached_property
from symprop.methods.base import TOTAL, Doubt, Method, Propagation, student_quantile
from symprop.methods.contributions import Contributions, covariance
from symprop.methods.linearity import locate, verdict
from symprop.methods.linearity.probe import shaped_noises
from symprop.methods.lopsided import ScaledLopsided, skewed_score, unskewed_score
from symprop.methods.screening import row_scores
from symprop.methods.summaries import RowSummary, summarise
from symprop.methods.variables import sums_in

# Below this, a variance has lost digits to underflow.
_SMALLEST_VARIANCE, _SMALLEST_STD = 1e-290, 1e-145
_CACHED_ROWS = 262_144
_FUSE_FROM = 100_000  # rows


@dataclass(frozen=True)
class Linear(Method):
    def propagate(self, term: Term) -> FirstOrder:
        return FirstOrder(term, self.engine, screen=self.check or self.fallback is not None)

    def correlation(self, a: Term, b: Term) -> Array:
        shared = total(covariance(a, b, self.engine).values())
        # A row without a value has no correlation, though its slopes may exist.
        return np.asarray(evaluate([shared + (a * 0 + b * 0)], self.engine)[0].clip(-1, 1))


class _Moments(NamedTuple):
    nominal: Array
    value: Array
    variances: dict[str, Array]
    invalid: Array | None
    # For each screening score, the rows where it is highest and its values there.
    maxima: Sequence[tuple[Array, Array]]


class FirstOrder(Propagation):
    method = "linear"

    def __init__(self, term: Term, engine: str, screen: bool = False) -> None:
        """With `screen`, a large batch is scored for `doubt` in the same pass."""
        super().__init__(term, engine)
        self._screen = screen and math.prod(term.shape) > verdict.MOST_ROWS
        self._prepared = prepare(term)
        self._stds: dict[str, Array] = {}
        self._shape_doubts: dict[str, Doubt | None] = {}
        self._summaries: dict[Term, RowSummary] = {}

    @cached_property
    def contributions(self) -> Contributions:
        return Contributions(self.term, self.engine)

    @cached_property
    def sources(self) -> list[Source]:
        if not self._prepared:
            return sources_of([self.term])
        return list(dict.fromkeys(noise.source for noise in self._prepared.noises))

    def _parts(self, kind: str) -> list[Term]:
        by_source = self.contributions.by_source
        return [part for s, parts in by_source.items() if kind in (TOTAL, s.kind) for part in parts]

    @cached_property
    def required_terms(self) -> list[Term]:
        return [self.term, *(_sum_of_squares(self._parts(kind)) for kind in KINDS)]

    def scores(self) -> list[Term]:
        """Terms that are largest in the rows where first order is likeliest to fail."""
        return row_scores(self.term, total(self.required_terms[1:]))

    @cached_property
    def _moments(self) -> _Moments:
        if self._prepared:
            tape, leaves = self._prepared.tape(_with_scores if self._screen else _moments_alone)
            found = evaluate_tape(tape, leaves, self.engine, self.term.shape)
        else:
            scores = self.scores() if self._screen else []
            found = evaluate(self.required_terms, self.engine, self.term.shape, scores)
        nominal, epistemic, aleatoric = found
        value, invalid = nominal, None
        # An infinite variance is an answer: it overflowed, or a fit cannot estimate it.
        if not (found.known_finite or (not nominal.ndim and all(map(math.isfinite, found)))):
            bad = ~np.isfinite(nominal) | np.isnan(epistemic) | np.isnan(aleatoric)
            if np.count_nonzero(bad):
                invalid = bad
                value, epistemic, aleatoric = (np.where(bad, np.nan, part) for part in found)
        by_kind = {EPISTEMIC: epistemic, ALEATORIC: aleatoric}
        return _Moments(nominal, value, by_kind, invalid, found.maxima)

    @property
    def nominal(self) -> Array:
        return self._moments.nominal

    @property
    def value(self) -> Array:
        return self._moments.value

    @property
    def invalid(self) -> Array | None:
        return self._moments.invalid

    def variance(self, kind: str) -> Array:
        variances = self._moments.variances
        if kind not in variances:
            with np.errstate(over="ignore"):
                variances[kind] = variances[EPISTEMIC] + variances[ALEATORIC]
        return variances[kind]

    def std(self, kind: str) -> Array:
        if kind not in self._stds:
            self._stds[kind] = self.new_std(kind)
        return self._stds[kind]

    def new_std(self, kind: str) -> Array:
        variances = [self._moments.variances[own] for own in KINDS if kind in (TOTAL, own)]
        whole = 0 if self.term.shape else sum(map(float, variances))
        if _SMALLEST_VARIANCE < whole < math.inf:
            return np.asarray(math.sqrt(whole))
        std = np.empty(self.term.shape)

        def fill(rows: slice) -> bool:
            """Whether all these variances are in range. The block stays in the cache meanwhile."""
            first, *others = (take_rows(own, std.shape, rows) for own in variances)
            with np.errstate(over="ignore"):
                block = np.sqrt(sum(others, first), out=std.reshape(-1)[rows])
            return bool(block.min() >= _SMALLEST_STD and block.max() < np.inf)

        is_in_range = all(map_threaded(fill, blocks(std.size, _CACHED_ROWS)))
        if not is_in_range and (parts := self._parts(kind)):
            lost = (std < _SMALLEST_STD) | (std == np.inf)
            if lost.any():
                length = abs(parts[0])
                for part in parts[1:]:
                    length = length.through(functions.HYPOT, part)
                std = np.where(lost, evaluate([length], self.engine, self.term.shape)[0], std)
        return std

    def dof(self, kind: str) -> Array:
        """Welch–Satterthwaite (GUM G.4.1), with one term for each variance estimate."""
        groups: dict[str, list[Source]] = {}
        for source in self.contributions.by_source:
            if kind in (TOTAL, source.kind):
                key = source.variance_estimate or source.identity
                groups.setdefault(key if source.dof < math.inf else "", []).append(source)
        firsts = [sources[0] for sources in groups.values()]
        if len(firsts) <= 1 and not any(map(self.contributions.has_own_estimates, firsts)):
            return np.asarray(firsts[0].dof if firsts else math.inf, dtype=float)
        std = self.std(kind)
        measurable = (std > 0) & (std < np.inf)
        scale = Constant(np.where(measurable, std, np.nan))

        def squared_share(sources: list[Source]) -> Term:
            if self.contributions.has_own_estimates(sources[0]):
                return self.contributions.fourth_powers(sources[0], scale)
            parts = [part for source in sources for part in self.contributions.by_source[source]]
            return _sum_of_squares([part / scale for part in parts]) ** 2

        inverse = total(squared_share(own) / own[0].dof for key, own in groups.items() if key)
        with np.errstate(divide="ignore", over="ignore"):
            return np.where(measurable, 1 / evaluate([inverse], self.engine, std.shape)[0], np.inf)

    def rows_to_probe(self, shapes: bool = False) -> Array | None:
        """All rows of a small batch; of a large one, the worst and a spread. None for a scalar.

        With `shapes`, the worst include those in which errors of other shapes weigh most.
        """
        if not self.term.shape:
            return None
        size = math.prod(self.term.shape)
        rows = np.arange(min(size, verdict.MOST_ROWS))
        if size > verdict.MOST_ROWS:
            worst = [highest[:24] for highest, _ in self._moments.maxima]
            if shapes and (scores := self._shares_of_shapes()):
                found = evaluate([], self.engine, self.term.shape, maxima=scores)
                worst += [highest[:24] for highest, _ in found.maxima[:1]]
                worst += [highest[:2] for highest, _ in found.maxima]
            spread = rows[:16] * (size - 1) // 15
            rows = np.array(sorted({*np.concatenate([spread, *worst]).tolist()}))
        return self._with_variance(rows)

    def _with_variance(self, rows: Array) -> Array:
        first, second = (self.variance(kind).flat[rows] for kind in KINDS)
        return np.asarray(rows[np.maximum(first, second) < np.inf])

    def _shares_of_shapes(self) -> list[Term]:
        """The share of the variance of all such errors together, and then of each."""
        slopes = self.contributions.slopes
        variance = Constant(self.variance(EPISTEMIC)) + Constant(self.variance(ALEATORIC)) + 1e-300
        shares = [slopes[noise] ** 2 / variance for noise in self.shaped if noise in slopes]
        return [total(shares), *shares[:16]] if len(shares) > 1 else shares

    @cached_property
    def shaped(self) -> list[Noise]:
        return shaped_noises(error_terms([self.term]))

    def may_depart(self, shapes: bool) -> bool:
        """Whether anything in it may bend, or with `shapes`, have a shape of its own."""
        if not self.term.uncertain or (self._lopsided and self._lopsided.is_affine):
            return False
        if not self._screen or self._moments.maxima or (shapes and self.shaped):
            return True
        return not self._prepared and bool(sums_in(self.contributions.slopes))

    def failing_rows(self, limits: verdict.Limits) -> Array:
        """All flat rows in which first order is beyond the limits."""
        known = None
        if self._prepared and self.term.shape and limits == verdict.WARNING and not self.is_sound:
            known = verdict.failing_by_far(self.term, self.rows_to_probe())
        if known is None:
            failure = self.curvature if limits == verdict.WARNING else self._failure(limits)
            if failure is None or failure.row is None:
                return np.arange(int(failure is not None))
            known = failure.row

        def scores() -> list[Term]:
            of_shapes = self._shares_of_shapes()[:1] if limits.shapes else []
            return [*self.scores(), *of_shapes]

        fails = verdict.failing_rows(self.term, scores, limits)
        fails[known] = True
        return self._with_variance(np.flatnonzero(fails))

    def rows_without_a_slope(self) -> Array:
        """The flat rows that have a value, and so a distribution, but no first order."""
        return np.flatnonzero(self.invalid is not None and self.invalid & np.isfinite(self.nominal))

    def _clears(self, limits: verdict.Limits) -> bool:
        """Whether the check's first stage, by replay, leaves nothing to look for."""
        if not self.may_depart(limits.shapes):
            return True
        if not self._prepared:
            return False
        rows = self.rows_to_probe(limits.shapes)
        return verdict.clears(self._prepared, self.term.shape, rows, limits)

    @cached_property
    def is_sound(self) -> bool:  # type: ignore[override]
        """Whether all rows have a result, and a first glance finds nothing against any."""
        return bool(self._prepared) and self.invalid is None and self._clears(verdict.WARNING)

    def _failure(self, limits: verdict.Limits) -> verdict.Failure | None:
        is_tried = limits == verdict.WARNING and self._prepared and self.invalid is None
        if self.is_sound if is_tried else self._clears(limits):
            return None
        rows = self.rows_to_probe(limits.shapes)
        std = self.std(TOTAL) if rows is None else None
        if not (np.isfinite(self.std(TOTAL)) if rows is None else rows.size):
            return None
        return verdict.first_failure(self.term, rows, self.contributions.slopes, std, limits)

    @cached_property
    def curvature(self) -> verdict.Failure | None:
        return self._failure(verdict.WARNING)

    def doubt(self) -> Doubt | None:
        return self.curvature and locate.doubt_of_curvature(self.term, self.curvature)

    def suffices(self) -> bool:
        """Whether "auto" may stay with first order."""
        # Draws would leave a bent valley, so its errors are no reason to simulate.
        if self.is_bent and not self._lopsided:
            unbent = held(self.term, lambda source: source.is_bent)
            return FirstOrder(unbent, self.engine).suffices()
        return self._failure(verdict.AUTOMATIC) is None

    def doubt_of_shape(self, kind: str) -> Doubt | None:
        if kind not in self._shape_doubts:
            self._shape_doubts[kind] = self._doubt_of_shape(kind)
        return self._shape_doubts[kind]

    def _doubt_of_shape(self, kind: str) -> Doubt | None:
        # Where the model curves as well, that warning has been given.
        if all(kind not in (TOTAL, noise.source.kind) for noise in self.shaped) or self.curvature:
            return None
        if kind == TOTAL:
            failure = self._failure(verdict.OF_INTERVAL)
            return failure and locate.doubt_of_shape(self.term, failure)
        alone = held(self.term, lambda source: source.kind != kind)
        return FirstOrder(alone, self.engine, self._screen).doubt_of_shape(TOTAL)

    @cached_property
    def _lopsided(self) -> ScaledLopsided | None:
        return ScaledLopsided.within(self.term)

    @property
    def may_be_lopsided(self) -> bool:
        return bool(self._lopsided)

    def _own_quantiles(self, kind: str) -> ScaledLopsided | None:
        """They describe the whole error, and so no mere part of it."""
        return self._lopsided if self._lopsided and self.is_all(kind) else None

    def quantile(self, probability: Array, kind: str) -> Array:
        if lopsided := self._own_quantiles(kind):
            return np.asarray(self.value + lopsided.offsets(probability))
        return super().quantile(probability, kind)

    def probability(self, above: Array, below: Array) -> Array:
        if lopsided := self._own_quantiles(TOTAL):
            high, low = (lopsided.chance_below(limit - self.value) for limit in (below, above))
            return np.where(np.isnan(self.value), np.nan, high - low)
        return super().probability(above, below)

    def _skew(self, kind: str) -> tuple[EmpiricalLaw, Array] | None:
        """The largest source with the shape of residuals, and its signed share of the deviation."""
        found = [
            (law, evaluate(parts, self.engine, self.term.shape)[0])
            for source in self.contributions.by_source
            for member, law in enumerate(source.laws)
            if isinstance(law, EmpiricalLaw) and kind in (TOTAL, source.kind)
            for parts, signed in [self.contributions.of_member(source, member)]
            if signed
        ]
        if not found:
            return None
        law, contribution = max(found, key=lambda pair: np.nansum(pair[1] ** 2))
        with np.errstate(all="ignore"):
            return law, contribution / self.std(kind)

    def _score(self, probability: Array, kind: str) -> Array:
        score, skew = super()._score(probability, kind), self._skew(kind)
        return score if skew is None else skewed_score(*skew, score)

    def _standardised(self, limit: Array) -> Array:
        score, skew = super()._standardised(limit), self._skew(TOTAL)
        return score if skew is None else unskewed_score(*skew, score)

    def interval(self, level: float, kind: str, shortest: bool) -> tuple[Array, Array]:
        if self._own_quantiles(kind):
            low, high = (self.quantile(np.asarray((1 + s * level) / 2), kind) for s in (-1, 1))
            return low, high
        skew = self._skew(kind)
        if skew is None:
            fused = self._fused_interval(level, kind) if self.value.size > _FUSE_FROM else None
            return fused or super().interval(level, kind, shortest)
        std, dof = self.std(kind), self.dof(kind)

        def scores(share_below: float) -> Array:
            below = (1 - level) * share_below
            normal = (student_quantile(dof, np.asarray(own)) for own in (below, below + level))
            return np.array([skewed_score(*skew, own) for own in normal])

        ends = scores(0.5)
        for share_below in np.linspace(0.02, 0.98, 49) if shortest else ():
            other = scores(share_below)
            ends = np.where(other[1] - other[0] < ends[1] - ends[0], other, ends)
        low, high = self.value + ends * std
        return low, high

    def _fused_interval(self, level: float, kind: str) -> tuple[Array, Array] | None:
        """In one pass, unless a variance has overflowed or underflowed."""
        variances = [self.variance(own) for own in KINDS if kind in (TOTAL, own)]
        variance = total(Constant(own if any(own.strides) else own.flat[0]) for own in variances)
        value = Constant(self.value)
        half_width = variance**0.5 * Constant(self._score(np.asarray((1 - level) / 2), kind))
        ends = [value + half_width, value - half_width]
        found = evaluate(ends, self.engine, self.term.shape, maxima=[variance, ZERO - variance])
        (_, largest), (_, negated) = found.maxima
        in_range = largest.size and largest[0] < np.inf and -negated[0] > _SMALLEST_VARIANCE
        return (found[0], found[1]) if in_range else None

    def source_deviations(self, invalid: Array | None = None) -> dict[Source, float]:
        """Second order may know of more `invalid` rows."""
        by_source, terms = self.contributions.by_source, self._parts(TOTAL)
        summaries = iter(
            self.summarise(terms)
            if invalid is None
            else summarise(terms, self.term.shape, self.engine, invalid)
        )
        found = {
            source: math.hypot(*(next(summaries).root_mean_square for _ in parts))
            for source, parts in by_source.items()
        }
        return {source: found.get(source, 0.0) for source in self.sources}

    def summarise(self, terms: Sequence[Term]) -> list[RowSummary]:
        """A budget asks twice for most terms: for their source, and for their member."""
        new = [term for term in dict.fromkeys(terms) if term not in self._summaries]
        found = summarise(new, self.term.shape, self.engine, self.invalid)
        self._summaries.update(zip(new, found, strict=True))
        return [self._summaries[term] for term in terms]

    def row_covariance(self) -> Array:
        matrix = np.zeros((self.value.size,) * 2)
        with np.errstate(all="ignore"):
            for _, part in self.contributions.covariances():
                matrix += part
        return self._with_variances(matrix)


def held(term: Term, is_held: Callable[[Source], bool]) -> Term:
    """The term with some sources at their nominal values."""
    errors = [error for error in error_terms([term]) if is_held(error.source)]
    return substitute([term], {error: zeros(error.shape) for error in errors})[term]


def _moments_alone(term: Term) -> tuple[list[Term], list[Term]]:
    return FirstOrder(term, "numpy").required_terms, []


def _with_scores(term: Term) -> tuple[list[Term], list[Term]]:
    first = FirstOrder(term, "numpy")
    return first.required_terms, first.scores()


def _sum_of_squares(parts: Sequence[Term]) -> Term:
    return total(part.through(functions.SQUARE) for part in parts)

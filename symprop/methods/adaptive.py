"""The default method: first order in the rows where it holds, and draws in the others."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from symprop.arrays import Array, public
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.laws import ArcsineLaw, UniformLaw
from symprop.core.rewriting import select_rows, substitute
from symprop.core.source import ALEATORIC, Source
from symprop.core.terms import Apply, Constant, RowPicker, RowSum, Term, zeros
from symprop.errors import SympropError
from symprop.lazy import cached_property
from symprop.methods import tails
from symprop.methods.base import TOTAL, Doubt, Method, Propagation
from symprop.methods.linear import FirstOrder, Linear, held
from symprop.methods.linearity import verdict
from symprop.methods.monte_carlo import MonteCarlo, Sampling, Simulation
from symprop.methods.monte_carlo.resolution import tangent_of
from symprop.methods.variables import affine_parts

# Fewer draws than this outside a domain move no end of a 95% interval by much.
_HARMLESS_LOSS = 0.002
# Student's t counts in the check where it moves an interval's ends out by more than this factor.
_FARTHER = 1.1
_OF_SHAPES = verdict.Limits(math.inf, 0.1, True)


@dataclass(frozen=True)
class Adaptive(Linear):
    check: bool = True

    def propagate(self, term: Term) -> Verified | Mended:  # type: ignore[override]
        first = Verified(term, self)
        drawn = None if first.is_sound else first.tried(first.failing)
        return Mended(first, drawn) if drawn else first

    def correlation(self, a: Term, b: Term) -> Array:
        return Method.correlation(self, a, b)


class Drawn(NamedTuple):
    """A simulation of some flat rows of a term of this `shape`."""

    shape: tuple[int, ...]
    rows: Array
    simulation: Simulation

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == math.prod(self.shape)

    def put(self, drawn: Array, others: Callable[[], Array | float]) -> Array:
        """The simulation's figures in its rows, and `others` in the rest."""
        if self.is_whole:
            return drawn
        leading = np.shape(drawn)[:-1]
        figures = np.array(np.broadcast_to(others(), leading + self.shape), order="C")
        figures.reshape(*leading, -1)[..., self.rows] = drawn
        return figures

    def taken(self, values: Array) -> Array:
        """Of numbers that broadcast with the rows, those that the simulation needs."""
        if self.is_whole:
            return values
        leading = values.shape[: max(values.ndim - len(self.shape), 0)]
        if values.size == math.prod(leading):
            return values.reshape(*leading, 1)
        return np.broadcast_to(values, leading + self.shape).reshape(*leading, -1)[..., self.rows]


class Verified(FirstOrder):
    """First order, but for any quantile that it would miss."""

    def __init__(self, term: Term, settings: Adaptive) -> None:
        super().__init__(term, settings.engine, screen=True)
        self.settings = settings
        self._drawn: dict[bytes, Drawn] = {}
        self._by_kind: dict[str, Verified] = {}

    @cached_property
    def _on_circle(self) -> Term:
        """The term, with any angle measured from its own value, so that no draw jumps by 2π."""
        turned: dict[Term, Term] = {}
        for part in affine_parts(self.term):
            if isinstance(part, Apply) and part.operation is functions.FUNCTIONS["atan2"]:
                (y, x), angle = part.args, evaluate([part], self.engine)[0]
                cos, sin = Constant(np.cos(angle)), Constant(np.sin(angle))
                change = (y * cos - x * sin).through(part.operation, x * cos + y * sin)
                turned[part] = change + Constant(angle)
        return substitute([self.term], turned)[self.term] if turned else self.term

    @cached_property
    def _variant(self) -> FirstOrder | None:
        """Angles stay on their circle. Draws would leave a bent valley, so its errors are held."""
        term = (
            held(self._on_circle, lambda source: source.is_bent)
            if self.is_bent
            else self._on_circle
        )
        return None if term is self.term else FirstOrder(term, self.engine, screen=True)

    @property
    def _judged(self) -> FirstOrder:
        """What the check looks at. To cache `self` would keep its draws until a full collection."""
        return self._variant or self

    @cached_property
    def failing(self) -> Array:
        """The flat rows in which first order misses the variance, or has no slope."""
        if self.is_sound:
            return np.arange(0)
        rows = self._judged.failing_rows(verdict.WARNING)
        return rows if self.invalid is None else np.union1d(rows, self.rows_without_a_slope())

    def drawn(self, rows: Array, samples: int | None = None) -> Drawn:
        if (key := rows.tobytes()) not in self._drawn:
            term, own = self._on_circle, self.settings
            settings = MonteCarlo(own.engine, samples=samples or own.samples, seed=own.seed)
            simulation = settings.propagate(_in_rows(term, rows))
            simulation.value  # noqa: B018  any refusal must come now
            self._drawn[key] = Drawn(term.shape, rows, simulation)
        return self._drawn[key]

    @cached_property
    def _for_quantiles(self) -> Drawn | None:
        """The failing rows, and those in which shapes or Student's t move an interval's end."""
        rows, judged = self.failing, self._judged
        if self._lopsided:
            return None
        if judged.shaped and len(rows) < self.value.size:
            tangent = FirstOrder(tangent_of(judged.term), self.engine, screen=True)
            rows = np.union1d(rows, tangent.failing_rows(_OF_SHAPES))
            if len(rows) < self.value.size:
                rows = np.union1d(rows, judged.failing_rows(verdict.OF_INTERVAL))
        if len(rows) < self.value.size and (reach := self._reach_of_t()) > _FARTHER:
            # The check looks at the normal law's ends, and curvature grows as the square.
            limits = verdict.Limits(math.inf, verdict.WARNING.end / reach**2, False)
            rows = np.union1d(rows, judged.failing_rows(limits))
        return self.tried(rows)

    def _reach_of_t(self) -> float:
        """How many times as far out a 95% interval ends as it would under the normal law."""
        if all(source.dof == math.inf for source in self.sources):
            return 1.0
        fewest = np.fmin.reduce(np.ravel(self.dof(TOTAL)), initial=math.inf)
        return float(special.stdtrit(fewest, 0.975) / special.ndtri(0.975))

    def _of_kind(self, kind: str) -> Verified | None:
        """The term with the other kind held, if that differs and first order fails anywhere."""
        if self.is_all(kind):
            return None
        if kind not in self._by_kind:
            alone = held(self.term, lambda source: source.kind != kind)
            self._by_kind[kind] = Verified(alone, self.settings)
        own = self._by_kind[kind]
        return own if own._for_quantiles or self.failing.size else None

    def quantile(self, probability: Array, kind: str) -> Array:
        if alone := self._of_kind(kind):
            return alone.quantile(probability, TOTAL)

        def first_order() -> Array:
            return FirstOrder.quantile(self, probability, kind) + self._miss(probability, kind)

        if not (drawn := self._drawn_for(kind, lambda: probability)):
            return first_order()
        return drawn.put(drawn.simulation.quantile(drawn.taken(probability), kind), first_order)

    def interval(self, level: float, kind: str, shortest: bool) -> tuple[Array, Array]:
        if alone := self._of_kind(kind):
            return alone.interval(level, TOTAL, shortest)

        def first_order() -> tuple[Array, Array]:
            low, high = FirstOrder.interval(self, level, kind, shortest)
            if level <= tails.CHECKED_LEVEL:
                return low, high
            below, above = (self._miss(np.asarray((1 + s * level) / 2), kind) for s in (-1, 1))
            return low + below, high + above

        if not (drawn := self._drawn_for(kind, lambda: np.asarray((1 - level) / 2))):
            return first_order()
        ends = np.array(drawn.simulation.interval(level, kind, shortest))
        low, high = drawn.put(ends, lambda: np.array(first_order()))
        return low, high

    def _drawn_for(self, kind: str, chances: Callable[[], Array]) -> Drawn | None:
        """The rows to draw for a question about limits that have these chances."""
        if not self.is_all(kind):
            return None
        drawn = self._for_quantiles
        if len(self.shaped) < 2 or (drawn and drawn.is_whole):
            return drawn
        tail = np.fmin.reduce(0.5 - abs(chances() - 0.5), axis=None, initial=0.5)
        rows = tails.rows_with_other_tails(self._judged, float(tail))
        return self.tried(np.union1d(rows, drawn.rows) if drawn else rows)

    def tried(self, rows: Array) -> Drawn | None:
        try:
            return self.drawn(rows) if rows.size else None
        except SympropError:  # it cannot be drawn, so first order stands, with its warning
            return None

    def probability(self, above: Array, below: Array) -> Array:
        shape = np.broadcast_shapes(above.shape, below.shape, self.term.shape)
        if shape[len(shape) - len(self.term.shape) :] != self.term.shape:
            return Verified(self.term + zeros(shape), self.settings).probability(above, below)

        def first_order() -> Array:
            return FirstOrder.probability(self, *map(self._on_tangent, (above, below)))

        if not (drawn := self._drawn_for(TOTAL, partial(super().probability, above, below))):
            return first_order()
        simulation, limits = drawn.simulation, [drawn.taken(own) for own in (above, below)]
        chances = tails.between(simulation, simulation.probability(*limits), *limits)
        return drawn.put(chances, first_order)

    def _miss(self, probability: Array, kind: str) -> Array | float:
        """How far a quantile beyond those that the check has seen lies from first order's."""
        is_far = abs(probability - 0.5) > tails.CHECKED_LEVEL / 2 + 1e-9
        if self._lopsided or not is_far.any():
            return 0.0
        judged = self._judged
        if not self.is_all(kind):
            judged = self._by_kind[kind]._judged
        return tails.miss(judged, np.where(is_far, self._score(probability, kind), 0))

    def _on_tangent(self, limit: Array) -> Array:
        return limit if self._lopsided else tails.on_tangent(self._judged, limit)

    @property
    def may_be_lopsided(self) -> bool:
        laws = (noise.source.laws[noise.member] for noise in self.shaped)
        is_skewed = not all(isinstance(law, UniformLaw | ArcsineLaw) for law in laws)
        return bool(self._lopsided or (is_skewed and self._for_quantiles))

    def doubt(self) -> Doubt | None:
        if self.is_sound:
            return None
        if self.failing.size:
            doubt = super().doubt()
            return doubt and replace(doubt, methods=())
        # Within a bent valley, first order is right for the curve, and unproven for all else.
        is_curve = any(source.role and source.kind == ALEATORIC for source in self.sources)
        return super().doubt() if self.is_bent and not (is_curve or self._lopsided) else None

    def doubt_of_shape(self, kind: str) -> Doubt | None:
        is_mended = (self._of_kind(kind) or self)._for_quantiles or self._variant
        return None if is_mended else super().doubt_of_shape(kind)


class Mended(Propagation):
    """A term whose variance comes from draws in some rows. Its value stays the formula's."""

    method = "montecarlo"
    remainder_label = "interactions"

    def __init__(self, first: Verified, drawn: Drawn) -> None:
        super().__init__(first.term, first.engine)
        self.first, self.drawn, self.simulation = first, drawn, drawn.simulation
        self.samples = drawn.simulation.samples

    def alike(self, term: Term) -> Mended:
        """A variant of the term, with the same draws in the same rows."""
        first = Verified(term, self.first.settings)
        return Mended(first, first.drawn(self.drawn.rows, self.samples))

    @property
    def nominal(self) -> Array:
        return self.first.nominal

    @cached_property
    def value(self) -> Array:
        # The shift from curvature does not average out, so a sum may lie far from its formula.
        is_sum = all(isinstance(part, RowSum) for part in affine_parts(self.term))
        nominal = self.drawn.taken(self.nominal)
        mean = np.where(np.isfinite(nominal), self.simulation.value, np.nan)
        own = np.where(is_sum | np.isnan(mean), mean, nominal)
        return self.drawn.put(own, lambda: self.first.value)

    @property
    def required_terms(self) -> list[Term]:
        return self.first.required_terms

    def variance(self, kind: str) -> Array:
        return self.drawn.put(self.simulation.variance(kind), lambda: self.first.variance(kind))

    def std(self, kind: str) -> Array:
        return self.drawn.put(self.simulation.std(kind), lambda: self.first.std(kind))

    def dof(self, kind: str) -> Array:
        return self.first.dof(kind)

    def source_deviations(self) -> dict[Source, float]:
        found = self.simulation.source_deviations()
        is_valid = ~np.isnan(self.value).reshape(-1)
        count = np.count_nonzero(is_valid)
        is_valid[self.drawn.rows] = False
        if not (rest := np.flatnonzero(is_valid)).size:
            return found
        others = FirstOrder(_in_rows(self.term, rest), self.engine).source_deviations()
        weight, of_others = math.sqrt(1 - len(rest) / count), math.sqrt(len(rest) / count)
        return {
            source: math.hypot(weight * found.get(source, 0), of_others * others.get(source, 0))
            for source in self.sources
        }

    def row_covariance(self) -> Array:
        whole = self.first.drawn(np.arange(self.value.size)).simulation
        with np.errstate(all="ignore"):
            scale = np.where(whole.std(TOTAL) == 0, 0, self.std(TOTAL) / whole.std(TOTAL)).ravel()
        return np.asarray(whole.row_covariance() * scale * scale[:, None])

    def quantile(self, probability: Array, kind: str) -> Array:
        return self.first.quantile(probability, kind)

    def interval(self, level: float, kind: str, shortest: bool) -> tuple[Array, Array]:
        return self.first.interval(level, kind, shortest)

    def probability(self, above: Array, below: Array) -> Array:
        return self.first.probability(above, below)

    def lost_draws(self) -> Array:
        shares = self.simulation.lost_draws()
        return self.drawn.put(np.where(shares > _HARMLESS_LOSS, shares, 0), lambda: 0.0)

    @property
    def may_be_lopsided(self) -> bool:
        return True

    def unsettled(self) -> Doubt | None:
        return self.simulation.unsettled()

    def sampling(self) -> Sampling:
        samples, *errors, stable = self.simulation.sampling()
        figures = [self.drawn.put(np.asarray(own), lambda: 0.0) for own in errors]
        figures.append(self.drawn.put(np.asarray(stable), lambda: True))
        return Sampling(samples, *map(public, figures))


def _in_rows(term: Term, rows: Array) -> Term:
    if len(rows) == math.prod(term.shape):
        return term
    picked = select_rows([term], RowPicker(term.shape, rows))[term]
    return picked if picked.shape == rows.shape else picked + zeros(rows.shape)

"""A few rows of a term and its tangent, both at the same fixed, evenly spread points."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from functools import lru_cache

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.graph.chain_rule import Entry, derivatives
from symprop.graph.noise import FieldError, Noise
from symprop.graph.rewriting import select_rows, transform
from symprop.graph.routines import Call, Output
from symprop.graph.terms import Constant, RowPicker, RowSum, Term, total, upstream
from symprop.inputs.laws import NORMAL, ScipyLaw, StudentLaw, scipy_moments
from symprop.kernels.evaluation import evaluate
from symprop.kernels.replay import Replay
from symprop.methods.populations import representatives

_BIAS_ROWS, _BIAS_POINTS = 256, 64


class Probe:
    """`rows` is None for a scalar. Its `slopes`, if given, spare work that the caller has done."""

    def __init__(
        self, term: Term, rows: Array | None, slopes: Mapping[Entry, Term] | None = None
    ) -> None:
        original = term
        if rows is not None:
            term = select_rows([term], RowPicker(term.shape, rows[:, None]))[term]
        self.terms = _within_rows(term)
        if any(isinstance(part, Call) and not part.routine.smooth for part in self.terms):
            term = transform([term], _trend)[term]
            self.terms = _within_rows(term)
        self.term, self.count = term, 1 if rows is None else len(rows)
        self.entries = [part for part in self.terms if isinstance(part, Entry) and part.uncertain]
        slopes = slopes if slopes is not None and term is original else derivatives(term)
        self.nominal, *values = evaluate([term, *slopes.values()], "numpy", term.shape)
        self.slopes = dict(zip(slopes, values, strict=True))
        self._replay = Replay([term], self.entries, "numpy", forgiving=True)
        self._columns: dict[Entry, slice] = {}
        self.dimensions = 0
        same = representatives(e.draw.population for e in self.entries if isinstance(e, Noise))
        places: dict[Hashable, slice] = {}
        for entry in self.entries:
            key, count = _variables(entry, same)
            if key not in places:
                places[key] = slice(self.dimensions, self.dimensions + count)
                self.dimensions += count
            self._columns[entry] = places[key]
        self._sums = {e: _spread_and_bias(e) for e in self.entries if isinstance(e, RowSum)}

    def errors(self, scores: Array) -> dict[Term, Array]:
        """The entries' values at these points, which are variables × points."""
        return {entry: self._error(entry, scores[self._columns[entry]]) for entry in self.entries}

    def _error(self, entry: Entry, scores: Array) -> Array:
        if isinstance(entry, RowSum):
            spread, bias = self._sums[entry]
            return np.asarray(entry.value + bias + spread * scores[0])
        if isinstance(entry, FieldError):
            factor = evaluate(entry.place.row_factor(entry.output), "numpy")
            return np.asarray(sum(part * own for part, own in zip(factor, scores, strict=False)))
        mixing = entry.source.factor
        score = scores[entry.member] if mixing is None else mixing[entry.member] @ scores
        law = entry.source.laws[entry.member]
        # First order leaves the tails of t to the degrees of freedom.
        if isinstance(law, StudentLaw) or (
            isinstance(law, ScipyLaw) and np.ndim(scipy_moments(law.distribution)[0])
        ):
            law = NORMAL
        shape = evaluate(entry.shape_parameters, "numpy") if entry.shape_parameters else ()
        return law.from_score(np.asarray(score), *shape)

    def changes(self, errors: Mapping[Term, Array], points: int) -> tuple[Array, Array]:
        """The term's change from nominal and its tangent's, each as rows × points."""
        actual, tangent = np.empty((self.count, points)), np.zeros((self.count, points))
        with np.errstate(all="ignore"):
            actual[:] = self._replay.run(errors, careful=False)[0] - self.nominal
            for entry, slope in self.slopes.items():
                if isinstance(entry, RowSum):
                    tangent += slope * (errors[entry] - entry.value - self._sums[entry][1])
                else:
                    tangent += slope * errors[entry]
        return actual, tangent

    def sum_bias(self, entry: RowSum) -> Array:
        return self._sums[entry][1]


def _within_rows(term: Term) -> list[Term]:
    return upstream(
        [term], lambda part: () if isinstance(part, Entry) or not part.uncertain else part.args
    )


def _variables(entry: Entry, same: Mapping[object, object]) -> tuple[Hashable, int]:
    """Which independent variables an entry depends on, and how many they are."""
    if isinstance(entry, RowSum):
        return entry, 1
    if isinstance(entry, FieldError):
        return entry.place, entry.place.field.output_count
    source, chosen = entry.source, entry.draw.chosen
    factor = source.factor
    key = same[entry.draw.population], None if chosen is None else chosen.tobytes()
    return key, len(source.laws) if factor is None else factor.shape[1]


def _trend(term: Term) -> Term:
    """A forest's steps are accounted for by a source of their own, so it counts as its trend."""
    if not (isinstance(term, Output) and term.uncertain and not term.call.routine.smooth):
        return term

    def nominal(part: Term) -> Term:
        return Constant(evaluate([part], "numpy")[0], term.node)

    moving = [(arg, term.call.slope(at)) for at, arg in enumerate(term.call.args) if arg.uncertain]
    return nominal(term) + total(
        nominal(slope) * (arg - nominal(arg))
        for arg, slopes in moving
        if (slope := slopes[term.index]) is not None
    )


def _spread_and_bias(sums: RowSum) -> tuple[Array, Array]:
    """Rows' errors average out in a sum, but the shift that curvature gives each row does not."""
    from symprop.methods.linear import FirstOrder

    spread = FirstOrder(sums, "auto").std("total")
    length, count = sums.rows.shape[-1], math.prod(sums.shape)
    if not length or not sums.args[0].shape:
        return spread, np.zeros(())
    taken = np.unique(np.linspace(0, length - 1, max(_BIAS_ROWS // count, 16)).astype(int))
    probe = Probe(sums.args[0], sums.rows[..., taken].reshape(-1))
    errors = probe.errors(stratified_scores(probe.dimensions, _BIAS_POINTS))
    actual, tangent = probe.changes(errors, _BIAS_POINTS)
    shifts = np.nan_to_num(actual - tangent, posinf=0, neginf=0).reshape(*sums.shape, -1)
    return spread, np.asarray(sums.weight * length * shifts.mean(axis=-1))


@lru_cache(maxsize=32)
def _cached_scores(dimensions: int, points: int) -> Array:
    strata = special.ndtri(0.5 + (np.arange(points // 2) + 0.5) / points)
    strata /= np.sqrt(np.mean(strata**2))
    generator = np.random.default_rng(dimensions)
    half = generator.permuted(np.broadcast_to(strata, (dimensions, len(strata))), axis=1)
    half *= generator.choice([-1.0, 1.0], half.shape)
    if 1 < dimensions <= points // 16:  # take out the chance correlation between variables
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / len(strata)), half)
    scores = np.concatenate([half, -half], axis=1)
    scores.flags.writeable = False
    return scores


def stratified_scores(dimensions: int, points: int) -> Array:
    """A Latin hypercube of normal scores in mirrored pairs, always the same."""
    make = _cached_scores if dimensions * points <= 1_000_000 else _cached_scores.__wrapped__
    return make(dimensions, points)


def with_tails(scores: Array) -> tuple[Array, Array]:
    """The points, then the same at twice the distance, with weights that undo the stretch.

    A rare, large step then shows (defensive importance sampling: Hesterberg, 1995).
    """
    dimensions = len(scores)
    stretch = 1 + min(1.0, 2 / math.sqrt(dimensions or 1))
    both = np.concatenate([scores, stretch * scores], axis=1)
    log_ratio = np.einsum("ij,ij->j", both, both) * (1 - stretch**-2) / 2
    weights = special.expit(dimensions * math.log(stretch) - log_ratio)
    return both, weights / weights.sum()

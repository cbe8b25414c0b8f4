"""A few rows of a term and its tangent, both at the same fixed, evenly spread points."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.core.chain_rule import Entry, derivatives
from symprop.core.evaluation import evaluate
from symprop.core.laws import (
    EmpiricalLaw,
    Law,
    NormalLaw,
    ScipyLaw,
    StudentLaw,
    scipy_moments,
)
from symprop.core.noise import FieldError, Noise
from symprop.core.replay import Replay
from symprop.core.rewriting import select_rows, transform
from symprop.core.routines import Call
from symprop.core.terms import RowPicker, RowSum, Term
from symprop.methods.linearity.coupling import Coupling, coupled_entries
from symprop.methods.linearity.points import stratified_scores
from symprop.methods.variables import Variables, as_trend, variables_of, within_rows

_SUMMAND_ROWS, _BIAS_POINTS, _CURVE_POINTS = 256, 64, 256
_CURVE_SCORES = special.ndtri((np.arange(_CURVE_POINTS) + 0.5) / _CURVE_POINTS)


class Probe:
    """`rows` is None for a scalar. Its `slopes` and `std` spare work that the caller has done.

    With `shapes`, the tangent's inputs are normal, as a first-order interval takes them to be.
    """

    def __init__(
        self,
        term: Term,
        rows: Array | None,
        slopes: Mapping[Entry, Term] | None = None,
        std: Array | None = None,
        shapes: bool = False,
    ) -> None:
        original, self.shapes = term, shapes
        if rows is not None:
            term = select_rows([term], RowPicker(term.shape, rows[:, None]))[term]
        self.terms = within_rows([term])
        if any(isinstance(part, Call) and not part.routine.smooth for part in self.terms):
            term = transform([term], as_trend)[term]
            self.terms = within_rows([term])
        self.term, self.count = term, 1 if rows is None else len(rows)
        self.entries = [part for part in self.terms if isinstance(part, Entry) and part.uncertain]
        self.cost = sum(part.routine.cost for part in self.terms if isinstance(part, Call))
        slopes = slopes if slopes is not None and term is original else derivatives(term)
        self.nominal, *values = evaluate([term, *slopes.values()], "numpy", term.shape)
        self.slopes = dict(zip(slopes, values, strict=True))
        self._replay = Replay([term], self.entries, "numpy", forgiving=True)
        self._variables, self.dimensions = _numbered_variables(self.entries)
        sums = [entry for entry in self.entries if isinstance(entry, RowSum)]
        self._totals = dict(zip(sums, evaluate(sums, "numpy") if sums else (), strict=True))
        self.bends = {
            entry: _bend_of(entry, std if entry is original else None, shapes) for entry in sums
        }
        self._spreads: dict[Entry, Array] = {e: bend.spread for e, bend in self.bends.items()}
        coupled = coupled_entries(self.entries)
        for entry in coupled:
            if isinstance(entry, FieldError):
                self._spreads[entry] = np.hypot.reduce(_row_factor(entry), initial=0)
        self._coupling = Coupling(coupled, self._spreads) if coupled else None

    def errors(self, scores: Array, as_normal: bool = False) -> dict[Term, Array]:
        """The entries' errors at these points, which are variables × points.

        A sum's is in its own standard deviations, since it may bend where it has no slope.
        """
        # The members of a group share one array of variables, whose scores are gathered once.
        shared = {id(own): own for own in self._variables.values()}
        gathered = {key: scores[own] for key, own in shared.items()}
        errors: dict[Term, Array] = {
            entry: self._error(entry, gathered[id(self._variables[entry])], as_normal)
            for entry in self.entries
        }
        for entry, own in self._coupling.correlated(errors).items() if self._coupling else ():
            errors[entry] = own * self._spreads[entry] if isinstance(entry, FieldError) else own
        return errors

    def _error(self, entry: Entry, scores: Array, as_normal: bool) -> Array:
        if isinstance(entry, RowSum):
            return np.asarray(scores[0])
        if isinstance(entry, FieldError):
            if entry in self._spreads:  # the coupling scales it
                return np.asarray(scores[entry.output])
            pairs = zip(_row_factor(entry), scores, strict=True)
            return np.asarray(sum(part * own for part, own in pairs))
        return noise_error(entry, scores, as_normal)

    def values(self, errors: Mapping[Term, Array]) -> dict[Term, Array]:
        """What the entries are, given their errors."""
        values = dict(errors)
        for entry, bend in self.bends.items():
            error = errors[entry]
            values[entry] = self._totals[entry] + bend.spread * error + bend.at(error)
        return values

    def changes(self, errors: Mapping[Term, Array], points: int) -> tuple[Array, Array]:
        """The term's change from nominal and its tangent's, each as rows × points."""
        actual = np.empty((self.count, points))
        with np.errstate(all="ignore"):
            actual[:] = self._replay.run(self.values(errors), careful=False)[0] - self.nominal
        return actual, self.tangent(errors, points)

    def tangent(self, errors: Mapping[Term, Array], points: int) -> Array:
        tangent = np.zeros((self.count, points))
        with np.errstate(all="ignore"):
            for entry, slope in self.slopes.items():
                scale = self.bends[entry].spread if isinstance(entry, RowSum) else 1
                tangent += slope * scale * errors[entry]
        return tangent

    def changes_at(self, scores: Array, own_errors: bool = True) -> tuple[Array, Array]:
        """As `changes`, at points. Without `own_errors`, only the errors that rows share move."""

        def errors(as_normal: bool) -> dict[Term, Array]:
            found = self.errors(scores, as_normal)
            return found if own_errors else {e: own * (not e.shape) for e, own in found.items()}

        actual, tangent = self.changes(errors(False), scores.shape[1])
        if self.shapes and shaped_noises(self.entries):
            tangent = self.tangent(errors(True), scores.shape[1])
        return actual, tangent


def noise_error(noise: Noise, scores: Array, as_normal: bool) -> Array:
    """The noise at these scores of its source's variables."""
    source, member = noise.draw.source, noise.member
    mixing, law = source.factor, source.laws[member]
    score = scores[member] if mixing is None else np.tensordot(mixing[member], scores, 1)
    # First order leaves the tails of t to the degrees of freedom.
    if (
        type(law) in (NormalLaw, StudentLaw)
        or (as_normal and has_own_shape(law))
        or (isinstance(law, ScipyLaw) and np.ndim(scipy_moments(law.distribution)[0]))
    ):
        return np.asarray(score)
    shape = evaluate(noise.shape_parameters, "numpy") if noise.shape_parameters else ()
    return law.from_score(np.asarray(score), *shape)


def noise_errors(
    noises: Sequence[Noise], scores_of: Callable[[int], Array], as_normal: bool
) -> list[Array]:
    """Noises of independent draws, given the scores for so many variables."""
    variables, count = {}, 0
    for noise in noises:
        if noise.draw not in variables:
            source = noise.draw.source
            rank = len(source.laws) if source.factor is None else source.factor.shape[1]
            variables[noise.draw], count = slice(count, count + rank), count + rank
    scores = scores_of(count)
    return [noise_error(noise, scores[variables[noise.draw]], as_normal) for noise in noises]


def has_own_shape(law: Law) -> bool:
    """Whether a first-order interval ignores its shape. It allows for t, and for residuals."""
    return not isinstance(law, NormalLaw | StudentLaw | EmpiricalLaw)


def shaped_noises(entries: Iterable[Term]) -> list[Noise]:
    return [e for e in entries if isinstance(e, Noise) and has_own_shape(e.source.laws[e.member])]


def _row_factor(error: FieldError) -> Array:
    factor = error.place.row_factor(error.output)
    return np.array(evaluate(factor, "numpy", error.shape))


def _numbered_variables(entries: Sequence[Entry]) -> tuple[dict[Entry, Array], int]:
    """Which independent variables each entry depends on, and how many there are in all."""
    sets: dict[Term, Variables] = {e: own for own in variables_of(entries) for e in own.errors}
    numbers: dict[Hashable, Array] = {}
    keys: dict[Entry, Hashable] = {}
    copies: dict[Hashable, dict[Hashable, Array]] = {}
    dimensions = 0
    for entry in entries:
        if isinstance(entry, Noise):
            keys[entry] = sets[entry], entry.draw.copies.tobytes()
            copies.setdefault(sets[entry], {})[keys[entry]] = entry.draw.copies.reshape(-1)
        else:  # sums, and a fit's errors at several places, are left to the coupling
            keys[entry] = entry.place if isinstance(entry, FieldError) else entry
        if keys[entry] not in numbers:
            count = sets[entry].rank if entry in sets else 1
            numbers[keys[entry]] = np.arange(dimensions, dimensions + count)
            dimensions += count
    for layouts in copies.values():
        if len(layouts) > 1 and any(len(own) > 1 for own in layouts.values()):
            numbers |= _shared_within_rows(layouts, numbers)
    return {entry: numbers[key] for entry, key in keys.items()}, dimensions


def _shared_within_rows(
    layouts: Mapping[Hashable, Array], numbers: Mapping[Hashable, Array]
) -> dict[Hashable, Array]:
    """Variables × rows. Two selections of rows may hold the same copy in some rows only."""
    firsts = []
    for copies in np.transpose(np.broadcast_arrays(*layouts.values())):
        _, first, back = np.unique(copies, return_index=True, return_inverse=True)
        firsts.append(first[back])
    own = np.array([numbers[key] for key in layouts])
    return {key: own[first].T for key, first in zip(layouts, np.transpose(firsts), strict=True)}


class Bend(NamedTuple):
    """How a sum departs from its tangent. Its rows' own errors average out, but curvature stays."""

    spread: Array
    bias: Array
    # Sums × scores: the further shift of each quantile, from the errors that all rows share.
    curves: Array | None = None

    def at(self, scores: Array) -> Array:
        if self.curves is None:
            return self.bias
        rows = max(len(self.curves), len(np.atleast_2d(scores)))
        pairs = (np.broadcast_to(own, (rows, own.shape[-1])) for own in (scores, self.curves))
        shifts = [np.interp(own, _CURVE_SCORES, curve) for own, curve in zip(*pairs, strict=True)]
        return np.asarray(self.bias + shifts)


def _bend_of(sums: RowSum, spread: Array | None, shapes: bool) -> Bend:
    """Each is found once, since a sum's rows may hold earlier sums, and those rows others again."""
    key = shapes, sums.shape, sums.rows[..., :1].tobytes()
    if key not in sums.bends:
        sums.bends[key] = _sampled_bend(sums, spread, shapes)
    bend: Bend = sums.bends[key]
    return bend


def _sampled_bend(sums: RowSum, spread: Array | None, shapes: bool) -> Bend:
    """From an even sample of the rows."""
    from symprop.methods.linear import FirstOrder

    length, count = sums.rows.shape[-1], math.prod(sums.shape)
    if count > 1 and length:
        # A probe of an outer sum repeats these, and each level of nesting would multiply them.
        lines = sums.rows.reshape(count, length)
        _, first, back = np.unique(lines[:, 0], return_index=True, return_inverse=True)
        if len(first) < count:
            distinct = RowSum(sums.args[0], lines[first], sums.weight, sums.node)
            distinct.bends = sums.bends
            own = _bend_of(distinct, None, shapes)
            curves = None if own.curves is None else own.curves[back]
            spread, bias = (part[back].reshape(sums.shape) for part in (own.spread, own.bias))
            return Bend(spread, bias, curves)
    spread = FirstOrder(sums, "auto").std("total") if spread is None else spread
    if not length:
        return Bend(spread, np.zeros(()))
    taken = np.unique(np.linspace(0, length - 1, max(_SUMMAND_ROWS // count, 16)).astype(int))
    summand = sums.args[0]
    probe = Probe(
        summand, sums.rows[..., taken].reshape(-1) if summand.shape else None, shapes=shapes
    )

    def summed(actual: Array, tangent: Array) -> list[Array]:
        """The tangent, and the departure from it, as sums × points."""
        points = actual.shape[1]
        with np.errstate(all="ignore"):
            both = np.nan_to_num([tangent, actual - tangent], posinf=0, neginf=0)
        rows = np.broadcast_to(both, (2, count * len(taken), points))
        return list(sums.weight * length * rows.reshape(2, count, -1, points).mean(axis=2))

    errors = probe.errors(stratified_scores(probe.dimensions, _BIAS_POINTS))
    bias = summed(*probe.changes(errors, _BIAS_POINTS))[1].mean(axis=1).reshape(sums.shape)
    if all(entry.shape for entry in probe.entries):  # the rows share no error
        return Bend(spread, bias)
    scores = stratified_scores(probe.dimensions + 1, _CURVE_POINTS)
    tangent, departure = summed(*probe.changes_at(scores, own_errors=False))
    with np.errstate(all="ignore"):
        whole = np.reshape(spread, (-1, 1))
        explained = np.nan_to_num((tangent / whole).var(axis=1, keepdims=True)).clip(max=1)
        tangent += whole * np.sqrt(1 - explained) * scores[-1]
        curves = np.sort(tangent + departure) - np.sort(tangent)
        return Bend(spread, bias, curves - curves.mean(axis=1, keepdims=True))

"""First-order quantiles that are not symmetric: from a fit's profile, or from its residuals."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.core.chain_rule import adjoints
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.laws import EmpiricalLaw
from symprop.core.replay import Replay
from symprop.core.terms import ZERO, Apply, Constant, RowPicker, Term
from symprop.methods.variables import is_affine

# From a probability to each row's quantile.
Quantiles = Callable[[float], Array]
# A file holds the quantiles at these normal scores, which include the ends of 90%, 95% and 99%.
_ENDS = special.ndtri([0.005, 0.025, 0.05])
SCORES = np.sort(np.r_[np.linspace(-5, 5, 41), _ENDS, -_ENDS])
_MONOTONE = {"divide", "exp", "expm1", "log", "log10", "log2", "log1p", "sqrt", "expit"}
_NOT_NEGATIVE = "a quantity that cannot be negative"
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 65)
_SKEW_SCORES = np.linspace(-4.5, 4.5, 361)
_MOST_RESIDUALS = 512


class Lopsided(Apply):
    """Its argument, with those quantiles. Any rewrite of the argument gives a plain term again."""

    __slots__ = ("picks", "quantiles")

    def __init__(
        self, term: Term, quantiles: Quantiles, node: str, picks: tuple[RowPicker, ...] = ()
    ) -> None:
        super().__init__(functions.IDENTITY, (term,), node)
        self.quantiles, self.picks = quantiles, picks

    def at_rows(self, args: tuple[Term, ...], pick: RowPicker) -> Term:
        return Lopsided(args[0], self.quantiles, self.node, (*self.picks, pick))

    def quantile(self, probability: float) -> Array:
        quantile = np.asarray(self.quantiles(probability))
        for pick in self.picks:
            quantile = pick(quantile) if quantile.shape else quantile
        return quantile

    def table(self) -> Array:
        """Its quantiles at `SCORES`, along a first axis, for a file."""
        quantiles = [self.quantile(float(special.ndtr(score))) for score in SCORES]
        return np.array([np.broadcast_to(own, self.shape) for own in quantiles])


def not_negative(term: Term) -> Term:
    """Return the same term, marked so that its quantiles stop at zero. Its moments stay."""
    return Apply(functions.IDENTITY, (term,), _NOT_NEGATIVE)


def floor_of(term: Term) -> float:
    """Return 0 for a marked term, and for sums and positive multiples of such, or else −∞."""
    keeping = functions.IDENTITY, functions.ADD, functions.MULTIPLY, functions.DIVIDE
    pending, seen, is_marked = [term], {term}, False
    while pending:
        if (part := pending.pop()).node == _NOT_NEGATIVE:
            is_marked = True
        elif isinstance(part, Apply) and part.operation in keeping:
            pending += {*part.args} - seen
            seen.update(part.args)
        elif not isinstance(part, Constant) or np.any(part.value < 0):
            return -np.inf
    return 0.0 if is_marked else -np.inf


def interpolated(table: Array, probability: float) -> Array:
    """A quantile from `Lopsided.table`."""
    place = float(np.interp(special.ndtri(probability), SCORES, range(len(SCORES))))
    if abs(place - round(place)) < 1e-9:  # its neighbour may be infinite
        return np.asarray(table[round(place)])
    low, share = int(place), place % 1
    return np.asarray((1 - share) * table[low] + share * table[low + 1])


class ScaledLopsided(NamedTuple):
    """A monotone function of a lopsided quantity, such as a half-life of a rate constant."""

    whole: Term
    term: Lopsided
    is_affine: bool

    @classmethod
    def within(cls, whole: Term) -> ScaledLopsided | None:
        term, affine = whole, True
        while isinstance(term, Apply) and not isinstance(term, Lopsided):
            uncertain = [arg for arg in term.args if arg.uncertain]
            if len(uncertain) != 1 or not (is_affine(term) or term.operation.name in _MONOTONE):
                return None
            term, affine = uncertain[0], affine and is_affine(term)
        return cls(whole, term, affine) if isinstance(term, Lopsided) else None

    def offsets(self, probabilities: Array) -> Array:
        """Return each quantile less the value. The probabilities broadcast with the rows."""
        slope = adjoints(self.whole).get(self.term, ZERO)
        value, centre, slopes = evaluate([self.whole, self.term, slope], "numpy")
        replay, offsets = Replay([self.whole], [self.term], "numpy"), np.zeros(())
        for probability in np.unique(probabilities).tolist():
            for sign, tail in (1, probability), (-1, 1 - probability):
                if (chosen := (probabilities == probability) & (sign * slopes > 0)).any():
                    quantile = self.term.quantile(tail)
                    offset = replay.run({self.term: quantile}, careful=False)[0] - value
                    # Past a pole, or the edge of the domain, that end is open.
                    side = sign * np.sign(quantile - centre)
                    offset = np.where(side * offset >= 0, offset, np.copysign(np.inf, side))
                    offsets = np.where(chosen, np.where(np.isnan(side), np.nan, offset), offsets)
        return offsets

    def chance_below(self, offset: Array) -> Array:
        """Return the inverse of `offsets`, interpolated in the normal score."""
        scores = np.linspace(-5, 5, 41)
        table = [self.offsets(np.asarray(special.ndtr(score))) for score in scores]
        score = np.full(np.broadcast(offset, table[0]).shape, -np.inf)
        for start, low, high in zip(scores, table, table[1:], strict=False):
            with np.errstate(all="ignore"):
                share = np.nan_to_num((offset - low) / (high - low), nan=1).clip(0, 1)
            score = np.where(offset > low, start + share * (scores[1] - scores[0]), score)
        return np.asarray(special.ndtr(np.where(offset >= table[-1], np.inf, score)))


@lru_cache(maxsize=16)
def _table(law: EmpiricalLaw) -> Array:
    """Angles × scores: quantiles of sin(angle)·residual + cos(angle)·normal."""
    levels = special.ndtri((np.arange(_MOST_RESIDUALS) + 0.5) / _MOST_RESIDUALS)
    residuals = law.from_score(levels)
    table = np.empty((len(_ANGLES), len(_SKEW_SCORES)))
    table[0], table[-1] = -law.from_score(-_SKEW_SCORES), law.from_score(_SKEW_SCORES)
    for place, angle in list(enumerate(_ANGLES))[1:-1]:
        centres, width = np.sin(angle) * residuals, np.cos(angle)
        grid = np.linspace(centres.min() - 5 * width, centres.max() + 5 * width, 400)
        below = special.ndtr((grid[:, None] - centres) / width).mean(axis=1)
        table[place] = np.interp(_SKEW_SCORES, special.ndtri(below.clip(1e-15, 1 - 1e-15)), grid)
    return table


def skewed_score(law: EmpiricalLaw, weight: Array, score: Array) -> Array:
    """The standardised quantile at a normal `score`, where the law has this signed `weight`."""
    from scipy.ndimage import map_coordinates

    angle = np.arcsin(np.nan_to_num(weight).clip(-1, 1))
    angle, score = np.broadcast_arrays(angle, np.nan_to_num(score))
    places = [np.interp(angle, _ANGLES, range(65)), np.interp(score, _SKEW_SCORES, range(361))]
    found = map_coordinates(_table(law), np.reshape(places, (2, -1)), order=1, mode="nearest")
    return np.asarray(found.reshape(angle.shape))


def unskewed_score(law: EmpiricalLaw, weight: Array, standardised: Array) -> Array:
    """The inverse of `skewed_score`."""
    from scipy.optimize.elementwise import find_root

    def miss(score: Array, weight: Array, target: Array) -> Array:
        return skewed_score(law, weight, score) - target

    ends = _SKEW_SCORES[[0, -1]]
    within = np.clip(standardised, *(skewed_score(law, weight, end) for end in ends))
    score = find_root(miss, ends, args=(weight, within), tolerances={"xatol": 1e-6}).x
    return np.where(np.isfinite(standardised), score, standardised)

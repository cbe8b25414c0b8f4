"""Quantities that know their own quantiles, as a fit's parameter does from its profile."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.terms import Apply, RowPicker, Term

# From a probability to each row's quantile.
Quantiles = Callable[[float], Array]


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

    def offset(self, probability: float) -> Array:
        """Return how far the quantile lies above the value."""
        quantile = np.asarray(self.quantiles(probability))
        for pick in self.picks:
            quantile = pick(quantile) if quantile.shape else quantile
        return np.asarray(quantile - evaluate([self], "numpy")[0])


class ScaledLopsided(NamedTuple):
    """A lopsided quantity times an exact factor, plus anything exact."""

    term: Lopsided
    factor: Array

    @classmethod
    def within(cls, term: Term) -> ScaledLopsided | None:
        steps = []
        while isinstance(term, Apply) and not isinstance(term, Lopsided):
            uncertain = [arg for arg in term.args if arg.uncertain]
            is_divisor = term.operation is functions.DIVIDE and term.args[1].uncertain
            if len(uncertain) != 1 or term.operation not in _AFFINE or is_divisor:
                return None
            steps.append(term)
            term = uncertain[0]
        if not isinstance(term, Lopsided):
            return None
        factor = np.ones(())
        for step in steps:
            exact = evaluate([arg for arg in step.args if not arg.uncertain], "numpy")
            if step.operation in (functions.MULTIPLY, functions.DIVIDE):
                factor = factor * exact[0] ** (1 if step.operation is functions.MULTIPLY else -1.0)
            elif step.operation in (functions.NEGATE, functions.SUBTRACT):
                factor = -factor if step.args[-1].uncertain else factor
        return cls(term, factor)

    def offsets(self, probabilities: Array) -> Array:
        """Return each quantile less the value. The probabilities broadcast with the rows."""
        offsets = np.zeros(())
        for probability in np.unique(probabilities).tolist():
            for sign, tail in (1, probability), (-1, 1 - probability):
                if (chosen := (probabilities == probability) & (sign * self.factor > 0)).any():
                    offsets = np.where(chosen, self.factor * self.term.offset(tail), offsets)
        return offsets

    def chance_below(self, offset: Array) -> Array:
        """Return the inverse of `offsets`, interpolated in the normal score."""
        from scipy import special

        scores = np.linspace(-5, 5, 41)
        table = [self.offsets(np.asarray(special.ndtr(score))) for score in scores]
        score = np.full(np.broadcast(offset, table[0]).shape, -np.inf)
        for start, low, high in zip(scores, table, table[1:], strict=False):
            with np.errstate(all="ignore"):
                share = np.nan_to_num((offset - low) / (high - low), nan=1).clip(0, 1)
            score = np.where(offset > low, start + share * (scores[1] - scores[0]), score)
        return np.asarray(special.ndtr(np.where(offset >= table[-1], np.inf, score)))


_AFFINE = (
    functions.IDENTITY,
    functions.NEGATE,
    functions.ADD,
    functions.SUBTRACT,
    functions.MULTIPLY,
    functions.DIVIDE,
)

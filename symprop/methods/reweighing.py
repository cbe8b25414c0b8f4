"""Estimates that weigh data against a prior, and must do so anew if either is better known.

A discrepancy, such as the fitted value less the prior's, has the expectation zero. The best
estimate is the one whose error is uncorrelated with every discrepancy.
"""

from collections.abc import Sequence

import numpy as np

from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.terms import Apply, Constant, Term, total
from symprop.methods.contributions import covariance

_MARK = "the weighing of data and priors"


def weighed(error: Term, discrepancies: Sequence[Term]) -> Term:
    """Return the same error, as a term that also carries the errors of the discrepancies."""
    if not discrepancies:
        return error
    carried: Term = Constant(0.0)
    for discrepancy in reversed(discrepancies):
        nothing = Apply(functions.MULTIPLY, (Constant(0.0), discrepancy))
        carried = Apply(functions.ADD, (nothing, carried))
    return Apply(functions.IDENTITY, (Apply(functions.ADD, (error, carried), _MARK),), error.node)


def is_weighed(term: Term) -> bool:
    return term.node == _MARK


def reweighed(term: Term) -> Term:
    """Return a `weighed` error as it is at best, for the sizes that its sources have now."""
    (error, carried), discrepancies = term.args, []
    while carried.args:
        nothing, carried = carried.args
        discrepancies.append(nothing.args[1])
    every = [error, *discrepancies]
    pairs = [total(covariance(a, b, "numpy").values()) for a in discrepancies for b in every]
    table = np.reshape(evaluate(pairs, "numpy"), (len(discrepancies), -1))
    stds = np.sqrt(table[:, 1:].diagonal()) + 1e-150
    gains = np.linalg.lstsq(table[:, 1:] / stds / stds[:, None], table[:, 0] / stds)[0] / stds
    corrections = [d * -gain for d, gain in zip(discrepancies, gains.tolist(), strict=True)]
    return weighed(total([error, *corrections]), discrepancies)

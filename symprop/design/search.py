"""The best design, by differential evolution.

The search needs no slopes, which trees lack. Each generation is one propagation, and where a chance
is simulated, all designs share the same draws.
"""

import itertools
import math
from contextlib import closing
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.parser import parse_formula
from symprop.core.terms import Apply, Term
from symprop.design.space import Space, combinations, names_in
from symprop.errors import (
    ExtrapolationWarning,
    SympropError,
    collected_warnings,
    listing,
    reissue,
    warn,
)
from symprop.methods.base import TOTAL
from symprop.methods.linear import Linear
from symprop.methods.monte_carlo.drawable import work_per_sample
from symprop.model import Model
from symprop.progress import track
from symprop.results import chances
from symprop.results.figures import require_level
from symprop.results.result import Result

_MOST_FACTORS, _MOST_ENUMERATED = 50, 4096
_SURVEYED, _POPULATION, _MOST_GENERATIONS, _PATIENCE = 256, 64, 1000, 50
_DRAWN_POPULATION, _DRAWN_GENERATIONS = 24, 8  # of a last search on costly draws
_FEWEST_DRAWS, _MOST_DRAWS = 2048, 262_144
# Beyond these operations for one draw, as with trees on uncertain features, first order leads.
_COSTLY_DRAW = 2000
_HOPELESS = 1e-9  # a chance that counts as none
# The search box overhangs each range by this share, so that it can land exactly on an end.
_OVERHANG = 0.05
# A design that misses the level costs at least this, and so loses to any design that meets it.
_INFEASIBLE = 1e100
_NO_RESULT = 1e10 * _INFEASIBLE


def best_design(
    model: Model, over: Any, data: Any, maximize: Any, minimize: Any, condition: Any, level: float
) -> dict[str, Any]:
    require_level(level)
    if maximize is not None and minimize is not None:
        raise SympropError(
            "Give maximize or minimize, but not both. Put the other goal in the condition, or "
            "weigh the two in one formula."
        )
    goal = minimize if maximize is None else maximize
    if goal is None and condition is None:
        raise SympropError(
            "There is nothing to optimize. Give maximize= or minimize= a formula such as "
            "'strength/cost', or condition= one such as 'strength > 40', or both."
        )
    if goal is not None and not isinstance(goal, str):
        raise SympropError(f"The goal must be a name or a formula as text, but got {goal!r:.60}.")
    if goal is not None and goal not in model._graph:
        model._require_known(parse_formula(goal).names)
        model = Model(model, {goal: goal})
    space = Space(model, over, data)
    if isinstance(data, dict) and (twice := [name for name in over if name in data]):
        raise SympropError(
            f"{listing(twice)} is both varied in over and fixed in the data. Take it out of one."
        )
    if len(space.factors) > _MOST_FACTORS:
        raise SympropError(
            f"over has {len(space.factors)} inputs, and the search takes {_MOST_FACTORS}. Fix "
            "those that matter least in the data."
        )
    search = _Search(space, goal, 1 if maximize is None else -1, condition, level)
    search.run()
    best = search.confirmed_best()
    # The designs that were rejected are no cause for a warning.
    reissue(one for one in search.cautions if not isinstance(one, ExtrapolationWarning))
    for name, is_far in space.extrapolating(best, search.names).items():
        if is_far:
            warn(
                ExtrapolationWarning,
                f"The best design lies outside the data of the model for {name!r}, whose error "
                "there may be far larger than stated. Each input may be in its range while no "
                "measured row combines them so. Narrow the ranges to where most rows lie, or "
                "measure this design and train again.",
                names=(name,),
            )
    return space.data(best)


class _Search:
    """Keeps every design that it has tried, with its chance and its cost. Lower costs win."""

    def __init__(
        self, space: Space, goal: str | None, sign: int, condition: str | None, level: float
    ) -> None:
        self.space, self.goal, self.sign = space, goal, sign
        self.condition, self.level = condition, level
        self.names = ([goal] if goal else []) + names_in(condition)
        middle = space.require_single(self.names)
        # About 50 draws must fall beyond the level.
        wanted = 2 ** math.ceil(math.log2(50 / min(level, 1 - level)))
        self.samples = min(max(wanted, _FEWEST_DRAWS), _MOST_DRAWS)
        self.is_costly = bool(condition) and work_per_sample(self._term(middle)) > _COSTLY_DRAW
        # What the true chance adds to the first-order reliability index, if draws are costly.
        self.offset = 0.0

    def _term(self, result: Result) -> Term:
        return chances._condition_term(self.condition, result._term_of, result._units)

    def run(self) -> None:
        self._search()
        if not self.is_costly or self.costs.min() == _NO_RESULT:
            return
        row = self.costs.argmin()
        true, approximate = self._confirm(self._design(row), self.samples), self.chances[row]
        offset = np.subtract(*special.ndtri(np.clip([true, approximate], 1e-9, 1 - 1e-9)))
        if self.goal and abs(offset) > 0.02 and 0 < true < 1:
            self.offset = offset
            self._search()
        elif not self.goal and abs(true - approximate) > 0.005:
            # An offset would move no maximum. So draws decide, among designs of every rank.
            ranks = np.linspace(0, 1, _DRAWN_POPULATION) ** 2 * (len(self.costs) - 1)
            self.is_costly = False
            self._search(self.tried[:, np.argsort(self.costs)[np.unique(ranks.astype(int))]].T)

    def _search(self, start: Array | None = None) -> None:
        """From a survey, or else briefly from these designs."""
        factors = self.space.factors
        self.tried = np.empty((len(factors), 0))
        self.chances, self.costs = np.empty((2, 0))
        self._best_costs: list[float] = []
        count = math.prod(math.inf if own.is_range else len(own.values) for own in factors)
        if count <= (_MOST_ENUMERATED if start is None else _SURVEYED):
            middles = [(np.arange(len(own.values)) + 0.5) / len(own.values) for own in factors]
            self._try(np.array(combinations(middles)))
            return
        generations = _MOST_GENERATIONS if start is None else _DRAWN_GENERATIONS
        if start is None:
            # A trained model is surest near its training rows, in spots that a survey would miss.
            survey = stats.qmc.Sobol(len(factors), rng=0).random(_SURVEYED)
            survey = np.vstack([survey, *self.space.measured_designs()])
            ranked = survey[np.argsort(self._try(survey.T), kind="stable")]
            start = ranked[: max(_POPULATION, 5 * len(factors))]
        progress = track(itertools.count(), "Searching designs")

        def after_generation(intermediate_result: Any) -> bool:
            next(progress)
            return self._has_settled(intermediate_result.population_energies)

        with closing(progress):  # type: ignore[type-var]
            optimize.differential_evolution(
                self._try,
                [(-_OVERHANG, 1 + _OVERHANG)] * len(factors),
                strategy="randtobest1bin",
                maxiter=generations,
                tol=0,
                rng=0,
                callback=after_generation,
                polish=False,
                init=start,
                updating="deferred",
                vectorized=True,
            )

    def _has_settled(self, population: Array) -> bool:
        """Whether the population agrees on a cost, or the best has long gained next to nothing."""
        self._best_costs.append(best := population.min())
        before = min(self._best_costs[:-_PATIENCE], default=np.inf)
        peers = self.costs[self.costs < (_INFEASIBLE if best < _INFEASIBLE else _NO_RESULT)]
        spread = np.quantile(peers, 0.75) - best if peers.size else 0
        return bool(np.median(population) - best <= 1e-8 * spread or before - best <= 1e-3 * spread)

    def _try(self, fractions: Array) -> Array:
        """Return the cost of each of factors × designs."""
        data, shape = self.space.data(self.space.at(fractions)), fractions.shape[1:]
        chance, cost = np.ones(shape), np.zeros(shape)
        with collected_warnings(), np.errstate(all="ignore"):
            result = self.space.model.propagate(data, outputs=[], samples=self.samples)
            if self.goal:
                cost = self.sign * evaluate([result._term_of(self.goal)], "numpy", shape)[0]
            if self.condition:
                index = _reliability_index(self._term(result))
                if self.is_costly:
                    chance *= special.ndtr(index + self.offset)
                else:
                    chance *= result.probability(self.condition)
                # The index breaks ties, as among the many designs whose chance is 0 or 1.
                score = special.ndtri(np.clip(chance, 1e-12, 1 - 1e-12))
                score += 1e-5 * np.arcsinh(np.nan_to_num(index))
                missed = _INFEASIBLE * (10 - score)
                cost = np.where(chance >= self.level, cost, missed) if self.goal else -score
        cost = np.where(np.isfinite(cost), cost, _NO_RESULT)
        self.tried = np.hstack([self.tried, fractions])
        self.chances, self.costs = np.append(self.chances, chance), np.append(self.costs, cost)
        return cost

    def _design(self, row: Any) -> list[Any]:
        return [value.item() for value in self.space.at(self.tried[:, row])]

    def _confirm(self, design: list[Any], samples: int | None = None) -> float:
        """Return a design's chance as the user will get it, and keep the warnings about it."""
        with collected_warnings() as self.cautions:
            result = self.space.model.propagate(
                self.space.data(design), outputs=[], samples=samples
            )
            return float(result.probability(self.condition)) if self.condition else 1.0

    def confirmed_best(self) -> list[Any]:
        """Return the best design whose chance also holds when it is propagated by itself."""
        if self.costs.min() == _NO_RESULT:
            with collected_warnings():  # this names the cause, if it can
                self.space.model.propagate(self.space.data(self._design(0)), outputs=self.names)
            raise SympropError("No design that was tried has a finite result. Check the ranges.")
        wanted, is_feasible = self.level, self.costs < _INFEASIBLE
        while self.goal and (rows := np.flatnonzero(is_feasible & (self.chances >= wanted))).size:
            row = rows[self.costs[rows].argmin()]
            if (shortfall := self.level - self._confirm(self._design(row))) <= 0:
                return self._design(row)
            # The allowance at least doubles each time, so that few designs need confirming.
            wanted = max(self.chances[row] + shortfall, 2 * wanted - self.level) + 1e-12
        order = np.lexsort((self.costs, -self.chances, self.costs == _NO_RESULT))
        likeliest = self._design(order[0] if self.goal else self.costs.argmin())
        chance = self._confirm(likeliest)
        if chance >= (self.level if self.goal else _HOPELESS):
            return likeliest
        where = ", ".join(
            f"{factor.name}={value:{'' if isinstance(value, str) else '.4g'}}"
            for factor, value in zip(self.space.factors, likeliest, strict=True)
        )
        asked = f" with a chance of {100 * self.level:g}%" if self.goal else ""
        raise SympropError(
            f"No design was found that meets {self.condition!r}{asked}. The nearest has "
            f"{100 * chance:.3g}%, at {where}. Widen the ranges, or ask for less."
        )


def _reliability_index(condition: Term) -> Array:
    """The normal score of a condition's chance, at first order and with independent parts.

    Unlike a simulated chance, it tells designs apart far out in the tails.
    """
    assert isinstance(condition, Apply)
    if condition.operation is functions.NOT:
        return -_reliability_index(condition.args[0])
    if condition.operation in (functions.AND, functions.OR):
        sign = 1 if condition.operation is functions.AND else -1  # De Morgan's law
        first, second = (sign * _reliability_index(part) for part in condition.args)
        both = special.ndtri_exp(special.log_ndtr(first) + special.log_ndtr(second))
        return np.asarray(sign * np.minimum(both, np.minimum(first, second)))
    gap = condition.args[0] - condition.args[1]
    truth, size = evaluate([condition, gap], "numpy")
    std = Linear("numpy").propagate(gap).std(TOTAL)
    # An exact comparison is certain, but its gap still shows the way.
    distance = np.where(std > 0, abs(size) / std, 1000 * (1 + np.arcsinh(abs(size))))
    return np.asarray((2 * truth - 1) * distance)

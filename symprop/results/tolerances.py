"""The loosest uncertainties of some inputs that keep a result's uncertainty at a target.

Scaling input i by the factor fᵢ costs wᵢ/fᵢ², as a mean of 1/fᵢ² times as many readings does. At
first order the variance is floor² + Σ vᵢfᵢ², and Lagrange's condition for the least cost makes fᵢ⁴
proportional to wᵢ/vᵢ.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from symprop.arrays import Array, is_positive_number
from symprop.core.source import Source
from symprop.errors import SympropError, listing
from symprop.printing.rounding import figure
from symprop.results.advice import Narrowing, is_input
from symprop.results.budget import combined
from symprop.results.budgeting import find_source, find_sources

# Beyond first order: the most rounds of refinement, and the change in a factor that ends them.
_MOST_ROUNDS, _SETTLED = 8, 0.01
_MOST_DOUBLINGS = 40


def tolerances(result: Narrowing, target: float, named: Any, cost: Any) -> dict[str, float]:
    """Return what `Estimate.tolerances` does. `named` and `cost` are as the user gave them."""
    name, labels = result.name, result.labels
    chosen = _chosen_sources(name, named, labels)
    names, weights = listing(map(labels.get, chosen)), _weights(cost, chosen, labels)

    def std_at(factors: Array) -> float:
        return result.std_with(dict(zip(chosen, map(float, factors), strict=True)))

    if (floor := std_at(np.zeros(len(chosen)))) >= target:
        left = result.what_if(dict.fromkeys(chosen, 0.0)).source_deviations()
        others = [own for own in left if own in labels and own not in chosen]
        others.sort(key=lambda own: -left[own])
        causes = [own for own in others if left[own] > 0.1 * floor] or others
        raise SympropError(
            f"{name!r} cannot reach {figure(target)}. Even with {names} exact, it has a floor of "
            f"{figure(floor)}, from {listing(map(labels.get, causes))}. Give a std above "
            "that, or see .advice() for what would lower the floor."
        )
    if result.adds_in_squares:
        contributions = np.array([result.deviations[source] for source in chosen])
        factors = _least_cost(weights, contributions)
        added = combined(list(np.nan_to_num(factors) * contributions))
        factors *= combined([target, -floor]) / added if added else math.nan
    else:
        factors = _refined(std_at, weights, target)
    if np.isnan(factors).all():
        raise SympropError(
            f"No uncertainty of {names} takes that of {name!r} to "
            f"{figure(target)}: it hardly depends on them. See its .budget(). If first order may "
            "miss their effect, propagate with method='montecarlo'."
        )
    return {labels[s]: float(f) for s, f in zip(chosen, _or_one(factors), strict=True)}


def _or_one(factors: Array) -> Array:
    """NaN marks an input without effect. It has no loosest tolerance, so it stays as it is."""
    return np.where(np.isnan(factors), 1.0, factors)


def _least_cost(weights: Array, contributions: Array) -> Array:
    """The cheapest factors, but for a common multiple, from the inputs' contributions at 1."""
    return np.asarray(weights**0.25 / np.sqrt(np.where(contributions > 0, contributions, np.nan)))


def _refined(std_at: Callable[[Array], float], weights: Array, target: float) -> Array:
    """For any method: Lagrange's condition, with each vᵢ measured anew at the latest factors."""
    factors = np.ones(len(weights))
    for round_number in range(_MOST_ROUNDS):
        here = _or_one(factors)
        std = std_at(here)
        tighter = np.array([std_at(here * (1 - 0.05 * one)) for one in np.eye(len(here))])
        with np.errstate(all="ignore"):
            # Below this, a change is rounding.
            falls = np.where(tighter < (1 - 1e-12) * std, 1 - (tighter / std) ** 2, 0.0)
        proposed = _least_cost(weights, np.sqrt(falls) / here)
        if round_number:  # a shorter step, or inputs that act through their squares oscillate
            proposed = proposed**0.7 * here**0.3
        if np.isnan(proposed).all():
            return proposed
        proposed *= np.nanmedian(here / proposed)
        factors = proposed * _multiple_reaching(std_at, proposed, target)
        if not (abs(factors / here - 1) > _SETTLED).any():
            break
    return factors


def _multiple_reaching(std_at: Callable[[Array], float], factors: Array, target: float) -> float:
    """The multiple of the factors at which the result has the target. NaN if there is none."""
    from scipy.optimize import brentq

    @cache
    def excess(doublings: float) -> float:
        return std_at(_or_one(factors * 2.0**doublings)) / target - 1

    step = 1 if excess(0) < 0 else -1
    for start in range(0, step * _MOST_DOUBLINGS, step):
        if excess(start) * excess(start + step) <= 0:
            return float(2.0 ** brentq(excess, start, start + step, xtol=1e-5))
    return math.nan


def _chosen_sources(name: str, named: Any, labels: Mapping[Source, str]) -> list[Source]:
    if named is None:
        if chosen := [source for source in labels if is_input(source)]:
            return chosen
        advice = " For a fitted model's error, use .next_experiments()." * bool(labels)
        raise SympropError(f"{name!r} has no uncertain input to set a tolerance for.{advice}")
    if not (chosen := find_sources(named, labels)):
        raise SympropError("sources is empty. Name some lines of the budget, or leave it out.")
    return list(dict.fromkeys(chosen))


def _weights(cost: Any, chosen: list[Source], labels: Mapping[Source, str]) -> Array:
    if not isinstance(cost, Mapping | None):
        raise SympropError(f"cost={cost!r:.60} must be a dict of weights, such as {{'T': 10}}.")
    weights = np.ones(len(chosen))
    for label, weight in (cost or {}).items():
        if (source := find_source(label, labels)) not in chosen:
            raise SympropError(
                f"{label!r} has a cost, but gets no tolerance. Add it to sources, or drop its cost."
            )
        if not is_positive_number(weight):
            raise SympropError(
                f"The cost of {label!r} is {weight!r:.60}. Give a positive number. To keep an "
                "input as it is, leave it out of sources."
            )
        weights[chosen.index(source)] = weight
    return weights

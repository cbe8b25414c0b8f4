"""What would narrow a result, and by how much."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from symprop.core.noise import FieldError, Noise
from symprop.core.source import ALEATORIC, EPISTEMIC, Source, unique_labels
from symprop.core.terms import Term, upstream
from symprop.errors import SympropError
from symprop.methods.base import Propagation
from symprop.methods.linear import FirstOrder
from symprop.methods.reweighing import is_weighed, reweighed
from symprop.printing.rounding import figure
from symprop.printing.table import Column, Table, Tabular
from symprop.results.budget import combined
from symprop.results.budgeting import find_source, spread

MOST_SOURCES = 10
# Four times the data is pointless if it narrows the result by less than this.
POINTLESS_BELOW = 0.05

# Propagates a result again, with each of these sources' standard deviations scaled.
WhatIf = Callable[[dict[Source, float]], Propagation]


def is_input(source: Source) -> bool:
    """Whether it is an input that the user declared, and no part of a fitted model."""
    return not (source.role or source.linearisation_residual)


class Narrowing:
    """A result's uncertainty, as its sources' standard deviations are scaled."""

    def __init__(self, name: str, propagation: Propagation, what_if: WhatIf) -> None:
        self.name, self.propagation, self.what_if = name, propagation, what_if
        self.labels = unique_labels(propagation.sources)
        self.deviations, self.std = propagation.source_deviations(), spread(propagation)
        if not self.std < math.inf:
            raise SympropError(
                f"{name!r} has no known uncertainty to narrow. See its .valid and its .budget()."
            )
        # Whether scaling a source scales its own line of the budget, and leaves the others. A
        # forest's trend and steps change with the uncertainty of its features.
        self.adds_in_squares = isinstance(propagation, FirstOrder) and not (
            any(source.linearisation_residual for source in self.labels)
            or any(map(is_weighed, upstream([propagation.term])))
        )

    def std_with(self, factors: dict[Source, float]) -> float:
        if self.adds_in_squares:
            return combined([factors.get(own, 1) * std for own, std in self.deviations.items()])
        return spread(self.what_if(factors))


def scale_factors(factors: Any, sources: list[Source]) -> dict[Source, float]:
    if not isinstance(factors, Mapping):
        raise SympropError(f"what_if got {factors!r:.60}. Give a dict such as {{'T': 0.5}}.")
    labels = unique_labels(sources)
    for label, factor in factors.items():
        if not (isinstance(factor, numbers.Real) and 0 <= float(factor) < math.inf):
            raise SympropError(
                f"The factor for {label!r} is {factor!r:.60}. Give a number from 0, such as 0.5 "
                "for half the standard deviation."
            )
    return {find_source(label, labels): float(factor) for label, factor in factors.items()}


def scaling_rule(factors: Mapping[Source, float]) -> Callable[[Term], Term]:
    def rule(term: Term) -> Term:
        if is_weighed(term):
            return reweighed(term)
        if not isinstance(term, Noise | FieldError) or term.source not in factors:
            return term
        factor = factors[term.source]
        if isinstance(term, Noise):  # so that a budget prints the new uncertainty
            deviation = term.deviation * factor
            term = Noise(term.draw, term.member, term.centre, deviation, *term.shape_parameters)
        return term * factor

    return rule


class Action(NamedTuple):
    """One thing to do about a `source`, in words, and what it would gain.

    `factor` scales the source's standard deviation, `std` is the result's afterwards, and
    `reduction` is the share of today's that goes. All three are NaN if they cannot be predicted.
    """

    source: str
    action: str
    factor: float
    std: float
    reduction: float


@dataclass(frozen=True, repr=False)
class Advice(Tabular):
    """What would narrow a result, from `Estimate.advice`. It prints as a table.

    Attributes
    ----------
    name : str
        The result's name, with its unit.
    std : float
        Its standard uncertainty today. Over many rows, each figure is a root mean square.
    floor : float
        Its aleatoric standard deviation, which no further knowledge removes.
    actions : list of Action
        The most useful first. Each has a `source`, the `action` in words, the `factor` by which
        it scales that source, the result's `std` afterwards, and that `reduction` as a share.
    notes : list of str
        The sentences beneath the table.

    Examples
    --------
    >>> from symprop import Model, Normal
    >>> advice = Model("y = a + b", a=Normal(0, 4), b=Normal(0, 1)).propagate()["y"].advice()
    >>> advice.actions[0].action, round(advice.actions[0].std, 2)
    ('measure a twice as well', 2.24)
    """

    name: str
    std: float
    floor: float
    actions: list[Action]
    notes: list[str]

    def to_frame(self) -> Any:
        """Return the actions as a pandas frame, with one row for each."""
        import pandas

        return pandas.DataFrame(self.actions, columns=Action._fields)

    def _table(self) -> Table:
        columns = [Column("action", numeric=False), Column("uncertainty"), Column("narrower by")]
        body = [
            [action.action, "unknown", ""]
            if math.isnan(action.std)
            else [action.action, figure(action.std), f"{max(action.reduction, 0):.0%}"]
            for action in self.actions
        ]
        gain = f"{max(1 - self.floor / self.std, 0):.0%}" if self.std else ""
        floor = ["floor: scatter alone", figure(self.floor), gain]
        sections = [[["as it is", figure(self.std), ""]], body, [floor]]
        return Table(f"What would narrow {self.name}", columns, sections, self.notes)


def advise(result: Narrowing) -> Advice:
    deviations, labels, now = result.deviations, result.labels, result.std
    ranked = sorted(deviations, key=lambda source: -deviations[source])
    considered = [s for place, s in enumerate(ranked) if place < MOST_SOURCES or s.role == "fit"]
    actions = [
        Action(labels[source], text, factor, std, 1 - std / now if now else 0.0)
        for source in considered
        for text, factor in _options(source, labels[source])
        for std in [math.nan if math.isnan(factor) else result.std_with({source: factor})]
    ]
    actions.sort(key=lambda action: math.inf if math.isnan(action.std) else action.std)
    notes = [*_notes(labels, actions), *_next_steps(deviations, now)]
    if result.propagation.term.shape:
        notes.append("Uncertainties are root mean squares over the rows.")
    return Advice(result.name, now, spread(result.propagation, ALEATORIC), actions, notes)


def _options(source: Source, label: str) -> list[tuple[str, float]]:
    model = label.removesuffix(f" {source.role}")
    if source.role == "fit":
        if source.learning_rate is None:
            return [(f"collect more training data for {model}", math.nan)]
        return [
            (f"collect {words} the training data for {model}", times ** (-source.learning_rate / 2))
            for words, times in [("twice", 2), ("four times", 4)]
        ]
    if not is_input(source):
        return []
    if source.kind == EPISTEMIC:
        return [(f"measure {label} twice as well", 0.5)]
    return [(f"control {label} twice as tightly", 0.5)]


def _notes(labels: Mapping[Source, str], actions: list[Action]) -> Iterator[str]:
    biased = {s.variance_estimate or s.subjects for s in labels if s.holds_model_error}
    for source, label in labels.items():
        model = label.removesuffix(f" {source.role}")
        own = [action.reduction for action in actions if action.source == label]
        if source.role == "fit" and source.learning_rate is None:
            yield f"The gain from more data cannot be predicted for the kind of model of {model}."
        elif source.role == "fit" and max(own) < POINTLESS_BELOW:
            if (source.variance_estimate or source.subjects) not in biased:
                yield (
                    f"More training data for {model} is pointless: four times as much narrows "
                    f"the result by {max(*own, 0):.1%}."
                )
        elif source.holds_model_error:
            yield (
                f"The scatter of {model} also holds the model's own error. More data may reduce "
                "that too, by an amount that cannot be predicted, so the floor may lie lower."
            )
    if scatters := [label for source, label in labels.items() if source.role == "scatter"]:
        yield f"Only better features or more precise labels reduce the noise in {scatters[0]}."


def _next_steps(deviations: Mapping[Source, float], now: float) -> Iterator[str]:
    """Point to the methods that plan a gain, where there is one worth planning."""

    def matter(sources: list[Source]) -> bool:
        rest = combined([now, *(-deviations[source] for source in sources)])
        return rest < (1 - POINTLESS_BELOW) * now

    if matter([source for source in deviations if source.role == "fit"]):
        yield ".next_experiments(candidates) chooses the measurements that would narrow it most."
    if matter([source for source in deviations if is_input(source)]):
        yield ".tolerances(std) gives the loosest uncertainties of the inputs that reach a target."

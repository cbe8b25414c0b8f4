"""The designs on offer: the inputs that vary, and those that stay fixed."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import networkx as nx
import numpy as np

from symprop.arrays import Array, is_from
from symprop.core.formula.parser import parse_condition
from symprop.errors import SympropError, collected_warnings, listing, suggestion
from symprop.fitted.fit import novel_rows
from symprop.fitted.model import models_in
from symprop.model import Model
from symprop.nodes.data import Data
from symprop.results.result import Result

_EXAMPLE = "over={'T': (300, 400), 'layers': [1, 2, 3]}"
# A positive range whose ends differ by this factor is covered evenly in its logarithm.
_LOGARITHMIC_FROM = 100
_MOST_CHOICES = 100_000


@dataclass(frozen=True)
class Factor:
    """An input that varies. `values` are its choices, or the two ends of its range."""

    name: str
    values: Any
    is_range: bool
    # The pint unit that the values came in, if any.
    unit: Any = None

    @property
    def is_logarithmic(self) -> bool:
        is_numeric = self.values.dtype.kind != "U"
        return bool(is_numeric and 0 < _LOGARITHMIC_FROM * self.values[0] <= self.values[-1])

    def at(self, fractions: Array) -> Any:
        """Return the values that lie these fractions of the way from the first to the last."""
        if not self.is_range:
            places = np.clip(fractions * len(self.values), 0, len(self.values) - 1)
            return self.values[places.astype(int)]
        low, high = self.values
        if self.is_logarithmic:
            inside = low * (high / low) ** fractions
        else:
            inside = low + (high - low) * fractions
        return np.where(fractions >= 1, high, np.clip(inside, low, high))

    def fractions(self, values: Array) -> Array:
        """Invert `at` for numbers. A value beyond an end is taken to be that end."""
        if not self.is_range:
            count = len(self.values)
            return np.asarray(np.interp(values, self.values, (np.arange(count) + 0.5) / count))
        scale = np.log if self.is_logarithmic else np.asarray
        inside = np.clip(values, *self.values)
        return np.asarray(np.interp(scale(inside), scale(self.values), [0, 1]))

    def with_unit(self, values: Any) -> Any:
        return values if self.unit is None else (1 * self.unit).__class__(values, self.unit)


def _factor(name: str, given: Any) -> Factor:
    entry = f"over[{name!r}] is {given!r:.60}"
    if isinstance(given, str | Mapping | set) or not np.iterable(given):
        raise SympropError(f"{entry}. Give a range (low, high) or a list of choices.")
    values, unit, is_range = list(islice(given, _MOST_CHOICES + 1)), None, isinstance(given, tuple)
    if len(values) > _MOST_CHOICES:
        raise SympropError(f"{entry}, with over {_MOST_CHOICES:,} choices. Give a range instead.")
    if values and is_from(values[0], "pint", "Quantity"):
        unit = values[0].units
        if not all(is_from(v, "pint", "Quantity") and v.is_compatible_with(unit) for v in values):
            raise SympropError(f"{entry}. Give every value a unit of the same dimension.")
        values = [value.m_as(unit) for value in values]
    are_numbers = all(isinstance(v, numbers.Real | np.bool_) and math.isfinite(v) for v in values)
    if is_range:
        if len(values) != 2 or not are_numbers:
            raise SympropError(
                f"{entry}, but a tuple is a range: two finite numbers (low, high). Put choices "
                "in a list."
            )
        if values[0] >= values[1]:
            raise SympropError(
                f"{entry}, which is an empty range. Give (low, high) with low below high, or "
                "put a fixed value in the data."
            )
        return Factor(name, np.array(values, dtype=float), True, unit)
    if not values or not (are_numbers or all(isinstance(value, str) for value in values)):
        raise SympropError(f"{entry}. List at least one choice: all finite numbers, or all text.")
    return Factor(name, np.unique(values) if are_numbers else np.array(values), False, unit)


class Space:
    """A model with its factors. A batch of designs is a column of values for each factor."""

    def __init__(self, model: Model, over: Any, data: Any) -> None:
        if not isinstance(over, Mapping) or not over:
            raise SympropError(f"over={over!r:.60} must name the inputs to vary, as in {_EXAMPLE}.")
        for name in over:
            if name in model._nodes and name not in model.inputs:
                raise SympropError(
                    f"{name!r} cannot be varied, as the model defines it. Leave it undefined, or "
                    f"give the setting an error with .replace({name}=Normal({name!r}, std))."
                )
            if name not in model.inputs:
                raise SympropError(
                    f"{name!r} in over is no input of the model. {suggestion(name, model.inputs)}"
                )
        self.model = model
        self.factors = [_factor(name, given) for name, given in over.items()]
        table = Data(data, copy=False)
        if table.length not in (None, 1):
            raise SympropError(
                f"The data has {table.length:,} rows, but holds the fixed inputs of one design. "
                "Pass one row, as in data.iloc[0], or a dict."
            )
        # A measured row's own results are not the design's. Labels of groups must stay.
        results = {name for name, node in model._nodes.items() if not node.declares_value}
        self.given = {
            name: next(iter(table.raw[name])) if table.is_frame else table.raw[name]
            for name in table.names
            if name in model.inputs or name not in results
        }

    def at(self, fractions: Array) -> list[Any]:
        """Return the values at a fraction, or a row of them, for each factor."""
        return [factor.at(own) for factor, own in zip(self.factors, fractions, strict=True)]

    def data(self, values: Sequence[Any]) -> dict[str, Any]:
        """Return what `propagate` takes, for a batch or for one design."""
        varied = zip(self.factors, values, strict=True)
        return self.given | {factor.name: factor.with_unit(own) for factor, own in varied}

    def require_single(self, names: Sequence[str]) -> Result:
        """Check that a design has one value of each name. Return the middle design, uncomputed."""
        middle = [value.item() for value in self.at(np.full(len(self.factors), 0.5))]
        with collected_warnings():
            result = self.model.propagate(self.data(middle), outputs=[])
        if arrays := [name for name in names if result._term_of(name).shape]:
            raise SympropError(
                f"One design gives several rows of {listing(arrays)}. Give each fixed input a "
                "single value, or move it to over."
            )
        return result

    def measured_designs(self) -> Iterator[Array]:
        """Yield each fitted model's training rows as fractions. Other factors get random ones."""
        for fitted in models_in(self.model._nodes.values()):
            if fitted.support and (neighbours := fitted.support.neighbours):
                columns = dict(zip(fitted.support.features, neighbours.rows.T, strict=True))
                shape = len(neighbours.rows), len(self.factors)
                designs = np.random.default_rng(0).random(shape)
                for place, factor in enumerate(self.factors):
                    if factor.name in columns and factor.values.dtype.kind != "U":
                        designs[:, place] = factor.fractions(columns[factor.name])
                yield np.unique(np.nan_to_num(designs, nan=0.5), axis=0)

    def extrapolating(self, values: Sequence[Any], names: Sequence[str]) -> dict[str, Array]:
        """For each fitted model behind these names, flag the designs that are far from its data."""
        model = self.model
        flags: dict[str, Array] = {}
        used = {*names}.union(*(nx.ancestors(model._graph, n) for n in names if n in model._graph))
        with collected_warnings():
            binding = model._bind(Data(self.data(values), copy=False), False)
            # A node that only acts within a solver has no rows to judge.
            used &= set(binding.terms)
            nodes = {name: node for name, node in model._nodes.items() if name in used}
            for name, is_far in novel_rows(nodes, binding):
                flags[name] = flags.get(name, False) | is_far
        return flags


def names_in(condition: Any) -> list[str]:
    if not isinstance(condition, str | None):
        raise SympropError(f"condition={condition!r:.60} must be text, such as 'strength > 40'.")
    return [] if condition is None else list(parse_condition(condition).names)


def combinations(levels: Sequence[Any]) -> list[Any]:
    """Return the batch of every combination, in which the last factor varies fastest."""
    return [grid.ravel() for grid in np.meshgrid(*levels, indexing="ij")]

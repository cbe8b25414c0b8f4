"""The scatter of new rows, where a fit had weights, groups or autocorrelation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symprop.core.evaluation import evaluate
from symprop.core.formula.formula import Formula
from symprop.core.noise import Draw, FieldAt, Noise, Population
from symprop.core.source import Source, new_identity
from symprop.core.terms import ONE, ZERO, Constant, Term
from symprop.errors import FitWarning, SympropError, warn
from symprop.fitting.dependence import as_times, is_dated, time_unit
from symprop.fitting.node import FittedNode
from symprop.fitting.response import FittedEquation
from symprop.fitting.scatter import ScatterSetting
from symprop.fitting.series import Drift
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.nodes.data import Data
from symprop.nodes.formula import formula_term
from symprop.nodes.groups import read_groups
from symprop.units.unit import Unit

# A weight of 1 misstates a typical row's scatter by over a factor of 2 beyond this.
_FAR_FROM_ONE = 4.0


@dataclass(frozen=True, eq=False)
class Specimens:
    """The part of the scatter that the rows of one group share."""

    source: Source
    deviation: float
    column: str | None


@dataclass(frozen=True, eq=False)
class Series:
    """How the scatter's correlation decays along a column."""

    length: float
    independent_share: float
    column: str | None

    @classmethod
    def along(cls, length: float, share: float, column: str | None, data: Data) -> Series:
        if column and (unit := time_unit(data, column)):
            return SeriesInUnit(length, share, column, unit, is_dated(data[column]))
        return cls(length, share, column)

    def times(self, binding: Binding) -> Term | None:
        """Those of new rows, on the fit's scale. Without the column, they count as far apart."""
        column, data = self.column, binding.data
        if column is None or not (column in binding or column in data.names):
            return None
        if column in binding:
            times, unit = evaluate([binding[column]])[0], binding.units.get(column)
        else:
            times = as_times(data[column], f"The data for {column!r}")
            unit = time_unit(data, column)
        return Constant(times * self._factor(unit, is_declared=column in binding), column)

    def _factor(self, unit: Unit | None, is_declared: bool) -> float:
        if unit and not is_declared:
            raise SympropError(
                f"The fit had plain numbers for {self.column!r}, so dates or a unit cannot be put "
                "on its scale. Give plain numbers on that scale, or fit again with the unit."
            )
        return 1.0


@dataclass(frozen=True, eq=False)
class SeriesInUnit(Series):
    """A series whose column had a unit, or held dates, which count in seconds."""

    unit: Unit
    is_dated: bool

    def _factor(self, unit: Unit | None, is_declared: bool) -> float:
        if self.is_dated and not unit:
            raise SympropError(
                f"The fit had dates or durations for {self.column!r}, and these rows have plain "
                "numbers. Give them as in the fit, or with a unit."
            )
        return unit.to(self.unit, repr(self.column)).scale if unit else 1.0


@dataclass(frozen=True, eq=False)
class StructuredEquation(FittedEquation):
    """A fitted equation whose new rows are weighted, or share their scatter in part."""

    weight: Formula | None = None
    typical_weight: float = 1.0  # among the training rows
    specimens: Specimens | None = None
    series: Series | None = None

    def arguments(self, output: int) -> tuple[str, ...]:
        names = (*super().arguments(output), *(self.weight.names if self.weight else ()))
        return tuple(name for name in dict.fromkeys(names) if name != self.left.response)

    def row_deviation(self, curve: Term, setting: ScatterSetting, binding: Binding) -> Term:
        deviation = super().row_deviation(curve, setting, binding)
        if setting.std or setting.weight:
            return deviation
        name, weights = self.left.response, np.full((), np.nan)
        if self.weight:
            term = formula_term(self.weight, name, lambda n: curve if n == name else binding[n])
            weights = evaluate([term])[0]
        unweighted = ~((weights > 0) & (weights < np.inf))
        if unweighted.any() and abs(math.log(self.typical_weight)) > math.log(_FAR_FROM_ONE):
            # A row without a curve has no result, and needs no weight.
            lacking = unweighted & np.isfinite(evaluate([curve])[0])
            if lacking.any():
                warn(
                    FitWarning,
                    f"New rows of {name!r} get the scatter of weight 1"
                    + f" where {str(self.weight)!r} is not finite and positive" * bool(self.weight)
                    + f", but the fit's rows had weights near {self.typical_weight:.3g}. State "
                    "theirs with .with_scatter(weight=...).",
                    names=(name,),
                    counts={name: (int(lacking.sum()), lacking.size)},
                )
        return deviation * Constant(np.where(unweighted, 1.0, weights) ** -0.5, name)

    def scatter_term(
        self,
        deviation: Term,
        features: Sequence[Term],
        draw: Draw,
        setting: ScatterSetting,
        binding: Binding,
    ) -> Term:
        specimens, series = self.specimens, self.series
        if setting.std or not (specimens or series):
            return super().scatter_term(deviation, features, draw, setting, binding)
        if setting.per_row is not None:
            common = replace(draw.population, source=specimens.source) if specimens else None
            return self._with_common(deviation * _standard(draw.population), common)

        groups, shape = binding.groups, Term(tuple(features)).shape
        if groups is None and specimens and specimens.column in binding.data.names:
            groups = specimens.column
        label, own, common = ZERO, draw.population, None
        if groups is not None and groups is not False:
            codes, hashes = read_groups(groups, binding.data, shape)
            label = Constant(evaluate([hashes])[0])
            shape = Term((*features, label)).shape
            own = Population(self.scatter, shape, (*features, label), anchors_are_features=True)
            labels, anchors = np.broadcast_to(codes, shape), (*features, hashes)
            common = Population(self.scatter, shape, anchors, labels, anchors_are_features=True)
        if specimens:
            alone = replace(draw.population, warn_of_repeats=False)
            common = replace(common or alone, source=specimens.source)
        error = _standard(own)
        if series and (time := series.times(binding)):
            drifting = replace(self.scatter, identity=f"{self.scatter.identity} drift")
            if series.independent_share:
                drifting = replace(
                    drifting, title=f"{drifting.label.removesuffix(' scatter')} drift"
                )
            field = binding.once(drifting, lambda: Drift(series.length))
            drift = FieldAt(drifting, field, (time, label), [ONE]).errors[0]
            share = series.independent_share
            error = error * share**0.5 + drift * (1 - share) ** 0.5 if share else drift
        return self._with_common(deviation * error, common if specimens else None)

    def _with_common(self, error: Term, common: Population | None) -> Term:
        if common is None or self.specimens is None:
            return error
        return error + _standard(common) * self.specimens.deviation

    def mean_of(self, readings: int) -> FittedEquation:
        """Readings of one specimen at one time average out only the scatter that is their own."""
        mean, specimens, series = super().mean_of(readings), self.specimens, self.series
        assert isinstance(mean, StructuredEquation)
        if specimens:
            source = replace(specimens.source, identity=new_identity())
            mean = replace(mean, specimens=replace(specimens, source=source))
        if series and self.deviation:
            own = series.independent_share / readings
            left = 1 - series.independent_share + own
            series = replace(series, independent_share=own / left)
            mean = replace(mean, deviation=self.deviation * left**0.5, series=series)
        return mean

    def renamed(self, mapping: Mapping[str, str]) -> FittedEquation:
        renamed, column = super().renamed(mapping), _renaming(mapping)
        assert isinstance(renamed, StructuredEquation)
        specimens, series = self.specimens, self.series
        return replace(
            renamed,
            weight=self.weight and self.weight.renamed(mapping),
            specimens=specimens
            and Specimens(
                specimens.source.renamed(mapping), specimens.deviation, column(specimens.column)
            ),
            series=series and replace(series, column=column(series.column)),
        )


def optional_columns(nodes: Iterable[Node]) -> tuple[set[str | None], set[str | None]]:
    """The columns of labels, and of times, that these nodes' fits read if the data has them."""
    models = [node.model for node in nodes if isinstance(node, FittedNode)]
    fits = [model for model in models if isinstance(model, StructuredEquation)]
    return (
        {fit.specimens.column for fit in fits if fit.specimens},
        {fit.series.column for fit in fits if fit.series},
    )


def _renaming(mapping: Mapping[str, str]) -> Callable[[str | None], str | None]:
    return lambda name: name and mapping.get(name, name)


def _standard(population: Population) -> Term:
    return Noise(Draw(population), 0, ZERO, ONE)

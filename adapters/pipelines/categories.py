"""Categorical features, which travel through the graph as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
import sympy

from symprop.adapters.pipelines.basis import Basis
from symprop.arrays import Array, has_text
from symprop.core.formula.symbolic import sympy_number
from symprop.errors import DomainWarning, ExtrapolationWarning, SympropError, listing, warn
from symprop.records import require_below

# Stands for every category that the training lacked, where the estimator predicts for those.
UNSEEN = "<new category>"


def encode(values: Array, known: tuple[Any, ...], feature: str) -> tuple[Array, Array]:
    """Return each value's position among the known ones, or NaN, and which values are missing.

    Nothing is known of text that the pipeline drops, such as a sample's name, so any will do.
    """
    if not known:
        return np.zeros(values.shape), np.zeros(values.shape, dtype=bool)
    flat = values.reshape(-1)
    codes, missing = positions(flat, known), pandas.isna(flat)
    if (is_new := np.isnan(codes) & ~missing).any():
        finding = (
            f"{feature!r} holds the category {flat[is_new][:1].tolist()[0]!r}, which the estimator "
            f"never saw. It knows {listing(one for one in known if one != UNSEEN)}."
        )
        counts = {feature: (int(is_new.sum()), is_new.size)}
        if UNSEEN in known:
            codes[is_new] = known.index(UNSEEN)
            advice = "Such rows get its prediction, but their uncertainty may be too small."
            warn(ExtrapolationWarning, f"{finding} {advice}", names=(feature,), counts=counts)
        elif is_new.all():
            raise SympropError(f"{finding} Correct the value, or drop those rows.")
        else:
            advice = f"{is_new.sum():,} of {is_new.size:,} rows have no result for that reason."
            warn(DomainWarning, f"{finding} {advice}", names=(feature,), counts=counts)
    return codes.reshape(values.shape), missing.reshape(values.shape)


def positions(values: Array, known: Sequence[Any]) -> Array:
    """Positions among the known values, with NaN for any other."""
    codes, distinct = pandas.factorize(values)
    # A dict takes True, 1 and 1.0 for one category, as scikit-learn does and pandas does not.
    places = {label: place for place, label in enumerate(known)}
    found = [places.get(label, np.nan) for label in distinct]
    return np.asarray(np.take([*found, np.nan], codes))


def is_labelled(column: Array) -> bool:
    """Whether it holds text or dates, which no float can stand for."""
    if column.dtype.kind != "O":
        return column.dtype.kind not in "biuf"
    kind = pandas.api.types.infer_dtype(column)
    return kind.startswith(("date", "time", "period", "interval")) or has_text(column)


@dataclass(frozen=True, eq=False)
class CategoryValues(Basis):
    """Turns the categories that are numbers from positions back into those numbers."""

    features: tuple[int, ...]
    values: tuple[Array, ...]

    def _widths(self, inputs: int) -> tuple[int, int]:
        require_below(self.features, inputs, "a category's feature")
        return inputs, inputs

    def transform(self, features: Array) -> Array:
        decoded = features.copy(order="K")
        for feature, values in zip(self.features, self.values, strict=True):
            places = _find(np.arange(len(values), dtype=float), features[:, feature])
            decoded[:, feature] = np.append(values, np.nan)[places]
        return decoded

    def derivative(self, features: Array, direction: Array) -> Array:
        change = direction.copy(order="K")
        change[:, self.features] = 0
        return change

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        return list(features)  # a symbol stands for the number itself

    column_names = symbolic


@dataclass(frozen=True, eq=False)
class Encoding(Basis):
    """One categorical feature to a number in one of several columns, and zero in the others."""

    keys: Array  # sorted: the numbers that stand for the categories, with any NaN last
    labels: tuple[str, ...] | None  # the text of each key, unless the categories are numbers
    columns: Array  # of each key, or -1 for a category that is all zeros
    values: Array  # of each key
    titles: tuple[str, ...]  # of each column

    def _widths(self, inputs: int) -> tuple[int, int]:
        return 1, len(self.titles)

    def transform(self, features: Array) -> Array:
        places = _find(self.keys, features[:, 0])
        design = np.zeros((len(features), len(self.titles) + 1))  # -1 lands in the spare column
        design[np.arange(len(features)), self.columns[places]] = self.values[places]
        design[places < 0] = np.nan
        return design[:, :-1]

    def derivative(self, features: Array, direction: Array) -> Array:
        return np.zeros((len(features), len(self.titles)))

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        terms: list[list[Any]] = [[] for _ in range(len(self.titles) + 1)]
        for place in np.flatnonzero(~np.isnan(self.keys)).tolist():
            if self.labels and self.labels[place] == UNSEEN:
                continue
            indicator = self._indicator(features[0], place)
            terms[self.columns[place]].append(sympy_number(self.values[place]) * indicator)
        return [sympy.Add(*column) for column in terms[:-1]]

    def _indicator(self, feature: Any, place: int) -> Any:
        if self.labels is not None and feature.is_Symbol:
            return sympy.Symbol(f"{feature.name}[{self.labels[place]}]")
        is_equal = sympy.Eq(feature - sympy_number(self.keys[place]), 0)
        return sympy.Piecewise((1, is_equal), (0, True))

    def column_names(self, features: Sequence[str]) -> list[str]:
        return [f"{features[0]}[{title}]" for title in self.titles]


def _find(keys: Array, values: Array) -> Array:
    """Each value's place among the sorted keys, or -1."""
    places = np.minimum(np.searchsorted(keys, values), len(keys) - 1)
    found = keys[places]
    return np.where((found == values) | (np.isnan(found) & np.isnan(values)), places, -1)

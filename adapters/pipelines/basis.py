"""What a pipeline does to raw features before its last step, and the ways that steps combine.

A basis is immutable plain data that needs no scikit-learn, so a model file can hold it. It never
writes to its arguments, though it may return them.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import sympy

from symprop.arrays import Array
from symprop.fitted.coordinates import with_gaps
from symprop.records import require, require_below

T = TypeVar("T")
MAX_COLUMNS = 10_000_000


class Basis(ABC):
    """Raw features, as a matrix of rows × features, to the last step's design matrix.

    A category arrives as its position in `Training.categories`. A row outside a step's domain
    gets NaN in the columns concerned.
    """

    @abstractmethod
    def transform(self, features: Array) -> Array: ...

    @abstractmethod
    def derivative(self, features: Array, direction: Array) -> Array:
        """The change of `transform` along `direction`, which has the shape of `features`."""

    @abstractmethod
    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        """Each column of the design as a sympy expression of the features' expressions."""

    @abstractmethod
    def column_names(self, features: Sequence[str]) -> list[str]: ...

    def carried(self, features: Sequence[Any]) -> list[Any]:
        """For each column, the one of these that it copies, or None if it is computed."""
        return [None] * len(self.column_names([""] * len(features)))

    @property
    def gap_features(self) -> tuple[int, ...]:
        """The features that may be missing in a new row."""
        return ()

    @property
    def gap_codes(self) -> tuple[float, ...]:
        """The numbers that stand for a gap in those features, besides NaN."""
        return ()

    def has_gap(self, features: Array) -> Array:
        """Return, for each row, whether it lacks a feature that may be missing."""
        return np.asarray(np.isnan(with_gaps(features[:, self.gap_features])).any(axis=1))

    def column_count(self, inputs: int) -> int:
        """Return how many columns it makes of `inputs`, or raise `Invalid` if it takes others.

        A file may be damaged, and NumPy would broadcast some mismatches in silence.
        """
        takes, gives = self._widths(inputs)
        require(takes == inputs, f"a step takes {takes} columns, but gets {inputs}")
        require(gives <= MAX_COLUMNS, f"a step makes more than {MAX_COLUMNS:,} columns")
        return gives

    def _widths(self, inputs: int) -> tuple[int, int]:
        """How many columns it takes, and how many it gives, when it is offered `inputs`."""
        return inputs, inputs

    @property
    def notes(self) -> list[str]:
        """For the summary, such as which steps are differentiated numerically."""
        return []


@dataclass(frozen=True)
class RawFeatures(Basis):
    def transform(self, features: Array) -> Array:
        return features

    def derivative(self, features: Array, direction: Array) -> Array:
        return direction

    def carried(self, features: Sequence[Any]) -> list[Any]:
        return list(features)

    symbolic = column_names = carried


@dataclass(frozen=True)
class Gaps(RawFeatures):
    """The first step of an estimator that predicts where features are missing."""

    features: tuple[int, ...]
    gap_codes: tuple[float, ...] = ()

    @property
    def gap_features(self) -> tuple[int, ...]:
        return self.features

    def _widths(self, inputs: int) -> tuple[int, int]:
        require_below(self.features, inputs, "a feature with gaps")
        return inputs, inputs

    def transform(self, features: Array) -> Array:
        return with_gaps(features)


@dataclass(frozen=True)
class Selection(Basis):
    positions: tuple[int, ...]

    def _widths(self, inputs: int) -> tuple[int, int]:
        require_below(self.positions, inputs, "a selected column")
        return inputs, len(self.positions)

    def transform(self, features: Array) -> Array:
        first, count = min(self.positions, default=0), len(self.positions)
        if self.positions == tuple(range(first, first + count)):
            return features[:, first : first + count]  # a view
        return features[:, self.positions]

    def derivative(self, features: Array, direction: Array) -> Array:
        return self.transform(direction)

    def carried(self, features: Sequence[Any]) -> list[Any]:
        return [features[position] for position in self.positions]

    symbolic = column_names = carried


@dataclass(frozen=True, eq=False)
class Imputation(Basis):
    """Fills each gap with a fixed value."""

    kept: Selection
    fill: Array  # one value for each kept feature
    flagged: Selection  # these get a further column, which is 1 at a gap

    def _widths(self, inputs: int) -> tuple[int, int]:
        return inputs, self.kept.column_count(inputs) + self.flagged.column_count(inputs)

    def transform(self, features: Array) -> Array:
        filled = self.kept.transform(features)
        if (gaps := np.isnan(filled)).any():
            filled = np.where(gaps, self.fill, filled)
        if not self.flagged.positions:
            return filled
        return np.hstack([filled, np.isnan(self.flagged.transform(features))])

    def derivative(self, features: Array, direction: Array) -> Array:
        change = self.kept.transform(np.where(np.isnan(features), 0, direction))
        return np.hstack([change, np.zeros((len(features), len(self.flagged.positions)))])

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        return self.kept.carried(features) + [sympy.S.Zero] * len(self.flagged.positions)

    def column_names(self, features: Sequence[str]) -> list[str]:
        flags = [f"missing({name})" for name in self.flagged.carried(features)]
        return self.kept.carried(features) + flags

    def carried(self, features: Sequence[Any]) -> list[Any]:
        return self.kept.carried(features) + [None] * len(self.flagged.positions)


@dataclass(frozen=True)
class Chain(Basis):
    """One step after another."""

    steps: tuple[Basis, ...]
    remarks: tuple[str, ...] = ()

    @property
    def gap_features(self) -> tuple[int, ...]:
        return self.steps[0].gap_features if self.steps else ()

    @property
    def gap_codes(self) -> tuple[float, ...]:
        return self.steps[0].gap_codes if self.steps else ()

    def _in_turn(self, method: str, value: T) -> T:
        for step in self.steps:
            value = getattr(step, method)(value)
        return value

    def _widths(self, inputs: int) -> tuple[int, int]:
        return inputs, self._in_turn("column_count", inputs)

    def transform(self, features: Array) -> Array:
        return self._in_turn("transform", features)

    def derivative(self, features: Array, direction: Array) -> Array:
        for count, step in enumerate(self.steps, start=1):
            direction = step.derivative(features, direction)
            if count < len(self.steps):
                features = step.transform(features)
        return direction

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        return self._in_turn("symbolic", list(features))

    def column_names(self, features: Sequence[str]) -> list[str]:
        return self._in_turn("column_names", list(features))

    def carried(self, features: Sequence[Any]) -> list[Any]:
        return self._in_turn("carried", list(features))

    @property
    def notes(self) -> list[str]:
        inner = [note for step in self.steps for note in step.notes]
        return list(dict.fromkeys([*inner, *self.remarks]))


@dataclass(frozen=True)
class SideBySide(Basis):
    """The columns of several steps that all see the same features."""

    parts: tuple[Basis, ...]

    def _widths(self, inputs: int) -> tuple[int, int]:
        return inputs, sum(part.column_count(inputs) for part in self.parts)

    def transform(self, features: Array) -> Array:
        return np.hstack([features[:, :0], *(part.transform(features) for part in self.parts)])

    def derivative(self, features: Array, direction: Array) -> Array:
        changes = [part.derivative(features, direction) for part in self.parts]
        return np.hstack([direction[:, :0], *changes])

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        return [column for part in self.parts for column in part.symbolic(features)]

    def column_names(self, features: Sequence[str]) -> list[str]:
        # Names become those of parameters, so a repeat gets a number.
        seen: Counter[str] = Counter()
        names = []
        for name in (name for part in self.parts for name in part.column_names(features)):
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
        return names

    def carried(self, features: Sequence[Any]) -> list[Any]:
        return [mark for part in self.parts for mark in part.carried(features)]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for part in self.parts for note in part.notes))


def chained(steps: Sequence[Basis], remarks: Sequence[str] = ()) -> Basis:
    """The simplest basis that takes these steps in turn."""
    kept = tuple(step for step in steps if type(step) is not RawFeatures)
    if remarks or len(kept) > 1:
        return Chain(kept, tuple(remarks))
    return kept[0] if kept else RawFeatures()


def without_codes(values: Array, codes: Sequence[float]) -> Array:
    """Return them with NaN for these codes, which XGBoost compares in single precision."""
    if not codes:
        return values
    with np.errstate(over="ignore"):
        single, coded = (np.asarray(one, dtype=np.float32) for one in (values, codes))
    return np.where(np.isin(single, coded), np.nan, values)


def along(slopes: Array, direction: Array) -> Array:
    """Their product, in which a feature that stays put outweighs an undefined slope."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(direction == 0, 0.0, slopes * direction)

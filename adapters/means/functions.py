"""A pipeline's last step as a function from its design matrix to its predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.adapters.gaussian.kernels import Kernel
from symprop.arrays import Array, blocks
from symprop.errors import ExtrapolationWarning, collected_warnings, reissue
from symprop.model import Model
from symprop.records import require, store


class MeanFunction(ABC):
    """From rows × columns to rows × outputs. Most kinds are plain data, which a file can hold."""

    # False for a step function, whose slopes are taken from a trend.
    is_smooth: bool = True
    # Whether `derivative` works. Otherwise slopes come from finite differences.
    has_derivative: bool = False

    @abstractmethod
    def values(self, design: Array) -> Array: ...

    @abstractmethod
    def widths(self) -> tuple[int, int]:
        """Return how many columns it takes, and how many outputs it gives."""

    def derivative(self, design: Array, direction: Array) -> Array:
        """Return the change of `values` along `direction`, which has the shape of `design`."""
        raise NotImplementedError

    def as_data(self) -> MeanFunction:
        """Return the same function in a form that a file can hold, if there is one."""
        return self


@dataclass(frozen=True, eq=False)
class KernelSum(MeanFunction):
    """Σ weight·kernel(row, point) + level: a Gaussian process's mean, SVR or kernel ridge."""

    kernel: Kernel
    points: Array
    weights: Array
    level: Array

    def widths(self) -> tuple[int, int]:
        return self.points.shape[1], len(self.level)

    def values(self, design: Array) -> Array:
        parts = [
            self.kernel.between(design[rows], self.points) @ self.weights
            for rows in blocks(len(design), 2_000_000 // max(len(self.points), 1))
        ]
        return np.asarray(np.concatenate(parts) + self.level)


@dataclass(frozen=True, eq=False)
class FormulaCurve(MeanFunction):
    """A formula whose parameters have their fitted values."""

    model: Model
    response: str
    # For each input of the formula, its column.
    columns: dict[str, int]
    column_count: int

    def widths(self) -> tuple[int, int]:
        return self.column_count, 1

    def values(self, design: Array) -> Array:
        data = {name: design[:, place] for name, place in self.columns.items()}
        return self.at(data, len(design))[:, None]

    def at(self, data: Mapping[str, Array], rows: int) -> Array:
        """As any estimator, it predicts wherever it is asked."""
        with collected_warnings() as warnings:
            found = self.model.propagate(data, outputs=self.response, check=False)[self.response]
        reissue(one for one in warnings if not isinstance(one, ExtrapolationWarning))
        return np.broadcast_to(found.value, rows)


@dataclass(frozen=True, eq=False)
class OutputByOutput(MeanFunction):
    """A separate function for each output, as in a `MultiOutputRegressor`."""

    members: tuple[MeanFunction, ...]

    def __post_init__(self) -> None:
        vars(self).update(
            is_smooth=all(member.is_smooth for member in self.members),
            has_derivative=all(member.has_derivative for member in self.members),
        )

    def widths(self) -> tuple[int, int]:
        return self.members[0].widths()[0], len(self.members)

    def values(self, design: Array) -> Array:
        return np.hstack([member.values(design) for member in self.members])

    def derivative(self, design: Array, direction: Array) -> Array:
        return np.hstack([member.derivative(design, direction) for member in self.members])


def as_table(predictions: Any) -> Array:
    """Return what a `predict` method gave as float64, in rows × outputs."""
    return np.asarray(predictions, dtype=float).reshape(len(predictions), -1)


def _check_members(own: OutputByOutput) -> None:
    wanted = own.widths()[0], 1
    require(all(one.widths() == wanted for one in own.members), "its members have other widths")


def _check_curve(own: FormulaCurve) -> None:
    require(own.response in own.model.graph, "its formula lacks the response")
    require(max(own.columns.values(), default=0) < own.column_count, "a column is out of range")


store(
    KernelSum,
    "kernel sum",
    "mean function",
    points="points, columns",
    weights="points, outputs",
    level="outputs",
    check=lambda own: own.kernel.check_width(own.points.shape[1]),
)
store(FormulaCurve, "formula curve", "mean function", check=_check_curve)
store(OutputByOutput, "output by output", "mean function", check=_check_members)

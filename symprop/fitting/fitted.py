"""`Fit`: a model that was fitted to data, by least squares or by scikit-learn."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from symprop.arrays import Numbers
from symprop.errors import SympropError
from symprop.fitting.node import FittedNode
from symprop.fitting.scatter import ScatterSetting
from symprop.fitting.summary import Summary
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.results.figures import require_level
from symprop.results.result import Result


class NotApplicable(SympropError, AttributeError):
    """A figure that this kind of fit does not have."""


class FitDetails(ABC):
    """What one kind of fit knows besides its nodes. Immutable, and made of plain data."""

    @abstractmethod
    def summary(self, level: float) -> Summary: ...

    @abstractmethod
    def renamed(self, mapping: Mapping[str, str]) -> FitDetails: ...

    @abstractmethod
    def sigma(self) -> Numbers: ...

    @abstractmethod
    def dof(self) -> Numbers: ...

    def parameters(self) -> Result:
        raise NotApplicable("This kind of model has no parameters. See .summary() instead.")

    def out_of_bag(self) -> Result:
        raise NotApplicable("Only forests and bagged trees have out-of-bag predictions.")

    def profile_intervals(self, fit: Fit, level: float) -> dict[str, tuple[float, float]]:
        raise NotApplicable("Only symprop.fit gives profile intervals. See .summary() instead.")


class Fit(Model):
    """A fitted model, from `fit` or `from_sklearn`. It composes like any other."""

    _details: FitDetails
    _is_fitted = True

    @classmethod
    def _of(cls, nodes: dict[str, Node], details: FitDetails) -> Self:
        fitted = cls(nodes)
        fitted._details = details
        return fitted

    def summary(self, level: float = 0.95) -> Summary:
        """The parameters with errors and intervals, and the method with its assumptions."""
        require_level(level)
        return self._details.summary(level)

    @property
    def parameters(self) -> Result:
        """The fitted parameters. In another model they stay correlated with the predictions."""
        result = self._details.parameters()
        declared = self._declared.items()
        if units := {name: own.unit for name, own in declared if own.unit and name in result}:
            return Result(result._terms, result.outputs, result._method, units=units)
        return result

    @property
    def sigma(self) -> Numbers:
        """The residual standard deviation: a float for one output, otherwise an array."""
        return self._details.sigma()

    @property
    def dof(self) -> Numbers:
        """The residual degrees of freedom."""
        return self._details.dof()

    def out_of_bag(self) -> Result:
        """The training rows, each predicted by the trees that never saw it."""
        return self._details.out_of_bag()

    def profile_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Profile-likelihood intervals, for parameters whose errors are lopsided."""
        require_level(level)
        return self._details.profile_intervals(self, level)

    def with_scatter(
        self, std: Any = None, weight: Any = None, per_row: bool | None = None
    ) -> Self:
        """A copy with new rows' scatter set by a number or formula. `std=0` is the bare curve."""
        setting = ScatterSetting.of(std, weight, per_row)
        return self._with_nodes(
            {
                name: node.with_scatter(setting) if isinstance(node, FittedNode) else node
                for name, node in self._nodes.items()
            }
        )

    def rename(self, mapping: Mapping[str, str]) -> Self:
        renamed = super().rename(mapping)
        renamed._details = self._details.renamed(mapping)
        return renamed

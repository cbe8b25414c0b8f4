"""What a pipeline does to raw features before its last step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array


class Basis(ABC):
    """Raw features, as a matrix of rows × features, to the last step's design matrix.

    A category arrives as its position in `Training.categories`.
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

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        return list(features)

    def column_names(self, features: Sequence[str]) -> list[str]:
        return list(features)


def as_matrix(columns: Sequence[Array]) -> Array:
    return np.array(columns).T

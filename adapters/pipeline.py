"""An estimator taken apart into its transformations and its last step."""

from dataclasses import dataclass, field
from typing import Any

from symprop.adapters.basis import Basis, RawFeatures
from symprop.adapters.link import Link


@dataclass(frozen=True)
class Unwrapped:
    last_step: Any
    basis: Basis
    link: Link = field(default_factory=Link)
    # The known values of each categorical feature, by the feature's position.
    categories: dict[int, tuple[Any, ...]] = field(default_factory=dict)


def unwrap(estimator: Any, X: Any, y: Any) -> Unwrapped:
    return Unwrapped(estimator, RawFeatures())

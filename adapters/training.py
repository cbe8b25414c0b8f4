"""The data that an estimator was trained on, and the options of `from_sklearn`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symprop.adapters.errors.label_errors import LabelErrors
from symprop.arrays import Array
from symprop.fitting.problem.dependence import Level


@dataclass(frozen=True, eq=False)
class Training:
    features: tuple[str, ...]
    outputs: tuple[str, ...]
    # As the user gave it.
    raw_X: Any
    # Rows × features, with a category as its position in `categories`.
    X: Array
    # Rows × outputs, on the scale of the last step: after any transformation of the target.
    Y: Array
    # The known values of each categorical feature, by the feature's position.
    categories: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    sample_weight: Array | None = None
    variance: str | None = None
    scatter: str | None = None
    # Each row's specimen as a number, if the user gave `groups`.
    groups: Array | None = None
    labels: LabelErrors | None = None
    # The positions of the features that the pipeline drops.
    ignored: frozenset[int] = frozenset()
    # `groups`, with any levels that nest.
    levels: tuple[Level, ...] = ()

    @property
    def feature_std(self) -> Array:
        """Without the gaps."""
        return np.asarray(np.nan_to_num(np.ma.masked_invalid(self.X).std(axis=0).filled(0)))

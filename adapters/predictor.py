"""What each family of estimators is given, and what it provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symprop.adapters.errors.label_errors import LabelErrors
from symprop.adapters.pipelines.basis import Basis
from symprop.arrays import Array
from symprop.core.laws import NORMAL, Law
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.fitted.fit import NotApplicable
from symprop.fitted.mean import Prediction
from symprop.fitted.summary import Summary
from symprop.fitting.problem.dependence import Level
from symprop.records import require


@dataclass(frozen=True, eq=False)
class Training:
    """The data that an estimator was trained on, and the options of `from_sklearn`."""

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
    def weights(self) -> Array:
        return np.ones(len(self.Y)) if self.sample_weight is None else self.sample_weight

    @property
    def specimens(self) -> Array:
        return np.arange(len(self.Y)) if self.groups is None else self.groups

    @property
    def uneven_labels(self) -> LabelErrors | None:
        return None if self.labels is None or self.labels.is_even else self.labels

    def at_weight(self, unit: float) -> Training:
        """Return the same rows, where this weight counts as 1."""
        if labels := self.labels:
            labels = replace(labels, each=labels.each / unit, typical=labels.typical / unit)
        return replace(self, sample_weight=self.weights / unit, labels=labels)

    @property
    def feature_std(self) -> Array:
        """Without the gaps."""
        return np.asarray(np.nan_to_num(np.ma.masked_invalid(self.X).std(axis=0).filled(0)))


class Predictor(ABC):
    """A fitted estimator with its errors, as immutable plain data that needs no scikit-learn.

    Subclasses are frozen dataclasses of numbers, text, arrays and other such dataclasses, which
    lets a model file hold them.
    """

    dof: float = math.inf
    # Of the fit's own error, if they differ.
    error_dof: float | None = None
    # See `Source` for these three.
    learning_rate: float | None = None
    scatter_holds_model_error: bool = False
    budget_note: str = ""
    # Whether the scatter differs from row to row, and the error grows far from the training rows.
    scatter_varies: bool = False
    widens_far_away: bool = True
    # Least squares: the fit's error is exactly a linear function of the training rows' errors.
    exact_in_training_rows: bool = False
    # Whether its residuals are already those of rows with a typical label.
    allows_for_labels: bool = False
    # Whether it predicts the logit of a yes or a no, and so has no scatter.
    is_logistic: bool = False
    # The pandas index of the rows that `out_of_bag` gives.
    training_index: Any = None
    # Training or held-out rows × outputs: residuals that are honest about new rows, at weight 1.
    residuals: Array
    # The scatter's covariance between outputs, averaged over the training rows.
    mean_scatter: Array

    def scatter_laws(self, training: Training) -> tuple[Law, ...]:
        return (NORMAL,) * len(self.mean_scatter)

    @abstractmethod
    def takes(self) -> tuple[Basis, int]:
        """Return the pipeline's earlier steps, and how many columns they must give the last."""

    def check_features(self, count: int) -> None:
        """Raise `Invalid` unless it works on `count` features. It may come from a damaged file."""
        basis, wanted = self.takes()
        found = basis.column_count(count)
        require(count and found == wanted, f"its steps make {found} columns, but it takes {wanted}")

    @abstractmethod
    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        """`fit` is the source of the errors, and `node` names the model in messages."""

    @abstractmethod
    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary: ...

    def left_out(self, training: Training) -> tuple[Array, Array]:
        """Return the training rows' predictions and residuals, each as if that row were new."""
        roots = np.sqrt(np.where(training.weights > 0, training.weights, np.nan))[:, None]
        return training.Y - self.residuals / roots, self.residuals

    def with_label_errors(self, training: Training) -> tuple[Predictor, Array]:
        """Return it as `y_cov` changes it, and the part of `mean_scatter` that is the labels'."""
        labels = training.labels
        assert labels
        if labels.is_even or self.allows_for_labels:
            return self, labels.typical
        residuals = self.left_out(training)[1]
        # The residuals say which share is the labels'. The scatter's size is the family's own.
        sizes = np.sqrt(self.mean_scatter.diagonal() / (np.nanmean(residuals**2, axis=0) + 1e-300))
        return self, self.mean_scatter - labels.scatter_of(residuals) * np.outer(sizes, sizes)

    def with_row_scatter(self, training: Training, covariances: Array) -> Predictor:
        """Return it with the fit's error that follows if the training rows scatter like this.

        `covariances` is rows × outputs × outputs, at weight 1. By default the error stays as it is.
        """
        return self

    def for_refit(self) -> Predictor:
        """See `Mean.for_refit`."""
        return self

    def symbolic(self, output: int, features: Sequence[Any]) -> Any:
        """The sympy formula of one output, or None if there is none."""
        return None

    def parameters(
        self, features: Sequence[str], outputs: Sequence[str], fit: Source
    ) -> dict[str, Term]:
        """The coefficients by name, with errors that load on `fit` as the predictions' do."""
        raise NotApplicable("This kind of model has no parameters. See .summary() instead.")

    def out_of_bag(self, fit: Source, node: str) -> Prediction:
        """Terms with one element for each training row."""
        raise NotApplicable("Only forests and bagged trees have out-of-bag predictions.")

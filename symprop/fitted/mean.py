"""The mean of a fitted model: a formula, or what a trained estimator predicts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symprop.arrays import Array
from symprop.core.terms import Term
from symprop.nodes.base import Typesetter
from symprop.nodes.binding import Binding
from symprop.nodes.systems import ImplicitNode

# Rows are outputs, and columns are independent standard variables.
Factor = Sequence[Sequence[Term]]


@dataclass(frozen=True)
class Prediction:
    """Terms for each output. An observation is value + error + scatter·z, for independent z."""

    values: Sequence[Term]
    # The fit's own error, usually `FieldAt(...).errors`. Empty where the values hold it already.
    errors: Sequence[Term]
    # F of outputs × outputs, where F·Fᵀ is the covariance of one row's scatter.
    scatter: Factor
    # That covariance on average over the training rows. It is infinite if it is unknown.
    mean_scatter: Array | None = None


class Mean(ABC):
    """A model's curve with its own error, on the scale on which the scatter adds.

    Subclasses are frozen dataclasses. `features` are always the names that the model has now.
    """

    # Whether equal rows of features are likely to be one specimen, so that `groups` is missing.
    features_describe_specimen = True
    # Whether it predicts the logit of a yes or a no, and so has no scatter.
    has_binary_outcomes = False

    @property
    @abstractmethod
    def name(self) -> str:
        """The model's name in messages."""

    @property
    def implicit(self) -> ImplicitNode | None:
        """The rate or solve behind its output, as in `Node.implicit`."""
        return None

    def arguments(self, features: Sequence[str]) -> Sequence[str]:
        """Return the names that it uses."""
        return features

    def categorical(self, features: Sequence[str]) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def feature_terms(self, features: Sequence[str], binding: Binding) -> list[Term]:
        """Return the features as the training rows had them."""

    @abstractmethod
    def predict(self, features: Sequence[Term], binding: Binding) -> Prediction: ...

    @abstractmethod
    def inverse_link(self, terms: Sequence[Term], binding: Binding) -> Sequence[Term]:
        """Return the outputs, from terms on the scale on which the scatter adds."""

    @abstractmethod
    def renamed(self, mapping: Mapping[str, str]) -> Mean: ...

    @abstractmethod
    def symbolic(
        self, output: int, name: str, features: Sequence[str], argument: Callable[[str], Any]
    ) -> Any:
        """Return one output's sympy expression, as `Node.symbolic` does."""

    def check(self, features: Sequence[str], outputs: Sequence[str]) -> None:  # noqa: B027
        """Raise `Invalid` unless it suits these. It may come from a damaged file."""

    def for_refit(self) -> Mean:
        """Return it with the errors by which a refit would weigh a further training row."""
        return self

    def describe(self) -> str | None:
        """Return its definition for printing, or None to show it as a call on its features."""
        return None

    def typeset(self, is_bare: bool, notation: Typesetter) -> tuple[str, str] | None:
        """Return the two sides of its equation, or None to show it as a call."""
        return None

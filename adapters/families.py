"""The families of estimators that have a method of their own for their uncertainty."""

import importlib
from collections.abc import Callable
from typing import Any, Protocol

from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training

# Each module has `accepts(last_step)`, which says whether a pipeline's last step is of its kind,
# and `adapt(last_step, basis, training)`, which returns its `Predictor`. `basis` stands for the
# earlier steps. `adapt` may return None to leave a case to the reference method.
FAMILIES = (
    "forests.forest",
    "gaussian.regressor",
    "linear.glm",
    "linear.huber",
    "linear.least_squares",
    "linear.logistic",
    "linear.penalised",
)


class Family(Protocol):
    accepts: Callable[[Any], bool]
    adapt: Callable[[Any, Basis, Training], Predictor | None]


def family_of(last_step: Any) -> Family | None:
    """Return the family that accepts this estimator, if any does."""
    families: Any = (importlib.import_module(f"symprop.adapters.{name}") for name in FAMILIES)
    return next((family for family in families if family.accepts(last_step)), None)


def is_one_of(estimator: Any, *classes: Any) -> bool:
    """Whether it is of one of these classes, or of a subclass that fits and predicts the same."""
    own = type(estimator)
    return any(
        isinstance(estimator, known) and own.fit is known.fit and own.predict is known.predict
        for known in classes
    )

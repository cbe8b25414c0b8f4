"""The families of estimators that have a method of their own for their uncertainty."""

import importlib
import re
from types import ModuleType
from typing import Any

from symprop.arrays import is_from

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


def family_of(last_step: Any) -> ModuleType | None:
    """Return the family that accepts this estimator, if any does."""
    families = (importlib.import_module(f"symprop.adapters.{name}") for name in FAMILIES)
    return next((family for family in families if family.accepts(last_step)), None)


def settings_of(estimator: Any) -> dict[str, Any]:
    if is_from(estimator, "lightgbm", "Booster"):
        return dict(estimator.params)
    return dict(estimator.get_params(deep=False)) if hasattr(estimator, "get_params") else {}


def is_for_amounts(estimator: Any) -> bool:
    """Return whether its loss is that of counts or of positive amounts."""
    settings = settings_of(estimator)
    losses = [settings.get(key) for key in ("objective", "loss", "criterion")]
    losses += [type(estimator).__name__] if hasattr(estimator, "coef_") else []
    text = " ".join(loss for loss in losses if isinstance(loss, str)).lower()
    return bool(re.search("poisson|gamma|tweedie", text)) and settings.get("power", 1) > 0


def is_one_of(estimator: Any, *classes: Any) -> bool:
    """Whether it is of one of these classes, or of a subclass that fits and predicts the same."""
    own = type(estimator)
    return any(
        isinstance(estimator, known) and own.fit is known.fit and own.predict is known.predict
        for known in classes
    )

"""The families of estimators that have a method of their own for their uncertainty.

A family is one module, anywhere in this package, that calls `register_family`. It holds a subclass
of `Predictor`, and that class's `Record` if models of the family can be saved.
"""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from symprop import adapters
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor
from symprop.adapters.training import Training


class Family(NamedTuple):
    accepts: Callable[[Any], bool]
    adapt: Callable[[Any, Basis, Training], Predictor | None]


_FAMILIES: list[Family] = []


def register_family(
    accepts: Callable[[Any], bool], adapt: Callable[[Any, Basis, Training], Predictor | None]
) -> None:
    """Give `from_sklearn` a method for one more kind of estimator.

    `accepts(last_step)` says whether a pipeline's last step is of this kind. `adapt(last_step,
    basis, training)` then returns its `Predictor`, where `basis` stands for the earlier steps. It
    may return None to leave a case to the reference method.
    """
    _FAMILIES.append(Family(accepts, adapt))


def family_of(last_step: Any) -> Family | None:
    """Return the family that accepts this estimator, if any does."""
    _import_families()
    return next((family for family in _FAMILIES if family.accepts(last_step)), None)


def is_one_of(estimator: Any, *classes: Any) -> bool:
    """Whether it is of one of these classes, or of a subclass that fits and predicts the same."""
    own = type(estimator)
    return any(
        isinstance(estimator, known) and own.fit is known.fit and own.predict is known.predict
        for known in classes
    )


@cache
def _import_families() -> None:
    for module in pkgutil.walk_packages(adapters.__path__, f"{adapters.__name__}."):
        # Compiled loops live in modules of this name, so that numba loads only for large jobs.
        if not module.name.endswith(".kernels"):
            importlib.import_module(module.name)

"""Trained models, from scikit-learn or elsewhere, as models with uncertainty."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from symprop.adapters.entry import from_predictor, from_sklearn
    from symprop.adapters.nonlinear import NonlinearRegressor
    from symprop.adapters.pipelines.fourier import FourierFeatures

__all__ = ["FourierFeatures", "NonlinearRegressor", "from_predictor", "from_sklearn"]

# Imported on first use, since a saved model loads from this package without scikit-learn.
_MODULES = {
    "FourierFeatures": "pipelines.fourier",
    "NonlinearRegressor": "nonlinear",
    "from_predictor": "entry",
    "from_sklearn": "entry",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

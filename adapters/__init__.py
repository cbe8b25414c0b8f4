"""Fitted scikit-learn estimators as models with uncertainty."""

from symprop.adapters.entry import from_sklearn
from symprop.adapters.fourier import FourierFeatures
from symprop.adapters.nonlinear import NonlinearRegressor

__all__ = ["FourierFeatures", "NonlinearRegressor", "from_sklearn"]

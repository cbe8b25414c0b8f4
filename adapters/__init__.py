"""Fitted scikit-learn estimators as models with uncertainty."""

from symprop.adapters.entry import from_sklearn
from symprop.adapters.fourier import FourierFeatures

__all__ = ["FourierFeatures", "from_sklearn"]

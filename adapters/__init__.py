"""Fitted scikit-learn estimators as models with uncertainty."""

from symprop.adapters.entry import from_sklearn

__all__ = ["from_sklearn"]

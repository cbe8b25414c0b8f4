"""Correlated errors of fitted models that were trained on the same rows."""

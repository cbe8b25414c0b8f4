"""Fitted models, and least squares on a formula."""

"""Forests, with variances from their out-of-bag errors."""

"""Evaluation of terms, by NumPy or by compiled row loops."""

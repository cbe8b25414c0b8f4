"""Errors that quantities from separate models or propagations have in common.

Fits that were trained on the same rows have correlated errors (`cohorts`), and rows that are one
specimen have the same scatter (`matching`). Both are rewrites of terms, done where the terms meet.
"""

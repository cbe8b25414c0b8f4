"""Errors that quantities from separate models or propagations have in common.

Fits that were trained on the same rows have correlated errors (`same_rows`), and rows that are
one specimen have the same scatter (`matching`). Both rewrite terms, wherever those meet.
"""

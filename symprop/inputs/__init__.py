"""Uncertain inputs: distributions, correlated groups and their sources."""

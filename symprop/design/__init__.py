"""Choosing a model's inputs: `Model.optimize` and `Model.explore`."""

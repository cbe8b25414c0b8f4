"""What most tests of the engine write again and again."""

import pytest

from symprop import Model


def estimate(formula, data=None, /, *, engine="auto", **nodes):
    """The first-order estimate of one formula, however non-linear."""
    return Model(f"y = {formula}", **nodes).propagate(data, engine=engine, check=False)["y"]


def close(expected, rel=1e-12):
    """Unlike pytest.approx alone, this does not take every tiny number for zero."""
    return pytest.approx(expected, rel=rel, abs=0, nan_ok=True)


def figures(quantity):
    return quantity.value, quantity.std

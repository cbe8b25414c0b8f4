"""What most tests of the engine write again and again."""

from importlib.metadata import version

import pytest
from packaging.version import Version

from symprop import Model


def estimate(formula, data=None, /, *, engine="auto", **nodes):
    """The first-order estimate of one formula, however non-linear."""
    return Model(f"y = {formula}", **nodes).propagate(data, engine=engine, check=False)["y"]


def close(expected, rel=1e-12):
    """Unlike pytest.approx alone, this does not take every tiny number for zero."""
    return pytest.approx(expected, rel=rel, abs=0, nan_ok=True)


def figures(quantity):
    return quantity.value, quantity.std


def needs(library, release, reason):
    """Skip a test whose peer, or whose set-up, differs in older releases of a library."""
    is_older = Version(version(library)) < Version(release)
    return pytest.mark.skipif(is_older, reason=f"{library} before {release}: {reason}")

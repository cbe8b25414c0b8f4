import numpy as np

from symprop import Model


def solved(text, data=None, **nodes):
    """The first-order result, however non-linear."""
    return Model(text, **nodes).propagate(data, check=False)


def is_estimate(found, value, std, tolerance=None):
    np.testing.assert_allclose(found.value, value, rtol=tolerance or 1e-9)
    np.testing.assert_allclose(found.std, std, rtol=tolerance or 1e-7)
    return True

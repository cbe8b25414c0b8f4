"""Fits whose parameters differ between specimens."""

import numpy as np

from symprop import fit


def specimens():
    rng, who = np.random.default_rng(0), np.arange(12).repeat(4)
    x, size = np.tile(np.arange(4.0), 12), np.linspace(1, 2, 12)[who]
    y = (3 * size + rng.normal(0, 0.5, 12)[who]) + rng.normal(2, 0.3, 12)[who] * x
    return {"x": x, "y": y + rng.normal(0, 0.2, 48), "who": who, "size": size}


def random_slopes():
    law = fit("y = a + b*x", specimens(), {"a": 1, "b": 1}, groups="who", random=["a", "b"])
    return law, {"x": [0.5, 2.0], "who": [20, 20]}


def learned_and_given():
    law = fit("y = a + b*x", specimens(), {"a": 1, "b": 1}, groups="who", features=["size"])
    known = law.given({"x": 1.0, "y": 6.0, "size": 1.5, "who": "new"})
    return known, {"x": [0.5, 2.0], "size": [1.5, 1.5], "who": ["new", "other"]}


KINDS = {"random_slopes": random_slopes, "learned_and_given": learned_and_given}

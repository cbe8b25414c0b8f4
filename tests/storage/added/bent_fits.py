"""A fit whose parameters are skewed, and whose valley is bent even so."""

import numpy as np

import symprop as sp


def bent_fit():
    t = np.linspace(0.1, 4, 20)
    y = np.exp(-t) + np.exp(-t / 2) + 0.002 * np.sin(40 * t * t)
    law, start = "y = a*exp(-p*t) + b*exp(-q*t)", {"a": 1, "p": 1, "b": 1, "q": 0.5}
    return sp.fit(law, {"t": t, "y": y}, start), {"t": [1.0, 2.5]}


KINDS = {"bent_fit": bent_fit}

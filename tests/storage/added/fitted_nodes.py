"""A fit and an estimator, as the one node that both become."""

import numpy as np
from sklearn.linear_model import LinearRegression

import symprop as sp
from symprop.adapters import from_sklearn


def fitted_nodes():
    x = np.arange(6.0)
    y, z = np.array([[0.1, 1.2, 1.9, 3.2, 3.9, 5.1], [2.0, 2.4, 3.1, 3.4, 4.1, 4.4]])
    curve = sp.fit("y = a + b*x", {"x": x, "y": y}, {"a": 0, "b": 1})
    line = LinearRegression().fit(x[:4, None] + 0.5, z[:4])
    adapted = from_sklearn(line, x[:4, None] + 0.5, z[:4], features="x", outputs="z")
    return sp.Model(curve, adapted), {"x": [1.0, 2.5]}


KINDS = {"fitted_nodes": fitted_nodes}

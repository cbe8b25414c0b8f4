"""A parameter that keeps its lopsided interval in another model."""

import symprop as sp


def lopsided_parameter():
    data = {"x": [1, 2, 3, 4, 5], "y": [1.2, 0.9, 1.3, 1.0, 1.3]}
    line = sp.fit("y = a + b*x", data, {"a": 1, "b": 0.1}, bounds={"b": (0, 1)})
    return sp.Model("twice = 2*b", b=line.parameters["b"]), None


KINDS = {"lopsided_parameter": lopsided_parameter}

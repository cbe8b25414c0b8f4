"""Plain dense networks, with their exact derivatives. A linear model is one of a single layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import special

from symprop.adapters.means.functions import MeanFunction
from symprop.arrays import Array, blocks
from symprop.records import Text, require, store

_ELEMENTS_AT_ONCE = 500_000

# Each is the function, then its slope, of the layer's sum x and the activation's one parameter.
_Curve = Callable[[Array, float], Array]
ACTIVATIONS: dict[str, tuple[_Curve, _Curve]] = {
    "identity": (lambda x, a: x, lambda x, a: np.ones_like(x)),
    # The parameter is the slope below zero, which makes a leaky ReLU.
    "relu": (lambda x, a: np.where(x > 0, x, a * x), lambda x, a: np.where(x > 0, 1, a)),
    "tanh": (lambda x, a: np.tanh(x), lambda x, a: 1 - np.tanh(x) ** 2),
    "logistic": (lambda x, a: special.expit(x), lambda x, a: special.expit(x) * special.expit(-x)),
    "exp": (lambda x, a: np.exp(x), lambda x, a: np.exp(x)),
    "softplus": (lambda x, a: np.logaddexp(0, a * x) / a, lambda x, a: special.expit(a * x)),
    "elu": (
        lambda x, a: np.where(x > 0, x, a * np.expm1(np.minimum(x, 0))),
        lambda x, a: np.where(x > 0, 1, a * np.exp(np.minimum(x, 0))),
    ),
    "silu": (
        lambda x, a: x * special.expit(x),
        lambda x, a: special.expit(x) * (1 + x * special.expit(-x)),
    ),
    "gelu": (
        lambda x, a: x * special.ndtr(x),
        lambda x, a: special.ndtr(x) + x * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi),
    ),
}


@dataclass(frozen=True, eq=False)
class Layer:
    """activation(row·weights + bias)."""

    weights: Array
    bias: Array
    activation: str = "identity"
    parameter: float = 0.0


@dataclass(frozen=True, eq=False)
class DenseNetwork(MeanFunction):
    layers: tuple[Layer, ...]

    has_derivative = True

    def widths(self) -> tuple[int, int]:
        return len(self.layers[0].weights), len(self.layers[-1].bias)

    def _row_blocks(self, size: int) -> list[slice]:
        return blocks(size, _ELEMENTS_AT_ONCE // max(len(layer.bias) for layer in self.layers))

    def values(self, design: Array) -> Array:
        values = np.empty((len(design), self.widths()[1]))
        for rows in self._row_blocks(len(design)):
            signal = design[rows]
            for layer in self.layers:
                function = ACTIVATIONS[layer.activation][0]
                signal = function(signal @ layer.weights + layer.bias, layer.parameter)
            values[rows] = signal
        return values

    def derivative(self, design: Array, direction: Array) -> Array:
        changes = np.empty((len(design), self.widths()[1]))
        for rows in self._row_blocks(len(design)):
            signal, change = design[rows], direction[rows]
            for layer in self.layers:
                function, slope = ACTIVATIONS[layer.activation]
                sums = signal @ layer.weights + layer.bias
                signal = function(sums, layer.parameter)
                change = slope(sums, layer.parameter) * (change @ layer.weights)
            changes[rows] = change
        return changes


def _check_network(network: DenseNetwork) -> None:
    require(network.layers, "it has no layers")
    for before, after in pairwise(network.layers):
        require(len(before.bias) == len(after.weights), "its layers do not fit together")


store(
    Layer,
    "layer",
    weights="*, units",
    bias="units",
    activation=Text(*ACTIVATIONS),
    check=lambda layer: require(layer.weights.size, "it has no weights"),
)
store(DenseNetwork, "dense network", "mean function", check=_check_network)

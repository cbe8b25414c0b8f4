"""PyTorch modules. PyTorch is imported only once a user has passed one."""

from __future__ import annotations

import contextlib
import copy
import importlib
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from symprop.adapters.means.dense import DenseNetwork, Layer
from symprop.adapters.means.functions import MeanFunction, as_table
from symprop.arrays import Array, blocks, is_from
from symprop.errors import SympropError

_ROWS_AT_ONCE = 16_384
# From PyTorch's name for a module or a function, without case and underscores, to our activation,
# the attribute that holds its parameter, and that parameter's default.
_ACTIVATIONS = {
    "relu": ("relu", "", 0.0),
    "leakyrelu": ("relu", "negative_slope", 0.01),
    "tanh": ("tanh", "", 0.0),
    "sigmoid": ("logistic", "", 0.0),
    "exp": ("exp", "", 0.0),
    "softplus": ("softplus", "beta", 1.0),
    "elu": ("elu", "alpha", 1.0),
    "silu": ("silu", "", 0.0),
    "gelu": ("gelu", "", 0.0),
}
_PASSIVE = ("identity", "dropout", "flatten", "squeeze", "view", "reshape", "float")


def _torch() -> Any:
    return importlib.import_module("torch")


def untensored(data: Any) -> Any:
    return data.detach().cpu().numpy() if is_from(data, "torch", "Tensor") else data


class TorchModule(MeanFunction):
    """A copy of a module on the CPU, in its own precision, with slopes from autograd."""

    has_derivative = True
    unstorable = (
        "a PyTorch module that has hooks, or is no plain chain of dense layers and activations",
        "Build it from Linear, BatchNorm1d, Dropout and activations such as ReLU or Tanh, or save "
        "the rest and add this one after loading.",
    )

    def __init__(self, module: Any, width: int, output_count: int) -> None:
        # Tensors that were computed from the weights, as by pruning, refuse to be copied.
        computed = {
            id(value): value.detach().clone()
            for part in module.modules()
            for value in vars(part).values()
            if getattr(value, "grad_fn", None) is not None
        }
        with _torch().inference_mode(False):
            self.module = copy.deepcopy(module, computed).cpu()
        self._widths = width, output_count
        self.symprop_title = type(module).__name__
        self.dtype = next((own.dtype for own in module.parameters()), _torch().float64)

    def __deepcopy__(self, memo: Any) -> TorchModule:
        return self  # it is a copy already

    def widths(self) -> tuple[int, int]:
        return self._widths

    def _forward(self, rows: Any) -> Any:
        try:
            return self.module(rows).reshape(len(rows), -1)
        except (RuntimeError, AttributeError) as error:
            raise SympropError(
                f"The {self.symprop_title} fails on a tensor of rows × {rows.shape[1]} features "
                f"({error}). It must return a tensor, or a pair (mean, std). Wrap any other "
                "in a module or a function that does."
            ) from error

    def raw_output(self, design: Array) -> Any:
        with _torch().no_grad():
            return self.module(_torch().tensor(design, dtype=self.dtype))

    def gives_pairs(self, design: Array) -> bool:
        with contextlib.suppress(RuntimeError, AttributeError):  # `values` explains any failure
            return isinstance(self.raw_output(design), tuple)
        return False

    def predict(self, X: Any) -> Array:
        return self.values(np.asarray(X, dtype=float))

    def values(self, design: Array) -> Array:
        torch = _torch()
        with torch.no_grad():
            parts = [
                self._forward(torch.tensor(design[rows], dtype=self.dtype)).double().numpy()
                for rows in blocks(len(design), _ROWS_AT_ONCE)
            ]
        return as_table(np.concatenate(parts))

    def derivative(self, design: Array, direction: Array) -> Array:
        torch, changes = _torch(), np.empty((len(design), self._widths[1]))
        for rows in blocks(len(design), _ROWS_AT_ONCE):
            with torch.inference_mode(False), torch.enable_grad():
                inputs = torch.tensor(design[rows], dtype=self.dtype, requires_grad=True)
                outputs = self._forward(inputs)
                # Rows do not affect each other, so the gradient of their sum has each row's own.
                for place, output in enumerate(outputs.T):
                    (slopes,) = torch.autograd.grad(output.sum(), inputs, retain_graph=True)
                    changes[rows, place] = (slopes.double().numpy() * direction[rows]).sum(axis=1)
        return changes


def dense_form(wrapped: TorchModule, width: int) -> DenseNetwork | None:
    """Return the module's steps as dense layers, or None. The caller tests that they agree."""
    torch = _torch()
    if any(part._forward_hooks or part._forward_pre_hooks for part in wrapped.module.modules()):
        return None  # a trace leaves them out, and they may act only beyond the probed rows
    try:
        traced = torch.fx.symbolic_trace(wrapped.module)
    except Exception:  # tracing runs the user's code on stand-ins, and may raise anything
        return None
    layers: list[Layer] = []
    for node in traced.graph.nodes:
        if not node.op.startswith("call"):
            continue
        step = traced.get_submodule(node.target) if node.op == "call_module" else node.target
        name = step if isinstance(step, str) else getattr(step, "__name__", type(step).__name__)
        name = name.lower().replace("_", "")
        size = len(layers[-1].bias) if layers else width
        if isinstance(step, torch.nn.Linear):
            layers.append(Layer(_numbers(step.weight).T, _numbers(step.bias, step.out_features)))
        elif isinstance(step, torch.nn.BatchNorm1d) and step.running_var is not None:
            gain = _numbers(step.weight, size, 1.0) / np.sqrt(_numbers(step.running_var) + step.eps)
            shift = _numbers(step.bias, size) - gain * _numbers(step.running_mean)
            layers.append(Layer(np.diag(gain), shift))
        elif name in _ACTIVATIONS:
            activation, attribute, default = _ACTIVATIONS[name]
            parameter = float(node.kwargs.get(attribute, getattr(step, attribute, default)))
            if not layers or layers[-1].activation != "identity":
                layers.append(Layer(np.eye(size), np.zeros(size)))
            layers[-1] = replace(layers[-1], activation=activation, parameter=parameter)
        elif name in ("add", "sub", "mul", "truediv"):
            if (layer := _arithmetic(name, node.args[1], wrapped.module, size)) is None:
                return None
            layers.append(layer)
        elif name not in _PASSIVE:
            return None
    sizes = [width, *(len(layer.bias) for layer in layers)]
    is_chain = all(len(layer.weights) == size for layer, size in zip(layers, sizes, strict=False))
    return DenseNetwork(tuple(layers)) if layers and is_chain else None


def _arithmetic(name: str, operand: Any, module: Any, size: int) -> Layer | None:
    """A shift or a scaling by a constant, as when a network standardises its own inputs."""
    if getattr(operand, "op", None) == "get_attr":
        operand = _numbers(attrgetter(operand.target)(module)).ravel()
    if not isinstance(operand, int | float | np.ndarray) or np.size(operand) not in (1, size):
        return None
    numbers = np.full(size, operand, dtype=float)
    if name in ("add", "sub"):
        return Layer(np.eye(size), numbers if name == "add" else -numbers)
    return Layer(np.diag(numbers if name == "mul" else 1 / numbers), np.zeros(size))


def _numbers(tensor: Any, size: int = 0, default: float = 0.0) -> Array:
    return np.full(size, default) if tensor is None else np.array(untensored(tensor.double()))

"""A Gaussian process's kernel as plain data, with its white noise kept apart."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from symprop.arrays import Array, blocks
from symprop.fitted.coordinates import distances
from symprop.records import require

# The correlation at a distance r in length scales, given a shape parameter.
_PROFILES: dict[str, Any] = {
    "matern inf": lambda r, _: np.exp(-0.5 * r**2),
    "matern 0.5": lambda r, _: np.exp(-r),
    "matern 1.5": lambda r, _: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern 2.5": lambda r, _: (1 + 5**0.5 * r + 5 / 3 * r**2) * np.exp(-(5**0.5) * r),
    "rational": lambda r, alpha: (1 + r**2 / (2 * alpha)) ** -alpha,
    "periodic": lambda r, length: np.exp(-2 * (np.sin(np.pi * r) / length) ** 2),
}


@dataclass(frozen=True, eq=False)
class Kernel:
    """`form` is a profile, "constant", "white", "dot", "sum", "product", "power", or a reference's.

    A reference's rows are in length scales already. "reference" is (1 + r)·exp(−r) at the distance
    r. "tanimoto" is a·b/(a·a + b·b − a·b), for rows with one more bit that is always set.
    """

    form: str
    number: float = 0.0
    scales: Array | None = None
    parts: tuple[Kernel, ...] = ()

    def between(self, a: Array, b: Array) -> Array:
        """The signal's covariance between two sets of rows."""
        if self.parts:
            return self._combined([part.between(a, b) for part in self.parts])
        if self.form in _PROFILES:
            distance = cdist(a / self.scales, b / self.scales)
            return np.asarray(_PROFILES[self.form](distance, self.number))
        if self.form == "reference":
            distance = distances(a, b)
            decay = np.exp(-distance)
            distance += 1
            return np.multiply(distance, decay, out=distance)
        if self.form == "tanimoto":
            common = a @ b.T + 1
            return np.asarray(common / (np.vecdot(a, a)[:, None] + np.vecdot(b, b) + 2 - common))
        if self.form == "dot":
            return np.asarray(a @ b.T + self.number)
        return np.full((len(a), len(b)), self.number if self.form == "constant" else 0.0)

    def variance(self, rows: Array, noisy: bool) -> Array:
        """Of each row: of the signal, or with `noisy` of an observation."""
        if self.parts:
            return self._combined([part.variance(rows, noisy) for part in self.parts])
        if self.form == "dot":
            return np.asarray(np.sum(rows**2, axis=1) + self.number)
        if self.form in ("constant", "white"):
            return np.full(len(rows), self.number if noisy or self.form == "constant" else 0.0)
        return np.ones(len(rows))

    def check_width(self, columns: int) -> None:
        """Raise `Invalid` unless its length scales suit rows of so many columns."""
        fits = self.scales is None or self.scales.shape in ((), (1,), (columns,))
        require(fits, "its scales are miscounted")
        for part in self.parts:
            part.check_width(columns)

    def _combined(self, values: list[Array]) -> Array:
        if self.form == "power":
            return values[0] ** self.number
        return np.asarray(values[0] + values[1] if self.form == "sum" else values[0] * values[1])


@dataclass(frozen=True, eq=False)
class ForeignKernel(Kernel):
    """Any other kernel. scikit-learn leaves white noise out when it is given two sets of rows."""

    kernel: Any = None

    @property
    def unstorable(self) -> tuple[str, str]:
        return (
            f"the kernel {self.kernel!s:.60}, which only scikit-learn can compute",
            "Use RBF, Matern with nu of 0.5, 1.5 or 2.5, or another standard kernel.",
        )

    def between(self, a: Array, b: Array) -> Array:
        return np.asarray(self.kernel(a, b.copy() if a is b else b))

    def variance(self, rows: Array, noisy: bool) -> Array:
        if noisy:
            return np.asarray(self.kernel.diag(rows))
        few = [rows[some] for some in blocks(len(rows), 64)]
        return np.concatenate([self.between(some, some).diagonal() for some in few])


def read_kernel(kernel: Any) -> Kernel:
    from sklearn.gaussian_process import kernels

    kind = type(kernel)  # a subclass may compute anything
    if kind in (kernels.Sum, kernels.Product):
        return Kernel(kind.__name__.lower(), parts=(read_kernel(kernel.k1), read_kernel(kernel.k2)))
    if kind is kernels.Exponentiation:
        return Kernel("power", float(kernel.exponent), parts=(read_kernel(kernel.kernel),))
    if kind is kernels.ConstantKernel:
        return Kernel("constant", float(kernel.constant_value))
    if kind is kernels.WhiteKernel:
        return Kernel("white", float(kernel.noise_level))
    if kind is kernels.DotProduct:
        return Kernel("dot", float(kernel.sigma_0) ** 2)
    if kind is kernels.RationalQuadratic:
        return Kernel("rational", float(kernel.alpha), np.array(kernel.length_scale, dtype=float))
    if kind is kernels.ExpSineSquared:
        periods = np.array(kernel.periodicity, dtype=float)
        return Kernel("periodic", float(kernel.length_scale), periods)
    form = f"matern {float(getattr(kernel, 'nu', np.inf))}"
    if kind in (kernels.RBF, kernels.Matern) and form in _PROFILES:
        return Kernel(form, scales=np.array(kernel.length_scale, dtype=float))
    return ForeignKernel("foreign", kernel=copy.deepcopy(kernel))

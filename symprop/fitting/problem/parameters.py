"""The settings of a fit, checked."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, is_from
from symprop.errors import SympropError, suggestion


@dataclass(frozen=True, eq=False)
class Parameters:
    """Each array has one entry for each name."""

    names: tuple[str, ...]
    start: Array
    low: Array
    high: Array
    l1: Array
    l2: Array

    @classmethod
    def of(cls, start: Any, bounds: Any, l1: Any, l2: Any) -> Parameters:
        given = dict(start.items()) if hasattr(start, "items") else {}
        if not given or not all(isinstance(name, str) and name for name in given):
            raise SympropError(
                f"start={start!r:.60} must be a dict from each parameter's name to a first "
                "guess, such as {'a': 1, 'b': 0.1}."
            )
        names = tuple(given)
        values = np.array([finite_number(given[n], f"The start of {n!r}") for n in names])
        limits = _by_name({} if bounds is None else bounds, names, "bounds", "(0, None)")
        low, high = np.transpose(
            [_limits(n, limits.get(n), value) for n, value in zip(names, values, strict=True)]
        )
        return cls(names, values, low, high, _penalty(l1, names, "l1"), _penalty(l2, names, "l2"))

    @property
    def penalised(self) -> bool:
        return bool(self.l1.any() or self.l2.any())

    def chosen(self, mask: Array) -> list[str]:
        return [name for name, wanted in zip(self.names, mask, strict=True) if wanted]


def finite_number(value: Any, what: str) -> float:
    number = _plain(value, what)
    if number.ndim or not np.isfinite(number):
        raise SympropError(f"{what} is {value!r:.60}. Give one finite number.")
    return float(number)


def _plain(value: Any, what: str) -> Array:
    if is_from(value, "pint", "Quantity"):
        raise SympropError(
            f"{what} is {value}, and a fit works on plain magnitudes. Give a number in the units "
            "that the data implies, then call .with_units() on the fit."
        )
    return as_floats(value, what)


def _by_name(given: Any, names: tuple[str, ...], what: str, example: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise SympropError(
            f"{what}={given!r:.60} must be a dict by name, such as {{{names[0]!r}: {example}}}."
        )
    for name in given:
        if name not in names:
            raise SympropError(
                f"{what} names {name!r}, which is not in start. {suggestion(name, names)}"
            )
    return given


def _limits(name: str, pair: Any, start: float) -> tuple[float, float]:
    pair = (None, None) if pair is None else pair
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise SympropError(
            f"The bounds of {name!r} are {pair!r:.60}. Give (low, high), with None for no limit."
        )
    ends = [-math.inf if pair[0] is None else pair[0], math.inf if pair[1] is None else pair[1]]
    low, high = (_plain(end, f"A bound of {name!r}") for end in ends)
    if low.ndim or high.ndim or not low < high:
        raise SympropError(
            f"The bounds of {name!r} are {pair!r:.60}, and need low < high. To hold {name!r} "
            "fixed, take it out of start and define it as a constant."
        )
    if not low <= start <= high:
        raise SympropError(
            f"The start of {name!r} is {start:g}, outside its bounds {pair!r:.60}. "
            "Start within them."
        )
    return float(low), float(high)


def _penalty(given: Any, names: tuple[str, ...], what: str) -> Array:
    each = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    each = _by_name(each, names, what, "0.1")
    strengths = np.array([finite_number(each.get(name, 0), what) for name in names])
    if (strengths < 0).any():
        raise SympropError(f"{what}={given!r:.60} is negative. Give zero or more.")
    return strengths

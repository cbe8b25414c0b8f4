"""The root of one equation within a rate, where the search of `brackets` cannot be called."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from symprop.solvers.brackets import VANISHES, WIDE
from symprop.solvers.pointers import inner
from symprop.solvers.program import run_program

MODES = ("", "smallest", "largest", "near")
_ONLY, _SMALLEST, _LARGEST, _NEAR = range(4)
_CELLS = 32


@inner
def _at(address: int, inputs: Any, outputs: Any, x: float) -> tuple[float, float]:
    inputs[0] = x
    run_program(address, inputs, outputs)
    return outputs[0], outputs[1]


@inner
def _between(a: float, b: float, share: float) -> float:
    if (a > 0 and b > WIDE * a) or (b < 0 and a < WIDE * b):
        return float(a * np.exp(share * np.log(b / a)))
    return a * (1 - share) + b * share


@inner
def _polished(
    address: int, inputs: Any, outputs: Any, a: float, b: float, fa: float, fb: float
) -> float:
    """The root between a and b, or NaN if there is none."""
    if fa == 0 or fb == 0:
        return a if fa == 0 else b
    if not (fa < 0 < fb or fb < 0 < fa):
        return np.nan
    x, width = _between(a, b, 0.5), b - a
    for attempt in range(2200):  # enough halvings for any two floats
        f, slope = _at(address, inputs, outputs, x)
        step = f / slope
        if abs(step) <= 1e-8 * min(abs(x), width) and (slope > 0) == (fb > 0) and slope != np.inf:
            return float(x - step)
        if f == 0 or x in (a, b):
            return float(x) if abs(f) <= VANISHES * min(abs(fa), abs(fb)) else np.nan
        a, b = (a, x) if (f > 0) == (fb > 0) else (x, b)
        x -= step
        if not a < x < b or (attempt > 8 and attempt % 2):
            x = _between(a, b, 0.5)
    return np.nan


@inner
def _from_guess(address: int, inputs: Any, outputs: Any, guess: float) -> float:
    x = guess
    f, slope = _at(address, inputs, outputs, x)
    for _ in range(200):
        step = 0.0 if f == 0 else f / slope
        if abs(step) <= 1e-10 * abs(x):
            return float(x - step)
        before, damping = abs(f), 1.0
        while True:
            f, slope = _at(address, inputs, outputs, x - damping * step)
            if abs(f) < before:
                break
            damping /= 2
            if damping < 1e-9:
                return float(x) if abs(step) <= 1e-9 * max(abs(x), abs(guess)) else np.nan
        x -= damping * step
    return np.nan


def _root(
    address: int,
    inputs: Any,
    outputs: Any,
    one: float,
    other: float,
    mode: int,
    points: Any,
    count: int,
) -> float:
    """The scan ends a cell at each of the `points`, which come from landmarks, in any order."""
    if mode == _NEAR:
        return float(_from_guess(address, inputs, outputs, one))
    low, high, found = min(one, other), max(one, other), np.nan
    a = low
    fa, slope_a = _at(address, inputs, outputs, a)
    for cell in range(1, _CELLS + 1):
        end = high if cell == _CELLS else _between(low, high, cell / _CELLS)
        while a < end:
            b = end
            for point in range(count):
                b = points[point] if a < points[point] < b else b
            fb, slope_b = _at(address, inputs, outputs, b)
            # Two roots may hide on either side of a turn, and one beside the edge of the domain.
            has_edge = np.isnan(fa) != np.isnan(fb)
            if has_edge or (slope_a * slope_b < 0 and fa * fb > 0 and fa * slope_a < 0):
                left, right = a, b
                for _ in range(60):
                    middle = _between(left, right, 0.5)
                    f, slope = _at(address, inputs, outputs, middle)
                    is_left = np.isnan(f) == np.isnan(fa) if has_edge else slope * slope_a > 0
                    left, right = (middle, right) if is_left else (left, middle)
                b = left if has_edge and np.isnan(fb) and left > a else right
                fb, slope_b = _at(address, inputs, outputs, b)
            root = _polished(address, inputs, outputs, a, b, fa, fb)
            if not np.isnan(root) and root != found:
                if mode == _SMALLEST:
                    return float(root)
                if mode == _ONLY and not np.isnan(found):
                    return np.nan
                found = root
            a, fa, slope_a = b, fb, slope_b
    return found


@cache
def solver() -> Any:
    """Return the search as a C function, which takes the address of the residual's program."""
    number, numbers = types.float64, types.CPointer(types.float64)
    whole = types.int64
    signature = number(whole, numbers, numbers, number, number, whole, numbers, whole)
    return numba.cfunc(signature, error_model="numpy")(_root)

"""A step that has no compiled form, such as a Bessel function, run by NumPy between two loops."""

import ctypes
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.compiler.loops import MISSING, SUSPECT, Loop
from symprop.core.formula.operation import SMALLEST_NORMAL
from symprop.core.tape import ORDINARY_SIZE


class Callout:
    """A `Loop` of one step, with the arguments and the outcome of `write_loop`'s function."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        (self.step,) = loop.steps

    def __call__(self, count: int, table: int, suspect: int) -> int:
        lengths = [1] * self.loop.scalars + [count] * (self.loop.reads + 1)
        addresses = _view(table, ctypes.c_int64, len(lengths)).tolist()
        *given, result = map(_view, addresses, [ctypes.c_double] * len(lengths), lengths)
        operands = [given[arg] for arg in self.step.args]
        with np.errstate(all="ignore"):
            value = self.step.operation.numpy(*operands)
        outcome = self._check(value, operands, suspect) if self.loop.checked else 0
        result[:] = value  # last, because the result may reuse an operand's memory
        return outcome

    def _check(self, value: Array, operands: list[Array], suspect: int) -> int:
        """Mark the rows that need the careful path, by the tests of `Tape.run_checked`."""
        size, missing = abs(value), np.isnan(value)
        is_suspect = size > ORDINARY_SIZE
        for operand in operands:
            is_suspect |= abs(operand) > ORDINARY_SIZE
        if self.step.is_slope:
            is_suspect |= missing & ~np.isnan(sum(operands))
        if self.step.is_fragile:
            lost = size < SMALLEST_NORMAL
            for operand in operands:
                lost &= operand != 0
            is_suspect |= lost
        _view(suspect, ctypes.c_bool, len(value))[is_suspect] = True
        return SUSPECT * bool(is_suspect.any()) | MISSING * bool(missing.any())


def _view(address: int, element: Any, length: int) -> Array:
    return np.frombuffer((element * length).from_address(address), element)

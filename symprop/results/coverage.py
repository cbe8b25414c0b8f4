"""Nominal against observed coverage."""

from __future__ import annotations

from typing import TYPE_CHECKING

from symprop.arrays import Array
from symprop.report.table import Tabular

if TYPE_CHECKING:
    from symprop.results.estimate import Estimate


class Coverage(Tabular):
    pass


def coverage(estimate: Estimate, observed: Array) -> Coverage:
    raise NotImplementedError

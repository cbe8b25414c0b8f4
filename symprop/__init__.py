"""Symbolic error propagation through formulas and machine-learning models."""

import importlib
from typing import TYPE_CHECKING

from symprop.core.threads import set_threads
from symprop.errors import (
    DomainWarning,
    ExtrapolationWarning,
    FitWarning,
    NonlinearityWarning,
    SympropError,
    SympropWarning,
)
from symprop.fitted.fit import Fit
from symprop.inputs.correlated import Correlated
from symprop.inputs.distributions import (
    Arcsine,
    Distribution,
    LogNormal,
    Normal,
    StudentT,
    Triangular,
    Uniform,
)
from symprop.inputs.readings import Readings
from symprop.model import Model
from symprop.nodes.complex_input import Complex
from symprop.nodes.function import Function
from symprop.nodes.table import Table
from symprop.results.budget import Budget
from symprop.results.estimate import Estimate
from symprop.results.result import Result
from symprop.results.uncertain import uncertain

if TYPE_CHECKING:
    from symprop.fitting.groups.entry import fit_groups
    from symprop.fitting.least_squares import fit
    from symprop.storage import load
else:
    # Loaded at first use, so that a plain budget starts quickly.
    _LAZY = {
        "fit": "fitting.least_squares",
        "fit_groups": "fitting.groups.entry",
        "load": "storage",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'symprop' has no attribute {name!r}")
        return getattr(importlib.import_module(f"symprop.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__version__ = "0.2.0"

__all__ = [
    "Arcsine",
    "Budget",
    "Complex",
    "Correlated",
    "Distribution",
    "DomainWarning",
    "Estimate",
    "ExtrapolationWarning",
    "Fit",
    "FitWarning",
    "Function",
    "LogNormal",
    "Model",
    "NonlinearityWarning",
    "Normal",
    "Readings",
    "Result",
    "StudentT",
    "SympropError",
    "SympropWarning",
    "Table",
    "Triangular",
    "Uniform",
    "fit",
    "fit_groups",
    "load",
    "set_threads",
    "uncertain",
]

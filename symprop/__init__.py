"""Symbolic error propagation through formulas and machine-learning models."""

import importlib
from typing import TYPE_CHECKING

from symprop.errors import (
    DomainWarning,
    ExtrapolationWarning,
    FitWarning,
    NonlinearityWarning,
    SympropError,
    SympropWarning,
)

if TYPE_CHECKING:
    from symprop.core.threads import set_threads
    from symprop.fitted.fit import Fit
    from symprop.fitting.groups.entry import fit_groups
    from symprop.fitting.least_squares import fit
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
    from symprop.storage import load
else:
    # Each loads at first use, so that the shell's help answers at once.
    _NAMES = {
        "core.threads": "set_threads",
        "fitted.fit": "Fit",
        "fitting.groups.entry": "fit_groups",
        "fitting.least_squares": "fit",
        "inputs.correlated": "Correlated",
        "inputs.distributions": "Arcsine Distribution LogNormal Normal StudentT Triangular Uniform",
        "inputs.readings": "Readings",
        "model": "Model",
        "nodes.complex_input": "Complex",
        "nodes.function": "Function",
        "nodes.table": "Table",
        "results.budget": "Budget",
        "results.estimate": "Estimate",
        "results.result": "Result",
        "results.uncertain": "uncertain",
        "storage": "load",
    }

    def __getattr__(name: str) -> object:
        for module, names in _NAMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"symprop.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'symprop' has no attribute {name!r}")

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

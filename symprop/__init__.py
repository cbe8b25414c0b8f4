"""Symbolic error propagation through formulas and machine-learning models."""

from symprop.errors import (
    DomainWarning,
    ExtrapolationWarning,
    FitWarning,
    NonlinearityWarning,
    SympropError,
    SympropWarning,
)
from symprop.fitting.fitted import Fit
from symprop.fitting.groups import fit_groups
from symprop.fitting.least_squares import fit
from symprop.graph.function import Function
from symprop.inputs.correlated import Correlated
from symprop.inputs.distributions import (
    Arcsine,
    Distribution,
    LogNormal,
    Normal,
    Readings,
    StudentT,
    Triangular,
    Uniform,
)
from symprop.kernels.threads import set_threads
from symprop.model import Model
from symprop.results.budget import Budget
from symprop.results.estimate import Estimate
from symprop.results.result import Result

__version__ = "0.1.0"

__all__ = [
    "Arcsine",
    "Budget",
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
    "Triangular",
    "Uniform",
    "fit",
    "fit_groups",
    "set_threads",
]

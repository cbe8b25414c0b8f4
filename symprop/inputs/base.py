"""What all uncertain inputs have in common: parameters, options and their checks."""

from __future__ import annotations

import copy
import inspect
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import sympy

from symprop.arrays import Array, as_floats, index_of
from symprop.core import laws
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import parse_formula
from symprop.core.formula.symbolic import from_sympy
from symprop.core.source import EPISTEMIC, KINDS, Statement, new_identity
from symprop.errors import SympropError, SympropWarning, require_choice, warn
from symprop.units.unit import NO_UNIT, Unit, parse_unit, split_quantity

Parameter: TypeAlias = Array | Formula
# One of the graph's terms, which this layer knows only by their arithmetic.
Quantity: TypeAlias = Any


_WIDTHS = ("std", "scale", "U", "half_width")
_RELATIVE = ("rel", "sigma")
_PURE_NUMBERS = (*_RELATIVE, "k")

_OPTIONS = """kind : {"epistemic", "aleatoric"}, default "epistemic"
    Whether more knowledge would remove the uncertainty, or it is scatter, which stays.
{dof}unit : str or pint.Unit, optional
    The unit of the parameters, such as "kJ/mol". Pint quantities bring their own.
per_row : bool, optional
    True gives each row of the data an independent error, and False gives all rows one. By
    default there is one error for each element of the parameters.
description : str, optional
    What the input is, for certificates and reports."""
_DOF = """dof : float, optional
    The degrees of freedom of the uncertainty. They are infinite by default.
"""
T = TypeVar("T", bound=type)


def with_common_options(cls: T) -> T:
    """Put the options that all distributions share in the place of {options} in a docstring."""
    doc = inspect.cleandoc(cls.__doc__ or "")
    cls.__doc__ = doc.replace("{options}", _OPTIONS.replace("{dof}", _DOF * ("\ndof :" not in doc)))
    return cls


class Part(NamedTuple):
    """One error of an input. It has several where its rows differ in degrees of freedom."""

    deviation: Quantity
    statement: Statement
    dof: float | None = None  # if they are not the input's own
    rows: Quantity = None  # 1 in the rows that have it, unless all do


def in_one_unit(parameters: Mapping[str, Any], unit: Any) -> tuple[dict[str, Any], Any]:
    """Parameters given as pint quantities, as magnitudes in `unit` or else in the first one's."""
    magnitudes = dict(parameters)
    for name, value in parameters.items():
        magnitude, own = split_quantity(value)
        if own:
            if name in _WIDTHS and own.is_share:
                _require_share(name, own, unit)
            if name not in _PURE_NUMBERS:
                unit = own.text if unit is None else unit
            common = NO_UNIT if name in _PURE_NUMBERS else parse_unit(unit, f"the {name}")
            # An uncertainty is a difference: 0.5 degC is 0.5 K.
            conversion = (own.difference if name in _WIDTHS else own).to(common, f"The {name}")
            magnitudes[name] = conversion(as_floats(magnitude, f"The {name}"))
    return magnitudes, unit


def _require_share(name: str, width: Unit, unit: Any) -> None:
    """5 percent is an absolute uncertainty only of a value that is in percent too."""
    if unit is None or not parse_unit(unit, f"the {name}").is_share:
        raise SympropError(
            f"The {name} is in {width}, and the value is not. For a relative uncertainty, use "
            f"Normal(value, rel=...). For an absolute one, give the value in {width} too."
        )


class Input(ABC):
    """An uncertain input: a function of its parameters and of one standardised source.

    Values are checked when a model names the input, so that an error can name it too.
    """

    law: laws.Law = laws.NORMAL
    description: str | None = None

    def __init__(
        self,
        parameters: Mapping[str, Any],
        kind: str,
        dof: float | None,
        unit: str | None,
        per_row: bool | None,
        description: str | None = None,
    ) -> None:
        parameters, unit = in_one_unit(parameters, unit)
        self.parameters = {name: self._parameter(name, value) for name, value in parameters.items()}
        self.indexes = [index_of(value) for value in parameters.values()]
        self.kind = kind
        self.dof = math.inf if dof is None else dof
        self.unit = unit
        self.per_row = per_row
        self.description = description
        self.identity = new_identity()

    def _parameter(self, name: str, value: Any) -> Parameter:
        if isinstance(value, Formula):
            return value
        if isinstance(value, str):
            return parse_formula(value)
        if isinstance(value, sympy.Basic):
            return from_sympy(value)
        return as_floats(value, f"The {name} of {type(self).__name__}")

    @abstractmethod
    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        """The value and standard uncertainty at first order."""

    def perturbed(self, centre: Quantity, deviation: Quantity, score: Quantity) -> Quantity:
        """The input, given its standardised source."""
        return centre + deviation * score

    @property
    def statement(self) -> Statement:
        return Statement(self.description or "", self._scalars().get("k"))

    def parts(self, deviation: Quantity, **parameters: Quantity) -> list[Part]:
        return [Part(deviation, self.statement)]

    def shape_parameters(self, **parameters: Quantity) -> tuple[Quantity, ...]:
        return ()

    def _problem(self) -> str | None:
        """What is wrong with the scalar parameters. A bad element of an array spoils its row."""
        return None

    def check(self, name: str) -> None:
        try:
            self._check()
        except SympropError as error:
            raise SympropError(f"Input {name!r} = {self!r}: {error}") from None
        if (share := self._scalars().get("rel", 0)) > 1:
            warn(
                SympropWarning,
                f"Input {name!r} has rel={share:g}, which is {share:.0%}. For {share:g}%, write "
                f"rel={share / 100:g}. If it is meant, give it as std.",
            )

    def _check(self) -> None:
        require_choice("kind", self.kind, KINDS)
        if not (isinstance(self.dof, numbers.Real) and self.dof > 0):
            raise SympropError(f"dof={self.dof!r} must be a positive number. Omit it if unknown.")
        if self.per_row is not None and not isinstance(self.per_row, bool | np.bool_):
            raise SympropError(f"per_row={self.per_row!r} must be True, False or None.")
        if not isinstance(self.description, str | None):
            raise SympropError(f"description={self.description!r:.60} must be text.")
        for name, value in self._scalars().items():
            if not math.isfinite(value):
                raise SympropError(f"its {name} is missing or not finite. Give a number.")
        if problem := self._problem():
            raise SympropError(problem)

    def _scalars(self) -> dict[str, float]:
        return {
            name: float(value)
            for name, value in self.parameters.items()
            if not isinstance(value, Formula) and value.ndim == 0
        }

    def _negative(self, *names: str) -> str | None:
        scalars = self._scalars()
        for name in names:
            if scalars.get(name, 0) < 0:
                return f"its {name} is negative ({scalars[name]:g}). Give zero or more."
        return None

    def _unordered(self) -> str | None:
        values = list(self._scalars().values())
        if values != sorted(values):
            return f"it needs {' <= '.join(self.parameters)}. Put them in that order."
        return None

    @property
    def names(self) -> tuple[str, ...]:
        formulas = [value for value in self.parameters.values() if isinstance(value, Formula)]
        return tuple(dict.fromkeys(name for formula in formulas for name in formula.names))

    @property
    def rough_value(self) -> float | None:
        """Its mean, centre or lower limit, if that is one number."""
        return self._scalars().get(next(iter(self.parameters)))

    @property
    def is_relative(self) -> bool:
        return any(name in _RELATIVE for name in self.parameters)

    def aliases(self) -> dict[str, bool]:
        """The names that stand alone for a parameter in the input's unit, and if it is a width."""
        return {
            value.names[0]: name in _WIDTHS
            for name, value in reversed(self.parameters.items())
            if isinstance(value, Formula) and value.steps == value.names
            if name not in _PURE_NUMBERS
        }

    def renamed(self, mapping: Mapping[str, str]) -> Self:
        renamed = copy.copy(self)
        renamed.parameters = {
            name: value.renamed(mapping) if isinstance(value, Formula) else value
            for name, value in self.parameters.items()
        }
        return renamed

    def same_as(self, other: Input) -> bool:
        def settings(one: Input) -> tuple[Any, ...]:
            law = None if self.identity == other.identity else one.law
            return type(one), law, one.kind, one.dof, one.unit, one.per_row, *one.parameters

        def same(a: Parameter, b: Parameter) -> bool:
            if isinstance(a, Formula) or isinstance(b, Formula):
                return type(a) is type(b) and bool(a == b)
            return np.array_equal(a, b, equal_nan=True)

        return settings(self) == settings(other) and all(
            same(value, other.parameters[name]) for name, value in self.parameters.items()
        )

    def __repr__(self) -> str:
        def shown(value: Parameter) -> str:
            if isinstance(value, Formula):
                return repr(str(value))
            return f"{float(value):.10g}" if value.ndim == 0 else f"<array {value.shape}>"

        parts = [f"{name}={shown(value)}" for name, value in self.parameters.items()]
        defaults = {"kind": EPISTEMIC, "dof": math.inf, "unit": None, "per_row": None}
        for name, default in {**defaults, "description": None}.items():
            if not np.array_equal(getattr(self, name), default):  # type: ignore[arg-type]
                parts.append(f"{name}={getattr(self, name)!r}")
        return f"{type(self).__name__}({', '.join(parts)})"

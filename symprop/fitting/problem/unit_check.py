"""Whether a fit's formulas hold for the bare magnitudes of columns that have units.

A parameter takes whatever unit the data implies, so its unit is an unknown. Each sum or comparison
then says that two units are equal, which is a linear equation in their logarithms. Equations that
agree on the dimensions but not on the size mean that a conversion is missing.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

from symprop.core.formula import extras, functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.operation import Operation
from symprop.errors import SympropError, listing
from symprop.fitting.problem.equation import FitEquation
from symprop.nodes.data import Data
from symprop.nodes.formula import FormulaNode
from symprop.nodes.rate import RateNode
from symprop.nodes.solve import SolveNode
from symprop.nodes.systems import Arrangement, dependency_graph
from symprop.units.unit import NO_UNIT, TEMPERATURE, Unit

_SIZE = "size"
_LOGARITHMS = ("log", "log10", "log2")


class _Operand(NamedTuple):
    # The logarithm of its unit: of the size, of each base dimension, and of any unknown units.
    powers: dict[Hashable, float]
    columns: tuple[str, ...] = ()
    literal: float | None = None
    # The column of temperatures that it is, or is a multiple of.
    temperature: str | None = None


# The variables of the integrals around a formula, outermost first.
_Variables: TypeAlias = tuple[tuple[str, _Operand], ...]


def require_consistent_units(
    equation: FitEquation, data: Data, priors: Mapping[str, Unit] | None = None
) -> None:
    units = {
        name: data.unit(name)
        for name in (*equation.inputs, *equation.responses)
        if name in data.names
    }
    units |= {name: node.unit for name, node in equation.nodes.items() if node.unit}
    if not (priors or any(units.values())):
        return
    formulas = {
        n: node.formula for n, node in equation.nodes.items() if isinstance(node, FormulaNode)
    }
    held = [formula for node in equation.nodes.values() for formula in node.formulas]
    sought = *equation.parameters, *equation.responses
    check = _Check(units, [*held, *(left.formula for left in equation.lefts)], sought)
    for name in Arrangement(dependency_graph(equation.nodes)).order:
        if name in formulas and formulas[name].names:
            check.computed[name] = check.of(formulas[name], name)
    for name, node in equation.nodes.items():
        if isinstance(node, RateNode):
            check.rate(node, name)
        elif isinstance(node, SolveNode):
            check.alike([node.left, node.right], name)
            check.alike([Formula((name,)), *node.bounds], name)
    for left in equation.lefts:
        if left.response in check.computed:
            right = check.computed[left.response]
            check.equate(check.of(left.formula, left.response), right, left.response)
    for name, unit in (priors or {}).items():
        check.prior(name, unit)


def require_consistent_formula(formula: Formula, what: str, data: Data) -> None:
    units = {name: data.unit(name) for name in formula.names if name in data.names}
    _Check(units, [formula]).of(formula, what)


def conversion_by_hand(factor: float, formulas: Iterable[Formula]) -> bool:
    """Whether the formulas multiply or divide by this factor between two units, as z/1000 does."""
    literals: list[float | None] = []

    def apply(operation: Operation, *args: float | None) -> float | None:
        literals.extend(args if operation in (functions.MULTIPLY, functions.DIVIDE) else ())
        return args[0] if operation is functions.NEGATE else None

    for formula in formulas:
        formula.fold(lambda number: number, lambda _: None, apply)
    return any(math.isclose(abs(x) ** power, factor) for x in literals if x for power in (1, -1))


def factors_to(response: Unit | None, formula: Formula, data: Data) -> dict[str, float]:
    """For a formula of sigma: what brings each column to the response's unit, or to a fraction."""
    factors = {}
    for name in formula.names:
        unit = data.unit(name) if name in data.names else None
        if unit and response and unit.dimensions in (response.dimensions, NO_UNIT.dimensions):
            target = response if unit.dimensions == response.dimensions else NO_UNIT
            if not conversion_by_hand(unit.scale / target.scale, [formula]):
                factors[name] = unit.scale / target.scale
    return factors


class _Check:
    def __init__(
        self, units: Mapping[str, Unit | None], formulas: list[Formula], sought: Sequence[str] = ()
    ) -> None:
        self._units, self._formulas = units, formulas
        # Equations are solved for these unknowns first, so that they follow from the others.
        self._sought = [(name,) for name in sought]
        self.computed: dict[str, _Operand] = {}
        # Each unknown that an equation has settled, with the equation scaled to its power of 1.
        self._settled: list[tuple[Hashable, dict[Hashable, float]]] = []

    def of(self, formula: Formula, node: str, variables: _Variables = ()) -> _Operand:
        rest, lifted = formula.lifted
        bound = dict(variables)

        def named(name: str) -> _Operand:
            if name in lifted:
                operation, operands = lifted[name]
                rule = self._integral if operation is extras.INTEGRAL else self._interp
                return rule(node, variables, *operands)
            if name in bound:
                return bound[name]
            if name in self.computed and name != node:
                return self.computed[name]
            if not (unit := self._units.get(name)):
                return _Operand({(name,): 1})
            return _Operand(_powers(unit), (name,), None, name if _is_temperature(unit) else None)

        return rest.fold(
            lambda number: _Operand({}, literal=number),
            named,
            lambda operation, *args: self._applied(operation, args, node),
        )

    def alike(self, formulas: Iterable[Formula], node: str, variables: _Variables = ()) -> _Operand:
        """Return the unit that these formulas must share. A bare number takes it too."""
        found = [self.of(formula, node, variables) for formula in formulas if formula.names]
        for a, b in combinations(found, 2):
            self.equate(a, b, node)
        return found[0] if found else _Operand({(object(),): 1})

    def rate(self, rate: RateNode, node: str) -> None:
        times = [time for doses in rate.doses for time in doses.times]
        along = self.alike([Formula((rate.along,)), rate.start, *times], node)
        state = self.alike([Formula((node,)), rate.initial], node)
        slope = self.alike([rate.rate], node)
        changes = [(state, self._applied(functions.MULTIPLY, (slope, along), node))]
        for doses in rate.doses:
            changes.append((state, self.alike([doses.amount], node)))
            changes.append((along, self.alike(filter(None, [doses.interval]), node)))
        for whole, change in changes:  # a change has no zero point
            self.equate(whole, change._replace(temperature=None), node)

    def _integral(self, node: str, variables: _Variables, *operands: Formula) -> _Operand:
        integrand, variable, *limits = operands
        # A named formula within the integrand has been read with the variable's outer unit.
        is_shared = any(name in self.computed for name in integrand.names)
        along = self.alike([*limits, *[variable] * is_shared], node, variables)
        within = self.alike([integrand], node, (*variables, (variable.names[0], along)))
        return self._applied(functions.MULTIPLY, (within, along), node)._replace(temperature=None)

    def _interp(self, node: str, variables: _Variables, table: Formula, x: Formula) -> _Operand:
        self.alike([Formula((f"{table.names[0]}.x",)), x], node, variables)
        return self.of(table, node)

    def _applied(self, operation: Operation, args: tuple[_Operand, ...], node: str) -> _Operand:
        first, last, rule = args[0], args[-1], operation.dimension
        columns = tuple(dict.fromkeys(name for arg in args for name in arg.columns))
        unknown = _Operand({(object(),): 1})
        if operation is functions.NEGATE:
            return first._replace(literal=first.literal and -first.literal)
        if isinstance(rule, str):  # a sum, a comparison or a choice
            # A number in a sum is in whatever unit the other side has.
            alike = [arg for arg in args[operation is functions.CHOOSE :] if arg.literal is None]
            if len(alike) == 2:
                self.equate(alike[0], alike[1], node, is_sum=operation is functions.ADD)
            return _Operand(alike[0].powers, columns) if alike and rule != "compared" else unknown
        if operation is functions.MULTIPLY:
            temperature = first.temperature or last.temperature
            return _Operand(_plus(first.powers, last.powers, 1), columns, None, temperature)
        if operation is functions.DIVIDE:
            self._require_absolute(last, node)
            return _Operand(_plus(first.powers, last.powers, -1), columns, None, first.temperature)
        exponent = last.literal if operation is functions.POWER else rule
        if operation.name in _LOGARITHMS or (exponent and (exponent < 0 or exponent % 1)):
            self._require_absolute(first, node)
        if exponent is not None:
            return _Operand(_plus({}, first.powers, float(exponent)), columns)
        # The unit under a logarithm or a fitted power only changes another parameter.
        if operation.name not in _LOGARITHMS:
            self.equate(last, _Operand({}), node)
        return unknown

    def _offset(self, operand: _Operand) -> float | None:
        unit = self._units[operand.temperature] if operand.temperature else None
        return unit.offset if unit else None

    def _require_absolute(self, operand: _Operand, node: str) -> None:
        if self._offset(operand):
            name = operand.temperature or ""
            raise SympropError(
                f"{node!r} needs {name!r} as an absolute temperature, but it is in "
                f"{self._units[name]}, and a fit works on the bare numbers. Give it as "
                f"{name}.to('K'). If it is a difference, give it in 'delta_degC'."
            )

    def _reduced(self, powers: dict[Hashable, float]) -> dict[Hashable, float]:
        """The same unit, without the unknowns that are settled."""
        for unknown, equation in self._settled:
            powers = _plus(powers, equation, -powers.get(unknown, 0))
        return powers

    def _unknowns(self, rest: dict[Hashable, float]) -> list[Hashable]:
        return [*self._sought, *(key for key in rest if isinstance(key, tuple))]

    def _settle(self, rest: dict[Hashable, float], unknowns: Iterable[Hashable]) -> bool:
        """Solve rest = 0 for the first of these unknowns that it holds, if there is one."""
        unknown = next((key for key in unknowns if key in rest), None)
        if unknown:
            self._settled.append((unknown, _plus({}, rest, 1 / rest[unknown])))
        return bool(unknown)

    def prior(self, name: str, unit: Unit) -> None:
        """Refuse a prior in another unit than the one that the data implies for its parameter."""
        rest = self._reduced(_plus({(name,): 1}, _powers(unit), -1))
        zeros = {own.offset for own in self._units.values() if own and _is_temperature(own)}
        if _is_temperature(unit) and zeros and unit.offset not in zeros:
            fix = "Give it on the data's scale of temperature, or a difference in 'delta_degC'"
        elif self._settle(
            rest, self._sought if any(self._units.values()) else self._unknowns(rest)
        ):
            return  # beside columns with units a plain one is a pure number, but else it is unknown
        elif any(isinstance(key, str) and key != _SIZE for key in rest):
            # A plain column, or a number such as 8.314, may have the dimensions that are missing.
            steps = (step for formula in self._formulas for step in formula.steps)
            if any(isinstance(part, tuple | float) for part in (*rest, *steps)):
                return
            fix = "Their dimensions differ, so correct its unit"
        elif _SIZE in rest and not conversion_by_hand(math.exp(rest[_SIZE]), self._formulas):
            fix = f"Give it in units of {math.exp(rest[_SIZE]):.6g} {unit}"
        else:
            return
        raise SympropError(
            f"The prior of {name!r} is in {unit}, but the data implies another unit for {name!r}, "
            f"and a fit works on the bare numbers. {fix}."
        )

    def equate(self, a: _Operand, b: _Operand, node: str, is_sum: bool = False) -> None:
        rest = self._reduced(_plus(a.powers, b.powers, -1))
        if self._settle(rest, self._unknowns(rest)):
            return
        offsets = {self._offset(a), self._offset(b)}
        zeros_differ = len(offsets - {None}) == 2 and not (is_sum and 0 in offsets)
        factor = math.exp(rest.get(_SIZE, 0))
        sizes_differ = [*rest] == [_SIZE] and not conversion_by_hand(factor, self._formulas)
        if sizes_differ or (zeros_differ and not rest):
            columns = dict.fromkeys((*a.columns, *b.columns))
            raise SympropError(
                f"The units in {node!r} need a conversion: "
                f"{', '.join(f'{name!r} is in {self._units[name]}' for name in columns)}. A fit "
                f"works on the bare numbers, so give {listing(columns)} in units that match, with "
                ".to(). A difference of temperatures is in 'delta_degC', and an angle in 'rad'."
            )


def _powers(unit: Unit) -> dict[Hashable, float]:
    return {_SIZE: math.log(unit.scale)} | dict[Hashable, float](unit.dimensions.powers)


def _is_temperature(unit: Unit) -> bool:
    return unit.dimensions == TEMPERATURE and not unit.is_difference


def _plus(
    a: Mapping[Hashable, float], b: Mapping[Hashable, float], factor: float
) -> dict[Hashable, float]:
    sums = {key: a.get(key, 0) + factor * b.get(key, 0) for key in (*a, *b)}
    return {key: power for key, power in sums.items() if abs(power) > 1e-9}

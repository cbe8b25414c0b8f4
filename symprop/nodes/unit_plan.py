"""The unit of every node, and the conversions between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from symprop.errors import SympropError, SympropWarning, collected_warnings, listing, reissue, warn
from symprop.nodes import lowering
from symprop.nodes.base import Node
from symprop.nodes.declared_units import Declared
from symprop.nodes.formula import FormulaNode
from symprop.nodes.rate import RateNode
from symprop.nodes.solve import SolveNode
from symprop.nodes.values import ConstantNode, InputNode
from symprop.units.inference import Operand
from symprop.units.temperature import check_name_of_difference, converted
from symprop.units.unit import NO_UNIT, Conversion, MissingUnit, ToSI, Unit


class UnitPlan:
    """Every node's term is in its own unit. A formula converts to SI and back.

    `columns` has the data's own units, None for plain numbers. Without it, inputs may still come
    in any unit, and whatever can be checked already is checked.
    """

    def __init__(
        self,
        nodes: Mapping[str, Node],
        order: Sequence[str],
        declared: Mapping[str, Declared],
        columns: Mapping[str, Unit | None] | None = None,
    ) -> None:
        self.units: dict[str, Unit] = {}
        self.of_column: dict[str, Conversion] = {}
        self.of_argument: dict[tuple[str, str], Conversion] = {}
        self.of_result: dict[str, Conversion] = {}
        self._nodes, self._declared, self._columns = nodes, declared, columns or {}
        self._is_final = columns is not None
        self._expected: dict[str, list[Unit]] = {}
        for own in declared.values():
            for name, unit in own.arguments.items():
                self._expected.setdefault(name, []).append(unit)
        self._constants: dict[str, float | None] = {}
        self._sizes: dict[str, float | None] = {}  # the values of uncertain inputs
        self._chosen: set[str] = set()  # names whose unit someone declared
        self._plain_columns: set[str] = set()
        self._doubts: list[Any] = []
        self._in_si_units: dict[str, Unit] = {}  # of the results that keep an argument's unit
        # A state's unit may come from a formula that uses the state, so go on until none is new.
        has_loops = any(node.implicit for node in nodes.values())
        known: dict[str, float] | None = None
        while known is None or (has_loops and known != self._scales()):
            known = self._scales()
            with collected_warnings() as self._doubts, self._naming_bare_amounts():
                for name in order:
                    self._add(name)

    def _scales(self) -> dict[str, float]:
        return {name: unit.scale for name, unit in self.units.items()}

    @contextmanager
    def _naming_bare_amounts(self) -> Iterator[None]:
        """Bare bounds and initial values turn into pure numbers only in the final plan."""
        try:
            yield
        except SympropError as error:
            solved = (
                n for n, own in self._nodes.items() if own.implicit and own.implicit.has_bare_amount
            )
            bare = [name for name in solved if self._is_undeclared(name)]
            if not (bare and self._is_final) or isinstance(error, MissingUnit):
                raise
            raise SympropError(
                f"{error} A bare bound, initial value or dose makes {listing(bare)} a pure number, "
                f"unless you declare its unit: model.with_units({{{bare[0]!r}: ...}})."
            ) from None

    def _is_undeclared(self, name: str) -> bool:
        return not (self._of(name).unit or self._of(name).fitted)

    def issue_warnings(self, issued: Collection[str] = ()) -> list[str]:
        """Warn of each doubt whose message is not among those `issued`, and return them all."""
        doubts = {str(doubt): doubt for doubt in self._doubts}
        reissue(doubt for message, doubt in doubts.items() if message not in issued)
        return list(doubts)

    def _add(self, name: str) -> None:
        node = self._nodes.get(name)
        if node is None:
            self._input(name)
        elif node.takes_magnitudes or self._of(name).fitted:
            self._plain(name, node)
            self.units |= node.units_of_parts(name)
        else:
            self._in_si(name, node)
        if name in self.units and (node is None or node.declares_value):
            check_name_of_difference(name, self.units[name], enters_formula=False)

    def _of(self, name: str) -> Declared:
        return self._declared.get(name, Declared())

    def _settle(self, name: str, unit: Unit | None, chosen: bool) -> None:
        if unit is not None:
            self.units[name] = unit
        if chosen:
            self._chosen.add(name)

    def _as_expected(self, name: str) -> Unit | None:
        """The unit that other nodes' declarations give to plain numbers."""
        first, *others = self._expected.get(name, [None])
        for other in others:
            assert first and other
            if first.to(other, repr(name)) != Conversion():
                raise SympropError(
                    f"{name!r} is declared in {first} and in {other}, so plain numbers are "
                    "ambiguous. Give it as a pint quantity, or as a distribution with a unit."
                )
        return first

    def _input(self, name: str) -> None:
        given = self._columns.get(name)
        is_plain = name in self._columns and given is None
        expected = self._as_expected(name) if is_plain else self._expected.get(name, [None])[0]
        if given and expected:
            self.of_column[name] = given.to(expected, f"The data for {name!r}")
        if is_plain and not expected:
            self._plain_columns.add(name)
        self._settle(name, expected or given, chosen=expected is not None)

    def _in_si(self, name: str, node: Node) -> None:
        declared = self._of(name)

        def operand(argument: str) -> Operand:
            unit = self.units.get(argument)
            if argument == name:  # an implicit node means itself, and any other the data's column
                is_column = name in node.arguments
                unit = self._own_column(name, declared.unit) if is_column else unit or declared.unit
            if argument in self._plain_columns:
                raise MissingUnit(argument)
            if unit is not None:
                unit.to(declared.arguments.get(argument, unit), repr(argument))
                self.of_argument[name, argument] = ToSI(unit.scale, unit.offset)
                if argument not in self._nodes or self._nodes[argument].declares_value:
                    check_name_of_difference(argument, unit, enters_formula=True)
            own = Operand.named(unit, self._constants.get(argument), self._sizes.get(argument))
            is_early = argument == name and not (self._is_final or declared.unit)
            return own._replace(awaits_unit=is_early)

        found = node.infer_unit(name, operand)
        unit = declared.unit or (self._as_expected(name) if node.declares_value else None)
        if unit and found.unit and not node.declares_value:
            unit, self.of_result[name] = converted(found.unit, unit, f"The formula of {name!r}")
        kept = None
        if found.unit and not (unit or node.declares_value):
            kept = _kept_unit(name, node, found, operand) or found.unit
            self.of_result[name] = Conversion(1 / kept.scale)
            self._in_si_units[name] = found.unit
        if found.constant is not None:
            self._constants[name] = self.of_result.get(name, Conversion())(found.constant)
        self._settle(name, unit or kept or found.unit, chosen=unit is not None)

    def _own_column(self, name: str, declared: Unit | None) -> Unit | None:
        """The unit of the column that a node of the same name reads."""
        unit = self._columns.get(name) or declared
        if name in self._columns and unit is None and isinstance(self._nodes[name], FormulaNode):
            self._plain_columns.add(name)
        return unit

    def _plain(self, name: str, node: Node) -> None:
        """The node sees magnitudes, and its result is in its declared unit."""
        declared = self._of(name)
        unit = node.unit or declared.unit
        if node.unit and declared.unit and node.unit.to(declared.unit, repr(name)) != Conversion():
            raise SympropError(
                f"{name!r} is already in {node.unit}, so it cannot be declared in {declared.unit}. "
                "Convert its estimate with .to() instead."
            )
        given = {
            argument: self._own_column(name, unit) if argument == name else self.units.get(argument)
            for argument in node.arguments
        }
        wanted = dict(declared.arguments)
        if isinstance(node, InputNode):
            # A parameter that is just a name is a quantity of the input's own kind.
            aliases, self._sizes[name] = node.distribution.aliases(), node.distribution.rough_value
            unit = unit or next((given[alias] for alias, wide in aliases.items() if not wide), None)
            if unit:
                wanted |= {a: unit.difference if wide else unit for a, wide in aliases.items()}
        # Plain magnitudes of a formula's result are in SI, whatever unit it is shown in.
        for argument in given.keys() - wanted.keys():
            if (si := self._in_si_units.get(argument)) and (own := given[argument]):
                self.of_argument[name, argument], given[argument] = Conversion(own.scale), si
        if unit is None and node.declares_value:
            unit = self._as_expected(name)
        if isinstance(node, InputNode) and unit and unit.offset and node.distribution.is_relative:
            warn(
                SympropWarning,
                f"{name!r} has a relative uncertainty in {unit}, so it is a share of the reading "
                "and not of the temperature in kelvin. Give an absolute one.",
            )
        for argument, own in given.items():
            if own and argument in wanted:
                target, what = wanted[argument], repr(argument)
                self.of_argument[name, argument] = (
                    converted(own, target, what)[1] if own.is_open else own.to(target, what)
                )
            elif own and own.text and declared.fitted and argument not in self._chosen:
                raise SympropError(
                    f"{argument!r} comes in {own}, but the unit in which {name!r} was fitted to it "
                    f"is unknown. Declare it: fit.with_units({{{argument!r}: ...}})."
                )
            elif own and unit and isinstance(node, InputNode) and argument not in self._chosen:
                self._require_no_rescaling(name, unit, argument, own)
        if isinstance(node, ConstantNode) and node.value.ndim == 0:
            self._constants[name] = float(node.value)
        # An input whose column may still bring a unit stays open until the data is known.
        waits = isinstance(node, InputNode) and any(
            given[alias] is None and alias not in self._columns
            for alias in node.distribution.aliases()
        )
        self._settle(name, unit or (None if waits else NO_UNIT), chosen=unit is not None)
        if isinstance(node, InputNode) and unit is None:
            self._plain_columns.update(
                name for alias in node.distribution.aliases() if self._is_plain_column(alias, name)
            )

    def _require_no_rescaling(self, name: str, unit: Unit, column: str, given: Unit) -> None:
        """A parameter's formula would read kilometres as metres."""
        alike = self._columns.get(column) and given.dimensions == unit.dimensions
        if alike and given.to(unit, repr(column)) != Conversion():
            raise SympropError(
                f"{name!r} is in {unit}, and a formula among its parameters takes {column!r} as "
                f"a plain magnitude, but it comes in {given}. Declare the unit that the formula "
                f"expects: model.with_units({{{column!r}: {unit.text!r}}})."
            )

    def _is_plain_column(self, alias: str, name: str) -> bool:
        return alias in self._plain_columns or (alias == name and name in self._columns)


def _kept_unit(
    name: str, node: Node, found: Operand, operand: Callable[[str], Operand]
) -> Unit | None:
    """The unit of a sum or multiple, of a state's initial value, or of an unknown's bounds.

    Pure numbers and temperatures are left out, since percent and degC would mislead there.
    """
    amounts = [node.initial] if isinstance(node, RateNode) else []
    amounts += node.bounds if isinstance(node, SolveNode) else []
    units = [found.kept, *(lowering.inferred(own, name, operand).kept for own in amounts)]
    for unit in filter(None, units):
        if unit.dimensions.powers and not unit.dimensions.power("[temperature]"):
            return unit
    return None

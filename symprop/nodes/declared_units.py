"""The units that `Model.with_units` declares, as models are joined and changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from symprop.errors import SympropError
from symprop.nodes.base import Node
from symprop.units.unit import Conversion, Unit


@dataclass(frozen=True)
class Declared:
    """What `Model.with_units` said of one node."""

    unit: Unit | None = None
    # The unit in which it takes each argument, and so the unit of a plain column of that name.
    arguments: Mapping[str, Unit] = field(default_factory=dict)
    # It is part of a fit, so even a formula works on plain magnitudes.
    fitted: bool = False

    def renamed(self, mapping: Mapping[str, str]) -> Declared:
        arguments = {mapping.get(name, name): unit for name, unit in self.arguments.items()}
        return replace(self, arguments=arguments)

    def updated(self, new: Declared) -> Declared:
        arguments = {**self.arguments, **new.arguments}
        return Declared(new.unit or self.unit, arguments, self.fitted or new.fitted)


Declarations: TypeAlias = Mapping[str, Declared]


def uses_units(nodes: Mapping[str, Node], declared: Declarations) -> bool:
    return any(node.unit for node in nodes.values()) or any(
        own.unit or own.arguments for own in declared.values()
    )


def joined(parts: Iterable[Declarations]) -> Declarations:
    """Of models that may have nodes in common."""
    declared: dict[str, Declared] = {}
    for part in parts:
        for node, new in part.items():
            old = declared.get(node, Declared())
            if conflict := _conflict(node, old, new):
                name, first, second = conflict
                raise SympropError(
                    f"{name!r} is declared in {first} in one part and in {second} in another. "
                    "Declare its unit once."
                )
            declared[node] = old.updated(new)
    return declared


def after_with_units(
    declared: Declarations, nodes: Mapping[str, Node], units: Mapping[str, Unit]
) -> Declarations:
    changed = {}
    for node, definition in nodes.items():
        arguments = {n: units[n] for n in definition.arguments if n in units and n != node}
        old, new = declared.get(node, Declared()), Declared(units.get(node), arguments)
        if old.fitted and (conflict := _conflict(node, old, new)):
            name, before, unit = conflict
            raise SympropError(
                f"{node!r} was fitted with {name!r} in {before}, which cannot change to {unit}. "
                "Pass pint quantities or columns with their units, which are converted. For the "
                "result, use .to() on the estimate, or add an equation and declare its unit."
            )
        changed[node] = old.updated(new)
    return changed


def after_replace(
    declared: Declarations, redefined: Mapping[str, Node], units: Mapping[str, Unit]
) -> Declarations:
    """A plain value keeps the unit that its name had. `units` holds those."""
    known = {name: unit for own in declared.values() for name, unit in own.arguments.items()}
    changed = dict(declared)
    for name in redefined.keys() & declared.keys():
        node = redefined[name]
        arguments = {used: known[used] for used in node.arguments if used in known}
        changed[name] = Declared(None if node.unit else declared[name].unit, arguments)
    for name, node in redefined.items():
        own, unit = changed.get(name, Declared()), units.get(name)
        if node.declares_value and not (node.unit or own.unit) and unit and unit.text:
            changed[name] = replace(own, unit=unit)
    return changed


def _conflict(node: str, old: Declared, new: Declared) -> tuple[str, Unit, Unit] | None:
    """A name to which the two give different units, and those units."""
    pairs = {name: (old.arguments.get(name), unit) for name, unit in new.arguments.items()}
    for name, (first, second) in [*pairs.items(), (node, (old.unit, new.unit))]:
        if first and second and first.to(second, repr(name)) != Conversion():
            return name, first, second
    return None

"""The node of a parameter that differs between specimens."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from symprop.core.formula import functions
from symprop.core.formula.formula import quoted
from symprop.core.terms import Apply, Term, total
from symprop.fitted.scatter import GroupScatter
from symprop.fitted.scatter_size import ScatterSetting
from symprop.nodes.base import Node, Typesetter
from symprop.nodes.binding import Binding


@dataclass(frozen=True, eq=False)
class SpecimenNode(Node):
    """A new specimen's parameter: the node `mean`, plus its departure at each level of groups."""

    mean: str
    groups: tuple[GroupScatter, ...]
    # The columns of every level of the fit, which may have more levels than this parameter.
    levels: tuple[tuple[str, ...], ...]
    # Without labels, rows that agree in these are one specimen.
    features: tuple[str, ...] = ()
    setting: ScatterSetting = field(default_factory=ScatterSetting)

    takes_magnitudes = carried = True

    @property
    def arguments(self) -> tuple[str, ...]:
        return (self.mean,)

    def bind(self, name: str, binding: Binding) -> Term:
        departures = [
            group.departure(binding, self.setting, self.levels, self.features)
            for group in self.groups
            if not self.setting.std
        ]
        return Apply(functions.IDENTITY, (total([binding[self.mean], *departures]),), name)

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return replace(
            self,
            mean=mapping.get(self.mean, self.mean),
            groups=tuple(group.renamed(mapping) for group in self.groups),
            levels=tuple(tuple(mapping.get(n, n) for n in columns) for columns in self.levels),
            features=tuple(mapping.get(name, name) for name in self.features),
        )

    def same_as(self, other: Node) -> bool:
        return isinstance(other, SpecimenNode) and self._use == other._use

    @property
    def _use(self) -> Any:
        return self.mean, self.setting, [(g.source, g.member, g.columns) for g in self.groups]

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        return None

    def typeset(self, name: str, notation: Typesetter) -> tuple[str, str]:
        scatter = notation.signs["+"] + notation.text("groups scatter")
        return notation.name(name), notation.name(self.mean) + scatter

    def __repr__(self) -> str:
        return f"{quoted(self.mean)} + <groups scatter>"

"""A complex quantity that is stated by its two parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sympy

from symprop.core.terms import Term
from symprop.errors import SympropError
from symprop.inputs.base import Input
from symprop.inputs.correlated import Correlated
from symprop.nodes.base import COMPLEX, Composite, Compound, Node, Valueless
from symprop.nodes.complex_parts import ComplexTerms, part_names
from symprop.nodes.values import correlated_parts
from symprop.records import store
from symprop.units.unit import Unit

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding


class Complex(Compound):
    """A complex input, from its real and imaginary parts.

    Parameters
    ----------
    real, imag : distribution, number, array_like or Estimate
        The two parts, in one unit if they have any.
    corr : float, default 0
        The correlation of their errors. Unless it is 0, both parts must be distributions of one
        kind and dof, and they make one line of a budget.

    Examples
    --------
    >>> from symprop import Complex, Model, Normal
    >>> Z = Complex(Normal(75, 0.5), Normal(25, 0.4), corr=0.3)
    >>> result = Model("G = (Z - 50)/(Z + 50); size = abs(G)", Z=Z).propagate()
    >>> result["G"]
    G = 0.2308(33) + 0.1538(22)j
    >>> result["size"]
    size = 0.2774(30)
    """

    def __init__(self, real: Any, imag: Any, corr: float = 0) -> None:
        self.real, self.imag, self.corr = real, imag, corr
        self._pair = None
        if corr != 0:
            if not (isinstance(real, Input) and isinstance(imag, Input)):
                raise SympropError(
                    f"Complex got corr={corr!r:.40}, so both parts must be distributions, as in "
                    "Complex(Normal(75, 0.5), Normal(25, 0.4), corr=0.3)."
                )
            self._pair = Correlated({"real": real, "imag": imag}, corr)

    def _as_named_node(self, name: str, as_node: Callable[[str, Any], Node]) -> Node:
        if self._pair:
            real, imag = correlated_parts(self._pair, name)
        else:
            real, imag = map(as_node, part_names(name), (self.real, self.imag))
        for part in (real, imag):
            if isinstance(part, Valueless) or not part.declares_value:
                raise SympropError(
                    f"A part of {name!r} is {part!r:.60}. Give a real number, a distribution or "
                    f"an estimate, or write a formula, as in '{name} = a + 1j*b'."
                )
        if real.unit != imag.unit:
            raise SympropError(
                f"The parts of {name!r} are in {real.unit or 'no unit'} and in "
                f"{imag.unit or 'no unit'}. Give both the same unit."
            )
        return ComplexNode(name, real, imag)

    def __repr__(self) -> str:
        return f"Complex({self.real!r}, {self.imag!r}, corr={self.corr!r})"


@dataclass(frozen=True, eq=False)
class ComplexNode(Valueless):
    """Two nodes that state values, as the parts of one name."""

    name: str
    real: Node
    imag: Node
    declares_value = True

    @property
    def unit(self) -> Unit | None:  # type: ignore[override]
        return self.real.unit

    @property
    def carried(self) -> bool:  # type: ignore[override]
        return self.real.carried

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.real.arguments, *self.imag.arguments]))

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.real, self.imag

    def value_kind(self, name: str, kinds: Mapping[str, str]) -> str:
        super().value_kind(name, kinds)
        return COMPLEX

    def bind_value(self, name: str, binding: Binding) -> Composite:
        real, imag = part_names(name)
        return ComplexTerms(self.real.bind(real, binding), self.imag.bind(imag, binding)).named(
            name
        )

    def held(self) -> list[Term]:
        return [*self.real.held(), *self.imag.held()]

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        name = mapping.get(self.name, self.name)
        mapping = {**mapping, **dict(zip(part_names(self.name), part_names(name), strict=True))}
        return ComplexNode(name, self.real.renamed(mapping), self.imag.renamed(mapping))

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        real, imag = map(sympy.Symbol, part_names(name))
        return real + sympy.I * imag

    def __repr__(self) -> str:
        return f"Complex({self.real!r}, {self.imag!r})"


store(ComplexNode, "complex node", "node")

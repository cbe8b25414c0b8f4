"""Nodes that state a value: a constant, an uncertain input, or an earlier estimate."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.arrays import Array, Shape
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula_terms import formula_term
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source
from symprop.core.terms import Apply, Constant, Term, pickling_order
from symprop.errors import SympropError, listing
from symprop.inputs.base import Input, Part
from symprop.inputs.correlated import Correlated
from symprop.inputs.readings import Readings
from symprop.lazy import cached_property
from symprop.nodes.base import Node
from symprop.units.unit import NO_UNIT, Unit, parse_unit

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding


@dataclass(frozen=True, eq=False)
class ConstantNode(Node):
    value: Array
    index: Any = None
    carried: bool = False
    unit: Unit | None = None
    declares_value = True

    @property
    def binds_blindly(self) -> bool:
        return self.index is None

    def bind(self, name: str, binding: Binding) -> Term:
        binding.data.align(self.index, repr(name))
        return Constant(self.value, name)

    def held(self) -> list[Term]:
        return [Constant(self.value)]

    def same_as(self, other: Node) -> bool:
        return (
            isinstance(other, ConstantNode)
            and (self.unit or NO_UNIT) == (other.unit or NO_UNIT)
            and np.array_equal(self.value, other.value, equal_nan=True)
        )

    def __repr__(self) -> str:
        shown = f"<array {self.value.shape}>" if self.value.ndim else f"{float(self.value):.12g}"
        return f"{shown} {self.unit.text}" if self.unit else shown


@dataclass(frozen=True, eq=False)
class InputNode(Node):
    """An uncertain input, alone or as one member of a correlated group."""

    distribution: Input
    source: Source
    member: int = 0
    # The shapes of the other members' parameters, which share its rows.
    group_shape: Shape = ()
    carried: bool = False
    declares_value = True

    @classmethod
    def named(cls, name: str, distribution: Input) -> InputNode:
        distribution.check(name)
        # The name is part of the identity: one distribution under two names is two quantities.
        identity = hashlib.sha256(f"{distribution.identity} {name!r}".encode()).hexdigest()[:32]
        source = Source(
            identity, (name,), distribution.kind, float(distribution.dof), laws=(distribution.law,)
        )
        if isinstance(distribution, Readings) and distribution.stated_dof:  # one for all its rows
            source = replace(source, variance_estimate=identity)
        return cls(distribution, source)

    @cached_property
    def unit(self) -> Unit | None:  # type: ignore[override]
        text, names = self.distribution.unit, self.source.members or self.source.subjects
        return None if text is None else parse_unit(text, repr(names[self.member]))

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        return self.distribution.names

    @property
    def binds_blindly(self) -> bool:
        counts = isinstance(self.distribution, Readings) and self.arguments  # its missing values
        return not counts and all(index is None for index in self.distribution.indexes)

    def bind(self, name: str, binding: Binding) -> Term:
        distribution = self.distribution
        for key, index in zip(distribution.parameters, distribution.indexes, strict=True):
            binding.data.align(index, f"the {key} of {name!r}")
        parameters = {
            key: formula_term(value, name, binding.__getitem__)
            if isinstance(value, Formula)
            else Constant(value, name)
            for key, value in distribution.parameters.items()
        }
        # Arithmetic on a parameter then belongs to this node, whoever supplied the parameter.
        own = {
            key: term if term.node == name else Apply(functions.IDENTITY, (term,), name)
            for key, term in parameters.items()
        }
        centre, deviation = distribution.centre_and_deviation(**own)
        anchors = () if self.source.members else tuple(parameters.values())
        term: Term = centre
        parts = distribution.parts(deviation, **own)
        for part in parts:
            source = self._source_of(part, is_alone=len(parts) == 1)
            new_draw = partial(self._draw, source, Term(tuple(own.values())), anchors, binding)
            draw = binding.once((source, *anchors), new_draw)
            shape = distribution.shape_parameters(**own)
            noise = Noise(draw, self.member, centre, part.deviation, *shape)
            moved = distribution.perturbed(term, part.deviation, noise)
            # As a choice, so that a selection of other rows loses this source.
            term = Apply(functions.CHOOSE, (part.rows, moved, term), name) if part.rows else moved
        return term

    def _source_of(self, part: Part, is_alone: bool) -> Source:
        source, count = self.source, part.statement.readings
        if part.statement and not source.members:
            source = replace(source, statements=(part.statement,))
        if part.dof is None:
            return source
        title = source.title if is_alone else f"{source.label}, n = {count}"
        return replace(source, identity=f"{source.identity}/{count}", dof=part.dof, title=title)

    def _draw(
        self, source: Source, parameters: Term, anchors: tuple[Term, ...], binding: Binding
    ) -> Draw:
        if self.unit and not source.members:  # as data, it may come in another unit than its name
            source = replace(source, units=(self.unit.text,))
        elif binding.units:
            units = (binding.units.get(name, NO_UNIT) for name in source.members or source.subjects)
            source = replace(source, units=tuple(unit.text for unit in units))
        if self.distribution.per_row is None:
            shape = parameters.shape if not source.members else self.group_shape
            return Draw(Population(source, shape, anchors))
        if self.distribution.per_row:
            return Draw(binding.one_for_each_row(source))
        return Draw(Population(source))

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return replace(
            self,
            distribution=self.distribution.renamed(mapping),
            source=self.source.renamed(mapping),
        )

    def held(self) -> list[Term]:
        values = self.distribution.parameters.values()
        return [Constant(value) for value in values if not isinstance(value, Formula)]

    def same_as(self, other: Node) -> bool:
        return (
            isinstance(other, InputNode)
            and self.distribution.same_as(other.distribution)
            and (self.source == other.source or not (self.source.members or other.source.members))
        )

    def __repr__(self) -> str:
        group = f", in the group {self.source.label!r}" if self.source.members else ""
        return f"{self.distribution!r}{group}"


@dataclass(frozen=True, eq=False)
class EstimateNode(Node):
    """A quantity from an earlier propagation, with all its sources."""

    term: Term
    index: Any = None
    carried: bool = False
    # Given by itself, and not as part of a result whose nodes stay chained.
    alone: bool = False
    unit: Unit | None = None
    # The longest chain of estimates, each made from the last, that ends in this one.
    generation: int = 0
    # Each fitted node behind it, and a model that holds it. A file does not keep them.
    fits: Mapping[Node, Any] = field(default_factory=dict)
    declares_value = may_hold_fit = True

    def bind(self, name: str, binding: Binding) -> Term:
        binding.data.align(self.index, repr(name))
        return Apply(functions.IDENTITY, (self.term,), name) if self.alone else self.term

    def held(self) -> list[Term]:
        return [self.term]

    def same_as(self, other: Node) -> bool:
        return isinstance(other, EstimateNode) and other.term is self.term

    def __repr__(self) -> str:
        return f"<estimate of {self.term.node}>"


def member_nodes(group: Correlated) -> dict[str, InputNode]:
    """Return each member's node by its name."""
    alone = [
        InputNode(distribution, group.source, member)
        for member, distribution in enumerate(group.members.values())
    ]
    shapes = [shape for node in alone for shape in node.shapes()]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise SympropError(
            f"The members of {group.source.label!r} have the shapes {listing(set(shapes))}, "
            "which do not broadcast. Give them equally long arrays."
        ) from None
    for name, node in zip(group.members, alone, strict=True):
        if np.broadcast_shapes(*node.shapes()) != shape and node.distribution.per_row is None:
            raise SympropError(
                f"{name!r} has fewer elements than the shape {shape} of its group "
                f"{group.source.label!r}, so it is unclear which errors are correlated. Give every "
                "member that shape, or set per_row on all of them."
            )
    return {
        name: InputNode(node.distribution, node.source, node.member, shape)
        for name, node in zip(group.members, alone, strict=True)
    }


def correlated_parts(group: Correlated, name: str) -> list[Node]:
    """Return the members as the parts of one name, such as "Z.real" and "Z.imag"."""
    # The name is part of the identity, as for a single distribution.
    identity = hashlib.sha256(f"{group.source.identity} {name!r}".encode()).hexdigest()[:32]
    members = tuple(f"{name}.{member}" for member in group.members)
    source = replace(group.source, identity=identity, subjects=(name,), members=members)
    return [replace(node, source=source) for node in member_nodes(group).values()]


def terms_to_pickle_first(nodes: Mapping[str, Node]) -> list[Term]:
    every = (own for node in nodes.values() for own in (node, *node.parts))
    return pickling_order(node.term for node in every if isinstance(node, EstimateNode))

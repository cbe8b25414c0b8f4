"""The unknown of an implicit equation as a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula, quoted
from symprop.core.rewriting import substitute
from symprop.core.routines import Call
from symprop.core.terms import ZERO, Apply, Term
from symprop.errors import SympropError, listing
from symprop.nodes import lowering, scope
from symprop.nodes.base import Node, Typesetter
from symprop.nodes.systems import Arrangement, ImplicitNode
from symprop.records import Text, require, store
from symprop.solvers.body import Body, moved_by, placeholder
from symprop.solvers.breaks import Breaks
from symprop.solvers.roots import MOST_UNKNOWNS, BracketedRoot, NewtonRoot
from symprop.units.inference import Operand
from symprop.units.unit import NO_UNIT

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding


@dataclass(frozen=True, repr=False)
class SolveNode(ImplicitNode):
    """The value of `unknown` at which `left` equals `right`."""

    unknown: str
    # "smallest" or "largest", or "" if there must be just one root.
    which: str
    # The two ends of a bracket, or one guess.
    bounds: tuple[Formula, ...]
    left: Formula
    right: Formula

    @property
    def equation_formulas(self) -> tuple[Formula, ...]:
        return self.left, self.right

    @property
    def fixed_formulas(self) -> tuple[Formula, ...]:
        return self.bounds

    @property
    def has_bare_amount(self) -> bool:
        return not all(bound.names for bound in self.bounds)

    @property
    def own_name(self) -> str:
        return self.unknown

    def check_system(self, members: Mapping[str, Any], arrangement: Arrangement) -> None:
        if len(members) > 1 and any(len(node.bounds) > 1 for node in members.values()):
            raise SympropError(
                f"The equations of {listing(members)} need each other, so they are one system, "
                "which has no brackets. Give each unknown a guess, as in solve x near 1: ..."
            )
        if len(members) > MOST_UNKNOWNS:
            raise SympropError(
                f"The system of {self.unknown!r} has {len(members):,} unknowns, and the limit is "
                f"{MOST_UNKNOWNS}. Write those that have a formula as name = formula."
            )
        for name, node in members.items():
            if not arrangement.changing(name, members, node.equation_names):
                raise SympropError(
                    f"The equation {node.text:.200} does not depend on {name!r}. Check the "
                    "spelling of its unknown."
                )
            for used in arrangement.changing(name, members, node.fixed_names):
                raise SympropError(
                    f"The bracket or guess of {name!r} uses {used!r}, which is known only after "
                    "solving. Write it with other names."
                )

    def bind(self, name: str, binding: Binding) -> Term:
        members = binding.arrangement.systems[name]
        unknowns = binding.once(members, lambda: _bind_system(members, binding))
        return Apply(functions.IDENTITY, (unknowns[members.index(name)],), name)

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        bounds = tuple(bound.renamed(mapping) for bound in self.bounds)
        left, right = self.left.renamed(mapping), self.right.renamed(mapping)
        return SolveNode(mapping.get(self.unknown, self.unknown), self.which, bounds, left, right)

    def infer_unit(self, name: str, operand: Callable[[str], Operand]) -> Operand:
        own = operand(name).unit
        units = [(f"the bound {b}", lowering.unit_of_amount(b, name, operand)) for b in self.bounds]
        unit = scope.common_unit(name, [*units, ("the unknown", own and scope.in_si(own))])
        sides = {"the left side": self.left, "the right side": self.right}
        scope.common_unit(name, [(k, lowering.unit_of(f, name, operand)) for k, f in sides.items()])
        waits = operand(name).awaits_unit or any(b.names for b in self.bounds)
        return Operand(unit or (None if waits else NO_UNIT))

    def equation(self, name: str) -> str:
        return repr(self)

    def typeset(self, name: str, notation: Typesetter) -> tuple[str, str]:
        bounds = notation.signs[","].join(map(notation.formula, self.bounds))
        is_guess = len(self.bounds) == 1
        where = notation.spaced("near" if is_guess else "in")
        where += bounds if is_guess else notation.brackets.format(bounds)
        solved = notation.spaced(f"for the {self.which}" if self.which else "for")
        right = notation.formula(self.right) + notation.signs[","]
        return notation.formula(self.left), right + solved + notation.name(name) + where

    @property
    def text(self) -> str:
        return f"{self.left} = {self.right}"

    def __repr__(self) -> str:
        bounds = ", ".join(map(str, self.bounds))
        where = f"near {bounds}" if len(self.bounds) == 1 else f"in ({bounds})"
        words = ["solve", self.which, quoted(self.unknown), where]
        return f"{' '.join(filter(None, words))}: {self.text}"


def _bind_system(members: Sequence[str], binding: Binding) -> Sequence[Term]:
    nodes = [n for name in members if isinstance(n := binding.nodes[name].implicit, SolveNode)]
    bounds = [lowering.amount_for(binding, n.unknown, b) for n in nodes for b in n.bounds]
    equations = "; ".join(node.text[:120] for node in nodes[:4]) + "; ..." * (len(nodes) > 4)

    def residuals_at(values: Sequence[Term]) -> tuple[list[Term], list[Term], set[Term]]:
        """Left less right; the same without any fitted model's errors; and the terms outside."""
        pairs = zip(members, values, strict=True)
        variables = {name: (value, binding.conversion(name, name)) for name, value in pairs}
        used = [name for node in nodes for name in node.equation_names]
        with scope.varying(binding, members[0], variables, used) as outside:
            whole = [
                lowering.term_for(binding, node.unknown, node.left)
                - lowering.term_for(binding, node.unknown, node.right)
                for node in nodes
            ]
        errors = scope.errors_within(whole, {*outside, *values})
        bare = substitute(whole, dict.fromkeys(errors, ZERO) if errors else {})
        return whole, [bare[term] for term in whole], outside

    def solved(residuals: Sequence[Term]) -> Sequence[Term]:
        is_guess = len(nodes[0].bounds) == 1
        marks = (
            []
            if is_guess
            else Breaks(residuals, unknowns[0], {}, outside, every_knot=False).landmarks
        )
        body, arguments = Body.cut(residuals, unknowns, outside, marks)
        root = (
            NewtonRoot(body, equations)
            if is_guess
            else BracketedRoot(body, equations, nodes[0].which)
        )
        return Call(root, [*bounds, *arguments], members[0]).outputs

    unknowns = list(map(placeholder, members))
    whole, bare, outside = residuals_at(unknowns)
    for term in moved_by(unknowns, bare, outside):
        if isinstance(term, Call) and not term.routine.smooth:
            raise SympropError(
                f"The equation of {members[0]!r} is solved through {term.node!r}, which is a step "
                "function, so it has no root to find. Use a smooth model."
            )
    if whole == bare:
        return solved(bare)
    # A fitted model's errors depend on the unknowns. Those at the nominal root shift the equations.
    whole, there, _ = residuals_at(solved(bare))
    shifts = [a - b for a, b in zip(whole, there, strict=True)]
    outside.update(shifts)
    return solved([a + b for a, b in zip(bare, shifts, strict=True)])


store(
    SolveNode,
    "solve node",
    "node",
    which=Text("", "smallest", "largest"),
    check=lambda node: require(len(node.bounds) in (1, 2), "it has no bracket or guess"),
)

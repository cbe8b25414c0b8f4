"""Which implicit nodes are solved together, and the order in which a model's nodes are bound."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import networkx as nx

from symprop.core.formula.formula import Formula
from symprop.errors import SympropError
from symprop.lazy import cached_property
from symprop.nodes import lowering
from symprop.nodes.base import REAL, Node
from symprop.nodes.table import TableNode


class ImplicitNode(Node):
    """A name whose equation may use that name: the state of a rate, or the unknown of a solve.

    Its own name is never among its `arguments`. Only through such a node may the graph have cycles.
    """

    takes_magnitudes = False
    # For a state, the name along which it changes. None marks an unknown.
    variable: str | None = None

    @property
    def implicit(self) -> ImplicitNode:
        return self

    @property
    @abstractmethod
    def own_name(self) -> str: ...

    @property
    @abstractmethod
    def equation_formulas(self) -> tuple[Formula, ...]:
        """What the solver evaluates again and again."""

    @property
    @abstractmethod
    def fixed_formulas(self) -> tuple[Formula, ...]:
        """What is needed once, before solving, such as a bound or an initial value."""

    @property
    @abstractmethod
    def has_bare_amount(self) -> bool:
        """Whether a bound, an initial value or a dose is a number in the node's declared unit."""

    @property
    def equation_names(self) -> list[str]:
        return [name for formula in self.equation_formulas for name in formula.names]

    @property
    def fixed_names(self) -> list[str]:
        return [name for formula in self.fixed_formulas for name in formula.names]

    @property
    def arguments(self) -> tuple[str, ...]:
        names = dict.fromkeys([*self.equation_names, *self.fixed_names])
        return tuple(name for name in names if name != self.own_name)

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return *self.equation_formulas, *self.fixed_formulas

    @property
    def is_real(self) -> bool:
        return all(formula.is_plain for formula in self.formulas)

    def value_kind(self, name: str, kinds: Mapping[str, str]) -> str:
        for formula in self.formulas:
            lowering.require_real(formula, name, kinds)
        return REAL

    @abstractmethod
    def check_system(self, members: Mapping[str, Any], arrangement: Arrangement) -> None:
        """Raise if these nodes, of which this is the first, cannot be solved together."""


def dependency_graph(nodes: Mapping[str, Node]) -> Any:
    """Return the graph whose edges run from each argument to the node that uses it."""
    graph = nx.DiGraph()
    graph.add_nodes_from((name, {"definition": node}) for name, node in nodes.items())
    graph.add_edges_from(
        (argument, name)
        for name, node in nodes.items()
        for argument in node.arguments
        if argument != name
    )
    return graph


class Arrangement:
    """The `order` of a graph's names, and the `systems` of implicit nodes among them.

    A name comes after all that it uses, except that a system comes before the formulas within it.
    """

    def __init__(self, graph: Any) -> None:
        self._implicit = {
            name: node.implicit
            for name, node in graph.nodes(data="definition")
            if node is not None and node.implicit
        }
        self._graph = graph
        # With further edges that tie the states of each system together.
        self._tied = graph.copy() if self._implicit else graph
        self.systems: dict[str, tuple[str, ...]] = {}
        # For a name within a loop, the implicit nodes whose solvers evaluate it.
        self._enclosing: dict[str, tuple[str, ...]] = {}
        if self._implicit:
            self.order = self._arranged(graph)

    @cached_property
    def order(self) -> list[str]:
        return _without_cycles(self._graph)

    def checked(self) -> Arrangement:
        """Return itself, or raise if some system cannot be solved."""
        for members in dict.fromkeys(self.systems.values()):
            nodes = {name: self._implicit[name] for name in members}
            nodes[members[0]].check_system(nodes, self)
        return self

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self._graph)}

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {name: rank for rank, name in enumerate(self.order)}

    def _arranged(self, graph: Any) -> list[str]:
        if not any(name in self._implicit for name in graph):
            return _without_cycles(graph)
        graph = graph.copy()
        self._tie_states(graph)
        loops, order = nx.condensation(graph), []
        for loop in nx.topological_sort(loops):
            names = sorted(loops.nodes[loop]["members"], key=self._positions.__getitem__)
            members = self._outermost(graph, names)
            self.systems |= dict.fromkeys(members, members)
            rest = [name for name in names if name not in members]
            self._enclosing |= {name: self._enclosing.get(name, ()) + members for name in rest}
            if len(names) > 1 and not members:
                _without_cycles(self._part(rest))
            order += [*members, *(self._arranged(self._part(rest)) if len(names) > 1 else rest)]
        return order

    def _part(self, names: Collection[str]) -> Any:
        """A subgraph that keeps the order of the names, so that runs repeat exactly."""
        part = nx.DiGraph()
        part.add_nodes_from(names)
        part.add_edges_from((a, b) for a, b in self._graph.edges(names) if b in part)
        return part

    def _tie_states(self, graph: Any) -> None:
        """States of one variable form a system if one needs the other, in either direction."""
        by_variable: dict[str, list[str]] = {}
        for name, node in self._implicit.items():
            if node.variable and name in graph:
                by_variable.setdefault(node.variable, []).append(name)
        for states in by_variable.values():
            between = _reached(graph.succ, states) & _reached(graph.pred, states)
            for group in list(nx.weakly_connected_components(graph.subgraph(between))):
                if len(ring := [name for name in states if name in group]) > 1:
                    nx.add_cycle(graph, ring)
                    nx.add_cycle(self._tied, ring)

    def _outermost(self, graph: Any, names: list[str]) -> tuple[str, ...]:
        """The implicit nodes whose solver evaluates all else in this loop."""
        implicit = {name: self._implicit[name] for name in names if name in self._implicit}
        states = [name for name, node in implicit.items() if node.variable]
        # An unknown lies outside the rates if it sets their time or start, or acts only by them.
        fixed = [used for name in states for used in implicit[name].fixed_names]
        before = _reached(graph.pred, fixed, states)
        outer = [
            name
            for name, node in implicit.items()
            if not node.variable
            and (name in before or name not in _reached(graph.pred, node.equation_names, states))
        ]
        return tuple((outer or states) if states else implicit)

    def between(
        self, node: str, varied: Collection[str], used: Iterable[str], held: Iterable[str] = ()
    ) -> list[str]:
        """Return, in order, the names that `used` needs and that change as `node` varies some.

        The names in `held` stay as they are, and so do the unknowns of any solver around `node`.
        """
        ends = {*varied, *held, *self._enclosing.get(node, ())}
        users = [user for name in varied if name in self._tied for user in self._tied.succ[name]]
        found = _reached(self._tied.succ, users, ends) & _reached(self._tied.pred, used, ends)
        return sorted(found - ends, key=self._ranks.__getitem__)

    def changing(self, node: str, varied: Collection[str], names: Sequence[str]) -> list[str]:
        """Return those of `names` that change as `node` varies some."""
        moved = {*varied, *self.between(node, varied, names)}
        return [name for name in names if name in moved]

    def given_to(self, name: str) -> list[str]:
        """Return the names outside its system on which an implicit node depends."""
        members, variable = self.systems[name], self._implicit[name].variable
        varied = [*members, variable] if variable else members
        inside = {*members, *self.between(name, varied, self._graph)}
        outside = {used for used in self._graph if used not in inside}
        reached = _reached(self._graph.pred, [name], outside)
        return [used for used in self._graph if used in reached and used in outside]

    def is_backward(self, used: str, user: str) -> bool:
        """Return whether an edge closes a loop. Without such edges the graph has no cycle."""
        return self._ranks[used] > self._ranks[user]

    def is_output(self, name: str) -> bool:
        """Return whether nothing uses the name, outside the system that it may belong to."""
        if isinstance(self._graph.nodes[name].get("definition"), TableNode):
            return False  # it has no value of its own
        users = self._graph.succ[name]
        if name not in self.systems or not users:
            return not users
        inside = _reached(self._graph.pred, self.systems[name])
        first = self.systems[name][0]
        is_within_another = any(
            own in self.systems and self.is_backward(first, own) for own in users
        )
        return inside.issuperset(users) and not is_within_another


def integrated_away(graph: Any, outputs: Collection[str]) -> set[str]:
    """Return the names that reach the outputs only as the variables of integrals."""
    nodes = {name: own for name, own in graph.nodes(data="definition") if own and not own.is_real}
    variables = {name for own in nodes.values() for part in own.formulas for name in part.variables}

    def feeds(variable: str, used: str, user: str) -> bool:
        formulas = nodes[user].formulas if user in nodes else ()
        return not formulas or any(used in own.names_outside(variable) for own in formulas)

    def is_needed(variable: str) -> bool:
        edges = nx.subgraph_view(graph, filter_edge=partial(feeds, variable))
        return not _reached(edges.succ, [variable]).isdisjoint(outputs)

    return {name for name in variables if not is_needed(name)}


def _reached(neighbours: Any, starts: Iterable[str], ends: Collection[str] = ()) -> set[str]:
    """The starts, and all that their neighbours lead to without passing through `ends`."""
    found = {name for name in starts if name in neighbours}
    pending = list(found)
    while pending:
        if (name := pending.pop()) not in ends:
            new = [other for other in neighbours[name] if other not in found]
            found.update(new)
            pending += new
    return found


def _without_cycles(graph: Any) -> list[str]:
    try:
        return list(nx.topological_sort(graph))
    except nx.NetworkXUnfeasible:
        cycle = [tail for tail, _ in nx.find_cycle(graph)]
        shown = cycle if len(cycle) < 12 else [*cycle[:6], "...", *cycle[-5:]]
        raise SympropError(
            f"The equations form a cycle: {' -> '.join([*shown, cycle[0]])}. "
            "Define one of these without the others, or solve for it, as in "
            f"solve {cycle[0]} in (low, high): {cycle[0]} = ..."
        ) from None

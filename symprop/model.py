"""Models: formulas, inputs and fitted estimators, composed by name."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import networkx as nx

from symprop.arrays import is_from
from symprop.errors import SympropError, listing, printable, suggestion
from symprop.formula.formula import quoted
from symprop.graph import expressions
from symprop.graph.binding import Binding
from symprop.graph.composition import as_node, as_typed, compose, dependency_graph, evaluation_order
from symprop.graph.data import Data
from symprop.graph.nodes import Declares, Node, terms_to_pickle_first
from symprop.lazy import cached_property
from symprop.methods.choice import choose_method
from symprop.results.result import Result

_MOST_LINES = 40


class Model(Declares):
    """An immutable graph of named quantities.

    A part is equation text, a `sympy.Eq`, a `Model`, a `Result`, a `Correlated`, a mapping of
    names to nodes, or a `networkx.DiGraph` whose nodes have the attribute `definition`. A node is
    a number, an array, a distribution, formula text, a sympy expression, a `Function` or an
    `Estimate`.
    """

    def __init__(self, /, *parts: Any, **nodes: Any) -> None:
        self._define(compose(parts, nodes))

    def _define(self, nodes: dict[str, Node]) -> None:
        self._nodes = nodes
        self._graph = dependency_graph(nodes)
        self._order = evaluation_order(self._graph)
        seen: dict[Hashable, Any] = {}
        for node in nodes.values():
            node.check_among(seen)
        for cached in ("inputs", "outputs"):
            vars(self).pop(cached, None)

    def _with_nodes(self, nodes: dict[str, Node]) -> Self:
        changed = copy.copy(self)
        changed._define(nodes)
        return changed

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names that the data must supply."""
        used = ((name, used) for name, node in self._nodes.items() for used in node.arguments)
        return tuple(dict.fromkeys(b for a, b in used if b == a or b not in self._nodes))

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The names that nothing uses."""
        successors = self._graph.succ
        return tuple(
            name for name, node in self._nodes.items() if not (successors[name] or node.carried)
        )

    @property
    def graph(self) -> Any:
        """A `networkx.DiGraph`, with an edge from each name to those that use it. It is a copy."""
        return self._graph.copy()

    def expression(self, name: str) -> Any:
        """The sympy formula of a node, in terms of the inputs, distributions and constants."""
        self._require_known([name])
        needed = nx.ancestors(self._graph, name) | {name}
        return expressions.expression(name, self._nodes, [n for n in self._order if n in needed])

    def gradient(self, name: str) -> dict[str, Any]:
        """The sympy derivative of a node by each leaf of its expression."""
        return expressions.gradient(self.expression(name))

    def replace(self, /, **nodes: Any) -> Self:
        """A copy with these nodes redefined, or these inputs defined."""
        nodes = as_typed(nodes, self._nodes)
        self._require_known(list(nodes))
        redefined = {name: as_node(name, value) for name, value in nodes.items()}
        kept = {**self._nodes, **redefined}
        # What only the old definitions used must not turn into an output.
        graph = dependency_graph(kept)
        ends = [name for name in (*self.outputs, *redefined) if name in graph]
        used = {*ends, *(name for end in ends for name in nx.ancestors(graph, end))}
        return self._with_nodes({n: node for n, node in kept.items() if n in used or node.carried})

    def rename(self, mapping: Mapping[str, str]) -> Self:
        """A copy with other names and the same sources."""
        self._require_known(list(mapping))
        names: dict[str, str] = {}
        for old in self._graph:
            new = mapping.get(old, old)
            if not isinstance(new, str) or not new:
                raise SympropError(f"The new name of {old!r} must be text, but is {new!r:.60}.")
            if names.setdefault(new, old) != old:
                raise SympropError(
                    f"{names[new]!r} and {old!r} would both be named {new!r}. Choose another "
                    f"name, or make one follow the other with .replace()."
                )
        return self._with_nodes(
            {mapping.get(name, name): node.renamed(mapping) for name, node in self._nodes.items()}
        )

    def propagate(
        self,
        data: Any = None,
        *,
        outputs: Sequence[str] | str | None = None,
        method: str = "linear",
        check: bool = True,
        engine: str = "auto",
        groups: Any = None,
        copy: bool = True,
        samples: int | None = None,
        seed: int = 0,
    ) -> Result:
        """Carry the inputs' uncertainty to every node.

        `data` is a mapping, or a pandas, Polars or Dask frame, that fills `.inputs`. `method` is
        "linear", "quadratic", "montecarlo", or "auto" for first order where the check passes and
        Monte Carlo otherwise. `check` warns where the method does not suit a result. Rows with one
        label in `groups` share a fitted model's scatter. `copy=False` skips the snapshot of plain
        arrays, which must then stay unchanged while the result is in use.
        """
        chosen = choose_method(method, engine, check, samples, seed)
        names = self.outputs if outputs is None else outputs
        several = isinstance(names, Iterable) and not isinstance(names, str)
        names = list(dict.fromkeys(names)) if several else [names]  # type: ignore[list-item]
        self._require_known(names)
        if is_from(data, "dask.dataframe", "DataFrame"):
            from symprop.distributed import propagate_lazily

            return propagate_lazily(
                self, data, outputs=names, method=method, check=check, engine=engine, groups=groups
            )
        binding = Binding(self._nodes, self._order, self.inputs, Data(data, copy), groups)
        binding.require(names)
        return Result(binding.terms, names, chosen, binding.data.index, binding.lacking)

    def _require_known(self, names: Sequence[Any]) -> None:
        if unknown := [name for name in names if name not in self._graph]:
            raise SympropError(
                f"The model has no {listing(unknown)}. {suggestion(unknown[0], self._graph)}"
            )

    def _as_nodes(self) -> Mapping[str, Node]:
        return self._nodes

    def __repr__(self) -> str:
        shown = list(self._nodes.items())[:_MOST_LINES]
        lines = [f"{quoted(name)} = {node!r:.200}" for name, node in shown]
        if len(self._nodes) > _MOST_LINES:
            lines.append(f"... and {len(self._nodes) - _MOST_LINES:,} more")
        if self.inputs:
            lines.append(f"inputs: {listing(self.inputs, _MOST_LINES)}")
        return "\n    ".join([f"{type(self).__name__}:", *map(printable, lines)])

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        return terms_to_pickle_first(self._nodes), vars(self)

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        vars(self).update(state[1])

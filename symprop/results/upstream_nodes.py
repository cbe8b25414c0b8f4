"""The named nodes behind the result of arithmetic, which `sensitivity` and budgets look up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from symprop.core.terms import Term
from symprop.lazy import cached_property


class Origin(NamedTuple):
    """One operand: its name and term, and the nodes that it came from."""

    name: str
    term: Term
    nodes: Mapping[str, Term]
    # Selecting rows makes new terms, so the nodes that have rows are no longer upstream of it.
    has_selected_rows: bool


class UpstreamNodes(Mapping[str, Term]):
    """The nodes of all operands, merged at the first look-up so that a step takes constant time.

    A name is left out if it stands for several terms, since a slope by one would miss the others.
    """

    def __init__(self, origins: Sequence[Origin]) -> None:
        self._origins = origins

    @cached_property
    def _merged(self) -> dict[str, Term]:
        nodes: dict[str, set[Term | None]] = {}
        operands: dict[str, set[Term | None]] = {}
        pending, seen = [(origin, False) for origin in self._origins], set()

        def note(found: dict[str, set[Term | None]], name: str, term: Term, selected: bool) -> None:
            found.setdefault(name, set()).add(None if selected and term.shape else term)

        while pending:
            origin, selected = pending.pop()
            note(operands, origin.name, origin.term, selected)
            selected |= origin.has_selected_rows
            if (key := (id(origin.nodes), selected)) not in seen:
                seen.add(key)
                if isinstance(origin.nodes, UpstreamNodes):
                    pending += [(earlier, selected) for earlier in origin.nodes._origins]
                else:
                    for name, term in origin.nodes.items():
                        note(nodes, name, term, selected)
        single = {name: own.pop() for name, own in (operands | nodes).items() if len(own) == 1}
        return {name: term for name, term in single.items() if term is not None}

    def __getitem__(self, name: str) -> Term:
        return self._merged[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._merged)

    def __len__(self) -> int:
        return len(self._merged)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._merged,)  # the chain of origins is too deep to pickle

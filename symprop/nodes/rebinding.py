"""Bind once, and replay: a model's terms serve all data of the same names, shapes and units."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.noise import Draw
from symprop.core.prepared import Prepared, prepare
from symprop.core.terms import Apply, Constant, Term, pickling_order
from symprop.errors import collected_warnings, reissue
from symprop.nodes.binding import Binding
from symprop.nodes.data import Data

_MOST_FORMS = 8


class Rebindings:
    """The last few bindings of a model whose nodes all `bind_blindly`, without their data."""

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._inputs, self._outputs = inputs, outputs
        # None for a form that has come once. Many models are used no more than that.
        self._by_form: dict[Hashable, _Blank | None] = {}

    def bind(self, data: Data, bind_anew: Callable[[], Binding]) -> Binding:
        if (columns := data.plain_columns(self._inputs)) is None:
            return bind_anew()
        form = data.length, *data.names, *[(own.shape, data.unit(n)) for n, own in columns.items()]
        if blank := self._by_form.get(form):
            return blank.filled(data, columns)
        with collected_warnings() as cautions:
            bound = bind_anew()
        reissue(cautions)
        blank = None
        if form in self._by_form and not cautions:
            blanks = {name: np.broadcast_to(np.nan, own.shape) for name, own in columns.items()}
            blank = _Blank(_Blank(bound).filled(Data(None, copy=False), blanks), self._outputs)
        self._by_form = dict([*self._by_form.items(), (form, blank)][-_MOST_FORMS:])
        return bound


class _Blank:
    """A binding, and those of its terms that each result must have to itself."""

    def __init__(self, bound: Binding, outputs: Sequence[str] = ()) -> None:
        self._bound = bound
        named, own = set(bound.named_terms()), set[Term](bound.numbers.values())
        self._steps: list[Term] = []
        for term in pickling_order(bound.named_terms()):
            is_error = term.uncertain and not isinstance(term, Draw)
            if term not in own and (is_error or term in named or own.intersection(term.references)):
                own.add(term)
                self._steps.append(term)
        results = [bound.terms.get(name) for name in outputs]
        self._prepared = {t: p for t in results if isinstance(t, Apply) and (p := prepare(t))}

    def filled(self, data: Data, columns: Mapping[str, Array]) -> Binding:
        numbers = self._bound.numbers.items()
        new: dict[Term, Term] = {term: Constant(columns[name], name) for name, term in numbers}
        current: Any = new.get
        for term in self._steps:
            if type(term) is Apply:  # most are, and their shapes are known
                new[term] = twin = object.__new__(Apply)
                twin.args, twin.operation = (*map(current, term.args, term.args),), term.operation
                twin.node, twin.shape, twin.uncertain = term.node, term.shape, term.uncertain
            else:
                new[term] = term.rebuilt((*map(current, term.references, term.references),))
        for term, (template, constants, noises) in self._prepared.items():
            leaves = [*map(current, constants, constants)], [*map(current, noises)]
            current(term).prepared = Prepared(template, *leaves)
        return self._bound.with_terms(new, data)

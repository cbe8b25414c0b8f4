"""A model and its data to terms."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from symprop.arrays import Array, Shape
from symprop.core.evaluation import evaluate
from symprop.core.formula_terms import formula_term
from symprop.core.noise import Population
from symprop.core.source import Source
from symprop.core.terms import Constant, ShapeMismatch, Term, broadcast_rows
from symprop.errors import SympropError, listing, suggestion
from symprop.inputs.base import Input
from symprop.lazy import cached_property
from symprop.nodes.base import Composite, Defines, Node, not_real
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.formula import FormulaNode
from symprop.nodes.labels import Labels
from symprop.nodes.systems import Arrangement, dependency_graph
from symprop.nodes.unit_plan import UnitPlan
from symprop.nodes.values import EstimateNode, InputNode
from symprop.units.unit import Conversion

T = TypeVar("T")


class _Lacking(SympropError):
    """A node needs an input that the data does not have."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name!r} is neither defined nor in the data. Give it a value.")
        self.name = name


class Binding:
    """Gives each node its term, in order. Nodes ask it for their arguments' terms."""

    def __init__(
        self,
        nodes: Mapping[str, Node],
        order: Sequence[str],
        inputs: Sequence[str],
        data: Data,
        groups: Any = None,
        plan: UnitPlan | None = None,
    ) -> None:
        self._plan = plan
        self.units = plan.units if plan else {}
        self.nodes, self.data, self.groups = nodes, data, groups
        self.terms: dict[str, Term] = {}
        # For each node that cannot be computed, an input that it lacks.
        self.lacking: dict[str, str] = {}
        self._offered = set(data.names)  # a fingerprint has thousands
        self._supplied = dict.fromkeys(name for name in inputs if name in self._offered)
        # The data's plain columns as they came, and all its columns as the nodes take them.
        self.numbers: dict[str, Term] = {}
        self._columns: dict[str, Term] = {}
        self._shared: dict[Hashable, Any] = {}
        self._current = ""
        # The names that are complex or tables. The parts of a complex one are among the terms.
        self.composites: dict[str, Composite] = {}
        # For each solver that is being bound, outermost first, the names that it varies.
        self.varied: tuple[Collection[str], ...] = ()
        # For each formula that a solver computes anew at every step, those solvers' nodes.
        self.solvers_of: dict[str, set[str]] = {}
        # The nodes that may hold a fit's errors, with any estimates that came as data.
        self._fitted = [
            own for node in nodes.values() for own in node.parts or [node] if own.may_hold_fit
        ]
        declared = {name for name, node in nodes.items() if node.declares_value}
        data.require_not_declared(declared - set(inputs))
        self.lacking.update({name: name for name in inputs if name not in self._supplied})
        for name in order:
            if name in nodes and name not in self.lacking:
                self._bind(name, nodes[name])
        for name in self._supplied:
            if name not in nodes and (name in self._columns or not data.is_text(name)):
                self.terms[name] = self._column(name)

    def with_terms(self, new: Mapping[Term, Term], data: Data) -> Binding:
        """Return a copy for other data, given the counterpart of each named term."""
        bound = object.__new__(Binding)
        vars(bound).update(vars(self), data=data, groups=None, _shared={})
        bound.terms, bound.numbers, bound._columns = (
            {name: new[term] for name, term in own.items()}
            for own in (self.terms, self.numbers, self._columns)
        )
        return bound

    @cached_property
    def may_share_errors(self) -> bool:
        """Whether it brings together fitted models, or results of other propagations."""
        return len(self._fitted) > 1 or any(isinstance(n, EstimateNode) for n in self._fitted)

    @cached_property
    def generation(self) -> int:
        """The longest chain of estimates, each made from the last, among its inputs."""
        return max((n.generation for n in self._fitted if isinstance(n, EstimateNode)), default=0)

    def fits(self, model: T) -> dict[Node, T]:
        """Each fitted node, with `model` if it is its own, or else that of an earlier estimate."""
        fits = {node: model for node in self._fitted if not isinstance(node, EstimateNode)}
        for node in self._fitted:
            fits |= node.fits if isinstance(node, EstimateNode) else {}
        return fits

    def _bind(self, name: str, node: Node) -> None:
        try:
            # Other nodes are checked as they are read, since an integral may supply what they lack.
            for argument in node.arguments if self.lacking else ():
                if argument not in self.nodes:
                    self._require_present(argument)
            self._current = name
            term = self._term_of(name, node, node.bind_value)
        except _Lacking as lacking:
            self.lacking[name] = lacking.name
            return
        conversion = self._plan.of_result.get(name, Conversion()) if self._plan else None
        if not isinstance(term, Composite):
            self.terms[name] = conversion(term) if conversion else term
            return
        self.composites[name] = term.converted(conversion or Conversion())
        parts = self.composites[name].named_parts(name)
        self.terms |= parts
        self.units |= dict.fromkeys(parts, self.units[name]) if name in self.units else {}

    def _require_present(self, name: str) -> None:
        if name in self.lacking:
            raise _Lacking(self.lacking[name])

    @cached_property
    def arrangement(self) -> Arrangement:
        return Arrangement(dependency_graph(self.nodes))

    @contextmanager
    def rebound(self, variables: Mapping[str, Term], names: Sequence[str]) -> Iterator[None]:
        """Within this block the variables have these terms, and `names` are bound anew on them."""
        before = self.terms, self.lacking, self._shared, self._current, self.varied
        composites, self.composites = (
            self.composites,
            {name: own for name, own in self.composites.items() if name not in variables},
        )
        self.terms, self._shared = {**self.terms, **variables}, {}
        self.varied = (*self.varied, tuple(variables))
        anew = {*variables, *names}
        self.lacking = {name: cause for name, cause in self.lacking.items() if name not in anew}
        try:
            for name in names:
                self.solvers_of.setdefault(name, set()).add(before[3])
                self._bind(name, self.nodes[name])
            self._current = before[3]
            yield
        finally:
            self.terms, self.lacking, self._shared, self._current, self.varied = before
            self.composites = composites

    @contextmanager
    def reading_for(self, node: str) -> Iterator[None]:
        """Within this block, names come in the units in which that node takes them."""
        before, self._current = self._current, node
        try:
            yield
        finally:
            self._current = before

    def conversion(self, node: str, name: str) -> Conversion:
        """Return the way from a name's own unit to the one in which a node takes it."""
        return (
            self._plan.of_argument.get((node, name), Conversion()) if self._plan else Conversion()
        )

    def named_terms(self) -> list[Term]:
        held = (term for own in self.composites.values() for term in own.terms())
        return [*self.terms.values(), *self._columns.values(), *held]

    def _term_of(self, name: str, node: Node, bind: Callable[[str, Binding], T]) -> T:
        try:
            return bind(name, self)
        except ShapeMismatch:
            known = {**self._columns, **self.terms}
            shapes = [f"{arg!r} has {known[arg].shape}" for arg in node.arguments if arg in known]
            shapes += [f"a parameter has {shape}" for shape in node.shapes()]
            raise SympropError(
                f"The shapes in {name!r} do not broadcast: {', '.join(shapes[:12])}. Give arrays "
                "of one length, or shapes (n, 1) and (m,) for every combination."
            ) from None

    def value(self, name: str) -> Term | Composite:
        """Like `binding[name]`, for a name that may be complex or a table."""
        if name in self.composites:
            return self.composites[name].converted(self.conversion(self._current, name))
        return self[name]

    def __getitem__(self, name: str) -> Term:
        self._require_present(name)
        if name in self.composites:
            raise not_real(self._current, name, self.composites[name].kind)
        if name not in self.terms and name not in self._offered:
            raise _Lacking(name)  # it is no input, as only an integral over it is wanted
        term = self.terms[name] if name in self.terms else self._column(name)
        return self.conversion(self._current, name)(term) if self._plan else term

    def __contains__(self, name: str) -> bool:
        """Whether the name has its term already, or is a column of the data."""
        return name in self.terms or (name in self._supplied and name not in self.nodes)

    def _column(self, name: str) -> Term:
        if name not in self._columns:
            value = self.data[name]
            if isinstance(value, Input | Defines):
                node = as_node(name, value)
                if node.arguments:
                    raise SympropError(
                        f"The data for {name!r} is {value!r}, which uses other names. "
                        f"Declare it in the model: Model(model, {name}=...)."
                    )
                self._fitted += [node] * node.may_hold_fit
                self._columns[name] = self._term_of(name, node, node.bind)
            else:
                self._columns[name] = self.numbers[name] = Constant(self.data.numbers(name), name)
            if self._plan and name in self._plan.of_column:
                self._columns[name] = self._plan.of_column[name](self._columns[name])
        return self._columns[name]

    def categories(self, name: str) -> Array:
        """An argument as the data has it, for a node that takes text."""
        if name in self.nodes:
            raise SympropError(
                f"{self._current!r} takes {name!r} as a category, but the model defines it. "
                "Supply it as a column of the data."
            )
        return self.data.categories(name)

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """Share one thing among several nodes, such as the outputs of one estimator."""
        if key not in self._shared:
            self._shared[key] = build()
        shared: T = self._shared[key]
        return shared

    @cached_property
    def row_shape(self) -> Shape:
        """The broadcast shape of all inputs."""
        shapes = {name: node.shapes() for name, node in self.nodes.items()}
        for name in self._supplied:
            value = self.data[name]
            is_node = isinstance(value, Input | Defines)
            own = as_node(name, value).shapes() if is_node else [np.shape(value)]
            shapes[name] = [*shapes.get(name, []), *own]
        if self.data.length is not None:
            shapes["the data"] = [(self.data.length,)]
        try:
            return broadcast_rows(*{shape for own in shapes.values() for shape in own})
        except ShapeMismatch:
            found = {name: shape for name, own in shapes.items() for shape in own if shape}
            raise SympropError(
                f"{self._current!r} differs from row to row, but the inputs' shapes do not "
                f"broadcast: {found!r:.300}. Give arrays of one length."
            ) from None

    def one_for_each_row(self, source: Source) -> Population:
        """Give `source` an independent error in each row.

        Another propagation of the very same table gets the same errors.
        """
        anchors = [term for node in self.nodes.values() for term in node.held() if term.shape]
        for name in self._supplied:
            if isinstance(value := self.data[name], Input | Defines):
                anchors += as_node(name, value).held()
            elif not self.data.is_text(name):
                anchors.append(self._column(name))
        return Population(source, self.row_shape, tuple(anchors), constants=self._constants)

    @cached_property
    def _constants(self) -> dict[Hashable, tuple[float, ...]]:
        """The single values that the model states, which tell two runs on one table apart."""
        stated: dict[Hashable, list[Term]] = {}
        structure = []
        for name, node in self.nodes.items():
            if isinstance(node, FormulaNode) and node.declares_value:
                stated[name] = [formula_term(node.formula, name, self.__getitem__)]
            elif isinstance(node, FormulaNode):
                structure.append(str(node.formula.renamed(dict.fromkeys(node.arguments, "x"))))
            elif not (isinstance(node, InputNode) and node.carried):  # as a fit's parameter is
                stated[name] = [term for term in node.held() if not term.shape]
        values = {name: tuple(map(float, evaluate(own))) for name, own in stated.items() if own}
        # A renamed copy has other names for them, but formulas of the same structure.
        return {**values, tuple(sorted(structure)): tuple(sorted(chain(*values.values())))}

    @cached_property
    def labels(self) -> Labels | None:
        """Those of `propagate(groups=...)`."""
        is_given = self.groups is not None and self.groups is not False
        return Labels.read(self.groups, "groups", self.data) if is_given else None

    def offers(self, name: str) -> bool:
        """Return whether a name that no node requires, such as a label, is a node or a column."""
        return name in self.data.names or (name in self.nodes and name not in self.lacking)

    def nominal(self, name: str) -> Array:
        """Return the value of a node or input, even before its turn."""
        term = self[name] if name in self else self.nodes[name].bind(name, self)
        return evaluate([term])[0]

    def labels_in(self, names: Sequence[str]) -> Labels:
        def read() -> Labels:
            columns = {n: self.nominal(n) if n in self.nodes else self.data[n] for n in names}
            return Labels.read(list(names), "groups", Data(columns, copy=False))

        return self.once((Labels, *names), read)

    def one_for_each_specimen(
        self, source: Source, features: Sequence[Term], labels: Labels | None
    ) -> Population:
        """Give `source` an independent error for each label, or else for each row of features."""
        shape = Term(tuple(features)).shape
        if labels is None:
            if not features:
                return self.one_for_each_row(source)
            return Population(
                source, shape, tuple(features), None, self.groups is None, anchors_are_features=True
            )
        try:
            codes = np.broadcast_to(labels.specimens, broadcast_rows(labels.shape, shape))
        except ShapeMismatch:
            raise SympropError(
                f"groups has the shape {labels.shape}, and the features of {self._current!r} have "
                f"{shape}. Give one label for each row."
            ) from None
        anchors = *features, labels.hashes
        return Population(source, codes.shape, anchors, codes, anchors_are_features=True)

    def require(self, names: Sequence[str]) -> None:
        if not self.lacking:
            return
        # A part of a complex name is lacking if that name is.
        whole = [
            name if name in self.terms or name in self.lacking else name.rpartition(".")[0]
            for name in names
        ]
        blocked = [name for name in whole if name in self.lacking]
        if blocked:
            absent = [name for name, cause in self.lacking.items() if name == cause]
            others = [name for name in (*self.data.names, *self.nodes) if name not in self.lacking]
            name = self.lacking[blocked[0]]
            is_own_formula = isinstance(self.nodes.get(name), FormulaNode)
            raise missing_input(blocked[0], name, absent, others, is_own_formula)


def missing_input(
    node: str, name: str, absent: Sequence[str], known: Sequence[str], is_own_formula: bool = False
) -> SympropError:
    rest = [other for other in absent if other != name]
    if is_own_formula:
        return SympropError(
            f"The equation of {name!r} uses {name!r} itself, and the data has no such column. To "
            f"solve it for {name}, write solve {name} in (low, high): before it. A column of that "
            "name would only be put into the right side once."
        )
    if name[0] == "d" and name[1:] in known and any(other[0] == "d" for other in rest):
        return SympropError(
            f"{node!r} needs {name!r}, which is neither defined nor in the data. A rate stands "
            f"only on the left. To use it elsewhere, name it: r = ...; {name}/dt = r."
        )
    return SympropError(
        f"{node!r} needs {name!r}, which is neither defined nor in the data. "
        + (f"{suggestion(name, known)} " if known else "")
        + f"Define it, as in Model(..., {name}=...), or pass it to propagate."
        + " For Euler's number, write exp(x)." * (name == "e")
        + (f" Also undefined: {listing(rest)}." if rest else "")
    )

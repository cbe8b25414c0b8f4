"""Models: formulas, inputs and fitted estimators, composed by name."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Self

import networkx as nx

from symprop.arrays import is_from
from symprop.errors import SympropError, collected_warnings, listing, printable, reissue, suggestion
from symprop.joint.share_errors import with_shared_errors
from symprop.lazy import cached_property
from symprop.methods.choice import choose_method
from symprop.nodes import declared_units as declarations
from symprop.nodes import expressions
from symprop.nodes.base import COMPLEX, Compound, Declares, Evidence, Node
from symprop.nodes.binding import Binding
from symprop.nodes.complex_parts import part_names
from symprop.nodes.composition import as_node, as_typed, compose, value_kinds
from symprop.nodes.data import Data, with_column_names
from symprop.nodes.declared_units import Declared
from symprop.nodes.rebinding import Rebindings
from symprop.nodes.systems import Arrangement, dependency_graph, integrated_away
from symprop.nodes.table import TableNode
from symprop.nodes.unit_plan import UnitPlan
from symprop.nodes.values import terms_to_pickle_first
from symprop.results.lambdified import Lambdified, lambdified
from symprop.results.result import DEFERRED_FROM, Result
from symprop.units.unit import Unit, parse_unit

_MOST_LINES = 40


class Model(Declares):
    """An immutable graph of named quantities: formulas, uncertain inputs and fitted models.

    Parts are joined by name, in any order. A name that is used but not defined is an input, which
    the data supplies.

    Parameters
    ----------
    *parts
        Pieces that name their own nodes: equation text such as ``"y = a*x"``, a `sympy.Eq`,
        another `Model` or `Fit`, a `Result`, a `Correlated`, a dict from names to nodes, or a
        `networkx.DiGraph` whose nodes have the attribute ``definition``.
    **nodes
        Single nodes by name: a number, an array, a pint quantity, a distribution such as `Normal`,
        text such as ``"5.0(1) mm"``, formula text, a sympy expression, a `Function` or an
        `Estimate`.

    Examples
    --------
    >>> from symprop import Model, Normal
    >>> model = Model("rho = m/V", m=Normal(12.0, 0.1))
    >>> model.inputs, model.outputs
    (('V',), ('rho',))
    >>> model.propagate({"V": [4.0, 5.0]})["rho"]
    rho = [3.000(25), 2.400(20)]
    """

    _is_fitted = False

    def __init__(self, /, *parts: Any, **nodes: Any) -> None:
        declared = declarations.joined(map(_declared_units, parts))
        composed = compose(parts, nodes)
        if self._is_fitted:
            declared = dict.fromkeys(composed, Declared(fitted=True))
        self._define(composed, declared)

    def _define(self, nodes: dict[str, Node], declared: Mapping[str, Declared]) -> None:
        self._declared = {name: own for name, own in declared.items() if name in nodes}
        self._nodes = nodes
        self._graph = dependency_graph(nodes)
        self._order = Arrangement(self._graph).checked().order
        kinds = value_kinds(nodes, self._order)
        self._complex_parts = {n: part_names(n) for n, kind in kinds.items() if kind == COMPLEX}
        used = ((name, used) for name, node in nodes.items() for used in node.arguments)
        self._undefined = tuple(dict.fromkeys(b for a, b in used if b == a or b not in nodes))
        seen: dict[Hashable, Any] = {}
        for node in nodes.values():
            node.check_among(seen)
        self._has_units = declarations.uses_units(nodes, self._declared)
        self._unit_warnings: list[str] = vars(self).get("_unit_warnings", [])
        if self._has_units:
            self._unit_warnings = self._unit_plan(None).issue_warnings(self._unit_warnings)
        for cached in ("inputs", "outputs", "_rebindings"):
            vars(self).pop(cached, None)

    @cached_property
    def _rebindings(self) -> Rebindings | None:
        is_blind = all(node.binds_blindly for node in self._nodes.values())
        return Rebindings(self._undefined, self.outputs) if is_blind else None

    def _unit_plan(self, columns: Mapping[str, Unit | None] | None) -> UnitPlan:
        return UnitPlan(self._nodes, self._order, self._declared, columns)

    def _with_nodes(
        self, nodes: dict[str, Node], declared: Mapping[str, Declared] | None = None
    ) -> Self:
        changed = copy.copy(self)
        changed._define(nodes, self._declared if declared is None else declared)
        return changed

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names that the data must supply."""
        names = self._undefined
        if all(node.is_real for node in self._nodes.values()):
            return names
        optional = integrated_away(self._graph, self.outputs)
        return tuple(name for name in names if name not in optional)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The names that no other node uses, which `propagate` computes by default."""
        is_output = Arrangement(self._graph).is_output
        return tuple(
            name for name, node in self._nodes.items() if is_output(name) and not node.carried
        )

    @property
    def graph(self) -> Any:
        """A `networkx.DiGraph`, with an edge from each name to those that use it. It is a copy."""
        graph = self._graph.copy()
        nx.set_node_attributes(graph, self._declared, "units")
        return graph

    def expression(self, name: str) -> Any:
        """Return a node's formula, in terms of the inputs, distributions and constants.

        Parameters
        ----------
        name : str
            The node.

        Returns
        -------
        sympy.Expr
            What has no formula, such as a forest, stands in it as an undefined function. It holds
            no conversions of units, so in a model with units its symbols are in SI.

        Examples
        --------
        >>> from symprop import Model
        >>> Model("area = pi*r**2; r = d/2").expression("area")
        pi*d**2/4
        """
        self._require_known([name])
        needed = nx.ancestors(self._graph, name) | {name}
        return expressions.expression(
            name, self._nodes, [n for n in self._order if n in needed], Arrangement(self._graph)
        )

    def gradient(self, name: str) -> dict[str, Any]:
        """Return the derivatives of a node's `expression` by each symbol in it.

        Parameters
        ----------
        name : str
            The node.

        Returns
        -------
        dict of str to sympy.Expr

        Examples
        --------
        >>> from symprop import Model
        >>> Model("y = a*x**2").gradient("y")
        {'a': x**2, 'x': 2*a*x}
        """
        return expressions.gradient(self.expression(name))

    def replace(self, /, **nodes: Any) -> Self:
        """Return a copy with these nodes redefined, or these inputs defined.

        Parameters
        ----------
        **nodes
            New definitions by name, as `Model` takes them. Nodes that only the old definitions
            used are dropped. A value without a unit keeps the unit of the one that it replaces.

        Returns
        -------
        Model

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> Model("y = 2*x", x=1).replace(x=Normal(3, 0.1)).propagate()
        y = 6.00(20)
        """
        nodes = as_typed(nodes, self._nodes)
        self._require_known(list(nodes))
        redefined = {name: as_node(name, value) for name, value in nodes.items()}
        kept = {**self._nodes, **redefined}
        # What only the old definitions used must not turn into an output.
        graph = dependency_graph(kept)
        ends = [name for name in (*self.outputs, *redefined) if name in graph]
        used = {*ends, *(name for end in ends for name in nx.ancestors(graph, end))}
        kept = {name: node for name, node in kept.items() if name in used or node.carried}
        units = self._unit_plan(None).units if self._has_units else {}
        return self._with_nodes(kept, declarations.after_replace(self._declared, redefined, units))

    def given(self, data: Any, *, groups: Any = None) -> Self:
        """Return a copy that is conditioned on measurements of some of its nodes.

        Parameters
        ----------
        data : mapping or DataFrame
            The inputs, and a column for each measured node, with NaN where it was not measured.
            A plain number is a new observation, with the model's own scatter. A distribution
            states its error instead. Rows that a `Fit` was trained on do not count twice.
        groups : str, list of str or array, optional
            The column that names each row's specimen, or the labels. By default it is the one
            that the model was fitted with. Later rows with such a label are that specimen.

        Returns
        -------
        Model

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> plant = Model("out = a + b", a=Normal(6, 0.3), b=Normal(3, 0.4))
        >>> plant.given({"out": Normal(10, 0.5)}).propagate(outputs="a")
        a = 6.18(27)
        """
        from symprop.fitted.measurements import given

        return self._with_nodes(given(self, data, groups))

    def with_units(self, units: Mapping[str, Any]) -> Self:
        """Return a copy in which these names have units.

        Plain numbers are then taken to be in that unit, and a formula's result is converted to it.

        Parameters
        ----------
        units : dict
            From the name of a node or input to its unit, as text or a pint unit. "" is a pure
            number.

        Returns
        -------
        Model

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> model = Model("v = s/t", s=Normal(100, 1, unit="m"))
        >>> model.with_units({"t": "s", "v": "km/h"}).propagate({"t": 10})
        v = 36.00(36) km/h
        """
        self._require_known(list(units))
        parsed = {name: parse_unit(unit, repr(name)) for name, unit in units.items()}
        declared = declarations.after_with_units(self._declared, self._nodes, parsed)
        return self._with_nodes(self._nodes, declared)

    def rename(self, mapping: Mapping[str, str]) -> Self:
        """Return a copy with other names, which stays correlated with the original.

        Parameters
        ----------
        mapping : dict
            From each old name to its new one. Other names stay.

        Returns
        -------
        Model

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> scale = Model("mass = reading + offset", offset=Normal(0, 0.2))
        >>> empty = scale.rename({"mass": "tare", "reading": "empty"})
        >>> Model(scale, empty, "net = mass - tare").propagate({"reading": 7, "empty": 2})
        net = 5(0)
        """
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
            {mapping.get(name, name): node.renamed(mapping) for name, node in self._nodes.items()},
            {mapping.get(name, name): own.renamed(mapping) for name, own in self._declared.items()},
        )

    def propagate(
        self,
        data: Any = None,
        *,
        outputs: Sequence[str] | str | None = None,
        method: str | None = None,
        check: bool = True,
        engine: str = "auto",
        groups: Any = None,
        copy: bool = True,
        samples: int | None = None,
        seed: int = 0,
    ) -> Result:
        """Carry the inputs' uncertainty to every node.

        Parameters
        ----------
        data : mapping or DataFrame, optional
            A value or a column for each of `inputs`, as a dict or as a pandas, Polars or Dask
            frame. Arrays broadcast as in NumPy. A dict may also hold distributions, estimates
            and pint quantities. Where the inputs are one trained model's features, a 2-D array
            of those serves too.
        outputs : str or list of str, optional
            The nodes to compute now; by default, `outputs`. Inputs that they do not need may be
            left out.
        method : {"linear", "quadratic", "montecarlo", "auto"}, optional
            By default, first order in the rows where it holds, and simulation in the others.
            The names give first order, second order or simulation throughout; "auto" picks the
            first or the last for the whole call, by tighter limits.
        check : bool, default True
            Test that the method describes each result. A named method warns where it does not.
            With False, the default is first order.
        engine : {"auto", "numpy", "numba"}, default "auto"
            What does the arithmetic. "auto" compiles only for large jobs.
        groups : str, array_like or False, optional
            A column's name, or a label for each row. Rows with one label are one specimen, and
            share a fitted model's scatter. False declares that each row is its own specimen.
        copy : bool, default True
            Take a snapshot of plain arrays. With False, they must stay unchanged while the
            result is in use.
        samples : int, optional
            The number of Monte Carlo draws for each row. By default, enough for stable digits.
        seed : int, default 0
            The seed of those draws.

        Returns
        -------
        Result

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> model = Model("y = x**2", x=Normal("reading", 0.1))
        >>> model.propagate({"reading": [3.0, 4.0]})["y"]
        y = [9.00(60), 16.00(80)]
        >>> model.propagate({"reading": 0.0}, method="quadratic")["y"]
        y = 0.010(14)
        """
        chosen = choose_method(method, engine, check, samples, seed)
        data = with_column_names(data, self._nodes.values(), self._undefined)
        if stated := self._not_real_among(data):
            data = {name: value for name, value in data.items() if name not in stated}
            outputs, self = self.outputs if outputs is None else outputs, self.replace(**stated)
        names = self._real_outputs(outputs)
        if is_from(data, "dask.dataframe", "DataFrame"):
            from symprop.distributed import propagate_lazily

            return propagate_lazily(
                self,
                data,
                outputs=names,
                groups=groups,
                method=method,
                check=check,
                engine=engine,
                samples=samples,
                seed=seed,
            )
        with collected_warnings() as cautions:
            bound = self._bind(Data(data, copy), groups)
        reissue(cautions)
        bound.require(names)
        result = Result(
            bound.terms,
            names,
            chosen,
            bound.data.index,
            bound.lacking,
            bound.units,
            self,
            bound.generation,
            bound.fits(self),
            bound.solvers_of,
        )
        result._warnings[:0] = cautions
        return result

    def lambdify(self, output: str | None = None) -> Lambdified:
        """Return one node as a plain function, for optimisers, simulators and control loops.

        Parameters
        ----------
        output : str, optional
            The node. By default, the only output.

        Returns
        -------
        callable
            It takes numbers or arrays for `inputs`, in their order. It returns the value, the
            epistemic variance and the aleatoric variance, or NaN where there is no result. They
            are of first order and unchecked, so it never warns. For formulas alone it is compiled,
            and numba code can call it on numbers.

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> area = Model("area = width*length", width=Normal(2, 0.5)).lambdify()
        >>> area(3.0)
        (6.0, 2.25, 0.0)
        """
        names = self._real_outputs(None if output is None else [output])
        if len(names) != 1:
            raise SympropError(
                f"lambdify takes one real node, but there are {listing(names) or 'none'}. Name one."
            )
        return lambdified(self, names[0])

    def _not_real_among(self, data: Any) -> dict[str, Any]:
        """Tables and complex numbers, which decide how formulas are read, and so must be nodes."""
        names = self.inputs if isinstance(data, Mapping) else ()
        return {name: data[name] for name in names if isinstance(data.get(name), Compound)}

    def _acts_through_solver(self, name: str, output: str) -> bool:
        """Whether `output` depends on `name` in a model where some solver may lie between them."""
        has_solver = any(node.implicit or not node.is_real for node in self._nodes.values())
        known = name in self._graph and output in self._graph
        return has_solver and known and name in nx.ancestors(self._graph, output)

    def _real_outputs(self, asked: Any) -> list[str]:
        """A complex name stands for its two parts, which may also be asked for by themselves."""
        parts = self._complex_parts
        if asked is None and not parts:
            return list(self.outputs)
        asked = self.outputs if asked is None else asked
        names = (
            list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
        )
        known = {part for own in parts.values() for part in own}
        self._require_known([name for name in names if name not in known] if known else names)
        for name in names:
            if isinstance(self._nodes.get(name), TableNode):
                raise SympropError(
                    f"{name!r} is a table, which has no value of its own. Read it in an equation, "
                    f"as in y = interp({name}, x), and ask for that."
                )
        return list(dict.fromkeys(part for name in names for part in parts.get(name, [name])))

    def _bind(self, data: Data, groups: Any) -> Binding:
        if self._rebindings:
            return self._rebindings.bind(data, lambda: self._bind_anew(data, groups))
        return self._bind_anew(data, groups)

    def _bind_anew(self, data: Data, groups: Any) -> Binding:
        inputs = self._undefined
        offered = set(data.names)
        columns = {name: data.unit(name) for name in inputs if name in offered}
        plan = self._unit_plan(columns) if self._has_units or any(columns.values()) else None
        if plan:
            plan.issue_warnings(self._unit_warnings)
        evidence = [node for node in self._nodes.values() if isinstance(node, Evidence)]
        for own in evidence:
            if groups is None and own.groups and {*own.groups} <= {*data.names}:
                groups = list(own.groups)
        bound = Binding(self._nodes, self._order, inputs, data, groups, plan)
        if evidence:
            bound.terms = evidence[-1].revised(bound.terms, evidence)
        if bound.may_share_errors and bound.generation < DEFERRED_FROM:
            bound.terms = with_shared_errors(bound.terms)
        return bound

    def optimize(
        self,
        over: Mapping[str, Any],
        data: Any = None,
        *,
        maximize: str | None = None,
        minimize: str | None = None,
        condition: str | None = None,
        level: float = 0.95,
    ) -> dict[str, Any]:
        """Search for the best inputs. The search is global, needs no slopes, and repeats exactly.

        Parameters
        ----------
        over : dict
            From each input that may vary to a range ``(low, high)``, or to a list of choices.
        data : dict or one row of a DataFrame, optional
            The other inputs, each with a single value or distribution.
        maximize, minimize : str, optional
            A name or a formula, whose value is the goal. Without either, the goal is the
            greatest chance of the condition.
        condition : str, optional
            What the design should meet, as for `Result.probability`.
        level : float, default 0.95
            With a goal and a condition, the least chance with which the condition must hold.

        Returns
        -------
        dict
            The best design together with the fixed inputs, ready for `propagate`.

        Raises
        ------
        SympropError
            If no design meets the condition. The message gives the nearest.

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> filling = Model("content = setting + error", error=Normal(0, 2))
        >>> best = filling.optimize(
        ...     {"setting": (490, 520)}, minimize="setting", condition="content > 500"
        ... )
        >>> round(best["setting"], 2)
        503.29
        """
        from symprop.design.search import best_design

        return best_design(self, over, data, maximize, minimize, condition, level)

    def explore(
        self,
        path: str | PathLike[str],
        over: Mapping[str, Any],
        data: Any = None,
        *,
        outputs: Sequence[str] | str | None = None,
        condition: str | None = None,
        title: str | None = None,
    ) -> None:
        """Write one HTML page with sliders, for someone who has no Python. It works offline.

        It shows each output with its 95% bands and its budget, and marks where a trained model
        extrapolates. It stays under 5 MB, which leaves room for six sliders.

        Parameters
        ----------
        path : str or path
            The file to write.
        over : dict
            From each input that gets a control to a range ``(low, high)``, or to a list of choices.
        data : dict or one row of a DataFrame, optional
            The other inputs, each with a single value or distribution. Where it has a value for
            an input in `over`, as the result of `optimize` does, the page opens at that value.
        outputs : str or list of str, optional
            Up to six nodes to show. By default, those in the condition and the model's `outputs`.
        condition : str, optional
            A condition whose chance the page shows, as for `Result.probability`.
        title : str, optional
            The page's heading.
        """
        from symprop.design.explore import write_page

        write_page(self, path, over, data, outputs, condition, title)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `symprop.load` opens. It holds data alone, and no code.

        Parameters
        ----------
        path : str or path
            The file, by convention ending in ".symprop". If saving fails, a file that is there
            already stays whole.
        """
        from symprop.storage import save

        save(self, path)

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the graph. `Estimate.plot_graph` adds the flow of variance.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from symprop.report.graph_plot import plot_model

        return plot_model(self, ax)

    def _repr_html_(self) -> str | None:
        from symprop.report.notebook import model_html

        return model_html(self)

    def _repr_latex_(self) -> str | None:
        from symprop.report.notebook import model_latex

        return model_latex(self)

    def _require_known(self, names: Sequence[Any]) -> None:
        if unknown := [name for name in names if name not in self._graph]:
            raise SympropError(
                f"The model has no {listing(unknown)}. {suggestion(unknown[0], self._graph)}"
            )

    def _as_nodes(self) -> Mapping[str, Node]:
        return self._nodes

    def __repr__(self) -> str:
        shown = list(self._nodes.items())[:_MOST_LINES]
        lines = [node.equation(name)[:240] for name, node in shown]
        if len(self._nodes) > _MOST_LINES:
            lines.append(f"... and {len(self._nodes) - _MOST_LINES:,} more")
        if self.inputs:
            lines.append(f"inputs: {listing(self.inputs, _MOST_LINES)}")
        return "\n    ".join([f"{type(self).__name__}:", *map(printable, lines)])

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        state = {key: value for key, value in vars(self).items() if key != "_rebindings"}
        return terms_to_pickle_first(self._nodes), state

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        vars(self).update(state[1])


def _declared_units(part: Any) -> Mapping[str, Declared]:
    if isinstance(part, Model):
        return part._declared
    found = nx.get_node_attributes(part, "units") if isinstance(part, nx.DiGraph) else {}
    return {name: own for name, own in found.items() if isinstance(own, Declared)}

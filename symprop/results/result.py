"""Everything that one propagation found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.arrays import Array, Numbers, public
from symprop.core.terms import Constant, ShapeMismatch, Term, broadcast_rows, pickling_order
from symprop.errors import SympropError, SympropWarning, collected_warnings, reissue, suggestion
from symprop.joint.share_errors import with_shared_errors
from symprop.lazy import cached_property
from symprop.methods.base import Method
from symprop.methods.linear import Linear
from symprop.nodes.base import Declares, Node
from symprop.nodes.binding import missing_input
from symprop.nodes.complex_input import ComplexNode
from symprop.nodes.complex_parts import part_names
from symprop.nodes.values import ConstantNode, EstimateNode
from symprop.results import chances
from symprop.results.checks import check_specimens, propagate_checked
from symprop.results.complex_estimate import ComplexEstimate
from symprop.results.estimate import Estimate
from symprop.results.frames import frame_of
from symprop.units.unit import Unit

if TYPE_CHECKING:
    from symprop.model import Model

# Where a result rests on a chain of this many earlier ones, nothing is computed or checked until a
# figure is read. Each computation passes over the whole chain, so time would grow as its square.
DEFERRED_FROM = 8


class UnknownNode(SympropError, KeyError):
    """A name that a result lacks."""

    __str__ = SympropError.__str__  # KeyError would quote the message


class Result(Declares, Mapping[str, Estimate]):
    """What `Model.propagate` found: a mapping from each node's name to its `Estimate`.

    The outputs are computed at once, and any other node when it is first read. As a part of
    another `Model`, a result brings all its nodes, with their sources.

    Attributes
    ----------
    outputs : tuple of str
        The nodes that were asked for.

    Examples
    --------
    >>> from symprop import Model, Normal
    >>> result = Model("s = a + b; d = a - b", a=Normal(5, 0.4), b=Normal(2, 0.3)).propagate()
    >>> result
    s = 7.00(50)
    d = 3.00(50)
    >>> round(result.corr("s", "d"), 2)
    0.28
    """

    def __init__(
        self,
        terms: Mapping[str, Term],
        outputs: Sequence[str],
        method: Method,
        index: Any = None,
        lacking: Mapping[str, str] | None = None,
        units: Mapping[str, Unit] | None = None,
        model: Model | None = None,
        generation: int = 0,
        fits: Mapping[Node, Model] | None = None,
        solvers_of: Mapping[str, set[str]] | None = None,
    ) -> None:
        self._solvers_of = solvers_of or {}
        self._units, self._model, self._fits = units or {}, model, fits or {}
        self.outputs = tuple(outputs)
        self._bound_terms, self._method, self._index = terms, method, index
        self._generation = generation
        self._lacking = lacking or {}
        self._estimates: dict[str, Estimate] = {}
        self._blamed: set[str] = set()
        self._warnings: list[SympropWarning] = []  # for the report
        if generation < DEFERRED_FROM:
            self._method = self._compute(self.outputs)

    @cached_property
    def _terms(self) -> Mapping[str, Term]:
        """Every node's term, with the errors that they have in common made one."""
        is_deferred = self._generation >= DEFERRED_FROM
        return with_shared_errors(self._bound_terms) if is_deferred else self._bound_terms

    def _estimate_of(self, name: str, method: Method, is_deferred: bool) -> Estimate:
        return Estimate(
            name,
            self._bound_terms[name],
            self._bound_terms,
            method,
            self._index_of(name),
            _unit=self._units.get(name),
            _units=self._units,
            _model=self._model,
            _is_deferred=is_deferred,
            _generation=self._generation,
            _fits=self._fits,
            _solvers_of=self._solvers_of,
        )

    def _compute(self, names: Sequence[str]) -> Method:
        terms = {name: self._terms[name] for name in names}
        with collected_warnings() as cautions:
            method, found = propagate_checked(terms, self._method, self._terms, self._blamed)
        if cautions:
            known = {str(caution) for caution in self._warnings}
            self._warnings += [caution for caution in cautions if str(caution) not in known]
            reissue(cautions)
        for name, propagation in found.items():
            self._estimates[name] = self._estimate_of(name, method, is_deferred=False)
            self._estimates[name]._propagation = propagation
        return method

    def _index_of(self, name: str) -> Any:
        shape = self._bound_terms[name].shape
        labelled = self._index is not None and shape[-1:] == (len(self._index),)
        return self._index if labelled else None

    def __getitem__(self, name: str) -> Estimate:
        if name not in self._estimates:
            if name in self._lacking:
                raise UnknownNode(str(missing_input(name, self._lacking[name], [], [])))
            if self._is_complex(name):
                return ComplexEstimate(name, *(self[part] for part in part_names(name)))
            if name not in self._bound_terms:
                raise UnknownNode(f"{name!r} is no node of this model. {suggestion(name, self)}")
            if self._generation < DEFERRED_FROM:
                self._compute([name])
            else:
                self._estimates[name] = self._estimate_of(name, self._method, is_deferred=True)
        return self._estimates[name]

    if not TYPE_CHECKING:  # or else any name would pass the type checker

        def __getattr__(self, name: str) -> Any:
            hint = ""
            if not name.startswith("_") and hasattr(Estimate, name):
                hint = f" Pick a node first: result[{next(iter(self.outputs), 'y')!r}].{name}"
            raise AttributeError(f"A Result has no attribute {name!r}.{hint}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._terms)

    def __len__(self) -> int:
        return len(self._terms)

    def __contains__(self, name: object) -> bool:
        return name in self._terms or self._is_complex(name)

    def _is_complex(self, name: object) -> bool:
        is_whole = isinstance(name, str) and name not in self._bound_terms
        return is_whole and all(part in self._bound_terms for part in part_names(str(name)))

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def corr(self, a: str | Estimate, b: str | Estimate) -> Numbers:
        """Return the correlation of two quantities, row by row.

        Parameters
        ----------
        a, b : str or Estimate
            Nodes of this result, or estimates from anywhere.

        Returns
        -------
        float or ndarray
            NaN where either is exact.
        """
        return public(self._correlation(self._estimate(a), self._estimate(b)))

    def cov(self, a: str | Estimate, b: str | Estimate) -> Numbers:
        """Return the covariance of two quantities, row by row.

        Parameters
        ----------
        a, b : str or Estimate
            Nodes of this result, or estimates from anywhere.

        Returns
        -------
        float or ndarray
        """
        first, second = self._estimate(a), self._estimate(b)
        correlation = self._correlation(first, second)
        with np.errstate(all="ignore"):
            scale = np.multiply(first.std, second.std)
            return public(np.where(scale == 0, 0.0, correlation * scale))

    def _estimate(self, which: str | Estimate) -> Estimate:
        return which if isinstance(which, Estimate) else self[which]

    def _correlation(self, a: Estimate, b: Estimate) -> Array:
        joint = with_shared_errors({"a": a._term, "b": b._term}).values()
        x, y = (
            term / Constant(np.where((std > 0) & (std < np.inf), std, np.nan))
            for term, std in zip(joint, (a.std, b.std), strict=True)
        )
        try:
            broadcast_rows(x.shape, y.shape)
        except ShapeMismatch:
            raise SympropError(
                f"{a.name!r} has the shape {a.shape} and {b.name!r} has {b.shape}, which do not "
                "broadcast. Select matching rows first."
            ) from None
        chosen = b if a.method == "linear" else a
        method = Linear(chosen._method.engine) if chosen.method == "linear" else chosen._method
        return method.correlation(x, y)

    def probability(self, condition: str) -> Numbers:
        """Return the probability that a condition holds, for each row.

        A single inequality is answered by this result's method. Several comparisons are drawn
        together by Monte Carlo, so that they keep their dependence.

        Parameters
        ----------
        condition : str
            Comparisons of formulas of any nodes, joined by ``and``, ``or`` and ``not``. A number
            is in the unit of the node that it is compared with.

        Returns
        -------
        float or ndarray
            NaN in rows that have no result.

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> result = Model("s = a + b", a=Normal(0, 1), b=Normal(0, 1)).propagate()
        >>> round(result.probability("a > 0 and s > 0"), 3)
        0.375
        """
        return public(chances.probability(condition, self._term_of, self._units, self._method))

    def draws(self, samples: int, names: Sequence[str] | str | None = None) -> dict[str, Array]:
        """Return random draws, with their true dependence between names and between rows.

        They follow the distribution behind Monte Carlo's intervals, whatever this result's method,
        and repeat for the `seed` given to `propagate`.

        Parameters
        ----------
        samples : int
            The number of draws. All the arrays together may take 2 GB.
        names : str or sequence of str, optional
            The nodes to draw. By default, the outputs.

        Returns
        -------
        dict of str to ndarray
            The samples run along the first axis. A draw outside a formula's domain is NaN.

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> result = Model("y = gain*x", gain=Normal(2, 0.1)).propagate({"x": [1.0, 3.0]})
        >>> y = result.draws(1000)["y"]
        >>> y.shape, float((y[:, 1] / y[:, 0]).std().round(12))
        ((1000, 2), 0.0)
        """
        terms = {name: self._term_of(name) for name in self._chosen(names)}
        for name in terms:
            check_specimens(self._estimate_of(name, self._method, True)._operand)
        return chances.draws(terms, self._method, samples)

    def to_frame(
        self, names: Sequence[str] | str | None = None, *, level: float | None = None
    ) -> Any:
        """Return a table with one row for each row of the data, on the data's index.

        Parameters
        ----------
        names : str or sequence of str, optional
            The nodes to show. By default, the outputs.
        level : float, optional
            A coverage probability, such as 0.95, to add each node's interval and median. Without
            it, only a lopsided node has them, at 0.95.

        Returns
        -------
        pandas.DataFrame
            For a node ``y``: ``y``, ``y_std``, ``y_epistemic_std``, ``y_aleatoric_std`` and
            ``y_valid``. With `level`, then ``y_low``, ``y_high`` and ``y_median``.

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> result = Model("y = x + e", e=Normal(0, 1)).propagate({"x": [10.0, 20.0]})
        >>> result.to_frame(level=0.95)[["y", "y_std", "y_low", "y_high"]].round(2)
              y  y_std  y_low  y_high
        0  10.0    1.0   8.04   11.96
        1  20.0    1.0  18.04   21.96
        """
        return frame_of((self[name] for name in self._chosen(names)), self._index, level)

    def _chosen(self, names: Sequence[str] | str | None) -> list[str]:
        return [names] if isinstance(names, str) else list(names or self.outputs or self)

    def _term_of(self, name: str) -> Term:
        """Without computing anything. A name that is no real node gets the usual refusal."""
        return self._terms[name] if name in self._terms else self[name]._term

    def report(
        self,
        path: str | PathLike[str],
        *,
        level: float = 0.95,
        title: str | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        """Write one HTML page of the model, results, budgets and advice. It needs no network.

        Parameters
        ----------
        path : str or path
            The file to write.
        level : float, default 0.95
            The coverage probability of the intervals shown.
        title : str, optional
            The page's heading.
        details : dict, optional
            Lines for its head, such as ``{"Serial number": "A12"}``. They make the page a
            certificate to issue: it leads with U and k, and prints without plots and advice.
        """
        from symprop.report.page import write_report

        write_report(
            self, path, level, title=title, details=details, issued={} if details else None
        )

    def _repr_html_(self) -> str | None:
        from symprop.report.notebook import result_html

        return result_html(self)

    def __repr__(self) -> str:
        return "\n".join(repr(self[name]) for name in self.outputs or list(self)[:40])

    def _as_nodes(self) -> Mapping[str, Node]:
        nodes: dict[str, Node] = {}
        for name, term in self._bound_terms.items():
            index, unit = self._index_of(name), self._units.get(name)
            if isinstance(term, Constant):
                nodes[name] = ConstantNode(np.asarray(term.value), index, carried=True, unit=unit)
            else:
                nodes[name] = EstimateNode(
                    term,
                    index,
                    name not in self.outputs,
                    unit=unit,
                    generation=self._generation + 1,
                    fits=self._fits,
                )
        for name in [part.removesuffix(".real") for part in nodes]:
            if self._is_complex(name):
                nodes[name] = ComplexNode(name, *map(nodes.pop, part_names(name)))
        return nodes

    def __getstate__(self) -> tuple[list[Term], dict[str, Any]]:
        # An estimate lists every node when pickled, so they are made anew instead.
        state = {key: value for key, value in vars(self).items() if key != "_terms"}
        return pickling_order(self._bound_terms.values()), {**state, "_estimates": {}}

    def __setstate__(self, state: tuple[list[Term], dict[str, Any]]) -> None:
        vars(self).update(state[1])

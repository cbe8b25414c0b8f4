"""One quantity, with its uncertainty."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.arrays import Array, Numbers, Shape, as_floats, index_of, public, require_memory
from symprop.core.rewriting import substitute, transform
from symprop.core.source import ALEATORIC, EPISTEMIC, KINDS, Source
from symprop.core.terms import Term, pickling_order
from symprop.errors import (
    NonlinearityWarning,
    SympropError,
    printable,
    require_choice,
    suggestion,
    warn,
)
from symprop.lazy import cached_property
from symprop.methods.base import TOTAL, Method, Propagation
from symprop.methods.monte_carlo import MonteCarlo, Sampling, Simulation
from symprop.methods.sensitivity import sensitivity
from symprop.nodes.base import Defines, Node
from symprop.nodes.values import EstimateNode
from symprop.results import budgeting, validation
from symprop.results.advice import Advice, advise, scale_factors, scaling_rule
from symprop.results.budget import Budget
from symprop.results.checks import check_specimens, propagate_checked
from symprop.results.coverage import Coverage, coverage
from symprop.results.rows import Selection, Summation
from symprop.results.text import formatted
from symprop.units.unit import NO_UNIT, Unit, parse_unit, split_quantity

if TYPE_CHECKING:
    from symprop.model import Model


@dataclass(eq=False, repr=False)
class Estimate(Defines):
    """A quantity from `Model.propagate`. Figures are floats for a scalar, and otherwise arrays."""

    name: str
    _root: Term
    # Every node of the model that it came from.
    _terms: Mapping[str, Term]
    _method: Method
    _index: Any = None
    # The selections, sums and conversions that lead from the node's rows to this estimate.
    _steps: tuple[Callable[[Term], Term], ...] = field(default=())
    _unit: Unit | None = None
    _units: Mapping[str, Unit] = field(default_factory=dict)
    _model: Model | None = None

    __array_ufunc__ = None

    @cached_property
    def _term(self) -> Term:
        return self._with_replaced({})

    @cached_property
    def _propagation(self) -> Propagation:
        return self._method.propagate(self._term)

    def _with_replaced(self, replacements: dict[Term, Term]) -> Term:
        term = substitute([self._root], replacements)[self._root] if replacements else self._root
        for step in self._steps:
            term = step(term)
        return term

    @property
    def shape(self) -> Shape:
        return self._term.shape

    @property
    def unit(self) -> str | None:
        """The unit of all its figures: "" for a pure number, and None if the model has no units."""
        return self._unit.text if self._unit else None

    def to(self, unit: Any) -> Estimate:
        """The same quantity in another unit."""
        if self._unit is None:
            raise SympropError(
                f"{self.name!r} has no unit to convert from. Declare one with Model.with_units."
            )
        target = parse_unit(unit, repr(self.name))
        target = target.difference if self._unit.is_difference else target
        step = self._unit.to(target, repr(self.name))
        return replace(self, _steps=(*self._steps, step), _unit=target)

    @property
    def method(self) -> str:
        return self._propagation.method

    @property
    def value(self) -> Numbers:
        """The formula at the inputs' values at first order, and otherwise the mean."""
        return public(self._propagation.value)

    @property
    def nominal(self) -> Numbers:
        """The formula at the inputs' values."""
        return public(self._propagation.nominal)

    @property
    def std(self) -> Numbers:
        """The standard uncertainty."""
        return public(self._propagation.std(TOTAL))

    @property
    def var(self) -> Numbers:
        return public(self._propagation.variance(TOTAL))

    @property
    def epistemic_var(self) -> Numbers:
        """The variance that more knowledge would remove."""
        return public(self._propagation.variance(EPISTEMIC))

    @property
    def aleatoric_var(self) -> Numbers:
        """The variance from scatter, which stays."""
        return public(self._propagation.variance(ALEATORIC))

    @property
    def dof(self) -> Numbers:
        """Effective degrees of freedom, by Welch–Satterthwaite and not truncated."""
        return public(self._where_valid(self._propagation.dof(TOTAL)))

    @property
    def valid(self) -> Numbers:
        """False in rows that have no result."""
        invalid = self._propagation.invalid
        return public(np.broadcast_to(True, self.shape) if invalid is None else ~invalid)

    def _where_valid(self, figures: Array) -> Array:
        invalid = self._propagation.invalid
        if invalid is None:
            return np.broadcast_to(figures, np.broadcast_shapes(np.shape(figures), self.shape))
        return np.where(invalid, np.nan, figures)

    def interval(
        self,
        level: float = 0.95,
        *,
        kind: str = TOTAL,
        side: str = "two-sided",
        shortest: bool = False,
    ) -> tuple[Numbers, Numbers]:
        """(low, high): the prediction interval, or with kind="epistemic" the confidence interval.

        side="lower" gives (low, inf), and side="upper" gives (-inf, high).
        """
        require_level(level)
        require_choice("kind", kind, (TOTAL, *KINDS))
        require_choice("side", side, ("two-sided", "lower", "upper"))
        if side == "two-sided":
            low, high = self._propagation.interval(level, kind, shortest)
        else:
            probability = np.asarray(1 - level if side == "lower" else level)
            limit = self._propagation.quantile(probability, kind)
            endless = self._where_valid(np.asarray(np.inf))
            low, high = (limit, endless) if side == "lower" else (-endless, limit)
        return public(low), public(high)

    def quantile(self, q: Any) -> Numbers:
        """For several probabilities, the first axis runs over them."""
        probabilities = as_floats(q, "The probability q")
        if not ((probabilities > 0) & (probabilities < 1)).all():
            raise SympropError(f"q={q!r:.60} must lie strictly between 0 and 1, such as 0.95.")
        spread_out = probabilities.reshape(probabilities.shape + (1,) * len(self.shape))
        return public(self._propagation.quantile(spread_out, TOTAL))

    def probability(self, above: Any = None, below: Any = None) -> Numbers:
        """That the quantity is above one limit, below one, or between two."""
        if above is None and below is None:
            raise SympropError("probability needs a limit. Give above=, below= or both.")
        low = self._per_row(-np.inf if above is None else above, "above")
        high = self._per_row(np.inf if below is None else below, "below")
        if (low > high).any():
            raise SympropError(
                f"above={above!r:.40} exceeds below={below!r:.40}, and nothing lies between them. "
                "For both tails, add two calls."
            )
        return public(self._propagation.probability(low, high))

    def _per_row(self, values: Any, what: str) -> Array:
        values, unit = split_quantity(values)
        array, index = as_floats(values, what), index_of(values)
        if unit:
            array = unit.to(self._unit or NO_UNIT, what)(array)
        if not (index is None or self._index is None or index.equals(self._index)):
            raise SympropError(
                f"The pandas indexes of {what} and of {self.name!r} differ. Align them with "
                "reindex, or pass .to_numpy() to pair the rows by position."
            )
        try:
            np.broadcast_shapes(array.shape, self.shape)
        except ValueError:
            raise SympropError(
                f"{what} has the shape {array.shape}, and {self.name!r} has {self.shape}. "
                "Give one number, or one for each row."
            ) from None
        return array

    def sensitivity(self, name: str) -> Numbers:
        """The derivative by any upstream node, at the inputs' values."""
        slope = sensitivity(self._with_replaced, self._node(name), self._method.engine)
        return public(self._where_valid(slope) if slope.shape == self.shape else slope)

    def _node(self, name: Any) -> Term:
        if not isinstance(name, str) or name not in self._terms:
            raise SympropError(
                f"{name!r} is no node of this model. {suggestion(name, self._terms)}"
            )
        return self._terms[name]

    def __getitem__(self, key: Any) -> Estimate:
        """Rows by position, as in NumPy. They keep the errors that they share with the others."""
        if index_of(key) is not None and np.asarray(key).dtype == np.bool_:
            self._per_row(key, "the mask")
        selection = Selection.of(self.name, self.shape, key)
        labelled = self._index is not None and len(self.shape) == selection.rows.ndim == 1
        label = key if isinstance(key, numbers.Integral) else "..."
        return replace(
            self,
            name=f"{self.name}[{label}]",
            _index=self._index[selection.rows] if labelled else None,
            _steps=(*self._steps, selection),
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name!r} is a scalar, and has no rows.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Estimate]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def mean(self, axis: Any = None) -> Estimate:
        """The mean of the rows. Errors that rows share do not average out."""
        return self._summed("mean", axis)

    def sum(self, axis: Any = None) -> Estimate:
        return self._summed("sum", axis)

    def _summed(self, how: str, axis: Any) -> Estimate:
        step = Summation.of(self.name, self.shape, axis, mean=how == "mean")
        if how == "sum" and self._unit and self._unit.offset:
            raise SympropError(
                f"A sum of {self.name!r} in {self._unit} would count the scale's zero point many "
                "times. Use .mean(), or convert with .to('K') first."
            )
        check_specimens(self._term)
        name = f"{how}({self.name})"
        return replace(self, name=name, _index=None, _steps=(*self._steps, step))._checked()

    def _checked(self) -> Estimate:
        """For a new estimate that the checks of its parent do not cover."""
        self._method, found = propagate_checked({self.name: self._term}, self._method)
        self._propagation = found[self.name]
        return self

    def cov(self) -> Numbers:
        """The covariance between rows, with the estimate's shape twice over."""
        require_memory(
            math.prod(self.shape) ** 2,
            f"The covariance of all {math.prod(self.shape):,} rows of {self.name!r}",
            "Select rows first, as in x[:1000].cov(), or use .mean() or .sum(), which keep "
            "shared errors without it.",
        )
        check_specimens(self._term)
        return public(self._propagation.row_covariance().reshape(self.shape * 2))

    def budget(self, by: str | Mapping[str, Any] | Sequence[str] = "source") -> Budget:
        """Who contributes what: by "source", by "kind", by {group: sources}, or by [nodes]."""
        propagation = self._propagation
        if not np.any(self.valid):
            raise SympropError(f"{self.name!r} has no valid row, so it has no budget.")
        unchecked = replace(self._method, check=False, fallback=None)
        if isinstance(by, list | tuple):
            lines = budgeting.by_nodes(
                propagation,
                {name: self._node(name) for name in by},
                self._root,
                lambda replacements: unchecked.propagate(self._with_replaced(replacements)),
            )
        else:
            lines = budgeting.of_sources(propagation, by)
        notes = list(dict.fromkeys(source.note for source in propagation.sources if source.note))
        totals = budgeting.kind_totals(propagation)
        whole = math.hypot(*totals.values())
        if any(part.contribution < -whole for line in lines for part in (line, *line.members)):
            notes.append("Shares beyond 100% belong to correlated terms that largely cancel.")
        return Budget(self._budget_title(), lines, totals, [*notes, *self._caveats()])

    def _caveats(self) -> list[str]:
        """For tables of variances, which may be read long after the warning."""
        is_drawn = isinstance(self._propagation, Simulation)
        unsettled = is_drawn and self._propagation.doubt()
        return ["The variance does not settle, so these figures are unreliable."] * bool(unsettled)

    def what_if(self, factors: Mapping[str, float]) -> Estimate:
        """The estimate with these sources' standard deviations scaled, as in {"T": 0.5}."""
        return self._scaled(scale_factors(factors, self._propagation.sources))._checked()

    def _scaled(self, factors: Mapping[Source, float]) -> Estimate:
        new = transform([self._root, *self._terms.values()], scaling_rule(factors))
        terms = {name: new[term] for name, term in self._terms.items()}
        return replace(self, _root=new[self._root], _terms=terms)

    def advice(self) -> Advice:
        """What would narrow the result, by how much, and the floor that scatter sets."""
        # With the same draws, sampling error cancels from the comparison.
        samples = getattr(self._propagation, "samples", None)
        method = replace(self._method, samples=samples, check=False, fallback=None)
        advice = advise(
            self._title,
            self._propagation,
            lambda scales: method.propagate(self._scaled(scales)._term),
        )
        return replace(advice, notes=[*advice.notes, *self._caveats()])

    @property
    def sampling(self) -> Sampling | None:
        """For Monte Carlo: its draws, its own errors, and the share outside the domain."""
        propagation = self._propagation
        return propagation.sampling() if isinstance(propagation, Simulation) else None

    def _simulation(self, strictness: float = 1.0) -> Simulation:
        own = self._method
        if isinstance(self._propagation, Simulation) and (own.samples or strictness >= 1):
            return self._propagation
        settings = MonteCarlo(own.engine, samples=own.samples, seed=own.seed, strictness=strictness)
        return settings.propagate(self._term)

    def validate(self, level: float = 0.95, digits: int = 2) -> validation.Validation:
        """First order against Monte Carlo (JCGM 101 clause 8), to `digits` of the uncertainty."""
        require_level(level)
        if digits not in (1, 2, 3):
            raise SympropError(f"digits={digits!r} must be 1, 2 or 3.")
        # Clause 8.2 asks for a fifth of the tolerance.
        simulation = self._simulation(strictness=0.2 * 10.0 ** (2 - digits))
        return validation.validate(self._title, simulation, level, digits)

    def sobol(self) -> validation.Sobol:
        """First-order and total Sobol indices by source, from Monte Carlo."""
        simulation = self._simulation()
        is_news = self._method.check and simulation is not self._propagation
        if is_news and (doubt := simulation.doubt()):
            warn(NonlinearityWarning, f"{self.name!r} {doubt.finding} So are its Sobol indices.")
        return validation.sobol(self.name, simulation)

    def coverage(self, observed: Any) -> Coverage:
        """How often the intervals hold these observations, at several levels."""
        return coverage(self, self._per_row(observed, "observed"))

    @property
    def _title(self) -> str:
        return f"{self.name} in {self.unit}" if self.unit else self.name

    def _budget_title(self) -> str:
        if self.shape:
            rows = np.count_nonzero(self.valid)
            return f"Budget of {self._title}, averaged over {rows:,} rows"
        dof = f", {self.dof:.3g} degrees of freedom" if self.dof < 1000 else ""
        dof += {"linear": "", "quadratic": ", to second order"}.get(self.method, ", by Monte Carlo")
        return f"Budget of {self.name} = {self:±}{dof}"

    def plot(self, x: Any, observed: Any = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """The curve against a node or an array, with its epistemic and total bands and the data."""
        from symprop.report.curves import plot_curve

        return plot_curve(self, x, observed, level, ax)

    def plot_shares(self, x: Any, *, ax: Any = None) -> Any:
        """Each source's share of the variance, along a swept input."""
        from symprop.report.curves import plot_shares

        return plot_shares(self, x, ax)

    def plot_histogram(self, *, ax: Any = None) -> Any:
        """Monte Carlo's distribution against first order's."""
        from symprop.report.histogram import plot_histogram

        return plot_histogram(self, ax)

    def plot_graph(self, *, ax: Any = None) -> Any:
        """Where the variance enters the graph, and how it flows to this estimate."""
        from symprop.report.graph_plot import plot_flow

        return plot_flow(self, ax)

    def _repr_html_(self) -> str | None:
        from symprop.report.notebook import estimate_html

        return estimate_html(self)

    def __format__(self, spec: str) -> str:
        """By default 9.960(96). "±" or "+-" gives 9.960 ± 0.096, and ".1" gives 10.0(1)."""
        return formatted(self.value, self.std, self.unit, spec)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"{printable(self.name)} = {self}"

    def _as_node(self) -> Node:
        return EstimateNode(self._term, self._index, alone=True, unit=self._unit)

    def __getstate__(self) -> tuple[list[Term], dict[str, Any]]:
        state = {key: value for key, value in vars(self).items() if key != "_propagation"}
        return pickling_order([*self._terms.values(), self._root, self._term]), state

    def __setstate__(self, state: tuple[list[Term], dict[str, Any]]) -> None:
        vars(self).update(state[1])


def require_level(level: Any) -> None:
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise SympropError(
            f"level={level!r} must lie strictly between 0 and 1. For 95%, give 0.95."
        )

"""The figures of one quantity: its value, its uncertainty and its distribution."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.arrays import (
    Array,
    Numbers,
    Shape,
    as_floats,
    as_rows,
    index_of,
    public,
    require_same_index,
)
from symprop.core.evaluation import scalar_value
from symprop.core.formula.formula import ATOM
from symprop.core.noise import Draw
from symprop.core.prepared import prepare
from symprop.core.rewriting import substitute
from symprop.core.source import ALEATORIC, EPISTEMIC, KINDS
from symprop.core.terms import ShapeMismatch, Term, broadcast_rows, pickling_order
from symprop.errors import NonlinearityWarning, SympropError, printable, require_choice, warn
from symprop.joint.share_errors import with_shared_errors
from symprop.lazy import cached_property
from symprop.methods.adaptive import Adaptive, Mended
from symprop.methods.base import TOTAL, Method, Propagation
from symprop.methods.lopsided import floor_of
from symprop.nodes.base import Defines, Node
from symprop.nodes.values import EstimateNode
from symprop.results.checks import check_shape, propagate_checked
from symprop.results.text import formatted
from symprop.units.spelling import defer_to_estimates
from symprop.units.unit import NO_UNIT, Unit, split_quantity

if TYPE_CHECKING:
    from symprop.model import Model


_FOUND = "_propagation", "_term", "_lopsided_ends"


@dataclass(eq=False, repr=False)
class Figures(Defines):
    """The base of `Estimate`: a term, the method that propagates it, and the figures found."""

    name: str
    _root: Term
    # Every node of the model that it came from.
    _terms: Mapping[str, Term]
    _method: Method
    _index: Any = None
    # The selections, sums and conversions that lead from the node's rows to this estimate.
    _steps: tuple[Callable[[Term], Term], ...] = ()
    _unit: Unit | None = None
    _units: Mapping[str, Unit] = field(default_factory=dict)
    _model: Model | None = None
    # Whatever must look at its whole history waits until a figure is read: the search for shared
    # errors, and the checks. Otherwise each step of a long calculation would repeat that work.
    _is_deferred: bool = False
    # The longest chain of estimates, each made from the last, that leads to it.
    _generation: int = 0
    # How tightly its name binds, where that is an expression such as "a + b".
    _binding: int = ATOM
    # Each fitted node that it may depend on, and a model that holds it, for `next_experiments`.
    _fits: Mapping[Node, Model] = field(default_factory=dict)
    # For each node that changes within a rate, a solve or an integral, the names of those.
    _solvers_of: Mapping[str, set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        defer_to_estimates()

    @cached_property
    def _operand(self) -> Term:
        """The term that further calculations build on."""
        return self._after_steps(self._root)

    @cached_property
    def _term(self) -> Term:
        """The term that the method propagates."""
        return self._settled(self._operand)

    @cached_property
    def _propagation(self) -> Propagation:
        if not self._is_deferred:
            return self._method.propagate(self._term)
        self._method, found = propagate_checked({self.name: self._term}, self._method, {})
        return found[self.name]

    def _after_steps(self, term: Term) -> Term:
        for step in self._steps:
            term = step(term)
        return term

    def _settled(self, term: Term) -> Term:
        # A prepared term meets each source once, so only fitted models can have errors in common.
        found = prepare(term) if self._is_deferred else None
        is_plain = found and all(type(e.draw) is Draw and not e.source.role for e in found.noises)
        if is_plain or not self._is_deferred:
            return term
        return with_shared_errors({self.name: term})[self.name]

    def _with_replaced(self, replacements: dict[Term, Term]) -> Term:
        return self._settled(self._after_steps(substitute([self._root], replacements)[self._root]))

    @property
    def shape(self) -> Shape:
        """The shape of its figures: () for a scalar, and (n,) for n rows."""
        return self._operand.shape

    @property
    def unit(self) -> str | None:
        """The unit of all its figures: "" for a pure number, and None if the model has no units."""
        return self._unit.text if self._unit else None

    @property
    def method(self) -> str:
        """What gave its variance: "linear", "quadratic", or "montecarlo" if any row was drawn."""
        return self._propagation.method

    @property
    def value(self) -> Numbers:
        """The formula's value. For "quadratic", "montecarlo" and a sum that bends, the mean."""
        waits = self._is_deferred and isinstance(self._method, Adaptive)
        value = scalar_value(self._operand) if waits else None  # which no check can change
        return public(self._propagation.value if value is None else value)

    @property
    def nominal(self) -> Numbers:
        """The formula at the inputs' values, whatever the method."""
        return public(self._propagation.nominal)

    @property
    def std(self) -> Numbers:
        """The standard uncertainty."""
        return public(self._with_variance().std(TOTAL))

    @property
    def var(self) -> Numbers:
        """The variance, which is `epistemic_var` plus `aleatoric_var`."""
        return public(self._with_variance().variance(TOTAL))

    @property
    def epistemic_var(self) -> Numbers:
        """The variance that more knowledge would remove."""
        return public(self._with_variance().variance(EPISTEMIC))

    @property
    def aleatoric_var(self) -> Numbers:
        """The variance from scatter, which stays however much is known."""
        return public(self._with_variance().variance(ALEATORIC))

    def _with_variance(self) -> Propagation:
        """For a reader of the variance. The default method has kept its doubt until now."""
        found = self._propagation
        if isinstance(found, Mended) and (doubt := found.unsettled()):
            message = f"{self.name!r} {doubt.finding} {doubt.advice}"
            warn(NonlinearityWarning, message, names=(self.name,))
        return found

    @property
    def _std(self) -> Numbers:
        """For showing beside the interval, where it needs no warning."""
        return public(self._propagation.std(TOTAL))

    @cached_property
    def _lopsided_ends(self) -> Array | None:
        """The 95% interval, with NaN in the rows that ± describes. None if it describes all."""
        found = self._propagation
        if not found.may_be_lopsided:
            return None
        low, high = map(self._in_range, found.interval(0.95, TOTAL, False))
        with np.errstate(invalid="ignore"):
            # Each end is then a quarter of a standard deviation from its symmetric place.
            is_off = abs((high - found.value) - (found.value - low)) > (high - low) / 8
            is_off |= np.isinf(high - low) & np.isfinite(found.std(TOTAL))
            is_off |= (found.std(TOTAL) > high - low) & (high > low)  # rare, far draws
        return np.where(is_off, [low, high], np.nan) if is_off.any() else None

    @property
    def dof(self) -> Numbers:
        """The effective degrees of freedom, by Welch–Satterthwaite and not truncated."""
        return public(self._where_valid(self._propagation.dof(TOTAL)))

    @property
    def valid(self) -> Numbers:
        """Whether each row has a result. Where it is False, the other figures are NaN."""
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
        """Return the interval that holds the quantity with probability `level`.

        Parameters
        ----------
        level : float, default 0.95
            The coverage probability, strictly between 0 and 1.
        kind : {"total", "epistemic", "aleatoric"}, default "total"
            Which sources count. "total" gives a prediction interval, and "epistemic" a
            confidence interval.
        side : {"two-sided", "lower", "upper"}, default "two-sided"
            "lower" gives (low, inf), and "upper" gives (-inf, high).
        shortest : bool, default False
            Give the shortest such interval, and not the one with equal tails. They differ only
            where the distribution is lopsided.

        Returns
        -------
        low, high : float or ndarray

        Examples
        --------
        >>> from symprop import uncertain
        >>> [round(end, 2) for end in uncertain(10, 0.5).interval(0.95)]
        [9.02, 10.98]
        """
        require_level(level)
        require_choice("kind", kind, (TOTAL, *KINDS))
        require_choice("side", side, ("two-sided", "lower", "upper"))
        check_shape(self.name, self._propagation, self._method, kind)
        if side == "two-sided":
            low, high = self._propagation.interval(level, kind, shortest)
        else:
            probability = np.asarray(1 - level if side == "lower" else level)
            limit = self._propagation.quantile(probability, kind)
            endless = self._where_valid(np.asarray(np.inf))
            low, high = (limit, endless) if side == "lower" else (-endless, limit)
        low, high = self._in_range(low), self._in_range(high)
        return public(low), public(high)

    def quantile(self, q: Any) -> Numbers:
        """Return the value below which the quantity lies with probability `q`.

        Parameters
        ----------
        q : float or array_like
            One or more probabilities, strictly between 0 and 1.

        Returns
        -------
        float or ndarray
            The shape of `q`, followed by the estimate's own.

        Examples
        --------
        >>> from symprop import uncertain
        >>> uncertain(10, 0.5).quantile([0.5, 0.95]).round(2).tolist()
        [10.0, 10.82]
        """
        probabilities = as_floats(q, "The probability q")
        if not ((probabilities > 0) & (probabilities < 1)).all():
            raise SympropError(f"q={q!r:.60} must lie strictly between 0 and 1, such as 0.95.")
        spread_out = probabilities.reshape(probabilities.shape + (1,) * len(self.shape))
        check_shape(self.name, self._propagation, self._method)
        return public(self._in_range(self._propagation.quantile(spread_out, TOTAL)))

    def _in_range(self, quantiles: Array) -> Array:
        return quantiles if floor_of(self._term) else np.maximum(quantiles, 0)

    def probability(self, above: Any = None, below: Any = None) -> Numbers:
        """Return the probability that the quantity is above one limit, below one, or between two.

        Parameters
        ----------
        above, below : float, array_like or pint.Quantity, optional
            The limits: one for all rows, or one for each. At least one must be given.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from symprop import uncertain
        >>> round(uncertain(10, 0.5).probability(above=9.5), 3)
        0.841
        """
        if above is None and below is None:
            raise SympropError("probability needs a limit. Give above=, below= or both.")
        low = self._per_row(-np.inf if above is None else above, "above")
        high = self._per_row(np.inf if below is None else below, "below")
        if (low > high).any():
            raise SympropError(
                f"above={above!r:.40} exceeds below={below!r:.40}, and nothing lies between them. "
                "For both tails, add two calls."
            )
        check_shape(self.name, self._propagation, self._method)
        if not floor_of(self._term):  # what the method puts below zero lies at zero
            low, high = np.where(low < 0, -np.inf, low), np.where(high > 0, high, -np.inf)
            high = np.maximum(low, high)
        return public(self._propagation.probability(low, high))

    def _per_row(self, values: Any, what: str) -> Array:
        """Return numbers that go with its rows, in its unit."""
        values, unit = split_quantity(as_rows(values, self.shape, what))
        array = as_floats(values, what)
        if unit:
            array = unit.to(self._unit or NO_UNIT, what)(array)
        require_same_index(index_of(values), self._index, f"{what} and of {self.name!r}")
        try:
            broadcast_rows(array.shape, self.shape)
        except ShapeMismatch:
            raise SympropError(
                f"{what} has the shape {array.shape}, and {self.name!r} has {self.shape}. "
                "Give one number, or one for each row."
            ) from None
        return array

    def __format__(self, spec: str) -> str:
        """By default 9.960(96). "±" or "+-" gives 9.960 ± 0.096, and ".1" gives 10.0(1).

        A lopsided result has its 95% interval instead.
        """
        return formatted(self.value, self._std, self.unit, spec, self._lopsided_ends)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        shown = str(self)
        return shown if shown == self.name else f"{printable(self.name)} = {shown}"

    def _as_node(self) -> Node:
        generation = self._generation + 1
        return EstimateNode(
            self._operand,
            self._index,
            alone=True,
            unit=self._unit,
            generation=generation,
            fits=self._fits,
        )

    def __getstate__(self) -> tuple[list[Term], dict[str, Any]]:
        state = {k: v for k, v in vars(self).items() if k not in _FOUND}
        return pickling_order([*self._terms.values(), self._root, self._operand]), state

    def __setstate__(self, state: tuple[list[Term], dict[str, Any]]) -> None:
        vars(self).update(state[1])


def require_level(level: Any) -> None:
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise SympropError(
            f"level={level!r} must lie strictly between 0 and 1. For 95%, give 0.95."
        )

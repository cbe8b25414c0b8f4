"""One quantity in every row of a Dask frame."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas
from dask.base import tokenize

from symprop.arrays import is_from
from symprop.core.chain_rule import derivatives
from symprop.core.terms import RowSum, Term, zeros
from symprop.distributed.budgets import Average
from symprop.distributed.curvature import (
    CURVED_ROWS,
    shared_curvature,
    shift_of,
    stays_linear,
    with_own_variance,
)
from symprop.distributed.job import Partitions
from symprop.distributed.sums import Ledger
from symprop.distributed.tallies import Summand
from symprop.errors import (
    NonlinearityWarning,
    SympropError,
    collected_warnings,
    printable,
    reissue,
    warn,
)
from symprop.methods.adaptive import Adaptive
from symprop.methods.linearity.locate import doubt_of_curvature
from symprop.methods.linearity.verdict import WARNING, first_failure
from symprop.methods.variables import entries_of
from symprop.nodes.base import Defines
from symprop.results.budget import Budget
from symprop.results.estimate import Estimate
from symprop.results.result import Result

IN_MEMORY = "Take .mean() or .sum() first, or propagate some rows in memory: frame.head(1000)."


class _Column(str):
    """The name under which a Dask series joins the frame."""


def _figure(name: str) -> Any:
    return property(lambda self: self._series(name), doc=f"`Estimate.{name}`, as a Dask series.")


def _refused(name: str) -> Callable[..., NoReturn]:
    def refuse(self: LazyEstimate, *args: Any, **settings: Any) -> NoReturn:
        raise SympropError(f"{self.name!r} is lazy, and {name} needs its rows at once. {IN_MEMORY}")

    return refuse


@dataclass(frozen=True, eq=False, repr=False)
class LazyEstimate(Defines):
    """One quantity in every row of a Dask frame.

    Its figures are those of an `Estimate`, as Dask series that each run the model when they are
    computed. `mean`, `sum` and `budget` read all rows at once. What needs the rows in memory,
    such as `cov`, is refused.

    Attributes
    ----------
    name : str
    value, nominal, std, var, epistemic_var, aleatoric_var, dof, valid : dask.dataframe.Series
    """

    name: str
    _summand: Summand
    _partitions: Partitions
    _ledger: Ledger
    # The mask that selects its rows, if any, by the name of its column.
    _columns: dict[str, Any] = field(default_factory=dict)
    # The unit to convert to, if any.
    _unit: str | None = None

    value, nominal, std, var = map(_figure, ("value", "nominal", "std", "var"))
    epistemic_var, aleatoric_var = map(_figure, ("epistemic_var", "aleatoric_var"))
    dof, valid = map(_figure, ("dof", "valid"))
    cov, coverage, what_if, advice = map(_refused, ("cov", "coverage", "what_if", "advice"))
    certificate, tolerances = _refused("certificate"), _refused("tolerances")
    next_experiments, conformity = _refused("next_experiments"), _refused("conformity")
    validate, sobol, __iter__ = map(_refused, ("validate", "sobol", "a loop"))
    probability_best, sampling = _refused("probability_best"), property(_refused("sampling"))

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refused("arithmetic")
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __neg__ = __abs__ = _refused("arithmetic")
    __array_ufunc__, cumsum = _refused("arithmetic"), _refused("cumsum")

    def _as_node(self) -> NoReturn:
        raise SympropError(
            f"{self.name!r} is lazy, so it cannot be a node. Compose the models first and "
            "propagate once, or use its .mean() or .sum()."
        )

    @property
    def method(self) -> str:
        """The method that was asked for, or "auto" where each partition makes its own choice."""
        settings = self._partitions.job.settings
        return str(settings["method"] or ("auto" if settings["check"] else "linear"))

    @property
    def unit(self) -> str | None:
        """The unit of all its figures, or None if the model has no units."""
        return self._empty.unit

    def to(self, unit: Any) -> LazyEstimate:
        """Return the same quantity in another unit, still lazy.

        Parameters
        ----------
        unit : str or pint.Unit
            A unit of the same dimension.
        """
        return replace(self, _unit=self._empty.to(unit).unit)

    def interval(self, level: float = 0.95, **settings: Any) -> tuple[Any, Any]:
        """Return the low and the high end of each row's interval, as two Dask series.

        Parameters
        ----------
        level : float, default 0.95
            The coverage probability.
        **settings
            `kind`, `side` and `shortest`, as in `Estimate.interval`.
        """
        ends = self._table("interval", ("low", "high"), {"level": level, **settings})
        return ends["low"], ends["high"]

    def quantile(self, q: float) -> Any:
        """Return the value below which each row lies with probability `q`, as a Dask series.

        Parameters
        ----------
        q : float
            One probability, strictly between 0 and 1.
        """
        if np.ndim(q):
            raise SympropError(f"q={q!r:.60} must be one probability, since {self.name!r} is lazy.")
        return self._series("quantile", {"q": q})

    def probability(self, above: Any = None, below: Any = None) -> Any:
        """Return each row's probability of lying beyond one limit or between two, as a series.

        Parameters
        ----------
        above, below : float or dask.dataframe.Series, optional
            The limits. A series must come from the frame that was propagated.
        """
        return self._series("probability", {"above": above, "below": below})

    def sensitivity(self, name: str) -> Any:
        """Return each row's derivative by an upstream node, as a Dask series.

        Parameters
        ----------
        name : str
            Any node that it was computed from.
        """
        return self._series("sensitivity", {"name": name})

    def _series(self, figure: str, arguments: dict[str, Any] | None = None) -> Any:
        return self._table(figure, (self.name,), arguments)[self.name]

    def _table(self, figure: str, labels: Sequence[str], arguments: dict[str, Any] | None) -> Any:
        columns, arguments = dict(self._columns), arguments and dict(arguments)
        for key, value in (arguments or {}).items():
            if arguments and is_from(value, "dask.dataframe", "Series"):
                arguments[key] = self._join(value, columns)
            elif np.ndim(value):
                raise SympropError(
                    f"{key} has {len(value):,} values, but {self.name!r} is lazy. Give one "
                    "number, or a column of the Dask frame."
                )
        question = partial(_figures, self._summand, self._unit, figure, labels, arguments)
        return self._partitions.with_columns(columns).mapped(question, ())

    def _join(self, series: Any, columns: dict[str, Any]) -> _Column:
        if series.npartitions != self._partitions.frame.npartitions:
            raise SympropError(
                f"The series {series.name!r} is partitioned differently from {self.name!r}. "
                "Derive it from the frame that was propagated."
            )
        columns[name := f"symprop {tokenize(series)}"] = series
        return _Column(name)

    def __getitem__(self, mask: Any) -> LazyEstimate:
        """The rows where a Dask series of booleans is true, as in x[x.valid]."""
        if not (is_from(mask, "dask.dataframe", "Series") and mask.dtype.kind == "b"):
            raise SympropError(
                f"{self.name!r} is lazy, and its rows have no positions. Select them with a Dask "
                "series of booleans, as in x[x.valid] or x[frame['site'] == 'A']."
            )
        if self._columns:
            raise SympropError(f"{self.name!r} is a selection already. Join the masks with &.")
        columns: dict[str, Any] = {}
        summand = Summand(self._summand.node, str(self._join(mask, columns)))
        return replace(self, name=f"{self.name}[...]", _summand=summand, _columns=columns)

    def mean(self, axis: Any = None) -> Estimate:
        """Read all rows, and return their mean as an ordinary `Estimate`.

        Errors that rows share do not average out. Nor does curvature, which the default method
        adds where it matters.

        Parameters
        ----------
        axis : {None, 0}
            There is only the one axis.
        """
        return self._summed("mean", axis)

    def sum(self, axis: Any = None) -> Estimate:
        """Read all rows, and return their sum as an ordinary `Estimate`.

        Parameters
        ----------
        axis : {None, 0}
            There is only the one axis.
        """
        return self._summed("sum", axis)

    def _summed(self, how: str, axis: Any) -> Estimate:
        if axis not in (None, 0, -1):
            raise SympropError(f"{self.name!r} has no axis {axis!r}. Omit it to use all rows.")
        if self.method == "montecarlo":
            raise SympropError(
                f"The {how} of {self.name!r} needs joint draws of all rows, which a Dask frame "
                "cannot give. Take it at first order, or propagate the rows in memory.",
                methods=["linear"],
            )
        empty = self._empty
        if how == "sum" and (unit := empty._unit) and unit.offset:
            empty.sum()  # refuses, before any row is read
        with collected_warnings() as cautions:
            term, rows, sample = self._ledger.sum(self._summand, self._columns)
        of_rows = [own for own in cautions if isinstance(own, NonlinearityWarning)]
        reissue([own for own in cautions if own not in of_rows])
        if how == "mean" and not rows:
            raise SympropError(f"{self.name!r} has no rows to average. Select at least one.")
        # A unit's offset applies to each row, so it is the mean that is converted.
        term = term / max(rows, 1)
        for conversion in empty._steps:
            term = conversion(term)
        name, term = f"{how}({self.name})", term if how == "mean" else term * rows

        def estimate(term: Term) -> Estimate:
            own = replace(empty, name=name, _root=term, _terms={name: term}, _index=None, _steps=())
            return own._checked()

        summed = estimate(term)
        if rows and summed._method.check and np.isfinite(summed._std):
            weight = 1 / rows if how == "mean" else 1
            curved = self._curved(summed, sample, rows, weight)
            if curved is not summed._term:  # which answers the partitions' warnings about rows
                return estimate(curved)
        reissue(of_rows)
        return summed

    def _curved(self, summed: Estimate, sample: Any, rows: int, weight: float) -> Term:
        """Check a weighted sum on a `sample` of its rows. The default method mends what it can."""
        job = self._partitions.job.at_first_order(check=False)

        def term_in(frame: Any) -> Term:
            return _converted(job.bind(frame)[self._summand.node], self._unit)._term

        with collected_warnings():  # the partitions have given these
            some = term_in(sample)
            mean = RowSum(some, np.arange(len(sample)), weight * rows / len(sample), some.node)
            failure = first_failure(mean, None, derivatives(mean), np.asarray(summed._std), WARNING)
            term = summed._term
            if failure and isinstance(summed._method, Adaptive):
                parts = Partitions.of(self._partitions.frame, job, self._partitions.template)
                question = partial(_shift, self._summand, self._unit)
                shift = parts.with_columns(self._columns).reduced(question, operator.add) or 0.0
                repeats = 2 * math.ceil(CURVED_ROWS / 2 / len(sample))  # in mirrored pairs
                term = with_own_variance(term, some, rows, weight) + shift * weight
                term += shared_curvature(term_in(pandas.concat([sample] * repeats)), weight * rows)
                failure = failure if any(map(stays_linear, entries_of([some]))) else None
            doubt = failure and doubt_of_curvature(mean, failure)
        if doubt:
            warn(
                NonlinearityWarning,
                f"{summed.name!r} {doubt.finding} A sum over a Dask frame stays of first order by "
                "a named method, and in some trained models' own errors. Omit method=, or "
                "propagate the rows or a sample of them in memory.",
                names=(summed.name,),
            )
        return term

    @property
    def _empty(self) -> Estimate:
        with collected_warnings():
            return _converted(self._partitions.template[self._summand.node], self._unit)

    def budget(self, by: str | Mapping[str, Any] | Sequence[str] = "source") -> Budget:
        """Read all rows, and return the budget with each variance averaged over the valid ones.

        Parameters
        ----------
        by : {"source", "kind"}, dict or list of str, default "source"
            As in `Estimate.budget`.
        """
        partitions = self._partitions.with_columns(self._columns)
        found = partitions.reduced(partial(_average, self._summand, self._unit, by), Average.joined)
        if found is None:
            raise SympropError(f"{self.name!r} has no valid row, so it has no budget.")
        return found.finished(self._empty.named(self.name)._title, by)

    def __repr__(self) -> str:
        return (
            f"{printable(self.name)} = <lazy, in {self._partitions.frame.npartitions} partitions>"
        )


def _converted(estimate: Estimate, unit: str | None) -> Estimate:
    return estimate if unit is None else estimate.to(unit)


def _shift(summand: Summand, unit: str | None, result: Result, rows: Any) -> float:
    """The sum of how far each row's mean lies from its value."""
    term = _converted(result[summand.node], unit)._term + zeros((len(rows),))
    seed = int(pandas.util.hash_pandas_object(rows).to_numpy().sum())
    return shift_of(term, np.arange(len(rows))[summand.kept(rows)], seed)


def _average(
    summand: Summand, unit: str | None, by: Any, result: Result, rows: Any
) -> Average | None:
    estimate = _converted(result[summand.node], unit)
    if summand.mask is not None:
        estimate = estimate[summand.kept(rows)]
    count = int(np.count_nonzero(estimate.valid))
    return Average(count, estimate.budget(by)) if count else None


def _figures(
    summand: Summand,
    unit: str | None,
    figure: str,
    labels: Sequence[str],
    arguments: dict[str, Any] | None,
    result: Result,
    rows: Any,
) -> Any:
    found = getattr(_converted(result[summand.node], unit), figure)
    if arguments is not None:
        given = {k: rows[str(v)] if isinstance(v, _Column) else v for k, v in arguments.items()}
        found = found(**given)
    columns = dict(zip(labels, found if len(labels) > 1 else [found], strict=True))
    table = pandas.DataFrame(columns, index=rows.index)
    return table.iloc[summand.kept(rows)]

"""One quantity, with its uncertainty."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.arrays import (
    Numbers,
    as_rows,
    index_of,
    public,
    require_memory,
)
from symprop.core.formula.formula import ATOM
from symprop.core.routines import Call
from symprop.core.terms import Term, upstream
from symprop.errors import (
    NonlinearityWarning,
    SympropError,
    suggestion,
    warn,
)
from symprop.methods.adaptive import Mended
from symprop.methods.monte_carlo import MonteCarlo, Sampling, Simulation
from symprop.methods.sensitivity import sensitivity
from symprop.results import budgeting, chances, validation
from symprop.results.budget import Budget
from symprop.results.certificate import Certificate
from symprop.results.checks import check_specimens
from symprop.results.conformity import conformity
from symprop.results.coverage import Coverage, coverage
from symprop.results.figures import require_level
from symprop.results.planning import Planning
from symprop.results.rows import RunningSum, Selection, Summation
from symprop.results.upstream_nodes import UpstreamNodes
from symprop.units.temperature import converted
from symprop.units.unit import Conversion, parse_unit


class Estimate(Planning):
    """One quantity with its uncertainty, from `Model.propagate` or `uncertain`.

    Its figures are floats for a scalar, and otherwise read-only arrays. It remembers its sources,
    so it stays correlated with other estimates: in arithmetic, in NumPy's functions, and as a
    node of another `Model`.

    Attributes
    ----------
    name : str
        What it is called in print and in messages.

    Examples
    --------
    >>> from symprop import Model, Normal
    >>> area = Model("area = side**2", side=Normal(3, 0.1)).propagate()["area"]
    >>> area
    area = 9.00(60)
    >>> print(f"{2 * area:±}", area - area)
    18.0 ± 1.2 0(0)
    """

    def named(self, name: str) -> Estimate:
        """Return the same quantity under another name.

        Parameters
        ----------
        name : str
            Its name in print, and for `sensitivity` and `budget` of what is computed from it.
            The sources in its budget keep their own names.

        Returns
        -------
        Estimate
        """
        if not isinstance(name, str) or not name:
            raise SympropError(f"An estimate's name must be text, but got {name!r:.60}.")
        renamed = replace(self)
        vars(renamed).update(vars(self), name=name, _binding=ATOM)  # with the figures found so far
        return renamed

    def to(self, unit: Any) -> Estimate:
        """Return the same quantity in another unit.

        Parameters
        ----------
        unit : str or pint.Unit
            A unit of the same dimension, such as "kJ/mol".

        Returns
        -------
        Estimate
        """
        if self._unit is None:
            raise SympropError(
                f"{self.name!r} has no unit to convert from. Declare one with Model.with_units."
            )
        what = repr(self.name)
        target, conversion = converted(self._unit, parse_unit(unit, what), what)
        conversion(self._operand)  # a doubt about a temperature comes up here, and only once
        step = Conversion(conversion.scale, conversion.offset)
        return replace(self, _steps=(*self._steps, step), _unit=target)

    def sensitivity(self, name: str) -> Numbers:
        """Return the derivative by an upstream node, at the inputs' values.

        Parameters
        ----------
        name : str
            Any node that it was computed from: an input, a constant or an intermediate result.

        Returns
        -------
        float or ndarray
            One derivative for each row. For a sum or mean, one for each row of that node.

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> Model("y = x**2", x=Normal(3, 0.1)).propagate()["y"].sensitivity("x")
        6.0
        """
        slope = sensitivity(self._with_replaced, self._node(name), self._method.engine)
        return public(self._where_valid(slope) if slope.shape == self.shape else slope)

    def _node(self, name: Any) -> Term:
        if not isinstance(name, str) or name not in self._terms:
            raise SympropError(
                f"{name!r} is no node of this model. {suggestion(name, self._terms)}"
                + " Arithmetic keeps no name that means two things, or whose rows were selected."
                * isinstance(self._terms, UpstreamNodes)
            )
        term, model = self._terms[name], self._model
        # Its term is its value in this row, and the solver has a copy of its own.
        may_be_within = model and model._acts_through_solver(name, self._root.node)
        solvers = self._solvers_of.get(name, ())
        used = upstream([self._root]) if may_be_within or solvers else []
        if (may_be_within and term not in used) or any(
            isinstance(part, Call) and part.node in solvers for part in used
        ):
            raise SympropError(
                f"{name!r} changes within a rate, a solve or an integral on its way to "
                f"{self.name!r}, so there is no one slope by it. Use the constants in its "
                "formula, or multiply it by a factor of 1 and use that."
            )
        return term

    def __getitem__(self, key: Any) -> Estimate:
        """Select rows by position, as in NumPy. They keep the errors that they share."""
        key = as_rows(key, self.shape, "The selection")
        if index_of(key) is not None and np.asarray(key).dtype == np.bool_:
            self._per_row(key, "the mask")
        selection = Selection.of(self.name, self.shape, key)
        labelled = self._index is not None and len(self.shape) == selection.rows.ndim == 1
        label = key if isinstance(key, numbers.Integral) else "..."
        return replace(
            self,
            name=f"{self.name if self._binding == ATOM else f'({self.name})'}[{label}]",
            _index=self._index[selection.rows] if labelled else None,
            _steps=(*self._steps, selection),
            _binding=ATOM,
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name!r} is a scalar, and has no rows.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Estimate]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def mean(self, axis: Any = None, *, dtype: None = None, out: None = None) -> Estimate:
        """Return the mean of the rows. Errors that rows share do not average out.

        Parameters
        ----------
        axis : int or tuple of int, optional
            The axes to average over. By default, all.
        dtype, out : None
            Accepted so that ``np.mean(estimate)`` works.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> from symprop import uncertain
        >>> readings, offset = uncertain([5.0, 5.2, 5.1, 5.3], 0.2), uncertain(0, 0.1)
        >>> print(readings.mean(), (readings + offset).mean())
        5.15(10) 5.15(14)
        """
        step = Summation.of(self.name, self.shape, axis, mean=True)
        return self._combined("mean", step, dtype, out)

    def sum(self, axis: Any = None, *, dtype: None = None, out: None = None) -> Estimate:
        """Return the sum of the rows, with the errors that they share.

        Parameters
        ----------
        axis : int or tuple of int, optional
            The axes to sum over. By default, all.
        dtype, out : None
            Accepted so that ``np.sum(estimate)`` works.

        Returns
        -------
        Estimate
        """
        step = Summation.of(self.name, self.shape, axis, mean=False)
        return self._combined("sum", step, dtype, out)

    def cumsum(self, axis: int | None = None, *, dtype: None = None, out: None = None) -> Estimate:
        """Return the running sum of the rows, with the errors that they share.

        Parameters
        ----------
        axis : int, optional
            The axis to run along. By default the rows are flattened, as in NumPy.
        dtype, out : None
            Accepted so that ``np.cumsum(estimate)`` works.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> from symprop import uncertain
        >>> print(uncertain([1, 2, 3], 0.1).cumsum())
        [1.00(10), 3.00(14), 6.00(17)]
        """
        return self._combined("cumsum", RunningSum.of(self.name, self.shape, axis), dtype, out)

    def _combined(self, how: str, step: Callable[[Term], Term], *numpy_options: Any) -> Estimate:
        if any(option is not None for option in numpy_options):
            raise SympropError(f"The {how} of an estimate takes no dtype and no out. Omit them.")
        if how != "mean" and self._unit and self._unit.offset:
            raise SympropError(
                f"A sum of {self.name!r} in {self._unit} would count the scale's zero point many "
                "times. Use .mean(), or convert with .to('K') first."
            )
        check_specimens(self._operand)
        combined = replace(self, name=f"{how}({self.name})", _steps=(*self._steps, step))
        keeps_rows = how == "cumsum" and combined.shape == self.shape
        combined._index, combined._binding = self._index if keeps_rows else None, ATOM
        return combined._checked()

    def cov(self) -> Numbers:
        """Return the covariance of every row with every other.

        Returns
        -------
        float or ndarray
            The estimate's shape twice over: n × n for n rows.
        """
        require_memory(
            math.prod(self.shape) ** 2,
            f"The covariance of all {math.prod(self.shape):,} rows of {self.name!r}",
            "Select rows first, as in x[:1000].cov(), or use .mean() or .sum(), which keep "
            "shared errors without it.",
        )
        check_specimens(self._operand)
        return public(self._propagation.row_covariance().reshape(self.shape * 2))

    def probability_best(self, largest: bool = True) -> Numbers:
        """Return the probability that each row is the best of all rows.

        It comes from joint draws of all rows, so an error that they share does not blur the
        ranking. `samples` and `seed` are those given to `propagate`.

        Parameters
        ----------
        largest : bool, default True
            Whether the best row is the largest, or else the smallest.

        Returns
        -------
        ndarray
            They add up to 1. Equal rows share their chance, and a row without a result has NaN.

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> y = Model("y = x + offset", x=Normal([1, 2, -9], 1), offset=Normal(0, 50)).propagate()
        >>> y["y"].probability_best().round(2)
        array([0.24, 0.76, 0.  ])
        """
        check_specimens(self._operand)
        return public(chances.probability_best(self.name, self._term, self._method, largest))

    def budget(self, by: str | Mapping[str, Any] | Sequence[str] = "source") -> Budget:
        """Return the uncertainty budget: who contributes how much of the variance.

        Parameters
        ----------
        by : {"source", "kind"}, dict or list of str, default "source"
            The budget's lines: one for each source; one for each kind; one for each group in a
            dict from a group's name to its sources; or one for each node in a list, with a
            further line for their correlation.

        Returns
        -------
        Budget
            Over many rows, each variance is the mean of the valid rows. A positive quantity
            whose variance does not settle has the budget of its logarithm.

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> y = Model("y = a + b", a=Normal(1, 3), b=Normal(2, 4)).propagate()["y"]
        >>> {source: round(share, 2) for source, share in y.budget().shares.items()}
        {'b': 0.64, 'a': 0.36}
        """
        if not np.any(self.valid):
            raise SympropError(f"{self.name!r} has no valid row, so it has no budget.")
        own = self._for_shares()
        propagation = own._propagation
        if isinstance(by, list | tuple):
            lines = budgeting.by_nodes(
                propagation,
                {name: self._node(name) for name in by},
                self._root,
                lambda replacements: own._alike(own._with_replaced(replacements)),
            )
        else:
            lines = budgeting.of_sources(propagation, by)
        notes = list(dict.fromkeys(source.note for source in propagation.sources if source.note))
        totals = budgeting.kind_totals(propagation)
        whole = math.hypot(*totals.values())
        if any(part.contribution < -whole for line in lines for part in (line, *line.members)):
            notes.append("Shares beyond 100% belong to correlated terms that largely cancel.")
        title = own._budget_title()
        if own is not self:
            title = title.replace("of ", "of the logarithm, ", 1)
            notes.append(f"A few extreme values decide the variance of {self.name} itself.")
        return Budget(title, lines, totals, [*notes, *own._caveats()])

    def conformity(
        self, low: Any = None, high: Any = None, *, risk: float = 0.025, process: Any = None
    ) -> Any:
        """Decide for each row whether it meets a tolerance (JCGM 106).

        Parameters
        ----------
        low, high : float, array_like or pint.Quantity, optional
            The tolerance limits: one for all rows, or one for each. At least one must be given.
        risk : float, default 0.025
            The greatest chance of lying outside the tolerance with which a row passes.
        process : distribution, optional
            That of the true values of all items, such as ``Normal(1500, 0.12)``.

        Returns
        -------
        pandas.DataFrame
            `probability` of lying within the tolerance; `accept_low` and `accept_high`, between
            which a measured value passes; `passed`; and `tur`, which is (high − low)/(4·std).
            With `process`, also `false_accept` and `false_reject`: the shares of all items that
            are bad and pass, and that are good and fail.

        Examples
        --------
        >>> from symprop import uncertain
        >>> uncertain([10.0, 10.17], 0.04).conformity(9.8, 10.2)["passed"].tolist()
        [True, False]
        """
        return conformity(self, low, high, risk, process)

    def certificate(
        self, level: float = 0.95, *, k: float | None = None, limits: tuple[Any, Any] | None = None
    ) -> Certificate:
        """Return the budget as calibration laboratories print it, with the expanded uncertainty.

        Each input has its description, value, distribution, divisor, type A or B, degrees of
        freedom, standard uncertainty, sensitivity and contribution. Then come u, ν, k and U. An
        estimate with rows lists each as a point, with its own U.

        Parameters
        ----------
        level : float, default 0.95
            The coverage probability. k is Student's t at the effective degrees of freedom,
            rounded down (GUM G.4.1). Under Monte Carlo, U is half the width of the interval.
        k : float, optional
            A fixed coverage factor, such as 2, in place of the one for `level`.
        limits : (low, high), optional
            A tolerance, as for `conformity`. Each point then passes or fails, at the risk
            (1 − level)/2.

        Returns
        -------
        Certificate
            It prints as a table, and has `.U`, `.k`, `.to_frame()`, `.to_text()`, `.to_csv()`,
            `.to_markdown()` and `.to_latex()`.

        Examples
        --------
        >>> from symprop import Model, Normal, Uniform
        >>> weighing = Model(
        ...     "m = standard + reading",
        ...     standard=Normal(100, U=0.08, k=2, description="reference weight"),
        ...     reading=Uniform(center=0.2, half_width=0.03, description="balance"),
        ... )
        >>> round(weighing.propagate()["m"].certificate(k=2).U, 3)
        0.087
        """
        return Certificate(self, level, k, limits)

    @property
    def sampling(self) -> Sampling | None:
        """A Monte Carlo run's number of draws and sampling errors. None for other methods."""
        propagation = self._propagation
        return propagation.sampling() if isinstance(propagation, Simulation | Mended) else None

    def _simulation(self, strictness: float = 1.0) -> Simulation:
        own, found = self._method, self._propagation
        if isinstance(found, Mended) and found.drawn.is_whole:
            found = found.simulation
        if isinstance(found, Simulation) and (own.samples or strictness >= 1):
            return found
        settings = MonteCarlo(own.engine, samples=own.samples, seed=own.seed, strictness=strictness)
        return settings.propagate(self._term)

    def validate(self, level: float = 0.95, digits: int = 2) -> validation.Validation:
        """Compare the first-order interval with Monte Carlo's, as in JCGM 101 clause 8.

        Parameters
        ----------
        level : float, default 0.95
            The coverage probability of the two intervals.
        digits : {1, 2, 3}, default 2
            The significant digits of the uncertainty to which their ends must agree.

        Returns
        -------
        Validation
            Its `passed` says whether they do.
        """
        require_level(level)
        if digits not in (1, 2, 3):
            raise SympropError(f"digits={digits!r} must be 1, 2 or 3.")
        # Clause 8.2 asks for a fifth of the tolerance.
        simulation = self._simulation(strictness=0.2 * 10.0 ** (2 - digits))
        return validation.validate(self._title, simulation, level, digits)

    def sobol(self) -> validation.Sobol:
        """Return each source's first-order and total Sobol index, from Monte Carlo.

        Returns
        -------
        Sobol
        """
        simulation = self._simulation()
        is_news = self._method.check and simulation is not self._propagation
        if is_news and (doubt := simulation.doubt()):
            warn(NonlinearityWarning, f"{self.name!r} {doubt.finding} So are its Sobol indices.")
        return validation.sobol(self.name, simulation)

    def coverage(self, observed: Any) -> Coverage:
        """Return how often the intervals hold these observations, at several levels.

        Parameters
        ----------
        observed : array_like or pint.Quantity
            What was measured in each row, or NaN. Use rows that no model was trained on.

        Returns
        -------
        Coverage
        """
        return coverage(self, self._per_row(observed, "observed"))

    def _budget_title(self) -> str:
        if self.shape:
            rows = np.count_nonzero(self.valid)
            return f"Budget of {self._title}, averaged over {rows:,} rows"
        dof = f", {self.dof:.3g} degrees of freedom" if self.dof < 1000 else ""
        dof += {"linear": "", "quadratic": ", to second order"}.get(self.method, ", by Monte Carlo")
        return f"Budget of {self.name} = {self:±}{dof}"

    def plot(self, x: Any, observed: Any = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """Draw the estimate as a curve, with its epistemic and total bands.

        The curve is the value, or the median where that is a lopsided mean.

        Parameters
        ----------
        x : str or array_like
            The horizontal axis: a node's name, or a value for each row.
        observed : array_like, optional
            Measurements to draw as points, one for each row.
        level : float, default 0.95
            The coverage probability of the bands.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from symprop.report.curves import plot_curve

        return plot_curve(self, x, observed, level, ax)

    def plot_shares(self, x: Any, *, ax: Any = None) -> Any:
        """Draw each source's share of the variance along a swept input.

        Parameters
        ----------
        x : str or array_like
            The horizontal axis: a node's name, or a value for each row.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from symprop.report.curves import plot_shares

        return plot_shares(self, x, ax)

    def plot_ranking(
        self,
        above: Any = None,
        below: Any = None,
        *,
        n: int = 20,
        level: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """Draw the rows that are likeliest to meet a limit, with their intervals and chances.

        Parameters
        ----------
        above, below : float or pint.Quantity, optional
            The limits, as for `probability`. Without any, the largest values rank first.
        n : int, default 20
            How many rows to show, at most 60. They carry the labels of the data's index.
        level : float, default 0.95
            The coverage probability of the intervals.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from symprop.report.ranking import plot_ranking

        return plot_ranking(self, above, below, n, level, ax)

    def plot_histogram(self, *, ax: Any = None) -> Any:
        """Draw a scalar's distribution by Monte Carlo, beside that of first order.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from symprop.report.histogram import plot_histogram

        return plot_histogram(self, ax)

    def plot_graph(self, *, ax: Any = None) -> Any:
        """Draw where the variance enters the model's graph, and how it flows to this estimate.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from symprop.report.graph_plot import plot_flow

        return plot_flow(self, ax)

    def _repr_html_(self) -> str | None:
        from symprop.report.notebook import estimate_html

        return estimate_html(self)

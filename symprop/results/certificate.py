"""The uncertainty budget as calibration laboratories print it (GUM 7 and EA-4/02)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symprop.arrays import Array, Numbers, is_positive_number, public
from symprop.core import laws
from symprop.core.source import Source, Statement, unique_labels
from symprop.errors import SympropError, collected_warnings, reissue
from symprop.lazy import cached_property
from symprop.methods.base import student_quantile
from symprop.methods.linear import FirstOrder
from symprop.printing.escaping import storable
from symprop.printing.rounding import figure, figure_beside, figure_near, measurement, with_interval
from symprop.printing.table import Column, Table, Tabular
from symprop.results import budgeting
from symprop.results.budget import Line, exported, frame_as_csv, largest_lines
from symprop.results.conformity import row_labels, tolerance
from symprop.results.figures import require_level
from symprop.units.unit import spellings_as_first

if TYPE_CHECKING:
    from symprop.results.estimate import Estimate

_MOST_LINES = 200
_UNFOLDED = 1000  # characters
_INPUT_COLUMNS = [
    Column("source", numeric=False),
    Column("description", numeric=False),
    Column("value"),
    Column("unit", numeric=False),
    Column("distribution", numeric=False),
    Column("divisor"),
    Column("type", numeric=False),
    Column("dof"),
    Column("std. unc."),
    Column("sensitivity"),
    Column("contribution"),
]
_POINT_COLUMNS = [*map(Column, ("value", "std. unc.", "dof", "k", "U"))]
_DECISION_COLUMNS = [
    *map(Column, ("tolerance", "acceptance", "probability")),
    Column("decision", False),
]
# The name that certificates use, and the ratio of the half-width to the standard uncertainty.
_SHAPES = {
    laws.UniformLaw(): ("rectangular", math.sqrt(3)),
    laws.TriangularLaw(0.5): ("triangular", math.sqrt(6)),
    laws.ArcsineLaw(): ("U-shaped", math.sqrt(2)),
}


class _Entry(NamedTuple):
    """A line of the budget, with how its input was evaluated."""

    line: Line
    description: str = ""
    distribution: str = ""
    divisor: float | None = None
    type: str = ""
    dof: float | None = None
    readings: int = 0


class Certificate(Tabular):
    """An estimate's budget in the layout of a calibration certificate.

    For one value, it lists each input and then the result. For several rows, such as the points
    of a calibration, it lists each point with its own u, degrees of freedom, k and U.

    Attributes
    ----------
    name : str
        The estimate's name.
    U : float or ndarray
        The expanded uncertainty, k·u, not rounded.
    k : float or ndarray
        The coverage factor.
    """

    def __init__(
        self, estimate: Estimate, level: float, k: float | None, limits: Any = None
    ) -> None:
        require_level(level)
        if k is not None and not is_positive_number(k):
            raise SympropError(f"k={k!r:.60} must be a positive number, such as 2.")
        if not np.any(estimate.valid):
            raise SympropError(f"{estimate.name!r} has no valid row, so it has no certificate.")
        self._estimate, self._level, self._is_k_given = estimate, level, k is not None
        self.name = estimate.name
        with collected_warnings() as self._doubts:
            self._interval = estimate.interval(level)
        if k is None:  # k·u itself rests on no distribution
            reissue(self._doubts)
        self._follows_t, found = self._coverage_factor()
        factor = found if k is None else np.where(estimate.valid, float(k), np.nan)
        self.k: Numbers = public(factor)
        self.U: Numbers = public(factor * (estimate._std if k is None else estimate.std))
        self._decisions: Any = None if limits is None else self._decide(limits)

    def _decide(self, limits: Any) -> Any:
        """The tolerance and the decision of each point."""
        if not (isinstance(limits, tuple | list) and len(limits) == 2):
            raise SympropError(
                f"limits={limits!r:.60} must be (low, high), with None for no limit."
            )
        frame = self._estimate.conformity(*limits, risk=(1 - self._level) / 2)
        low, high = (np.ravel(end) for end in tolerance(self._estimate, *limits))
        return frame.assign(low=low, high=high)[["low", "high", *frame]]

    def _coverage_factor(self) -> tuple[bool, Array]:
        """From Student's t where the method's interval follows it, and else from the interval."""
        estimate, (low, high) = self._estimate, self._interval
        dof, probability = np.asarray(estimate.dof), np.asarray((1 + self._level) / 2)
        half_width, std = (np.asarray(high) - low) / 2, np.asarray(estimate._std)
        with np.errstate(invalid="ignore", divide="ignore"):
            rounding = 4 * np.spacing(abs(np.asarray(estimate.value)))
            off = abs(half_width - student_quantile(dof, probability) * std)
            is_t = ~(off > 1e-6 * std + rounding) | (std == 0)
            factor = np.where(is_t, student_quantile(_whole(dof), probability), half_width / std)
        return bool(is_t.all()), np.where(estimate.valid, factor, np.nan)

    @cached_property
    def _entries(self) -> list[_Entry]:
        estimate = self._estimate
        propagation = estimate._propagation
        lines = {line.label: line for line in budgeting.by_source(propagation)}
        slopes = {}
        if not isinstance(propagation, FirstOrder):  # which has no sensitivities of its own
            first_order = FirstOrder(propagation.term, propagation.engine)
            slopes = {line.label: line.sensitivity for line in budgeting.by_source(first_order)}
        entries = []
        for source, label in unique_labels(propagation.sources).items():
            line = lines.pop(label)
            line = replace(line, sensitivity=slopes.get(label, line.sensitivity))
            members = {name: place for place, name in enumerate(source.members)}
            for own in line.members:
                is_input = own.label in members
                cross = _Entry(replace(own, label=f"correlation in {label}"))
                entries.append(_entry(own, source, members[own.label]) if is_input else cross)
            if not line.members:
                entries.append(_entry(line, source, 0))
        return [*entries, *map(_Entry, lines.values())]

    def to_frame(self) -> Any:
        """Return the figures, not rounded.

        Returns
        -------
        pandas.DataFrame
            For one value, a row for each input. For several, a row for each point.
        """
        import pandas

        estimate = self._estimate
        if estimate.shape:
            figures = {name: np.ravel(values) for name, values in self._figures().items()}
            frame = pandas.DataFrame(figures | self._decided(), index=self._labels())
            return frame.assign(unit=estimate.unit) if estimate.unit else frame
        titles = [column.title.replace("std. unc.", "std") for column in _INPUT_COLUMNS]
        rows = [_fields(entry) for entry in self._entries]
        frame = pandas.DataFrame(rows, columns=titles, dtype=object).set_index("source")
        pairs = zip(titles, _INPUT_COLUMNS, strict=True)
        return frame.astype({title: float for title, column in pairs if column.numeric})

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """Return `to_frame` as CSV. For one value, a last row has the result with its k and U.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well.
        """
        import pandas

        frame, estimate = self.to_frame(), self._estimate
        if not estimate.shape:
            result = {"description": "result", "unit": estimate.unit or "", **self._figures()}
            result |= {name: column[0] for name, column in self._decided().items()}
            index = pandas.Index([storable(estimate.name)], name="source", dtype=object)
            frame = pandas.concat([frame, pandas.DataFrame([result], index, dtype=object)])
        return exported(frame_as_csv(frame), path)

    def points(self) -> list[Certificate]:
        """Return the certificate of each row that has a result, with that row's own budget."""
        estimate = self._estimate
        if not estimate.shape:
            return []
        found = []
        for label, place in zip(self._labels(), np.ndindex(estimate.shape), strict=True):
            if estimate.valid[place]:
                point = estimate[place].named(f"{estimate.name}[{label}]")
                k = self.k[place] if self._is_k_given else None
                with collected_warnings():  # the whole has issued them
                    found.append(Certificate(point, self._level, k))
        return found

    def _figures(self) -> dict[str, Any]:
        own = self._estimate
        return {"value": own.value, "std": own._std, "dof": own.dof, "k": self.k, "U": self.U}

    def _decided(self) -> dict[str, Any]:
        return {} if self._decisions is None else self._decisions.to_dict("list")

    def _labels(self) -> Any:
        labels = row_labels(self._estimate)
        return labels.rename(labels.name or "point")

    def _table(self, most: int | None = _MOST_LINES) -> Table:
        estimate = self._estimate
        title = f"Uncertainty budget of {estimate._title}"
        notes = [*self._statement(), *self._verdict(), *estimate._caveats()]
        if estimate.shape:
            return self._table_of_points(title, most, notes)
        by_line = {id(entry.line): entry for entry in self._entries}
        lines = largest_lines([entry.line for entry in self._entries], most)
        inputs = [_cells(by_line.get(id(line), _Entry(line))) for line in lines]
        whole = Line(estimate.name, estimate._std, value=estimate.value, std=estimate._std)
        result = _Entry(replace(whole, unit=estimate.unit or ""), "combined", dof=estimate.dof)
        notes += dict.fromkeys(own.note for own in estimate._propagation.sources if own.note)
        notes += [
            f"The readings of {entry.line.label} are identical, so they show no scatter. Make sure "
            "that the resolution is an input of its own (GUM F.2.2.1)."
            for entry in self._entries
            if entry.readings and entry.line.std == 0
        ]
        table = Table(title, _INPUT_COLUMNS, [inputs, [_cells(result)]], notes)
        return with_one_spelling(table, [estimate])

    def _table_of_points(self, title: str, most: int | None, notes: list[str]) -> Table:
        largest_lines([], most)  # which checks the limit
        frame = self.to_frame()
        shown = frame.iloc[:most]
        rows = [
            # The value goes to the last digit of U, as GUM 7.2.6 asks.
            [str(at), figure_beside(value, 10 * U), figure(u), _dof(dof), f"{k:.2f}", figure(U, 2)]
            for at, value, u, dof, k, U in shown[[*self._figures()]].itertuples()
        ]
        if len(shown) < len(frame):
            notes = [f"{len(frame) - len(shown):,} more points are not shown.", *notes]
        columns = [Column(str(frame.index.name), numeric=False), *_POINT_COLUMNS]
        if self._decisions is not None:
            columns += _DECISION_COLUMNS
            rows = [[*row, *more] for row, more in zip(rows, self._decision_cells(), strict=False)]
        return Table(title, columns, [rows], notes)

    def _decision_cells(self) -> Iterator[list[str]]:
        stds = np.ravel(self._estimate._std)
        for point, std in zip(self._decisions.itertuples(), stds, strict=True):
            accepted = point.accept_low, point.accept_high
            yield [
                _between((point.low, point.high), "{:.12g}".format),
                _between(accepted, partial(figure_beside, std=std)),
                _percent(point.probability),
                "no result" if math.isnan(std) else "pass" if point.passed else "fail",
            ]

    def _verdict(self) -> list[str]:
        """The decision and its rule, which ISO/IEC 17025 asks a statement of conformity to name."""
        if self._decisions is None:
            return []
        rule = (
            "Decision rule: guarded acceptance (JCGM 106). A value passes if the true one lies "
            f"within the tolerance with a probability of at least {50 * (1 + self._level):.10g}%."
        )
        if self._estimate.shape:
            passed = self._decisions["passed"]
            return [f"Points that pass: {passed.sum():,} of {len(passed):,}.", rule]
        allowed, accepted, chance, decision = next(self._decision_cells())
        found = (
            f"Tolerance: {allowed}. Acceptance: {accepted}. Probability of conformity: {chance}."
        )
        return [f"Decision: {decision}. {found}", rule]

    def _statement(self) -> list[str]:
        """The result in words, as GUM 7.2.3 asks."""
        estimate, percent = self._estimate, f"{100 * self._level:.10g}%"
        if self._is_k_given:
            basis = "k is given."
        elif self._follows_t:
            basis = f"k is Student's t for {percent}, at ν rounded down to a whole number."
        else:
            method = "Monte Carlo " * (estimate.method == "montecarlo")
            basis = f"U is half the width of the {method}interval for {percent}."
        if estimate.shape:
            return [f"U = k·u, where u is the standard uncertainty. {basis}"]
        value, std, unit = estimate.value, estimate._std, f" {estimate.unit}" * bool(estimate.unit)
        stated = measurement(value, self.U, concise=False)
        stated = f"({stated})" if unit and not stated.startswith("(") else stated
        low, high = self._interval
        if self._doubts:
            basis += " The result is far from normal: Monte Carlo gives the true coverage."
        elif self._is_k_given and 0 < std < math.inf:
            with collected_warnings():
                covered = estimate.probability(value - self.U, value + self.U)
            share = "over 99.9%" if covered > 0.999 else f"about {covered:.1%}"
            basis += f" The coverage probability is {share}."
        elif abs(low + high - 2 * value) > 0.1 * self.U > 0 and not self._follows_t:
            ends = " to ".join(figure_near(end, end - value) for end in (low, high))
            if estimate._lopsided_ends is not None:
                stated = with_interval(value, low, high, level=self._level)
            basis += f" That interval is not centred on the value: it runs from {ends}{unit}."
        return [
            f"u = {figure(std)}{unit}, ν = {_dof(estimate.dof)}, k = {self.k:.2f}, "
            f"U = {figure(self.U)}{unit}",
            f"{estimate.name} = {stated}{unit}",
            basis,
        ]

    def to_text(self, width: int | None = None, *, lines: int | None = None) -> str:
        """Return the printed table. It keeps all its columns, however wide that makes it.

        Parameters
        ----------
        width : int, optional
            The width to fit it into. By default, nothing is folded.
        lines : int, optional
            The most inputs or points to show. By default, all.
        """
        return self._table(lines).text(width or _UNFOLDED)

    def to_markdown(
        self, path: str | PathLike[str] | None = None, *, lines: int | None = None
    ) -> str:
        """Return the printed table in Markdown.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well.
        lines : int, optional
            The most inputs or points to show. By default, all.
        """
        return exported(self._table(lines).markdown(), path)

    def to_latex(self, path: str | PathLike[str] | None = None, *, lines: int | None = None) -> str:
        """Return the printed table in LaTeX.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well.
        lines : int, optional
            The most inputs or points to show. By default, all.
        """
        return exported(self._table(lines).latex(), path)

    def __repr__(self) -> str:
        return self.to_text(lines=_MOST_LINES)


def with_one_spelling(table: Table, estimates: Sequence[Estimate]) -> Table:
    """The table with each unit as the results spell it, or else as their first input does."""
    units = [one.unit or "" for one in estimates]
    spelt = spellings_as_first(units + [u.text for one in estimates for u in one._units.values()])
    is_unit = [column.title == "unit" for column in table.columns]

    def respelt(row: list[str]) -> list[str]:
        return [
            spelt.get(cell, cell) if at else cell for cell, at in zip(row, is_unit, strict=True)
        ]

    return replace(table, sections=[[*map(respelt, section)] for section in table.sections])


def _between(ends: tuple[float, float], text: Callable[[float], str]) -> str:
    low, high = ends
    if math.isnan(low):
        return "none"
    if math.isinf(high - low):
        return f"≤ {text(high)}" if math.isinf(low) else f"≥ {text(low)}"
    return f"{text(low)} to {text(high)}"


def _percent(chance: float) -> str:
    """Rounded down, so that a point that fails never shows the probability that it needed."""
    if not 0.001 <= chance <= 0.999:
        return "" if math.isnan(chance) else "< 0.1%" if chance < 0.5 else "> 99.9%"
    return f"{math.floor(1000 * chance) / 10}%"


def _whole(dof: Array) -> Array:
    """GUM G.4.1 rounds effective degrees of freedom down. An estimated 3.9999 is 4, though."""
    return np.where(dof < 1, dof, np.floor(dof * (1 + 1e-4)))


def _entry(line: Line, source: Source, member: int) -> _Entry:
    stated = source.statements[member] if source.statements else Statement()
    evaluation = "A" if stated.readings or source.role else "B"
    if len(source.laws) > 1 and line.std is None:  # a whole group
        return _Entry(line, type=evaluation, dof=source.dof)
    name, divisor = _shape(source.laws[member] if member < len(source.laws) else laws.NORMAL)
    divisor = stated.k or math.sqrt(stated.readings) or divisor
    return _Entry(line, stated.description, name, divisor, evaluation, source.dof, stated.readings)


def _shape(law: laws.Law) -> tuple[str, float]:
    if isinstance(law, laws.ScipyLaw):
        return getattr(getattr(law.distribution, "dist", None), "name", "other"), 1.0
    if getattr(law, "log_sigma", 0):
        return "log-normal", 1.0
    if isinstance(law, laws.TriangularLaw):
        law = laws.TriangularLaw(round(law.peak, 6))
    return _SHAPES.get(law, (law.name, 1.0))


def _fields(entry: _Entry) -> list[Any]:
    line = entry.line
    return [
        *(storable(line.label), storable(entry.description), line.value, line.unit),
        *(entry.distribution, entry.divisor, entry.type, entry.dof),
        *(line.std, line.sensitivity, line.contribution),
    ]


def _cells(entry: _Entry) -> list[str]:
    line = entry.line
    divisor = "" if entry.divisor is None else f"{entry.divisor:.3g}"
    return [
        *(line.label, entry.description, figure_beside(line.value, line.std), line.unit),
        *(entry.distribution, divisor, entry.type, _dof(entry.dof)),
        *map(figure, (line.std, line.sensitivity, line.contribution)),
    ]


def _dof(dof: float | None) -> str:
    if dof is None:
        return ""
    return "∞" if dof > 1e6 else f"{dof:.1f}".removesuffix(".0") if dof < 100 else f"{dof:.0f}"

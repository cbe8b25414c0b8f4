"""A table's columns as a model's data, with their units and uncertainties."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence
from typing import Any, cast

import numpy as np

from symprop.arrays import Array
from symprop.cli.header import folded
from symprop.cli.messages import note
from symprop.cli.sheet import Column, Sheet
from symprop.core.formula.formula import quoted
from symprop.core.formula.parser import parse_formula
from symprop.errors import SympropError, file_lines, listing, suggestion
from symprop.model import Model
from symprop.units.unit import InUnit, parse_unit

_STANDARD = re.compile(r"u[_ ](?P<a>.+)|u_?\((?P<b>.+)\)|(?P<c>.+)[_ ]std", re.I)
# Titles that may mean a standard deviation of single readings, a limit, or anything else.
_VAGUE = "{0}_sd {0}_se {0}_sem {0}_err {0}_error {0}_unc {0}_sigma {0}err sd_{0} sigma_{0} s_{0}"


class Columns:
    """Reads each column once, and remembers what to print beside the results."""

    def __init__(self, sheet: Sheet, wanted: Sequence[str], has_units: bool) -> None:
        self.sheet, self._wanted, self.has_units = sheet, wanted, has_units
        self._places: dict[str, int] = {}
        self._read: dict[int, Column] = {}
        file_lines.set(cast(Sequence[int], sheet.lines))  # for the library's messages

    def place(self, name: str) -> int:
        if name not in self._places:
            self._places[name] = self.sheet.require(name, self._wanted)
        return self._places[name]

    def __getitem__(self, name: str) -> Column:
        return self._at(self.place(name))

    def _at(self, place: int) -> Column:
        if place not in self._read:
            self._read[place] = self.sheet.numbers(place)
        return self._read[place]

    def measured(self, name: str, values: Array, unit: str | None, is_width: bool = False) -> Any:
        """The numbers as data, in their unit if the model has units."""
        if unit is None or not self.has_units:
            return values
        parsed = parse_unit(unit, f"the column {name!r}")
        return InUnit(values, parsed.difference if is_width else parsed)

    def keep_readable_units(self) -> None:
        """Use the columns' units if all can be read, so that later data is converted to them."""
        stated = {name: unit for name in self._wanted if (unit := self[name].unit)}
        try:
            for name, unit in stated.items():
                parse_unit(unit, f"the column {name!r}")
        except SympropError as error:
            note(f"the fit keeps no units. {error}".rstrip("."))
        else:
            self.has_units = bool(stated)

    def note_unused_units(self) -> None:
        stated = [
            f"{self.sheet.titles[place].name} in {column.unit}"
            for place, column in sorted(self._read.items())
            if column.unit and not self.has_units
        ]
        for name, place in self._places.items():
            if place in self._read and self._read[place].shows_percent and not self.has_units:
                note(f"under {name!r}, 45% is taken as 0.45. For 45, title it '{name} (%)'")
        if stated:
            note(f"the model has no units, so these are taken as plain numbers: {listing(stated)}")

    def in_unit_of(self, width: Column, name: str, title: str) -> Array:
        """A column of uncertainties, in the unit of the column `name` that they belong to."""
        own = self[name]
        if width.shows_percent:
            width = Column(100 * width.values, "%")
        if width.unit == "%" and own.shows_percent:
            return width.values / 100
        if width.unit in (None, "", own.unit):
            return width.values
        if width.unit == "%":
            note(f"the column {title!r} is in %, so it is taken as relative to {name!r}")
            return np.asarray(abs(own.values) * width.values / 100)
        if own.unit is None:
            raise SympropError(
                f"{self.sheet.path}: the column {title!r} is in {width.unit}, but {name!r} has no "
                "unit. Give both their units in the header, or neither."
            )
        given, wanted = (parse_unit(unit, repr(title)) for unit in (width.unit, own.unit))
        return np.asarray(given.difference.to(wanted, f"The column {title!r}")(width.values))

    def stated_uncertainty(self, name: str, text: str) -> Array:
        """That of `name` from a column, or from a formula of columns such as U/2."""
        if (place := self.sheet.find(text, self._wanted)) is not None:
            return self.in_unit_of(self._at(place), name, text)
        formula = parse_formula(text)
        if not formula.names:
            return np.full(len(self[name].values), Model(u=text).propagate()["u"].value)
        data = {}
        for used in formula.names:
            column = self[used]
            is_percent = column.unit == "%" or column.shows_percent
            is_width = len(formula.names) == 1 if is_percent else column.unit
            data[used] = self.in_unit_of(column, name, used) if is_width else column.values
        return np.asarray(Model({" u": text}).propagate(data)[" u"].value)

    def found_uncertainty(self, name: str, flag: str) -> Array | None:
        """That of `name` from its own cells, or from a column that is named after it."""
        places = [at for at in range(len(self.sheet.titles)) if self._is_uncertainty_of(at, name)]
        standard = [at for at in places if not self._is_expanded(at, name)]
        titles = [self.sheet.titles[at].name for at in standard or places]
        if (own := self[name].std) is not None and not places:
            return own
        if len(titles) > 1 or own is not None:
            rivals = listing([*titles, *[name] * (own is not None)])
            raise SympropError(f"Both {rivals} state an uncertainty. Choose with {flag}...")
        if not places:
            self._note_vague_uncertainty(name, flag)
            return None
        width = self.in_unit_of(self._at((standard or places)[0]), name, titles[0])
        if standard:
            title = f"u_{name}" if folded(titles[0]) == folded(f"u_{name}") else titles[0]
            note(f"the column {title!r} is taken as the standard uncertainty of {name!r}")
            return width
        factor = self.sheet.find(f"k_{name}", self._wanted)
        if factor is None:
            raise SympropError(
                f"{self.sheet.path}: with its capital U, the column {titles[0]!r} is an expanded "
                f"uncertainty. For k = 2, pass {flag}'{quoted(titles[0])}/2', or add a column "
                f"k_{name}. If it is a standard uncertainty, name it u_{name}."
            )
        note(f"{titles[0]}/k_{name} is taken as the standard uncertainty of {name!r}")
        return np.asarray(width / self._at(factor).values)

    def _is_uncertainty_of(self, place: int, name: str) -> bool:
        title = self.sheet.titles[place].name
        match = _STANDARD.fullmatch(title)
        if not match or folded(title) in map(folded, self._wanted):
            return False
        subject = (match["a"] or match["b"] or match["c"]).strip()
        if subject in (name, self.sheet.titles[self.place(name)].name):
            return True
        # In another letter case it may belong to another column, as u_t does where t exists.
        others = {*self._wanted, *(own.name for own in self.sheet.titles)}
        return folded(subject) == folded(name) and subject not in others

    def _is_expanded(self, place: int, name: str) -> bool:
        """A capital U says so, unless the whole header has been put in capitals."""
        title, own = (self.sheet.titles[at].name for at in (place, self.place(name)))
        is_recased = own != name and (own.isupper() or own.istitle())
        return title[:2] in ("U_", "U ", "U(") and not is_recased

    def _note_vague_uncertainty(self, name: str, flag: str) -> None:
        vague = _VAGUE.format(folded(name)).split()
        for title in self.sheet.titles:
            if folded(title.name) in vague and title.name not in self._wanted:
                note(
                    f"the column {title.name!r} is not used. If it is the standard uncertainty of "
                    f"{name!r}, pass {flag}{shlex.quote(title.name)}"
                )

    def shown(self, labels: Collection[str]) -> dict[str, Any]:
        """Every column, to print beside the results. Those in `labels` stay as they are."""
        names = {place: name for name, place in self._places.items()}
        shown: dict[str, Any] = {}
        for place, title in enumerate(self.sheet.titles):
            text = title.text if title.unit else names.get(place, title.text)
            if names.get(place) in labels:
                shown[text] = self.sheet.labels(place)
            elif (
                (column := self._read.get(place))
                and column.std is None
                and column.unit == title.unit
            ):
                shown[text] = column.values
            elif any(cells := self.sheet.passed_on(place)) or text:
                shown[text or f"column {place + 1}"] = cells
        return shown


def uncertainty_pairs(pairs: Sequence[str], plain: Sequence[str]) -> dict[str, str]:
    """What --uncertainty says of each of the `plain` inputs."""
    stated = {}
    for pair in pairs:
        name, _, column = (part.strip() for part in pair.partition("="))
        if name not in plain or not column:
            raise SympropError(
                f"--uncertainty got {pair!r}. Give INPUT=COLUMN, for an input that has no "
                f"uncertainty yet. {suggestion(name, plain)}"
            )
        stated[name] = column
    return stated

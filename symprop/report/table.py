"""A table of text, and its form in a terminal."""

import io
import shutil
import sys
from dataclasses import dataclass, field

from symprop.errors import printable

_PLAIN = str.maketrans({"█": "#", "▌": "", "─": "-", "±": "+/-", "…": "~", "²": "^2", "σ": "sigma"})


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = True
    # On a narrow terminal the highest numbers go first. 0 always stays.
    dispensable: int = 0


@dataclass(frozen=True)
class Table:
    """Cells are plain text, whatever they hold. Rules separate the sections."""

    title: str
    columns: list[Column]
    sections: list[list[list[str]]]
    notes: list[str] = field(default_factory=list)

    def text(self, width: int | None = None, plain: bool | None = None) -> str:
        """By default it fits the terminal, and is ASCII where the terminal is not Unicode."""
        from rich import box
        from rich.console import Console
        from rich.table import Table as Grid
        from rich.text import Text

        width = width or shutil.get_terminal_size((110, 24)).columns
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        plain = not encoding.lower().startswith("utf") if plain is None else plain

        def shown(text: str) -> str:
            text = printable(text)
            if plain:
                return text.translate(_PLAIN).encode("ascii", "backslashreplace").decode()
            return text

        kept = self._fitting(width)
        grid = Grid(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
        for place in kept:
            column = self.columns[place]
            grid.add_column(
                Text(shown(column.title)),
                justify="right" if column.numeric else "left",
                overflow="fold",
                no_wrap=place > 0,
            )
        for section in self.sections:
            for row in section:
                grid.add_row(*(Text(shown(row[place])) for place in kept))
            grid.add_section()
        output = io.StringIO()
        console = Console(
            file=output, width=width, color_system=None, force_jupyter=False, legacy_windows=False
        )
        for block in (Text(shown(self.title)), grid, *(Text(shown(note)) for note in self.notes)):
            console.print(block)
        lines = "\n".join(line.rstrip() for line in output.getvalue().splitlines())
        return lines.translate(_PLAIN) if plain else lines

    def _fitting(self, width: int) -> list[int]:
        """The columns that have content, less those that must go for the table to fit."""
        rows = [row for section in self.sections for row in section]
        sizes = {
            place: max(len(column.title), *(len(row[place]) for row in rows))
            for place, column in enumerate(self.columns)
            if any(row[place] for row in rows)
        }
        sizes[0] = min(sizes.get(0, 0), 30)  # long names fold
        while sum(sizes.values()) + 2 * (len(sizes) - 1) > width:
            place = max(sizes, key=lambda place: self.columns[place].dispensable)
            if not self.columns[place].dispensable:
                break
            del sizes[place]
        return sorted(sizes)


class Tabular:
    """Something that prints as its table."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

"""A table of text, and its forms in a terminal, HTML, Markdown and LaTeX."""

import io
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from symprop.errors import printable
from symprop.printing.escaping import in_html, in_latex, in_markdown
from symprop.printing.palette import colour_of

_PLAIN = str.maketrans(
    {"█": "#", "▌": "", "─": "-", "±": "+/-", "…": "~", "²": "^2", "·": "*"}
    | {"σ": "sigma", "ν": "nu", "∞": "inf"}
)


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = True
    # On a narrow terminal the highest numbers go first. 0 always stays.
    dispensable: int = 0
    # Its cells are bars of block characters, coloured by the kind that ends or names the row.
    bar: bool = False


@dataclass(frozen=True)
class Table:
    """Cells are plain text, whatever they hold. Rules separate the sections."""

    title: str
    columns: list[Column]
    sections: list[list[list[str]]]
    notes: list[str] = field(default_factory=list)

    def text(self, width: int | None = None) -> str:
        """By default it fits the terminal. It is ASCII where the terminal is not Unicode."""
        from rich import box
        from rich.console import Console
        from rich.table import Table as Grid
        from rich.text import Text

        width = width or shutil.get_terminal_size((110, 24)).columns
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        plain = not encoding.lower().startswith("utf")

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
        notes = [Text(shown(note)) for note in self.notes]
        for block in (Text(shown(self.title)), *[grid] * bool(self._rows), *notes):
            console.print(block)
        lines = "\n".join(line.rstrip() for line in output.getvalue().splitlines())
        return lines.translate(_PLAIN) if plain else lines

    def _fitting(self, width: int) -> list[int]:
        """The columns that have content, less those that must go for the table to fit."""
        sizes = {
            place: max([len(column.title), *(len(row[place]) for row in self._rows)])
            for place, column in self._filled().items()
        }
        sizes[0] = min(sizes.get(0, 0), 30)  # long names fold
        while sum(sizes.values()) + 2 * (len(sizes) - 1) > width:
            place = max(sizes, key=lambda place: self.columns[place].dispensable)
            if not self.columns[place].dispensable:
                break
            del sizes[place]
        return sorted(sizes)

    @property
    def _rows(self) -> list[list[str]]:
        return [row for section in self.sections for row in section]

    def _filled(self, bars: bool = True) -> dict[int, Column]:
        return {
            place: column
            for place, column in enumerate(self.columns)
            if not place or (any(row[place] for row in self._rows) and (bars or not column.bar))
        }

    def html(self) -> str:
        """Styles are inline, as notebooks may drop a style sheet."""
        columns = self._filled()

        def cell(tag: str, row: list[str], place: int) -> str:
            column, text = columns[place], row[place]
            style = f"padding:.15em .6em;text-align:{'right' if column.numeric else 'left'}"
            style += ";white-space:nowrap" * column.numeric
            style += ";padding-left:1.8em;opacity:.75" * text.startswith(" ")
            content = _html_bar(text, row[-1] or row[0]) if column.bar and text else in_html(text)
            return f'<{tag} style="{style}">{content}</{tag}>'

        def block(group: str, tag: str, rows: list[list[str]]) -> str:
            cells = ("".join(cell(tag, row, place) for place in columns) for row in rows)
            lines = "\n".join(f"<tr>{row}</tr>" for row in cells)
            return f'<{group} style="border-bottom:1px solid #999">{lines}</{group}>\n'

        head = block("thead", "th", [[column.title for column in self.columns]])
        body = "".join(block("tbody", "td", section) for section in self.sections if section)
        title = f"<p><b>{in_html(self.title)}</b></p>" if self.title else ""
        notes = "".join(f"<div><small>{in_html(note)}</small></div>" for note in self.notes)
        grid = f'<table style="border-collapse:collapse;margin:.4em 0">{head}{body}</table>'
        return html_block(title + grid * bool(self._rows) + notes)

    def markdown(self) -> str:
        columns = self._filled(bars=False)

        def line(row: list[str]) -> str:
            cells = (_indented(row[place], "&emsp;", in_markdown) for place in columns)
            return f"| {' | '.join(cells)} |"

        rule = "|".join("--:" if column.numeric else ":--" for column in columns.values())
        head = line([column.title for column in self.columns])
        grid = "\n".join([head, f"|{rule}|", *map(line, self._rows)])
        parts = in_markdown(self.title), *[grid] * bool(self._rows), *map(in_markdown, self.notes)
        return "\n\n".join(parts) + "\n"

    def latex(self) -> str:
        """A table environment that needs no package."""
        columns = self._filled(bars=False)

        def line(row: list[str]) -> str:
            cells = (_indented(row[place], r"\quad ", in_latex) for place in columns)
            return " & ".join(cells) + r" \\"

        layout = "".join("r" if column.numeric else "l" for column in columns.values())
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{in_latex(self.title)}}}"]
        if self._rows:
            lines += [rf"\begin{{tabular}}{{{layout}}}", r"\hline"]
            head = [[column.title for column in self.columns]]
            for section in filter(None, [head, *self.sections]):
                lines += [*map(line, section), r"\hline"]
            lines.append(r"\end{tabular}")
        lines += [rf"\par{{\footnotesize {in_latex(note)}}}" for note in self.notes]
        return "\n".join([*lines, r"\end{table}", ""])


def html_block(content: str) -> str:
    """The classes keep a notebook's MathJax from typesetting what lies between dollar signs."""
    return f'<div class="symprop tex2jax_ignore mathjax_ignore">{content}</div>'


def _html_bar(blocks: str, kind: str) -> str:
    width = 0.6 * (blocks.count("█") + blocks.count("▌") / 2)
    return f'<div style="width:{width:.1f}em;height:.8em;background:{colour_of(kind)}"></div>'


def _indented(text: str, indent: str, escape: Callable[[str], str]) -> str:
    return indent * text.startswith(" ") + escape(text.lstrip(" "))


class Tabular:
    """Something that prints as its table."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

"""Run the manual's snippets, and rewrite the outputs and pictures that they show.

    python docs/snippets.py [PAGE ...]

A page's snippets run in order, in one namespace, beside a copy of `examples`. A `text` block right
after a snippet is what it prints, and a picture right after either is the figure that it draws.
A shell block counts as a snippet if it is one `symprop` command.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt

from symprop.cli.main import main as command_line

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]

INSIDE_BLOCK = r"(?:(?!```).*\n)*"
SNIPPET = re.compile(
    rf"^```(?:python\n(?P<code>{INSIDE_BLOCK})|sh\nsymprop (?P<command>(?:.*\\\n)*.*\n))```\n"
    rf"(?:\n```text\n(?P<output>{INSIDE_BLOCK})```\n)?"
    r"(?:\n!\[.*\]\((?P<picture>.*)\)\n)?",
    re.MULTILINE,
)


def snippets(page: Path) -> list[re.Match[str]]:
    return list(SNIPPET.finditer(page.read_text(encoding="utf-8")))


def run(page: Path, folder: Path) -> Iterator[tuple[re.Match[str], str]]:
    """Each snippet with what it printed. Its figure stays open until the next one runs."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    namespace = {"__name__": "__main__"}
    with contextlib.chdir(folder), mock.patch.dict(os.environ, COLUMNS="100"):
        for snippet in snippets(page):
            printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="\n")
            with contextlib.redirect_stdout(printed):
                if snippet["code"]:
                    # Padded, so that a traceback gives the line of the page.
                    padding = "\n" * snippet.string.count("\n", 0, snippet.start("code"))
                    exec(compile(padding + snippet["code"], str(page), "exec"), namespace)
                elif snippet["output"] is not None:  # the others may name the reader's own files
                    command_line(shlex.split(snippet["command"].replace("\\\n", " ")))
            printed.seek(0)
            yield snippet, "".join(line.rstrip() + "\n" for line in printed)
            plt.close("all")


def refresh(page: Path) -> None:
    text, pieces, copied_to = page.read_text(encoding="utf-8"), [], 0
    with tempfile.TemporaryDirectory() as folder:
        for snippet, printed in run(page, Path(folder)):
            if snippet["output"] is not None:
                pieces += [text[copied_to : snippet.start("output")], printed]
                copied_to = snippet.end("output")
            if snippet["picture"]:
                plt.savefig(page.parent / snippet["picture"], dpi=110)
    page.write_text("".join([*pieces, text[copied_to:]]), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        print(page.relative_to(ROOT))
        refresh(page)

"""Reading a table of a million rows, against pandas: python -m tests.benchmarks.tables

Both sides end with the four numeric columns as arrays. pandas uses every core where it can, on
either side. symprop reads every cell as text with Python's csv module, on one thread, and checks
every row.
"""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from symprop.cli.sheet import Layout, Sheet
from tests.benchmarks.timing import close, compare, hardware, print_header, print_row

ROWS = 1_000_000
NAMES = ["T", "u_T", "p", "V"]


def ours(path):
    with contextlib.redirect_stderr(io.StringIO()):  # the note of the skipped title
        sheet = Sheet(str(path), NAMES, Layout())
    return [sheet.numbers(sheet.require(name, NAMES)).values for name in NAMES]


def theirs(path, **options):
    frame = pd.read_csv(path, **options)
    return [frame[name].to_numpy() for name in NAMES]


def tables():
    """Each with its description, its text, and what pandas must be told."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(100, 10, (ROWS, 4)).round(4), columns=NAMES)
    plain = frame.to_csv(index=False, lineterminator="\n")
    yield "Numbers", plain, {}
    european = plain.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    options = {"sep": ";", "decimal": ",", "skiprows": 1}
    yield "A title, semicolons and decimal commas", "Run 7\r\n" + european, options
    frame = frame.mask(generator.random(frame.shape) < 0.01)
    frame.insert(0, "sample", [f"S{row}" for row in range(ROWS)])
    labelled = frame.to_csv(index=False, lineterminator="\n")
    yield "Labels and gaps", labelled, {}
    commented = labelled.replace("\nS500000,", "\n# the lamp was changed\n\nS500000,")
    yield "The same, with a comment and a blank line", commented, {"comment": "#"}


if __name__ == "__main__":
    print(hardware(), f"pandas {pd.__version__}.")
    print_header("A million rows", "Peer", "symprop", "Peer's time", "Ratio", "Target")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        for work, text, options in tables():
            path.write_bytes(text.encode())
            sides = partial(ours, path), partial(theirs, path, **options)
            found = compare(work, "pandas.read_csv", *sides, close(1e-14), target=3, pairs=5)
            print_row(found.cells())

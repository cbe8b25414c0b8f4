"""Freeze files of the current version: python -m tests.storage.freeze

Of the kinds in `models` and in the modules of `added`, it writes each that holds a record which no
frozen file has yet. A released version's files stand for those that users have: never rewrite them.
"""

import importlib
import json
import zipfile

from symprop.storage.catalogue import all_records
from tests.storage import models
from tests.storage.editing import ADDED, CURRENT, schema_line


def records_in(path):
    with zipfile.ZipFile(path) as archive:
        return {record["type"] for record in json.loads(archive.read("model.json"))["records"]}


def builders():
    """By name, a function that returns a model and the rows to propagate."""
    found = {kind: lambda build=build: (build(), None) for kind, build in models.KINDS.items()}
    for module in sorted(ADDED.glob("*.py")):
        found |= importlib.import_module(f"tests.storage.added.{module.stem}").KINDS
    return found


def write_numbers(path, model, rows):
    # From the model itself, so they do not rest on loading.
    figures = {"rows": rows, **models.numbers(model, rows)}
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in figures.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    CURRENT.mkdir(exist_ok=True)
    held = {record for path in CURRENT.glob("*.symprop") for record in records_in(path)}
    for kind, build in builders().items():
        if (path := CURRENT / f"{kind}.symprop").exists():
            continue
        model, rows = models.quietly(build)
        model.save(path)
        if records_in(path) <= held:
            path.unlink()
        else:
            held |= records_in(path)
            write_numbers(path.with_suffix(".json"), model, rows)
    lines = sorted(map(schema_line, all_records()))
    (CURRENT / "schema.txt").write_text("".join(f"{line}\n" for line in lines))

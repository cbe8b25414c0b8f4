"""Freeze a file for each new kind of record: python -m tests.storage.freeze

Each module in `added` has `KINDS`, from a fixture's name to a function that returns a model and
the rows to propagate, as a dict of lists. A fixture stands for the files that users have, so none
is ever rewritten.
"""

import importlib
import json
import zipfile

from symprop.storage.catalogue import find_record
from tests.storage.editing import ADDED, VERSION_1, schema_line
from tests.storage.models import numbers, quietly


def freeze(path, model, rows):
    model.save(path)
    # From the model itself, so they do not rest on loading.
    figures = {"rows": rows, **numbers(model, rows)}
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in figures.items()]
    path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    with zipfile.ZipFile(path) as archive:
        records = json.loads(archive.read("model.json"))["records"]
    held = {schema_line(find_record(record["type"])) for record in records}
    new = held - {*(VERSION_1 / "schema.txt").read_text().splitlines()}
    path.with_suffix(".txt").write_text("".join(f"{line}\n" for line in sorted(new)))


if __name__ == "__main__":
    for module in sorted(ADDED.glob("*.py")):
        kinds = importlib.import_module(f"tests.storage.added.{module.stem}").KINDS
        for kind, build in kinds.items():
            if not (path := ADDED / f"{kind}.symprop").exists():
                freeze(path, *quietly(build))

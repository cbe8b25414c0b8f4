"""Files of every version open for good, and the format does not drift."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from symprop.core.formula import functions
from symprop.core.formula.operation import OPERATIONS
from symprop.storage import codec, load
from symprop.storage.catalogue import all_records
from tests.storage.editing import CURRENT, FIXTURES, VERSION_1, Opened, schema_line
from tests.storage.models import KINDS, numbers

ROOT = Path(__file__).parents[2]
# Without those that a test or the manual registers, whose classes come from elsewhere.
RECORDS = [r for r in all_records() if r.cls.__module__.startswith("symprop.")]
NEWEST = [kind for kind, path in FIXTURES.items() if path.parent == CURRENT]
RULE = "Files must stay readable: see 'Changing the format' in docs/file-format.md."


@pytest.mark.parametrize("kind", FIXTURES)
def test_a_frozen_file_gives_the_numbers_of_the_model_that_was_saved(kind):
    expected = json.loads(FIXTURES[kind].with_suffix(".json").read_text())
    rows = expected.pop("rows", None)
    found = numbers(load(FIXTURES[kind]), rows)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9, err_msg=name)


def test_the_fixtures_hold_every_record():
    held = {record["type"] for kind in NEWEST for record in Opened(kind).records}
    assert held == {record.name for record in RECORDS}


def test_no_record_has_changed_since_it_was_frozen():
    pinned = (CURRENT / "schema.txt").read_text().splitlines()
    assert sorted(map(schema_line, RECORDS)) == sorted(pinned), RULE


def test_the_manual_lists_every_record_and_operation():
    page = re.sub(r"\n {4}", " ", (ROOT / "docs" / "file-format.md").read_text())
    assert [line for line in map(schema_line, RECORDS) if f"\n{line}\n" not in page] == []
    # Both ways, so that no name of the format can be lost unnoticed.
    listed = page.partition("A `function` is one of these")[2].partition("- A condition")[0]
    stored = {name for name, operation in OPERATIONS.items() if operation.stored}
    assert {*re.findall(r"`(\w+)`", listed)} - {"function", "operation"} == stored, RULE


def test_every_function_of_a_formula_has_a_name_in_the_format():
    assert all(operation.stored for operation in functions.FUNCTIONS.values()), RULE


def test_no_attribute_is_left_out_of_a_record():
    for kind in NEWEST:
        opened = Opened(kind)
        reader = codec.Reader(opened.arrays)
        for stored in opened.records:
            reader.add(stored)
            record, value = reader.entries[-1].record, reader.entries[-1].value
            if dataclasses.is_dataclass(value):
                held = {field.name for field in dataclasses.fields(value)}
            elif record.family not in ("term", "index"):
                held = set(vars(value))
            else:
                continue
            covered = {record.attributes.get(name, name) for name in record.fields}
            missed = held - covered - {*record.derived}
            assert not missed, f"The record {record.name!r} would lose {missed}. {RULE}"


WITHOUT_SKLEARN = """
import sys
sys.modules["sklearn"] = None
from symprop.storage import load
folder = sys.argv[1]
for kind in ("distributions", "curve", "estimates"):
    load(f"{folder}/{kind}.symprop")
assert "symprop.adapters" not in sys.modules
import json
from tests.storage.models import KINDS, numbers
print(json.dumps({kind: numbers(load(f"{folder}/{kind}.symprop")) for kind in KINDS}))
"""


@pytest.mark.slow
def test_loading_and_propagating_need_no_scikit_learn():
    command = [sys.executable, "-c", WITHOUT_SKLEARN, str(VERSION_1)]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    found = json.loads(run.stdout)
    for kind in KINDS:
        for name, values in json.loads((VERSION_1 / f"{kind}.json").read_text()).items():
            np.testing.assert_allclose(found[kind][name], values, rtol=1e-9)

"""Files of every version open for good, and the format does not drift."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symprop as sp
from symprop import records
from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.formula.operation import OPERATIONS
from symprop.core.source import Source
from symprop.nodes.base import Node
from symprop.storage import load
from symprop.storage.catalogue import all_records, find_record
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


def test_the_manual_lists_every_operation():
    page = (ROOT / "docs" / "file-format.md").read_text()
    # Both ways, so that no name of the format can be lost unnoticed.
    listed = page.partition("A `function` is one of these")[2].partition("- A condition")[0]
    stored = {name for name, operation in OPERATIONS.items() if operation.stored}
    assert {*re.findall(r"`(\w+)`", listed)} - {"function", "operation"} == stored, RULE


def test_every_function_of_a_formula_has_a_name_in_the_format():
    assert all(operation.stored for operation in functions.FUNCTIONS.values()), RULE


def test_no_setting_of_a_distribution_is_left_out_of_its_record():
    stored = {*find_record("normal").fields}
    assert {*vars(sp.Normal(1, 1))} == stored, RULE


def test_a_dataclass_is_stored_by_its_annotations(monkeypatch):
    @dataclasses.dataclass
    class Gauge:
        label: str | None
        knots: Array
        sources: tuple[Source, ...]
        parts: dict[str, Node]
        share: float
        cache: dict = None

    monkeypatch.setattr(records, "REGISTRY", dict(records.REGISTRY))
    with pytest.raises(sp.SympropError, match="State its sizes"):
        records.store(Gauge, "gauge")
    sizes = {"knots": "*, count", "sources": "count"}
    records.store(Gauge, "gauge", **sizes, share=records.POSITIVE, derived=("cache",))
    assert schema_line(records.REGISTRY[Gauge]) == (
        "gauge: label text?; knots float64[*, count]; sources list(<source>, count); "
        "parts map(text, <node>); share positive"
    )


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

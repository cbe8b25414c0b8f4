import runpy
from pathlib import Path

import pytest


def test_each_penalty_finds_the_scatter_and_covers_new_rows():
    example = runpy.run_path(Path(__file__).parents[2] / "examples/penalties.py")
    assert list(example["coverage"].values()) == pytest.approx([0.95] * 3, abs=0.03)
    assert list(example["scatter"].values()) == pytest.approx([1] * 3, abs=0.15)

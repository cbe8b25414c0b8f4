"""Screening, planning and refitting, against the truth that the example simulates."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "next_experiments.py"


def test_the_shortlist_is_good_and_the_band_narrows_as_promised():
    found = runpy.run_path(str(EXAMPLE))
    shortlist = found["shortlist"]
    specimens = found["measure"](shortlist.loc[shortlist.index.repeat(200)])
    thickness = np.random.default_rng(0).normal(80, 1, len(specimens))
    passes = (thickness / np.exp(specimens.log_wear) > 13) & (thickness * specimens.density < 120)
    assert passes.mean() == pytest.approx(found["chance"][shortlist.index].mean(), abs=0.2)
    assert passes.mean() > 10 * found["chance"].mean()
    promised, real = (
        (found[f"std_{key}"] / found["std_before"]) ** 2 for key in ("promised", "after")
    )
    assert promised < 0.5
    assert real == pytest.approx(promised, abs=0.1)

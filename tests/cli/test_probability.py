"""Conditions and medians on the command line."""

import json
import math

import pytest
from scipy import stats

from tests.cli.test_commands import table

approx = pytest.approx


def test_eval_prints_the_chance_of_each_condition(symprop):
    line = 'eval "y = 2*x" x=1+-0.5 limit=3 --probability "y > limit" --probability "0 < x < 1.5"'
    status, output, _ = symprop(line)
    assert status == 0 and "Budget of limit" not in output
    assert output.endswith("P(y > limit) = 0.1587\n\nP(0 < x < 1.5) = 0.8186\n")
    found = json.loads(symprop(f"{line} --json")[1])
    assert (found["probability"], found["results"]["y"]["median"]) == approx((0.158655, 2), 1e-5)


def test_run_ends_each_row_with_medians_and_chances(symprop, tmp_path):
    (tmp_path / "m.toml").write_text('equations = "y = exp(x); cost = 2*n"')
    (tmp_path / "d.csv").write_text("x,u_x,n\n0,0.5,1\n1,0.5,2\n1,0.5,9\n")
    run = f"run {tmp_path}/m.toml --data {tmp_path}/d.csv --method auto --outputs y"
    rows = table(symprop(f'{run} --probability "y > 1 and cost < 5"')[1])
    assert list(rows[0])[-3:] == ["y_high", "y_median", "probability"]
    assert [float(row["y_median"]) for row in rows] == approx([1, math.e, math.e], rel=1e-3)
    expected = [0.5, stats.norm.cdf(2), 0]
    assert [float(row["probability"]) for row in rows] == approx(expected, abs=1e-3)
    status, output, errors = symprop(f'{run} --probability "y >> 1"')
    assert (status, output) == (1, "")
    assert "column 4" in errors

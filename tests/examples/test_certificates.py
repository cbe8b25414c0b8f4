import json
import math
import statistics
from pathlib import Path

import pytest
from scipy import stats

from symprop.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
THERMOMETER = ["run", f"{EXAMPLES}/thermometer.toml", "--data", f"{EXAMPLES}/data/thermometer.xlsx"]


def test_the_end_gauge_has_its_published_figures(capsys):
    assert main(["run", f"{EXAMPLES}/end_gauge.toml", "--certificate", "--level", "0.99"]) == 0
    output = capsys.readouterr().out
    assert "ν = 16.7, k = 2.92" in output
    assert "l = (50000838 ± 93) nm" in output


def test_from_a_workbook_to_a_certificate(capsys, tmp_path):
    readings = [60.14, 60.11, 60.15]
    type_a = statistics.variance(readings) / 3
    variance = type_a + 0.015**2 + 0.005**2 / 3 + 0.01**2 / 3 + 0.008**2 / 2
    U = stats.t.ppf(0.975, int(variance**2 / (type_a**2 / 2))) * math.sqrt(variance)
    assert main([*THERMOMETER, "--certificate", "--json"]) == 0
    warm = json.loads(capsys.readouterr().out)["results"]["error"]["certificate"][2]
    assert warm["point"] == "warm"
    assert (warm["value"], warm["U"]) == pytest.approx((statistics.mean(readings) - 60.021, U))
    page, table = tmp_path / "page.html", tmp_path / "table.md"
    assert main([*THERMOMETER, "--k", "2", "--report", str(page), "--output", str(table)]) == 0
    for file in (page, table):
        assert f"k = 2.00, U = {2 * math.sqrt(variance):.4f} degC" in file.read_text()

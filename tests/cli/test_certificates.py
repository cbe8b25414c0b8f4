"""From a workbook to a certificate with decisions."""

import csv
import html
import io
import json
import re
from pathlib import Path

import pytest
from scipy import stats

from symprop import Model, Normal, fit

EXAMPLES = Path(__file__).parents[2] / "examples"
THERMOMETER = f"run {EXAMPLES}/thermometer.toml --data {EXAMPLES}/data/thermometer.xlsx"
ROWS = "Serial:,<b>A12</b>\nid,x,u_x,mpe\na,0.02,0.01,0.1\nb,0.09,0.01,0.1\nc,0.09,0.01,0.2\n"
RUN = "run y=x --data rows.csv"


@pytest.mark.parametrize(
    ("limits", "passed"),
    [
        ("-0.1:0.1", "yes no no"),
        ("-0.1 0.1", "yes no no"),
        ("-mpe:mpe", "yes no yes"),
        ("0.05:", "no yes yes"),
    ],
)
def test_each_point_passes_or_fails(symprop, limits, passed):
    output = symprop(f"{RUN} --limits {limits} --output out.csv", rows_csv=ROWS)
    rows = list(csv.DictReader(io.StringIO(Path("out.csv").read_text())))
    assert [row["passed"] for row in rows] == [str(word == "yes") for word in passed.split()], (
        output
    )
    assert float(rows[0]["accept_low"]) == pytest.approx(float(rows[0]["low"]) + 0.0196, abs=1e-6)


def test_a_tolerance_may_be_a_share_of_a_column(symprop):
    command, rows = (
        "run y=x --unit y=mm --data rows.csv --json --limits",
        "x (mm),L (m),p\n1,2,5%\n",
    )
    record = json.loads(symprop(f"{command} :1+p*L", rows_csv=rows)[1])["results"]["y"]
    assert record["conformity"][0]["high"] == pytest.approx(101)
    assert "does not convert to mm" in symprop(f"{command} :p")[2]


def test_one_value_gets_its_decision_and_the_rule(symprop):
    command = "eval y=x 'x=9.99(1) mm' --unit y=mm --limits '0.9 cm:1 cm'"
    output = symprop(command)[1]
    assert "Decision: fail. Tolerance: 9 to 10. Acceptance: 9.0196 to 9.9804" in output
    assert "conformity: 84.1%" in output and "at least 97.5%" in output
    (decision,) = json.loads(symprop(f"{command} --json")[1])["results"]["y"]["conformity"]
    assert decision["probability"] == pytest.approx(stats.norm.cdf(1))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--limits 1", "Give LOW:HIGH"),
        ("--limits 2:1", "must lie below"),
        ("--limits :", "needs a tolerance"),
        ("--limits :mep", "no column 'mep'"),
        ("z=2*x --limits 0:1", "Choose with --outputs"),
        ("--rows 5:2", "--rows got"),
    ],
)
def test_bad_limits_are_refused(symprop, flags, message):
    status, _, messages = symprop(f"{RUN} {flags}", rows_csv=ROWS)
    assert status == 1 and message in messages


def test_a_certificate_leads_with_its_details_and_its_decisions(symprop):
    symprop(f"{RUN} --limits -mpe:mpe --report c.html --title '<i>No. 7'", rows_csv=ROWS)
    page = Path("c.html").read_text()
    order = ["<h1>&lt;i&gt;No. 7", "<dt>Serial</dt><dd>&lt;b&gt;A12", "rows.csv", ">fail<", "y[a]"]
    assert sorted(order, key=page.index) == order
    assert "<details" not in page  # which would not print


def test_the_thermometer_has_one_spelling_of_its_unit_and_its_reference_as_the_axis(symprop):
    output = symprop(f"{THERMOMETER} --certificate")[1]
    assert {*re.findall(r"\S*(?:degC|°C)", output)} == {"degC"}
    symprop(f"{THERMOMETER} --report c.html")
    page = html.unescape(Path("c.html").read_text())
    assert "delta_degC" not in page and ">°C<" not in page
    assert ">reference in degC</th>" in page and ">U_reference in" not in page


def test_details_make_a_report_a_certificate(tmp_path):
    result = Model("m = x", x=Normal(100, 0.02, unit="g")).with_units({"m": "g"}).propagate()
    result.report(tmp_path / "c.html", title="Weight", details={"Serial": 12})
    page = (tmp_path / "c.html").read_text()
    assert (
        page.index("<dd>12</dd>") < page.index("m = (100.000 ± 0.039) g") < page.index("Equations")
    )


def test_a_reading_that_the_curve_never_reaches_gets_one_warning(symprop):
    data = {"x": [1, 2, 3, 5, 9], "y": [0.5, 0.66, 0.76, 0.83, 0.9]}
    fit("y = a*x/(b + x)", data, {"a": 1, "b": 1}).save("c.symprop")
    messages = symprop("run c.symprop z=2*x --inverse x --data r.csv", r_csv="y\n0.6\n5\n")[2]
    assert messages.count("warning:") == 1 and "never reaches y = 5" in messages

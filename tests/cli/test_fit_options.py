"""The command line gives the fits that Python does."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from symprop import Normal, fit, fit_groups, load

rng = np.random.default_rng(0)
X = np.linspace(1, 6, 24)
TABLE = pd.DataFrame({"day": np.tile(["007", "7", "b", "c"], 6), "x": X})
TABLE["y"] = 1 + 2 * X + np.tile([0.3, -0.2, 0.1, 0], 6) + rng.normal(0, 0.1, 24)
LINE, START = "y = a + b*x", {"a": 0, "b": 1}
FIT = f"fit '{LINE}' --data rows.csv --start a=0 b=1 --no-check"
COV = 0.04 * (np.eye(24) + 0.5)


def same(output, fitted):
    found, expected = json.loads(output)["parameters"], fitted.summary().to_frame()
    return pd.DataFrame(found).T[expected.columns].to_numpy() == approx(expected.to_numpy(), 1e-5)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--groups day", {"groups": "day"}),
        ("--autocorrelation x", {"autocorrelation": "x"}),
        ("--cov cov.csv", {"cov": COV}),
        ("--prior b=2.00+-0.01 --bounds a=0: b=:9", {"prior": {"b": Normal(2, 0.01)}}),
    ],
)
def test_options(symprop, flags, options):
    files = {
        "rows_csv": TABLE.to_csv(),
        "cov_csv": pd.DataFrame(COV).to_csv(header=False, index=False),
    }
    status, output, messages = symprop(f"{FIT} --json {flags}", **files)
    assert (status, messages) == (0, "")
    assert same(output, fit(LINE, TABLE, START, check=False, **options))


def test_errors_in_x_and_several_responses_come_from_the_table(symprop):
    table = TABLE.assign(u_x=0.05, z=rng.normal(3 * X, 0.2), u_z=0.2)
    command = f"{FIT} 'z = (a + b)*x' --uncertainty x=u_x --json --output residuals.csv"
    data = {**table, "x": Normal(X, 0.05)}
    for flags, sigma in [("", {"z": 0.2}), ("--sigma y=0.3", {"y": 0.3, "z": 0.2})]:
        expected = fit([LINE, "z = (a + b)*x"], data, START, sigma=sigma, check=False)
        assert same(symprop(f"{command} {flags}", rows_csv=table.to_csv())[1], expected)
    assert pd.read_csv("residuals.csv").residual.tolist() == approx(
        list(expected.residuals.residual), abs=1e-5
    )


def test_one_fit_for_each_label(symprop):
    command = f"{FIT} --by day --shared b --json --output each.csv --save each.symprop"
    expected = fit_groups(LINE, TABLE, START, "day", shared=["b"])
    assert same(symprop(command, rows_csv=TABLE.to_csv())[1], expected)
    each = pd.read_csv("each.csv", dtype={"day": str})
    assert (each.day.tolist(), each.a_std.tolist()) == (
        ["007", "7", "b", "c"],
        approx(list(expected.std.a)),
    )
    assert load("each.symprop").propagate(outputs="a")["a"].mean().std == approx(
        expected.parameters["a"].mean().std
    )


def test_a_saved_calibration_is_read_backwards(symprop):
    symprop(f"{FIT} --save line.symprop", rows_csv=TABLE.to_csv())
    command, line = "run line.symprop --inverse x --data new.csv", load("line.symprop")
    table = "id,y,dilution\np,5,10\nq,9,2\n"
    status, output, _ = symprop(f"{command} --readings 3 c=x*dilution", new_csv=table)
    found, expected = pd.read_csv(io.StringIO(output)), line.inverse("x", [5, 9], readings=3)
    assert (status, found.id.tolist()) == (0, ["p", "q"])
    assert found.c_low.tolist() == approx(expected.interval()[0] * [10, 2])
    found = pd.read_csv(io.StringIO(symprop(command, new_csv="y,u_y\n5,0.5\n")[1]))
    assert found.x_std[0] == approx(line.inverse("x", Normal(5, 0.5)).std)
    assert "x = " in symprop("run line.symprop --inverse x y=7 --budget")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{FIT} --shared b", "needs --by"),
        (f"{FIT} --by day --groups day", "takes no --groups"),
        (f"{FIT} --bounds a=0", "NAME=LOW:HIGH"),
        (f"{FIT} --cov rows.csv", "is no matrix"),
        (f"{FIT} --groups week", "no column 'week'"),
        ("run double.toml --inverse x --data rows.csv", "saved by symprop fit"),
        ("run double.toml --readings 3 --data rows.csv", "need --inverse"),
    ],
)
def test_errors_name_the_cause(symprop, command, message):
    status, _, messages = symprop(command, rows_csv=TABLE.to_csv())
    assert status == 1 and message in messages


def test_a_saved_fit_keeps_the_units_of_its_header(symprop):
    rows = TABLE[["x", "y"]].set_axis(["x (mg/L)", "y (mV)"], axis=1).to_csv(index=False)
    assert symprop(f"{FIT} --save line.symprop", rows_csv=rows)[0] == 0
    slope, intercept = np.polyfit(X, TABLE["y"], 1)
    backwards = "run line.symprop --inverse x --data samples.csv"

    def result(command, name, samples):
        status, output, messages = symprop(command, samples_csv=samples)
        assert (status, messages) == (0, "")
        row = pd.read_csv(io.StringIO(output)).iloc[0]
        return row[name], row[f"{name}_unit"]

    x = (7 - intercept) / slope
    assert result(backwards, "x", "y (V)\n0.007\n") == (approx(x), "mg/L")
    assert result(backwards, "x", "y\n7\n") == (approx(x), "mg/L")
    assert result(f"{backwards} c=x --unit c=g/L", "c", "y\n7\n") == (approx(x / 1000), "g/L")
    forwards = "run line.symprop --data samples.csv"
    assert result(forwards, "y", "x (g/L)\n0.003\n") == (approx(intercept + 3 * slope), "mV")
    status, _, messages = symprop(f"{backwards} --unit x=g/L", samples_csv="y\n7\n")
    assert status and "cannot change to g/L" in messages


def test_a_header_with_a_unit_that_is_none_is_fitted_as_plain_numbers(symprop):
    rows = TABLE[["x", "y"]].set_axis(["x (mg/L)", "y (peak area)"], axis=1).to_csv(index=False)
    status, output, messages = symprop(f"{FIT} --json", rows_csv=rows)
    assert status == 0 and "the fit keeps no units" in messages
    assert same(output, fit(LINE, TABLE, START, check=False))

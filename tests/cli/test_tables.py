"""Tables as laboratories save them."""

import csv
import datetime
import io
import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from symprop import Normal, SympropError, fit

RUN = "run double.toml --data rows.csv"
LINE = "fit y=a+b*x --start a=0 b=1 --json --data rows.csv"
SPEED = 'equations = "v = s/t"\nunits = { v = "m/s" }'


def column(output, name):
    return [float(row[name] or "nan") for row in csv.DictReader(io.StringIO(output))]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(
        st.tuples(st.integers(-(10**7), 10**7), st.integers(1, 999)), min_size=1, max_size=4
    ),
    delimiter=st.sampled_from([",", ";", "\t", "|", "  ", "workbook"]),
    mark=st.sampled_from(".,"),
    width=st.sampled_from(["u_x", "x_std", "u(x)", "in the cell"]),
    unit=st.sampled_from([None, "{} (mm)", "{} [mm]", "{} / mm", "beneath"]),
    extras=st.sets(st.sampled_from(["title", "hash", "comment", "blank", "label", "crlf", "foot"])),
)
def test_a_table_gives_the_same_result_in_every_form(
    symprop, rows, delimiter, mark, width, unit, extras
):
    def written(number):
        text = f"{number / 100:.2f}".replace(".", mark)
        return number / 100 if delimiter == "workbook" and width != "in the cell" else text

    titles = ["x"] if width == "in the cell" else ["x", width]
    lines = [[written(x), written(u)] for x, u in rows]
    lines = [[f"{x}+-{u}"] for x, u in lines] if width == "in the cell" else lines
    head = [[unit.format(title) for title in titles]] if unit and "{" in unit else [titles]
    head += [["(mm)"] * len(titles)] * (unit == "beneath")
    if "label" in extras:
        head = [["id" if row is head[0] else "-", *row] for row in head]
        lines = [[f"1.{place}", *row] for place, row in enumerate(lines)]
    head[0][0] = "# " * ("hash" in extras) + head[0][0]
    lines = (
        [["Run 7"]] * ("title" in extras) + head + [["# checked"]] * ("comment" in extras) + lines
    )
    lines += [[]] * ("blank" in extras) + [["# end of run"]] * ("foot" in extras)
    if delimiter == "workbook":
        found = symprop("run double.toml --data rows.xlsx", rows_xlsx=workbook(data=lines))
    else:
        end = "\r\n" if "crlf" in extras else "\n"
        needs_quotes = {",": ",", "  ": "/"}.get(delimiter, "\0")
        cells = [[f'"{c}"' if needs_quotes in c else c for c in row] for row in lines]
        found = symprop(RUN, rows_csv="".join(delimiter.join(row) + end for row in cells))
    status, output, messages = found
    assert status == 0, messages
    assert column(output, "y") == pytest.approx([x / 50 for x, _ in rows])
    assert column(output, "y_std") == pytest.approx([u / 50 for _, u in rows])


@pytest.mark.parametrize(
    ("content", "flags", "y", "std", "note"),
    [
        ("id,x\ns2,2\n# s3,3\n#s5,5\ns4,4\n", "", [4, 8], None, "2 commented out (lines 3, 4)"),
        ("id,x\n#1,2\n#2,4\n", "", [4, 8], None, ""),
        ("#,x\n1,2\n2,4\n", "", [4, 8], None, ""),
        ("x,u_x\n1,0.1\n,\n3,0.1\n", "", [2, np.nan, 6], None, "1 of 3 rows"),
        ("x\n1\n\n3\n\n", "", [2, np.nan, 6], None, "1 blank"),
        ("x,z\n1,2\n,\nExported on Monday\n", "", [2], None, "1 below the table (line 4)"),
        ("# x and z, measured\nx,z\n1,2\n", "", [2], None, "1 above the header"),
        ("# x z\n1.0e+00 2.1\n 2.0e+00   3\n", "", [2, 4], None, ""),
        ("1,2\n3,4\n", "--columns z x", [4, 8], None, ""),
        ("1,5;2\n3,5;4\n", "--columns x,z", [3, 7], None, ""),
        ("BDL,2\n3,4\n5,6\n", "--columns z x", [4, 8, 12], None, ""),
        ("x,z\n-,min\n1,2\n", "", [2], None, ""),
        ("Length,Mass\n1,2\n", "--columns x z", [2], None, "1 above the header"),
        ("x,z\n120+-11,1\n25.00(2),2\n", "", [240, 50], [22, 0.04], ""),
        ("x,z\n1 m,1\n50 cm,2\n", "", [2, 1], None, "'x in m'"),
        ("x,z\n1,1\nbdl,2\n-999.0,3\n", "--missing BDL -999", [2, np.nan, np.nan], None, "2 of 3"),
        ("x,u(x)\n1,0.1\n", "", [2], [0.2], "'u(x)' is taken"),
        ("x,X,u_X\n1,2,0.1\n", "", [2], [0], ""),
        ("x,U_x,k_x\n1,0.3,3\n", "", [2], [0.2], "U_x/k_x"),
        ("x,U_x\n1,0.2\n", "--uncertainty x=U_x/2", [2], [0.2], ""),
        ("x,U_x,u_x\n1,0.2,0.1\n", "", [2], [0.2], "'u_x' is taken"),
        ("x,x_err\n1,0.2\n", "", [2], [0], "pass --uncertainty x=x_err"),
        ("x (mm),u_x (µm)\n1,100\n", "", [2], [0.2], "plain numbers: 'x in mm'"),
        ("x (mm),u_x (%)\n4,5\n", "", [8], [0.4], "relative"),
        ("x (%),u_x\n45%,2%\n", "", [90], [4], ""),
        ("x,u_x\n45%,2%\n", "", [0.9], [0.04], "45% is taken as 0.45"),
        ("x,u_x\nmg,-\n200,2%\n", "", [400], [8], "relative"),
        ("x;u_x\n200;2,5 %\n", "", [400], [10], "relative"),
        ("sample,x\nA,1\nB,2\n2B,3\nC,4\n", "", [2, 4, 6, 8], None, ""),
        ("sample,x\nA,-\n2B,3\n", "", [6], None, "1 beneath the header (line 2)"),
        ("Mode,x\nLower,400\nwavelength(nm),x,%T\n400,1,10\n", "", [2], None, "2 above"),
        ("x,z\n1,2\n\nx,z\n3,4\n5,6\n7,8\n", "--rows 4:6", [6, 10], None, ""),
        pytest.param("remark\n" * 200 + "x,z\n1,2\n", "--rows 201:", [2], None, "", id="late"),
        ("x;u_x\n1,234;0,5\n", "", [2.468], [1], ""),
        ("x,°\n1,2\n".encode("cp1252"), "--encoding cp1252", [2], None, ""),
        ("x\tz\n1\t2\n".encode("utf-16"), "--encoding utf-16", [2], None, ""),
        ("x\n0.00000000000000001234567\n", "", [2.469134e-17], None, ""),
    ],
)
def test_what_a_table_means(symprop, content, flags, y, std, note):
    status, output, messages = symprop(f"{RUN} {flags}", rows_csv=content)
    assert status == 0, messages
    assert column(output, "y") == pytest.approx(y, nan_ok=True, rel=1e-14, abs=0)
    assert std is None or column(output, "y_std") == pytest.approx(std)
    assert note in messages


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id;x;V\n1.1;1,234;2\n1.2;2,468;4\n", "line 2, column 2: '1,234'.*--decimal"),
        ("id,x\na,2\nb,3\nMean,2.5\nSD,0.7\n", "line 4, column 1: 'Mean' starts a summary"),
        ("id,x\na,2\nMittelwert:,2\nb,3\n", "line 3.*summary"),
        ("x,z\n1,2\n\nx,z,w\n3,4,5\n", "2 tables.*--rows 1:2 for .x., .z.; --rows 4:5"),
        ("x,z\n1,2\nx,z\n3,4\n", "--rows 1:2 .*--rows 3:4"),
        ("id,x\na,1\n#2,2\n", "line 3.*may be a label"),
        ("x,U_x\n1,0.2\n", "expanded.*--uncertainty x='U_x/2'"),
        ("x,U(x)\n1,0.2\n", "expanded"),
        ("x,u_x (mm)\n1,0.2\n", "'x' has no unit"),
        ("x (mm),x (in)\n25.4,1\n", "unclear"),
        ("x,u_x\n1+-1,0.2\n", "Both"),
        ("x,z\n1+-1,1\n2,1\n", "line 3.*give all an uncertainty"),
        ("1,2.1\n2,3.9\n", "no header.*--columns"),
        ("x,z\nBDL,1\n2,1\n", "line 2, column 1: 'BDL'.*--missing 'BDL'"),
        ("x,z\n<0.5,1\n", "--missing '<0.5'"),
        ("x,z\n5%,1\n6,1\n", "line 3, column 1: '6'"),
        ("x,z\r\r\n1,1\r\r\nbad,1\r\r\n", "line 3, column 1"),
        ("[Peaks]\nx,z\n1,2\n3,4\n\n[Trace]\nt,a,b\n5,6,7\n", "--rows 2:4 .*--rows 7:8 for 't'"),
        ("x,z\n1,2\n\nt,a\ns,V\n5,6\n", "--rows 1:2 .*--rows 4:6"),
        ("remark\n" * 200 + "x,z\n1,2\n", "below line 200.*--rows"),
        ("x,z\ninf,1\n", "line 2, column 1: 'inf'"),
        ("x,z\n2024-01-05,1\n", "date or a time"),
        ("x;z\n05.01.2024;1\n", "date or a time"),
        ("x,z\n12:30,1\n", "date or a time"),
        ("x,°\n1,2\n".encode("cp1252"), "--encoding cp1252"),
        ("x,z\n1,2\n".encode("utf-16-le"), "--encoding utf-16"),
    ],
)
def test_a_table_with_two_meanings_is_refused(symprop, content, message):
    status, output, messages = symprop(RUN, rows_csv=content)
    assert (status, output) == (1, "")
    assert re.search(message, messages), messages


def test_a_first_table_that_lacks_a_column_is_not_dropped(symprop):
    content = "s,n\n1,2\n\ns,t\n3,4\n"
    messages = symprop(
        "run v.toml --data rows.csv", v_toml='equations = "v = s/t"', rows_csv=content
    )[2]
    assert "--rows 1:2 for 's', 'n'; --rows 4:5" in messages


@pytest.mark.parametrize(
    "head", ["s (km),u_s,t [min]", "s,u_s,t\n(km),,(min)", "s,u_s,t\nkm,km,min"]
)
def test_the_units_of_a_header_are_used_by_a_model_with_units(symprop, head):
    files = {"rows_csv": f"{head}\n6,0.06,2\n", "v_toml": SPEED}
    for declared in ("", "--unit s=m t=h"):
        output = symprop(f"run v.toml --data rows.csv {declared}", **files)[1]
        assert column(output, "v") + column(output, "v_std") == pytest.approx([50, 0.5])
    messages = symprop("run v.toml --data rows.csv", rows_csv="s,t\n1,2\n")[2]
    assert "declare it with --unit" in messages


def test_a_width_in_the_model_follows_the_unit_of_its_values_column(symprop):
    model = 'equations = "y = x"\ninputs.x = { mean = "x", std = "s", unit = "m" }'
    output = symprop("run m.toml --data rows.csv", m_toml=model, rows_csv="x (mm),s\n5,1\n")[1]
    assert column(output, "y") + column(output, "y_std") == pytest.approx([0.005, 0.001])


def test_readings_come_from_several_columns(symprop):
    model = 'equations = "y = x"\ninputs.x = { values = ["a", "b", "c"] }'
    output = symprop("run m.toml --data rows.csv", m_toml=model, rows_csv="a,b,c\n1,2,3\n4,,6\n")[1]
    assert column(output, "y") + column(output, "y_std") == pytest.approx([2, 5, 3**-0.5, 1])


def test_labels_pass_through_unchanged_and_keep_their_groups(symprop):
    fit("y = a*x", {"x": [1, 2, 3], "y": [1.1, 1.9, 3.1]}, {"a": 1}).save("line.symprop")
    ids = ["007", "7", "1.10", "1.1"]
    content = "id,x,note\n" + "".join(f"{label},1,{label}\n" for label in ids)
    output = symprop("run line.symprop --data rows.csv --groups id", rows_csv=content)[1]
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [row["id"] for row in rows] == [row["note"] for row in rows] == ids


def test_only_the_inputs_of_the_chosen_outputs_are_needed(symprop):
    output = symprop("run double.toml 'c = 2*a' 'a = 3 +- 0.1; b = 1' --outputs c")[1]
    assert column(output, "c") + column(output, "c_std") == pytest.approx([6, 0.2])


def test_redirected_output_is_utf8_under_any_locale(symprop, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    symprop(RUN, rows_csv="x,μ\n1,2\n")
    assert stream.buffer.getvalue().decode().startswith("x,μ,y")


def test_the_budget_takes_the_place_of_the_table(symprop):
    output = symprop(f"{RUN} --budget", rows_csv="x,u_x\n1,0.1\n2,0.1\n")[1]
    assert re.match(r"Budget of y.*\n(.*\n)+x .* 0\.200 +100\.0%", output)


def test_a_workbook_is_read_from_the_sheet_that_fits(symprop):
    command, data = (
        "run double.toml --data rows.xlsx",
        [["x", "day"], [1.234, datetime.date(2024, 1, 5)]],
    )
    _, output, messages = symprop(command, rows_xlsx=workbook(Notes=[["Rig 2"]], Data=data))
    assert output.splitlines()[1].startswith("1.234,2024-01-05,2.468")
    assert "sheet 'Data' is read" in messages
    Path("rows.xlsx").write_bytes(workbook(A=data, B=[["x"], [5]]))
    assert "Choose one with --sheet" in symprop(command)[2]
    assert column(symprop(f"{command} --sheet b")[1], "y") == [10]
    assert "only 'A', 'B'" in symprop(f"{command} --sheet C")[2]
    assert "--decimal" in symprop(command, rows_xlsx=workbook(A=[["x"], [1.5], ["1,234"]]))[2]
    assert "formulas" in symprop(command, rows_xlsx=workbook(A=[["n", "x"], [1, "=1+1"]]))[2]
    assert "cannot be read as a workbook" in symprop(command, rows_xlsx="x\n1\n")[2]


X, Y, U = np.array([[1, 2, 3, 4], [2.1, 3.9, 6.3, 7.9], [0.1, 0.1, 0.3, 0.2]])


@pytest.mark.parametrize(
    ("head", "row", "flags"),
    [
        ("x,y,u_y", "{x},{y},{u}", ""),
        ("x,y", "{x},{y}+-{u}", ""),
        ("x,y (mV),u(y) (µV)", "{x},{y},{u}e3", ""),
        ("x,y (mV),U [µV],u_y", "{x},{y},{U}e3,9", "--sigma U/2"),
    ],
)
def test_fit_weighs_by_the_uncertainty_that_the_table_states(symprop, head, row, flags):
    rows = [row.format(x=x, y=y, u=u, U=2 * u) for x, y, u in zip(X, Y, U, strict=True)]
    output = symprop(f"{LINE} {flags}", rows_csv="\n".join([head, *rows]))[1]
    (slope, _), cov = np.polyfit(X, Y, 1, w=1 / U, cov="unscaled")
    found = json.loads(output)["parameters"]["b"]
    assert (found["value"], found["std"]) == pytest.approx((slope, cov[0, 0] ** 0.5))


def test_the_uncertainty_of_a_response_is_carried_to_its_logarithm(symprop):
    content = "x,y,u_y\n" + "".join(f"{x},{y},{u}\n" for x, y, u in zip(X, Y, U, strict=True))
    output = symprop(LINE.replace("y=", "log(y)="), rows_csv=content)[1]
    _, cov = np.polyfit(X, np.log(Y), 1, w=Y / U, cov="unscaled")
    assert json.loads(output)["parameters"]["b"]["std"] == pytest.approx(cov[0, 0] ** 0.5)


def test_fit_warns_of_a_row_of_means_under_any_label(symprop):
    rows = "id,x,y\na,1,2.1\nb,2,3.9\nc,3,6.3\nd,4,7.9\n"
    assert "Line 6 of rows.csv holds the mean" in symprop(LINE, rows_csv=rows + "ka,2.5,5.05\n")[2]
    assert "holds the" not in symprop(LINE, rows_csv=rows + "e,2.5,5.2\n")[2]


def test_fit_takes_errors_in_x_from_the_table(symprop):
    expected = fit("y = a + b*x", {"x": Normal(X, U), "y": Y}, {"a": 0, "b": 1}, sigma=0.1)
    rows = list(zip(X, U, Y, strict=True))
    apart = "x,u_x,y\n" + "".join(f"{x},{u},{y}\n" for x, u, y in rows)
    together = "x,y\n" + "".join(f"{x}+-{u},{y}\n" for x, u, y in rows)
    for content, flags in [(apart, "--uncertainty x=u_x"), (apart, ""), (together, "")]:
        output = symprop(f"{LINE} --sigma 0.1 {flags}", rows_csv=content)[1]
        slope = json.loads(output)["parameters"]["b"]
        assert slope["std"] == pytest.approx(expected.parameters["b"].std)
    exact = json.loads(symprop(f"{LINE} --uncertainty x=0", rows_csv=apart)[1])
    assert exact["parameters"]["b"]["value"] == pytest.approx(np.polyfit(X, Y, 1)[0])


def test_titles_given_by_hand_skip_an_instruments_preamble(symprop):
    content = "Model: 2 parameters\n1 Response\n14 observations made\nData: z x\n1 2\n3 4\n"
    _, output, messages = symprop(f"{RUN} --columns z x", rows_csv=content)
    assert column(output, "y") == [4, 8]
    assert "4 above the header" in messages


@pytest.mark.parametrize("value", ["5.2+0.3-0.1", "(5, 0.1)"])
def test_an_argument_that_may_state_an_uncertainty_is_refused(symprop, value):
    status, _, messages = symprop(f"eval 'x={value}'")
    assert status == 1 and "Write an uncertainty as in" in messages


def test_an_equation_runs_on_a_table_without_a_model_file(symprop):
    output = symprop("run 'z = k*x' k=2+-0.1 --data rows.csv", rows_csv="x\n3\n")[1]
    assert column(output, "z") + column(output, "z_std") == pytest.approx([6, 0.3])


def test_fit_refuses_a_row_of_sums_unless_it_lies_in_line(symprop):
    status, _, messages = symprop(LINE, rows_csv="x,y\n1,3.1\n2,4.9\n3,7.1\n4,9\n10,24.1\n")
    assert status == 1 and "line 6, column 2" in messages
    assert symprop(LINE, rows_csv="x,y\n1,1.01\n2,1.99\n2,2.01\n5,5\n10,10.01\n")[0] == 0


def test_fit_takes_the_measured_states_of_a_system_of_rates(symprop):
    t = np.arange(1.0, 6)
    A = np.exp(-0.3 * t) + np.array([1, -1, 0, 1, -1]) / 1000
    content = "t,A\n" + "".join(f"{time},{a}\n" for time, a in zip(t, A, strict=True))
    system = "'dA/dt = -k*A; dB/dt = k*A; A(0) = A0; B(0) = 0; A0 = 1 +- 0.001'"
    status, output, messages = symprop(
        f"fit {system} --start k=1 --json --data rows.csv", rows_csv=content
    )
    assert status == 0, messages
    assert json.loads(output)["parameters"]["k"]["value"] == pytest.approx(0.3, abs=0.002)


STANDARDS = [
    [f"Std {x}", x, y]
    for x, y in zip(range(0, 14, 2), [0.012, 0.197, 0.421, 0.598, 0.823, 1.004, 1.219], strict=True)
]
HEAD = ["id", "x", "y"]


@pytest.fixture(params=["csv", "xlsx"])
def fit_rows(request, symprop):
    """Fits a line to rows in either kind of file, and gives the status, record and messages."""

    def run(rows, flags=""):
        text = io.StringIO()
        csv.writer(text).writerows([HEAD, *rows])
        content = text.getvalue() if request.param == "csv" else workbook(A=[HEAD, *rows])
        command = f"{LINE.replace('csv', request.param)} --no-check {flags}"
        status, output, messages = symprop(command, **{f"rows_{request.param}": content})
        return status, json.loads(output or "{}"), messages

    return run


def is_line_of(record, rows):
    expected = np.polyfit(*np.array([row[1:] for row in rows if row], dtype=float).T, 1)
    return [record["parameters"][name]["value"] for name in "ba"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "line"),
    [
        (["", "Slope, SE", "Intercept, SE"], 10),
        (["Slope", "y-intercept"], 9),
        (["", "LOD"], 10),
        (["", "LOD (3s)", "LOQ (10s)"], 10),
        (["", "SE of slope", "R2"], 10),
        (["", "Steigung m"], 10),
        (["Limit of detection"], 9),
        (["", "Slope", "", "Std 14", "Std 16"], 10),
    ],
)
def test_results_below_a_table_are_refused(fit_rows, labels, line):
    status, _, messages = fit_rows(STANDARDS + [[own, 0.38, 0.045] * bool(own) for own in labels])
    assert status == 1
    assert f"line {line}, column 1: {next(filter(None, labels))!r} starts a summary" in messages


@pytest.mark.parametrize(
    "labels",
    [
        "Blank,LOD,LOQ,Mid,High",
        "Ridge,Slope,Valley,,Ridge,Valley,Slope",
        "R1,R1,R1,,R2,R2,R2",
        "R0,R1,,R2,,R3",
        "High,High,,LOQ,LOQ",
        "Ridge,,Slope,,Valley,,Shore",
        "Ridge,Valley,,North slope,Lodge",
    ],
)
def test_samples_may_be_named_like_results(fit_rows, labels):
    rows = [[own, *row[1:]] * bool(own) for own, row in zip(labels.split(","), STANDARDS)]  # noqa: B905
    status, record, messages = fit_rows(rows)
    assert status == 0 and is_line_of(record, rows)
    assert "is a result" not in messages and "summary" not in messages


def test_a_last_row_that_may_be_a_result_is_pointed_out(fit_rows):
    status, _, messages = fit_rows([*STANDARDS, ["LOD", 0.38, 0.045]])
    assert status == 0
    assert re.search("line 9 of .* is taken as data. If 'LOD' is a result", messages)


@pytest.mark.parametrize(
    "foot",
    [
        [["m", 0.10066, 0.0011], ["c", 0.0066, 0.0079]],
        [["c", 0.0066, 0.0079], ["m", 0.1007, 0.0011]],
        [["", 0.100660714285714, 0.006607142857], ["", 0.001096, 0.007904]],
    ],
)
def test_fit_warns_of_a_slope_under_any_label(fit_rows, foot):
    assert re.search("Line 9 .* holds the slope", fit_rows(STANDARDS + foot)[2])


def test_the_message_for_a_plain_column_says_how_to_declare_a_pure_number(symprop):
    command = "run v.toml w=v*n --data rows.csv --outputs w"
    messages = symprop(command, v_toml=SPEED, rows_csv="s (m),t (s),n\n6,2,10\n")[2]
    assert "pass --unit n=1." in messages
    assert column(symprop(f"{command} --unit n=1")[1], "w") == [30]


@pytest.mark.parametrize(
    ("place", "cells", "reason"),
    [
        (3, ["", "", ""], "without values (line 5)"),
        (0, ["-", "-", "-"], "without values (line 2)"),
        (0, ["", "–", "–"], "without values (line 2)"),
        (0, ["Units", "-", "-"], "beneath the header (line 2)"),
    ],
)
def test_fit_skips_a_row_without_values(fit_rows, place, cells, reason):
    rows = [*STANDARDS[:place], cells, *STANDARDS[place:]]
    _, record, messages = fit_rows(rows)
    assert is_line_of(record, STANDARDS) and not record["warnings"]
    assert f"1 line is not taken as data: 1 {reason}" in messages
    assert "Left out 1 of 8" in fit_rows([*rows, ["lost", 14, "-"]])[2]


def test_labels_stay_with_their_rows_around_an_empty_one(symprop):
    content = "id,x,y\na,1,2\na,2,4.1\n,,\nb,1,3\nb,2,6.1\n"
    output = symprop("fit y=k*x --start k=1 --by id --json --data rows.csv", rows_csv=content)[1]
    slopes = [own["value"] for own in json.loads(output)["parameters"].values()]
    assert slopes == pytest.approx([10.2 / 5, 15.2 / 5])


def edited(rows, hidden=(), merged=()):
    book = openpyxl.load_workbook(io.BytesIO(workbook(A=rows)))
    for line in hidden:
        book["A"].row_dimensions[line].hidden = True
    for cells in merged:
        book["A"].merge_cells(cells)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_hidden_rows_of_data_are_named(symprop):
    rows, command = [["Run 4"], HEAD, *STANDARDS], LINE.replace("csv", "xlsx")
    _, output, messages = symprop(command, rows_xlsx=edited(rows, hidden=[1, 4, 9, 30]))
    assert "hidden rows are taken as data (lines 4, 9)" in messages
    assert is_line_of(json.loads(output), STANDARDS)
    assert "hidden" not in symprop(command, rows_xlsx=edited(rows, hidden=[1, 30]))[2]


def test_a_merged_cell_counts_in_each_row_unless_it_is_the_response(symprop):
    rows = [own for name, x, y in STANDARDS for own in ([name, x, y], ["again", x, y + 0.01])]
    command, table = LINE.replace("csv", "xlsx"), [["Run 4"], HEAD, *rows]
    xs, ys = ([f"{c}{line}:{c}{line + 1}" for line in range(3, 17, 2)] for c in "BC")
    _, output, messages = symprop(command, rows_xlsx=edited(table, merged=["A1:C1", *xs]))
    assert is_line_of(json.loads(output), rows) and "Left out" not in messages
    assert "merged cells count in each of their rows, so also in lines 4, 6" in messages
    output = symprop("run double.toml --data rows.xlsx")[1]
    assert column(output, "y") == [2 * x for _, x, _ in rows]
    _, output, messages = symprop(command, rows_xlsx=edited(table, merged=xs + ys))
    assert is_line_of(json.loads(output), STANDARDS) and "7 merged with the row above" in messages
    assert json.loads(output)["figures"]["degrees of freedom"] == 5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run double.toml z=log(x)", "In 'z', line 5: log(-0.01)"),
        ("run double.toml z=x**2 --uncertainty x=0.05 --method linear", "first order in line 5,"),
        ("fit y=a*sqrt(x) --start a=1", "line 5: sqrt(-0.01)"),
        ("fit y=a*x --start a=1 --sigma x", "sigma is -0.01 in line 5."),
        ("fit y=a*x --start a=1", "line of that residual: 5\n"),
    ],
)
def test_a_row_is_named_by_its_line(symprop, command, message):
    content = "Run 4\nx,y\n5,5\n\n-0.01,3\n6,6\n7,7\n"
    _, output, messages = symprop(f"{command} --data rows.csv", rows_csv=content)
    assert message in output + messages
    with pytest.raises(SympropError, match="in row 1"):  # and Python still counts rows
        fit("y = a*x", {"x": [1, 2], "y": [1, 2]}, {"a": 1}, sigma=[1, -1])


def formatted(rows):
    """A workbook in which a pair is a value and its number format."""
    book = openpyxl.Workbook()
    for line, row in enumerate(rows, 1):
        for place, cell in enumerate(row, 1):
            value, form = cell if isinstance(cell, tuple) else (cell, "General")
            book.active.cell(line, place, value).number_format = form
    book.save(file := io.BytesIO())
    return file.getvalue()


BOOK = "run double.toml --data rows.xlsx"


@settings(derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    x=st.integers(1, 10**5),
    tenths=st.integers(1, 999),
    title=st.sampled_from(["u_x", "u_x (%)", "u(x) [%]"]),
    form=st.sampled_from(["0%", "0.00%", "0.0\\ %", "[Red]0%;-0%", '0.0"%"', "0\\%", '0" %"']),
    plain=st.sampled_from(["General", "0.0", "#,##0.00_);(#,##0.00)", "0.0E+00", '0" pcs"', "@"]),
)
def test_a_percentage_is_read_as_it_shows(symprop, x, tenths, title, form, plain):
    is_literal = '"' in form or "\\%" in form
    stored = tenths / (10 if is_literal else 1000)
    output = symprop(BOOK, rows_xlsx=formatted([["x", title], [(x / 8, plain), (stored, form)]]))[1]
    assert column(output, "y") + column(output, "y_std") == pytest.approx(
        [x / 4, x * tenths / 4000]
    )


def test_a_format_gives_its_unit_and_its_leading_zeros(symprop):
    rows = [["id", "x"], [(7, "000"), (5, '0" ppm"')]]
    output = symprop(f"{BOOK} --unit y=ppb", rows_xlsx=formatted(rows))[1]
    assert column(output, "y") == pytest.approx([10_000]) and "\n007," in output
    assert "in thousands" in symprop(BOOK, rows_xlsx=formatted([["x"], [(5000, "0.0,")]]))[2]


def with_stored_results(content, result, is_stale):
    """The workbook as a program saves it that stores `result` for every formula."""
    source, file = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    with zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            text = re.sub(r"</f><v ?(/>|></v>)", f"</f><v>{result}</v>", source.read(name).decode())
            target.writestr(name, text if is_stale else text.replace('fullCalcOnLoad="1"', ""))
    return file.getvalue()


def test_a_formula_counts_only_once_it_has_been_calculated(symprop):
    book = workbook(A=[["x", "u_x"], [200, "=A2*0.01"]])
    for stale in (book, with_stored_results(book, 0, is_stale=True)):
        assert "line 2, column 2: '=A2*0.01'" in symprop(BOOK, rows_xlsx=stale)[2]
    for result in (0, 2):
        output = symprop(BOOK, rows_xlsx=with_stored_results(book, result, is_stale=False))[1]
        assert column(output, "y_std") == [2 * result]
    trailing = workbook(A=[["x", "z"], [1], [2], ["=A3 + 1"]])
    assert "line 4, column 1" in symprop(BOOK, rows_xlsx=trailing)[2]
    unused = workbook(A=[["x", "z"], [1, "=A2"], [2, "=A3"]])
    assert column(symprop(BOOK, rows_xlsx=unused)[1], "y") == [2, 4]


def test_a_table_that_starts_in_another_column_keeps_its_labels(symprop):
    book = workbook(A=[[None, "id", "x", "u_x"], [None, "ice", 1, 0.1], [None, "steam", 2, 0.1]])
    assert "y[steam]" in symprop(f"{BOOK} --certificate", rows_xlsx=book)[1]

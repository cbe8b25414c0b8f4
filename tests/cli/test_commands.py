import csv
import io
import json
import math
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from symprop.adapters import from_sklearn

ROOT = Path(__file__).parents[2]
ARRHENIUS = (
    '"k = A*exp(-Ea/(R*T))" "A=1e13+-5%" "Ea=50.0(5) kJ/mol" "T=25+-0.5 degC" '
    '"R=8.314462618 J/(mol*K)"'
)


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.slow
def test_eval_prints_the_result_and_budget_and_warns_on_standard_error():
    command = [sys.executable, "-m", "symprop", "eval", *shlex.split(ARRHENIUS), "--method=linear"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert done.stdout.startswith("k = 1.74(37)e4")
    assert re.search(r"Ea .* kJ/mol .* 91\.8%", done.stdout)
    assert "warning" in done.stderr
    assert "--method auto" in done.stderr


def test_eval_as_json_with_options(symprop):
    status, output, _ = symprop(
        f"eval {ARRHENIUS} --method linear --json --level 0.9 --aleatoric T"
    )
    k = strict_json(output)["results"]["k"]
    assert status == 0
    assert (k["value"], k["std"]) == pytest.approx((17393.17968, 3661.918906))
    assert k["high"] - k["value"] == pytest.approx(1.644854 * 3661.918906)
    assert k["aleatoric_std"] ** 2 / k["std"] ** 2 == pytest.approx(0.02581, abs=1e-5)
    assert k["dof"] is None
    assert [line["source"] for line in k["budget"]] == ["Ea", "A", "T"]
    _, output, messages = symprop("eval y=x^2 --method auto x=0+-10 --json --report page.html")
    assert strict_json(output)["results"]["y"]["value"] == pytest.approx(100, rel=0.02)
    assert not messages
    assert "Monte Carlo" in Path("page.html").read_text()


CLEAN = "x,u_x\n1.5,0.1\n1200.25,0.25\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "x;u_x\n1,5;0,1\n1200,25;0,25\n",
        "x;u_x\n1,5;0,1\n1.200,25;0,25\n",
        'x,u_x\n1.5,0.1\n"1,200.25",0.25\n',
        "x\tu_x\r\n1.5\t0.1\r\n1 200.25\t.25\r\n",
        "\ufeff" + CLEAN,
        "\n\nx,u_x\n\n1.5,0.1\n\n1200.25,0.25\n,\n\n",
        " X , U_X ,\n 1.5 , 0.1,\n1200.25,0.25,\n",
        "Readings of x, March\nsep=,\n\n" + CLEAN,
        "x\n" + CLEAN + "# end\n",
    ],
)
def test_tables_as_people_save_them_give_the_clean_result(symprop, content):
    status, output, messages = symprop("run double.toml --data rows.csv", rows_csv=content)
    assert status == 0
    assert [(row["x"], row["y"], row["y_std"]) for row in table(output)] == [
        ("1.5", "3", "0.2"),
        ("1200.25", "2400.5", "0.5"),
    ]
    assert "'u_x' is taken as the standard uncertainty of 'x'" in messages


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,u_x\n1,5,0.1\n", "line 2, column 3: the row has 3 cells"),
        ("x,u_x\n1,0.1\n2\n", "line 3, column 2"),
        ("x,x\n1,2\n", "line 1, column 2: the header repeats 'x'"),
        ("x,z\n1,2\n\n3 mm,4\n", "line 4, column 1: '3 mm'"),
        ("x;z\n1,234;2\n", "line 2, column 1: '1,234' may have.*--decimal"),
        ("x;z\n1,5;2\n2.5;3\n", "line 3, column 1: '2.5'"),
        ("name,x\na,1\nb,2\nTotal,3\n", "line 4, column 1: 'Total'"),
        ('x,name\n1,"a\n2,b\n3,c\n', "line 2.*quotation"),
        ("xx,z\n1,2\n", "no column 'x'. Did you mean 'xx'"),
        ("x,z\n", "no rows"),
        ("", "is empty"),
        ("x,µ\n1,2\n".encode("cp1252"), "line 1, column 3: this is not UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_place(symprop, content, message):
    status, output, messages = symprop("run double.toml --data rows.csv", rows_csv=content)
    assert (status, output) == (1, "")
    assert re.search(message, messages)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.text('xu_,;\t"\n\r 01.-e#\0', max_size=30))
def test_any_table_gives_a_result_or_a_message(symprop, content):
    status, output, messages = symprop(
        "run double.toml --data rows.csv", rows_csv="x,u_x\n" + content
    )
    assert bool(status) == ("symprop: error:" in messages) == (not output)


def test_run_keeps_bad_rows_and_labels_as_text(symprop):
    content = 'id,x,y,s\n=cmd(),"1,234",7,1\n\x1b[2J,n/a,-8,1\n'
    command = "run double.toml --data rows.csv --decimal , --uncertainty x=s"
    _, _, messages = symprop(f"{command} --output out.csv", rows_csv=content)
    first, second = table(Path("out.csv").read_text())
    assert (first["id"], first["y"], first["y_data"], first["y_std"]) == (
        "'=cmd()",
        "2.468",
        "7",
        "2",
    )
    assert (second["id"], second["y"], second["y_data"]) == ("\\x1b[2J", "", "-8")
    assert second["y_valid"] == "False"
    assert "1 of 2 rows" in messages
    assert strict_json(symprop(f"{command} --json")[1])["results"]["y"]["value"] == [2.468, None]


def test_a_hand_written_model_with_units(symprop):
    files = ROOT / "examples"
    _, output, _ = symprop(f"run '{files}/rates.toml' --data '{files}/data/furnace_runs.csv'")
    k = 1.39e15 * math.exp(-271.9e3 / (8.314462618 * (460.5 + 273.15)))
    assert float(table(output)[0]["conversion"]) == pytest.approx(100 * -math.expm1(-k * 3600))


def test_a_hand_written_model_with_groups_and_distributions(symprop):
    model = """
        Equations = ["y = a + b + c + d"]
        [Inputs]
        a = "1+-1"
        b = { Mean = 2, std = 2 }
        c = { distribution = "Uniform", low = 0, high = 6, kind = "Aleatoric" }
        d = { value = "4.0(10)", kind = "aleatoric" }
        [[correlated]]
        members = ["a", "b"]
        corr = 0.5
    """
    (row,) = table(symprop("run model.toml", model_toml=model)[1])
    assert float(row["y"]) == 10
    assert float(row["y_epistemic_std"]) == pytest.approx(math.sqrt(7))
    assert float(row["y_aleatoric_std"]) == pytest.approx(2)
    assert float(table(symprop("run model.toml d=0")[1])[0]["y"]) == 6


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("equations = y = 2", "no valid TOML.*line 1"),
        ('equation = "y = 2"', "unknown key 'equation'. Did you mean 'equations'"),
        ("equations = 3", "equations must be text"),
        ("[inputs]\nx = {mean = 1, sd = 2}", "unknown key 'sd'. Did you mean 'std'"),
        ("[inputs]\nx = {mean = 1}", "standard deviation is missing"),
        ("[inputs]\nx = {distribution = 'uniform', low = 1}", "must be given high"),
        ("[inputs]\nx = {distribution = 'gauss'}", "unknown distribution"),
        ("[inputs]\nx = 2024-01-01", "a number, text or a table"),
        ("[[correlated]]\nmembers = ['q']\ncorr = 1", "names 'q'"),
        ("a = " + "[" * 5000, "too deep|no valid TOML"),
        ("", "must be a model"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_model_file_is_refused(symprop, model, message):
    status, _, messages = symprop("run model.toml", model_toml=model)
    assert status == 1
    assert re.search(message, messages)


def test_fit_saves_a_model_that_run_uses(symprop):
    rates = (ROOT / "examples/data/hi_decomposition.csv").read_text().split("\n", 1)[1]
    status, output, _ = symprop(
        'fit "log(k) = lnA - Ea/(R*T)" R=8.314462618 --data rates.csv --start lnA=20 Ea=1e5 '
        "--save model.symprop --json --report fit.html",
        rates_csv="T,k\n" + rates,
    )
    found = strict_json(output)["parameters"]
    assert status == 0
    assert (found["lnA"]["value"], found["lnA"]["std"]) == pytest.approx(
        (25.2038, 0.4117), abs=1e-4
    )
    assert (found["Ea"]["value"], found["Ea"]["std"]) == pytest.approx((185308, 2177), abs=1)
    assert "lnA" in Path("fit.html").read_text()
    (row,) = table(symprop("run model.symprop --data rows.csv", rows_csv="T\n600\n")[1])
    assert float(row["k"]) == pytest.approx(math.exp(25.2038 - 185308 / 8.314462618 / 600), 1e-3)


def test_run_takes_text_categories(symprop):
    X = pd.DataFrame({"metal": ["Pt", "Pd"] * 3, "load": [1.0, 2, 3, 4, 5, 6]})
    y = pd.Series([1.0, 4.1, 2.9, 6, 5.2, 7.9], name="rate")
    encoded = make_column_transformer(
        (OneHotEncoder(drop="first"), ["metal"]), remainder="passthrough"
    )
    pipeline = make_pipeline(encoded, LinearRegression()).fit(X, y)
    from_sklearn(pipeline, X, y).save("model.symprop")
    _, output, _ = symprop("run model.symprop --data rows.csv", rows_csv=X.to_csv(index=False))
    assert [float(row["rate"]) for row in table(output)] == pytest.approx(pipeline.predict(X))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval 'y = 2x' x=1", "operator is missing"),
        ("eval y=2*x X=1+-1", "Did you mean 'X'"),
        ("eval y=2*x x=1 x=2", "two values"),
        ("eval y=2*x x=1+-1 z=3", "No equation uses 'z'"),
        ("eval y=2*x x=1+-1 --level 95", "give 0.95"),
        ("eval y=2*x x=1+-1 --aleatoric q", "--aleatoric names 'q'"),
        ("eval y=2*x x=1+-1 --method fast", "invalid choice"),
        ("eval y=2*x x=1+-1 --report no/such/page.html", "cannot be written"),
        ("eval y=x+t 'x=1 m' 't=1 s'", "m and s"),
        ("run double.toml", "needs 'x'. Pass --data"),
        ("run missing.toml", "missing.toml: No such file"),
        ("run missing.symprop", "missing.symprop"),
        ("run rows.csv", "rows.csv"),
        ("run double.toml --data .", "directory"),
        ("run double.toml --data rows.csv --output rows.csv", "would replace"),
        ("run double.toml x=2 --data rows.csv", "has a column 'x', but"),
        ("run double.toml --data rows.csv --uncertainty q=s", "INPUT=COLUMN"),
        ("fit y=a*x --data rows.csv --start a=one", "plain numbers"),
        ("fit y=a*x --data rows.csv --start a=1", "no column 'y'"),
        ("", "required"),
    ],
)
def test_a_mistake_gives_a_message_and_a_failing_status(symprop, command, message):
    status, output, messages = symprop(command, rows_csv=CLEAN)
    assert status
    assert not output
    assert message in messages
    assert Path("rows.csv").read_text() == CLEAN


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md", "docs/certificates.md"])
def test_the_manuals_commands_run(symprop, page):
    shutil.copytree(ROOT / "examples", "examples")
    text = (ROOT / page).read_text().replace("\\\n", " ")
    for number, model in enumerate(
        re.findall(r"^```toml\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    ):
        Path(f"model{number or ''}.toml").write_text(model)
    commands = re.findall(r"^symprop ((?:eval|run|fit) .*)", text, re.MULTILINE)
    assert commands
    for command in commands:
        status, _, messages = symprop(command)
        assert status == 0, messages


def test_the_units_table_reaches_plain_inputs(symprop):
    model = """equations = "y = a + b + c"
    inputs = { a = "1.0(1) m", b = 50, c = "2000(0)" }
    units = { b = "cm", c = "mm" }"""
    status, output, _ = symprop("run sum.toml --json", sum_toml=model)
    assert status == 0
    assert json.loads(output)["results"]["y"]["value"] == pytest.approx(3.5)


def test_a_path_that_cannot_be_written_is_refused(symprop, monkeypatch):
    Path("loop").symlink_to("loop")
    assert "cannot be written" in symprop("run double.toml x=1 --output loop")[2]
    monkeypatch.setattr("os.access", lambda path, mode: False)  # root may write to any file
    assert "cannot be written" in symprop("run double.toml x=1 --output a.csv", a_csv="old")[2]
    assert Path("a.csv").read_text() == "old"


def test_units_and_other_columns_are_written_as_asked(symprop):
    _, output, _ = symprop("eval rho=m/V 'm=12.0(1) g' 'V=4 mL' --unit rho=g/mL")
    assert output.startswith("rho = 3.000(25) g/mL")
    _, output, _ = symprop("run double.toml --data rows.csv", rows_csv="id;x;z\n007;1;2,84\n")
    assert (table(output)[0]["id"], table(output)[0]["z"]) == ("007", "2.84")


def test_a_bare_bound_takes_the_declared_unit(symprop):
    law, area = "solve x in (0, 10): x^2 = a", "4.0(1) mm**2"
    toml = f'equations = "{law}"\n[inputs]\na = "{area}"\n[units]\nx = "mm"'
    for command in f"eval '{law}' 'a={area}' --unit x=mm", "run root.toml --budget":
        status, output, _ = symprop(command, root_toml=toml)
        assert status == 0 and "2.000(25) mm" in output

"""Tables and mathematics show the right figures, and names stay text in every format."""

import csv
import io
import re

import numpy as np
import pandas
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from symprop import Model, Normal, SympropError
from symprop.errors import printable
from symprop.printing.escaping import safe_cell
from tests.report.reading import Page

SUM = Model("y = a + b", a=Normal(1, 0.3, unit="m"), b=Normal(2, 0.4, unit="m", kind="aleatoric"))
PIECES = [*"<>&\"'`$\\{}[]()|*_~^%#=+-@;:!,\n\t\x1bμ ", "<b>", "a", "www.a.test", "&lt;"]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map(
    lambda own: "".join(own) + "n"
)


def mathematics(text):
    return Model(f"y = {text}")._repr_latex_().splitlines()[1].removeprefix("y &= ")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("b - a + x/x", r"b - a + \frac{x}{x}"),
        ("a - (b - c)", r"a - \left(b - c\right)"),
        ("(a + b)*c", r"\left(a + b\right) \cdot c"),
        ("-a*b", r"-a \cdot b"),
        ("a - -b*c", r"a - \left(-b \cdot c\right)"),
        ("-(a + b)", r"-\left(a + b\right)"),
        ("-a**2", "-{a}^{2}"),
        ("(-a)**2", r"{\left(-a\right)}^{2}"),
        ("(a**b)**c", r"{\left({a}^{b}\right)}^{c}"),
        ("(a/b)**c", r"{\left(\frac{a}{b}\right)}^{c}"),
        ("1.5e-7**a", r"{\left(1.5 \times {10}^{-7}\right)}^{a}"),
        ("2.5e13 + 1200", r"2.5 \times {10}^{13} + 1200"),
        ("sqrt(lambda) + T_in", r"\sqrt{{\lambda}} + T_{\mathrm{in}}"),
        ("atan2(a, flow_rate)", r"\mathrm{atan2}\left(a , \mathit{flow\_rate}\right)"),
        (
            "a if a <= 1 else b",
            r"\begin{cases} a & \text{if } a \le 1 \\ b & \text{otherwise} \end{cases}",
        ),
    ],
)
def test_formulas_are_set_as_typed(typed, expected):
    assert mathematics(typed) == expected


def test_a_model_shows_its_equations_and_inputs():
    page = Page(Model("k = A*exp(-E/T)", A=Normal(1, 0.1), E=3)._repr_html_())
    assert {"math", "mfrac"} <= set(page.tags) and "k=A⋅exp(−ET)" in page.text
    assert page.rows[1:] == [["A", "Normal(mean=1, std=0.1)"], ["E", "3"]]
    assert "From the data: 'T'" in page.text


def test_large_models_stay_short():
    chain = Model("\n".join(f"x{i + 1} = x{i} + 1" for i in range(500)))
    wide = Model("y = " + "+".join(f"x{i}" for i in range(500)))
    for model in (chain, wide):
        assert max(len(model._repr_html_()), len(model._repr_latex_())) < 30_000
    assert "460 more" in chain._repr_html_()


def test_an_estimate_shows_both_kinds_its_interval_and_its_unit():
    result = SUM.propagate()
    row = ["y", "3.000", "0.500", "0.300", "0.400", "2.020", "3.980", "m", "first order"]
    assert Page(result["y"]._repr_html_()).rows[1] == Page(result._repr_html_()).rows[1] == row


@pytest.mark.parametrize("method", ["linear", "quadratic", "montecarlo"])
def test_many_rows_show_their_ends_with_the_estimates_own_figures(method):
    data = pandas.DataFrame({"x": np.arange(1.0, 31)}, index=[f"r{i}" for i in range(30)])
    samples = 500 if method == "montecarlo" else None
    model = Model("y = a*x", a=Normal(1, 0.1, per_row=True))
    y = model.propagate(data, method=method, samples=samples)["y"]
    rows = Page(y._repr_html_()).rows
    assert len(rows) == 12 and rows[-1][0] == "r29"
    shown = [float(rows[-1][place]) for place in (2, 3, 6)]
    assert (rows[0][1], rows[-1][1]) == ("x", "30")
    assert shown == pytest.approx([y.value[-1], y.std[-1], y.interval()[0][-1]], abs=0.0051)


def test_every_table_has_an_html_form():
    y = SUM.propagate(samples=1000)["y"]
    for table in (y.budget(), y.advice(), y.validate(), y.sobol(), y.coverage([3, 4])):
        first = table._table().sections[0][0][0]
        assert Page(table._repr_html_()).rows[1][0] == first


def test_exports_hold_the_figures_and_write_what_they_return(tmp_path):
    budget = SUM.propagate()["y"].budget()
    assert "| b | 2.000 | 0.400 | m | 1.00 | 0.400 | 64.0% | aleatoric |" in budget.to_markdown()
    assert r"b & 2.000 & 0.400 & m & 1.00 & 0.400 & 64.0\% & aleatoric \\" in budget.to_latex()
    frame = pandas.read_csv(io.StringIO(budget.to_csv()), index_col="source")
    assert frame["share"].to_dict() == pytest.approx({"b": 0.64, "a": 0.36}, rel=1e-14)
    for export in (budget.to_markdown, budget.to_latex, budget.to_csv):
        assert export(tmp_path / "out") == (tmp_path / "out").read_text(encoding="utf-8")
        with pytest.raises(SympropError, match="cannot be written"):
            export(tmp_path / "absent" / "out")
    with pytest.raises(SympropError, match="lines=-1"):
        budget.to_latex(lines=-1)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(NAMES)
@example(r"\input{a}$x$")
@example("[link](a) <script>")
def test_names_stay_text(name):
    model = Model("y = 2*x", x=Normal(1, 0.1)).rename({"x": name})
    budget, shown = model.propagate(check=False)["y"].budget(), printable(name)
    assert Page(budget._repr_html_()).rows[1][0] == shown
    assert (
        shown in Page(model._repr_html_()).text and "script" not in Page(model._repr_html_()).tags
    )

    rendered = Page(MarkdownIt().enable(["table", "strikethrough"]).render(budget.to_markdown()))
    assert rendered.rows[1][0].strip() == shown.strip()
    assert set(rendered.tags) == {"p", "table", "thead", "tbody", "tr", "th", "td"}

    row = budget.to_latex().splitlines()[7].removesuffix(r"\\")
    commands = {"backslash", "sim", "hat", "mu", "quad"}
    assert set(re.findall(r"\\([a-zA-Z]+)", row)) <= commands
    unescaped = re.sub(r"\\.", "", row)
    assert unescaped.count("&") == 6 and not set("%#_^~") & set(unescaped)
    assert unescaped.count("{") == unescaped.count("}") and unescaped.count("$") % 2 == 0
    assert "$" not in re.sub(r"\\.", "", model._repr_latex_()[2:-2])

    for delimiter in ",;":
        _, line = csv.reader(io.StringIO(budget.to_csv()), delimiter=delimiter)
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in line)


@pytest.mark.parametrize(
    ("text", "safe"),
    [("=1+1", "'=1+1"), (" @a", "' @a"), ("-a", "'-a"), ("-1.5e3", "-1.5e3"), ("\t=1", r"\t=1")],
)
def test_safe_cells(text, safe):
    assert safe_cell(text) == safe

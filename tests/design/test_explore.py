"""The page of `Model.explore`: its figures, its limits, and its use in a browser."""

import json
import math
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from symprop import Model, Normal, SympropError
from symprop.adapters import from_sklearn
from tests.design.browser import chromium

SUM = Model("y = gain*x + e", gain=Normal(2, 0.1), e=Normal(0, 0.4, kind="aleatoric"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "page.html"


def content(path):
    return json.loads(re.search(r'id="content">(.*?)</script>', path.read_text("utf-8"))[1])


def assert_shows(text, number):
    """To the digits shown."""
    assert abs(float(text) - number) <= 0.5000001 * 10.0 ** -len(text.partition(".")[2])


def test_the_figures_are_those_of_the_closed_form(path):
    SUM.explore(path, {"x": (0, 10)}, {"x": 3}, condition="y > 5.5")
    page = content(path)
    start = page["controls"][0]["start"]
    assert page["controls"][0]["stops"] == [place / 10 for place in range(101)] and start == 30
    # u = √(0.3² + 0.4²) = 0.5, and Φ(1) = 84%.
    figures, budget = page["outputs"][0]["rows"][start].split(";")
    assert figures == "6.00 5.02 6.98 5.41 6.59" and page["chance"][start] == "84%"
    shares = {page["sources"][int(n)][0]: share for n, share in re.findall(r"(\d+):(\d+)", budget)}
    assert shares == {"e": "64", "gain": "36"}
    assert (page["chance"][0], page["chance"][-1]) == ("under 1%", "over 99%")


def test_a_lopsided_result_gets_its_true_band(path):
    Model("y = x*exp(e)", e=Normal(0, 0.5)).explore(path, {"x": [10, 20]})
    page = content(path)
    _, low, high = map(float, page["outputs"][0]["rows"][0].split(";")[0].split())
    assert (low, high) == pytest.approx((10 * math.exp(-0.98), 10 * math.exp(0.98)), abs=0.1)
    assert page["simulated"]


def test_a_variance_that_does_not_settle_costs_no_digits_and_raises_no_warning(path):
    Model("y = x*exp(e)", e=Normal(0, 2.5)).explore(path, {"x": [1, 2]})
    figures, budget = content(path)["outputs"][0]["rows"][0].split(";")
    truth = [1, math.exp(-4.9), math.exp(4.9)]
    assert [*map(float, figures.split())] == pytest.approx(truth, rel=0.05) and budget == "0:100"


@pytest.mark.parametrize(
    "ends", [(0, 1), (1, 365), (-3e-9, 7e-9), (1e-3, 1e9), (1e6, 1e6 + 1), (0.123456, 0.7654321)]
)
def test_stops_rise_from_end_to_end(path, ends):
    SUM.explore(path, {"x": ends})
    stops = content(path)["controls"][0]["stops"]
    assert (stops[0], stops[-1]) == ends and len(stops) > 90 and (np.diff(stops) > 0).all()


def test_outputs_that_are_exact_constant_or_sometimes_missing(path):
    model = Model("root = sqrt(x); twice = 2*c; one = 1", c=Normal(1e-9, 1e-11))
    model.explore(path, {"x": [-1, 4]})
    rows = [output["rows"] for output in content(path)["outputs"]]
    assert rows == [["", "2;"], ["2.000e-9 1.961e-9 2.039e-9;0:100"] * 2, ["1;"] * 2]


def test_the_page_opens_at_the_best_design(path):
    best = SUM.optimize({"x": (0, 10)}, minimize="x", condition="y > 5")
    SUM.explore(path, {"x": (0, 10)}, best, condition="y > 5")
    page = content(path)
    assert page["chance"][page["controls"][0]["start"]] == "95%"


@pytest.mark.slow
def test_the_fullest_page_stays_under_five_megabytes(path):
    errors = {f"e{i}": Normal(0, 1e-30, kind=("aleatoric", "epistemic")[i % 2]) for i in range(20)}
    model = Model("y = -1e-15*(1 + a + b + c) + " + " + ".join(errors), **errors)
    over = {name: np.linspace(0, 1, n) for name, n in {"a": 30, "b": 50, "c": 20}.items()}
    model.explore(path, over, condition="y < 0")
    assert len(content(path)["chance"]) == 30_000 and path.stat().st_size < 5_000_000


@pytest.mark.parametrize(
    ("over", "options", "message"),
    [
        ({"x": (1, 1)}, {}, "empty range"),
        ({"x": range(40_000)}, {}, "too many sliders or choices"),
        ({"x": (0, 1)}, {"data": {"x": 2}}, "which over does not offer"),
        ({"x": [0, 1]}, {"data": {"x": 0.5}}, "which over does not offer"),
        ({"x": (0, 1)}, {"outputs": "z"}, "no 'z'"),
        ({"x": (0, 1)}, {"outputs": []}, "1 to 6 outputs"),
        ({"x": (0, 1)}, {"condition": "y"}, "Expected a comparison"),
        ({"x": (0, 1)}, {"title": 3}, "must be text"),
    ],
)
def test_bad_input_leaves_no_file(path, over, options, message):
    with pytest.raises(SympropError, match=message):
        SUM.explore(path, over, **options)
    assert not list(path.parent.iterdir())


def test_seven_sliders_no_result_and_no_folder(path):
    with pytest.raises(SympropError, match=r"too many sliders.*78,125 settings"):
        Model("y = a + b + c + d + e + f + g").explore(path, dict.fromkeys("abcdefg", (0, 1)))
    with pytest.raises(SympropError, match="No setting gives a result for 'y'"):
        Model("y = log(x)").explore(path, {"x": (-2, -1)})
    with pytest.raises(SympropError, match="cannot be written"):
        SUM.explore(path / "page.html", {"x": (0, 1)})


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("no chromium on PATH to open the page")
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::symprop.ExtrapolationWarning")
@pytest.mark.parametrize("width", [1100, 360])
def test_each_control_moves_by_keyboard_and_shows_what_propagate_gives(browser, path, width):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"metal": ["Ni", "Pd", "Pt"] * 20, "T": rng.uniform(300, 400, 60)})
    y = X["metal"].map({"Ni": 1, "Pd": 3, "Pt": 2}) + X["T"] / 50 + rng.normal(0, 0.5, 60)
    encoder = make_column_transformer((OneHotEncoder(), ["metal"]), remainder="passthrough")
    rate = from_sklearn(make_pipeline(encoder, LinearRegression()).fit(X, y), X, y.rename("rate"))
    model = Model(rate, "made = share*rate*hours", share=Normal(0.9, 0.01))
    over = {"T": (300, 500), "metal": ["Ni", "Pd", "Pt"], "hours": [1, 2, 4]}
    model.explore(path, over, {"T": 350}, condition="made > 16")
    browser.open(path, width)

    moves = [
        ((), (350, "Pd", 2)),
        (("Tab", "ArrowRight"), (352, "Pd", 2)),
        (("End",), (500, "Pd", 2)),
        (("Home",), (300, "Pd", 2)),
        (("Tab", "ArrowDown"), (300, "Pt", 2)),
        (("Tab", "ArrowRight"), (300, "Pt", 4)),
        (("ArrowLeft", "ArrowLeft"), (300, "Pt", 1)),
    ]
    for keys, (T, metal, hours) in moves:
        browser.press(*keys)
        assert browser.texts("output") == [str(T), "", str(hours)]
        result = model.propagate({"T": T, "metal": metal, "hours": hours})
        made, (value, chance) = result["made"], browser.texts(".figure")
        ends = " to ".join(browser.texts(".band")).split(" to ")
        expected = [made.value, *made.interval(), *made.interval(kind="epistemic")]
        for text, number in zip([value, *ends], expected, strict=True):
            assert_shows(text, number)
        percent = f"{result.probability('made > 16'):.0%}"
        assert chance == {"0%": "under 1%", "100%": "over 99%"}.get(percent, percent)
        names, percents = (browser.texts(f".share > :{end}-child") for end in ("first", "last"))
        shares = {name: f"{share:.0%}" for name, share in made.budget().shares.items()}
        assert dict(zip(names, percents, strict=True)) == shares
        assert browser.texts("#far")[0].startswith("Outside" if T == 500 else "Within")
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
    assert browser.requests == [path.as_uri()] and not browser.complaints


@pytest.mark.slow
def test_names_stay_text(browser, path):
    x, y, e = "</script><img src=x.png>", "<b>$title</b>", "<!--<script>"
    title = "</title><script>document.body.remove()</script> $content"
    SUM.rename({"x": x, "y": y, "e": e}).explore(path, {x: (0, 1)}, title=title)
    browser.open(path)
    assert browser.texts("h1") == browser.texts("title") == [title]
    assert browser.texts("label") == [x] and f"{y} against {x}" in browser.texts("h2")
    assert e in browser.texts(".share span")
    assert browser.requests == [path.as_uri()] and not browser.complaints

    # As markup, the same name would have been noticed.
    path.write_text(x)
    browser.open(path)
    assert path.with_name("x.png").as_uri() in browser.requests

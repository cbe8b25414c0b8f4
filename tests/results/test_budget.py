import contextlib
import io

import pytest
from pytest import approx

from symprop import Model, Normal, SympropError
from tests.shorthand import close, estimate


@pytest.fixture
def y():
    return estimate(
        "p + q + d",
        p="a + 2*b",
        q="c - b/2",
        a=Normal(1, 1),
        b=Normal(2, 2),
        c=Normal(3, 4, kind="aleatoric"),
        d=Normal(4, 0.5, kind="aleatoric"),
    )


@pytest.mark.parametrize(
    ("by", "variances"),
    [
        ("source", {"c": 16, "b": 9, "a": 1, "d": 0.25}),
        ("kind", {"epistemic": 10, "aleatoric": 16.25}),
        ({"mine": ["a", "c"], "yours": "b"}, {"mine": 17, "yours": 9, "other": 0.25}),
        (["p", "q"], {"p": 17, "q": 17, "correlation": -8, "other": 0.25}),
        (["p"], {"p": 17, "correlation": -8, "other": 17.25}),
    ],
)
def test_every_way_to_split_the_variance(y, by, variances):
    budget = y.budget(by)
    assert budget.variances == close(variances)
    assert budget.shares == close({name: part / 26.25 for name, part in variances.items()})
    assert list(budget.to_frame().index) == list(variances)


def test_many_rows_are_averaged():
    y = estimate("a*x + e", {"x": [1, 3]}, a=Normal(1, 1), e=Normal(0, [1, 2]))
    assert y.budget().variances == close({"a": 5, "e": 2.5})


def test_the_table_has_what_a_report_needs(y):
    lines = [line.split() for line in y.budget().to_text(110).splitlines()]
    assert " ".join(lines[0]) == "Budget of y = 11.0 ± 5.1"
    assert " ".join(lines[1]) == "source value std. unc. sensitivity contribution share kind"
    assert " ".join(lines[4]) == "b 2.00 2.00 1.50 3.00 34.3% ████ epistemic"
    assert [line[:3] for line in lines[-3:]] == [
        ["epistemic", "3.16", "38.1%"],
        ["aleatoric", "4.03", "61.9%"],
        ["total", "5.12", "100.0%"],
    ]


def test_two_hundred_sources_stay_readable():
    inputs = {f"x{n}": Normal(0, n) for n in range(1, 201)}
    budget = Model(y=" + ".join(inputs), **inputs).propagate(check=False)["y"].budget()
    lines = budget.to_text(100).splitlines()
    assert len(lines) < 30
    assert lines[3].startswith("x200 ")
    (rest,) = [line for line in lines if line.startswith("180 more")]
    assert f"{sum(n * n for n in range(181)) / sum(n * n for n in range(201)):.1%}" in rest
    assert len(budget.to_text(100, lines=None).splitlines()) > 200
    assert sum(budget.shares.values()) == approx(1)


@pytest.mark.parametrize("width", [20, 30, 40, 60, 80])
@pytest.mark.parametrize("name", ["b", "the temperature of the water bath " * 3, "温度" * 8])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_any_terminal_shows_whole_numbers(width, name, encoding, monkeypatch):
    from rich.cells import cell_len

    y = estimate(f"a + `{name}`", a=Normal(1e-7, 3e-9), **{name: Normal(-1e-7, 4e-9)})
    monkeypatch.setenv("COLUMNS", str(width))
    terminal = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    with contextlib.redirect_stdout(terminal):
        print(y.budget(), flush=True)
    text = terminal.buffer.getvalue().decode(encoding)
    assert max(map(cell_len, text.splitlines())) <= width
    assert all(share in text for share in ("64.0%", "36.0%", "100.0%"))
    assert "…" not in text and "~" not in text


def test_a_name_is_printed_as_plain_text():
    name = "[bold]x\x1b[2J"
    text = estimate(f"`{name}`", **{name: Normal(1, 1)}).budget().to_text(100)
    assert "[bold]x\\x1b[2J" in text


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("sources", "by='sources' is unknown"),
        ({"g": ["A"]}, "'A' is no source.*mean 'a'"),
        ({"g": "a", "h": "a"}, "'a' is in 'g' and again in 'h'"),
        (["p", "b"], "'b' is upstream of 'p'"),
        (["P"], "mean 'p'"),
    ],
)
def test_a_bad_split_is_refused(y, by, message):
    with pytest.raises(SympropError, match=message):
        y.budget(by)


def test_asking_a_result_for_a_budget_points_to_its_node():
    result = Model("k = 2*x", x=Normal(1, 0.1)).propagate()
    with pytest.raises(AttributeError, match=r"result\['k'\]\.budget"):
        result.budget()

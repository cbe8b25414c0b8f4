"""The report holds everything, stays small, and is inert in a browser."""

import http.server
import os
import shutil
import subprocess
import sys
import threading

import matplotlib.pyplot as plt
import numpy as np
import pytest

from symprop import (
    DomainWarning,
    ExtrapolationWarning,
    FitWarning,
    Model,
    NonlinearityWarning,
    Normal,
    SympropError,
    fit,
)
from symprop.report.page import write_report
from tests.report.reading import Page

SUM = Model("y = a + b", a=Normal(1, 0.3, unit="m"), b=Normal(2, 0.4, unit="m", kind="aleatoric"))
POINTS = {"x": [1.0, 2, 3, 4], "y": [1.1, 1.9, 3.2, 3.9]}


@pytest.fixture
def report(tmp_path):
    def written(result, **options):
        write_report(result, tmp_path / "report.html", **options)
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return written


@pytest.fixture
def without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)


def test_the_page_has_every_part_and_refers_to_nothing_outside(report):
    page = report(SUM.propagate(), level=0.9)
    for part in ("y=a+b", "measure a twice as well", "law of propagation", "was checked"):
        assert part in page.text
    assert page.rows[1][:7] == ["y", "3.000", "0.500", "0.300", "0.400", "2.178", "3.822"]
    assert ["b", "2.000", "0.400", "m", "aleatoric", "Normal"] in page.rows
    assert ["b", "2.000", "0.400", "m", "1.00", "0.400", "64.0%", "", "aleatoric"] in page.rows
    links = [own[key] for _, own in page.elements for key in own.keys() & {"src", "href"}]
    assert page.tags.count("img") == 2 and all(link.startswith("data:") for link in links)
    assert not plt.get_fignums()


def test_monte_carlo_adds_its_draws_and_a_histogram(report):
    page = report(SUM.propagate(method="montecarlo", samples=1000, seed=7))
    assert "1,000 draws, from the seed 7" in page.text and page.tags.count("img") == 3


def test_without_matplotlib_the_page_names_the_command(report, without_matplotlib):
    page = report(SUM.propagate())
    assert "img" not in page.tags and '[plot]"' in page.text and "64.0%" in page.text


def test_warnings_of_the_propagation_are_on_the_page(report, without_matplotlib):
    with pytest.warns(NonlinearityWarning):
        result = Model("y = x**2", x=Normal(0, 1)).propagate(method="linear")
    assert "NonlinearityWarning" in report(result).text
    with pytest.warns(DomainWarning):
        result = Model("y = log(x)", x=Normal([-1, -2], 0.01)).propagate()
    assert "DomainWarning" in (text := report(result).text) and "No row has a result" in text


def test_warnings_of_fitted_models_are_on_the_page(report, without_matplotlib):
    from sklearn.linear_model import LinearRegression

    from symprop.adapters import from_sklearn

    X, y = np.array(POINTS["x"])[:, None], POINTS["y"]
    with pytest.warns(ExtrapolationWarning):
        result = from_sklearn(LinearRegression().fit(X, y), X, y).propagate({"x0": 100})
    assert "ExtrapolationWarning" in report(result).text


def test_a_fits_summary_and_a_result_without_a_model(report, without_matplotlib):
    line = fit("y = a*x", POINTS, {"a": 1})
    page = report(line.propagate({"x": 2}), summary=line.summary())
    assert "y=a⋅x+scatter" in page.text and "residual standard deviation" in page.text
    assert report(line.parameters).rows[1][:2] == ["a", f"{30.1 / 30:.4f}"]


def test_an_unknown_uncertainty_still_gets_a_page(report):
    with pytest.warns(FitWarning):
        result = fit("y = (a + b)*x", POINTS, {"a": 1, "b": 1}).propagate({"x": 1}, outputs="a")
    page = report(result)
    assert page.rows[1][2] == "unknown" and "There is no advice" in page.text


def test_many_rows_and_outputs_give_a_small_page(report, without_matplotlib):
    model = Model("\n".join(f"y{i} = a*{i + 1}" for i in range(100)), a=Normal(1, 0.1))
    page = report(model.propagate(check=False))
    assert "60 more results" in page.text and len(page.text) < 20_000
    page = report(Model("y = a*x", a=Normal(1, 0.1)).propagate({"x": np.arange(150_000)}))
    assert "100,000 of the 150,000 rows" in page.text and len(page.rows) < 40


def test_a_failed_write_leaves_the_old_page(tmp_path, monkeypatch, without_matplotlib):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "old.html").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SympropError, match="No space left"):
        SUM.propagate().report(tmp_path / "old.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.fixture
def server():
    """A local address, and the paths that have been asked of it."""
    asked = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as own:
        threading.Thread(target=own.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{own.server_port}", asked
        own.shutdown()


def opened_in_chromium(path):
    """Its document once loaded. A screenshot is left beside it."""
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={path.with_suffix('.profile')}",
        f"--screenshot={path.with_suffix('.png')}",
        *("--window-size=900,2000", "--dump-dom"),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    run = subprocess.run(
        ["chromium", *flags, path.as_uri()], capture_output=True, timeout=120, check=True
    )
    return Page(run.stdout.decode())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH to open the report")
def test_in_a_browser_it_renders_asks_for_nothing_and_keeps_names_as_text(tmp_path, server):
    address, asked = server
    names = {
        "a": f'"><img src="{address}/a">',
        "b": "</td><script>document.body.remove()</script>",
        "y": f"</title><iframe src={address}/y>",
    }
    SUM.rename(names).propagate().report(tmp_path / "report.html")
    page = opened_in_chromium(tmp_path / "report.html")
    assert asked == [] and not {"script", "iframe"} & set(page.tags)
    assert set(names.values()) <= {row[0] for row in page.rows}
    # The tables' bars are too small for this much of a kind's colour: the plots were decoded.
    pixels = (255 * plt.imread(tmp_path / "report.png")[..., :3]).round()
    assert (pixels == (0xE6, 0x9F, 0x00)).all(axis=-1).sum() > 5000

    # As markup, the same name would have been noticed.
    (tmp_path / "control.html").write_text(names["a"])
    opened_in_chromium(tmp_path / "control.html")
    assert "/a" in asked

import csv
import io
import math

import pandas as pd
import pytest
from scipy import stats

from symprop import (
    Arcsine,
    Correlated,
    Model,
    NonlinearityWarning,
    Normal,
    Readings,
    SympropError,
    Triangular,
    Uniform,
    load,
)


def end_gauge():
    """GUM H.1, with its inputs as the annex first states them."""
    model = Model(
        "l = ls + d1 + d2 + d3 - ls*(da*(mean + cycle) + alpha*dt)",
        ls=Normal(50000623, U=75, k=3, dof=18, description="standard"),
        d1=Readings([215] * 5, pooled=(13, 24)),
        d2=Normal(0, U=10, k=2.57, dof=5),
        d3=Normal(0, U=20, k=3, dof=8),
        da=Uniform(center=0, half_width=1e-6, dof=50),
        mean=Normal(-0.1, 0.2),
        cycle=Arcsine(center=0, half_width=0.5),
        alpha=Uniform(center=11.5e-6, half_width=2e-6),
        dt=Uniform(center=0, half_width=0.05, dof=2),
    )
    return model.propagate(check=False)["l"]


def test_the_end_gauge_of_the_gum():
    certificate = end_gauge().certificate(0.99)
    assert certificate.k == pytest.approx(stats.t.ppf(0.995, 16))
    assert pytest.approx(2.92 * 31.66, abs=0.1) == certificate.U
    assert "ν = 16.7, k = 2.92" in certificate.to_markdown()
    frame = certificate.to_frame()
    expected = {
        "ls": ("standard", "normal", 3, "B", 18, 25),
        "d1": ("", "normal", math.sqrt(5), "A", 24, 5.8),
        "da": ("", "rectangular", math.sqrt(3), "B", 50, 2.9),
        "cycle": ("", "U-shaped", math.sqrt(2), "B", math.inf, 0),
        "dt": ("", "rectangular", math.sqrt(3), "B", 2, 16.6),
    }
    columns = ["description", "distribution", "divisor", "type", "dof", "contribution"]
    for name, line in expected.items():
        assert tuple(frame.loc[name, columns]) == pytest.approx(line, abs=0.02)
    assert frame.loc["dt", "sensitivity"] == pytest.approx(-575, abs=0.01)


def test_a_given_coverage_factor_states_what_it_covers():
    certificate = Model(x=Readings([1, 2, 3])).propagate()["x"].certificate(k=2)
    assert (certificate.k, certificate.U) == pytest.approx((2, 2 / math.sqrt(3)))
    assert f"about {2 * stats.t.cdf(2, 2) - 1:.1%}" in str(certificate)


def test_a_dominant_rectangle_casts_doubt_on_k_but_not_on_a_given_one():
    x = Model(x=Uniform(center=0, half_width=1)).propagate(method="linear")["x"]
    assert "far from normal" in str(x.certificate(k=2))
    with pytest.warns(NonlinearityWarning):
        x.certificate()


def test_under_monte_carlo_k_comes_from_the_interval():
    model = Model("y = 2*x", x=Uniform(center=0, half_width=1))
    certificate = model.propagate(method="montecarlo", samples=50_000)["y"].certificate()
    assert (certificate.k, certificate.U) == pytest.approx((0.95 * math.sqrt(3), 1.9), rel=0.01)
    assert certificate.to_frame().loc["x", "sensitivity"] == pytest.approx(2)
    skewed = Model("y = exp(x)", x=Normal(0, 0.5)).propagate(method="montecarlo", samples=50_000)
    assert "not centred" in str(skewed["y"].certificate())


def test_each_point_has_its_own_coverage_factor():
    sets = pd.DataFrame([[1, 2, 3], [4, 6, None]], index=["low", "high"])
    certificate = Model(x=Readings(sets)).propagate()["x"].certificate()
    k = stats.t.ppf(0.975, [2, 1])
    assert pytest.approx(k * [3**-0.5, 1]) == certificate.U
    assert certificate.to_frame().loc["high", "k"] == pytest.approx(k[1])
    assert [point.U for point in certificate.points()] == pytest.approx(certificate.U)
    assert [len(point.to_frame()) for point in certificate.points()] == [1, 1]


def test_identical_readings_stay_in_their_points_budget_with_a_note():
    sets = [[5, 5, 5], [4, 6, None], [1, 2, 3]]
    points = Model(x=Readings(sets)).propagate()["x"].certificate().points()
    assert [[*point.to_frame().index] for point in points] == [[f"x, n = {n}"] for n in (3, 2, 3)]
    assert [point.to_frame()["std"].item() for point in points] == pytest.approx([0, 1, 3**-0.5])
    assert ["are identical" in str(point) for point in points] == [True, False, False]


def test_descriptions_survive_groups_arithmetic_and_saving(tmp_path):
    pair = {"a": Triangular(0, 1, 2, description="flask"), "b": Normal(1, U=2, k=2)}
    doubled = 2 * Model("s = a + b", Correlated(pair, 0.5)).propagate(check=False)["s"]
    Model("y = s + c", s=doubled, c=Normal(0, 1, description="drift")).save(tmp_path / "y.symprop")
    y = load(tmp_path / "y.symprop").propagate(check=False)["y"]
    frame = y.certificate().to_frame()
    assert list(frame["description"]) == ["flask", "", "", "drift"]
    assert list(frame["divisor"][:2]) == pytest.approx([math.sqrt(6), 2])
    assert (frame["contribution"] ** 2).sum() == pytest.approx(y.var)


def test_every_export_holds_the_result_and_keeps_text_as_text(tmp_path):
    result = Model({"x\ud800": Normal(1, 0.5, description="=cmd() <b> 5% \ud800")}).propagate()
    x = result["x\ud800"]
    certificate = x.certificate(k=2)
    first, last = csv.DictReader(io.StringIO(certificate.to_csv(tmp_path / "x.csv")))
    assert first["description"].startswith("'=cmd()")
    assert (float(last["k"]), float(last["U"])) == (2, 1)
    assert "x\\ud800" in x.budget().to_csv(tmp_path / "budget.csv")
    assert r"5\%" in certificate.to_latex()
    assert certificate.to_latex().isascii()
    assert "<b> 5" not in certificate._repr_html_()
    for text in (certificate.to_text(), certificate.to_markdown(), certificate.to_latex()):
        assert "U = 1.00" in text


@pytest.mark.parametrize("options", [{"k": 0}, {"k": "2"}, {"k": math.nan}, {"level": 95}])
def test_a_bad_factor_or_level_is_refused(options):
    with pytest.raises(SympropError, match="must"):
        Model(x=Normal(1, 1)).propagate()["x"].certificate(**options)

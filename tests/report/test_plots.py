"""What each picture draws, read back from its artists and compared with closed forms."""

import io
import sys
from itertools import combinations

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pint
import pytest
from matplotlib.colors import to_hex
from scipy import stats

from symprop import Correlated, DomainWarning, Model, Normal, SympropError
from symprop.printing.palette import KIND_COLOURS
from symprop.report.flow import variance_flow
from symprop.report.shares import row_shares

X = np.array([3.0, 0.0, 1.0, 2.0])
LINE = Model("y = a*x + e", a=Normal(2, 0.3), e=Normal(0, 0.4, kind="aleatoric", per_row=True))
Z = stats.norm.ppf(0.975)


def line(x=X, **options):
    return LINE.propagate({"x": x}, **options)["y"]


def band_at(band, x):
    corners = np.concatenate([path.vertices for path in band.get_paths()])
    return corners[corners[:, 0] == x, 1].min(), corners[corners[:, 0] == x, 1].max()


def texts(ax):
    return [text.get_text() for text in (*ax.texts, *ax.get_yticklabels())]


def test_bars_are_the_shares_in_their_kinds_colours():
    ax = line()[2].budget().plot()
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([64, 36])
    assert texts(ax) == ["64.0%", "36.0%", "e", "a"]
    colours = [to_hex(bar.get_facecolor()).upper() for bar in ax.patches]
    assert colours == [KIND_COLOURS["aleatoric"], KIND_COLOURS["epistemic"]]


def test_many_bars_are_summed_and_a_negative_one_is_in_view():
    inputs = {f"x{i}": Normal(0, 1) for i in range(50)}
    ax = Model("y = " + "+".join(inputs), inputs).propagate()["y"].budget().plot()
    assert (texts(ax)[-1], ax.patches[-1].get_width()) == ("35 more", pytest.approx(70))
    shared = Model("u = 2*a; v = a; y = u - v", a=Normal(0, 1)).propagate()["y"]
    assert shared.budget(by=["u", "v"]).plot().get_xlim()[0] < -400


def test_a_curve_is_sorted_and_its_bands_are_the_intervals():
    ax = line().plot("x", 2 * X + 1)
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [1, 2], [2, 4], [3, 6]]
    total, epistemic = ax.collections
    assert band_at(total, 1) == pytest.approx((2 - 0.5 * Z, 2 + 0.5 * Z))
    assert band_at(epistemic, 1) == pytest.approx((2 - 0.3 * Z, 2 + 0.3 * Z))
    assert ax.lines[1].get_xydata().tolist() == [[3, 7], [0, 1], [1, 3], [2, 5]]


def test_a_named_x_follows_selections_and_means():
    assert line()[[0, 2]].plot("x").lines[0].get_xydata().tolist() == [[1, 2], [3, 6]]
    grid = Model("y = a*x*T", a=Normal(1, 0.1)).propagate({"x": X, "T": [[1], [3]]})["y"]
    assert grid.mean(axis=0).plot("x").lines[0].get_ydata().tolist() == [0, 2, 4, 6]
    with pytest.raises(SympropError, match="'T' varies among the rows"):
        grid.mean(axis=0).plot("T")


def test_two_axes_give_a_named_curve_for_each_value_of_the_other_input():
    grid = Model("y = a*x*T", a=Normal(1, 0.1)).propagate({"x": X, "T": [[1], [3]]})["y"]
    assert [text.get_text() for text in grid.plot("x").texts] == ["T = 1", "T = 3"]
    assert grid.plot("T").lines[0].get_ydata().tolist() == [3, 9]


def test_rows_that_differ_in_more_than_x_are_not_joined():
    rng = np.random.default_rng(0)
    y = line(rng.normal(size=100))
    assert y.plot(rng.normal(size=100)).lines[0].get_linestyle() == "None"
    assert y.plot("x").lines[0].get_linestyle() == "-"


def test_axes_show_units_and_observations_are_converted():
    model = Model("d = v*t", v=Normal(2, 0.1, unit="m/s")).with_units({"t": "s"})
    d = model.propagate({"t": X})["d"].to("cm")
    ax = d.plot("t", (pint.Quantity([1.0], "min"), pint.Quantity([1.0], "m")))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("t (s)", "d (cm)")
    assert ax.lines[-1].get_xydata()[0] == pytest.approx([60, 100])
    assert d[0].plot_histogram().get_xlabel() == "d[0] (cm)"


@pytest.mark.parametrize(
    ("method", "tolerance"), [("linear", 1e-12), ("quadratic", 1e-9), ("montecarlo", 0.02)]
)
def test_shares_along_a_sweep_by_every_method(method, tolerance):
    y = line(method=method, samples=20_000 if method == "montecarlo" else None)
    band = y.plot_shares("x").collections[0]
    assert band_at(band, 1)[1] == pytest.approx(36, abs=100 * tolerance)
    assert band_at(band, 3)[1] == pytest.approx(100 * 81 / 97, abs=100 * tolerance)


def test_shares_hold_interactions_and_sum_small_sources():
    model = Model("y = a*b*x + c + d", a=Normal(1, 1), b=Normal(1, 1))
    small = Model(model, c=Normal(0, 0.1), d=Normal(0, 0.1))
    y = small.propagate({"x": [1.0, 2.0]}, method="quadratic", check=False)["y"]
    first = {layer.name: layer.shares[0] * 3.02 for layer in row_shares(y, smallest=0.06)}
    assert first == pytest.approx({"a": 1, "b": 1, "2 more": 0.02, "interactions": 1})


def test_the_histogram_and_first_order_are_the_normal_density():
    ax = line(samples=200_000)[2].plot_histogram()
    density, edges, _ = ax.patches[0].get_data()
    assert density == pytest.approx(
        np.diff(stats.norm.cdf(edges, 2, 0.5)) / np.diff(edges), abs=0.05
    )
    x, curve = ax.lines[0].get_data()
    assert curve == pytest.approx(stats.norm.pdf(x, 2, 0.5), abs=1e-3)


def test_a_heavy_tail_leaves_the_bulk_readable_and_is_counted():
    ratio = Model("y = a/b", a=Normal(0, 1), b=Normal(1e-9, 1))
    ax = ratio.propagate(check=False, samples=100_000)["y"].plot_histogram()
    density, edges, _ = ax.patches[0].get_data()
    assert edges[-1] < 12 and density.max() == pytest.approx(1 / np.pi, rel=0.05)
    stated = float(ax.get_title("left").split("(")[1].split("%")[0])
    assert stated == pytest.approx(200 * stats.cauchy.sf(edges[-1]), abs=0.3)


def test_coverage_is_drawn_in_percent():
    y = line(np.zeros(4))
    ax = y.coverage([0, 0, 0, 9]).plot()
    assert ax.lines[0].get_xydata()[[0, -1]].tolist() == [[50, 75], [99, 75]]


def test_flows_are_the_variances_along_each_way():
    inputs = {"a": Normal(0, 1), "b": Normal(0, 2, kind="aleatoric")}
    y = Model("u = 3*a + b; v = 2*a; y = u - v + 2*a", inputs).propagate()["y"]
    flow = variance_flow(y)
    name = {key: station.name for key, station in flow.stations.items()}
    edges = {name[a] + name[b]: 13 * sum(own.values()) for (a, b), own in flow.edges.items()}
    assert edges == pytest.approx({"au": 9, "bu": 4, "av": 4, "ay": 4, "uy": 13, "vy": 4})
    u = next(station for station in flow.stations.values() if station.name == "u")
    assert u.shares == pytest.approx({"epistemic": 9 / 13, "aleatoric": 4 / 13})


def test_flows_leave_out_rows_without_a_result():
    model = Model("u = a*x; y = u + sqrt(b)", a=Normal(1, 1), b=Normal([1, 0], 2))
    with pytest.warns(DomainWarning):  # the root has no slope at zero
        y = model.propagate({"x": [1, 100]}, check=False)["y"]
    assert "u\n50.0%" in texts(y.plot_graph())


def test_a_correlated_group_enters_through_its_members():
    pair = Correlated({"a": Normal(0, 1), "b": Normal(0, 1)}, 0.75, name="pair")
    labels = texts(Model("y = a - b", pair).propagate()["y"].plot_graph())
    assert sorted(labels) == ["a\n200.0%", "b\n200.0%", "pair\n100.0%", "y\n100.0%"]


def test_large_graphs_are_cut_down_and_no_boxes_overlap():
    steps = "\n".join(f"x{i + 1} = x{i} + e{i}" for i in range(100))
    model = Model(steps, {f"e{i}": Normal(0, 1) for i in range(100)}, x0=0)
    structure, flow = model.plot(), model.propagate(check=False)["x100"].plot_graph()
    assert "188 more" in texts(structure)
    assert "90 more\n90.0%" in texts(flow) and "94 nodes are not drawn" in flow.get_xlabel()
    for ax in (structure, flow):
        boxes = [patch.get_bbox() for patch in ax.patches if hasattr(patch, "get_bbox")]
        assert 10 < len(boxes) < 30
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


NAME = r"_$\broken{$ 5"
PICTURES = {
    "budget": lambda y, ax: y.budget().plot(ax=ax),
    "curve": lambda y, ax: y.plot(NAME + "x", ax=ax),
    "shares": lambda y, ax: y.plot_shares(NAME + "x", ax=ax),
    "histogram": lambda y, ax: y[0].plot_histogram(ax=ax),
    "flow": lambda y, ax: y.plot_graph(ax=ax),
    "model": lambda y, ax: y._model.plot(ax=ax),
    "coverage": lambda y, ax: y.coverage(X).plot(ax=ax),
}


@pytest.mark.parametrize("draw", PICTURES.values(), ids=PICTURES)
def test_every_picture_uses_the_given_axes_keeps_names_and_changes_no_setting(draw, monkeypatch):
    model = LINE.rename({name: NAME + name for name in "yaxe"})
    y = model.propagate({NAME + "x": X}, samples=1000)[NAME + "y"]
    figure, ax = plt.subplots()
    settings = dict(matplotlib.rcParams)
    assert draw(y, ax) is ax
    figure.savefig(io.BytesIO(), format="raw", dpi=30)  # as mathematics, the name would not parse
    assert any(NAME in text.get_text() for text in figure.findobj(matplotlib.text.Text))
    assert dict(matplotlib.rcParams) == settings and len(plt.get_fignums()) == 1
    with pytest.raises(SympropError, match="one matplotlib Axes"):
        draw(y, figure)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(SympropError, match=r"pip install .*\[plot\]"):
        draw(y, None)
    monkeypatch.undo()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: line()[0].plot("x"), "a curve needs rows"),
        (lambda: line().plot("X"), "Did you mean 'x'"),
        (lambda: line().plot("a"), "'a' does not vary"),
        (lambda: line().plot([1, 2]), r"x has the shape \(2,\)"),
        (lambda: line().plot(list("abcd")), "real numbers"),
        (lambda: line().plot("x", [1, 2]), "observed has the shape"),
        (lambda: line().plot("x", ([1, 2], [1, 2, 3])), "one x for each y"),
        (lambda: line().plot("x", level=95), "give 0.95"),
        (lambda: line(np.ones((13, 1)) * X).plot("x"), "13 curves"),
        (lambda: line(np.ones((2, 1)) * X).plot_shares("x"), "drawn for one"),
        (lambda: line().plot_histogram(), "Take a row"),
        (lambda: Model(y=1).propagate()["y"].plot_histogram(), "does not vary"),
        (lambda: Model(y=1).propagate()["y"].plot_graph(), "no known variance"),
        (lambda: Model("y = x").propagate({"x": X})["y"].plot_shares("x"), "no known variance"),
        (lambda: Model().plot(), "empty"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_figure(draw, message):
    with pytest.raises(SympropError, match=message):
        draw()
    assert not plt.get_fignums()

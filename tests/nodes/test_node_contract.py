"""What every kind of node must do. A new kind adds one row."""

import copy
import importlib
import pickle
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sympy
from pytest import approx
from sklearn.linear_model import LinearRegression
from sympy.core.function import AppliedUndef

from symprop import Complex, Correlated, Function, Model, Normal, SympropError, Table, fit, load
from symprop.adapters import from_sklearn
from symprop.nodes.base import Node
from symprop.report.mathematics import MATHML
from tests.shorthand import estimate

sys.path.append(str(Path(__file__).parents[2] / "examples"))
Lambert = importlib.import_module("custom_node").Lambert

ROWS = np.array([1.0, 2.0, 4.0])
T = {"t": Normal(ROWS, 0.1)}
INDEPENDENT = np.eye(3)
SQUARES = ROWS**2, np.diag(0.2 * ROWS) ** 2


def twice(t):
    return 2 * t


def correlated():
    return Correlated({"x": Normal(ROWS, 0.3), "other": Normal(ROWS, 1)}, 0.5)


# A line through these is x = s. The residuals have a sum of squares of 0.04, and 2 dof.
S, X = np.array([0.0, 2, 4, 6]), np.array([0.1, 1.9, 3.9, 6.1])
LINE_COV = 0.02 * (1 / 4 + np.outer(ROWS - 3, ROWS - 3) / 20 + INDEPENDENT)


def fitted_line():
    return fit("x = a + b*s", {"s": S, "x": X}, {"a": 0, "b": 1})


def adapted_line():
    estimator = LinearRegression().fit(S[:, None], X)
    return from_sklearn(estimator, S[:, None], X, features=["s"], outputs=["x"])


# The parts of a model that defines x, then the values of x and the covariance of its rows.
# A kind that is computed from other nodes ends its parts with T, which brings it further tests.
KINDS = {
    "constant": (lambda: [{"x": ROWS}], ROWS, 0 * INDEPENDENT),
    "formula": (lambda: ["x = t**2", T], ROWS**2, np.diag(0.2 * ROWS) ** 2),
    "distribution": (lambda: [{"x": Normal(ROWS, 0.3)}], ROWS, 0.09 * INDEPENDENT),
    "correlated member": (lambda: [correlated()], ROWS, 0.09 * INDEPENDENT),
    "Function": (lambda: [{"x": Function(np.square, "t")}, T], ROWS**2, np.diag(0.2 * ROWS) ** 2),
    "Function with slopes": (
        lambda: [{"x": Function(np.square, "t", jacobian=twice)}, T],
        ROWS**2,
        np.diag(0.2 * ROWS) ** 2,
    ),
    "example": (
        lambda: [{"x": Lambert("z")}, "z = t*exp(t)", T],
        ROWS,
        0.01 * INDEPENDENT,
    ),
    "rate": (lambda: ["dx/dt = 2*t; x(0) = 0", T], *SQUARES),
    "solve": (lambda: ["solve x in (0, 20): sqrt(x) = t", T], *SQUARES),
    "system": (
        lambda: ["solve x near 1: x + w = t^2 + t; solve w near 1: x - w = t^2 - t", T],
        *SQUARES,
    ),
    "integral": (lambda: ["x = integral(2*u, u, 0, t)", T], *SQUARES),
    "table": (
        lambda: ["x = interp(f, t)", {"f": Table(range(6), np.arange(6) ** 2, method="cubic")}, T],
        *SQUARES,
    ),
    "complex": (lambda: ["z = t*w; x = imag(z^2)/2", {"w": Complex(1, 1)}, T], *SQUARES),
    "Estimate": (
        lambda: [{"x": estimate("t + offset", offset=Normal(0, 0.2), **T)}],
        ROWS,
        0.01 * INDEPENDENT + 0.04,
    ),
    "fit": (lambda: [fitted_line(), {"s": ROWS}], ROWS, LINE_COV),
    "estimator": (lambda: [adapted_line(), {"s": ROWS}], ROWS, LINE_COV),
}


class Kind:
    def __init__(self, name, parts, value, cov):
        self.name = name
        self.model, self.value, self.cov = Model(*parts(), "y = 3*x"), 3 * value, 9 * cov


@pytest.fixture(params=KINDS)
def kind(request):
    return Kind(request.param, *KINDS[request.param])


def output(model, name="y", engine="numpy"):
    return model.propagate(outputs=name, engine=engine, check=False)[name]


@pytest.mark.parametrize("engine", ["numpy", "numba"])
def test_it_propagates(kind, engine):
    y = output(kind.model, engine=engine)
    assert y.value == approx(kind.value)
    assert y.epistemic_var + y.aleatoric_var == approx(kind.cov.diagonal())
    assert y.sensitivity("x") == approx(3)


def test_its_rows_can_be_picked_and_summed(kind):
    y = output(kind.model)
    assert y.cov() == approx(kind.cov)
    assert y[::-1].cov() == approx(kind.cov[::-1, ::-1])
    assert (y.sum().value, y.sum().var) == approx((kind.value.sum(), kind.cov.sum()))


def test_its_budget_adds_up(kind):
    y = output(kind.model)
    assert sum(y.budget().variances.values()) == approx(kind.cov.trace() / 3)
    assert y.budget(["x"]).variances["x"] == approx(kind.cov.trace() / 3)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: Model(model.graph),
        lambda model: Model(model, model),
        lambda model: model.rename({name: f"my {name}" for name in model.graph if name != "y"}),
        lambda model: Model(model, model.rename({"y": "other y"})),
    ],
    ids=["deepcopy", "pickle", "graph", "twice", "rename", "with a renamed copy"],
)
def test_a_copy_is_the_same_quantity(kind, duplicate):
    difference = estimate("p - q", p=output(kind.model), q=output(duplicate(kind.model)))
    assert not difference.value.any()
    assert not difference.std.any()


def test_it_can_be_replaced_but_not_redefined(kind):
    assert output(kind.model.replace(x=Normal(7, 1))).std == 3
    with pytest.raises(SympropError, match="'x' is defined twice"):
        Model(kind.model, x=7)


def test_it_prints_and_has_a_sympy_view(kind):
    assert kind.model.graph.nodes["x"]["definition"].equation("x")[:40] in repr(kind.model)
    assert kind.model.expression("y") == 3 * kind.model.expression("x")


@pytest.mark.parametrize(("method", "tolerance"), [("quadratic", 0.01), ("montecarlo", 0.1)])
def test_every_method_agrees_on_a_nearly_straight_quantity(kind, method, tolerance):
    options = {"samples": 2000} if method == "montecarlo" else {}
    y = kind.model.propagate(outputs="y", method=method, check=False, **options)["y"]
    assert y.nominal == approx(kind.value)
    if kind.name not in ("fit", "estimator"):  # with 2 degrees of freedom, t has no variance
        assert y.var == approx(kind.cov.diagonal(), rel=tolerance)


def test_the_check_passes_it(kind):
    assert kind.model.propagate(outputs="y", method="auto")["y"].value == approx(kind.value, 0.02)


def test_its_gradient_agrees_with_its_sensitivity(kind):
    """Where the gradient is a formula it has the right values. Elsewhere it is an unknown one."""
    y, gradient = output(kind.model), kind.model.gradient("y")
    result = kind.model.propagate(check=False)
    for name in {"t", "s"} & {*kind.model.graph}:
        assert (gradient.get(name, 0) != 0) == np.any(y.sensitivity(name))
        if not gradient[name].atoms(AppliedUndef):
            symbols = list(gradient[name].free_symbols)
            slope = sympy.lambdify(symbols, gradient[name], "scipy")
            assert slope(*(result[own.name].value for own in symbols)) == approx(
                y.sensitivity(name)
            )


# The kinds that are computed from the input T, which comes last among their parts.
COMPUTED = [name for name, own in KINDS.items() if own[0]()[-1] is T]


@pytest.mark.parametrize("name", [name for name in COMPUTED if not name.startswith("Function")])
def test_the_unit_of_an_input_does_not_change_it(name):
    """A Function alone takes bare magnitudes."""
    parts, value, cov = KINDS[name]
    x = output(Model(*parts()[:-1], t=Normal(100 * ROWS, 10, unit="percent")), "x").to("")
    assert (x.value, x.var) == (approx(value), approx(cov.diagonal()))


@pytest.mark.parametrize("name", COMPUTED)
def test_it_is_in_the_report(name, tmp_path):
    model = Model(*KINDS[name][0]()[:-1], t=Normal(2, 0.01))
    model.propagate(outputs="x").report(tmp_path / "page.html")
    equation = model.graph.nodes["x"]["definition"].typeset("x", MATHML)
    assert equation[1] in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("name", COMPUTED)
def test_it_gives_the_same_on_dask(name):
    parts, value, cov = KINDS[name]
    model = Model(*parts()[:-1], t=Normal("reading", 0.1))
    frame = dd.from_pandas(pd.DataFrame({"reading": ROWS}), npartitions=2)
    found = model.propagate(frame, outputs="x").to_frame().compute()
    assert found["x"].to_numpy() == approx(value)
    assert found["x_std"].to_numpy() ** 2 == approx(cov.diagonal())


def test_it_is_saved_or_says_why_not(kind, tmp_path):
    path = tmp_path / "model.symprop"
    if kind.name.startswith("Function"):
        with pytest.raises(SympropError, match="holds no code"):
            kind.model.save(path)
        return
    kind.model.save(path)
    assert output(load(path)).cov() == approx(kind.cov)


def test_it_is_typeset(kind):
    assert "<math" in kind.model._repr_html_()
    assert "&=" in kind.model._repr_latex_()


def test_the_example_has_exact_slopes_of_both_orders():
    # At x = e: W = 1, W' = 1/(2e), and W" = -3/(8e²).
    model = Model(w=Lambert("x"), x=Normal(np.e, 0.1))
    assert model.propagate(method="quadratic")["w"].value == approx(1 - 0.015 / 8 / np.e**2, 1e-12)
    assert float(model.gradient("w")["x"].subs("x", np.e)) == approx(1 / (2 * np.e))


def test_a_unit_never_changes_the_example():
    def w(length):
        return Model("x = a/b", w=Lambert("x"), a=length, b=Normal(1, 0.001, unit="km"))

    in_km, in_m = w(Normal(2, 0.01, unit="km")), w(Normal(2000, 10, unit="m"))
    assert output(in_km, "w").value == approx(0.8526055020137255)
    assert output(in_m, "w").value == approx(0.8526055020137255)
    assert output(Model(w=Lambert("x"), x=Normal(200, 1, unit="percent")), "w").value == approx(
        0.8526055020137255
    )
    with pytest.raises(SympropError, match="'x' is in km"):
        Model(w=Lambert("x"), x=Normal(2, 0.01, unit="km"))


class Bare(Node):
    """It states only what it must."""

    arguments = ("a",)

    def bind(self, name, binding):
        return binding["a"] ** 2


def test_the_defaults_are_right_or_refuse(tmp_path):
    model = Model("y = x + a", x=Bare(), a=Normal(3, 0.1))
    a = sympy.Symbol("a")
    assert model.gradient("y") == {"a": sympy.Function("x", real=True)(a).diff(a) + 1}
    with pytest.raises(SympropError, match="'a' cannot be renamed"):
        model.rename({"a": "b"})
    with pytest.raises(SympropError, match="Bare"):
        model.save(tmp_path / "model.symprop")

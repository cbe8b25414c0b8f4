"""What every kind of node must do. A new kind adds one row."""

import copy
import pickle

import numpy as np
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression

from symprop import Correlated, Function, Model, Normal, SympropError, fit
from symprop.adapters import from_sklearn
from tests.shorthand import estimate

ROWS = np.array([1.0, 2.0, 4.0])
T = {"t": Normal(ROWS, 0.1)}
INDEPENDENT = np.eye(3)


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
KINDS = {
    "constant": (lambda: [{"x": ROWS}], ROWS, 0 * INDEPENDENT),
    "formula": (lambda: ["x = t**2", T], ROWS**2, np.diag(0.2 * ROWS) ** 2),
    "distribution": (lambda: [{"x": Normal(ROWS, 0.3)}], ROWS, 0.09 * INDEPENDENT),
    "correlated member": (lambda: [correlated()], ROWS, 0.09 * INDEPENDENT),
    "Function": (lambda: [{"x": Function(np.square, "t")}, T], ROWS**2, np.diag(0.2 * ROWS) ** 2),
    "Estimate": (
        lambda: [{"x": estimate("t + offset", offset=Normal(0, 0.2), **T)}],
        ROWS,
        0.01 * INDEPENDENT + 0.04,
    ),
    "fit": (lambda: [fitted_line(), {"s": ROWS}], ROWS, LINE_COV),
    "estimator": (lambda: [adapted_line(), {"s": ROWS}], ROWS, LINE_COV),
}


class Kind:
    def __init__(self, parts, value, cov):
        self.model, self.value, self.cov = Model(*parts(), "y = 3*x"), 3 * value, 9 * cov


@pytest.fixture(params=KINDS)
def kind(request):
    return Kind(*KINDS[request.param])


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
    ],
    ids=["deepcopy", "pickle", "graph", "twice", "rename"],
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
    assert "\n    x = " in repr(kind.model)
    assert kind.model.expression("y") == 3 * kind.model.expression("x")

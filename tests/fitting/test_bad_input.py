"""A fit that failed never gives a confident number."""

import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from symprop import FitWarning, Function, Model, Normal, SympropError, fit

X, Y = np.arange(1.0, 6), np.array([2.1, 3.9, 6.2, 7.8, 10.1])
DATA, LINE, START = {"x": X, "y": Y}, "y = a + b*x", {"a": 1, "b": 1}


@pytest.mark.parametrize(
    "model", ["y = a*b*x", Model(y=Function(lambda a, b, x: a * b * x, "a", "b", "x"))]
)
def test_only_a_product_is_known(model):
    with pytest.warns(FitWarning, match="'a', 'b' cannot be separated"):
        fitted = fit(model, DATA, {"a": 1, "b": 3})
    assert (fitted.parameters["a"].std, fitted.dof) == (math.inf, 4)
    slope = 110.2 / 55
    error = math.sqrt(np.sum((Y - slope * X) ** 2) / 4 / 55)
    product = Model(fitted, "p = a*b").propagate(outputs="p", check=False)["p"]
    assert (product.value, product.std) == approx((slope, error))
    assert fitted.propagate({"x": 2})["y"].epistemic_var == approx((2 * error) ** 2)
    with pytest.warns(FitWarning, match="cannot be estimated"):
        assert Model(fitted, "r = a/b").propagate(outputs="r")["r"].std == math.inf


@pytest.mark.parametrize("y", [Y, 1 + 2 * X])
def test_a_prediction_off_the_data_s_plane_cannot_be_estimated(y):
    with pytest.warns(FitWarning, match="parameters 'b', 'c' cannot"):
        plane = fit("y = a + b*x + c*z", {"x": X, "z": 2 * X, "y": y}, {**START, "c": 1})
    with pytest.warns(FitWarning, match="cannot be estimated"):
        found = plane.propagate({"x": 3, "z": [6, 0]})["y"]
    assert found.std == approx([0.206882 if y is Y else 0, math.inf], abs=1e-6)


def test_no_degrees_of_freedom_is_no_zero_error():
    two = {"x": [0, 1], "y": [1, 3]}
    with pytest.warns(FitWarning, match="'a', 'b' cannot be estimated.*no degrees of freedom"):
        line = fit(LINE, two, START)
    assert line.parameters["b"].std == line.sigma == math.inf
    assert line.profile_intervals()["b"] == (-math.inf, math.inf)
    assert "cannot be estimated" in str(line.summary())
    with pytest.warns(FitWarning, match="cannot be estimated"):
        y = line.propagate({"x": 1.5})["y"]
    assert (y.value, y.std, y.interval()) == (approx(4), math.inf, (-math.inf, math.inf))
    assert fit(LINE, two, START, sigma=1).parameters["b"].std == approx(math.sqrt(2))


def test_an_unused_parameter_spoils_nothing_else():
    with pytest.warns(FitWarning, match="does not use 'c'"):
        line = fit(LINE, DATA, {**START, "c": 0})
    assert line.outputs == ("y",)
    assert line.summary().to_frame()["std"].tolist() == approx(
        [0.198074, 0.0597216, math.inf], 1e-5
    )
    assert line.propagate({"x": 3})["y"].std == approx(0.206882, abs=1e-6)


def test_a_plateau_that_no_start_leaves_is_no_fit():
    far = {"bounds": {"b": (900, None)}}
    with pytest.raises(SympropError, match=r"did not converge.*no row responds.*Other starts"):
        fit("y = a*exp(-(x - b)**2)", DATA, {"a": 1, "b": 1000}, **far)
    with pytest.warns(FitWarning, match="No row responds to 'a', 'b'"):
        peak = fit("y = c + a*exp(-(x - b)**2)", DATA, {"a": 1, "b": 1000, "c": 0}, **far)
    assert peak.parameters["a"].std == math.inf


def test_a_parameter_that_runs_away_gets_no_confident_error():
    with pytest.warns(FitWarning, match="'a', 'b' can.* be separated"):
        fitted = fit("y = a*x/(b + x)", {"x": X, "y": X + 0.1 * X**2}, START)
    assert fitted.parameters["a"].std > fitted.parameters["a"].value


def test_a_bound_with_an_infinite_slope_is_named_too():
    found = fit("y = a - sqrt(b)*x", DATA, START, bounds={"b": (0, None)})
    assert "bound of 'b'" in str(found.summary())


def test_a_scale_that_the_residuals_contradict_is_reported():
    with pytest.warns(FitWarning, match="may be 19 times too small"):
        line = fit(LINE, DATA, START, sigma=0.01)
    assert "far larger than sigma" in " ".join(line.summary().notes)
    with pytest.warns(FitWarning, match="errors are unreliable"):
        fit(LINE, DATA, START, sigma=0.001, loss="huber")


@pytest.mark.parametrize("start", [1, 3])
def test_a_parameter_at_its_bound_is_named(start):
    line = fit(LINE, DATA, {"a": start, "b": 1}, bounds={"a": (1, None)})
    assert "bound of 'a'" in str(line.summary())
    assert line.parameters["a"].interval()[0] == 1
    assert (line.parameters["a"].value, line.parameters["b"].value) == (1, approx(95.2 / 55))
    assert line.profile_intervals()["a"][0] == 1


def test_missing_rows_are_counted():
    frame = pd.DataFrame({"x": [*X, None, 7], "y": [*Y, 1, None], "unused": np.nan})
    with pytest.warns(FitWarning, match="Left out 2 of 7 rows.*'x', 'y'"):
        line = fit(LINE, frame, START)
    assert (line.parameters["b"].value, line.dof) == (approx(1.99), 3)
    assert line.summary().figures["rows with missing values"] == 2


def test_a_fit_that_ends_on_a_kink_says_so():
    data = {"x": np.arange(7.0), "y": [0, 0.1, 0, -0.4, 1.1, 2, 3]}
    with pytest.warns(FitWarning, match="kink"):
        hinge = fit("y = b*max(x - a, 0)", data, {"a": 2.5, "b": 1})
    assert hinge.parameters["a"].value == approx(3, abs=1e-4)


def test_a_function_may_refuse_a_trial_step():
    def root(a):
        if (a < 0).any():
            raise ValueError("negative")
        return np.sqrt(a)

    found = fit(Model("y = r*x", r=Function(root, "a")), {"x": X, "y": Y / 100}, {"a": 4})
    assert found.parameters["a"].value == approx((1.102 / 55) ** 2)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        ("y = a*log(b - x)", DATA, {}, r"start a=1, b=1.*5 of 5 rows.*log\(0\)"),
        ("y = a + sqrt(b - 1)*x", DATA, {}, "slope is not finite"),
        ("y = a - sqrt(b)*x", DATA, {}, "did not converge.*edge of a domain"),
        ("y = a + b*x/R", DATA, {}, "needs 'R'.*Add it to start"),
        ("Y = a + b*x", DATA, {}, "no column for the response 'Y'. Did you mean 'y'"),
        ("y = a + b*y", DATA, {}, "no equation to fit"),
        ("sin(y) = a + b*x", DATA, {}, "cannot be solved for 'y'"),
        ("y + log(y) = a + b*x", DATA, {}, "cannot be solved for 'y'"),
        ("y*a = b*x", DATA, {}, "left side.*depends on a parameter"),
        ("log(y) = a + b*x", {"x": X, "y": Y - 3}, {}, "1 of 5 rows.*row 0.*positive"),
        ("y**2 = a + b*x", {"x": X, "y": -Y}, {}, "loses the sign of 'y'"),
        (Model(LINE, a=Normal(0, 1)), DATA, {}, "'a' is a parameter in start, but the model"),
        (Model("y = a + b*x*c", c=2), {**DATA, "c": X}, {}, "already declares 'c'"),
        (LINE, {**DATA, "a": X}, {}, "'a' is a parameter in start, and also a column"),
        (LINE, {"x": X[:4], "y": Y}, {}, r"shape \(5,\), but the model gives \(4,\)"),
        (LINE, {"x": X, "y": Y[:, None]}, {}, "one value of the response for each row"),
        (LINE, {"x": [], "y": []}, {}, "no row to fit"),
        (LINE, {"x": X, "y": Y * np.nan}, {}, "no row to fit"),
        (LINE, {"x": X, "y": [*Y[:4], np.inf]}, {}, "'y' is infinite in row 4"),
        (LINE, {"x": list("abcde"), "y": Y}, {}, "'x' must be real numbers"),
        (LINE, None, {}, "no column for the response"),
        (LINE, DATA, {"start": [1, 1]}, "must be a dict"),
        (LINE, DATA, {"start": {"a": 1, "b": np.nan}}, "start of 'b' is nan"),
        (LINE, DATA, {"sigma": 0}, "sigma is 0"),
        (LINE, DATA, {"sigma": np.nan}, "sigma is nan"),
        (LINE, DATA, {"sigma": np.eye(5)}, r"sigma has the shape \(5, 5\)"),
        (LINE, DATA, {"sigma": "u"}, "'u', which is no column"),
        (LINE, DATA, {"sigma": "b*x"}, "depends on a parameter"),
        (LINE, DATA, {"weights": X - 2}, "weights is -1 in row 0"),
        (LINE, DATA, {"sigma": 1, "weights": X}, "both sigma and weights"),
        (LINE, pd.DataFrame(DATA), {"weights": pd.Series(X, X)}, "indexes"),
        (LINE, DATA, {"bounds": {"A": (0, 1)}}, "Did you mean 'a'"),
        (LINE, DATA, {"bounds": {"a": (1, 1)}}, "low < high"),
        (LINE, DATA, {"bounds": {"a": (2, 3)}}, "outside its bounds"),
        (LINE, DATA, {"loss": "l1"}, "'soft_l1'"),
        (LINE, DATA, {"loss": np.sqrt}, "three rows"),
        (LINE, DATA, {"loss": "huber", "f_scale": 0}, "f_scale=0"),
        (LINE, DATA, {"l2": -1}, "l2=-1 is negative"),
    ],
)
def test_errors_name_the_cause(model, data, options, message):
    with pytest.raises(SympropError, match=message):
        fit(model, data, **{"start": START, **options})


def test_a_rate_law_without_rows_is_refused():
    with pytest.raises(SympropError, match="no row to fit"):
        fit("dx/dt = -k*x; x(0) = 1", {"t": [], "x": []}, {"k": 1})

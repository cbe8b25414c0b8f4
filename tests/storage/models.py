"""One small model of each kind, on simulated data, and all that a user can see of one."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pint
from scipy import stats

import symprop as sp
from symprop.errors import SympropError

ROWS = {"a": [0.8, 1.1, 1.6], "b": [2.2, 2.9, 2.4], "site": ["north", "south", "north"]}
ROWS |= {"batch": [1, 2, 5]}


def training(rows=40):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.uniform(0.5, 2, rows), "b": rng.uniform(2, 3, rows)})
    shared = rng.normal(0, 0.1, rows)
    Y = pd.DataFrame({"y": 1 + 2 * X.a + X.b + shared, "z": 3 + X.a * X.b + shared})
    Y["z"] += rng.normal(0, 0.05, rows)
    X.index = Y.index = [f"s{row}" for row in range(rows)]
    return X, Y


def distributions():
    return sp.Model(
        "y = a*n + u + c + t*log(l) + s + r + g + k + v + w + max(a, b, -1.5)**2 if a > 1 else pi",
        n=sp.Normal("b", rel=0.02, dof=8),
        u=sp.Uniform(-1, 2, kind="aleatoric", per_row=True),
        c=sp.Arcsine(0, 0.5),
        t=sp.Triangular(1, 1.2, 2),
        l=sp.LogNormal(3, 0.1),
        s=sp.StudentT(1, 0.1, 6),
        r=sp.Readings([1.0, 1.2, 0.9, 1.1, 1.05]),
        g=sp.Distribution(stats.gamma(3, scale=0.2)),
        k=sp.Distribution(stats.poisson(mu=4)),
        v=sp.Distribution(stats.Uniform(a=1, b=2)),
        w=0.1 + 0.2,
    )


def correlated():
    return sp.Model(
        "y = a*p*q + v/i + m - n",
        sp.Correlated({"p": sp.Normal(1, 0.1), "q": sp.Uniform(2, 3)}, 0.6, "pair"),
        sp.Correlated.from_readings({"v": [5, 5.2, 4.9, 5.1], "i": [2, 2.1, 1.9, 2.02]}),
        sp.Correlated.from_cov({"m": [1, 2, 3], "n": [3, 2, 1]}, [[0.04, 0.01], [0.01, 0.09]]),
    )


def units():
    model = sp.Model(
        "k = A*exp(-Ea/(R*T))*a",
        A=sp.Normal(1e13, rel=0.05, unit="1/s"),
        Ea=sp.Normal(50, 0.5, unit="kJ/mol"),
        T=sp.Normal(25, 0.5, unit="degC"),
        R=pint.Quantity(8.314462618, "J/(mol*K)"),
    )
    return model.with_units({"a": "mm", "k": "m/s"})


def _labelled(index):
    values = pd.Series([1.0, 2.0, 3.0], index=index)
    return sp.Model("y = x*c", x=sp.Normal(values, 0.1), c=values)


def counted_rows():
    return _labelled(pd.RangeIndex(5, 11, 2, name="run"))


def timed_rows():
    return _labelled(pd.date_range("2020-03-01", periods=3, tz="UTC"))


def named_rows():
    days = [datetime.date(2020, 1, day) for day in (1, 2, 3)]
    return _labelled(pd.MultiIndex.from_arrays([["α", "b", "c"], [0.5, 1, 2], days]))


def estimates():
    earlier = sp.Model("e = x**2*f", x=sp.Triangular([1, 2, 3], 3.5, 4), f=sp.Normal(2, 0.1))
    result = earlier.propagate(check=False)
    return sp.Model("y = a*e/total + first", result, total=result["e"].sum(), first=result["e"][0])


def curve():
    X, Y = training()
    return sp.fit(
        "log(y) = c + d*a + e*b", X.join(Y.y), {"c": 1, "d": 0, "e": 0}, weights="b", check=False
    )


def robust_curve():
    X, Y = training()
    fitted = sp.fit("y = c + d*f*a + b", X.join(Y.y), {"c": 1, "d": 1, "f": 1}, loss="huber")
    return fitted.with_scatter(std="0.02*y")


def calibration():
    return sp.Model("x = (a - c)/d + y_a", curve().parameters, linear().parameters)


def adapted(estimator, outputs="y", X=None, **options):
    from symprop.adapters import from_sklearn

    features, Y = training()
    X = features if X is None else X
    return from_sklearn(estimator.fit(X, Y[outputs]), X, Y[outputs], **options)


def linear():
    from sklearn.linear_model import LinearRegression

    return adapted(LinearRegression(), ["y", "z"], y_cov=np.eye(2) * 1e-4)


def generalised():
    from sklearn.linear_model import GammaRegressor

    return adapted(GammaRegressor(alpha=0, tol=1e-10))


def pipeline():
    from sklearn import compose, decomposition, impute, linear_model
    from sklearn import preprocessing as pre
    from sklearn.pipeline import make_pipeline

    from symprop.adapters import FourierFeatures

    X = training()[0].assign(site=["north", "south"] * 20, batch=[1, 2, 5, 5] * 10)
    polynomial = pre.PolynomialFeatures(2), pre.StandardScaler(), decomposition.PCA(3)
    steps = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), *polynomial), ["a", "b"]),
        (pre.SplineTransformer(n_knots=3, extrapolation="linear"), ["a"]),
        (make_pipeline(pre.FunctionTransformer(np.log), pre.MinMaxScaler(clip=True)), ["b"]),
        (FourierFeatures(3.0), ["b"]),
        (pre.OneHotEncoder(), ["site", "batch"]),
    )
    scaled = compose.TransformedTargetRegressor(
        make_pipeline(steps, linear_model.Ridge(0.1)), transformer=pre.StandardScaler()
    )
    logged = compose.TransformedTargetRegressor(scaled, func=np.log, inverse_func=np.exp)
    return adapted(logged, X=X)


def forest(outputs="y", variance="marginal"):
    from sklearn.ensemble import RandomForestRegressor

    trees = RandomForestRegressor(24, max_depth=3, random_state=0)
    return adapted(trees, outputs, variance=variance)


def forest_of_two():
    return forest(["y", "z"], "calibrated")


def forest_by_trees():
    return forest(variance="trees")


def gaussian_process():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process import kernels as k

    kernel = 2.0 * k.RBF([2, 3]) + k.Matern(3.0) ** 2 + k.DotProduct() + k.WhiteKernel(0.02)
    return adapted(GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True))


def several():
    from sklearn.linear_model import LinearRegression
    from sklearn.multioutput import MultiOutputRegressor

    return adapted(MultiOutputRegressor(LinearRegression()), ["y", "z"])


def nonlinear_regressor():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from symprop.adapters import NonlinearRegressor

    regressor = NonlinearRegressor("y = c + d*a + e*b", {"c": 1, "d": 1, "e": 1})
    return adapted(make_pipeline(StandardScaler().set_output(transform="pandas"), regressor))


def composed():
    from sklearn.linear_model import LinearRegression

    other = adapted(LinearRegression(), "z").with_scatter(weight=2)
    return sp.Model("ratio = y/z*gain", forest(), other, gain=sp.Normal(1, 0.01), b=2.5)


KINDS = {
    build.__name__: build
    for build in (
        *(distributions, correlated, units, counted_rows, timed_rows, named_rows, estimates),
        *(curve, robust_curve, calibration, linear, generalised, pipeline, forest, forest_of_two),
        *(forest_by_trees, gaussian_process, several, nonlinear_regressor, composed),
    )
}


def quietly(action, *arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sp.SympropWarning)
        return action(*arguments, **keywords)


def rows_for(model):
    return {name: ROWS[name] for name in model.inputs}


def numbers(model, rows=None):
    """What stays the same for good: first-order results and a fit's figures, by name."""
    result = quietly(model.propagate, rows_for(model) if rows is None else rows, check=False)
    found = {}
    for name in model.outputs:
        estimate = result[name]
        found[f"{name} value"], found[f"{name} std"] = estimate.value, estimate.std
        found[f"{name} epistemic variance"] = estimate.epistemic_var
        found[f"{name} dof"] = estimate.dof
        if np.ndim(estimate.value):
            found[f"{name} std of the sum"] = quietly(lambda e=estimate: e.sum().std)
    if isinstance(model, sp.Fit):
        found["sigma"], found["dof"] = model.sigma, model.dof
        for row in model.summary().rows:
            found[f"summary of {row.name}"] = [row.value, row.std]
    return {name: np.asarray(value, dtype=float).tolist() for name, value in found.items()}


def texts(model):
    """All that prints, including what rests on the shapes of distributions."""
    result = quietly(model.propagate, rows_for(model), check=False)
    drawn = lambda: model.propagate(rows_for(model), method="montecarlo", samples=1000)  # noqa: E731
    views = [lambda: model, lambda: result, drawn]
    for name in model.outputs:
        views += [result[name].interval, lambda name=name: model.expression(name)]
        views += [result[name].budget]
    if isinstance(model, sp.Fit):
        views += [model.summary, lambda: model.parameters, model.out_of_bag]
        views += [model.profile_intervals]
    return [_text(view) for view in views]


def _text(view):
    try:
        return quietly(lambda: repr(view()))
    except SympropError as error:
        return f"refused: {error}"

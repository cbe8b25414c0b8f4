"""One sound job for each way of fitting. `frozen_paths.json` has their figures from release 0.2."""

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import HuberRegressor, LinearRegression, PoissonRegressor, Ridge

from symprop import Normal, fit, fit_groups
from symprop.adapters import NonlinearRegressor, from_predictor, from_sklearn

_RNG = np.random.default_rng(0)
_NOISE = _RNG.normal(size=(6, 40))
T, DAY = np.linspace(0.1, 4, 40), np.tile(np.arange(8), 5)
DECAY = 3 * np.exp(-0.6 * T)
PLAIN = {"t": T, "day": DAY, "y": DECAY + 0.05 * _NOISE[0]}
DAILY = PLAIN | {"y": PLAIN["y"] + 0.1 * _NOISE[1][DAY]}
DRIFTING = PLAIN | {"y": DECAY + 0.03 * np.convolve(_NOISE[2], 0.6 ** np.arange(40))[:40]}
GROWING = PLAIN | {"y": DECAY + 0.02 * (1 + T) * _NOISE[0]}
BOTH = PLAIN | {"z": 3 - DECAY + 0.2 * _NOISE[3]}
LAW, START = "y = a*exp(-k*t)", {"a": 2, "k": 1}
SYSTEM = f"{LAW}; z = a - y"
NEW = {"t": [0.5, 2.0, 3.0], "day": [1, 1, 2]}

X = pd.DataFrame(_RNG.uniform(size=(120, 2)), columns=["p", "q"])
Y = (1 + 2 * X.p - X.q + _RNG.normal(0, 0.1, 120)).rename("y")
TWO = pd.DataFrame({"y": Y, "z": Y + X.q + _RNG.normal(0, 0.1, 120)})
COUNTS = pd.Series(_RNG.poisson(np.exp(Y)), name="y")
ROWS = {"p": [0.2, 0.5, 0.7], "q": [0.4, 0.5, 0.3]}


def _fit(data=PLAIN, law=LAW, **options):
    return lambda: _figures(fit(law, data, START, **options), NEW)


def _by_day(data=PLAIN, law=LAW, **options):
    def figures():
        fits = fit_groups(law, data, START, "day", **options)
        return [fits.values, fits.std, fits.sigma, fits.dof, fits.parameters["k"].mean().std]

    return figures


def _adapted(estimator, y=Y, **options):
    return lambda: _figures(from_sklearn(estimator.fit(X, y), X, y, **options), ROWS)


def _figures(fitted, rows):
    figures = [fitted.sigma, fitted.dof, [(row.value, row.std) for row in fitted.summary().rows]]
    result = fitted.propagate(rows, check=False)
    for new in (result[name] for name in fitted.outputs):
        figures += [new.value, new.epistemic_var, new.aleatoric_var, new.dof, new.sum().std]
    return figures


def _forest():
    return RandomForestRegressor(30, random_state=0)


def _booster():
    return GradientBoostingRegressor(n_estimators=30, random_state=0)


PATHS = {
    "plain": _fit(),
    "sigma": _fit(sigma=0.05),
    "weights": _fit(GROWING, weights="1/(1 + t)**2"),
    "transformed": _fit(PLAIN | {"y": DECAY * np.exp(0.05 * _NOISE[0])}, "log(y) = log(a) - k*t"),
    "bounds": _fit(bounds={"k": (0, 5)}),
    "huber": _fit(loss="huber"),
    "l1": _fit(l1=0.1),
    "l2": _fit(l2=0.1),
    "groups": _fit(DAILY, groups="day", check=False),
    "groups and sigma": _fit(DAILY, groups="day", sigma=0.05, check=False),
    "autocorrelation": _fit(DRIFTING, autocorrelation="t"),
    "prior": _fit(prior={"k": Normal(0.6, 0.01)}),
    "errors in x": _fit(PLAIN | {"t": Normal(T + 0.01 * _NOISE[4], 0.01)}),
    "stated response": _fit(PLAIN | {"y": Normal(PLAIN["y"], 0.05)}),
    "uncertain constant": _fit(law=[f"{LAW} + c", {"c": Normal(0, 0.02)}]),
    "two responses": _fit(BOTH, SYSTEM),
    "two stated responses": _fit(BOTH, SYSTEM, sigma={"y": 0.05, "z": 0.2}),
    "rate": _fit(law="dy/dt = -k*y; y(0) = a"),
    "by day": _by_day(),
    "by day, shared": _by_day(shared=["a"]),
    "by day, robust": _by_day(loss="soft_l1", sigma=0.05),
    "by day, two responses": _by_day(BOTH, SYSTEM),
    "regressor": _adapted(NonlinearRegressor("y = a + b*p + c*q", {"a": 0, "b": 1, "c": 1})),
    "linear": _adapted(LinearRegression()),
    "linear, two outputs": _adapted(LinearRegression(), TWO),
    "linear, varying": _adapted(LinearRegression(), TWO, scatter="varying"),
    "linear, label errors": _adapted(LinearRegression(), y_cov=0.002),
    "ridge": _adapted(Ridge(0.1)),
    "huber regressor": _adapted(HuberRegressor()),
    "poisson": _adapted(PoissonRegressor(alpha=0), COUNTS),
    "process": _adapted(GaussianProcessRegressor(kernels.RBF(), alpha=0.01, optimizer=None)),
    "forest": _adapted(_forest()),
    "forest, constant": _adapted(_forest(), scatter="constant"),
    "forest, cv": _adapted(_forest(), cv=3),
    "booster": _adapted(_booster()),
    "booster, groups": _adapted(_booster(), groups=np.arange(120) // 3),
    "function": lambda: _figures(from_predictor(lambda x: 1 + x @ [2, -1], X, Y), ROWS),
}


def figures_of(path):
    return np.concatenate([np.ravel(figure) for figure in PATHS[path]()]).tolist()

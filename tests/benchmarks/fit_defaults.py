"""How often a fit's 95% intervals hold the truth with no option, where the textbook's do not.

    python -m tests.benchmarks.fit_defaults [runs] [part of a design's name]

Each design draws a training table from a known truth, and returns whether each interval held it.
"""

import sys
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from symprop import Model, Normal, Readings, SympropError, fit
from symprop.adapters import NonlinearRegressor, from_sklearn

LINE, START = "y = a + b*x", {"a": 0, "b": 1}
STANDARDS = np.repeat([1, 2, 5, 10, 20, 50, 100.0], 3)


def holds(estimate, truth, **options):
    low, high = estimate.interval(**options)
    return np.mean((low <= truth) & (truth <= high))


def of_line(line, rng, x, std, a=0.0, b=2.0):
    """For a = 0 and b = 2 unless told, with new rows and readings at both ends and the middle."""
    at = np.array([x.min(), np.median(x), x.max()], dtype=float)
    new = a + b * at + std(at) * rng.normal(size=(20, 3))
    names = list(line.parameters)
    held = {"intercept": holds(line.parameters[names[0]], a)} if len(names) > 1 else {}
    held["slope"] = holds(line.parameters[names[-1]], b)
    rows, readings = line.propagate({"x": at}, check=False)["y"], line.inverse("x", new[:4])
    low, high = readings.interval()
    for column, where in enumerate(["low", "middle", "high"]):
        held[f"new, {where}"] = holds(rows[column], new[:, column])
        held[f"inverse, {where}"] = np.mean((low <= at) & (at <= high), axis=0)[column]
    return held


def relative_weights(rng, rows=200, share=0.15):
    x = np.linspace(1, 20, rows)
    data = {"x": x, "y": 2 * x * rng.normal(1, share, rows)}
    return of_line(
        fit("y = b*x", data, {"b": 1}, weights="1/y**2"), rng, x, lambda x: 2 * x * share
    )


def relative_column(rng):
    x = np.linspace(1, 20, 200)
    data = {"x": x, "y": Normal(2 * x * rng.normal(1, 0.15, 200), rel=0.15)}
    return of_line(fit("y = b*x", data, {"b": 1}), rng, x, lambda x: 0.3 * x)


def counts(rng):
    t = np.linspace(0, 10, 100)
    data = {"t": t, "n": rng.poisson(20 + 100 * np.exp(-t))}
    decay = fit("n = B + A*exp(-k*t)", data, {"B": 10, "A": 50, "k": 2}, sigma="sqrt(n)")
    held = {
        name: holds(decay.parameters[name], x) for name, x in zip("BAk", (20, 100, 1), strict=True)
    }
    return held | {"new": holds(decay.propagate({"t": t})["n"], rng.poisson(20 + 100 * np.exp(-t)))}


def scaled_sample_weights(rng):
    x = rng.uniform(0, 10, 50)
    X, y, weights = pd.DataFrame({"x": x}), 2 * x + rng.normal(0, 0.5, 50), np.full(50, 1 / 50)
    line = from_sklearn(LinearRegression().fit(X, y, weights), X, y, sample_weight=weights)
    return of_line(line, rng, x, lambda x: 0.5)


def stated(rng, option):
    x = np.array([1, 2, 5, 10, 20, 50.0]) if option == "w" else np.arange(1, 11.0)
    data = {"x": x, "y": 2 * x * rng.normal(1, 0.02, len(x)), "u": 0.04 * x, "w": 100 / x**2}
    given = {"weights": "w"} if option == "w" else {"sigma": option}
    return of_line(fit(LINE, data, START, **given), rng, x, lambda x: 0.04 * x)


def nested(rng):
    site, who, x = np.arange(5).repeat(24), np.arange(30).repeat(4), np.tile(np.arange(4.0), 30)
    y = 2 * x + rng.normal(0, 1, 5)[site] + rng.normal(0, 0.3, 30)[who] + rng.normal(0, 0.2, 120)
    line = fit(LINE, {"x": x, "y": y, "site": site, "who": who}, START, groups=["site", "who"])
    return of_line(line, rng, x, lambda x: 1.13**0.5)


def label_as_node(rng):
    day, x, new = np.arange(8).repeat(5), np.tile(np.arange(1.0, 6), 8), np.linspace(1, 5, 20)
    y = 2 * x + rng.normal(0, 0.3, 8)[day] + rng.normal(0, 0.1, 40)
    line = fit(LINE, {"day": day, "x": x, "y": y}, START, groups="day")
    mean = Model(line, day=1).propagate({"x": new})["y"].mean()
    return {"mean of a day": holds(mean, 6 + rng.normal(0, (0.09 + 0.01 / 20) ** 0.5, 20))}


def two_responses(rng):
    def draw(x):
        common = rng.normal(0, 0.3, len(x))
        return {"x": x, "p": 2 * x + common, "q": x + 0.8 * common + rng.normal(0, 0.1, len(x))}

    both = fit(
        "p = a + b*x; q = c + d*x", draw(np.arange(1, 13.0)), {"a": 0, "b": 1, "c": 0, "d": 1}
    )
    result, new = Model(both, "s = p + q; w = p - q").propagate({"x": 5.0}), draw(np.full(20, 5.0))
    return {
        "sum": holds(result["s"], new["p"] + new["q"]),
        "difference": holds(result["w"], new["p"] - new["q"]),
        "sum of slopes": holds(both.parameters["b"] + both.parameters["d"], 3),
    }


def by_route(route, x, y):
    if route == "fit":
        return fit(LINE, {"x": x, "y": y}, START)
    X = pd.DataFrame({"x": x})
    estimator = LinearRegression() if route == "linear" else NonlinearRegressor(LINE, START)
    return from_sklearn(estimator.fit(X, y), X, y)


def growing(rng, route="fit", x=STANDARDS, std=lambda x: 0.06 * x):
    return of_line(by_route(route, x, 2 * x + rng.normal(0, std(x))), rng, x, std)


def replicates(rng, route="fit", between=0.5):
    x = np.arange(1, 7.0).repeat(4)
    y = 2 * x + rng.normal(0, between, 6).repeat(4) + rng.normal(0, 0.1, 24)
    return of_line(by_route(route, x, y), rng, x, lambda x: np.hypot(between, 0.1))


def drift(rng, rows=60, correlation=0.75):
    noise, x = rng.normal(0, 0.3, rows), np.linspace(1, 10, rows)
    for row in range(1, rows):
        noise[row] = correlation * noise[row - 1] + (1 - correlation**2) ** 0.5 * noise[row]
    return of_line(by_route("fit", x, 2 * x + noise), rng, x, lambda x: 0.3)


def few_readings(rng):
    x = np.arange(1, 9.0)
    column = Readings(2 * x[:, None] + rng.normal(0, 0.3, (8, 3)))
    return of_line(fit(LINE, {"x": x, "y": column}, START), rng, x, lambda x: 0.3 / 3**0.5)


def forest_on_replicates(rng):
    Z, new = rng.uniform(size=(40, 3)), rng.uniform(size=(200, 3))
    X, y = (
        Z.repeat(5, 0),
        (3 * Z[:, 0] + rng.normal(0, 0.5, 40)).repeat(5) + rng.normal(0, 0.1, 200),
    )
    forest = from_sklearn(RandomForestRegressor(30, random_state=0).fit(X, y), X, y)
    rows = forest.propagate(dict(zip(["x0", "x1", "x2"], new.T, strict=True)))["y"]
    return {"new": holds(rows, 3 * new[:, 0] + rng.normal(0, 0.51, 200))}


def at_bound(rng):
    T = np.arange(300, 341, 5.0)
    data = {"T": T, "k": 4e8 * np.exp(-6000 / T) + 0.1 + rng.normal(0, 0.1, 9)}
    law = fit("k = A*exp(-E/T) + c", data, {"A": 5e8, "E": 6000, "c": 0.1}, bounds={"c": (0, None)})
    truths = {"A": 4e8, "E": 6000, "c": 0.1}
    curve = law.with_scatter(std=0).propagate({"T": 320}, method="montecarlo", samples=2000)["k"]
    held = {name: holds(law.parameters[name], truth) for name, truth in truths.items()}
    return held | {"curve by draws": holds(curve, 4e8 * np.exp(-6000 / 320) + 0.1)}


def arrhenius(rng):
    T = np.linspace(300, 330, 6)
    data = {"T": T, "k": 5e8 * np.exp(-6000 / T) + rng.normal(0, 0.35, 6)}
    law = fit("k = A*exp(-E/T)", data, {"A": 5e8, "E": 6000})
    return {"A": holds(law.parameters["A"], 5e8), "E": holds(law.parameters["E"], 6000)}


def plateau(rng):
    x = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8])
    data = {"x": x, "y": 1 - np.exp(-x / 2) + rng.normal(0, 0.015, 8)}
    law, held = fit("y = A*(1 - exp(-k*x))", data, {"A": 1, "k": 0.5}), {}
    for at in 2, 7, 8:
        try:
            held[f"x = {at}"] = holds(
                law.inverse("x", 1 - np.exp(-at / 2) + rng.normal(0, 0.015)), at
            )
        except SympropError:  # a reading above the plateau has no value
            continue
    return held


def sound(rng, x):
    data = {"x": x, "y": 2 * x + rng.normal(0, 0.3, len(x))}
    stds = [fit(LINE, data, START, check=check).parameters["b"].std for check in (True, False)]
    return {"textbook's numbers kept": stds[0] == stds[1]}


DESIGNS = {
    "weights 1/y**2, 200 rows": relative_weights,
    "weights 1/y**2, 20 rows": partial(relative_weights, rows=20, share=0.1),
    "rel= on the response": relative_column,
    "sigma sqrt(n)": counts,
    "sample_weight that sums to 1": scaled_sample_weights,
    "sigma as a column": partial(stated, option="u"),
    "sigma as a formula": partial(stated, option="0.02*y"),
    "weights as a column": partial(stated, option="w"),
    "nested groups": nested,
    "a label as a node": label_as_node,
    "correlated responses": two_responses,
    "growth, fit": growing,
    "growth, LinearRegression": partial(growing, route="linear"),
    "growth, NonlinearRegressor": partial(growing, route="regressor"),
    "growth, 100 even rows": partial(growing, x=np.linspace(1, 20, 100)),
    "growth, weak (2 times)": partial(growing, x=np.linspace(1, 20, 30), std=lambda x: 1 + x / 20),
    "growth, weak (4 times)": partial(growing, x=np.linspace(1, 20, 30), std=lambda x: 1 + x / 5),
    "replicates, fit": replicates,
    "replicates, LinearRegression": partial(replicates, route="linear"),
    "replicates, weak": partial(replicates, between=0.1),
    "replicates, forest": forest_on_replicates,
    "drift 0.75, 60 rows": drift,
    "drift 0.75, 30 rows": partial(drift, rows=30),
    "drift 0.5, 30 rows": partial(drift, rows=30, correlation=0.5),
    "Readings of three": few_readings,
    "an offset near its bound": at_bound,
    "Arrhenius on 6 points": arrhenius,
    "inverse near a plateau": plateau,
    "sound, 12 rows": partial(sound, x=np.arange(12.0)),
    "sound, 7 standards of 3": partial(sound, x=STANDARDS),
    "sound, 100 rows": partial(sound, x=np.arange(100.0)),
}


def coverage(design, runs):
    held = defaultdict(list)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for run in range(runs):
            for question, share in design(np.random.default_rng(run)).items():
                held[question].append(share)
    return {question: float(np.mean(shares)) for question, shares in held.items()}


if __name__ == "__main__":
    runs, wanted = int(sys.argv[1]) if sys.argv[1:] else 400, "".join(sys.argv[2:3])
    for name, design in DESIGNS.items():
        if wanted in name:
            shares = coverage(design, runs * (5 if "sound" in name else 1))
            print(
                f"{name}: " + "; ".join(f"{q} {100 * x:.1f}" for q, x in shares.items()), flush=True
            )

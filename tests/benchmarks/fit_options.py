"""How often 95% intervals hold the truth, for fits to uncertain and correlated data.

    python -m tests.benchmarks.fit_options [TRIALS [SETTING ...]]

Each setting simulates the data that its option is for. The exit status is 1 if any coverage is
outside 93 to 97%.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np

from symprop import Normal, SympropWarning, fit, fit_groups, uncertain
from tests.benchmarks.fit_checks import drift

TRUTH = {"a": 5.0, "b": 0.4}
DECAY, LINE = "y = a*exp(-b*x)", "y = a - b*x"
NEW = np.linspace(0.5, 4, 6)


def decay(x):
    return TRUTH["a"] * np.exp(-TRUTH["b"] * x)


def line(x):
    return TRUTH["a"] - TRUTH["b"] * x


class Case(NamedTuple):
    model: object
    data: dict
    options: dict
    # The standard deviation of new rows at NEW, which are far apart and each of a new group.
    scatter: object
    curve: object = decay
    # It is given to with_scatter, where the fit cannot know it.
    is_stated: bool = False


def grid(count):
    return np.linspace(0, 5, count)


def errors_in_x_with_sigma(rng):
    x = grid(12)
    data = {"x": Normal(rng.normal(x, 0.05), 0.05), "y": rng.normal(decay(x), 0.05)}
    return Case(DECAY, data, {"sigma": 0.05}, 0.05)


def errors_in_x_with_estimated_scatter(rng):
    x = grid(30)
    data = {"x": Normal(rng.normal(x, 0.05), 0.05), "y": rng.normal(decay(x), 0.05)}
    return Case(DECAY, data, {}, 0.05)


def shared_scale_of_y(rng):
    x = grid(12)
    scale = uncertain(rng.normal(1, 0.02), 0.02, name="scale")
    return Case(DECAY, {"x": x, "y": scale * rng.normal(decay(x), 0.05)}, {}, 0.05)


def uncertain_constant(rng):
    x = grid(12)
    model = [DECAY + " + c", {"c": Normal(rng.normal(0, 0.1), 0.1)}]
    return Case(model, {"x": x, "y": rng.normal(decay(x), 0.05)}, {}, 0.05)


def cov(rng):
    x = grid(12)
    matrix = 0.05**2 * (np.eye(12) + np.exp(-abs(x[:, None] - x))) / 2
    y = rng.multivariate_normal(decay(x), matrix)
    return Case(DECAY, {"x": x, "y": y}, {"cov": matrix}, 0.05, is_stated=True)


def prior(rng):
    x = grid(12)
    known = {"b": Normal(rng.normal(0.4, 0.005), 0.005)}
    return Case(DECAY, {"x": x, "y": rng.normal(decay(x), 0.05)}, {"prior": known}, 0.05)


def relative_weights(rng):
    x = grid(12)
    y = decay(x) * rng.normal(1, 0.02, 12)
    return Case(DECAY, {"x": x, "y": y}, {"weights": "1/y**2"}, 0.02 * decay(NEW))


def grouped(rng, x, labels, between):
    y = rng.normal(line(x), 0.02) + rng.normal(0, between, len(x))[labels]
    return Case(LINE, {"x": x, "y": y}, {"groups": labels}, np.hypot(0.02, between), line)


def groups_that_span_x(rng):
    return grouped(rng, np.tile(grid(5), 8), np.arange(8).repeat(5), 0.03)


def groups_at_one_x_each(rng):
    labels = np.arange(10).repeat(rng.integers(2, 7, 10))
    return grouped(rng, grid(10)[labels], labels, 0.02)


def drifting(rng, x, correlation):
    y = line(x) + 0.03 * drift(rng, len(x), correlation)
    return Case(LINE, {"x": x, "y": y}, {"autocorrelation": np.arange(len(x))}, 0.03, line)


def autocorrelation_of_0(rng):
    return drifting(rng, grid(60), 0)


def autocorrelation_of_40_percent(rng):
    return drifting(rng, grid(60), 0.4)


def autocorrelation_of_75_percent(rng):
    return drifting(rng, grid(60), 0.75)


def autocorrelation_with_x_in_random_order(rng):
    return drifting(rng, rng.permutation(grid(60)), 0.75)


def two_responses(rng):
    x = grid(12)
    data = {"x": x, "y": rng.normal(decay(x), 0.05), "z": rng.normal(5 - decay(x), 0.15)}
    return Case(DECAY + "; z = a - y", data, {}, 0.05)


def plain(rng):
    x = grid(6)
    return Case(DECAY, {"x": x, "y": rng.normal(decay(x), 0.05)}, {}, 0.05)


def share(interval, truth):
    return np.mean((interval[0] <= truth) & (truth <= interval[1]))


def trial(setting, rng):
    """The shares covered: of the parameters, the curve, new rows, and inputs read backwards."""
    if setting is shared:
        return shared(rng)
    case = setting(rng)
    fitted = fit(case.model, case.data, {"a": 3, "b": 1}, check=False, **case.options)
    fitted = fitted.with_scatter(case.scatter) if case.is_stated else fitted
    y, new = (
        fitted.propagate({"x": NEW}, outputs="y", check=False)["y"],
        rng.normal(case.curve(NEW), case.scatter),
    )
    return (
        np.mean([row.low <= TRUTH[row.name] <= row.high for row in fitted.summary().rows]),
        share(y.interval(kind="epistemic"), case.curve(NEW)),
        share(y.interval(), new),
        share(fitted.inverse("x", new, response="y").interval(), NEW),
    )


def shared(rng):
    x, labels, a = np.tile(grid(4), 5), np.arange(5).repeat(4), rng.uniform(3, 7, 5)
    data = {"x": x, "y": rng.normal(a[labels] * np.exp(-0.4 * x), 0.05)}
    found = fit_groups(DECAY, data, {"a": 3, "b": 1}, labels, shared=["b"]).parameters
    curve = found["a"] * np.exp(-2 * found["b"])
    parameters = (share(found["a"].interval(), a) + share(found["b"].interval(), 0.4)) / 2
    return parameters, share(curve.interval(), a * np.exp(-0.8)), np.nan, np.nan


SETTINGS = [
    *(plain, relative_weights, errors_in_x_with_sigma, errors_in_x_with_estimated_scatter),
    *(shared_scale_of_y, uncertain_constant, cov, prior, groups_that_span_x, groups_at_one_x_each),
    *(autocorrelation_of_0, autocorrelation_of_40_percent, autocorrelation_of_75_percent),
    *(autocorrelation_with_x_in_random_order, two_responses, shared),
]


def coverage(setting, trials):
    """The four coverages, and their standard errors."""
    rng = np.random.default_rng(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SympropWarning)
        shares = np.array([trial(setting, rng) for _ in range(trials)])
    return shares.mean(axis=0), shares.std(axis=0, ddof=1) / np.sqrt(trials)


def main(trials="1000", *names):
    print("| Setting | Parameters | Curve | New rows | Read backwards |\n|---|---|---|---|---|")
    missed = False
    for setting in SETTINGS:
        if not names or any(name in setting.__name__ for name in names):
            shares, errors = coverage(setting, int(trials))
            cells = [
                f"{100 * s:.1f} ± {100 * e:.1f}" if e > 0 else ""
                for s, e in zip(shares, errors, strict=True)
            ]
            print(f"| {setting.__name__.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)
            missed |= ((shares < 0.93) | (shares > 0.97)).any()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

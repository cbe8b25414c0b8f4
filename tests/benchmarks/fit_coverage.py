"""How often the 95% intervals of `fit` hold the truth, in simulated decay curves.

    python -m tests.benchmarks.fit_coverage [TRIALS]

The exit status is 1 if any coverage is outside 93 to 97%.
"""

import sys

import numpy as np

from symprop import fit

TRUTH = {"a": 5.0, "b": 0.8, "c": 1.0}
LOSSES = ("huber", "soft_l1", "cauchy", "arctan")
# The options of each fit, its rows, and the share of them with errors 20 times as wide.
SETTINGS = {
    "plain": ({}, 12, 0),
    "weights": ({"weights": "(1 + x)**-2"}, 12, 0),
    "sigma": ({"sigma": "0.02*(1 + x)"}, 12, 0),
    "huber, no outliers": ({"loss": "huber"}, 60, 0),
    **{f"{loss}, 10% outliers": ({"loss": loss}, 60, 0.1) for loss in LOSSES},
}


def curve(x):
    return TRUTH["a"] * np.exp(-TRUTH["b"] * x) + TRUTH["c"]


def trial(setting, rng):
    """The shares covered: of the parameters, of the mean curve, and of ordinary new rows."""
    options, rows, outliers = SETTINGS[setting]
    varies = setting in ("weights", "sigma")

    def errors(x):
        return rng.normal(0, 0.02 * (1 + x) if varies else 0.05, len(x))

    def share(interval, truth):
        return np.mean((interval[0] <= truth) & (truth <= interval[1]))

    x, new = np.linspace(0, 5, rows), rng.uniform(0, 5, 40)
    y = curve(x) + errors(x) * np.where(rng.random(rows) < outliers, 20, 1)
    fitted = fit(
        "y = a*exp(-b*x) + c", {"x": x, "y": y}, {"a": 3, "b": 1, "c": 0}, check=False, **options
    )
    if varies:
        fitted = fitted.with_scatter(options.get("sigma"), options.get("weights"))
    predicted = fitted.propagate({"x": new}, check=False)["y"]
    return (
        np.mean([row.low <= TRUTH[row.name] <= row.high for row in fitted.summary().rows]),
        share(predicted.interval(kind="epistemic"), curve(new)),
        share(predicted.interval(), curve(new) + errors(new)),
    )


def coverage(setting, trials):
    """The three coverages, and their standard errors."""
    rng = np.random.default_rng(0)
    shares = np.array([trial(setting, rng) for _ in range(trials)])
    return shares.mean(axis=0), shares.std(axis=0, ddof=1) / np.sqrt(trials)


def main(trials=1000):
    print("| Fit | Rows | Parameters | Mean curve | New rows |\n|---|---|---|---|---|")
    missed = False
    for setting, (_, rows, _) in SETTINGS.items():
        shares, errors = coverage(setting, trials)
        cells = [f"{100 * s:.1f} ± {100 * e:.1f}" for s, e in zip(shares, errors, strict=True)]
        print(f"| {setting} | {rows} | {' | '.join(cells)} |", flush=True)
        missed |= not ((shares >= 0.93) & (shares <= 0.97)).all()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

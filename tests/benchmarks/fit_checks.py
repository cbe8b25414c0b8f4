"""How often the checks of a fit's residuals warn, of sound fits and of faulty ones.

    python -m tests.benchmarks.fit_checks [TRIALS]

A fault is serious if the 95% intervals of the fit that ignores it cover under 70%: those of its
worst parameter, of its curve, or of new rows in the worst fifth of its range. The exit status is
1 if over 3% of the sound fits warn.
"""

import sys
import warnings

import numpy as np
from scipy import signal, stats

from symprop import FitWarning, Normal, fit

LINE, DECAY = ("y = a + b*x", {"a": 1, "b": 2}), ("y = a*exp(-b*x) + c", {"a": 5, "b": 0.8, "c": 1})


def line(x):
    return 1 + 2 * x


def drift(rng, count, correlation):
    steps = rng.normal(size=count + 200) * np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], steps)[200:]


def sound(kind, count, rng):
    """The arguments of a fit whose assumptions hold."""
    x, noise = np.linspace(0, 5, count), rng.normal(0, 0.1, count)
    (law, start), data, options = LINE, {"x": x, "y": line(x) + noise}, {}
    if kind == "decay":
        (law, start), data["y"] = DECAY, 5 * np.exp(-0.8 * x) + 1 + noise
    elif kind == "heavy tails":
        data["y"] = line(x) + 0.1 * rng.standard_t(3, count)
    elif kind == "weights":
        data["y"], options = line(x) + noise * (1 + x), {"weights": "(1 + x)**-2"}
    elif kind == "sigma, errors in x":
        data["x"], options = Normal(rng.normal(x, 0.1), 0.1), {"sigma": 0.1}
    elif kind == "three inputs":
        data |= {"u": rng.normal(size=count), "v": rng.lognormal(size=count)}
        law, start = law + " + c*u + d*v", {**start, "c": 0, "d": 0}
    elif kind == "groups":
        labels = np.arange(count) // 4
        data["y"] += rng.normal(0, 0.1, count)[labels]
        options = {"groups": labels}
    elif kind == "autocorrelation":
        data["y"], options = line(x) + 0.1 * drift(rng, count, 0.6), {"autocorrelation": "x"}
    return (law, data, start), options


SOUND = ("line", "decay", "heavy tails", "weights", "sigma, errors in x", "three inputs")
SOUND += ("groups", "autocorrelation")
# Each has levels of severity, and gives the true curve, the rows' errors and their deviation.
FAULTS = {
    "correlation": (0.4, 0.6, 0.75, 0.9),
    "scatter as the curve to the power": (0.5, 1, 2, 3),
    "curvature, in deviations": (0.25, 0.5, 1, 2),
}


def faulty(fault, level, x, rng):
    curve, deviation, errors = line(x), np.full(len(x), 0.1), rng.normal(size=len(x))
    if fault == "correlation":
        errors = drift(rng, len(x), level)
    elif fault.startswith("scatter"):
        deviation = 0.1 * (curve / 6) ** level
    else:
        bend = (x - x.mean()) ** 2
        curve = curve + 0.1 * level * (bend - bend.mean()) / bend.std()
    return curve, deviation * errors, deviation


def warned(*arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        fitted = fit(*arguments, **options)
    return fitted, any(hasattr(own.message, "check") for own in caught)


def false_alarms(kind, count, trials):
    rng = np.random.default_rng([SOUND.index(kind), count])
    cases = (sound(kind, count, rng) for _ in range(trials))
    return np.mean([warned(*arguments, **options)[1] for arguments, options in cases])


def power(fault, level, count, trials):
    """The share of fits that warn, and the lowest coverage of their intervals."""
    rng, x, found = np.random.default_rng(0), np.linspace(0, 5, count), []
    spread = np.sqrt(1 / count + (x - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2))
    for _ in range(trials):
        curve, errors, deviation = faulty(fault, level, x, rng)
        fitted, has_warned = warned(LINE[0], {"x": x, "y": curve + errors}, LINE[1])
        a, b = fitted.summary().rows
        miss, width = a.value + b.value * x - curve, stats.t.ppf(0.975, count - 2) * fitted.sigma
        reach = width * np.hypot(1, spread)
        new = stats.norm.cdf((miss + reach) / deviation) - stats.norm.cdf(
            (miss - reach) / deviation
        )
        covered = [a.low < 1 < a.high, b.low < 2 < b.high, np.mean(abs(miss) < width * spread)]
        found.append([has_warned, *covered, *(own.mean() for own in np.array_split(new, 5))])
    share, *coverages = np.mean(found, axis=0)
    return share, min(coverages)


def main(trials=150):
    print("| Sound fits | Warn at 20 rows | At 60 rows |\n|---|---|---|")
    alarms = []
    for kind in SOUND:
        alarms.append([false_alarms(kind, count, trials) for count in (20, 60)])
        print(f"| {kind} | {alarms[-1][0]:.1%} | {alarms[-1][1]:.1%} |", flush=True)
    print("| all | {:.1%} | {:.1%} |\n".format(*np.mean(alarms, axis=0)))
    print("| Fault | Cover, warn at 20 rows | At 60 rows |\n|---|---|---|")
    serious = []
    for fault, levels in FAULTS.items():
        for level in levels:
            cells = [power(fault, level, count, trials) for count in (20, 60)]
            serious += [share for share, coverage in cells[1:] if coverage < 0.7]
            texts = [f"{coverage:.0%}, {share:.0%}" for share, coverage in cells]
            print(f"| {fault} {level} | {' | '.join(texts)} |", flush=True)
    print(f"\nSerious faults at 60 rows: {np.mean(serious):.1%} warn.")
    return int(np.mean(alarms) > 0.03)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

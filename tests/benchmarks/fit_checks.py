"""How often the checks of a fit's residuals warn of sound fits.

    python -m tests.benchmarks.fit_checks [TRIALS]

The exit status is 1 if over 3% of the sound fits warn.
"""

import sys
import warnings

import numpy as np
from scipy import signal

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


def warned(*arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        fitted = fit(*arguments, **options)
    return fitted, any(hasattr(own.message, "check") for own in caught)


def false_alarms(kind, count, trials):
    rng = np.random.default_rng([SOUND.index(kind), count])
    cases = (sound(kind, count, rng) for _ in range(trials))
    return np.mean([warned(*arguments, **options)[1] for arguments, options in cases])


def main(trials=150):
    print("| Sound fits | Warn at 20 rows | At 60 rows |\n|---|---|---|")
    alarms = []
    for kind in SOUND:
        alarms.append([false_alarms(kind, count, trials) for count in (20, 60)])
        print(f"| {kind} | {alarms[-1][0]:.1%} | {alarms[-1][1]:.1%} |", flush=True)
    print("| all | {:.1%} | {:.1%} |".format(*np.mean(alarms, axis=0)))
    return int(np.mean(alarms) > 0.03)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

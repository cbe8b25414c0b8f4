"""Scores the linearity check against large Monte Carlo runs on seeded random graphs.

The reference is plain NumPy with its own random numbers, so it shares no code with the check.
"""

import argparse
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np

from symprop import Model, NonlinearityWarning, Normal, SympropError, Uniform
from symprop.methods.choice import choose_method

# Each fault's formulas, as text and as NumPy. {p} is a point near the value of a.
STEPS = {
    "smooth": [
        ("{a} + {b}", lambda a, b, p: a + b),
        ("{a} - 0.5*{b}", lambda a, b, p: a - 0.5 * b),
        ("{a}*{b}", lambda a, b, p: a * b),
    ],
    "curvature": [
        ("exp({a}/2)", lambda a, b, p: np.exp(a / 2)),
        ("{a}/(1 + {b}**2)", lambda a, b, p: a / (1 + b**2)),
        ("sin({a}) + {b}", lambda a, b, p: np.sin(a) + b),
        ("tanh({a} - {p})", lambda a, b, p: np.tanh(a - p)),
        ("{a}**3/4", lambda a, b, p: a**3 / 4),
    ],
    "stationary point": [
        ("({a} - {p})**2", lambda a, b, p: (a - p) ** 2),
        ("cos({a} - {p})", lambda a, b, p: np.cos(a - p)),
    ],
    "zero-mean product": [("({a} - {p})*zero", None)],
    "kink": [
        ("abs({a} - {p})", lambda a, b, p: abs(a - p)),
        ("max({a}, {p}) + 0.1*{b}", lambda a, b, p: np.maximum(a, p) + 0.1 * b),
    ],
    "step": [
        # Unlike a > p, this has no value where a has none.
        ("{b} + (1 if {a} > {p} else 0)", lambda a, b, p: b + np.heaviside(a - p, 0)),
        ("floor({a} - {p}) + {b}", lambda a, b, p: np.floor(a - p) + b),
    ],
    "domain edge": [
        ("sqrt({a} - {p})", lambda a, b, p: np.sqrt(a - p)),
        ("log({a} - {p})", lambda a, b, p: np.log(a - p)),
    ],
}


@dataclass
class Trial:
    faults: set[str]
    warned: bool
    std_error: float  # first order's, relative to the true standard deviation
    end_error: float  # likewise
    auto_stays: bool
    default_stays: bool
    default_error: float  # of the worse end of its 95% interval


def trial(seed, draws):
    rng = np.random.default_rng(seed)
    typical = rng.uniform(-3.5, -0.3)
    inputs, nominal, drawn = {}, {}, {}
    for name in [*(f"x{place}" for place in range(rng.integers(1, 5))), "zero"]:
        mean = 0.0 if name == "zero" else rng.uniform(0.5, 2)
        std = 10 ** (typical + rng.uniform(-0.5, 0.5))
        nominal[name] = np.float64(mean)
        if rng.random() < 0.15:
            low, high = mean - std * 3**0.5, mean + std * 3**0.5
            inputs[name], drawn[name] = Uniform(low, high), rng.uniform(low, high, draws)
        else:
            inputs[name], drawn[name] = Normal(mean, std), rng.normal(mean, std, draws)
    names = [name for name in inputs if name != "zero"]
    equations, faults = [], set()
    for place in range(rng.integers(1, 6)):
        fault = str(rng.choice(list(STEPS), p=[0.4, 0.2, 0.08, 0.05, 0.09, 0.09, 0.09]))
        text, function = STEPS[fault][rng.integers(len(STEPS[fault]))]
        a, b = names[-1], names[rng.integers(len(names))]
        gap = 10 ** rng.uniform(-3, 0) if rng.random() < 0.5 else rng.uniform(0.3, 0.7)
        side = 1 if fault == "domain edge" else rng.choice([-1, 1])
        exact = fault in ("stationary point", "zero-mean product") and rng.random() < 0.4
        point = float(nominal[a] - (0 if exact else side * gap))
        name = f"n{place}"
        equations.append(f"{name} = " + text.format(a=a, b=b, p=f"({point!r})"))
        with np.errstate(all="ignore"):
            for values in (nominal, drawn):
                values[name] = (
                    function(values[a], values[b], point)
                    if function
                    else (values[a] - point) * values["zero"]
                )
        names.append(name)
        faults.add(fault)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            claimed = Model(*equations, **inputs).propagate(outputs=[name], method="linear")[name]
        except SympropError:
            return None
    truth = drawn[name][np.isfinite(drawn[name])]
    std = truth.std()
    if not std > 1e-12 * abs(truth.mean()):
        return None  # a constant has no relative error
    with warnings.catch_warnings(action="ignore"):  # of the inputs' shapes, and of lost draws
        default = Model(*equations, **inputs).propagate(outputs=[name])[name]
        both = [claimed.interval(), default.interval()]
    ends = abs(np.quantile(truth, [0.025, 0.975]) - both[0]).max() / std
    # A quantile beside a step may jump, so the reference's own three standard errors count.
    noise = 3 * np.sqrt(0.025 * 0.975 / truth.size)
    low, high = (np.quantile(truth, np.add([0.025, 0.975], s).clip(0, 1)) for s in (-noise, noise))
    default_ends = abs(np.clip(both[1], low, high) - both[1]).max() / std
    automatic = choose_method("auto", "auto", True, None, 0).propagate(claimed._term)
    warned = any(issubclass(one.category, NonlinearityWarning) for one in caught)
    errors = abs(claimed.std - std) / std, ends
    stays = automatic.suffices(), default.method == "linear"
    return Trial(faults, warned, *errors, *stays, default_ends)


def score(graphs, draws):
    return wrong_and_right(run(graphs, draws))


def run(graphs, draws, first_seed=0):
    trials = {}
    seed = first_seed
    while len(trials) < graphs:
        if found := trial(seed, draws):
            trials[seed] = found
        seed += 1
    return trials


def wrong_and_right(trials):
    """The trials where first order is plainly wrong, and those where it is plainly right."""
    wrong = {seed: one for seed, one in trials.items() if one.std_error > 0.2}
    right = {seed: one for seed, one in trials.items() if max(one.std_error, one.end_error) < 0.03}
    return wrong, right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=500)
    parser.add_argument("--draws", type=int, default=1_000_000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    trials = run(options.graphs, options.draws, options.first_seed)
    wrong, right = wrong_and_right(trials)
    beyond = {s: one for s, one in trials.items() if one.std_error > 0.04 or one.end_error > 0.13}
    kept = [seed for seed, one in beyond.items() if one.auto_stays]
    left = [seed for seed, one in right.items() if not one.auto_stays]
    print(f"Over 4% or 0.13 u off: auto left {len(beyond) - len(kept)} of {len(beyond)}", kept)
    print(f"Within 3%: auto left {len(left)} of {len(right)}", left)
    off = {s: f"{one.default_error:.3f}" for s, one in trials.items() if one.default_error > 0.25}
    drawn = [seed for seed, one in right.items() if not one.default_stays]
    print(f"Default: an end over 0.25 u off in {len(off)} of {len(trials)}", off)
    print(
        f"Default: its worst end is {max(one.default_error for one in trials.values()):.3f} u off"
    )
    print(f"Within 3%: the default left {len(drawn)} of {len(right)}", drawn)
    missed = [seed for seed, one in wrong.items() if not one.warned]
    false_alarms = [seed for seed, one in right.items() if one.warned]
    print(f"More than 20% off: warned on {len(wrong) - len(missed)} of {len(wrong)}", missed)
    print(f"Within 3%: warned on {len(false_alarms)} of {len(right)}", false_alarms)
    for title, trials in [("off", wrong), ("within", right)]:
        counts = Counter(fault for one in trials.values() for fault in one.faults)
        print(f"Graphs {title}, by what they hold:", dict(sorted(counts.items())))
    enough = min(len(wrong), len(right)) >= options.graphs / 5
    met = len(missed) <= 0.02 * len(wrong) and len(false_alarms) <= 0.02 * len(right)
    return int(not (enough and met) or bool(off or drawn))


if __name__ == "__main__":
    sys.exit(main())

"""Time and peak memory at a usual size and at ten times it."""

import numpy as np

from symprop import Model, Normal, fit, uncertain
from symprop.adapters import from_sklearn
from tests.benchmarks import estimators, formulas, scalars
from tests.benchmarks.timing import duration, peak_bytes, print_header, print_row, seconds


def _rows(count):
    data = formulas.frame(count, T=(700, 800))
    return lambda: formulas.three_arrays(formulas.ARRHENIUS, data)


def _nodes(count):
    return lambda: scalars.chain_budget(count)


def _arithmetic(count, step=lambda x, c: 0.999 * x + c):
    def work():
        x, c = uncertain(1, 0.01), uncertain(1e-3, 1e-5)
        for _ in range(count):
            x = step(x, c)
        return x.std

    return work


def _reading_values(count):
    return _arithmetic(count, lambda x, c: 0.999 * x + c + 0 * x.value)


def _running_sum(count):
    return lambda: uncertain(np.ones(count), 0.1).cumsum().std


def _second_order(count):
    equations = "dA/dt = -k*A**n; A(0) = 1; solve t in (0, 50): A = level"
    model = Model(equations, k=Normal(0.3, 0.01), n=Normal(1.2, 0.02))
    data = {"level": np.linspace(0.2, 0.6, count)}
    return lambda: model.propagate(data, outputs="t", method="quadratic")["t"].std


def _errors_in_x(count):
    x, (of_x, of_y) = np.linspace(0, 4, count), np.random.default_rng(0).normal(size=(2, count))
    data = {"x": Normal(x + 0.05 * of_x, 0.05), "y": np.exp(0.4 * x) + 0.1 * of_y}
    curve = fit("y = b*exp(a*x)", data, {"a": 1, "b": 1}, sigma=0.1, check=False)
    return lambda: curve.propagate({"x": np.linspace(0.5, 3.5, 10)}, method="montecarlo")["y"].std


def _models(count):
    model = Model("y = 0.999*x + c")
    return _arithmetic(count, lambda x, c: model.propagate({"x": x, "c": c})["y"])


def _sources(count, term="a{}*x", std=0.1):
    text = "y = " + " + ".join(term.format(n) for n in range(count))
    model = Model(text, {f"a{n}": Normal(1, std) for n in range(count)})
    data = formulas.frame(10_000, x=(1, 2))
    return lambda: model.propagate(data)["y"].budget()


def _exponentials(count):
    return _sources(count, "exp(-a{}*x)", std=0.001)


def _features(count):
    estimator, X, y, new = estimators.linear_problem(count, 100_000)
    model = from_sklearn(estimator, X, y)
    return lambda: model.propagate(new)["y"].interval()


def _training_rows(count):
    forest, X, y, new = estimators.forest_problem(count, 1000, trees=100)
    return lambda: formulas.three_arrays(from_sklearn(forest, X, y), new)


def _draws(count):
    return lambda: scalars.simulated(count)


JOBS = {
    "Rows of Arrhenius": (_rows, formulas.ROWS // 10),
    "Nodes: a chain's budget": (_nodes, 2000),
    "Steps of arithmetic on an estimate, then its uncertainty": (_arithmetic, 1000),
    "The same, with its value read at each step": (_reading_values, 300),
    "Rows of a running sum": (_running_sum, 10_000),
    "Rows of a solve through a rate, at second order": (_second_order, 5),
    "Observations with errors in x: Monte Carlo of 10 new rows": (_errors_in_x, 50),
    "Models that carry an estimate on, then its uncertainty": (_models, 300),
    "Sources: a budget over 10,000 rows": (_sources, 100),
    "Sources: the same, each in its own exponential": (_exponentials, 100),
    "Features: intervals for 100,000 rows": (_features, 10),
    "Training rows: from_sklearn on 100 trees, and 1,000 new rows": (_training_rows, 2000),
    "Draws of Arrhenius": (_draws, 1_000_000),
}


def _times(small, large):
    """The median of three rounds, in which ten small jobs stand against one large one.

    A single short run would dodge the machine's slow spells and Python's full collections.
    """
    small(), large()  # compiles
    rounds = [(np.mean([seconds(small) for _ in range(10)]), seconds(large)) for _ in range(3)]
    return sorted(rounds, key=lambda pair: pair[1] / pair[0])[1]


def main():
    print_header("What grows", "From", "Time", "At 10×", "Factor", "Memory", "At 10×", "Factor")
    peaks = {}
    for name, (job, size) in JOBS.items():
        works = job(size), job(10 * size)
        (time, longer), (memory, more) = _times(*works), map(peak_bytes, works)
        peaks[job] = more
        times = duration(time), duration(longer), f"{longer / time:.1f}"
        megabytes = (f"{peak / 1e6:.1f} MB" for peak in (memory, more))
        print_row([name, f"{size:,}", *times, *megabytes, f"{more / memory:.1f}"])
    column = 8 * formulas.ROWS
    print(
        f"\nTen million rows peak at {(peaks[_rows] + column) / (4 * column):.2f} times the memory "
        "of their one input and three outputs (at most 2)."
    )

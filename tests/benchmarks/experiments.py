"""Do the chosen experiments narrow a prediction as promised, and better than random ones?

Each trial trains on 120 rows, adds 20 from a pool of 300 that was held back, and refits. The
quantity is the prediction in 40 further rows that lie near one another. Every figure is a ratio of
after to before: of the epistemic variance, or of the squared error of those predictions.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from symprop import fit
from symprop.adapters import from_sklearn
from tests.benchmarks.datasets import REAL

TRAINING, POOL, TARGETS, ADDED = 120, 300, 40, 20


def adapted(make, X, y):
    return from_sklearn(make().fit(X, y), X, y, outputs="y")


def process():
    kernel = ConstantKernel() * RBF(3.0) + WhiteKernel(0.1)
    return make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))


def saturating(X, y):
    start = {"top": 5, "half": 0.5, "rate": 1, "slope": 0}
    return fit("y = top*x0/(half + x0)*exp(-rate*x1) + slope*x2", X.assign(y=y), start)


def power_law(X, y):
    """Abrams' law of the water and the binders of concrete, with a power of the age."""
    start = {"a": 50, "b": 1.5, "slag": 0.7, "ash": 0.4, "m": 0.2}
    return fit("y = a*exp(-b*x3/(x0 + slag*x1 + ash*x2))*x7**m", X.assign(y=y), start)


FAMILIES = {
    "least squares": partial(adapted, LinearRegression),
    "Gaussian process": partial(adapted, process),
    "fit": saturating,
    "forest": partial(adapted, partial(RandomForestRegressor, min_samples_leaf=2, random_state=0)),
    "boosting": partial(adapted, partial(GradientBoostingRegressor, random_state=0)),
}
TRUTHS = {
    "least squares": lambda x: x @ [3, -2, 1, 0.5],
    "fit": lambda x: 6 * x[:, 0] / (0.4 + x[:, 0]) * np.exp(-x[:, 1]) + x[:, 2],
}


def simulated(family, seed):
    """Features, labels, and the truth against which errors count."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(1000, 4))
    curved = 4 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 8 * (X[:, 2] - 0.5) ** 2 + 2 * X[:, 3]
    truth = TRUTHS[family](X) if family in TRUTHS else curved
    return X, truth + rng.normal(0, 0.3, len(X)), truth


def real(name, seed):
    X, y = REAL[name](seed)
    return X, y, y


def trial(train, X, y, truth):
    """Before; as predicted; and after refits with the chosen rows and with random ones."""
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    X = pandas.DataFrame(X).add_prefix("x")
    # The rows are in random order, so the first is a random place to be interested in.
    targets = np.argsort(np.linalg.norm(scaled - scaled[0], axis=1))[: 2 * TARGETS : 2]
    rest = np.setdiff1d(np.arange(len(X)), targets)
    known, pool = rest[:TRAINING], rest[TRAINING : TRAINING + POOL]

    def predicted(added):
        rows = [*known, *added]
        return train(X.iloc[rows], y[rows]).propagate(X.iloc[targets], check=False)["y"]

    def figures(estimate):
        return estimate.epistemic_var.mean(), np.mean((estimate.value - truth[targets]) ** 2)

    before = predicted([])
    plan = before.next_experiments(X.iloc[pool], ADDED)
    promised = plan["std_after"].iloc[-1] ** 2 - before.aleatoric_var.mean()
    chosen, random = predicted(plan.index), predicted(pool[:ADDED])
    return [*figures(before), promised, *figures(chosen), *figures(random)]


def report(title, train, data, trials):
    found = np.array([trial(train, *data(seed)) for seed in range(trials)])
    variances = np.mean(found[:, [2, 3, 5]] / found[:, [0]], axis=0)
    errors = found[:, [4, 6]].mean(axis=0) / found[:, 1].mean()
    lead = (found[:, 6] - found[:, 4]) / found[:, 1].mean()
    figures = " | ".join(f"{figure:.2f}" for figure in (*variances, *errors))
    print(f"| {title} | {figures} | {lead.std(ddof=1) / trials**0.5:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=", ".join(FAMILIES))
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # real data has replicates, and rows beyond the training range
    print(
        "| Model, data | Variance: predicted | Refit | Random rows | Squared error: refit ", end=""
    )
    print("| Random rows | Standard error of their difference |\n" + "|---" * 7 + "|")
    for family in options.families:
        train = FAMILIES[family]
        report(f"{family}, simulated", train, partial(simulated, family), options.trials)
        for name in ["concrete"] if family == "fit" else ["concrete", "computers", "earthquakes"]:
            own = power_law if family == "fit" else train
            report(f"{family}, {name}", own, partial(real, name), options.trials)


if __name__ == "__main__":
    main()

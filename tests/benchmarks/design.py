"""`Model.optimize` against 1,000 random designs, on a booster for concrete. All on one thread.

Run as `python -m tests.benchmarks.design`.
"""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas
from sklearn.ensemble import GradientBoostingRegressor
from threadpoolctl import threadpool_limits

from symprop import Model
from symprop.adapters import from_sklearn

COST = "cost = 0.11*cement + 0.05*slag + 0.04*ash + 2.5*plasticizer + 0.012*(gravel + sand)"


def timed(action, *arguments, **options):
    start = time.process_time()
    return action(*arguments, **options), time.process_time() - start


def compare(model, over, condition, minimize=None):
    def merit(designs):
        result = model.propagate({**designs, "age": 28}, outputs=[])
        chance = result.probability(condition)
        return np.where(chance >= 0.95, result[minimize].value, np.inf) if minimize else chance

    def random(count, seed=0):
        rng = np.random.default_rng(seed)
        return {name: rng.uniform(*ends, count) for name, ends in over.items()}

    pick = np.min if minimize else np.max
    merit(random(10))  # compiles
    best, own = timed(model.optimize, over, {"age": 28}, minimize=minimize, condition=condition)
    found, together = timed(merit, random(1000))
    _, singly = timed(list, map(merit, pandas.DataFrame(random(1000)).to_dict("records")))
    print(f"{condition}, {f'least {minimize}' if minimize else 'greatest chance'}:")
    print(f"  optimize: {merit(best):.3g} in {own:.2f} s")
    print(f"  1,000 random: {pick(found):.3g} in {together:.3f} s, or {singly:.1f} s one by one")
    batches = range(int(own / together) + 1)
    longer = pick([pick(merit(random(1000, seed))) for seed in batches])
    print(f"  {len(batches)},000 random, which take as long as optimize: {longer:.3g}", flush=True)


def main():
    tests = pandas.read_csv(Path(__file__).parents[2] / "examples/data/concrete.csv")
    names = ["cement", "slag", "ash", "water", "plasticizer", "gravel", "sand", "age", "strength"]
    tests = tests.set_axis(names, axis=1).drop_duplicates()
    X, y = tests[names[:-1]], tests["strength"]
    model = Model(from_sklearn(GradientBoostingRegressor(random_state=0).fit(X, y), X, y), COST)
    over = {name: tuple(X[name].quantile([0.05, 0.95])) for name in names[:7]}
    compare(model, over, "strength > 70")
    compare(model, over, "strength > 45", minimize="cost")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()

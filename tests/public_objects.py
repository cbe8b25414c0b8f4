"""Everything that a user can reach: the exported names, and one of each object that they return."""

from functools import cache

import dask.dataframe
import numpy as np
import pandas as pd

import symprop
import symprop.adapters


@cache
def public_objects():
    """By the name that the manual gives each. A returned object stands in for its class."""
    found = {
        name: getattr(module, name)
        for module in (symprop, symprop.adapters)
        for name in module.__all__
    }
    x = np.arange(24.0)
    table = pd.DataFrame({"x": x, "y": 1 + 2 * x + np.cos(2 * x * x), "run": x % 2})
    line = symprop.fit("y = a + b*x", table, {"a": 0, "b": 1})
    result = line.propagate(table[["x"]])
    drawn = line.propagate({"x": 1}, method="montecarlo", samples=20_000)["y"]
    lazy = line.propagate(dask.dataframe.from_pandas(table[["x"]], npartitions=1))
    return found | {
        "a fit": line,
        "a summary": line.summary(),
        "group fits": symprop.fit_groups("y = a + b*x", table, {"a": 0, "b": 1}, "run"),
        "a result": result,
        "an estimate": result["y"],
        "a budget": result["y"].budget(),
        "advice": result["y"].advice(),
        "a certificate": result["y"][0].certificate(),
        "an action": result["y"].advice().actions[0],
        "coverage": result["y"].coverage(table["y"]),
        "sampling": drawn.sampling,
        "a validation": drawn.validate(digits=1),
        "Sobol indices": drawn.sobol(),
        "a lazy result": lazy,
        "a lazy estimate": lazy["y"],
    }

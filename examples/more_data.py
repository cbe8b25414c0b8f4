"""Would more data help? A small and a large training set, both simulated, give opposite answers."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from symprop import Model, Normal
from symprop.adapters import from_sklearn

rng = np.random.default_rng(0)
FEATURES = ["filler", "cure", "crosslink", "plasticiser", "fibre", "moisture"]


def trained_on(specimens):
    X = pd.DataFrame(rng.uniform(-1, 1, (specimens, 6)), columns=FEATURES)
    modulus = 3000 + X @ [400, 250, 300, -350, 500, -100] + rng.normal(0, 60, specimens)
    return from_sklearn(LinearRegression().fit(X, modulus), X, modulus, outputs="modulus")


candidate = dict(zip(FEATURES, [0.8, 0.7, 0.8, -0.7, 0.8, -0.7], strict=True))
advice = {}
for specimens in (15, 400):
    beam = Model(
        trained_on(specimens),
        "deflection = load*length**3/(4*modulus*width*depth**3)",
        load=Normal(10, 0.03, kind="aleatoric"),
        depth=Normal(4, 0.01),
        length=80,
        width=10,
    )
    deflection = beam.propagate(candidate)["deflection"]
    advice[specimens] = deflection.advice()
    print(f"With {specimens} specimens, the deflection is {deflection} mm.")
    print(advice[specimens], end="\n\n")

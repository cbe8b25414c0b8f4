"""A trained model predicts two rate constants, and a batch reactor turns them into a yield.

The reaction is A → B → C, with B the product. The reactor warms up as it runs, so the yield has no
closed form. The data is simulated.
"""

import numpy as np
import pandas
from sklearn.linear_model import LinearRegression

from symprop import Model, Normal
from symprop.adapters import from_sklearn

rng = np.random.default_rng(0)
X = pandas.DataFrame({"acidity": rng.uniform(0, 1, 40), "loading": rng.uniform(0, 1, 40)})
# The logarithms of the rate constants at 350 K, in 1/h. The side reaction is the harder to measure.
Y = pandas.DataFrame(
    {
        "ln_k1": -1.0 + 0.4 * X.acidity + 0.8 * X.loading + rng.normal(0, 0.02, 40),
        "ln_k2": -2.5 + 1.2 * X.acidity + 0.2 * X.loading + rng.normal(0, 0.06, 40),
    }
)
kinetics = from_sklearn(LinearRegression().fit(X, Y), X, Y, name="kinetics")

reactor = Model(
    kinetics,
    """
    faster = exp(E*(1/350 - 1/T))
    r1 = exp(ln_k1)*faster*A
    r2 = exp(ln_k2)*faster*B
    dA/dt = -r1;                       A(0) = 1
    dB/dt = r1 - r2;                   B(0) = 0
    dT/dt = heat*r1 - h*(T - jacket);  T(0) = 350
    """,
    E=Normal(6000, 100),  # K
    heat=Normal(20, 0.5),  # K for full conversion
    h=Normal(2, 0.1),  # 1/h
    jacket=Normal(350, 0.3),  # K
)

hours = np.linspace(0.5, 10, 20)
product = reactor.propagate({"acidity": 0.3, "loading": 0.7, "t": hours}, outputs="B")["B"]
best = int(np.argmax(product.value))
print(f"The yield peaks at {product[best]} after {hours[best]:g} h.\n")
print(product[best].budget(["ln_k1", "ln_k2", "E", "heat", "h", "jacket"]), "\n")
print(product[best].budget())

"""Ridge, Lasso and ElasticNet, with intervals checked on new rows. The data is simulated."""

import numpy as np
import pandas as pd
from sklearn.linear_model import ElasticNetCV, LassoCV, RidgeCV

from symprop.adapters import from_sklearn

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.choice([-1.0, 0.0, 1.0], (2200, 20))).add_prefix("x")
y = (3 * X.x0 - 2 * X.x1 + X.x2 + rng.normal(size=len(X))).rename("y")  # 17 features are idle
train, new = slice(200), slice(200, None)

coverage, scatter = {}, {}
for estimator in RidgeCV(), LassoCV(), ElasticNetCV():
    name = type(estimator).__name__
    fit = from_sklearn(estimator.fit(X[train], y[train]), X[train], y[train])
    predicted = fit.propagate(X[new])["y"]
    low, high = predicted.interval(0.95)
    coverage[name], scatter[name] = y[new].between(low, high).mean(), fit.sigma
    print(
        f"{name:13} {predicted[0]}   scatter {fit.sigma:.2f}   dof {fit.dof:.0f}   "
        f"95% intervals cover {coverage[name]:.1%}"
    )

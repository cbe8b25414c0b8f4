"""Splines on real data: the strength of concrete from its mix and age. See data/README.md."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer

from symprop import Model, Normal
from symprop.adapters import from_sklearn

X = pd.read_csv(Path(__file__).parent / "data" / "concrete.csv")
strength = X.pop("compressive_strength").rename("strength")  # MPa
ingredients = list(X.columns.drop("age"))  # kg/m³, and age is in days

# Most mixes were tested at several ages, so whole mixes are held out.
mixes = X.groupby(ingredients).ngroup()
train, test = next(GroupShuffleSplit(test_size=0.3, random_state=0).split(X, groups=mixes))

splines = SplineTransformer(n_knots=3, extrapolation="linear", include_bias=False)
columns = make_column_transformer(
    (splines, ingredients), (make_pipeline(FunctionTransformer(np.log), splines), ["age"])
)
pipeline = make_pipeline(columns, LinearRegression()).fit(X.iloc[train], strength.iloc[train])
concrete = from_sklearn(pipeline, X.iloc[train], strength.iloc[train], scatter="varying")

low, high = concrete.propagate(X.iloc[test])["strength"].interval(0.9)
covered = strength.iloc[test].between(low, high).mean()
print(f"90% intervals hold {covered:.0%} of {len(test)} tests of mixes that the fit never saw")

# A typical mix at 28 days, with the errors of dosing its cement and water.
mix = X.median().to_dict()
dosed = Model(concrete, cement=Normal("cement", rel=0.02), water=Normal("water", rel=0.03))
batch = dosed.propagate(mix)["strength"]
print(f"\nA typical mix reaches {batch} MPa")
print(batch.budget())

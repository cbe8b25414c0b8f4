"""The strength of concrete: a law for each mixture, and a forest that predicts the law.

The data are real tests by I-Cheng Yeh (1998). See data/README.md.
"""

import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import AgglomerativeClustering
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GroupKFold

from symprop import ExtrapolationWarning, Model, Normal, fit_groups
from symprop.adapters import from_sklearn

tests = pd.read_csv(Path(__file__).parent / "data" / "concrete.csv").drop_duplicates()
tests = tests.rename(columns={"compressive_strength": "strength"})  # MPa
ingredients = list(tests.columns.drop(["age", "strength"]))  # kg/m³, and age is in days
tests = tests[tests.groupby(ingredients)["age"].transform("nunique") >= 3].reset_index(drop=True)

LAW = "A + B*log(age/28)"


def families(mixtures):
    """Near-identical mixtures. Testing on one after training on another would flatter the model."""
    linkage = AgglomerativeClustering(None, linkage="single", distance_threshold=15)
    return linkage.fit_predict(mixtures)


def train(tests):
    # The check would say that this law is a little too simple. The coverage below includes that.
    curves = fit_groups(f"strength = {LAW}", tests, {"A": 30, "B": 5}, ingredients, check=False)
    mixtures = curves.values.index.to_frame()
    forest = RandomForestRegressor(100, random_state=0).fit(mixtures, curves.values)
    options = {"y_cov": curves.cov, "groups": families(mixtures), "variance": "reference"}
    learned = from_sklearn(forest, mixtures, curves.values, name="mixtures", **options)
    # A single test also scatters about its mixture's curve.
    test_error = Normal(0, curves.sigma, kind="aleatoric", dof=curves.dof, per_row=True)
    return Model(learned, f"strength = {LAW} + test_error", test_error=test_error)


# Some held-out mixtures are unlike any in the training. Their intervals are wider for it.
warnings.simplefilter("ignore", ExtrapolationWarning)
held_out = []
for seen, unseen in GroupKFold(5).split(tests, groups=families(tests[ingredients])):
    model, new = train(tests.iloc[seen]), tests.iloc[unseen]
    strength = model.propagate(new)["strength"]
    low, high = strength.interval(0.9)
    held_out.append(new.assign(predicted=strength.value, low=low, high=high))
held_out = pd.concat(held_out).sort_index()

print("Tests of mixtures held out from training, with 90% intervals (MPa):")
shown = ["cement", "water", "age", "strength", "predicted", "low", "high"]
print(held_out[shown].iloc[::120].round(1).to_string(index=False))
print(f"\n{strength.budget()}\n\n{strength.advice()}\n")

coverage = held_out["strength"].between(held_out["low"], held_out["high"]).mean()
error = np.sqrt(np.mean((held_out["predicted"] - held_out["strength"]) ** 2))
print(f"90% intervals hold {coverage:.1%} of {len(held_out)} held-out tests.")
print(f"The typical error is {error:.1f} MPa.")


def draw(strength, tested, at_28_days, path):
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(
        1, 2, figsize=(10, 3.6), width_ratios=(3, 2), layout="constrained"
    )
    strength.plot("age", (tested["age"], tested["strength"]), level=0.9, ax=left)
    left.set(xlabel="age (days)", ylabel="strength (MPa)", ylim=(0, None))
    left.set_title(f"A forest predicts A and B of {LAW}", loc="left", size=11)
    at_28_days.budget().plot(ax=right)
    right.set_title("The budget at 28 days", loc="left", size=11)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    # A typical mixture of the last fold: half of the others are predicted better, and half worse.
    mixtures = [rows for _, rows in held_out.loc[new.index].groupby(ingredients)]
    mixtures.sort(key=lambda rows: (rows["predicted"] - rows["strength"]).abs().mean())
    tested = mixtures[len(mixtures) // 2]
    mixture = tested[ingredients].iloc[0].to_dict()
    ages = np.geomspace(tested["age"].min(), tested["age"].max(), 80)
    curve = model.propagate({**mixture, "age": ages})

    folder = Path("build", "demo")
    folder.mkdir(parents=True, exist_ok=True)
    curve.report(folder / "report.html", level=0.9)
    print(f"The report is {folder / 'report.html'}")
    if find_spec("matplotlib"):
        at_28_days = model.propagate({**mixture, "age": 28})["strength"]
        draw(curve["strength"], tested, at_28_days, folder / "strength.png")
        print(f"The plot is {folder / 'strength.png'}")

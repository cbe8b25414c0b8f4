"""The strength of concrete: a law whose parameters are learned from the recipe.

The data are real tests by I-Cheng Yeh (1998). See data/README.md.
"""

import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import AgglomerativeClustering
from sklearn.model_selection import GroupKFold

from symprop import ExtrapolationWarning, fit

tests = pd.read_csv(Path(__file__).parent / "data" / "concrete.csv")
tests = tests.drop_duplicates(ignore_index=True)
tests = tests.rename(columns={"compressive_strength": "strength"})  # MPa
ingredients = list(tests.columns.drop(["age", "strength"]))  # kg/m³, and age is in days

# A family's mixtures are near twins. Testing on one after training on another would flatter.
linkage = AgglomerativeClustering(None, linkage="single", distance_threshold=15)
tests["family"] = linkage.fit_predict(tests[ingredients])
tests["mixture"] = tests.groupby(ingredients).ngroup()
is_first = tests.index.isin(tests.groupby("mixture")["age"].idxmin())

LAW = "strength = A + B*log(age/28)"


def train(tests):
    # The check would say that this law is a little too simple. The coverage below includes that.
    options = {"groups": ["family", "mixture"], "features": ingredients, "check": False}
    return fit(LAW, tests, {"A": 30, "B": 5}, **options)


def forecast(model, rows):
    strength = model.propagate(rows)["strength"]
    low, high = strength.interval(0.9)
    return rows.assign(predicted=strength.value, low=low, high=high)


def judge(rows, title):
    coverage = rows["strength"].between(rows["low"], rows["high"]).mean()
    error = np.sqrt(np.mean((rows["predicted"] - rows["strength"]) ** 2))
    print(
        f"{title}: 90% intervals hold {coverage:.1%} of {len(rows)}. The RMSE is {error:.1f} MPa."
    )
    return coverage, error


# Some held-out mixtures are unlike any in the training. Their intervals are wider for it.
warnings.simplefilter("ignore", ExtrapolationWarning)
held_out, updated = [], []
for seen, unseen in GroupKFold(5).split(tests, groups=tests["family"]):
    law, new = train(tests.iloc[seen]), tests.iloc[unseen]
    first, later = new[is_first[unseen]], new[~is_first[unseen]]
    held_out.append(forecast(law, new))
    updated.append(forecast(law.given(first), later))
held_out, updated = pd.concat(held_out).sort_index(), pd.concat(updated).sort_index()

print("Tests of mixtures held out from training, with 90% intervals (MPa):")
shown = ["cement", "water", "age", "strength", "predicted", "low", "high"]
print(held_out[shown].iloc[::180].round(1).to_string(index=False))
strength = law.propagate(new)["strength"]
print(f"\n{strength.budget()}\n\n{strength.advice()}\n")
coverage, error = judge(held_out, "All tests, from the recipe")
judge(held_out.loc[updated.index], "Later tests, from the recipe")
later_coverage, later_error = judge(updated, "Later tests, given the first")


def draw(before, after, tested, early, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
    titles = "From the recipe alone", f"Given the test at {early['age'].item()} days"
    for curve, title, ax in zip((before, after), titles, panels, strict=True):
        curve.plot("age", (tested["age"], tested["strength"]), level=0.9, ax=ax)
        ax.set(xlabel="age (days)", ylabel="strength (MPa)")
        ax.set_title(title, loc="left", size=11)
    panels[0].set_ylim(0, None)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    # A typical mixture of the last fold: half of the others are predicted better, and half worse.
    mixtures = [rows for _, rows in held_out.loc[new.index].groupby("mixture") if len(rows) > 3]
    mixtures.sort(key=lambda rows: (rows["predicted"] - rows["strength"]).abs().mean())
    tested = mixtures[len(mixtures) // 2][tests.columns]
    mixture = tested.drop(columns=["age", "strength"]).iloc[0].to_dict()
    curve = {**mixture, "age": np.geomspace(tested["age"].min(), tested["age"].max(), 80)}
    before = law.propagate(curve)
    early = tested[tested["age"] >= 7].nsmallest(1, "age")
    after = law.given(early).propagate(curve)

    folder = Path("build", "demo")
    folder.mkdir(parents=True, exist_ok=True)
    after.report(folder / "report.html", level=0.9)
    print(f"The report is {folder / 'report.html'}")
    law.explore(
        folder / "explore.html",
        {"age": [1, 3, 7, 14, 21, 28, 56, 90, 180, 365], "cement": (100, 500), "water": (120, 240)},
        {name: mixture[name] for name in ingredients} | {"age": 28},
        condition="strength > 50",
        title="A new concrete's strength (MPa), by age (days) and recipe (kg/m³)",
    )
    print(f"A page with sliders is {folder / 'explore.html'}")
    if find_spec("matplotlib"):
        draw(before["strength"], after["strength"], tested, early, folder / "strength.png")
        print(f"The plot is {folder / 'strength.png'}")

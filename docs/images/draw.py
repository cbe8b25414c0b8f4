"""Draw the manual's pictures: python docs/images/draw.py"""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pint

from symprop import Model, Normal

HERE = Path(__file__).parent


def save(figure, name):
    figure.savefig(HERE / name, dpi=110)


def pair(widths=(1, 1), height=3.6):
    return plt.subplots(1, 2, figsize=(10, height), width_ratios=widths, layout="constrained")


# The forest and law of the concrete example, on a mixture that was held out from its training.
concrete = runpy.run_path(str(HERE.parents[1] / "examples" / "concrete_strength.py"))
ingredients, model = concrete["ingredients"], concrete["model"]
tests = max((rows for _, rows in concrete["new"].groupby(ingredients)), key=len)
mixture = tests[ingredients].iloc[0].to_dict()
ages = np.geomspace(tests["age"].min(), tests["age"].max(), 80)
strength = model.propagate({**mixture, "age": ages})["strength"]

figure, (left, right) = pair((3, 2))
strength.plot("age", (tests["age"], tests["strength"]), level=0.9, ax=left)
left.set(xlabel="age (days)", ylabel="strength (MPa)", ylim=(0, None))
left.set_title(
    "A new concrete: a forest predicts A and B of A + B·log(age/28)", loc="left", size=11
)
model.propagate({**mixture, "age": 28})["strength"].budget().plot(ax=right)
right.set_title("Where the variance at 28 days comes from", loc="left", size=11)
save(figure, "overview.png")

# The model of plots-and-reports.md.
reactor = Model(
    "k = A*exp(-Ea/(R*T))",
    "c = c0*exp(-k*t) + noise",
    A=Normal(1e6, rel=0.04, unit="1/s"),
    Ea=Normal(50, 0.2, unit="kJ/mol"),
    T=Normal(25, 0.8, unit="degC", kind="aleatoric"),
    c0=Normal(2, 0.05, unit="mol/L"),
    noise=Normal(0, 0.02, unit="mol/L", kind="aleatoric", per_row=True),
    R=pint.Quantity(8.314462618, "J/(mol*K)"),
).with_units({"t": "min", "c": "mol/L"})
c = reactor.propagate({"t": np.linspace(0, 40, 81)}, check=False)["c"]

figure, (left, right) = pair()
c.plot("t", ax=left)
c.plot_shares("t", ax=right)
save(figure, "curve-and-shares.png")
save(c[20].plot_graph().figure, "flow.png")

wide = Model("k = A*exp(-Ea/2.479)", A=Normal(1e6, rel=0.04), Ea=Normal(50, 1.5))
observed = np.random.default_rng(0).normal(c.value, 1.3 * c.std, (4, 81))
figure, (left, right) = pair((4, 3))
wide.propagate(method="montecarlo")["k"].plot_histogram(ax=left)
c.coverage(observed).plot(ax=right)
save(figure, "histogram-and-coverage.png")

# The ranking is the last line of the second snippet of its page.
namespace = {}
for snippet in re.findall(r"```python\n(.*?)```", (HERE.parent / "decisions.md").read_text(), re.S)[
    :2
]:
    exec(snippet, namespace)
save(plt.gcf(), "ranking.png")

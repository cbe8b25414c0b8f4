"""An Arrhenius fit to the decomposition of hydrogen iodide. See data/README.md."""

from pathlib import Path

import pandas as pd

from symprop import Model, Normal, fit

data = pd.read_csv(Path(__file__).parent / "data" / "hi_decomposition.csv")
data.columns = ["T", "k"]  # K, and L/(mol s)

# The rates span five decades, so their errors are relative: fit the logarithm.
law = fit("log(k) = lnA - Ea/(R*T); R = 8.314462618", data, start={"lnA": 20, "Ea": 1e5})
print(law.summary())

# The true rate constant 70 K beyond the data. Its interval is lopsided, as k is log-normal.
hotter = Model(law.with_scatter(std=0), T=Normal(850, 1))
k = hotter.propagate(method="montecarlo")["k"]
low, high = k.interval(0.95)
print(f"\nAt 850 K, k = {k.nominal:.3f} L/(mol s), with the 95% interval {low:.3f} to {high:.3f}")

log_k = Model(hotter, "log_k = log(k)").propagate()["log_k"]
print(log_k.budget())

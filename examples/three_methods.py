"""Arrhenius with 5% on both A and Ea, where only Monte Carlo gives a sound interval."""

import warnings

from symprop import Model, Normal

model = Model(
    "k = A*exp(-Ea/(R*T))",
    A=Normal(1e13, rel=0.05),
    Ea=Normal(50e3, rel=0.05),
    T=298.15,
    R=8.314462618,
)

estimates, cautions = {}, {}
for method in ("linear", "quadratic", "montecarlo"):
    with warnings.catch_warnings(record=True) as cautions[method]:
        warnings.simplefilter("always")
        k = estimates[method] = model.propagate(method=method)["k"]
    low, high = k.interval()
    print(f"{method:>10}: k = {k}, 95% from {low:.3g} to {high:.3g}")
    for caution in cautions[method]:
        print(f"            warns: {caution.message}")

print()
print(estimates["linear"].validate())
print()
print(estimates["montecarlo"].budget())

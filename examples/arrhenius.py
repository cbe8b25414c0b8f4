"""A rate constant from the Arrhenius law, and where its uncertainty comes from."""

from symprop import Model, Normal

model = Model(
    "k = A*exp(-Ea/(R*T))",
    A=Normal(1.39e15, rel=0.05),  # 1/s
    Ea=Normal(271.9e3, 300),  # J/mol
    T=Normal(750, 0.5, kind="aleatoric"),  # K: the furnace drifts from run to run
    R=8.314462618,
)
k = model.propagate()["k"]

print(f"k = {k} 1/s")
print("95% interval: {:.3g} to {:.3g}\n".format(*k.interval()))
print(k.budget())

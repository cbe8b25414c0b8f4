"""Five rate constants of the isomerisation of α-pinene, from five species. See data/README.md."""

from pathlib import Path

import pandas as pd

from symprop import fit

SCHEME = """
dpinene/dt = -(k1 + k2)*pinene; pinene(0) = 100
ddipentene/dt = k1*pinene; dipentene(0) = 0
dalloocimene/dt = k2*pinene - (k3 + k4)*alloocimene + k5*dimer; alloocimene(0) = 0
dpyronene/dt = k3*alloocimene; pyronene(0) = 0
ddimer/dt = k4*alloocimene - k5*dimer; dimer(0) = 0
"""
START = dict.fromkeys(["k1", "k2", "k3", "k4", "k5"], 1e-4)  # per minute
table = pd.read_csv(Path(__file__).parent / "data" / "alpha_pinene.csv")

# All five columns are percentages from one analysis, so weights=1 gives them one scatter.
kinetics = fit(SCHEME, table, START, weights=1)
print(kinetics.summary())

k = kinetics.parameters
selectivity = (k["k1"] / (k["k1"] + k["k2"])).named("share that becomes dipentene")
half_life = kinetics.with_scatter(std=0).inverse("t", 50, response="pinene").named("half-life")
print(repr(selectivity), repr(half_life), sep="\n")

"""A penalised non-linear fit: which of five known peaks does a spectrum hold? Simulated data."""

import numpy as np

from symprop import fit

rng = np.random.default_rng(0)
centres = {"h1": 2, "h2": 3.5, "h3": 5, "h4": 6.5, "h5": 8}
x = np.linspace(0, 10, 80)
true_signal = 3 * np.exp(-(((x - 3.5) / 0.8) ** 2)) + np.exp(-(((x - 8) / 0.8) ** 2))
data = {"x": x, "signal": true_signal + rng.normal(0, 0.1, len(x))}


def spectrum(heights):
    return "signal = " + " + ".join(f"{h}*exp(-((x - {centres[h]})/width)**2)" for h in heights)


# L1 on the heights alone sets those of absent peaks to zero, at the price of shrinking the rest.
start = dict.fromkeys(["width", *centres], 1)
sparse = fit(spectrum(centres), data, start, l1=dict.fromkeys(centres, 1))
print(sparse.summary())

found = [height for height in centres if sparse.parameters[height].value != 0]
refitted = fit(spectrum(found), data, dict.fromkeys(["width", *found], 1))
print(f"\nThe peaks that remain, without the penalty:\n{refitted.parameters}")

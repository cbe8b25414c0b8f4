"""A calibration against uncertain standards, read backwards for three samples.

The readings are made up. The standards are diluted from one stock solution, so they share its
error, and each has that of its pipetting besides.
"""

from symprop import Normal, fit, uncertain

stock = uncertain(100, 0.5, name="stock")  # mg/L
volumes = uncertain(Normal([0.5, 1, 2, 4, 6, 8, 10], 0.01), name="pipette")  # mL, made up to 100 mL
standards = {
    "c": stock * volumes / 100,
    "absorbance": [0.047, 0.083, 0.169, 0.321, 0.487, 0.641, 0.806],
}
line = fit("absorbance = blank + slope*c", standards, {"blank": 0, "slope": 1})
print(line.summary())

samples = line.inverse("c", [0.215, 0.402, 0.733], readings=3)  # each the mean of three readings
print(samples, samples[2].budget(), sep="\n")

# The last sample is a control, made from the same stock. Its recovery does not depend on the stock.
recovery = (samples[2] / (0.09 * stock)).named("recovery")
print(repr(recovery), recovery.budget(), sep="\n")

"""Inputs as certificates and laboratory notebooks state them."""

import math

from symprop import Arcsine, Model, Normal, Readings, Triangular, Uniform


def stated_inputs():
    earlier = Model(w=Normal(1, U=0.2, k=2, description="reference weight")).propagate()["w"]
    model = Model(
        "y = a + b + c + d + e + f + g + w",
        a=Normal(1, U=0.4, k=2, description="calibration"),
        b=Uniform(center=2, half_width=0.3),
        c=Arcsine(center=3, half_width=0.2),
        d=Triangular(center=4, half_width=0.1),
        e=Readings([1.0, 1.2], pooled=(0.1, 24)),
        f=Readings([[1, 2, 4], [2, math.nan, 3]]),
        g=Readings(["first", "second"]),
        w=earlier,
    )
    return model, {"first": [1.0, 2.0], "second": [1.5, 2.25]}


KINDS = {"stated_inputs": stated_inputs}

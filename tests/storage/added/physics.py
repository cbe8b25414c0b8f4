"""Differential equations."""

from symprop import Model, Normal


def rates():
    model = Model(
        "dg/dt = -ka*g; g(0) = 0; g += D at 0, 1 every 12",
        "dx/dt = ka*g - (ke if t < 20 else 2*ke)*x; x(0) = x0",
        ka=Normal(1.5, 0.1),
        ke=Normal(0.1, 0.005),
        D=Normal(100, 2),
        x0=3,
    )
    return model, {"t": [2.0, 30.0]}


KINDS = {"rates": rates}

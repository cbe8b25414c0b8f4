"""Differential and implicit equations, integrals, tables and complex quantities."""

from symprop import Complex, Model, Normal, Table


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


def roots_and_tables():
    model = Model(
        "solve largest v in (0, 4): interp(f, v) = level",
        "solve a near 1: a^2 + b = v; solve b near 1: a - b = 0.1",
        "y = integral(interp(g, u), u, 0, a) + integral(exp(-b*u), u, 0, inf) + phase(Z + 2j)",
        f=Table([0, 1, 2, 3, 4], Normal([0, 3, 4, 3.1, 0.2], 0.05), method="cubic"),
        g=Table(Normal([-1, 1, 3], 0.01), Normal([1, 2, 4], 0.1)),
        Z=Complex(Normal(75, 0.5), Normal(25, 0.4), corr=0.3),
    )
    return model, {"level": [1.0, 2.0]}


KINDS = {"rates": rates, "roots_and_tables": roots_and_tables}

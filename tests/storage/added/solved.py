"""Estimates that came through each solver and each kind of table."""

import numpy as np

from symprop import Model, Normal, Table, uncertain


def solved_estimates():
    earlier = Model(
        "dx/dt = interp(feed, t - lag) - (k if t < 5 else 2*k)*x; x(1) = 0; x += 2 at 3 every 4",
        "area = integral(x, t, 1, 9)",
        "solve smallest v in (0, 4): interp(f, v) = 10*k",
        "solve a near 1: a^2 + b = v; solve b near 1: a - b = k",
        feed=Table([0, 2, 6, 10], [1, 3, 0, 0], method="previous"),
        f=Table([0, 1, 2, 3, 4], Normal([0, 3, 4, 3.1, 0.2], 0.05), method="cubic"),
        k=Normal(0.2, 0.002),
        lag=Normal(0.5, 0.01),
    ).propagate(outputs=["area", "a"], check=False)
    return Model("y = area/a", area=earlier["area"], a=earlier["a"]), None


def matrix_estimates():
    K = uncertain([[3.0, 1.0], [1.0, 2.0]], 0.01)
    x, d, e = np.linalg.solve(K, [1, 2])[0], np.linalg.det(K), np.linalg.eigvalsh(K)[1]
    return Model("y = x*d + e", x=x, d=d, e=e), None


KINDS = {"solved_estimates": solved_estimates, "matrix_estimates": matrix_estimates}

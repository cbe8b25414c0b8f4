"""Models of single numbers: draws, long chains, repeated calls and a cold start."""

import subprocess
import sys
from functools import partial

import numpy as np

from symprop import Model, Normal
from tests.benchmarks.formulas import A_STD, ARRHENIUS, EA, EA_STD, T_STD, A, R
from tests.benchmarks.timing import close, compare

AT_750_KELVIN = ARRHENIUS.replace(T=Normal(750, T_STD, kind="aleatoric"))
EQUATIONS = 2000
_FIRST_BUDGET = f"""
from symprop import Model, Normal
model = Model("k = A*exp(-Ea/(R*T))", A=Normal({A}, {A_STD}), Ea=Normal({EA}, {EA_STD}),
              T=Normal(750, {T_STD}, kind="aleatoric"), R={R})
print(model.propagate()["k"].budget())
"""


def simulated(draws):
    k = AT_750_KELVIN.propagate(method="montecarlo", samples=draws)["k"]
    return k.std, k.interval()


def monte_carlo():
    draws = 1_000_000

    def by_hand():
        normal = np.random.default_rng(0).normal
        k = normal(A, A_STD, draws) * np.exp(
            -normal(EA, EA_STD, draws) / (R * normal(750, T_STD, draws))
        )
        return k.std(ddof=1), np.quantile(k, [0.025, 0.975])

    work = "Monte Carlo, a million draws of Arrhenius: standard deviation and interval"
    # Two runs' standard deviations differ by about 1/√draws, or 0.1%.
    yield compare(work, "NumPy by hand", lambda: simulated(draws), by_hand, close(5e-3), 0.5)


def chain_model(equations):
    text = "\n".join(
        f"x{step} = x{step - 1} + a{step}*exp(-x{step - 1}/10)" for step in range(1, equations + 1)
    )
    return Model(text, {f"a{step}": Normal(0.01, 0.001) for step in range(1, equations + 1)})


def chain_budget(equations):
    end = chain_model(equations).propagate({"x0": 1.0})[f"x{equations}"]
    return end.value, end.std, sorted(end.budget().variances.values())


def chain():
    import GTC
    import gvar
    import uncertainties.umath

    def last(inputs, exp):
        x = 1.0
        for a in inputs:
            x = x + a * exp(-x / 10)
        return x

    def by_gtc():
        x = last([GTC.ureal(0.01, 0.001, label=f"a{n}") for n in range(EQUATIONS)], GTC.exp)
        return x.x, x.u, sorted(line.u**2 for line in GTC.reporting.budget(x, trim=0))

    def by_uncertainties():
        inputs = [uncertainties.ufloat(0.01, 0.001, f"a{n}") for n in range(EQUATIONS)]
        x = 1.0
        for a in inputs:
            x = x + a * uncertainties.umath.exp(-x / 10)
            x.derivatives  # noqa: B018  (left to the end, expanding them takes exponential time)
        return x.n, x.s, sorted(part**2 for part in x.error_components().values())

    def by_gvar():
        gvar.switch_gvar()
        inputs = [gvar.gvar(0.01, 0.001) for _ in range(EQUATIONS)]
        x = last(inputs, gvar.exp)
        found = x.mean, x.sdev, sorted((x.deriv(a) * a.sdev) ** 2 for a in inputs)
        gvar.restore_gvar()
        return found

    work = f"Build, propagate and budget {EQUATIONS:,} chained equations"
    peers = ("GTC", by_gtc, 1.0), ("uncertainties", by_uncertainties, None), ("gvar", by_gvar, None)
    for peer, theirs, target in peers:
        yield compare(work, peer, lambda: chain_budget(EQUATIONS), theirs, close(1e-9), target, 3)
        work = "The same"

    def uncertainty_alone(equations):
        end = chain_model(equations).propagate({"x0": 1.0})[f"x{equations}"]
        return end.value, end.std

    def by_gtc_alone(equations):
        x = last([GTC.ureal(0.01, 0.001) for _ in range(equations)], GTC.exp)
        return x.x, x.u

    # GTC's time grows as the square of the inputs, so long chains alone would mislead.
    for equations in (200, 20):
        ours, theirs = partial(uncertainty_alone, equations), partial(by_gtc_alone, equations)
        work = f"Build {equations:,} chained equations, for the uncertainty alone"
        yield compare(work, "GTC", ours, theirs, close(1e-9), pairs=3)


def new_process():
    def python(script):
        return subprocess.run(
            [sys.executable, "-c", script], capture_output=True, check=True, encoding="utf-8"
        ).stdout

    def check(printed, _):
        assert printed.split() == str(AT_750_KELVIN.propagate()["k"].budget()).split()

    yield compare(
        "A new process that prints one scalar budget",
        "Importing sympy, networkx and scipy.special",
        lambda: python(_FIRST_BUDGET),
        lambda: python("import sympy, networkx, scipy.special"),
        check,
        2.0,
        pairs=5,
    )

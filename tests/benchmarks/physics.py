"""Differential and implicit equations beside SciPy and diffrax: python -m tests.benchmarks.physics

Each side finds every state and its first-order uncertainty to about 1e-6, on one thread, after
compiling. SciPy's solvers take one row at a time, so they are timed on the first rows and scaled.
Name some of rates, diffrax, times and roots to run only those.
"""

import os
import sys
from typing import NamedTuple

import numba
import numpy as np
import sympy
from scipy import integrate
from scipy.optimize import elementwise

from symprop import Model, Normal, set_threads
from tests.benchmarks import timing

RELATIVE_STD = 0.002  # small enough for first order, so that the check has nothing to say


class Problem(NamedTuple):
    title: str
    # Each state's rate and initial value.
    states: dict[str, tuple[str, str]]
    parameters: dict[str, float]
    end: float
    rows: int
    target: float
    # The peers' settings, as loose as still gives 1e-6: solve_ivp's method, and rtol and atol.
    method: str
    tolerances: tuple[float, float]

    def model(self):
        rates = (f"d{x}/dt = {rate}; {x}(0) = {first}" for x, (rate, first) in self.states.items())
        return Model(*rates, **{name: Normal(name, rel=RELATIVE_STD) for name in self.parameters})

    def table(self):
        spread = np.random.default_rng(0).uniform(0.995, 1.005, (self.rows, len(self.parameters)))
        return spread * list(self.parameters.values())

    def symbolic(self):
        """The states, the parameters, the rates and the initial values."""
        symbols = {name: sympy.Symbol(name) for name in (*self.states, *self.parameters)}
        parts = [[sympy.sympify(text, symbols) for text in own] for own in self.states.values()]
        y, p = ([symbols[name] for name in own] for own in (self.states, self.parameters))
        return y, p, *map(sympy.Matrix, zip(*parts, strict=True))


REACTION = "kr*exp(E*(1/320 - 1/T))*c"
CHAIN = Problem(
    "A → B → C",
    {"A": ("-k1*A", "A0"), "B": ("k1*A - k2*B", "0"), "C": ("k2*B", "0")},
    {"k1": 0.5, "k2": 0.2, "A0": 1},
    *(5, 10_000, 0.01, "DOP853", (1e-7, 1e-10)),
)
PROBLEMS = [
    CHAIN,
    Problem(
        "Batch reactor",
        {"c": (f"-{REACTION}", "1"), "T": (f"dT*{REACTION} - h*(T - 300)", "Ti")},
        {"kr": 0.05, "E": 8000, "dT": 80, "h": 0.1, "Ti": 315},
        *(6, 10_000, 0.01, "DOP853", (1e-8, 1e-10)),
    ),
    Problem(
        "Robertson",
        {
            "A": ("-k1*A + k3*B*C", "1"),
            "B": ("k1*A - k3*B*C - k2*B**2", "0"),
            "C": ("k2*B**2", "0"),
        },
        {"k1": 0.04, "k2": 3e7, "k3": 1e4},
        *(4e5, 1000, 0.02, "LSODA", (1e-9, 1e-16)),
    ),
]


def ours(problem, table, times, check):
    model, data = problem.model(), dict(zip(problem.parameters, table.T, strict=True))
    if np.ndim(times):
        data = {name: column[:, None] for name, column in data.items()}

    def run():
        result = model.propagate({**data, "t": times}, check=check)
        return np.array([[result[x].value, result[x].std] for x in problem.states]).T

    return run


def figures(values, slopes, row):
    """The values and their standard uncertainties, from slopes as states × parameters."""
    return values, np.linalg.norm(slopes * row * RELATIVE_STD, axis=1)


def by_differences(problem):
    y, p, rates, initial = problem.symbolic()
    f, first = sympy.lambdify(["t", y, p], list(rates)), sympy.lambdify([p], list(initial))
    options = dict(zip(("rtol", "atol"), problem.tolerances, strict=True))
    if problem.method == "LSODA":
        options["jac"] = sympy.lambdify(["t", y, p], rates.jacobian(y))

    def end(row):
        found = integrate.solve_ivp(
            f, (0, problem.end), first(row), problem.method, args=(row,), **options
        )
        return found.y[:, -1]

    def one(row):
        steps = np.diag(row * 1e-5 if problem.method == "DOP853" else row * 1e-3)
        slopes = [(end(row + step) - end(row - step)) / (2 * step.sum()) for step in steps]
        return figures(end(row), np.transpose(slopes), row)

    return one


def by_sensitivity_equations(problem):
    y, p, rates, initial = problem.symbolic()
    # Scaled by the parameters, the sensitivities suit the same absolute tolerance as the states.
    scaled, sizes = (
        sympy.Matrix(len(y), len(p), sympy.symbols(f"s:{len(y) * len(p)}")),
        sympy.diag(*p),
    )
    whole = sympy.Matrix([*rates, *(rates.jacobian(y) * scaled + rates.jacobian(p) * sizes)])
    z, first = [*y, *scaled], sympy.lambdify([p], [*initial, *(initial.jacobian(p) * sizes)])
    inner = numba.njit(sympy.lambdify([z, p], tuple(own + 0.0 * y[0] for own in whole), cse=True))
    f = numba.njit(lambda z, t, row: np.array(inner(z, row)))
    rtol, atol = problem.tolerances

    def one(row):
        end = integrate.odeint(
            f, first(row), [0, problem.end], (row,), rtol=min(rtol, 1e-8), atol=atol, mxstep=10**5
        )[1]
        return figures(end[: len(y)], end[len(y) :].reshape(len(y), -1) / row, row)

    return one


def by_diffrax(problem):
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    y, p, rates, initial = problem.symbolic()
    f, first = (
        sympy.lambdify(*own, "jax") for own in ((["t", y, p], list(rates)), ([p], list(initial)))
    )
    is_stiff = problem.method == "LSODA"

    def end(row):
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, row: jax.numpy.array(f(t, y, row))),
            diffrax.Kvaerno5() if is_stiff else diffrax.Tsit5(),
            *(0.0, problem.end, None, jax.numpy.array(first(row), float), row),
            stepsize_controller=diffrax.PIDController(1e-8, 1e-10),
            max_steps=20_000,
            adjoint=diffrax.ForwardMode(),
        )
        return found.ys[0], found.ys[0]

    solve = jax.jit(jax.vmap(jax.jacfwd(end, has_aux=True)))

    def every(table):
        slopes, values = map(np.asarray, solve(table))
        return np.stack([values, np.linalg.norm(slopes * table[:, None] * RELATIVE_STD, axis=2)], 1)

    return every


def compare(problem, check, peer, theirs, count, target):
    table = problem.table()

    def agree(found, expected):
        np.testing.assert_allclose(found[:count], expected, rtol=5e-6)

    title = f"{problem.title}, {problem.rows:,} rows, check={check}"
    mine, scale = ours(problem, table, problem.end, check), problem.rows / count
    found = timing.compare(title, peer, mine, lambda: theirs(table[:count]), agree, target, pairs=3)
    timing.print_row(found._replace(theirs=found.theirs * scale, ratio=found.ratio / scale).cells())


def each(one):
    return lambda table: [one(row) for row in table]


def rates():
    for problem in PROBLEMS:
        peer, count = "`solve_ivp`, central differences", problem.rows // 500
        compare(problem, True, peer, each(by_differences(problem)), count, problem.target)
        peer, count = "`odeint`, numba, sensitivity equations", problem.rows // 20
        compare(problem, False, peer, each(by_sensitivity_equations(problem)), count, 0.33)


def diffrax():
    for problem in PROBLEMS:
        count = 100 if problem.method == "LSODA" else problem.rows
        compare(problem, False, "diffrax, jit, vmap and jacfwd", by_diffrax(problem), count, 1)


def times():
    table, end = CHAIN.table(), CHAIN.end
    many, one = (ours(CHAIN, table, own, True) for own in (np.linspace(0.1, end, 50), end))

    def agree(found, expected):
        np.testing.assert_allclose(found[-1], expected, rtol=1e-6)

    title = "A → B → C, 10,000 candidates at 50 times"
    timing.print_row(timing.compare(title, "The same at one time", many, one, agree, 3, 5).cells())
    for count in (50, 100, 200):
        held = timing.peak_bytes(ours(CHAIN, table, np.linspace(0.1, end, count), True))
        timing.print_row(
            [
                f"Peak memory at {count} times",
                "",
                f"{held / count / len(table):.0f} bytes a row",
                "",
                "",
                "",
            ]
        )


def roots():
    random = np.random.default_rng(0)
    data = {"Re": 10 ** random.uniform(4, 7, 10**6), "e": 10 ** random.uniform(-6, -2, 10**6)}
    model = Model(
        "solve f in (0.001, 1): 1/sqrt(f) = -2*log10(e/3.7 + 2.51/(Re*sqrt(f)))",
        Re=Normal("Re", rel=0.02),
        e=Normal("e", rel=0.02),
    )

    def mine():
        f = model.propagate(data)["f"]
        return f.value, f.std

    def residual(f, Re, e):
        root = np.sqrt(f)
        return 1 / root + 2 * np.log10(e / 3.7 + 2.51 / (Re * root))

    def theirs():
        bracket, tolerances = (0.001, 1), {"xrtol": 1e-10}
        return [
            elementwise.find_root(
                residual, bracket, args=(*data.values(),), tolerances=tolerances
            ).x
        ]

    title, peer = "Colebrook, a million rows", "`find_root`, the value alone"
    timing.print_row(timing.compare(title, peer, mine, theirs, timing.close(1e-9), 1, 3).cells())


if __name__ == "__main__":
    # JAX takes several threads whatever its flags say, so both sides get one core.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    set_threads(1)
    print(timing.hardware())
    timing.print_header("Work", "Peer", "symprop", "Peer's time", "Ratio", "At most")
    for part in (rates, diffrax, times, roots):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()

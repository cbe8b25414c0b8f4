"""Compiled functions are within 2 ulp of mpmath, and agree with IEEE 754 on special values."""

import itertools
import math
import platform
import re

import mpmath
import numpy as np
import pytest

from symprop.compiler import loops, machine
from symprop.core.evaluation import leaf_values, run
from symprop.core.formula.functions import FUNCTIONS
from symprop.core.formula.operation import OPERATIONS
from symprop.core.tape import Tape
from symprop.core.terms import Apply, Constant

COUNT = 150


def compiled(name, *columns):
    tape = Tape([Apply(FUNCTIONS[name], tuple(map(Constant, columns)))])
    return run(tape, leaf_values(tape, "numba"), "numba", careful=False)[0]


def cases(count):
    """For each function: mpmath's, and arguments across its range and where it is hardest."""
    rng = np.random.default_rng(0)

    def between(low, high):
        return rng.uniform(low, high, count)

    def sizes(low, high):
        return 10.0 ** between(low, high)

    def signed(values):
        return values * rng.choice([-1.0, 1.0], len(values))

    def one(*parts):
        return [np.concatenate(parts)]

    def two(*pairs):
        return [np.concatenate(side) for side in zip(*pairs, strict=True)]

    small = signed(sizes(-323, 0))
    positive = one(sizes(-323, 308), between(0.4, 3), 1 + signed(sizes(-16, -1)))
    near_zeros = np.round(sizes(0, 12)) * (np.pi / 2)
    huge = signed(sizes(0, 308))
    angles = one(between(-7, 7), small, signed(sizes(0, 13)), near_zeros, huge)
    unit = one(between(-1, 1), small, signed(1 - sizes(-16, 0)))
    hyperbolic = one(between(-3, 3), between(-710.4, 710.4), signed(between(699, 710.4)), small)
    bases, wide = between(0.6, 1.5), sizes(-320, 308)
    plane = two(
        (between(-3, 3), between(-3, 3)),
        (signed(sizes(-323, 308)), signed(sizes(-323, 308))),
        (signed(wide / 4), signed(wide / 4 * between(0, 2))),
    )
    return {
        "exp": (mpmath.exp, one(between(-746, 709.7), between(-2, 2), between(-745, -707), small)),
        "exp2": (lambda x: 2**x, one(between(-1075, 1023.9), between(-2, 2), small)),
        "exp10": (lambda x: 10**x, one(between(-324, 308.2), between(-2, 2), small)),
        "expm1": (mpmath.expm1, one(between(-50, 50), between(-2, 2), between(690, 709.7), small)),
        "log": (mpmath.log, positive),
        "log2": (lambda x: mpmath.log(x, 2), positive),
        "log10": (mpmath.log10, positive),
        "log1p": (mpmath.log1p, one(between(-1, 3), small, sizes(-17, 308), sizes(-16, 0) - 1)),
        "cbrt": (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), one(signed(positive[0]))),
        "pow": (
            mpmath.power,
            two(
                (between(0, 10), between(-5, 5)),
                (between(1.35, 1.48) * 2.0 ** np.round(between(-25, 25)), signed(between(25, 32))),
                (bases, between(-745, 709) / np.log(bases)),
                (wide, between(-745, 709) / np.log(wide)),
                (-between(0, 10), np.round(between(-40, 40))),
            ),
        ),
        "hypot": (mpmath.hypot, plane),
        "sin": (mpmath.sin, angles),
        "cos": (mpmath.cos, angles),
        "tan": (mpmath.tan, angles),
        "asin": (mpmath.asin, unit),
        "acos": (mpmath.acos, unit),
        "atan": (mpmath.atan, one(between(-3, 3), signed(sizes(-323, 308)), sizes(-3, 3))),
        "atan2": (mpmath.atan2, plane),
        "sinh": (mpmath.sinh, hyperbolic),
        "cosh": (mpmath.cosh, hyperbolic),
        "tanh": (mpmath.tanh, one(between(-1, 1), between(-25, 25), small)),
    }


def worst_error(name, exact, columns):
    """In units in the last place."""
    worst = 0.0
    with mpmath.workprec(120):
        for found, *arguments in zip(compiled(name, *columns), *columns, strict=True):
            expected = exact(*map(mpmath.mpf, arguments))
            assert math.isfinite(found), arguments
            worst = max(worst, float(abs(mpmath.mpf(found) - expected) / math.ulp(float(expected))))
    return worst


CASES = cases(COUNT)


@pytest.mark.parametrize("name", CASES)
def test_within_two_ulp(name):
    assert worst_error(name, *CASES[name]) <= 2


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_hardest_huge_angle_gets_the_c_librarys_answer(name):
    """No float is nearer a multiple of π/2. glibc's cosine is 8 ulp off here, in NumPy too."""
    angle = 6381956970095103 * 2.0**797
    assert compiled(name, np.array([1.0, angle]))[1] == getattr(math, name)(angle)


SIZES = [0.0, 5e-324, 1e-310, 0.5, 1.0, 2.0, 3.0, 709.9, 711.0, 746.0, 2.0**53, 1.7e308, np.inf]
SPECIAL = [np.nan, *SIZES, *(-size for size in SIZES)]


@pytest.mark.parametrize("name", sorted({operation.name for operation in FUNCTIONS.values()}))
def test_special_values_are_those_of_numpy(name):
    operation = FUNCTIONS[name]
    columns = np.array(list(itertools.product(SPECIAL, repeat=operation.arity))).T
    with np.errstate(all="ignore"):
        expected = operation.numpy(*columns)
    found = compiled(name, *columns)
    if name in ("i0", "i1"):  # SciPy overflows a little before the functions do
        early = np.isinf(expected) & (abs(columns[0]) < 713)
        true = [float(mpmath.besseli(int(name[1]), x)) for x in columns[0][early]]
        np.testing.assert_allclose(found[early], true, rtol=1e-12)
        found, expected = found[~early], expected[~early]
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=0)
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[known]), np.signbit(expected[known]))


def test_results_that_are_floats_come_out_exactly():
    whole = np.arange(23.0)
    tens = np.array([float(10**power) for power in range(23)])
    assert compiled("log10", tens).tolist() == whole.tolist()
    assert compiled("exp10", whole).tolist() == tens.tolist()
    exponents = np.arange(-1074, 1024)
    twos = np.ldexp(1.0, exponents)
    assert compiled("log2", twos).tolist() == exponents.tolist()
    assert compiled("exp2", exponents).tolist() == twos.tolist()
    bases = np.arange(-999, 1000)
    assert compiled("pow", bases, 5).tolist() == (bases**5).tolist()
    assert compiled("cbrt", bases**3).tolist() == bases.tolist()


def test_every_operation_and_its_slopes_compile_but_the_special_functions():
    called_out = {*"ndtr gamma gammaln loggamma polygamma j0 j1 jv i0 i1 iv lambertw".split()}  # noqa: SIM905
    slopes = [slope.operation for name in FUNCTIONS for slope in FUNCTIONS[name].slopes]
    for operation in filter(None, [*OPERATIONS.values(), *slopes]):
        assert loops.can_compile(operation) == called_out.isdisjoint(
            re.findall(r"\w+", operation.code)
        )


@pytest.mark.parametrize("name", ["exp", "pow", "sin"])
def test_the_code_for_processors_without_fused_multiply_add_is_as_accurate(name, monkeypatch):
    monkeypatch.setattr(machine, "abilities", lambda: loops.Abilities(8, False, 0))
    assert worst_error(name, *CASES[name]) <= 2


@pytest.mark.parametrize("name", ["exp", "log", "pow", "tanh"])
def test_loops_use_vector_instructions(name, monkeypatch, tmp_path):
    if platform.machine() != "x86_64" or not machine.abilities().has_fma:
        pytest.skip("reads x86 code with fused multiply-add")
    monkeypatch.setenv("SYMPROP_CACHE_DIR", str(tmp_path))  # cached code cannot be read
    arity = FUNCTIONS[name].arity
    step = loops.Step(FUNCTIONS[name], tuple(range(arity)))
    loop = loops.Loop(0, arity, (step,), (arity,), (arity,))
    (code,) = machine.compiled.__wrapped__(loop, machine.abilities()).inspect_asm().values()
    fused = re.findall(r"vfn?m(?:add|sub)\d+(\w+)\s.*%(\w)mm", code)
    assert len(fused) > 10
    assert set(fused) <= {("pd", "y"), ("pd", "z")}
    # Only a power keeps a call, for its special cases.
    assert bool(re.search(rf"[\s$]{name}\b", code)) == (name == "pow")

"""NumPy's functions on estimates, against the Jacobian of the same code on plain numbers."""

import inspect
import re

import numpy as np
import pytest
from scipy import stats
from uncertainties import unumpy

from symprop import (
    DomainWarning,
    Estimate,
    Model,
    NonlinearityWarning,
    Normal,
    SympropError,
    fit,
    uncertain,
)
from symprop.results.array_functions import FUNCTIONS

GRID = np.array([0.0, 0.7, 2.0])
MASK = np.array([[True, False, True], [False, False, True], [True, True, False]])
SHIFT = 6 * np.eye(3)

# Each takes a 3 × 3 matrix to another, so that they chain into programs.
STEPS = {
    np.stack: lambda m: np.stack([m[1], m[0] * m[2], GRID], axis=1),
    np.concatenate: lambda m: np.concatenate([m[1:], np.sin(m[:1])]),
    np.hstack: lambda m: np.hstack([m[:, 1:], m[:, :1] ** 2]),
    np.vstack: lambda m: np.vstack([m[2], GRID, m[0]]),
    np.column_stack: lambda m: np.column_stack([m[2], m[0], m[0]]),
    np.block: lambda m: np.block([[m[1:, 1:], np.ones((2, 1))], [m[:1, :2], m[:1, :1]]]),
    np.reshape: lambda m: np.reshape(m, (9,), order="F").reshape(3, -1),
    np.ravel: lambda m: np.ravel(m.T)[::-1].reshape((3, 3)),
    np.squeeze: lambda m: np.squeeze(m[None]),
    np.expand_dims: lambda m: m * np.expand_dims(m[0], 1),
    np.broadcast_to: lambda m: np.broadcast_to(m[1], (3, 3)) + m,
    np.copy: np.copy,
    np.transpose: np.transpose,
    np.matrix_transpose: np.matrix_transpose,
    np.swapaxes: lambda m: np.swapaxes(m, 0, 1),
    np.moveaxis: lambda m: np.moveaxis(m, 0, -1),
    np.flip: lambda m: np.flip(m, 1),
    np.roll: lambda m: np.roll(m, 2),
    np.take: lambda m: np.take(m, [2, 2, 0], axis=1),
    np.delete: lambda m: m + np.delete(m, [0, 1], axis=0),
    np.repeat: lambda m: m + np.repeat(m[:1], 3, axis=0),
    np.tile: lambda m: m * np.tile(m[2], (3, 1)),
    np.diag: lambda m: m + np.diag(m[0]),
    np.diagonal: lambda m: m + np.diagonal(m),
    np.tril: lambda m: m + np.tril(m),
    np.triu: lambda m: m + np.triu(m, 1),
    np.atleast_1d: lambda m: m + np.atleast_1d(m[0, 0]),
    np.atleast_2d: lambda m: m + np.atleast_2d(m[0]).T,
    np.append: lambda m: m + np.append(m[0, 1:], values=[4.0]),
    np.where: lambda m: np.where(MASK, m, np.cos(m.T)),
    np.shape: lambda m: m / np.shape(m)[0],
    np.ndim: lambda m: m / np.ndim(m),
    np.size: lambda m: m / np.size(m, 1),
    np.sum: lambda m: m + np.sum(m, axis=1, keepdims=True) / 5,
    np.mean: lambda m: m + np.mean(m, 0),
    np.cumsum: lambda m: np.cumsum(m, axis=1),
    np.nansum: lambda m: m + np.nansum(np.where(MASK, m, np.nan), axis=0),
    np.nanmean: lambda m: m + np.nanmean(np.where(MASK, m, np.nan), axis=1),
    np.average: lambda m: m + np.average(m, axis=0, weights=1 + m[0] ** 2),
    np.var: lambda m: m + np.var(m, axis=1, ddof=1),
    np.std: lambda m: m + np.std(m),
    np.prod: lambda m: m + np.prod(np.cos(m), axis=0),
    np.max: lambda m: m + np.max(m + GRID / 7, axis=1),
    np.amax: lambda m: m + np.amax(m),
    np.min: lambda m: m + np.min(m, axis=(0, 1)),
    np.amin: lambda m: m + np.amin(m, 0),
    np.diff: lambda m: np.diff(m, axis=0, prepend=0.5) + np.diff(m, 2),
    np.gradient: lambda m: (
        np.gradient(m, GRID + np.tanh(m[0]) / 9, axis=0, edge_order=2)
        + np.gradient(m, 0.5, GRID)[1]
    ),
    np.trapezoid: lambda m: m + np.trapezoid(m, m[0], axis=0) + np.trapezoid(m, dx=0.3),
    np.interp: lambda m: (
        np.interp(m, 3 * GRID - 1.03, m[0])
        + np.interp([-1, 0.2, 1.9], GRID, m[1])
        + np.interp([-1, 0.2, 1.5], GRID + np.tanh(m[2]) / 9, GRID**2)
    ),
    np.polyval: lambda m: np.polyval(m[0] / 9, m) + np.polyval([0.1, 2], m),
    np.clip: lambda m: m + np.clip(m, 0.93, 1.57),
    np.remainder: lambda m: m % 0.377 + 7.1 % (1.03 + m**2),
    np.floor_divide: lambda m: m + m // 0.377,
    np.deg2rad: lambda m: np.deg2rad(50 * m),
    np.radians: lambda m: np.radians(50 * m),
    np.rad2deg: lambda m: np.rad2deg(m / 50),
    np.degrees: lambda m: np.degrees(m / 50),
    np.real: lambda m: np.real(np.linalg.solve(m + SHIFT + 1j * m.T, m[0])) + m,
    np.imag: lambda m: np.imag(np.cumsum(m * (m + 1j), 0).T @ m) / 9,
    np.conj: lambda m: abs(np.conj(m + 2j) + 1j * m.T),
    np.angle: lambda m: np.angle(m + 1j * (1 + m.T**2)),
    np.matmul: lambda m: (m @ m.T + GRID @ m + m @ m[0]) / 9,
    np.dot: lambda m: np.dot(m, SHIFT + 1) / 9 + np.dot(m[0], m[1]) / 9,
    np.outer: lambda m: m + np.outer(m[0], m[1]) / 3,
    np.trace: lambda m: m + np.trace(m) / 3,
    np.linalg.norm: lambda m: m + np.linalg.norm(m) / 3 + np.linalg.norm(m + 0.01, 1, axis=0) / 3,
    np.linalg.solve: lambda m: (
        np.linalg.solve(np.sin(m) + SHIFT, m.T) * 6 + np.linalg.solve(SHIFT + 1, m[0])
    ),
    np.linalg.inv: lambda m: 9 * np.linalg.inv(np.sin(m) + SHIFT),
    np.linalg.det: lambda m: m + np.linalg.det(np.sin(m)),
    np.linalg.eigvalsh: lambda m: m + np.linalg.eigvalsh(m) + np.linalg.eigvalsh(m, "U") / 2,
}


def assert_follows_the_jacobian(program, values, stds):
    steps = 1e-6 * np.eye(values.size).reshape(-1, *values.shape)
    slopes = np.array([(program(values + h) - program(values - h)).ravel() / 2e-6 for h in steps])
    loadings = slopes * stds.reshape(-1, 1)
    expected = loadings.T @ loadings
    found = program(uncertain(values, stds, name="m"))
    assert found.method == "linear"
    np.testing.assert_allclose(found.value, program(values), rtol=1e-10, atol=1e-12)
    covariance = np.reshape(found.cov(), expected.shape)
    np.testing.assert_allclose(covariance, expected, rtol=0, atol=1e-6 * expected.max())


def matrix(seed):
    random = np.random.default_rng(seed)
    return random.uniform(0.5, 2, (3, 3)), random.uniform(1e-6, 2e-6, (3, 3))


def test_every_row_of_the_table_has_a_step():
    assert STEPS.keys() == FUNCTIONS.keys()


@pytest.mark.parametrize("function", STEPS, ids=lambda function: function.__name__)
def test_each_function_follows_the_jacobian(function):
    assert_follows_the_jacobian(STEPS[function], *matrix(0))


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 80))]
)
def test_random_programs_follow_the_jacobian(seed):
    chosen = np.random.default_rng(seed).choice(list(STEPS.values()), 3)
    assert_follows_the_jacobian(lambda m: chosen[2](chosen[1](chosen[0](m))), *matrix(seed))


@pytest.mark.filterwarnings("ignore:the matrix subclass")  # which unumpy uses
def test_matrices_agree_with_the_uncertainties_package():
    values, stds = matrix(1)
    ours, theirs = uncertain(values + SHIFT, 1e3 * stds), unumpy.uarray(values + SHIFT, 1e3 * stds)
    pairs = [
        (np.linalg.inv(ours), unumpy.ulinalg.inv(theirs)),
        (np.linalg.solve(ours, ours[0]), unumpy.ulinalg.inv(theirs) @ theirs[0]),
        *(
            (program(ours), program(theirs))
            for program in (
                lambda m: m @ m.T,
                lambda m: np.diff(m) * np.trace(m),
                lambda m: np.trapezoid(m, GRID) / np.prod(m, axis=0),
                lambda m: np.polyval(m[0], m[1]),
                lambda m: np.average(m, axis=1, weights=m[0]),
            )
        ),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found.value, unumpy.nominal_values(expected), rtol=1e-12)
        np.testing.assert_allclose(found.std, unumpy.std_devs(expected), rtol=1e-10)


# These take no array of numbers, or they read, write, print or set something.
NOT_FOR_ARRAYS = (
    *("set", "get", "save", "load", "from", "gen", "show", "info", "test", "printoptions"),
    *("busday", "is_busday", "datetime", "nested_iters", "iterable", "isscalar", "isdtype"),
    *("issubdtype", "promote_types", "typename", "mintypecode", "binary_repr", "base_repr"),
    *("format_float", "broadcast_shapes", "isfortran", "asmatrix"),
)


@pytest.mark.parametrize("module", [np, np.linalg, np.fft], ids=lambda module: module.__name__)
def test_each_of_numpys_functions_works_or_refuses_clearly(module):
    square = uncertain([[2.0, 0.5], [0.5, 3.0]], 1e-4)
    faults = []
    for name in module.__all__:
        function = getattr(module, name)
        takes_arrays = isinstance(function, np.ufunc | type(np.sum)) or name.startswith("as")
        if not (takes_arrays or name == "array") or name.startswith(NOT_FOR_ARRAYS):
            continue
        for x in (square, square[0], square[0, 0]):
            for count in (1, 2, 3):
                if not accepts(function, count):
                    continue
                try:
                    found = function(*[x] * count)
                except SympropError:
                    continue
                except Exception as error:
                    # A scalar in the place of a list of arrays fails before NumPy hands it over.
                    if x.shape or not re.search("has no rows|an iterable", str(error)):
                        faults.append((name, count, repr(error)))
                    continue
                if not all(isinstance(own, Estimate | int) for own in np_results(found)):
                    faults.append((name, count, type(found)))
    assert not faults


def np_results(found):
    return found if isinstance(found, tuple) else [found]


def accepts(function, count):
    """Whether it takes so many arrays. Otherwise Python or NumPy refuses before symprop sees it."""
    if isinstance(function, np.ufunc):
        return count == function.nin
    if not isinstance(function, type(np.sum)):
        return count == 1
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    return count == max(len(required), 1)


def test_a_refusal_is_a_type_error_too():
    x = uncertain([1.0, 2.0], 0.1)
    for call in (np.sort, np.fft.fft, np.asarray, lambda x: np.array([x[0], x[1]]), np.cumprod):
        with pytest.raises(TypeError) as refusal:
            call(x)
        assert isinstance(refusal.value, SympropError)
    with pytest.raises(SympropError, match="single number"):
        round(x[0], 1)


def test_a_list_of_scalars_still_has_a_sum_and_a_mean():
    both = [uncertain(1, 0.3), uncertain(2, 0.4)]
    assert np.sum(both).std == pytest.approx(0.5)
    assert np.mean(both).std == pytest.approx(0.25)


def test_gathering_keeps_sources_and_drops_those_of_other_rows():
    a, b = uncertain(1, 0.3, name="a"), uncertain(2, 0.4, name="b")
    gathered = uncertain([a, a + b, 5])
    np.testing.assert_allclose(gathered.cov(), [[0.09, 0.09, 0], [0.09, 0.25, 0], [0, 0, 0]])
    np.testing.assert_allclose(gathered.sensitivity("b"), [0, 1, 0])
    assert list(gathered[0].budget().shares) == ["a"]
    assert (gathered[1] - a - b).std == 0


def test_the_rows_of_one_estimate_gather_past_the_limit_for_separate_ones():
    x = uncertain(np.arange(6000.0), 0.5)
    assert np.all((uncertain(list(x)) - x).std == 0)


def test_gathering_converts_units():
    length = uncertain(5, 0.1, unit="mm")
    gathered = uncertain([length, uncertain(1, 0.1, unit="cm"), 0])
    assert gathered.unit == "mm"
    np.testing.assert_allclose([gathered.value, gathered.std], [[5, 10, 0], [0.1, 1, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: uncertain([[x[0], x[1]], [x[0]]]), "differ in shape"),
        (lambda x: uncertain([x[0], "two"]), "real numbers"),
        (lambda x: uncertain([x[0], x[1]], 0.1), "their own uncertainty"),
        (lambda x: uncertain([x[0], uncertain(1, 0.1, unit="m")]), "one unit"),
        (lambda x: uncertain(10**400, 1), "float64"),
        (lambda x: Normal([x[0], x[1]], 1), "lose its uncertainty"),
        (lambda x: np.where(x, x, x), "must be exact"),
        (lambda x: np.tile([1, 2], x), "must be exact"),
        (lambda x: np.reshape(x, (3, 3)), "reshape"),
        (lambda x: np.std(x, axis=2), "axis 2"),
        (lambda x: np.sum(x, out=np.zeros(())), "no out"),
        (lambda x: np.max(x[:0]), "at least one"),
        (lambda x: np.interp(x, [1, 0], [0, 1]), "must increase"),
        (lambda x: x @ np.ones(3), "shapes"),
        (lambda x: np.linalg.det(x), "square"),
        (lambda x: np.linalg.inv(x[0] * np.eye(41)), "limit is 40"),
        (lambda x: np.max(uncertain(np.zeros(2000), 1)), "limit is 1,000"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(SympropError, match=message):
        call(uncertain([1.0, 2.0], 0.1))


def test_lists_of_estimates_serve_as_data():
    a, b = uncertain(1.0, 0.3), uncertain(1.2, 0.4)
    doubled = Model("y = 2*d").propagate({"d": [a, b, 3]})["y"]
    np.testing.assert_allclose(doubled.std, [0.6, 0.8, 0])
    mean = fit("y = c", {"y": [a, b]}, {"c": 1}).parameters["c"]
    assert (mean.value, mean.std) == pytest.approx((0.64 + 0.36 * 1.2, 0.24))
    assert (mean - 0.64 * a - 0.36 * b).std == pytest.approx(0, abs=1e-9)


def test_units_follow_the_operation():
    celsius = uncertain([20, 22, 27], 0.01, unit="degC")
    np.testing.assert_allclose(np.diff(celsius).to("K").value, [2, 5])
    assert np.std(celsius).to("K").value == pytest.approx(np.std([20, 22, 27]))
    assert np.average(celsius, weights=[2, 1, 1]).to("K").value == pytest.approx(295.4)
    stiffness = uncertain([[2, 0], [0, 4]], 0.001, unit="kN/mm")
    force = uncertain([1, 1], 0.001, unit="N")
    np.testing.assert_allclose(np.linalg.solve(stiffness, force).to("um").value, [0.5, 0.25])
    assert np.linalg.det(stiffness).to("(kN/mm)**2").value == pytest.approx(8)
    assert np.linalg.eigvalsh(stiffness).unit == "kN/mm"
    assert np.sin(np.deg2rad(uncertain(30, 0.01, unit="deg"))).value == pytest.approx(0.5)


def test_the_largest_of_many_rows_is_found_among_its_contenders():
    values = np.random.default_rng(0).permutation(20_000).astype(float)
    x = uncertain(values, 0.01)
    assert (np.max(x) - x[values.argmax()]).std == 0
    assert np.min(x).value == 0


def test_a_long_product():
    values = np.tile([1.001, -0.999], 1001)
    product = np.prod(uncertain(values, rel=1e-4))
    assert product.value == pytest.approx(values.prod())
    assert product.std == pytest.approx(abs(values.prod()) * 1e-4 * 2002**0.5)


@pytest.mark.parametrize(
    "larger", [np.max, lambda pair: np.linalg.eigvalsh(np.diag(pair))[1]], ids=["max", "eigvalsh"]
)
def test_a_tie_is_reported_at_first_order_and_right_by_draws(larger):
    model = Model(y=larger(uncertain([1.0, 1.0], 0.1)))
    with pytest.warns(NonlinearityWarning):
        model.propagate(method="linear")
    drawn = model.propagate(method="montecarlo")["y"]
    # The larger of two standard normal variables has the mean 1/√π and the variance 1 − 1/π.
    assert drawn.value == pytest.approx(1 + 0.1 / np.sqrt(np.pi), abs=1e-3)
    assert drawn.std == pytest.approx(0.1 * np.sqrt(1 - 1 / np.pi), rel=0.01)


def test_eigenvalues_that_symmetry_keeps_equal_need_no_warning():
    k = uncertain(2, 0.1)
    ring = np.linalg.eigvalsh(k * (3 * np.eye(3) - 1))
    np.testing.assert_allclose([ring.value, ring.std], [[0, 6, 6], [0, 0.3, 0.3]], atol=1e-12)


def test_a_singular_matrix():
    singular = uncertain([[1.0, 2.0], [2.0, 4.0]], 1e-3)
    with pytest.warns(DomainWarning, match="singular"):
        assert not np.linalg.solve(singular, [1, 1]).valid.any()
    assert np.linalg.det(singular).std == pytest.approx(1e-3 * np.sqrt(16 + 4 + 4 + 1))


def test_second_order_and_draws_of_an_inverse_agree_with_plain_draws():
    values = np.array([[2.0, 0.5], [0.3, 1.0]])
    model = Model(y=np.linalg.inv(uncertain(values, 0.04)))
    draws = np.linalg.inv(np.random.default_rng(0).normal(values, 0.04, (200_000, 2, 2)))
    for method in ("quadratic", "montecarlo"):
        found = model.propagate(method=method)["y"]
        np.testing.assert_allclose(found.value, draws.mean(axis=0), atol=5e-4)
        np.testing.assert_allclose(found.std, draws.std(axis=0), rtol=0.02)


def test_the_inverse_of_an_inverse_is_the_matrix_and_a_large_one_is_refused():
    x = uncertain(*matrix(0))
    np.testing.assert_allclose(np.linalg.inv(np.linalg.inv(x)).cov(), x.cov(), atol=1e-20)
    with pytest.raises(SympropError, match="limit is 12 × 12"):
        np.linalg.inv(np.linalg.inv(uncertain(np.eye(13), 0.01)))
    # One such entry costs little.
    entry = np.linalg.solve(uncertain(2 * np.eye(13), 1e-6), np.ones(13))[0]
    mostly_plain = np.where(np.arange(169).reshape(13, 13) == 0, entry, np.eye(13))
    assert np.linalg.det(mostly_plain).std == pytest.approx(entry.std)


def test_a_stack_of_matrices_and_the_largest_stated_size():
    random = np.random.default_rng(0)
    stack = random.normal(size=(2, 3, 3)) + SHIFT
    for program in (np.linalg.inv, np.linalg.det, lambda m: np.linalg.solve(m, GRID)):
        assert_follows_the_jacobian(program, stack, np.full(stack.shape, 1e-6))
    a, b = random.normal(size=(40, 40)) + 40 * np.eye(40), random.normal(size=40)
    x, inverse = np.linalg.solve(a, b), np.linalg.inv(a)
    expected = 0.01 * np.linalg.norm(inverse, axis=1) * np.linalg.norm(x)
    np.testing.assert_allclose(np.linalg.solve(uncertain(a, 0.01), b).std, expected)


def test_the_root_of_a_sum_that_is_zero_has_its_true_spread():
    length = np.linalg.norm(uncertain(np.zeros(3), 0.1))
    assert length.interval() == pytest.approx(stats.chi(3, scale=0.1).interval(0.95), rel=0.02)

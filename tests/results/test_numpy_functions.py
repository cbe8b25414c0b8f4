"""NumPy's functions on estimates, against the Jacobian of the same code on plain numbers."""

import numpy as np
import pytest

from symprop import (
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

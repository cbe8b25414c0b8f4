"""Many small least-squares problems, advanced together by Levenberg–Marquardt steps.

It settles only the clear cases: a well-conditioned minimum inside the bounds. Whatever else it
meets, it leaves unsolved for the single-fit solver, which can say what is wrong.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.fitting.problem.curve import Columns, Curve
from symprop.fitting.solve.minimiser import EPS
from symprop.linalg import column_lengths

_MOST_STEPS = 60
_LEAST_DAMPING = 1e-14
# The distance to the minimum, in standard errors, at which a fit is finished.
_CONVERGED = 1e-9
# Steps come from the normal equations, which square the condition number.
_MOST_CONDITION = 1e6


class Batch(NamedTuple):
    """One entry for each group. Only those that are `solved` mean anything."""

    solved: Array
    x: Array
    # F with F·Fᵀ = (JᵀJ)⁻¹, for the parameters that were free.
    factor: Array
    residuals: Array
    jacobian: Array  # by all parameters


class Block:
    """Some groups, padded to one length. An `x` is groups × parameters.

    `rows` is groups × rows, and `root` has those rows once for each response. A shorter group
    repeats a row, with a root of zero.
    """

    def __init__(self, curve: Curve, rows: Array, root: Array) -> None:
        self.curve, self.root, self._columns = curve, root, curve.columns(rows)
        observed = np.hstack([own[rows] for own in curve.observed.reshape(len(curve.rights), -1)])
        self.observed = np.where(root == 0, 0, observed)

    def residuals(self, x: Array) -> Array:
        return self._residuals(x, self._columns, slice(None))

    def linearised(self, x: Array, chosen: Array | slice = slice(None)) -> tuple[Array, Array]:
        """The residuals and their Jacobian, where `x` is of the `chosen` groups alone."""
        columns = {term: own[chosen] if term.shape else own for term, own in self._columns.items()}
        slopes = self.curve.slopes(x.T[..., None], columns)
        weighted = [self._joined(slope, chosen) * self.root[chosen] for slope in slopes]
        return self._residuals(x, columns, chosen), np.stack(weighted, axis=-1)

    def _residuals(self, x: Array, columns: Columns, chosen: Array | slice) -> Array:
        fitted = self._joined(self.curve.values(x.T[..., None], columns), chosen)
        return np.asarray((fitted - self.observed[chosen]) * self.root[chosen])

    def _joined(self, responses: list[Array], chosen: Array | slice) -> Array:
        if len(responses) == 1:
            return responses[0]
        root = self.root[chosen]
        shape = len(root), root.shape[1] // len(responses)
        return np.where(root == 0, 0, np.hstack([np.broadcast_to(r, shape) for r in responses]))


def solve_together(
    block: Block, starts: Array, free: Array | slice = slice(None), most_steps: int = _MOST_STEPS
) -> Batch:
    """Minimise over the `free` parameters, from `starts` of groups × parameters."""
    low, high = block.curve.parameters.low, block.curve.parameters.high
    count, size = starts[:, free].shape
    length = np.linalg.norm(block.observed * block.root, axis=1)
    row_count = (block.root > 0).sum(axis=1)

    x, damping = starts.copy(), np.full(count, 1e-3)
    solved, moving = np.zeros(count, dtype=bool), np.arange(count)
    residuals, jacobian = block.linearised(x, moving)
    for _ in range(most_steps):
        r, slopes = residuals[moving], jacobian[moving][..., free]
        normal = slopes.mT @ slopes
        scale = np.sqrt(normal.diagonal(axis1=1, axis2=2))
        normal = normal / scale[:, :, None] / scale[:, None, :]
        descent = -(slopes.mT @ r[..., None]) / scale[..., None]
        misfit = np.linalg.norm(r, axis=1)
        sound = np.isfinite(normal).all(axis=(1, 2)) & (misfit > 1e-140) & (misfit < 1e140)
        normal[~sound] = np.eye(size)

        newton = np.linalg.solve(normal + _LEAST_DAMPING * np.eye(size), descent)
        reach = np.sqrt(abs(newton * descent).sum(axis=(1, 2)))
        rounding = 8 * EPS * (length[moving] + (abs(x[moving][:, free]) * scale).sum(axis=1))
        done = sound & (reach <= _CONVERGED * misfit / np.sqrt(row_count[moving]) + rounding)
        solved[moving[done]] = True
        going = sound & ~done
        if not going.any():
            break

        moving = moving[going]
        damped = normal[going] + damping[moving, None, None] * np.eye(size)
        trial = x[moving]
        trial[:, free] += np.linalg.solve(damped, descent[going])[..., 0] / scale[going]
        inside = ((trial > low) & (trial < high))[:, free].all(axis=1)
        r, slopes = block.linearised(np.where(inside[:, None], trial, x[moving]), moving)
        better = inside & (np.linalg.norm(r, axis=1) <= (misfit + rounding)[going])
        moved = moving[better]
        x[moved], residuals[moved], jacobian[moved] = trial[better], r[better], slopes[better]
        damping[moving] = np.maximum(damping[moving] * np.where(better, 0.1, 10), _LEAST_DAMPING)

    slopes = jacobian[solved][..., free]
    scale = column_lengths(slopes)
    triangle = np.linalg.qr(slopes / scale[:, None, :], mode="r")
    _, singular, directions = np.linalg.svd(triangle)
    factor = np.zeros((count, size, size))
    factor[solved] = directions.mT / singular[:, None, :] / scale[..., None]
    solved[solved] = singular[:, 0] < _MOST_CONDITION * singular[:, -1]
    solved &= ((x > low) & (x < high))[:, free].all(axis=1)
    return Batch(solved, x, factor, residuals, jacobian)

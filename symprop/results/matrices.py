"""Solutions, determinants and eigenvalues of matrices of estimates.

Each is a routine whose arguments are the matrix's entries, and which of the results a row wants.
So every method computes it exactly, and the rows of one matrix share its factorisation.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from symprop.arrays import Array, require_memory
from symprop.core.formula.functions import CHOOSE
from symprop.core.noise import Draw, Noise
from symprop.core.rewriting import Rewritten
from symprop.core.routines import Call, JacobianRoutine
from symprop.core.terms import Apply, Constant, RowPicker, Term, flat_positions, upstream
from symprop.errors import SympropError
from symprop.linalg import inverted
from symprop.results.arithmetic import NoSuchArithmetic, derived
from symprop.results.checks import check_specimens
from symprop.results.complex_estimate import ComplexEstimate
from symprop.results.estimate import Estimate
from symprop.results.gathering import arranged, as_estimate, at_rows
from symprop.results.rows import Selection
from symprop.units.unit import NO_UNIT, Unit

LARGEST_MATRIX = 40  # the slopes of an inverse grow as the fourth power
MOST_NESTED = 25_000  # the entries of a matrix × those of the matrices that they come from


class OfMatrix(JacobianRoutine):
    """Its arguments are the result's position, the matrix row by row, and any right-hand side."""

    keeps_shapes = True
    accuracy = 1e-13

    def __init__(self, size: int) -> None:
        self.size, self.cost = size, 3000 + size**3  # LAPACK has a cost for each matrix

    @abstractmethod
    def results(self, matrix: Array, right: Array, position: Array) -> Iterator[Array]:
        """The values; then their slopes by each entry of the matrix and of the right-hand side."""

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return self.jacobian(columns, ())

    def jacobian(self, columns: Sequence[Array], by: Sequence[int]) -> Sequence[Array]:
        position, count = np.asarray(columns[0], dtype=np.intp), self.size**2
        matrix, right = _stacked(columns[1 : 1 + count]), _stacked(columns[1 + count :])
        matrix = matrix.reshape(*matrix.shape[:-1], self.size, self.size)
        is_complete = np.asarray(np.isfinite(matrix).all(axis=(-2, -1)))
        matrix = np.where(is_complete[..., None, None], matrix, np.eye(self.size))
        with np.errstate(all="ignore"):
            results = self.results(matrix, right, position)
            found = [next(results)]
            slopes = [np.zeros(()), *results] if by else []
        found += [slopes[argument] for argument in by]
        return found if is_complete.all() else [np.where(is_complete, x, np.nan) for x in found]


def _stacked(columns: Sequence[Array]) -> Array:
    return np.stack(np.broadcast_arrays(*columns), axis=-1) if len(columns) else np.zeros(0)


def _at(vectors: Array, position: Array) -> Array:
    """The element at `position` of the last axis. The other axes broadcast with `position`."""
    if vectors.ndim == 1:
        return np.asarray(vectors[position])
    shape = np.broadcast_shapes(vectors.shape[:-1], position.shape)
    whole = np.broadcast_to(vectors, (*shape, vectors.shape[-1]))
    return np.take_along_axis(whole, np.broadcast_to(position, shape)[..., None], -1)[..., 0]


def _inverse(matrix: Array) -> Array:
    return inverted(matrix.reshape(-1, *matrix.shape[-2:])).reshape(matrix.shape)


class Solution(OfMatrix):
    def results(self, matrix: Array, right: Array, position: Array) -> Iterator[Array]:
        """dx = A⁻¹(db − dA·x)"""
        inverse = _inverse(matrix)
        x = np.matmul(inverse, right[..., None])
        x = (x + inverse @ (right[..., None] - matrix @ x))[..., 0]  # one step of refinement
        yield _at(x, position)
        by_right = [_at(inverse[..., k], position) for k in range(self.size)]
        negated = np.moveaxis(-x, -1, 0)
        yield from (slope * unknown for slope in by_right for unknown in negated)
        yield from by_right

    def fault(self, row: Sequence[float]) -> tuple[str, str]:
        return "singular", "the matrix is singular. Remove an equation that repeats the others"


class Determinant(OfMatrix):
    def results(self, matrix: Array, right: Array, position: Array) -> Iterator[Array]:
        """The slopes are the cofactors, which for a singular matrix need its singular values."""
        determinant = np.asarray(np.linalg.det(matrix))
        yield determinant
        cofactors = determinant[..., None, None] * _inverse(matrix).mT
        if np.isnan(cofactors).any():
            u, sizes, vt = np.linalg.svd(matrix)
            others = np.where(np.eye(self.size), 1, sizes[..., None, :]).prod(axis=-1)
            signed = others * np.linalg.det(u @ vt)[..., None]
            cofactors = np.where(np.isnan(cofactors), u * signed[..., None, :] @ vt, cofactors)
        yield from (cofactors[..., i, k] for i, k in np.ndindex(self.size, self.size))


class Eigenvalue(OfMatrix):
    def results(self, matrix: Array, right: Array, position: Array) -> Iterator[Array]:
        """dλ = vᵀ·dA·v, where an entry below the diagonal stands for its mirror image too."""
        yield _at(np.linalg.eigvalsh(matrix), position)
        vectors = np.linalg.eigh(matrix).eigenvectors
        v = [_at(vectors[..., k, :], position) for k in range(self.size)]
        for i, k in np.ndindex(self.size, self.size):
            yield v[i] * v[k] * (1 + np.sign(i - k))


def _square(value: Any) -> Estimate:
    matrix = as_estimate(value)
    shape = matrix.shape
    if len(shape) < 2 or shape[-1] != shape[-2] or not shape[-1]:
        raise NoSuchArithmetic(f"{matrix.name!r} has the shape {shape}. Give a square matrix.")
    if shape[-1] > LARGEST_MATRIX:
        raise SympropError(
            f"{matrix.name!r} is {shape[-1]} × {shape[-1]}, and the limit is {LARGEST_MATRIX} × "
            f"{LARGEST_MATRIX}. If only the right-hand side is uncertain, use np.linalg.inv(A) @ b "
            "with a plain A. Otherwise wrap the calculation in a Function of its few parameters."
        )
    if isinstance(matrix, ComplexEstimate):
        raise NoSuchArithmetic(f"{matrix.name!r} is complex, which only solve and inv take.")
    if matrix._unit and matrix._unit.offset:
        raise SympropError(f"{matrix.name!r} is in {matrix.unit}. Convert it with .to('K') first.")
    return matrix


def _applied(
    routine: OfMatrix, position: Array, matrix: Estimate, right: Estimate | None = None
) -> Estimate:
    """The routine's results, as plain magnitudes. `position` has the axes of one result."""
    name, size = f"{type(routine).__name__.lower()} of {matrix.name}", routine.size
    # A stack of matrices keeps its own axes in front.
    spare = (1,) * position.ndim if len(matrix.shape) > 2 else ()
    places = flat_positions(matrix.shape).reshape(*matrix.shape[:-2], *spare, size * size)
    entries = _entries(matrix, np.moveaxis(places, -1, 0))
    _require_shallow(matrix, entries)
    operands = [matrix]
    if right is not None:
        places = flat_positions(right.shape)
        places = np.moveaxis(places, -2, 0)[..., None, :] if places.ndim > 1 else places
        entries += _entries(right, places)
        operands.append(right)
    term: Term = Call(routine, [Constant(position), *entries], name).outputs[0]
    require_memory(
        4 * math.prod(term.shape) * len(entries), f"The {name}", "Take fewer matrices at a time."
    )
    for operand in operands:
        check_specimens(operand._operand)
    found: Estimate = derived(name, term, [at_rows(own, np.arange(0)) for own in operands], None)
    return found


def _entries(estimate: Estimate, places: Array) -> list[Term]:
    """The term of each of the `places`. A plain formula is walked once, and not for each."""
    whole = estimate._operand
    parts = upstream([whole])
    if not all(map(_is_plain, parts)):
        return [Selection(np.asarray(rows))(whole) for rows in places]
    entries, with_rows = [], [part for part in parts if part.shape]
    for rows in places:
        pick, new = RowPicker(whole.shape, rows), Rewritten()
        for part in with_rows:
            new[part] = part.at_rows(tuple([new[arg] for arg in part.args]), pick)
        entries.append(new[whole])
    return entries


def _is_plain(term: Term) -> bool:
    if isinstance(term, Apply):
        return term.operation is not CHOOSE
    return isinstance(term, Constant | Draw) or (isinstance(term, Noise) and bool(term.shape))


def _require_shallow(matrix: Estimate, entries: Sequence[Term]) -> None:
    """An entry that comes from another matrix is differentiated by all of that one's entries."""

    def depth(term: Term) -> int:
        calls = (part for part in upstream([term]) if isinstance(part, Call))
        return sum(len(call.args) for call in calls if isinstance(call.routine, OfMatrix))

    if depth(matrix._operand) * len(entries) <= MOST_NESTED:
        return
    if any(total > MOST_NESTED for total in accumulate(map(depth, entries))):
        raise SympropError(
            f"The entries of {matrix.name!r} come from another matrix's solution, inverse or "
            "eigenvalues, and for that the limit is 12 × 12. Use the first matrix itself, as in "
            "A @ b for solve(inv(A), b), or wrap the calculation in a Function of its parameters."
        )


def _in_si(estimate: Estimate, *factors: tuple[Estimate, int]) -> Estimate:
    """Give plain magnitudes the unit of a product of powers."""
    if not any(factor._unit for factor, _ in factors):
        return estimate
    dimensions, scale = NO_UNIT.dimensions, 1.0
    for factor, power in factors:
        unit = factor._unit or NO_UNIT
        dimensions, scale = dimensions * unit.dimensions**power, scale * unit.scale**power
    scaled: Estimate = estimate * scale
    scaled._unit = Unit(dimensions.si_text(), dimensions)
    return scaled


def solve(a: Any, b: Any) -> Estimate:
    a, b = as_estimate(a), as_estimate(b)
    if len(b.shape) == 1 and len(a.shape) > 2:
        return solve(a, b[:, None])[..., 0]
    if len(a.shape) < 2 or not b.shape or b.shape[-2:][0] != a.shape[-1]:
        raise NoSuchArithmetic(f"The shapes {a.shape} and {b.shape} make no system of equations.")
    if isinstance(a, ComplexEstimate) or isinstance(b, ComplexEstimate):
        return _complex_solution(a + 0j * a, b + 0j * b)
    a, size = _square(a), a.shape[-1]
    if b._unit and b._unit.offset:
        b = b.to("K")
    position = np.arange(size) if len(b.shape) == 1 else np.arange(size)[:, None]
    found = _applied(Solution(size), position, a, b)
    return _in_si(found, (b, 1), (a, -1))


def _complex_solution(a: Any, b: Any) -> Estimate:
    """As a real system of twice the size."""
    axis = -min(len(b.shape), 2)
    matrix = arranged([[a.real, -a.imag], [a.imag, a.real]], layout=np.block)
    both = solve(matrix, arranged([b.real, b.imag], layout=lambda x: np.concatenate(x, axis)))
    parts = (np.take(both, rows, axis) for rows in np.arange(both.shape[axis]).reshape(2, -1))
    return ComplexEstimate("solution", *parts)  # type: ignore[arg-type]


def inv(a: Any) -> Estimate:
    a = as_estimate(a)
    if not isinstance(a, ComplexEstimate):
        _square(a)
    return solve(a, np.eye(a.shape[-1]))


def det(a: Any) -> Estimate:
    a = _square(a)
    return _in_si(_applied(Determinant(a.shape[-1]), np.zeros(()), a), (a, a.shape[-1]))


def eigvalsh(a: Any, UPLO: str = "L") -> Estimate:
    """As in NumPy, one triangle stands for the whole matrix."""
    a = _square(a)
    lower = arranged(a, layout=lambda x: np.tril({"L": x, "U": x.mT}[UPLO.upper()]))
    found = _applied(Eigenvalue(a.shape[-1]), np.arange(a.shape[-1]), lower.named(a.name))
    found._unit = a._unit
    return found

"""Errors, given that some terms were measured to be zero.

Each error becomes itself plus a shift: the least one, in the errors' own metric, after which the
measurements hold. The shift is a term of those same errors. So first order is the Kalman update at
the most probable point, a budget keeps its sources, and Monte Carlo moves each draw (Oliver, He
and Reynolds, 1996).

Measurements that share errors of their own, as those of one specimen do, form a block, in which the
shift is solved for exactly. What all blocks share, such as a fit's error, shifts linearly.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from symprop.arrays import Array, as_matrix, blocks, require_memory
from symprop.core.chain_rule import Entry, derivatives
from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldError, Noise, sources_of
from symprop.core.replay import Replay
from symprop.core.rewriting import select_rows
from symprop.core.routines import Call, JacobianRoutine, as_column
from symprop.core.terms import ONE, Constant, RowPicker, RowSum, Term, flat_positions, total
from symprop.fitted.joint_loadings import joint_loadings, written_out
from symprop.fitted.replicates import equal_rows
from symprop.lazy import cached_property
from symprop.linalg import spans
from symprop.methods.variables import within_rows

# So few measurements are one block, since they may leave even a shared error wide.
_FEW = 16
_MOST_STEPS, _MOST_HALVINGS = 60, 10
_SETTLED = 1e-6  # standard deviations
_FIX = "Give fewer measurements, or propagate fewer specimens at a time."


def picked(term: Term, elements: Array) -> Term:
    return select_rows([term], RowPicker(term.shape, elements))[term] if term.shape else term


def _distinct(error: Term) -> tuple[Term, Array]:
    """An error's different elements, and the position of each element among those."""
    keys = flat_positions(error.shape).ravel()
    if isinstance(error, Noise):
        keys = error.draw.copies.ravel()
    elif isinstance(error, FieldError) and error.shape:
        columns = evaluate(error.place.features, "numpy", error.shape)
        keys = equal_rows(as_matrix([column.ravel() for column in columns]))
    _, first, position = np.unique(keys, return_index=True, return_inverse=True)
    return picked(error, first), position.reshape(error.shape)


def _inverse(covariances: Array) -> Array:
    """Of matrices that are singular where a measurement is exact, or repeats another."""
    variances = np.diagonal(covariances, axis1=-2, axis2=-1)
    scale = (variances > 0) / np.sqrt(np.where(variances > 0, variances, 1))
    scales = scale[..., :, None] * scale[..., None, :]
    return np.asarray(
        np.linalg.inv(covariances * scales + 1e-12 * np.eye(scale.shape[-1])) * scales
    )


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def _by_block(block: Array, values: Array, count: int) -> tuple[Array, Array]:
    """A row of distinct values for each block, padded with -1, and each value's column."""
    pairs, position = np.unique(np.column_stack([block, values]), axis=0, return_inverse=True)
    column = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    table = np.full((count, column.max() + 1), -1)
    table[pairs[:, 0], column] = pairs[:, 1]
    return table, column[position.ravel()]


class Misses:
    """A node less its measurements, as a function of the errors in it."""

    def __init__(self, term: Term) -> None:
        self.size, slopes = term.shape[0], derivatives(term)
        self.errors: list[Entry] = list(slopes)
        self.bends = [slope.uncertain for slope in slopes.values()]
        terms = [term, *slopes.values()]
        fixed = [own for own in within_rows(terms) if own.shape and not own.uncertain]
        self._columns = {own: as_column(evaluate([own])[0], term.shape) for own in fixed}
        others = [own for own in within_rows(terms) if isinstance(own, Entry) and own not in slopes]
        self._columns |= {own: as_column(evaluate([own])[0], term.shape) for own in others}
        self._centres = [evaluate([error])[0] for error in self.errors]  # a sum's is not zero
        self._replay = Replay(terms, [*self.errors, *self._columns], "numpy", forgiving=True)

    def deviations(self) -> list[Term]:
        return [
            error - Constant(own) for error, own in zip(self.errors, self._centres, strict=True)
        ]

    def at(self, rows: Array, errors: Sequence[Array]) -> list[Array]:
        """Return the misses, and then their slopes by each error."""
        given = {term: column[rows] for term, column in self._columns.items()}
        for error, centre, values in zip(self.errors, self._centres, errors, strict=True):
            given[error] = values + (centre[rows] if centre.shape else centre)
        return [np.broadcast_to(own, rows.shape) for own in self._replay.run(given)]


class _Layout(NamedTuple):
    """Where one node's measurements lie in the blocks."""

    misses: Misses
    rows: Array  # blocks × its rows in each, padded with -1
    slots: list[Array]  # for each error: the slot that each of its rows reads


@dataclass(frozen=True, eq=False)
class _LeastShift(JacobianRoutine):
    """From a block's number and its slots' errors to λ, for which the shift is covariance·λ."""

    layouts: list[_Layout]
    covariances: Array  # blocks × slots × slots
    wanted: Array  # the slots whose λ it returns

    accuracy = _SETTLED

    def __post_init__(self) -> None:
        cost = 20_000 + 10 * self.covariances.shape[1] ** 2
        vars(self).update(output_count=len(self.wanted), cost=cost)

    def _misses(self, block: Array, errors: Array) -> tuple[Array, Array]:
        each, values, slopes = np.arange(len(block))[:, None], [], []
        for misses, rows, slots in self.layouts:
            own = rows[block]
            miss, *by_error = misses.at(own, [errors[each, slot[own]] for slot in slots])
            values.append(np.where(own >= 0, miss, 0))
            slopes.append(np.zeros((*own.shape, errors.shape[1])))
            for slot, slope in zip(slots, by_error, strict=True):
                slopes[-1][each, np.arange(own.shape[1]), slot[own]] = np.where(own >= 0, slope, 0)
        return np.hstack(values), np.hstack(slopes)

    @cached_property
    def _is_additive(self) -> Array:
        """The slots in which all misses are linear, and which move no other, as a row's noise."""
        is_bent = np.zeros(self.covariances.shape[1], dtype=bool)
        for misses, _, slots in self.layouts:
            for slot, bends in zip(slots, misses.bends, strict=True):
                is_bent[slot] |= bends
        return np.asarray(~is_bent & ~self.covariances[:, is_bent].any(axis=(0, 1)))

    def _restored(self, block: Array, errors: Array, weights: Array) -> tuple[Array, Array, Array]:
        """λ, the misses and their slopes, once the additive slots have taken up what they can."""
        prior = self.covariances[block]
        misses, slopes = self._misses(block, errors + _times(prior, weights))
        own = np.nan_to_num(slopes) * self._is_additive
        step = -_times(own.mT, _times(_inverse(own @ prior @ own.mT), misses))
        return weights + step, misses + _times(own, _times(prior, step)), slopes

    def most_probable(self, errors: Array) -> tuple[Array, Array]:
        """Return λ and the misses' slopes for every block."""
        every, starts = np.arange(len(errors)), np.zeros_like(errors)
        weights, slopes, cost = self._solved(every, errors, starts)
        # Where a law is flat, as exp(x) far below a measurement, its noise takes all the blame.
        if not (cost > 9 + 2 * slopes.shape[1]).any():
            return weights, slopes
        scale = np.where(self._is_additive, 1e-3, 1)
        exact = replace(self, covariances=self.covariances * np.outer(scale, scale))
        other = exact._solved(every, errors, starts)[0] * ~self._is_additive
        return self._better(every, errors, weights, other)

    def _better(
        self, block: Array, errors: Array, start: Array, other: Array
    ) -> tuple[Array, Array]:
        """λ and the slopes from `start`, unless the `other` one leads to a smaller shift."""
        weights, slopes, cost = self._solved(block, errors, start)
        if self._is_additive.all():
            return weights, slopes
        second, there, lower = self._solved(block, errors, other)
        gains = lower < cost - 1e-3
        weights[gains], slopes[gains] = second[gains], there[gains]
        return weights, slopes

    @cached_property
    def _start(self) -> tuple[Array, Array]:
        """Each block's most probable errors, and the Kalman gain there. A draw starts from that."""
        weights, slopes = map(np.nan_to_num, self.most_probable(0 * self.covariances[:, 0]))
        gain = slopes.mT @ _inverse(slopes @ self.covariances @ slopes.mT) @ slopes
        return _times(self.covariances, weights), gain

    def _solved(self, block: Array, errors: Array, start: Array) -> tuple[Array, Array, Array]:
        """Return λ, the misses' slopes and the shift's squared length, by Gauss–Newton steps."""
        weights, misses, slopes = self._restored(block, errors, start)
        active = np.flatnonzero(np.isfinite(misses + slopes.sum(axis=2)).all(axis=1))
        prices = np.zeros_like(misses)  # they fall slowly, or steps would go in circles
        for _ in range(_MOST_STEPS):
            prior, slope, old = self.covariances[block[active]], slopes[active], weights[active]
            inverse, shift = _inverse(slope @ prior @ slope.mT), _times(prior, old)
            pull = _times(inverse, _times(slope, shift) - misses[active])
            step = _times(slope.mT, pull) - old
            is_moving = np.vecdot(step, _times(prior, step)) > _SETTLED**2
            # Han's exact penalty judges a step, which is halved until it gains.
            price = prices[active] = np.maximum(1.5 * abs(pull), 0.9 * prices[active])
            merit = np.vecdot(old, shift) / 2 + np.vecdot(price, abs(misses[active]))
            todo = np.flatnonzero(is_moving)
            for halvings in range(_MOST_HALVINGS):
                if not todo.size:
                    break
                rows, trial = active[todo], old[todo] + step[todo] / 2**halvings
                trial, miss, slope = self._restored(block[rows], errors[rows], trial)
                cost = np.vecdot(trial, _times(prior[todo], trial)) / 2
                gains = cost + np.vecdot(price[todo], abs(miss)) < merit[todo]
                gains &= np.isfinite(slope).all(axis=(1, 2))
                rows, todo = rows[gains], todo[~gains]
                weights[rows], misses[rows], slopes[rows] = trial[gains], miss[gains], slope[gains]
            is_moving[todo] = False
            if not (active := active[is_moving]).size:
                break
        prior = self.covariances[block]
        # A miss that is left counts as if it were a hundred times as large.
        left = 1e4 * misses**2 / np.vecdot(slopes @ prior, slopes).clip(1e-300)
        cost = np.vecdot(weights, _times(prior, weights)) + left.sum(axis=1)
        return weights, slopes, np.nan_to_num(cost, nan=np.inf)

    def jacobian(self, columns: Sequence[Array], by: Sequence[int]) -> Sequence[Array]:
        found = np.zeros((1 + len(by), len(self.wanted), len(columns[0])))
        for rows in blocks(len(columns[0]), 1 + 1_000_000 // self.covariances[0].size):
            block, errors = columns[0][rows].astype(int), as_matrix([c[rows] for c in columns[1:]])
            with np.errstate(all="ignore"):
                centre, gain = (own[block] for own in self._start)
                # From where it lies itself, a draw may reach another mode.
                weights, slopes = self._better(
                    block, errors, _times(gain, centre - errors), 0 * errors
                )
                found[0, :, rows] = weights[:, self.wanted].T
                if by:
                    inverse = _inverse(np.nan_to_num(slopes @ self.covariances[block] @ slopes.mT))
                    changes = -slopes[:, :, self.wanted].mT @ inverse @ slopes
                    found[1:, :, rows] = changes[:, :, np.array(by) - 1].T
        return list(found.reshape(-1, len(columns[0])))

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return self.jacobian(columns, ())


class Conditioning:
    """The most probable errors, and the shifts that follow. Rows run through all `misses`.

    A variable is one distinct element of an error. `is_known` marks the measurements that the
    shared errors allow for already.
    """

    def __init__(self, misses: Sequence[Misses], is_known: Array) -> None:
        self._misses, self._rows = misses, spans([own.size for own in misses])
        self._errors: list[Term] = []
        # For each node and error, the variable in each of its rows.
        self._variables: list[list[Array]] = []
        sizes: list[int] = []
        for own in misses:
            self._variables.append([])
            for error, position in map(_distinct, own.errors):
                self._variables[-1].append(np.broadcast_to(position + sum(sizes), own.size))
                self._errors.append(error)
                sizes.append(int(position.max()) + 1)
        self._places = spans(sizes)
        require_memory(sum(sizes) ** 2, "Weighing these measurements", _FIX)
        self._prior = np.vstack([self._covariances(error) for error in self._errors])
        is_few = len(is_known) <= _FEW and not is_known.any()
        is_shared = [
            not (is_few or (isinstance(error, Noise) and error.draw.population.shape))
            for error in self._errors
        ]
        self._is_shared = np.repeat(is_shared, sizes)
        self._arrange()
        with np.errstate(all="ignore"):
            self._settle(is_known)

    def _covariances(self, error: Term) -> Array:
        """Of an error's elements with every variable."""
        size, count = int(np.prod(error.shape)), self._places[-1].stop
        require_memory(size * count, "Weighing these measurements", _FIX)
        found, sources = np.zeros((size, count)), sources_of([error])
        tangents = [({own: ONE}, own.shape) for own in (error, *self._errors)]
        for loadings in map(written_out, joint_loadings(tangents, sources=sources)):
            found = found + loadings[:size] @ loadings[size:].T
        return found

    def _by_variable(self, values: Iterable[Array | float]) -> sparse.csr_array:
        """Rows × variables, from one array for each node and error."""
        pairs = zip(self._rows, self._variables, strict=True)
        rows = [np.arange(own.start, own.stop) for own, errors in pairs for _ in errors]
        entries = [np.broadcast_to(own, row.shape) for own, row in zip(values, rows, strict=True)]
        columns = [variables for errors in self._variables for variables in errors]
        layout = np.concatenate(entries), (np.concatenate(rows), np.concatenate(columns))
        return sparse.csr_array(layout, shape=(self._rows[-1].stop, len(self._prior)))

    def _arrange(self) -> None:
        """Find the blocks. In each, every variable that reaches it has a slot."""
        own_prior = self._prior * ~self._is_shared
        reach = self._by_variable([1.0] * len(self._errors))
        count, self._block = connected_components(reach @ (own_prior != 0) @ reach.T != 0)
        tables: list[Array] = []
        self._layouts, self._slot_errors = [], list[int]()
        for misses, rows, errors in zip(self._misses, self._rows, self._variables, strict=True):
            block, slots = self._block[rows], []
            for variables in errors:
                table, column = _by_block(block, variables, count)
                slots.append(column + len(self._slot_errors))
                self._slot_errors += [len(tables)] * table.shape[1]
                tables.append(np.where(table < 0, variables[0], table))
            self._layouts.append(
                _Layout(misses, _by_block(block, np.arange(misses.size), count)[0], slots)
            )
        self._slots = np.hstack(tables)  # blocks × slots: the variable in each
        self._block_priors = own_prior[self._slots[:, :, None], self._slots[:, None, :]]
        self._block_of = np.zeros(len(self._prior), int)
        self._block_of[reach.tocoo().col] = self._block[reach.tocoo().row]

    def _linearised(self, shared: Array) -> tuple[list[Array], Array]:
        """Each node's misses and slopes, once every block has shifted, and the variables there."""
        solver = _LeastShift(self._layouts, self._block_priors, np.zeros(0, int))
        weights = solver.most_probable(shared[self._slots])[0]
        pull = np.bincount(self._slots.ravel(), weights.ravel(), len(shared))
        variables = shared + ~self._is_shared * (self._prior @ pull)
        each = zip(self._misses, self._variables, strict=True)
        found = [
            own.at(np.arange(own.size), [variables[v] for v in errors]) for own, errors in each
        ]
        self.misses = np.concatenate([own[0] for own in found])
        return [slope for own in found for slope in own[1:]], variables

    def _settle(self, is_known: Array) -> None:
        shared, step, last = np.zeros(len(self._prior)), np.zeros(len(self._prior)), np.inf
        stds, pace = np.sqrt(self._prior.diagonal()), 1.0
        self.stds = self.surprises = np.full(len(is_known), np.nan)
        for _ in range(_MOST_STEPS):
            self._slopes, variables = self._linearised(shared)
            jacobian = self._by_variable(self._slopes)
            if not np.isfinite([self.misses.sum(), jacobian.sum()]).all():
                step /= 2
                shared = shared - step
                continue
            reach = jacobian @ self._prior
            whole, own = jacobian @ reach.T, jacobian @ (reach * ~self._is_shared).T
            # What is new in each further measurement, given the known ones of its block.
            news = np.eye(len(whole))[~is_known]
            news[:, is_known] = -own[~is_known][:, is_known] @ _inverse(own[is_known][:, is_known])
            inverse = news.T @ _inverse(news @ whole @ news.T) @ news
            self._gain = jacobian.T @ inverse
            self._gaps = jacobian @ variables - self.misses
            self.stds = np.sqrt(whole.diagonal())
            self.surprises = np.nan_to_num(inverse @ self._gaps / np.sqrt(inverse.diagonal()))
            step = self._is_shared * (self._prior @ self._gain @ self._gaps) - shared
            if (change := np.nan_to_num(abs(step) / stds).max()) < 1e-6:
                break
            pace, last = pace / 2 if change > 0.9 * last and pace > 0.1 else pace, change
            step *= pace
            shared = shared + step

    def _linear_shift(self, covariances: Array) -> Term:
        """That of each element of a shared error, from its covariances with the variables."""
        gains, slopes, sums = (covariances * self._is_shared) @ self._gain, iter(self._slopes), []
        for misses, rows in zip(self._misses, self._rows, strict=True):
            errors = total(error * Constant(next(slopes)) for error in misses.deviations())
            gaps = (Constant(self._gaps[rows]) - errors) * Constant(gains[:, rows])
            sums.append(RowSum(gaps, flat_positions(gaps.shape), 1.0, "the measurements"))
        return total(sums)

    def _arguments(self, block: Array) -> list[Term]:
        """The blocks' numbers and their slots' errors, of which the shared ones have shifted."""
        moved = []
        for error, place in zip(self._errors, self._places, strict=True):
            shift = self._linear_shift(self._prior[place]) if self._is_shared[place.start] else None
            moved.append((error - Constant(evaluate([error])[0]), shift))
        arguments: list[Term] = [Constant(block)]
        for variables, index in zip(self._slots.T, self._slot_errors, strict=True):
            elements = variables[block] - self._places[index].start
            elements = elements if np.ptp(elements) else np.asarray(elements.flat[0])
            arguments.append(total(picked(term, elements) for term in moved[index] if term))
        return arguments

    def shifts(self, errors: Iterable[Term]) -> dict[Term, Term]:
        """Return that of each of these errors, unless the measurements say nothing of it."""
        shifts, measured = dict[Term, Term](), {*sources_of(self._errors)}
        in_blocks: dict[Term, tuple[Array, Array, Array]] = {}
        for error in errors:
            if 0 in error.shape or measured.isdisjoint(sources_of([error])):
                continue
            distinct, position = _distinct(error)
            covariances = self._covariances(distinct)
            if covariances[:, self._is_shared].any():
                shifts[error] = picked(self._linear_shift(covariances), position)
            if (own := covariances * ~self._is_shared).any():
                block = self._block_of[abs(own).argmax(axis=1)]
                block[~own.any(axis=1)] = block[own.any(axis=1).argmax()]  # any will do
                in_blocks[error] = block, np.take_along_axis(own, self._slots[block], 1), position
        wanted = np.flatnonzero(sum(own.any(axis=0) for _, own, _ in in_blocks.values()))
        solver, calls = _LeastShift(self._layouts, self._block_priors, wanted), dict[object, Call]()
        for error, (block, own, position) in in_blocks.items():
            block = block[position] if np.ptp(block) else np.asarray(block[0])
            if (key := (block.shape, block.tobytes())) not in calls:
                calls[key] = Call(solver, self._arguments(block), "the measurements")
            pairs = zip(calls[key].outputs, own[:, wanted].T, strict=True)
            parts = [
                weight * Constant(column[position]) for weight, column in pairs if column.any()
            ]
            shifts[error] = total([*parts, *filter(None, [shifts.get(error)])])
        return shifts

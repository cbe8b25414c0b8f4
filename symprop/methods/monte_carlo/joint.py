"""Questions that join rows or quantities, from draws that keep their true dependence."""

import math
from collections.abc import Sequence

import numpy as np

from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.noise import sources_of
from symprop.core.terms import Apply, Term, upstream
from symprop.methods.monte_carlo.drawable import drawable, work_per_sample
from symprop.methods.monte_carlo.effort import FEWEST_RANDOM, FIRST_RANDOM, WORK_CAP, Effort
from symprop.methods.monte_carlo.order_statistics import FEWEST_VALID_DRAWS
from symprop.methods.monte_carlo.points import LONGEST_SET
from symprop.methods.monte_carlo.sampler import Sampler, predictive
from symprop.methods.monte_carlo.scores import subkeys
from symprop.methods.monte_carlo.simulation import MonteCarlo, require_drawable
from symprop.methods.monte_carlo.sweeps import Sweeps

_RANKED_DRAWS = 10_000_000  # rows × samples, by default
_FEWEST_FOR_A_CHANCE = 4096
_TIES = np.ones(1, np.uint64)
_COMPILE_FROM = 15_000_000


def _joint_sweeps(terms: Sequence[Term], settings: MonteCarlo, samples: int) -> list[Sweeps]:
    engine = settings.engine
    for term in terms:
        require_drawable(term, samples, engine)
    if engine == "auto":
        size = sum(math.prod(term.shape) for term in terms)
        engine = "numba" if size * samples >= _COMPILE_FROM else "numpy"
    sampler = Sampler(terms, int(settings.seed), engine, across_rows=True)
    return [Sweeps(sampler.of_term(place), samples) for place in range(len(terms))]


def joint_draws(terms: Sequence[Term], settings: MonteCarlo, samples: int) -> list[Array]:
    """For each term, samples × its shape. A draw that has no value is NaN."""
    scheme, found = predictive(sources_of(terms)), []
    for term, sweeps in zip(terms, _joint_sweeps(terms, settings, samples), strict=True):
        draws = sweeps.all_draws(scheme)
        draws[np.isinf(draws)] = np.nan
        found.append(draws.T.reshape(samples, *term.shape))
    return found


def probability_of(condition: Term, settings: MonteCarlo) -> tuple[Array, Array, int]:
    """For a term of zeros and ones: the shares of ones and of undefined draws, and the draws."""
    comparisons = [
        part
        for part in upstream(
            [condition], lambda part: part.args if part.node == condition.node else ()
        )
        if isinstance(part, Apply)
        and part.uncertain
        and part.operation in functions.COMPARISONS.values()
    ]
    margins = [part.args[0] - part.args[1] for part in comparisons]
    effort = Effort(condition, int(settings.seed), settings.engine, settings.samples, margins)
    # A chance needs fewer digits than a standard deviation, so a costly model gets fewer draws.
    affordable = min(effort.cap, max(WORK_CAP // 32 // effort.work, _FEWEST_FOR_A_CHANCE))
    even = min(4 * LONGEST_SET, 1 << (affordable.bit_length() - 1))
    random = min(effort.cap, 16 * affordable, 5 * FIRST_RANDOM)
    samples = int(settings.samples or (even if effort.is_even else random))
    require_drawable(condition, samples, settings.engine)

    def counts(draws: list[Array], _: slice) -> Array:
        return np.array([(draws[0] == 1).sum(axis=1), np.isfinite(draws[0]).sum(axis=1)])

    true, valid = effort.sweeps(samples).summed([predictive(sources_of([condition]))], counts, 2)
    valid[valid < FEWEST_VALID_DRAWS] = np.nan
    chances, undefined = np.reshape([true / valid, 1 - valid / samples], (2, *condition.shape))
    return chances, undefined, samples


def probability_largest(term: Term, settings: MonteCarlo) -> tuple[Array, Array]:
    """Each row's chance of being the largest, and its share of undefined draws, which never win."""
    size = math.prod(term.shape)
    affordable = min(_RANKED_DRAWS // size, WORK_CAP // work_per_sample(drawable([term], True)[0]))
    samples = int(settings.samples or np.clip(affordable, FEWEST_RANDOM, FIRST_RANDOM))
    sweeps, scheme = _joint_sweeps([term], settings, samples)[0], predictive(sources_of([term]))

    def leaders(tile: list[Array], rows: slice, some: slice) -> tuple[slice, slice, Array, Array]:
        """Also each row's valid draws, and each sample's largest draw, its priority and its row."""
        is_valid = np.isfinite(tile[0])
        draws = np.where(is_valid, tile[0], -np.inf)
        largest = draws.max(axis=0)
        places, columns = np.nonzero(draws == largest)
        # Among equal rows, a random priority gives each the same chance.
        priority = subkeys(subkeys(_TIES, rows.start + places), some.start + columns).astype(float)
        highest, winner = np.zeros((2, len(largest)))
        np.maximum.at(highest, columns, priority)
        wins = priority == highest[columns]
        winner[columns[wins]] = rows.start + places[wins]
        return rows, some, is_valid.sum(axis=1), np.array([largest, highest, winner])

    valid, best = np.zeros(size), np.full((3, samples), -np.inf)
    for rows, some, counts, found in sweeps.tiles([scheme], leaders):
        valid[rows] += counts
        so_far = best[:, some]
        ahead = (found[0] > so_far[0]) | ((found[0] == so_far[0]) & (found[1] > so_far[1]))
        so_far[:, ahead] = found[:, ahead]
    wins = np.bincount(best[2, best[0] > -np.inf].astype(np.intp), minlength=size)
    valid[valid < FEWEST_VALID_DRAWS] = np.nan
    shares = np.where(np.isnan(valid), np.nan, wins / max(wins.sum(), 1))
    return shares.reshape(term.shape), (1 - valid / samples).reshape(term.shape)

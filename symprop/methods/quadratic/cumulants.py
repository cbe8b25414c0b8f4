"""The third and fourth cumulants of a source: all that second order needs of its shape."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core import laws
from symprop.core.evaluation import evaluate
from symprop.core.noise import Noise
from symprop.core.source import Source
from symprop.errors import SympropError
from symprop.inputs.copula import score_factor

MOST_COPULA_MEMBERS = 8
# The reach and points of the trapezoid rule on each normal score, by the number of scores.
_GRIDS = {1: (12, 2401), 2: (11, 221), 3: (8, 65), 4: (7, 29)}


class Cumulants(NamedTuple):
    """Of the k uncorrelated variables behind one copy: k × k² and k² × k², on the last two axes.

    Any leading axes run over the elements of the source's noise.
    """

    third: Array
    fourth: Array


def counts_as_normal(source: Source) -> bool:
    return all(isinstance(law, laws.NormalLaw | laws.EmpiricalLaw) for law in source.laws)


def true_deviation(noise: Noise) -> float:
    """The standard deviation of a noise. It is 1 but for t, which its scale standardises."""
    law = noise.source.laws[noise.member]
    if not isinstance(law, laws.StudentLaw) or law.dof == math.inf:
        return 1.0
    if law.dof <= 2:
        raise _no_moment(noise.source, f"is t with {law.dof:g} degrees of freedom, so no variance")
    return math.sqrt(law.dof / (law.dof - 2))


def cumulants(noise: Noise) -> Cumulants:
    source = noise.source
    skewness, excess = _shape(noise)
    if len(source.laws) == 1:
        return Cumulants(skewness[..., None, None], excess[..., None, None])
    if skewness.ndim:
        raise varying_shape(source)
    return _of_copula(source)


def varying_shape(source: Source) -> SympropError:
    return SympropError(
        f"The shape of {source.label!r} differs between rows that share its draw or its "
        "correlation, which method='quadratic' cannot describe. Use method='montecarlo'."
    )


def _no_moment(source: Source, fault: str) -> SympropError:
    return SympropError(
        f"{source.label!r} {fault} exists for method='quadratic' to give. Take intervals from "
        "method='montecarlo', or declare it as Normal(value, u, dof=...)."
    )


def _shape(noise: Noise) -> tuple[Array, Array]:
    """Skewness and excess kurtosis: scalars if all elements share them."""
    parameters = [evaluate([term])[0] for term in noise.shape_parameters]
    law = noise.source.laws[noise.member]
    figures = np.array(np.broadcast_arrays(*_skewness_and_excess(noise.source, law, parameters)))
    flat = figures.reshape(2, -1)
    if flat.size and np.allclose(flat, flat[:, :1], rtol=0, atol=1e-9):
        figures = flat[:, 0]
    elif isinstance(law, laws.ScipyLaw):  # its arrays know nothing of any selection of rows
        population = noise.draw.population
        if not population.shape:
            raise varying_shape(noise.source)
        whole = [np.broadcast_to(figure, population.shape).reshape(-1) for figure in figures]
        figures = np.array(whole)[:, noise.draw.copies]
    return np.asarray(figures[0]), np.asarray(figures[1])


def _skewness_and_excess(
    source: Source, law: laws.Law, parameters: Sequence[Array] = ()
) -> tuple[Any, Any]:
    figures: tuple[Any, Any]
    match law:
        case laws.UniformLaw():
            figures = 0.0, -1.2
        case laws.ArcsineLaw():
            figures = 0.0, -1.5
        case laws.TriangularLaw():
            peak = np.nan_to_num(parameters[0] if parameters else law.peak).clip(0, 1)
            lean = (1 - 2 * peak) * (1 + peak) * (2 - peak)
            figures = math.sqrt(2) * lean / (5 * (1 - peak + peak**2) ** 1.5), -0.6
        case laws.StudentLaw():
            figures = 0.0, 6 / (law.dof - 4) if law.dof > 4 else math.inf
        case laws.ScipyLaw(distribution=frozen) if hasattr(frozen, "stats"):
            figures = frozen.stats(moments="sk")
        case laws.ScipyLaw(distribution=frozen):
            figures = frozen.skewness(), frozen.kurtosis() - 3
        case _:
            assert isinstance(law, laws.NormalLaw | laws.EmpiricalLaw)
            figures = 0.0, 0.0
    if not all(np.isfinite(figure).all() for figure in figures):
        raise _no_moment(source, "has no fourth moment, so no variance of its square")
    return figures


@lru_cache(maxsize=64)
def _of_copula(source: Source) -> Cumulants:
    count = len(source.laws)
    third, fourth = np.zeros((count,) * 3), np.zeros((count,) * 4)
    scores = score_factor(source)
    factor = np.eye(count) if source.factor is None else source.factor
    if scores is not None:
        third, fourth = _mixed_cumulants(source, scores)
    for member, law in enumerate(source.laws):
        third[(member,) * 3], fourth[(member,) * 4] = _skewness_and_excess(source, law)
    whitening = np.linalg.pinv(factor)
    squared = np.kron(whitening, whitening)
    return Cumulants(
        whitening @ third.reshape(count, -1) @ squared.T,
        squared @ fourth.reshape(count**2, -1) @ squared.T,
    )


def _mixed_cumulants(source: Source, scores: Array) -> tuple[Array, Array]:
    count = len(source.laws)
    if count > MOST_COPULA_MEMBERS:
        raise SympropError(
            f"{source.label!r:.80} has {count} correlated members that are not all normal, and "
            f"method='quadratic' takes {MOST_COPULA_MEMBERS}. Use method='montecarlo'."
        )
    quantiles = [_standard_quantiles(law) for law in source.laws]
    moments = {order: np.zeros((count,) * order) for order in (2, 3, 4)}
    for size in _GRIDS:
        for members in itertools.combinations(range(count), size):
            weights, points = _quadrature(scores[list(members)])
            values = {m: quantiles[m](point) for m, point in zip(members, points, strict=True)}
            for order, tensor in moments.items():
                for powers in itertools.combinations_with_replacement(members, order):
                    if len(set(powers)) == size:
                        moment = np.sum(math.prod(values[m] for m in powers) * weights)
                        tensor[tuple(zip(*itertools.permutations(powers), strict=True))] = moment
    pairs = np.multiply.outer(moments[2], moments[2])
    normal = pairs + pairs.transpose(0, 2, 1, 3) + pairs.transpose(0, 2, 3, 1)
    return moments[3], moments[4] - normal


def _quadrature(factor: Array) -> tuple[Array, list[Array]]:
    """Weights and points for the scores factor·z. In triangular form, few points need all axes."""
    reach, count = _GRIDS[len(factor)]
    triangle: Any = np.linalg.qr(factor.T, mode="r")
    grid = np.linspace(-reach, reach, count)
    axes = np.ix_(*[grid] * len(triangle))
    weights: Any = math.prod(np.exp(-(axis**2) / 2) for axis in axes)
    points = [
        np.asarray(sum(entry * axis for entry, axis in zip(row, axes, strict=True) if entry))
        for row in triangle.T
    ]
    return weights / weights.sum(), points


def _standard_quantiles(law: laws.Law) -> Callable[[Array], Array]:
    """`from_score` at unit variance, from a table, since SciPy's quantiles can be slow."""
    from scipy.interpolate import CubicSpline

    weights, (scores,) = _quadrature(np.ones((1, 1)))
    ascending = np.sort(scores)
    values = law.from_score(ascending)
    values = values - weights @ values
    spline = CubicSpline(ascending, values / np.sqrt(weights @ values**2))
    return lambda score: np.asarray(spline(score.clip(ascending[0], ascending[-1])))

"""How the errors of the data reach the parameters of an adjusted fit.

To first order each parameter is a weighted sum of the residuals' errors. Those that come from
uncertain inputs stay tied to their own sources, and the scatter's share becomes the fit's source.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.source import Source, new_identity
from symprop.core.terms import Apply, Constant, RowSum, Term, total
from symprop.fitting.adjustment import Adjustment, State
from symprop.fitting.covariance import Covariance, inverse_factor, parameter_nodes
from symprop.fitting.uncertain import Uncertain
from symprop.fitting.variances import VarianceErrors, Variances, satterthwaite
from symprop.inputs.distributions import skewed
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.data import Data
from symprop.nodes.values import EstimateNode

# The data informs a constant if it takes this share of its standard uncertainty, in quadrature.
_INFORMS = 1e-3
# A variance with fewer degrees of freedom has intervals without end, and is then a small part.
FEWEST_DOF = 2.0
# Directions with this many times the fewest degrees of freedom get a source of their own.
_APART = 2.5


@dataclass(frozen=True, eq=False)
class Influence:
    """The nodes of the parameters, and the corrections to constants that the data informs."""

    parameters: dict[str, Node]
    corrections: dict[str, Node]
    # The source of the scatter's share, and of its poorly determined part, where they exist.
    sources: list[Source]


def influence(
    adjustment: Adjustment,
    state: State,
    covariance: Covariance,
    skews: Array,
    errors: VarianceErrors,
    source: Source,
) -> Influence:
    """`source` is the pattern for the fit's own sources."""
    problem, names = state.problem, adjustment.curve.parameters.names
    whitening, count = problem.whitening, covariance.factor.shape[1]
    slopes = problem.raw_jacobian(state.x) @ covariance.factor
    informed = _informed_constants(adjustment, state, slopes)
    # Every estimate is its value less coefficients·(W·basis)ᵀ·W·(the residuals' errors).
    directions = np.column_stack([slopes, *(direction for _, direction in informed.values())])
    basis = directions @ inverse_factor(whitening(directions), 1e-10)[0]
    coefficients = whitening(directions).T @ whitening(basis)
    coefficients = np.vstack([covariance.factor @ coefficients[:count], coefficients[count:]])
    weights = whitening.transposed(whitening(basis))

    every = (*names, *(f"{name}_correction" for name in informed))
    values = np.array([*state.x, *(shift for shift, _ in informed.values())])
    parts: list[tuple[Covariance, Source]] = []
    for root, dof, title in _scatter_parts(adjustment, state, basis, weights, errors):
        identity = new_identity() if parts else source.identity
        own = replace(source, identity=identity, variance_estimate=identity, dof=dof)
        if parts:
            own = replace(own, title=f"{source.label.removesuffix(' fit')} {title}", lineage=None)
        part = replace(
            covariance,
            factor=coefficients @ root,
            undetermined=np.pad(covariance.undetermined, ((0, len(informed)), (0, 0))),
            steps=np.pad(covariance.steps, (0, len(informed)), constant_values=1),
        )
        if root.size or (covariance.inseparable.any() and not parts):
            parts.append((part, own))
    uncertain = adjustment.errors(state)
    is_whole = len(parts) == 1 and not uncertain
    # A skew belongs to a parameter's whole error, and not to a part of it.
    skews = np.pad(skews, (0, len(informed)))
    inputs = [parameter_nodes(every, values, skews * is_whole, *part) for part in parts]
    sources = [next(iter(nodes.values())).source for nodes in inputs]
    if is_whole:
        return Influence(dict(inputs[0]), {}, sources)

    bound = [Model(nodes)._bind(Data(None, copy=False), None).terms for nodes in inputs]
    rates = {name: k / std for name, k, std in zip(names, skews, covariance.std, strict=False) if k}
    nodes: dict[str, Node] = {}
    for name, value, gain in zip(every, values, -coefficients @ weights.T, strict=True):
        deviations = [terms[name] - value for terms in bound]
        deviations += [_through(adjustment, one, gain * slope, name) for one, slope in uncertain]
        error = total(deviations)
        term = Constant(value, name) + (skewed(error, rates[name]) if name in rates else error)
        nodes[name] = EstimateNode(Apply(functions.IDENTITY, (term,), name), carried=True)
    corrections = {name: nodes.pop(f"{name}_correction") for name in informed}
    return Influence(nodes, corrections, sources)


def _through(adjustment: Adjustment, quantity: Uncertain, gains: Array, name: str) -> Term:
    """The sum over the observations of gain × the quantity's error."""
    if quantity.is_scalar:
        return (quantity.term - float(quantity.value[0])) * float(gains.sum())
    rows, shape = adjustment.layout.row, adjustment.curve.shape
    by_row = np.bincount(rows, gains[: len(rows)], adjustment.curve.size)
    error = (quantity.term - Constant(quantity.value.reshape(shape))) * Constant(
        by_row.reshape(shape)
    )
    used = np.unique(rows)
    return RowSum(error, used[np.isfinite(quantity.value[used])], 1.0, name)


def _informed_constants(
    adjustment: Adjustment, state: State, slopes: Array
) -> dict[str, tuple[float, Array]]:
    """By name, each one's shift, and the pattern in the residuals by which the data reveals it.

    A constant that a parameter can make up for, such as a common scale, leaves no pattern.
    """
    whitening, stated, found = state.problem.whitening, state.stated, {}
    for input_, shift in zip(adjustment.inputs, state.shifts, strict=True):
        if input_.is_scalar and (name := adjustment.curve.name_of(input_.term)):
            pattern = np.vstack([stated.shared, stated.priors]) @ input_.shared[0]
            pattern -= slopes @ (whitening(slopes).T @ whitening(pattern))
            if np.linalg.norm(whitening(pattern)) > _INFORMS * input_.std[0]:
                found[name] = float(shift[0]), pattern
    return found


def _scatter_parts(
    adjustment: Adjustment, state: State, basis: Array, weights: Array, errors: VarianceErrors
) -> list[tuple[Array, float, str]]:
    """Factors of the scatter's share of the basis's covariance, with their degrees of freedom.

    What varies between groups, or slowly along a series, rests on far fewer degrees of freedom
    than the rest, and so becomes a second part.
    """
    own, shared = adjustment.by_variable(state.stated, weights)
    own = own.reshape(own.shape[0] * own.shape[1], basis.shape[1])
    shares, axes = np.linalg.eigh(np.eye(basis.shape[1]) - own.T @ own - shared.T @ shared)
    real = shares > 1e-11
    root, inverse = axes[:, real] * np.sqrt(shares[real]), axes[:, real] / np.sqrt(shares[real])
    scatter = adjustment.scatter
    if not (scatter.has_unknowns and root.size):
        return [(root, np.inf, "")]

    def information(variances: Variances) -> Array:
        whitened = scatter.whitening(variances, state.stated)(basis @ inverse)
        return np.asarray(whitened.T @ whitened)

    # The covariance is the identity, so it changes by as much as the information does.
    changes = errors.of(information)
    _, turned = np.linalg.eigh(np.einsum("ijk,jlk->il", changes, changes))
    dofs = satterthwaite(1.0, np.einsum("ia,ijk,ja->ak", turned, changes, turned))
    dofs = np.maximum(dofs, FEWEST_DOF)
    is_poor = (dofs <= _APART * dofs.min()) & (scatter.has_groups or scatter.has_series)
    title = "groups" if scatter.has_groups else "drift"
    return [
        (root @ turned[:, chosen], _harmonic_mean(dofs[chosen]), title)
        for chosen in (~is_poor, is_poor)
        if chosen.any()
    ]


def _harmonic_mean(dofs: Array) -> float:
    return float(1 / np.mean(1 / dofs)) if np.isfinite(dofs).any() else np.inf

"""A forest's two variances, calibrated out of bag. The formulas are in docs/forests.md."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, sparse

from symprop.adapters.forests.bootstrap import Bootstrap
from symprop.adapters.forests.trees import Leaves, Tally, Votes
from symprop.adapters.means.trees import row_blocks
from symprop.arrays import Array
from symprop.linalg import cholesky, matrix_power, whitening

# The usual shares of the overall error, the neighbours' errors and the trees' spread in the local
# error, and how firmly the fitted shares are drawn towards them.
_USUAL_BLEND = np.array([0.2, 0.4, 0.4])
_BLEND_PRIOR = 2.0
_LEAST_ALEATORIC_SHARE = 0.1
WIDE_FROM = 8  # outputs
# Larger leaves are represented by a sample of about this many rows, which keeps the work linear.
_LEAF_SAMPLE = 16


@dataclass(frozen=True, eq=False)
class Calibration:
    """From a row's `Tally` to its variances. Matrices are outputs × outputs."""

    # M, the second moment of the out-of-bag residuals.
    overall: Array
    # T, where T·V·Tᵀ averages to M over the training rows, for the trees' covariance V.
    spread_to_error: Array
    blend: Array
    # κ, the share of V that is epistemic.
    tree_share: float
    # H, where H·S·Hᵀ is what remains of the local error S after the epistemic part.
    remainder: Array
    # A forest draws its values towards their `centre`, and so misses by slope·(value − centre).
    slope: Array
    centre: Array

    def guides(self, evidence: Array, covariance: Array) -> tuple[Array, Array]:
        """Two guides to a row's error: its neighbours' errors, and the trees' spread."""
        count, products = evidence[:, :1, None], evidence[:, 1:].reshape(covariance.shape)
        seen = count > 1e-9
        neighbours = np.where(seen, products / np.where(seen, count, 1), self.overall)
        return neighbours, _transformed(self.spread_to_error, covariance)

    def local_error(self, evidence: Array, covariance: Array) -> Array:
        neighbours, spread = self.guides(evidence, covariance)
        flat, near, wide = self.blend
        return np.asarray(flat * self.overall + near * neighbours + wide * spread)

    def attenuation(self, values: Array) -> Array:
        return np.asarray(self.slope * (values - self.centre))

    def epistemic(self, tally: Tally) -> Array:
        bias = self.attenuation(tally.mean)
        refits = tally.label_noise + self.tree_share * tally.covariance
        return np.asarray(refits + bias[:, :, None] * bias[:, None])

    def aleatoric(self, tally: Tally) -> Array:
        return _transformed(self.remainder, self.local_error(tally.evidence, tally.covariance))


def calibrate(bootstrap: Bootstrap, Y: Array, variance: str) -> tuple[Calibration, Leaves, Tally]:
    """Also gives the training rows' tally out of bag, where no row is its own neighbour."""
    votes, usable, values = bootstrap.out_of_bag, bootstrap.usable, bootstrap.trees.values
    (rows, trees), outputs = votes.leaves.shape, Y.shape[1]
    parts = row_blocks(rows, trees)
    weight = np.where(bootstrap.sample_weight > 0, bootstrap.sample_weight, 1)[:, None, None]

    mean, covariance = np.empty_like(Y), np.empty((rows, outputs, outputs))
    for part in parts:
        mean[part], deviations = votes[part].spread(values)
        covariance[part] = deviations @ deviations.mT
    residuals = Y - mean
    products = weight * residuals[:, :, None] * residuals[:, None]
    overall = products[usable].mean(axis=0)
    colour, whiten = whitening(cholesky(overall[None])[0])

    own = np.column_stack([np.ones(rows), products.reshape(rows, -1)]) * usable[:, None]
    shares = votes.shares(len(values))
    is_wide = outputs >= WIDE_FROM and rows < outputs**2 * 10  # it takes a matrix of rows × rows
    evidence = shares.sign().T @ own[:, : 0 if is_wide else None]
    others = (shares @ shares.sign().T @ own if is_wide else shares @ evidence) - own

    def leaves_of(memberships: Any, member_scatter: Array) -> Leaves:
        starts, members = memberships.indptr.astype(np.int64), memberships.indices.astype(np.int32)
        leaves = Leaves(evidence, starts, members, memberships.data, member_scatter)
        return replace(leaves, votes=votes, row_evidence=own) if is_wide else leaves

    mean_spread = _transformed(whiten, covariance[usable].mean(axis=0))
    spread_to_error = colour @ matrix_power(mean_spread, -0.5) @ whiten
    centre, blend = mean[usable].mean(axis=0), np.array([1.0, 0, 0])
    calibration = Calibration(
        overall, spread_to_error, blend, 1.0, np.eye(outputs), 0 * centre, centre
    )
    if variance == "calibrated" and overall.any():
        guides = calibration.guides(others[usable], covariance[usable])
        blend, offsets = _fit_blend(products[usable], guides, whiten), (mean - centre)[usable]
        slope = np.sum(offsets * residuals[usable], axis=0) / np.sum(offsets**2 + 1e-300, axis=0)
        calibration = replace(calibration, blend=blend, slope=slope.clip(0, 1))
    if variance == "trees":
        leaves = leaves_of(sparse.csr_array((len(values), 0)), covariance[:0])
        return calibration, leaves, Tally(mean, covariance, others, np.zeros_like(covariance))

    scatter = calibration.local_error(others, covariance)
    scatter[~usable] = overall
    memberships, chance = _memberships(bootstrap)
    leaves = leaves_of(memberships, cholesky(scatter / weight / chance[:, None, None]))
    label_noise = np.concatenate([leaves.label_noise(votes[part]) for part in parts])
    tally = Tally(mean, covariance, others, label_noise)

    explained = np.trace(_transformed(whiten, label_noise[usable].mean(axis=0)))
    unexplained = max(_jackknife(bootstrap, whiten) - explained, 0)
    tree_share = float(unexplained / (np.trace(mean_spread) or 1) + 1 / trees)
    calibration = replace(calibration, tree_share=tree_share)
    epistemic = (weight * calibration.epistemic(tally))[usable].mean(axis=0)
    shares_left, axes = np.linalg.eigh(np.eye(outputs) - _transformed(whiten, epistemic))
    root = axes * np.sqrt(np.maximum(shares_left, _LEAST_ALEATORIC_SHARE)) @ axes.T
    return replace(calibration, remainder=colour @ root @ whiten), leaves, tally


def _fit_blend(products: Array, guides: tuple[Array, Array], whiten: Array) -> Array:
    """The shares under which the out-of-bag residuals are most probable, with a gamma prior.

    Where the noise is even, the guides are mostly chance, and following them costs coverage.
    """
    squares, *sizes = (np.einsum("rab,ab->r", m, whiten.T @ whiten) for m in (products, *guides))
    design = np.column_stack([np.ones(len(squares)), *(size / squares.mean() for size in sizes)])
    squares /= squares.mean()

    def cost(logarithms: Array) -> tuple[float, Array]:
        shares = np.exp(logarithms)
        fitted, ratios = design @ shares, shares / _USUAL_BLEND
        value = np.sum(np.log(fitted) + squares / fitted) + _BLEND_PRIOR * sum(ratios - logarithms)
        slope = shares * (design.T @ ((fitted - squares) / fitted**2)) + _BLEND_PRIOR * (ratios - 1)
        return value, slope

    options = {"jac": True, "bounds": [(-12, 3)] * 3, "tol": 1e-14}
    shares = np.exp(optimize.minimize(cost, np.log(_USUAL_BLEND), **options).x)
    return np.asarray(shares / shares.sum())


def _memberships(bootstrap: Bootstrap) -> tuple[Any, Array]:
    """Each training row's weight in each leaf, and the chance that the row was kept in them.

    Dividing a kept row's variance by that chance leaves every Σ wᵢ(x) wᵢ(x') Sᵢ unbiased.
    """
    in_bag = Votes(bootstrap.leaves, bootstrap.tree_weights > 0)
    matrix = in_bag.shares(len(bootstrap.trees.values))
    weights, leaves = bootstrap.tree_weights[in_bag.counted], matrix.indices
    mean_share = matrix @ (1 / np.maximum(np.bincount(leaves, minlength=matrix.shape[1]), 1))
    chance = np.where(mean_share > 0, np.minimum(_LEAF_SAMPLE * mean_share, 1), 1)
    kept = np.random.default_rng(0).random(len(chance)) < chance
    matrix.data = weights / np.bincount(leaves, weights)[leaves] * np.repeat(kept, in_bag.counts)
    matrix.eliminate_zeros()
    return matrix.T.tocsr(), chance


def _jackknife(bootstrap: Bootstrap, whiten: Array) -> float:
    """The infinitesimal jackknife's variance (Wager et al., 2014), averaged over the rows.

    It takes products of different trees only, which carry no Monte Carlo bias. One row's figure
    is too noisy to use, and often negative.
    """
    rows = np.flatnonzero(bootstrap.usable)
    votes, expected = bootstrap.out_of_bag, bootstrap.expected_draws
    trees = len(bootstrap.trees)
    overlap, found = np.zeros((trees, trees)), 0.0
    for part in row_blocks(len(expected), trees):
        excess = bootstrap.draws[part] - expected[part, None]
        overlap += excess.T @ excess
    np.fill_diagonal(overlap, 0)
    for part in row_blocks(len(rows), trees):
        own = votes[rows[part]]
        deviations = whiten @ own.spread(bootstrap.trees.values)[1]
        crossed = (deviations.reshape(-1, trees) @ overlap).reshape(deviations.shape)
        # Take out the row's own term of the overlap, using Σ_{b≠c} d_b d_c = -Σ d².
        crossed += expected[rows[part], None, None] ** 2 * deviations
        found += np.sum((crossed * deviations).sum(axis=(1, 2)) / own.counts)
    return float(found / len(rows))


def _transformed(matrix: Array, covariance: Array) -> Array:
    if len(matrix) == 1:
        return np.asarray(matrix**2 * covariance)
    return np.asarray(matrix @ covariance @ matrix.T)

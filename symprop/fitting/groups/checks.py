"""The checks of `fit_groups`: a fault of the law or the weights shows in all groups together."""

import numpy as np

from symprop.arrays import Array
from symprop.fitting.effects.base import with_effects
from symprop.fitting.effects.covariance import ObservedRows, ResidualCovariance, StatedErrors
from symprop.fitting.effects.remedies import Remedies
from symprop.fitting.effects.reml import LinearisedFit
from symprop.fitting.effects.scales import ResidualScale
from symprop.fitting.groups.rows import GroupRows
from symprop.linalg import Segments, length, matrix_power

# The groups are examined as one fit, whose Jacobian is dense, so a sample of them must do.
_MOST_COLUMNS, _MOST_OBSERVATIONS = 60, 1000


def checked(
    rows: GroupRows, groups: Array, x: Array, scale: Array, factor: Array, is_shared: Array
) -> tuple[Array, list[str]]:
    """Return the factors of the errors after any remedy, and notes of it. Warn of what has none.

    `x`, the residuals' `scale` and `factor` are of all groups. `groups` are those with a sound fit.
    """
    own_count = (~is_shared).sum()
    telling = groups[(rows.sizes[groups] > own_count) & (scale[groups] > 0)]
    if not telling.size:
        return factor, []
    room = min(_MOST_COLUMNS / own_count, _MOST_OBSERVATIONS / rows.sizes[telling].mean())
    sample = telling[np.unique(np.linspace(0, len(telling) - 1, max(int(room), 1)).astype(int))]
    base, misses, slopes = _linearised(rows, sample, x, scale)
    # The residuals of an exact fit are rounding errors, or those of a solver.
    if not length(misses) > 1e-6 * length(base.rows.observed):
        return factor, []
    own = (base.rows.levels[0][:, None] == sample)[:, :, None] * slopes[:, None, ~is_shared]
    jacobian = np.hstack([own.reshape(len(misses), -1), slopes[:, is_shared]])
    effect = ResidualScale((1.0,), np.ones(len(base.rows.responses), bool))
    assumed = LinearisedFit(misses, jacobian, base, () if rows.weighting.is_absolute else (effect,))
    # The errors of shared parameters would need the rows of all groups at once.
    remedies = Remedies(assumed, can_apply=not is_shared.any())
    remedies.apply()
    for diagnostic in remedies.doubts:
        diagnostic.issue()
    if remedies.fit is assumed:
        return factor, []
    groups = groups[scale[groups] > 0]
    base, _, slopes = _linearised(rows, groups, x, scale)
    group = base.rows.levels[0]
    weights = np.einsum("ij,ijk->ik", slopes, factor[group]) / base.std[:, None] ** 2
    loadings, reached = with_effects(base, remedies.fit.effects).scatter_loadings(weights)
    sandwich = Segments.of(group[reached]).products(loadings, loadings)
    factor = factor.copy()
    factor[groups] = factor[groups] @ matrix_power(sandwich, 0.5)
    return factor, remedies.notes


def _linearised(
    rows: GroupRows, groups: Array, x: Array, scale: Array
) -> tuple[ResidualCovariance, Array, Array]:
    """The covariance that these groups' fits assumed, their residuals, and their slopes."""
    curve, (observations, misses, slopes) = rows.curve, rows.at(groups, x)
    order = np.lexsort((rows.codes[observations % curve.size], observations // curve.size))
    observations, misses, slopes = observations[order], misses[order], slopes[order]
    response, row = np.divmod(observations, curve.size)
    group, observed, names = rows.codes[row], curve.observed[observations], curve.equation.responses
    inputs = {
        n: x[row] for named in curve.named_columns for n, x in named.items() if n not in names
    }
    observed_rows = ObservedRows(
        names, response, row, observed, observed + misses, inputs, (group,)
    )
    std = scale[group] / rows.weighting.root[observations]
    return ResidualCovariance(observed_rows, std, StatedErrors.none(len(row))), misses, slopes

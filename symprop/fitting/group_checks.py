"""The checks of `fit_groups`: a fault of the law or the weights shows in all groups together."""

from __future__ import annotations

import numpy as np

from symprop.arrays import Array
from symprop.fitting.diagnostics import Finding, Residuals, advised, examine
from symprop.fitting.group_rows import GroupRows
from symprop.fitting.solver import length

# The groups are examined as one fit, whose Jacobian is dense, so a sample of them must do.
_MOST_COLUMNS, _MOST_OBSERVATIONS = 60, 1000


def check_groups(
    rows: GroupRows, groups: Array, x: Array, scale: Array, is_shared: Array
) -> list[Finding]:
    """`x` and the residuals' `scale` are of all groups, and `groups` are those that have a fit."""
    curve, own_count = rows.curve, (~is_shared).sum()
    groups = groups[(rows.sizes[groups] > own_count) & (scale[groups] > 0)]
    if not groups.size:
        return []
    room = min(_MOST_COLUMNS / own_count, _MOST_OBSERVATIONS / rows.sizes[groups].mean())
    groups = groups[np.unique(np.linspace(0, len(groups) - 1, max(int(room), 1)).astype(int))]
    observations, misses, slopes = rows.at(groups, x)
    response, row = np.divmod(observations, curve.size)
    code, observed = rows.codes[row], curve.observed[observations]
    root = rows.weighting.root[observations] / scale[code]
    # The residuals of an exact fit are rounding errors, or those of a solver.
    if not length(misses) > 1e-6 * length(observed):
        return []
    own = (code[:, None] == groups)[:, :, None] * slopes[:, None, ~is_shared]
    jacobian = np.hstack([own.reshape(len(row), -1), slopes[:, is_shared]]) * root[:, None]

    findings = []
    for place, name in enumerate(curve.equation.responses):
        at = np.flatnonzero(response == place)
        at = at[np.argsort(code[at], kind="stable")]
        if not at.size:
            continue
        residuals = Residuals(
            name,
            (misses * root)[at],
            jacobian[at],
            (observed + misses)[at],
            observed[at],
            {n: column[row[at]] for n, column in curve.named_columns[place].items() if n != name},
            root[at, None].__mul__,
        )
        found = examine(residuals, ("order", "shape", "growth"), 1 / len(curve.rights))
        findings += advised(found, _remedies(name))
    return findings


def _remedies(name: str) -> dict[str, str]:
    return {
        "shape": "If the law is wrong, add a term or choose another.",
        "order": "If the scatter drifts, use fit with autocorrelation= on each group.",
        "growth": f"Give weights or sigma that follow the scatter, such as weights='1/{name}**2'.",
    }

"""`fit_groups`: the same law fitted to each specimen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.errors import FitWarning, SympropError, listing, suggestion, warn
from symprop.fitting.groups.batches import Batches
from symprop.fitting.groups.result import GroupFits
from symprop.fitting.groups.through_fit import through_fit
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.dependence import Dependence
from symprop.fitting.problem.equation import FitEquation
from symprop.fitting.problem.losses import Loss
from symprop.fitting.problem.parameters import Parameters
from symprop.fitting.problem.weighting import Weighting, scatters_apart
from symprop.nodes.data import Data
from symprop.nodes.labels import Labels


def fit_groups(
    model: Any,
    data: Any,
    start: Mapping[str, float],
    by: Any,
    *,
    shared: Sequence[str] | str = (),
    sigma: Any = None,
    weights: Any = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    loss: Any = "linear",
    f_scale: float | None = None,
    l1: float | Mapping[str, float] = 0,
    l2: float | Mapping[str, float] = 0,
    pooled: bool | None = None,
    check: bool = True,
    prior: Any = None,
) -> GroupFits:
    """Fit one law to each group of rows, such as each specimen or run.

    Parameters
    ----------
    model, data, start
        As in `fit`. Every group starts from `start`.
    by : str, list of str or array
        A column's name, a list of names, or a label for each row.
    shared : list of str, optional
        The parameters that are common to all groups. All groups then have one scatter.
    sigma, weights, bounds, loss, f_scale, l1, l2
        As in `fit`.
    pooled : bool, optional
        Whether a group's errors rest on the residuals of all groups, or on its own. By default
        it uses its own if they have 10 degrees of freedom. It has no effect with `sigma`.
    check : bool, default True
        Whether to test the residuals of a sample of the groups together, as `fit` does.
    prior : dict, Correlated or Result, optional
        As in `fit`, for each group. With it or with uncertain data, each group has its own scatter,
        unless some parameters are `shared`.

    Returns
    -------
    GroupFits
        A group that cannot be fitted is listed in its ``.failed``, with a `FitWarning`.

    Examples
    --------
    >>> from symprop import fit_groups
    >>> data = {"run": list("aaabbb"), "x": [1, 2, 3] * 2, "y": [3.1, 4.9, 7.1, 3.9, 7.1, 10.0]}
    >>> runs = fit_groups("y = blank + k*x", data, {"blank": 0, "k": 1}, "run", shared=["blank"])
    >>> print(runs.parameters["blank"])
    0.97(13)
    """
    if pooled not in (None, True, False):
        raise SympropError(f"pooled={pooled!r:.60} must be True, False or None.")
    parameters, table = Parameters.of(start, bounds, l1, l2), Data(data, copy=True)
    robust = Loss.of(loss, f_scale, sigma is not None)
    curve = Curve(FitEquation.read(model, parameters.names, table), table, parameters)
    curve.require_invertible()
    if curve.unused.any():
        raise SympropError(
            f"The model does not use {listing(parameters.chosen(curve.unused))}, so no group can "
            "estimate it. Take it out of start, or check its spelling."
        )
    read = Labels.read(by, "by", table, curve.shape)
    labels = read.distinct(codes := read.codes(sort=True))
    if not len(labels):
        raise SympropError("There is no group to fit. Give rows, each with a label in by.")
    each = Weighting.for_each_response(curve, sigma, weights, {"by": codes < 0})
    is_shared = _shared_among(shared, parameters)
    dependence = Dependence.of(curve, None, None, None, prior)
    is_uncertain = any(term.uncertain for term in (*curve.uncertain_inputs, *curve.measured))
    is_joint, is_plain = (
        is_shared.any() or scatters_apart(each),
        not (robust or parameters.penalised),
    )
    if dependence.priors or is_uncertain or (is_joint and not is_plain):
        _require_pooling(pooled, bool(is_shared.any()))
        found = through_fit(curve, each, dependence, robust, codes, labels, is_shared)
    else:
        pooled = _require_pooling(pooled, True) if is_joint else pooled
        fits = Batches(curve, each, robust, codes, is_shared)
        found = fits.collected(labels, pooled, check and is_plain)
    for report in Weighting.joined(each).missing_report():
        warn(FitWarning, report)
    use_all = " fit(..., groups=, random=) uses every group, however few its rows."
    for listed, what, advice in (
        (found.failed, "failed", use_all),
        (found.doubtful, "are doubtful", ""),
    ):
        if listed:
            first, why = next(iter(listed.items()))
            warn(
                FitWarning,
                f"{len(listed):,} of {len(labels):,} groups {what}: {listing(listed, 5)}. See "
                f".{what.split()[-1]} for each reason. For {first!r}: {why}{advice}",
            )
    return found


def _require_pooling(given: bool | None, needed: bool) -> bool:
    if given not in (None, needed):
        how = "together, with one scatter" if needed else "one by one, each with its own scatter"
        raise SympropError(f"With these options the groups are fitted {how}. Leave out pooled.")
    return needed


def _shared_among(shared: Any, parameters: Parameters) -> Array:
    names = [] if shared is None else shared if np.iterable(shared) else [shared]
    names = [shared] if isinstance(shared, str) else list(names)
    for name in names:
        if name not in parameters.names:
            raise SympropError(
                f"shared names {name!r}, which is not in start. "
                f"{suggestion(name, parameters.names)}"
            )
    if {*names} == {*parameters.names}:
        raise SympropError("shared names every parameter, so all groups have one curve. Use fit.")
    return np.array([name in names for name in parameters.names])

"""`fit_groups`: the same law fitted to each specimen."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array, blocks, index_of, public
from symprop.errors import FitWarning, SympropError, listing, printable, suggestion, warn
from symprop.fitting.batch import solve_together
from symprop.fitting.covariance import Covariance
from symprop.fitting.curve import Curve
from symprop.fitting.equation import FitEquation
from symprop.fitting.losses import Loss
from symprop.fitting.options import Parameters
from symprop.fitting.problem import Problem
from symprop.fitting.reporting import doubts_about
from symprop.fitting.weighting import Weighting
from symprop.nodes.data import Data
from symprop.progress import track

# With fewer degrees of freedom, a group's own standard deviation is uncertain by over 22%.
_OWN_SCALE_FROM = 10
_ELEMENTS_AT_ONCE = 200_000


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits:
    """What `fit_groups` found. Groups are sorted by label, and those that failed are left out."""

    # A pandas frame with a row for each group and a column for each parameter.
    values: Any
    # Groups × parameters × parameters, in the order of `values`.
    cov: Array
    # The residual standard deviation of all groups together, and its degrees of freedom.
    sigma: float
    dof: float
    # By label: why a group has no fit, and what is doubtful about one that has.
    failed: dict[Hashable, str]
    doubtful: dict[Hashable, str]

    @property
    def std(self) -> Any:
        """The standard errors, laid out like `values`."""
        import pandas

        errors = np.sqrt(self.cov.diagonal(axis1=1, axis2=2))
        return pandas.DataFrame(errors, self.values.index, self.values.columns)

    def __repr__(self) -> str:
        lines = [
            f"{len(self.values):,} groups fitted, {len(self.failed):,} failed; pooled residual "
            f"standard deviation {self.sigma:.4g}",
            *repr(self.values).splitlines(),
            *(f"{label!r} failed: {why}" for label, why in list(self.failed.items())[:5]),
        ]
        return "\n".join(map(printable, lines))


def fit_groups(
    model: Any,
    data: Any,
    start: Mapping[str, float],
    by: Any,
    *,
    sigma: Any = None,
    weights: Any = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    loss: Any = "linear",
    f_scale: float | None = None,
    l1: float | Mapping[str, float] = 0,
    l2: float | Mapping[str, float] = 0,
    pooled: bool | None = None,
) -> GroupFits:
    """One `fit` for each label in `by`: a column's name, a list of names, or the labels.

    Without `sigma`, a group's covariance rests on its own residuals if they have 10 degrees of
    freedom, and otherwise on those of all groups. `pooled` makes that choice for every group.
    """
    if pooled not in (None, True, False):
        raise SympropError(f"pooled={pooled!r:.60} must be True, False or None.")
    parameters, table = Parameters.of(start, bounds, l1, l2), Data(data, copy=False)
    robust = Loss.of(loss, f_scale, sigma is not None)
    curve = Curve(FitEquation.read(model, parameters.names, table), table, parameters.start)
    curve.require_invertible()
    if curve.unused.any():
        raise SympropError(
            f"The model does not use {listing(parameters.chosen(curve.unused))}, so no group "
            "can estimate it. Take it out of start, or check its spelling."
        )
    codes, labels = _labelled(by, table, curve)
    if not len(labels):
        raise SympropError("There is no group to fit. Give rows, each with a label in by.")
    weighting = Weighting.of(curve, sigma, weights, unlabelled=codes < 0)
    fits = _Fits(curve, weighting, parameters, robust, codes, len(labels))
    for _ in track(fits.progress(), "Fitting groups", len(labels)):
        pass
    found = fits.collected(labels, pooled)

    for report in weighting.missing_report():
        warn(FitWarning, report)
    for listed, what in [(found.failed, "failed"), (found.doubtful, "are doubtful")]:
        if listed:
            first, why = next(iter(listed.items()))
            warn(
                FitWarning,
                f"{len(listed):,} of {len(labels):,} groups {what}: {listing(listed, 5)}. See "
                f".{what.split()[-1]} for each reason. For {first!r}: {why}",
            )
    return found


def _labelled(by: Any, data: Data, curve: Curve) -> tuple[Array, Any]:
    """Each row's group, or -1 for a missing label, and the sorted pandas index of the labels."""
    import pandas

    is_short = isinstance(by, list | tuple) and 0 < len(by) != curve.size
    names = [by] if isinstance(by, str) else by if is_short and isinstance(by[0], str) else []
    for name in names:
        if name not in data.names:
            raise SympropError(
                f"by={name!r} is no column of the data. {suggestion(name, data.names)}"
            )
    data.align(index_of(by), "by")
    columns = {}
    for name, column in ({n: data[n] for n in names} or {getattr(by, "name", None): by}).items():
        if np.shape(column) == curve.shape and index_of(column) is not None:
            columns[name] = column.array  # keeps the order of categories, and time zones
            continue
        try:
            # Labels with fewer elements, such as one for each row of a grid, repeat.
            columns[name] = np.broadcast_to(column if np.ndim(column) else [], curve.shape).ravel()
        except ValueError:
            raise SympropError(
                f"by has the shape {np.shape(column)}, and the data has {curve.shape}. Give a "
                "column's name, or one label for each row."
            ) from None
    index = pandas.MultiIndex.from_arrays(list(columns.values()), names=list(columns))
    present = np.all([level >= 0 for level in index.codes], axis=0)
    keys = np.transpose(index.codes)[present]
    codes = np.full(curve.size, -1)
    _, first, codes[present] = np.unique(
        keys if len(columns) > 1 else keys[:, 0], True, True, axis=0
    )
    labels = index[present][first]
    return codes, labels if len(columns) > 1 else labels.get_level_values(0)


class _Fits:
    """The fits in progress. Each array has an entry for each group."""

    def __init__(
        self,
        curve: Curve,
        weighting: Weighting,
        parameters: Parameters,
        loss: Loss | None,
        codes: Array,
        count: int,
    ) -> None:
        self.curve, self.weighting, self.parameters, self.loss = curve, weighting, parameters, loss
        usable = np.flatnonzero(weighting.usable)
        self.rows = usable[np.argsort(codes[usable], kind="stable")]
        self.sizes = np.bincount(codes[usable], minlength=count)
        self.firsts = np.cumsum(self.sizes) - self.sizes
        size = len(parameters.names)
        self.x, self.factor = np.zeros((count, size)), np.zeros((count, size, size))
        self.scale, self.deviation, self.dof = np.zeros((3, count))
        self.solved = np.zeros(count, dtype=bool)
        self.failed: dict[int, str] = {}
        self.doubtful: dict[int, str] = {}

    def progress(self) -> Iterator[int]:
        """Fit all groups, and yield each when it is done."""
        size = len(self.parameters.names)
        can_batch = not (self.loss or self.parameters.penalised)
        # Groups of like size go together, so that padding at most doubles the work.
        classes = np.where(can_batch & (self.sizes >= size), np.frexp(self.sizes)[1], 0)
        for exponent in np.unique(classes):
            alike = np.flatnonzero(classes == exponent)
            for some in blocks(len(alike), _ELEMENTS_AT_ONCE // (size << int(exponent))):
                if exponent:
                    self._solve_together(alike[some])
                for group in alike[some].tolist():
                    if not self.solved[group]:
                        self._solve_alone(group)
                    yield group

    def _solve_together(self, groups: Array) -> None:
        sizes = self.sizes[groups, None]
        places = np.arange(sizes.max())
        rows = self.rows[self.firsts[groups, None] + np.minimum(places, sizes - 1)]
        root = self.weighting.root[rows] * (places < sizes)
        with np.errstate(all="ignore"):
            try:
                batch = solve_together(self.curve, rows, root, self.parameters)
            except (SympropError, np.linalg.LinAlgError):  # one group must not stop the rest
                return
            dof = sizes[:, 0] - len(self.parameters.names)
            scale = np.linalg.norm(batch.residuals, axis=1) / np.sqrt(dof)
            plain = np.where(root > 0, batch.residuals / root, 0)
            unweighted = np.linalg.norm(plain, axis=1) / np.sqrt(dof)
        self.solved[groups], self.x[groups], self.dof[groups] = batch.solved, batch.x, dof
        self.factor[groups], self.scale[groups] = batch.factor, scale
        self.deviation[groups] = unweighted if self.weighting.is_absolute else scale

    def _solve_alone(self, group: int) -> None:
        rows = self.rows[self.firsts[group] :][: self.sizes[group]]
        try:
            problem = Problem(self.curve, rows, self.weighting, self.parameters)
            minimum = problem.solve(self.loss)
            covariance = Covariance.at(problem, minimum, self.weighting.is_absolute)
        except SympropError as error:
            self.failed[group] = str(error)
            return
        doubts = " ".join(doubts_about(problem, minimum, covariance))
        if covariance.inseparable.any():
            few = len(rows) < len(self.parameters.names)
            self.failed[group] = f"Its {len(rows)} rows are too few. {doubts}" if few else doubts
            return
        if doubts:
            self.doubtful[group] = doubts
        self.solved[group], self.x[group], self.factor[group] = True, minimum.x, covariance.factor
        self.scale[group], self.deviation[group] = covariance.scale, covariance.deviation
        self.dof[group] = covariance.dof

    def _pooled(self, deviations: Array) -> float:
        telling = self.solved & (self.dof > 0) & np.isfinite(deviations)
        shares = self.dof[telling] / self.dof[telling].sum()
        return math.hypot(*(deviations[telling] * np.sqrt(shares))) if telling.any() else math.inf

    def collected(self, labels: Any, pooled: bool | None) -> GroupFits:
        import pandas

        if self.weighting.is_absolute and not self.loss:
            scale = np.ones(len(labels))
        else:
            borrows = self.dof < _OWN_SCALE_FROM if pooled is None else pooled
            scale = np.where(borrows, self._pooled(self.scale), self.scale)
        kept = self.solved & np.isfinite(scale)
        for group in np.flatnonzero(self.solved & ~kept).tolist():
            self.failed[group] = (
                f"Its {self.sizes[group]} rows leave no degrees of freedom, so its errors cannot "
                "be estimated. Add rows, state sigma, or pool it with larger groups."
            )
        factor, names = scale[kept, None, None] * self.factor[kept], labels.tolist()
        return GroupFits(
            pandas.DataFrame(self.x[kept], labels[kept], list(self.parameters.names)),
            public(factor @ factor.mT),
            self._pooled(self.deviation),
            float(self.dof[kept].sum()),
            {names[group]: why for group, why in sorted(self.failed.items())},
            {names[group]: why for group, why in sorted(self.doubtful.items()) if kept[group]},
        )

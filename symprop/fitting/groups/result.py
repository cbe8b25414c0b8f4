"""`GroupFits`: the parameters of every specimen."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from symprop.arrays import Array, Numbers
from symprop.core.formula import functions
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term, total
from symprop.errors import SympropError, printable
from symprop.fitted.summary import Summary, SummaryRow, by_output
from symprop.fitting.groups.rows import GroupRows
from symprop.fitting.inference.reporting import DEVIATION, DOF
from symprop.fitting.inference.skew import TOLERABLE, Skews, Valley
from symprop.fitting.solve.batch import Block
from symprop.inputs.distributions import skewed
from symprop.lazy import cached_property
from symprop.methods.adaptive import Adaptive
from symprop.methods.lopsided import Lopsided, ScaledLopsided
from symprop.results.estimate import Estimate
from symprop.results.figures import require_level
from symprop.results.result import Result
from symprop.results.uncertain import uncertain

# A larger skew moves an end of the 95% interval by a quarter of a standard error.
_LOPSIDED = 0.13


def skews_of_groups(
    rows: GroupRows, groups: Array, x: Array, factor: Array, scale: Array, is_shared: Array
) -> Skews:
    """`x`, `factor` and `scale` are of all groups, and the result is of these."""
    skews, misses, held = np.zeros(x.shape), np.zeros(len(x)), np.full(x.shape[1], np.nan)
    if rows.curve.is_linear or not groups.size:
        return Skews(skews[groups])
    # A shared parameter has one skew, to which a second turn suits the others.
    for _ in range(1 + is_shared.any()):
        for some in rows.blocks(groups):
            block = Block(rows.curve, *rows.padded(some))
            with suppress(SympropError), np.errstate(all="ignore"):  # as from a Function's domain
                arrays = x[some], *block.linearised(x[some]), factor[some], scale[some]
                valley = Valley(rows.curve.parameters, partial(map, block.residuals), *arrays)
                skews[some], misses[some] = valley.skews(held)
        held[is_shared] = np.median(skews[groups][:, is_shared], axis=0)
    return Skews(skews[groups], bool((misses > TOLERABLE).any()))


@dataclass(frozen=True, eq=False)
class GroupErrors:
    """The parameters' errors, as groups × parameters × independent variables."""

    # On variables of each group's own, and on those that all groups have in common.
    own: Array
    common: Array
    skews: Callable[[], Skews]  # They cost as much as the fit, and only `parameters` needs them.
    source: Source

    def terms(self, fits: GroupFits) -> dict[str, Term]:
        terms = {}
        skews, is_bent = self.skews()
        source = replace(self.source, is_bent=is_bent)
        draws = Draw(Population(source, (len(fits.values),))), Draw(Population(source))
        for place, name in enumerate(fits.values.columns):
            rows = 0 if name in fits.shared else slice(None)
            parts = [
                Noise(draw, member, ZERO, ONE) * Constant(factor[rows, place, member])
                for draw, factor in zip(draws, (self.own, self.common), strict=True)
                for member in range(factor.shape[2])
                if factor[rows, place, member].any()
            ]
            value = Constant(fits.values[name].to_numpy()[rows], name)
            error, skew, std = total(parts), skews[rows, place], fits.cov[rows, place, place] ** 0.5
            if skew.any():  # a tiny skew stands for none, which would divide by zero
                error = skewed(error, Constant(np.where(skew, skew, 1e-20) / np.where(std, std, 1)))
            terms[name] = value + error
            if (abs(skew) > _LOPSIDED).any():
                quantiles = partial(_quantiles, value.value, std, skew, source.dof)
                terms[name] = Lopsided(terms[name], quantiles, name)
        return terms

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the skews, and not the curve that they come from."""
        return {**vars(self), "skews": partial(Skews, *self.skews())}


def _quantiles(values: Array, stds: Array, skews: Array, dof: float, probability: float) -> Array:
    score = special.stdtrit(dof, probability)
    return np.asarray(
        values + stds * score * special.exprel(np.where(abs(skews) > _LOPSIDED, skews, 0) * score)
    )


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits:
    """What `fit_groups` found. Groups are sorted by label, and those that failed are left out.

    Attributes
    ----------
    values : DataFrame
        A row for each group, and a column for each parameter. A shared one repeats its value.
    cov : ndarray
        Groups × parameters × parameters, in the order of `values`. It serves as `y_cov` in
        `from_sklearn`.
    sigma : float or ndarray
        The residual standard deviation of all groups together. With several responses, one each.
    dof : float
        Its degrees of freedom.
    failed, doubtful : dict
        By label: why a group has no fit, and what is doubtful about one that has.
    shared : tuple of str
        The parameters that are common to all groups.

    Examples
    --------
    >>> from symprop import fit_groups
    >>> data = {"run": list("aaabbb"), "x": [1, 2, 3] * 2, "y": [2.1, 3.9, 6.1, 2.9, 6.1, 9.0]}
    >>> runs = fit_groups("y = k*x", data, {"k": 1}, by="run")
    >>> runs.values["k"].round(2).to_dict()
    {'a': 2.01, 'b': 3.01}
    >>> k = runs.parameters["k"]
    >>> print(k[1] - k[0])
    0.993(41)
    """

    values: Any
    cov: Array
    sigma: Numbers
    dof: float
    failed: dict[Hashable, str]
    doubtful: dict[Hashable, str]
    shared: tuple[str, ...] = ()
    # Or else each group's estimates, as its own fit gave them.
    _errors: GroupErrors | Sequence[list[Estimate]] = field(kw_only=True)
    _dofs: Array = field(kw_only=True)  # of each group's errors
    _notes: tuple[str, ...] = field(kw_only=True)
    _responses: tuple[str, ...] = field(kw_only=True)
    _equation: str = field(kw_only=True)

    @property
    def std(self) -> Any:
        """The standard errors, laid out like `values`."""
        import pandas

        errors = np.sqrt(self.cov.diagonal(axis1=1, axis2=2))
        return pandas.DataFrame(errors, self.values.index, self.values.columns)

    @cached_property
    def parameters(self) -> Result:
        """The parameters as estimates: a scalar if shared, and otherwise a row for each group.

        They keep their correlations, within groups and between them, in any model that uses them.
        """
        if isinstance(self._errors, GroupErrors):
            terms = self._errors.terms(self)
        else:
            columns = zip(self.values, zip(*self._errors, strict=True), strict=False)
            terms = {
                n: (own[0] if n in self.shared else uncertain([*own]))._term for n, own in columns
            }
        terms = {name: Apply(functions.IDENTITY, (term,), name) for name, term in terms.items()}
        return Result(terms, list(terms), Adaptive(), self.values.index)

    def summary(self, level: float = 0.95) -> Summary:
        """Return a table of all parameters, with their errors and intervals.

        Parameters
        ----------
        level : float, default 0.95
            The coverage probability of the intervals.

        Returns
        -------
        Summary
            The shared parameters come first. A group's own are named as in ``k[label]``.
        """
        require_level(level)
        values, stds, lopsided = self.values, self.std.to_numpy(), {}
        for name, estimate in self.parameters.items():
            if ScaledLopsided.within(estimate._term):
                lopsided[name] = np.reshape(estimate.interval(level), (2, -1)).T.tolist()
        reaches = -special.stdtrit(self._dofs, (1 - level) / 2)[:, None] * stds
        numbers = np.dstack([values, stds, values - reaches, values + reaches]).tolist()
        shared, own = list[SummaryRow](), list[SummaryRow]()
        for group, label in enumerate(values.index):
            for name, (value, std, *ends) in zip(values, numbers[group], strict=True):
                if name not in self.shared or not group:
                    ends = lopsided[name][group] if name in lopsided else ends
                    title = name if name in self.shared else f"{name}[{label}]"
                    (shared if name in self.shared else own).append(
                        SummaryRow(title, value, std, *ends)
                    )
        figures = {"groups": len(values), "groups that failed": len(self.failed), DOF: self.dof}
        figures |= by_output(self._responses, {DEVIATION: np.ravel(self.sigma)})
        notes = [
            f"{label!r} {what}: {why}"
            for what, listed in [("failed", self.failed), ("is doubtful", self.doubtful)]
            for label, why in list(listed.items())[:5]
        ]
        title = f"Least squares by group: {self._equation:.200}"
        return Summary(title, shared + own, figures, [*self._notes, *notes], level=level)

    def __repr__(self) -> str:
        lines = [
            f"{len(self.values):,} groups fitted, {len(self.failed):,} failed; pooled residual "
            f"standard deviation {', '.join(f'{own:.4g}' for own in np.ravel(self.sigma))}",
            *repr(self.values).splitlines(),
            *(f"{label!r} failed: {why}" for label, why in list(self.failed.items())[:5]),
        ]
        return "\n".join(map(printable, lines))

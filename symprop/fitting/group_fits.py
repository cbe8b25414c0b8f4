"""`GroupFits`: the parameters of every specimen."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from symprop.arrays import Array, Numbers
from symprop.core.formula import functions
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term, total
from symprop.errors import printable
from symprop.fitting.reporting import DEVIATION, DOF
from symprop.fitting.skew import Skews
from symprop.fitting.summary import Summary, SummaryRow, by_output
from symprop.inputs.distributions import skewed
from symprop.lazy import cached_property
from symprop.methods.linear import Linear
from symprop.results.figures import require_level
from symprop.results.result import Result


@dataclass(frozen=True, eq=False)
class GroupErrors:
    """The parameters' errors, as groups × parameters × independent variables."""

    # On variables of each group's own, and on those that all groups have in common.
    own: Array
    common: Array
    skews: Callable[[], Skews]  # They cost as much as the fit, and only `parameters` needs them.
    dofs: Array  # of each group's errors
    source: Source

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the skews, and not the curve that they come from."""
        return {**vars(self), "skews": partial(Skews, *self.skews())}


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
    _errors: GroupErrors = field(kw_only=True)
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
        errors, terms = self._errors, dict[str, Term]()
        skews, is_bent = errors.skews()
        source = replace(errors.source, is_bent=is_bent)
        draws = Draw(Population(source, (len(self.values),))), Draw(Population(source))
        for place, name in enumerate(self.values.columns):
            rows = 0 if name in self.shared else slice(None)
            parts = [
                Noise(draw, member, ZERO, ONE) * Constant(factor[rows, place, member])
                for draw, factor in zip(draws, (errors.own, errors.common), strict=True)
                for member in range(factor.shape[2])
                if factor[rows, place, member].any()
            ]
            value = Constant(self.values[name].to_numpy()[rows], name)
            error, skew, std = total(parts), skews[rows, place], self.cov[rows, place, place] ** 0.5
            if skew.any():  # a tiny skew stands for none, which would divide by zero
                error = skewed(error, Constant(np.where(skew, skew, 1e-20) / np.where(std, std, 1)))
            terms[name] = Apply(functions.IDENTITY, (value + error,), name)
        return Result(terms, list(terms), Linear(), self.values.index)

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
        values, stds, dofs = self.values, self.std, self._errors.dofs
        shared, own = list(self.shared), [name for name in values if name not in self.shared]
        rows = SummaryRow.with_intervals(
            [*shared, *(f"{name}[{label}]" for label in values.index for name in own)],
            np.append(values[shared][:1], values[own]),
            np.append(stds[shared][:1], stds[own]),
            np.append(dofs[:1].repeat(len(shared)), dofs.repeat(len(own))),
            level,
        )
        figures = {"groups": len(values), "groups that failed": len(self.failed), DOF: self.dof}
        figures |= by_output(self._errors.source.subjects, {DEVIATION: np.ravel(self.sigma)})
        notes = [
            f"{label!r} {what}: {why}"
            for what, listed in [("failed", self.failed), ("is doubtful", self.doubtful)]
            for label, why in list(listed.items())[:5]
        ]
        title = f"Least squares by group: {self._equation:.200}"
        return Summary(title, rows, figures, notes, level=level)

    def __repr__(self) -> str:
        lines = [
            f"{len(self.values):,} groups fitted, {len(self.failed):,} failed; pooled residual "
            f"standard deviation {', '.join(f'{own:.4g}' for own in np.ravel(self.sigma))}",
            *repr(self.values).splitlines(),
            *(f"{label!r} failed: {why}" for label, why in list(self.failed.items())[:5]),
        ]
        return "\n".join(map(printable, lines))

"""Groups of correlated inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, index_of, is_from, require_same_index
from symprop.core.source import EPISTEMIC, Source, new_identity
from symprop.errors import SympropError, listing
from symprop.inputs.base import Input
from symprop.inputs.distributions import Normal
from symprop.inputs.readings import Readings

# Rounding that a matrix computed in float64 may carry.
_TOLERANCE = 1e-10


class Correlated:
    """Inputs whose errors are correlated. They form one source, with one kind and dof.

    Pass the group to a model without a keyword: it names its own inputs.

    Parameters
    ----------
    members : dict of str to distribution
        The inputs, with numbers or arrays as their parameters. They must share their `kind`,
        `dof` and `per_row`.
    corr : array_like, pandas.DataFrame or float
        The correlation matrix in the members' order, a frame labelled with their names, or one
        number for a pair. It may be singular.
    name : str, optional
        The group's label in budgets. By default it lists the members.

    Examples
    --------
    >>> from symprop import Correlated, Model, Normal
    >>> pair = Correlated({"a": Normal(5, 0.1), "b": Normal(3, 0.1)}, 0.98)
    >>> Model("d = a - b", pair).propagate()["d"]
    d = 2.000(20)
    """

    def __init__(self, members: Mapping[str, Input], corr: Any, name: str | None = None) -> None:
        if not isinstance(name, str | None):
            raise SympropError(f"A correlated group's name must be text, but got {name!r:.60}.")
        self.members = _named(members)
        names = tuple(self.members)
        for member_name, member in self.members.items():
            if not isinstance(member, Input) or member.names:
                raise SympropError(
                    f"Correlated member {member_name!r} is {member!r:.60}. It must be a "
                    "distribution of numbers or arrays, such as Normal(1.0, 0.1)."
                )
            member.check(member_name)
            if isinstance(member, Readings) and np.isnan(member.values).any():
                raise SympropError(f"Correlated member {member_name!r} has gaps. Fill its rows.")
        for setting in ("kind", "dof", "per_row"):
            values = {key: getattr(member, setting) for key, member in self.members.items()}
            if len(set(values.values())) > 1:
                raise SympropError(
                    f"Correlated members must share one {setting}, but have {values}. "
                    f"Give each the same {setting}."
                )
        self.corr = _correlation_matrix(corr, names)
        statements = tuple(member.statement for member in self.members.values())
        first = self.members[names[0]]
        self.source = Source(
            new_identity(),
            subjects=names,
            kind=first.kind,
            dof=float(first.dof),
            title=name,
            laws=tuple(member.law for member in self.members.values()),
            members=names,
            statements=statements if any(statements) else (),
            factor=correlation_factor(self.corr, names),
        )

    @classmethod
    def from_cov(
        cls,
        values: Mapping[str, Any],
        cov: Any,
        name: str | None = None,
        *,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        per_row: bool | None = None,
    ) -> Correlated:
        """Normal inputs with these values and this covariance matrix.

        Parameters
        ----------
        values : dict of str to float
            The value of each input.
        cov : array_like or pandas.DataFrame
            Their covariance matrix, in that order or labelled with their names.
        name : str, optional
            The group's label in budgets.
        kind, dof, per_row
            As for `Normal`, and the same for every member.

        Examples
        --------
        >>> from symprop import Correlated, Model
        >>> pair = Correlated.from_cov({"a": 1, "b": 2}, [[1, 2], [2, 4]])
        >>> Model("y = a + b", pair).propagate()["y"]
        y = 3.0(30)
        """
        names = tuple(_named(values))
        matrix = _square_matrix(cov, names, "covariance")
        variances = matrix.diagonal()
        for member, variance, row in zip(names, variances, matrix, strict=True):
            if variance < 0 or (variance == 0 and row.any()):
                raise SympropError(
                    f"The variance of {member!r} is {variance:g}. It must be positive, or zero "
                    "along with its covariances. Correct the covariance matrix."
                )
        stds = np.sqrt(variances)
        scales = np.where(stds > 0, stds, 1)
        corr = matrix / scales[:, None] / scales
        np.fill_diagonal(corr, 1)
        members = {
            member: Normal(values[member], std, kind=kind, dof=dof, per_row=per_row)
            for member, std in zip(names, stds, strict=True)
        }
        return cls(members, corr, name)

    @classmethod
    def from_readings(
        cls, readings: Mapping[str, Any], name: str | None = None, *, kind: str = EPISTEMIC
    ) -> Correlated:
        """The means of readings taken together, correlated as the readings are (GUM 5.2.3).

        Parameters
        ----------
        readings : dict of str to array_like, or pandas.DataFrame
            The readings of each quantity, one for every occasion.
        name : str, optional
            The group's label in budgets.
        kind : {"epistemic", "aleatoric"}, default "epistemic"
            As for `Normal`.

        Examples
        --------
        >>> from symprop import Correlated, Model
        >>> together = Correlated.from_readings({"a": [1, 2, 3], "b": [1, 3, 5]})
        >>> Model("d = b - a", together).propagate()["d"]
        d = 1.00(58)
        """
        members = {key: Readings(values, kind=kind) for key, values in _named(readings).items()}
        for key, member in members.items():
            member.check(key)
            if member.values.ndim != 1 or member.names:
                raise SympropError(f"The readings of {key!r} must be one flat list of numbers.")
        counts = {key: member.values.size for key, member in members.items()}
        if len(set(counts.values())) > 1:
            raise SympropError(
                f"Simultaneous readings need equal counts, but have {counts}. "
                "Give one reading of each quantity for every occasion."
            )
        for pair in combinations(members, 2):
            first, second = (index_of(readings[key]) for key in pair)
            require_same_index(first, second, f"{pair[1]!r} and of {pair[0]!r}")
        deviations = [member.values - member.values.mean() for member in members.values()]
        directions = np.array([row / (math.hypot(*row) or 1) for row in deviations])
        corr = directions @ directions.T
        np.fill_diagonal(corr, 1)
        return cls(members, corr, name)

    def __repr__(self) -> str:
        return f"Correlated({self.members!r}, corr={self.corr.round(6).tolist()})"


def correlation_factor(corr: Array, names: Sequence[str]) -> Array:
    """F with F·Fᵀ = corr. Unlike Cholesky's, it exists for a singular matrix too."""
    eigenvalues, eigenvectors = np.linalg.eigh(corr)
    if eigenvalues[0] < -_TOLERANCE * len(corr):
        involved = [
            name
            for name, weight in zip(names, eigenvectors[:, 0], strict=True)
            if abs(weight) > 1e-3
        ]
        raise SympropError(
            f"The correlations among {listing(involved)} cannot all hold: the matrix has the "
            f"negative eigenvalue {eigenvalues[0]:.3g}. Check their signs, and give more digits "
            "if they were rounded."
        )
    kept = eigenvalues > np.finfo(float).eps * len(corr) * eigenvalues[-1]
    factor = eigenvectors[:, kept] * np.sqrt(eigenvalues[kept])
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    # Fully correlated members get the very same row, so that their difference is exact.
    twin = np.argmax(abs(corr) >= 1, axis=1)
    return np.asarray(factor[twin] * np.sign(corr[np.arange(len(corr)), twin])[:, None])


def _named(members: Any) -> dict[str, Any]:
    named = dict(members.items()) if hasattr(members, "items") else {}
    if not named or not all(isinstance(name, str) for name in named):
        raise SympropError(f"Correlated needs a dict with names as keys, but got {members!r:.60}.")
    return named


def _square_matrix(matrix: Any, names: tuple[str, ...], what: str) -> Array:
    array = as_floats(matrix, f"The {what} of {listing(names)}")
    if array.shape != (len(names), len(names)) or not np.isfinite(array).all():
        raise SympropError(
            f"The {what} of {listing(names)} must be a {len(names)} by {len(names)} matrix of "
            f"finite numbers, but got {array.tolist()!r:.80}."
        )
    if not (is_from(matrix, "pandas", "DataFrame") or is_from(matrix, "polars", "DataFrame")):
        return array
    columns = _order_of(list(matrix.columns), names, what)
    rows = _order_of(list(getattr(matrix, "index", ())), names, what)
    # Where only one side has labels, the other is in the same order.
    return array[np.ix_(rows or columns, columns or rows)] if rows or columns else array


def _order_of(labels: list[Any], names: tuple[str, ...], what: str) -> list[int]:
    """Where each name stands among a frame's labels. Empty if they hold none of the names."""
    if set(labels).isdisjoint(names):
        return []
    if set(labels) != set(names):
        raise SympropError(
            f"The {what} of {listing(names)} is labelled {listing(labels)}. Label it with the "
            "members' names, or pass .to_numpy() to read it by position."
        )
    return [labels.index(name) for name in names]


def _correlation_matrix(corr: Any, names: tuple[str, ...]) -> Array:
    if len(names) == 2 and (np.isscalar(corr) or getattr(corr, "ndim", None) == 0):
        corr = [[1, corr], [corr, 1]]
    matrix = _square_matrix(corr, names, "correlation")
    faults = {
        "must be 1. For a covariance matrix, use Correlated.from_cov": np.diag(
            abs(matrix.diagonal() - 1) > _TOLERANCE
        ),
        "must lie between -1 and 1": abs(matrix) > 1 + _TOLERANCE,
        "differs from its mirror image. Make the matrix symmetric": abs(matrix - matrix.T)
        > _TOLERANCE,
    }
    for fault, places in faults.items():
        for row, column in np.argwhere(places):
            raise SympropError(
                f"The correlation of {names[row]!r} with {names[column]!r} is "
                f"{matrix[row, column]:g}, and {fault}."
            )
    matrix = ((matrix + matrix.T) / 2).clip(-1, 1)
    np.fill_diagonal(matrix, 1)
    return np.asarray(matrix)

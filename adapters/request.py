"""The arguments of `from_sklearn`, checked and in one form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np

from symprop.adapters import tables
from symprop.adapters.errors.label_errors import read_label_covariance
from symprop.adapters.pipelines.layout import Sample
from symprop.arrays import Array, index_of, is_from
from symprop.core.source import new_identity
from symprop.errors import SympropError, listing, require_choice
from symprop.fitting.problem.dependence import Level, nested
from symprop.nodes.data import Data
from symprop.nodes.labels import Labels


@dataclass(frozen=True, eq=False)
class Request:
    estimator: Any
    X: Any
    # Rows × outputs, on the user's scale.
    Y: Array
    features: tuple[str, ...]
    outputs: tuple[str, ...]
    has_default_features: bool
    call: str
    name: str | None = None
    weights: Array | None = None
    variance: str | None = None
    y_cov: Array | None = None
    # X and Y as above.
    holdout: tuple[Any, Array] | None = None
    cv: Any = None
    # False says that equal rows are separate specimens.
    labels: Labels | bool | None = None
    joint: bool = True
    scatter: str | None = None
    # What symprop has decided in the user's place.
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.scatter is not None:
            require_choice("scatter", self.scatter, ("varying", "constant"))
        if not isinstance(self.joint, bool | np.bool_):
            raise SympropError(f"joint={self.joint!r:.60} must be True or False.")
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise SympropError(f"name={self.name!r:.60} must be text, such as 'kinetics'.")
        if self.holdout is not None and self.cv is not None:
            raise SympropError("from_sklearn got both holdout and cv. Give one of them.")

    @property
    def groups(self) -> Array | None:
        """Each row's specimen, as a number from 0."""
        return self.labels.specimens if isinstance(self.labels, Labels) else None

    @property
    def levels(self) -> tuple[Level, ...]:
        """The same, with any levels that nest."""
        if not isinstance(self.labels, Labels):
            return ()
        specimens = self.labels.specimens + len(self.Y)
        return tuple(
            replace(one, codes=np.where(one.codes < 0, specimens, one.codes))
            for one in nested(self.labels)
        )

    @property
    def is_held_out(self) -> bool:
        return self.holdout is not None or self.cv is not None

    @property
    def is_pretrained(self) -> bool:
        """Whether the training rows are not at hand, so that `X` and `Y` are the holdout's."""
        return getattr(self.estimator, "symprop_is_pretrained", False)

    @property
    def y(self) -> Array:
        """As scikit-learn takes it."""
        return self.Y[:, 0] if len(self.outputs) == 1 else self.Y

    @classmethod
    def of(cls, estimator: Any, X: Any, y: Any, outputs: Any, features: Any) -> Request:
        X = tables.as_table(X, "X")
        if not isinstance(estimator, Mapping):
            require_training_columns(estimator, X)
        Y = tables.as_targets(y, X, "y")
        count, columns = Y.shape[1], tables.column_names(X)
        numbered = [f"x{place}" for place in range(X.shape[1])]
        named = tables.choose_names(features, columns or numbered, "features", "X")
        default = ["y"] if count == 1 else [f"y{place}" for place in range(count)]
        outputs = tables.choose_names(outputs, tables.column_names(y) or default, "outputs", "y")
        _require_same_meaning(named, columns, "features", "X")
        _require_same_meaning(outputs, tables.column_names(y), "outputs", "y")
        if both := [output for output in outputs if output in named]:
            raise SympropError(
                f"{listing(both)} is both a feature and an output. Drop it from X, or give other "
                "names in features= or outputs=."
            )
        is_unnamed = features is None and columns is None
        return cls(estimator, X, Y, named, outputs, is_unnamed, new_identity())

    def with_rows(self, y: Any, weights: Any, y_cov: Any, groups: Any, holdout: Any) -> Request:
        """Return it with the arguments that hold something for each row."""
        if weights is not None and holdout is not None:
            raise SympropError(
                "sample_weight does not apply with holdout, since the errors come from the "
                "held-out rows alone. Leave it out, or use cv."
            )
        for what, values in (("sample_weight", weights), ("y_cov", y_cov), ("groups", groups)):
            tables.require_same_order(values, self.X, what)
        _require_outputs_in_order(y_cov, self.outputs)
        rows, count = self.Y.shape
        return replace(
            self,
            weights=tables.read_weights(weights, rows),
            y_cov=read_label_covariance(y_cov, rows, count),
            labels=_read_groups(groups, self.X, self.features),
            holdout=None if holdout is None else _read_holdout(holdout, self.X, y, count),
        )


def require_training_columns(estimator: Any, X: Any) -> None:
    names = getattr(estimator, "feature_names_in_", None)
    count = getattr(estimator, "n_features_in_", None)
    if is_from(estimator, "lightgbm", "Booster"):
        names, count = estimator.feature_name(), estimator.num_feature()
    if names is not None and type(estimator).__module__.startswith("lightgbm"):
        # LightGBM writes spaces as underscores, and numbers the columns of an array.
        own = {name.replace(" ", "_"): name for name in tables.column_names(X) or ()}
        names = None if names[0] == "Column_0" else [own.get(name, name) for name in names]
    tables.require_columns(X, None if names is None else list(map(str, names)), count, "X")


def _require_same_meaning(
    names: tuple[str, ...], columns: tuple[str, ...] | None, argument: str, of: str
) -> None:
    """Names go by position, so a frame's own names in another order would swap its columns."""
    if columns and names != columns and sorted(names) == sorted(columns):
        raise SympropError(
            f"{argument}={list(names)!r:.200} has the names of {of}'s columns in another order, "
            f"and would swap them. Leave {argument} out, or give {listing(columns)} in that order."
        )


def _require_outputs_in_order(y_cov: Any, outputs: tuple[str, ...]) -> None:
    # A series of variances, as from Y.var(), has the names in its index.
    index = index_of(y_cov)
    for names in (tables.column_names(y_cov) or (), () if index is None else tuple(index)):
        if names != outputs and len(names) == len(outputs) and {*names} == {*outputs}:
            raise SympropError(
                f"y_cov has {listing(names)}, and the outputs are in the order {listing(outputs)}. "
                "Give it in that order."
            )


def _read_holdout(holdout: Any, X: Any, y: Any, count: int) -> tuple[Any, Array]:
    if not isinstance(holdout, tuple | list) or len(holdout) != 2:
        raise SympropError(
            f"holdout must be a pair (X, y) of rows that the estimator never saw, but is "
            f"{holdout!r:.60}."
        )
    held = tables.as_table(holdout[0], "The holdout's X")
    tables.require_columns(held, tables.column_names(X), X.shape[1], "The holdout's X")
    Y = tables.as_targets(holdout[1], held, "The holdout's y")
    names, own = tables.column_names(y), tables.column_names(holdout[1])
    if Y.shape[1] != count or (count > 1 and names and own and names != own):
        raise SympropError(
            f"The holdout's y has the columns {own or Y.shape[1]}, and y has {names or count}. "
            "Give the same outputs, in the same order."
        )
    return held, Y


def _read_groups(groups: Any, X: Any, features: tuple[str, ...]) -> Labels | bool | None:
    if groups is None or groups is False:
        return groups
    names, columns = (*features, *(tables.column_names(X) or ())), Sample.of(X).matrix.T
    data = Data(dict(zip(names, cycle(columns))), copy=False)
    return Labels.read(groups, "groups", data, X.shape[:1])

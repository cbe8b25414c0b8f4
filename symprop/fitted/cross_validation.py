"""`Fit.cross_validate`: the call that made a fit, repeated without each fold of its specimens."""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.arrays import Array, has_text
from symprop.errors import SympropError, collected_warnings
from symprop.fitted.model import FittedNode
from symprop.inputs.base import Input
from symprop.nodes.data import Data
from symprop.nodes.labels import Labels
from symprop.results.coverage import Coverage, Trials, pooled
from symprop.results.uncertain import uncertain

if TYPE_CHECKING:
    from symprop.fitted.fit import Fit


class Refit(ABC):
    """How to make a fit again on some of its rows. Files and pickles leave it out."""

    # The table whose columns `groups` may name, and how many rows it has.
    data: Any
    rows: int
    # The fit's own `groups`, in any form that `Labels.read` takes, or None.
    groups: Any

    @abstractmethod
    def on(self, rows: Array) -> Fit:
        """Return the fit to these rows alone."""

    @abstractmethod
    def trials(self, fitted: Fit, rows: Array) -> dict[str, Trials]:
        """Return how each output's intervals fare on these rows, as new specimens."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # it holds the user's code, which may not pickle

    def __deepcopy__(self, memo: Any) -> Refit:
        return self


def rows_of(value: Any, rows: Array, count: int) -> Any:
    """Return these rows of whatever has `count` of them, and anything else as it is."""
    if isinstance(value, Mapping):
        return {key: rows_of(item, rows, count) for key, item in value.items()}
    if isinstance(value, list | tuple | range) and len(value) == count:
        return np.array(value, dtype=object if has_text(np.asarray(value)) else None)[rows]
    if isinstance(value, Input):
        estimate = uncertain(value)
        return estimate[rows] if estimate.shape else value
    if getattr(value, "shape", ())[:1] != (count,):
        return value
    if hasattr(value, "tocsr"):
        return value.tocsr()[rows]
    return getattr(value, "iloc", value)[rows]


def cross_validate(fit: Fit, refit: Refit, folds: Any, groups: Any) -> Coverage:
    specimens = _specimens(refit, groups)
    count = int(specimens.max()) + 1
    if not isinstance(folds, numbers.Integral) or not 2 <= int(folds) <= count:
        raise SympropError(
            f"folds={folds!r:.60} must be a whole number from 2 to {count}, its specimens."
        )
    # Shuffled, since tables are often sorted; by a fixed seed, so that runs repeat.
    fold_of = np.random.default_rng(0).permutation(count)[specimens] % int(folds)
    originals = {now: name for name, now in fit._renamings.items()}
    settings = {
        originals.get(name, name): node.setting.renamed(originals)
        for name, node in fit._nodes.items()
        if isinstance(node, FittedNode)
    }
    found: dict[str, list[Trials]] = {}
    for fold in range(int(folds)):
        try:
            with collected_warnings():  # the fit itself has given its warnings
                again = refit.on(np.flatnonzero(fold_of != fold))
                nodes = {
                    name: replace(node, setting=settings.get(name, node.setting))
                    for name, node in again._nodes.items()
                    if isinstance(node, FittedNode)
                }
                again = again._with_nodes({**again._nodes, **nodes})
                for name, own in refit.trials(again, np.flatnonzero(fold_of == fold)).items():
                    found.setdefault(fit._renamings.get(name, name), []).append(own)
        except SympropError as error:
            raise SympropError(
                f"cross_validate failed without fold {fold + 1} of {folds}: {error}"
            ) from error
    sizes = np.bincount(specimens)
    return pooled(found, float(sizes.sum() ** 2 / sizes.dot(sizes)) if sizes.max() > 1 else None)


def _specimens(refit: Refit, wider: Any) -> Array:
    """Each row's number, which is equal within the fit's own specimens and within `wider`."""
    own, given = (
        np.arange(refit.rows)
        if labels is None or labels is False
        else Labels.read(labels, "groups", Data(refit.data, copy=False), (refit.rows,)).specimens
        for labels in (refit.groups, wider)
    )
    if wider is None:
        return own
    if len(np.unique([own, given], axis=1).T) > own.max() + 1:
        raise SympropError(
            "These groups split a specimen of the fit, whose rows would then predict each other. "
            "Give groups of whole specimens, or leave groups out."
        )
    return given

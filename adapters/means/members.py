"""What `from_predictor` takes: a function, a network, or an ensemble of those."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas

from symprop.adapters.means.functions import as_table
from symprop.adapters.means.torch_modules import TorchModule, untensored
from symprop.arrays import Array, is_from
from symprop.errors import SympropError


class Opinions(NamedTuple):
    # Members × rows × outputs.
    means: Array
    # Rows × outputs: the mean of the variances that they state, with 0 for one that states none.
    variance: Array


class Members:
    """One or more predictors as an estimator, whose prediction is their mean."""

    def __init__(self, members: Sequence[Any], columns: Sequence[str] | None, outputs: int) -> None:
        self.symprop_title = "function" if len(members) == 1 else f"ensemble of {len(members)}"
        self.calls = [_as_call(member, columns, outputs) for member in members]

    def opinions(self, X: Any) -> Opinions:
        means, variance = [], 0.0
        for call in self.calls:
            found = call(np.array(X, dtype=float))
            is_pair = isinstance(found, tuple) and len(found) == 2 and np.ndim(untensored(found[0]))
            means.append(as_table(untensored(found[0] if is_pair else found)))
            if is_pair:
                std = np.asarray(untensored(found[1]), dtype=float)
                if std.size not in (1, means[-1].size) or not (std >= 0).all():
                    raise SympropError(
                        "A predictor that returns a pair must return (mean, std), with a standard "
                        "deviation for each mean that is not negative. Convert a log variance."
                    )
                variance += std.reshape(means[-1].shape if std.size > 1 else ()) ** 2
        if len({mean.shape for mean in means}) > 1:
            raise SympropError("The members of the ensemble must all predict the same outputs.")
        return Opinions(np.array(means), np.broadcast_to(variance, means[0].shape) / len(means))

    def predict(self, X: Any) -> Array:
        return np.asarray(self.opinions(X).means.mean(axis=0))


def _as_call(member: Any, columns: Sequence[str] | None, outputs: int) -> Callable[[Array], Any]:
    if is_from(member, "torch.nn", "Module"):
        return TorchModule(member, 0, outputs).raw_output
    if callable(member) and not isinstance(member, type):
        return member  # type: ignore[no-any-return]
    if hasattr(member, "predict") and not isinstance(member, type):
        return partial(_predict, copy.deepcopy(member), columns)
    raise SympropError(
        f"A member of an ensemble must be a function, a torch.nn.Module or a fitted estimator, "
        f"but one is {member!r:.60}."
    )


def _predict(estimator: Any, columns: Sequence[str] | None, rows: Array) -> Any:
    has_names = columns and hasattr(estimator, "feature_names_in_")
    return estimator.predict(pandas.DataFrame(rows, columns=columns) if has_names else rows)

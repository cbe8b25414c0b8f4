"""The result of propagating a Dask frame."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import pandas
from dask.dataframe.utils import make_meta

from symprop.arrays import is_from
from symprop.distributed.estimate import IN_MEMORY, LazyEstimate
from symprop.distributed.job import Job, Partitions
from symprop.distributed.sums import Ledger
from symprop.distributed.tallies import Summand
from symprop.errors import SympropError, collected_warnings, reissue, suggestion
from symprop.fitted.model import models_in
from symprop.results.frames import frame_of
from symprop.results.result import Result

if TYPE_CHECKING:
    from symprop.model import Model

_GROUPS = "symprop groups"


def propagate_lazily(
    model: Model,
    frame: Any,
    *,
    outputs: Sequence[str],
    groups: Any,
    **settings: Any,
) -> Result:
    """Reads no rows. Whatever the columns' names and types can show to be wrong fails here."""
    if settings["method"] == "quadratic":
        raise SympropError(
            "A Dask frame has only method='linear', 'auto' and 'montecarlo'. Try second order on "
            "a sample: frame.sample(frac=0.001).compute()."
        )
    for name, node in model._nodes.items():
        if any(node.shapes()):
            raise SympropError(
                f"{name!r} holds an array of the shape {max(node.shapes())}, which cannot be "
                "paired with the rows of a Dask frame. Make it a column of the frame."
            )
    if is_from(groups, "dask.dataframe", "Series"):
        frame, groups = frame.assign(**{_GROUPS: groups}), _GROUPS
    names = (
        [groups] if isinstance(groups, str) else [] if groups is None or groups is False else groups
    )
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise SympropError(
            f"For a Dask frame, groups={groups!r:.60} must name a column, or be False."
        )
    if absent := [name for name in names if name not in frame.columns]:
        raise SympropError(
            f"groups={absent[0]!r} is no column of the data. {suggestion(absent[0], frame.columns)}"
        )
    scatters = [fitted.scatter for fitted in models_in(model._nodes.values())]
    labels = {name for scatter in scatters for group in scatter.groups for name in group.columns}
    times = [scatter.drift.column for scatter in scatters if scatter.drift]
    if groups is None and (found := [name for name in frame.columns if name in labels]):
        raise SympropError(
            f"The model was fitted with groups={found[0]!r}, which is a column of this Dask frame "
            f"too. Pass groups={found[0]!r}, or groups=False if each row is a group of its own."
        )
    job = Job(model, groups=groups, **settings)
    with collected_warnings() as found:
        template = job.bind(make_meta(frame), outputs)
    # The partitions will repeat these warnings, but a scalar never reads the partitions.
    if not all(template._terms[name].shape for name in outputs):
        reissue(found)
    used = [name for name in frame.columns if name in (*model.inputs, *times, *names)]
    return LazyResult(Partitions.of(frame[used] if used else frame, job, template), groups)


class LazyResult(Result):
    """What `Model.propagate` gives for a Dask frame. No row is read until a figure is computed.

    A node that varies by row is a `LazyEstimate`, and any other an ordinary `Estimate`. Tables and
    probabilities are Dask collections, partitioned and indexed as the data is.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> from symprop import Model, Normal
    >>> frame = dd.from_dict({"x": [1.0, 2.0, 3.0]}, npartitions=2)
    >>> result = Model("y = gain*x", gain=Normal(2, 0.1)).propagate(frame)
    >>> result.probability("y > 4").compute().round(2).tolist()
    [0.0, 0.5, 1.0]
    >>> result["y"].mean()
    mean(y) = 4.00(20)
    """

    def __init__(self, partitions: Partitions, groups: Any) -> None:
        template = partitions.template
        self.outputs, self._terms = template.outputs, template._terms
        self._units, self._model = template._units, template._model
        self._partitions, self._ledger = partitions, Ledger(partitions, groups)

    def __getitem__(self, name: str) -> Any:
        if name in self._terms and self._terms[name].shape:
            return LazyEstimate(name, Summand(name, None), self._partitions, self._ledger)
        found = self._partitions.template[name]
        if found.shape:
            raise SympropError(
                f"{name!r} is complex, and a Dask frame holds real columns. Use its parts, "
                f"'{name}.real' and '{name}.imag'."
            )
        return found

    def to_frame(
        self, names: Sequence[str] | str | None = None, *, level: float | None = None
    ) -> Any:
        """Return the table of `Result.to_frame` as a Dask frame.

        Parameters
        ----------
        names : str or sequence of str, optional
            The nodes to show. By default, the outputs.
        level : float, optional
            A coverage probability, to add each node's interval and median.
        """
        chosen = self._chosen(names)
        return self._partitions.mapped(partial(_table, chosen, level), chosen)

    def probability(self, condition: str) -> Any:
        """Return each row's probability that a condition holds, as a Dask series.

        Parameters
        ----------
        condition : str
            As in `Result.probability`.
        """
        return self._partitions.mapped(partial(_series, "probability", [condition]), ())

    def draws(self, samples: int, names: Sequence[str] | str | None = None) -> dict[str, Any]:
        """Return draws of nodes that are the same in all rows. Lazy rows are refused.

        Parameters
        ----------
        samples, names
            As in `Result.draws`.
        """
        for name in self._chosen(names):
            if isinstance(self[name], LazyEstimate):
                raise SympropError(
                    f"{name!r} is lazy, and draws needs its rows at once. {IN_MEMORY}"
                )
        return self._partitions.template.draws(samples, self._chosen(names))

    def corr(self, a: Any, b: Any) -> Any:
        """Return the correlation of two nodes in each row, as a Dask series.

        Parameters
        ----------
        a, b : str or LazyEstimate
            Nodes of this result.
        """
        return self._between("corr", a, b)

    def cov(self, a: Any, b: Any) -> Any:
        """Return the covariance of two nodes in each row, as a Dask series.

        Parameters
        ----------
        a, b : str or LazyEstimate
            Nodes of this result.
        """
        return self._between("cov", a, b)

    def _between(self, figure: str, *pair: Any) -> Any:
        estimates = [self[one] if isinstance(one, str) else one for one in pair]
        if not any(isinstance(one, LazyEstimate) for one in estimates):
            return getattr(self._partitions.template, figure)(*estimates)
        names = [self._node_of(one) for one in pair]
        return self._partitions.mapped(partial(_series, figure, names), ())

    def _node_of(self, one: Any) -> str:
        if isinstance(one, str):
            return one
        is_own = isinstance(one, LazyEstimate) and one._ledger is self._ledger
        if is_own and not (one._columns or one._unit):
            return str(one.name)
        raise SympropError(
            f"{one!r:.60} cannot be paired with lazy rows. Name two nodes of this result."
        )

    def _as_nodes(self) -> NoReturn:
        raise SympropError(
            "A lazy result cannot be part of a model. Compose the models first, and propagate "
            f"once. {IN_MEMORY}"
        )

    def __getstate__(self) -> Any:
        return [], vars(self)


def _table(names: Sequence[str], level: float | None, result: Result, rows: Any) -> Any:
    frame = frame_of((result[name] for name in names), result._index, level, is_partition=True)
    return frame.set_axis(rows.index)


def _series(figure: str, arguments: Sequence[str], result: Result, rows: Any) -> Any:
    return pandas.Series(getattr(result, figure)(*arguments), index=rows.index, name=figure)

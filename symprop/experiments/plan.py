"""From an estimate and a table of candidates to the table of those worth measuring."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas

from symprop.arrays import Array, is_from
from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldError, error_terms, sources_of
from symprop.core.rewriting import select_rows
from symprop.core.source import ALEATORIC
from symprop.core.terms import RowPicker, Term
from symprop.errors import DomainWarning, SympropError, collected_warnings, warn
from symprop.experiments.greedy import choose
from symprop.experiments.linearised import linearise
from symprop.experiments.measurements import measurements
from symprop.joint.field import SummedField
from symprop.joint.same_rows import with_separate_fits
from symprop.methods.base import TOTAL, Propagation, root_mean_square
from symprop.methods.linear import FirstOrder
from symprop.model import Model
from symprop.nodes.data import Data
from symprop.units.unit import split_quantity

# A quantity with more rows is judged on a random sample of so many.
MOST_ROWS = 2000


def next_experiments(
    name: str, propagation: Propagation, models: Iterable[Model], candidates: Any, n: int
) -> pandas.DataFrame:
    """Return what `Estimate.next_experiments` does. `models` hold the fits behind the estimate."""
    data, table = _read(candidates)
    if not (isinstance(n, numbers.Integral) and 1 <= n <= len(table)):
        raise SympropError(
            f"n={n!r:.60} must be a whole number from 1 to {len(table):,}, the number of "
            "candidates. To allow replicates, repeat a candidate's row."
        )
    std = np.asarray(propagation.std(TOTAL))
    if not (now := root_mean_square(std)) < np.inf:
        raise SympropError(
            f"{name!r} has no known uncertainty to narrow. See its .valid and its .budget()."
        )
    target, std = _sample(propagation.term, std)
    outputs = _outputs(name, propagation, models, data)
    with collected_warnings():  # the estimate has had its own, and candidates may be unusual
        # Models of the same rows have joint errors, but each refit learns from its own labels.
        apart = with_separate_fits(target)
        targets, measured, noise = linearise(apart, outputs, len(table), propagation.engine)
        values = evaluate(outputs, propagation.engine, (len(table),))
        first_order = _first_order_std(target, propagation.engine)
        if apart is not target:
            targets = _rescaled(targets, first_order, _first_order_std(apart, propagation.engine))

    is_usable = np.isfinite(values).all(axis=0)
    is_usable &= np.isfinite(measured).all(axis=(1, 2)) & np.isfinite(noise).all(axis=(1, 2))
    _require_usable_rows(name, is_usable, table.index, n)
    # Each row loses the share of its variance that first order predicts, whatever its method.
    with np.errstate(all="ignore"):
        weights = std / root_mean_square(std) / first_order / np.sqrt(std.size)
        targets = np.where(np.isfinite(weights)[:, None], targets * weights[:, None], 0.0)
    if not targets.any():
        raise SympropError(
            f"To first order {name!r} does not move with its fitted models, so no experiment can "
            "be told from another. Ask this of a smooth quantity that it is computed from."
        )
    rows, shares = zip(*choose(targets, measured, noise, is_usable, n), strict=True)
    std_after = now * np.sqrt(np.maximum(1 - np.cumsum(shares), 0))
    return table.iloc[list(rows)].assign(std_after=std_after)


def _first_order_std(term: Term, engine: str) -> Array:
    return FirstOrder(term, engine).std(TOTAL).ravel()


def _rescaled(targets: Array, joint_std: Array, separate_std: Array) -> Array:
    """Give each row's loadings the variance that the fits' errors have jointly."""
    with np.errstate(all="ignore"):
        own = np.sum((targets / separate_std[:, None]) ** 2, axis=1)
        ratio = np.maximum(own + (joint_std / separate_std) ** 2 - 1, 0) / own
    return np.asarray(targets * np.sqrt(np.where(own > 0, ratio, 0.0))[:, None])


def _read(candidates: Any) -> tuple[Data, pandas.DataFrame]:
    """The candidates for a model to read, and as the pandas frame whose rows are returned."""
    if is_from(candidates, "dask.dataframe", "DataFrame"):
        raise SympropError(
            "The candidates must be in memory. Give a sample of them, by .compute()."
        )
    data = Data(candidates, copy=False)
    if isinstance(candidates, pandas.DataFrame):
        table = candidates
    else:
        try:
            columns = {name: split_quantity(data.raw[name])[0] for name in data.names}
            table = pandas.DataFrame(columns)
        except ValueError as error:
            raise SympropError(
                f"The candidates make no table ({error}). Give a frame, or a dict of columns of "
                "one length."
            ) from None
    if not len(table):
        raise SympropError("There are no candidates. Give a row for each possible experiment.")
    return data, table


def _sample(term: Term, std: Array) -> tuple[Term, Array]:
    """The term in its valid rows, or in a sample of them, with their standard deviations."""
    if not term.shape:
        return term, std.ravel()
    rows = np.flatnonzero(~np.isnan(std))
    if rows.size > MOST_ROWS:
        rows = np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False)
    return select_rows([term], RowPicker(term.shape, rows))[term], std.flat[rows]


def _outputs(
    name: str, propagation: Propagation, models: Iterable[Model], data: Data
) -> list[Term]:
    for error in error_terms([propagation.term]):
        field = error.place.field if isinstance(error, FieldError) else None
        if isinstance(field, SummedField) and len(field.fits) > 1:
            raise SympropError(
                f"{name!r} is a sum over a Dask frame, which no longer tells the errors of its "
                "fitted models apart. Take the sum over a sample of the rows, in memory."
            )
    found = measurements(models, propagation.sources, data)
    if not found and any(source.role == "fit" for source in propagation.sources):
        raise SympropError(
            f"{name!r} has a fit's error, but not the fitted model, as when it comes from a saved "
            "estimate, .out_of_bag() or fit_groups. Propagate a model that holds the Fit itself."
        )
    if not found:
        raise SympropError(
            f"{name!r} depends on no fitted model, so new rows of data would not narrow it. For "
            "its inputs, see .advice() and .tolerances()."
        )
    for output, term in found:
        if not any(source.kind == ALEATORIC for source in sources_of([term])):
            raise SympropError(
                f"The scatter of a new measurement of {output!r} is unknown, but sets its worth. "
                "State it with .with_scatter(std=...), as a number or a column of the candidates."
            )
    return [term for _, term in found]


def _require_usable_rows(name: str, is_usable: Array, labels: pandas.Index, n: int) -> None:
    usable, size = np.flatnonzero(is_usable), is_usable.size
    if usable.size < size:
        finding = (
            f"{size - usable.size:,} of {size:,} candidates, such as row "
            f"{labels[np.argmin(is_usable)]}, have no prediction with a known error: a feature is "
            "missing, or lies where the fit cannot tell."
        )
        if usable.size < n:
            raise SympropError(f"{finding} That leaves fewer than n={n}. Mend them, or add others.")
        counts = {name: (size - usable.size, size)}
        warn(DomainWarning, f"{finding} They are passed over.", names=(name,), counts=counts)

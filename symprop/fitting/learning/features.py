"""The option `features`: the columns that describe each specimen, checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array, as_matrix
from symprop.errors import SympropError, row_name, suggestion
from symprop.fitted.learned import category_codes
from symprop.fitted.replicates import equal_rows
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.dependence import Level, random_blocks
from symprop.nodes.labels import Labels

# Specimens × random parameters. Time grows as the cube of this, and memory as its square.
MOST_UNKNOWNS = 5000


@dataclass(frozen=True, eq=False)
class Features:
    names: tuple[str, ...]
    categories: tuple[tuple[str, ...], ...]
    # For each row of the data: its features, its specimen, and that one's family.
    rows: Array
    level: Level
    families: Array
    estimator: Any

    @classmethod
    def of(
        cls, curve: Curve, given: Any, groups: Any, random: Any, estimator: Any
    ) -> Features | None:
        if given is None:
            if estimator is not None:
                raise SympropError("estimator needs features: the columns that it learns from.")
            return None
        names = tuple(
            dict.fromkeys(given if np.iterable(given) and not isinstance(given, str) else [given])
        )
        if not names:
            raise SympropError("features is empty. Name the columns that describe a specimen.")
        columns, categories = zip(*(_column(curve, name) for name in names), strict=True)
        rows = as_matrix(columns)
        codes = equal = equal_rows(rows)
        labels = None
        if groups is not None and groups is not False:
            labels = Labels.read(groups, "groups", curve.data, curve.shape)
            codes = labels.specimens.ravel()
            _require_constant(names, rows, codes)
        if isinstance(random, dict):
            raise SympropError("With features, give groups, and a list of parameters as random.")
        blocks = random_blocks(list(curve.parameters.names) if random is None else random, curve)
        if {*sum(blocks, ())} & {*curve.equation.responses}:
            raise SympropError(
                "With features, random names parameters alone. Add an offset to the law instead."
            )
        if (unknowns := (codes.max(initial=0) + 1) * sum(map(len, blocks))) > MOST_UNKNOWNS:
            raise SympropError(
                f"features takes up to {MOST_UNKNOWNS:,} specimens × random parameters, and these "
                f"are {unknowns:,}. Name fewer in random, or fit each specimen with fit_groups and "
                "train any estimator on those values."
            )
        if equal.max(initial=0) == 0:
            raise SympropError("No feature differs between the specimens. Leave features out.")
        families = (
            labels.outer(1).specimens.ravel() if labels and len(labels.columns) > 1 else codes
        )
        level = Level(codes, labels.names if labels else (), blocks)
        return cls(names, categories, rows, level, families, estimator)


def _column(curve: Curve, name: Any) -> tuple[Array, tuple[str, ...]]:
    """Its numbers, or the codes of its categories, and those."""
    import pandas

    data, equation = curve.data, curve.equation
    if not isinstance(name, str) or name not in data.names:
        hint = suggestion(name, data.names) if isinstance(name, str) else "Give a list of names."
        raise SympropError(f"features has {name!r:.60}, which is no column of the data. {hint}")
    if name in (*equation.nodes, *equation.parameters):
        raise SympropError(f"The law computes {name!r}, so it is no feature. Leave it out.")
    categories: tuple[str, ...] = ()
    if data.is_text(name):
        column = data.categories(name)
        categories = tuple(np.unique(column[~pandas.isna(column)].astype(str)).tolist())
    column = category_codes(data.categories(name), categories) if categories else data.numbers(name)
    if column.shape not in (curve.shape, ()) or np.isinf(column).any():
        raise SympropError(
            f"The feature {name!r} needs a finite value or a gap in each of {curve.size:,} rows."
        )
    return np.broadcast_to(column, curve.shape).ravel(), categories


def _require_constant(names: tuple[str, ...], rows: Array, codes: Array) -> None:
    _, first, specimen = np.unique(codes, return_index=True, return_inverse=True)
    differs = ~np.isclose(rows, rows[first[specimen]], 1e-9, 0, equal_nan=True)
    if differs.any():
        row, feature = np.argwhere(differs)[0]
        raise SympropError(
            f"The feature {names[feature]!r} changes within a specimen, in {row_name(row)}. "
            "Features describe a whole specimen. Put what changes along its curve into the law, "
            "or add the column to groups."
        )

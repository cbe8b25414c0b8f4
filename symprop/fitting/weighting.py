"""How much each observation counts, and which observations count at all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, index_of
from symprop.core.evaluation import evaluate
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import parse_formula
from symprop.core.noise import sources_of
from symprop.core.routines import as_column
from symprop.core.terms import Constant, upstream
from symprop.errors import SympropError, listing, row_name, suggestion
from symprop.fitting.curve import FREE, Curve
from symprop.fitting.left_side import LeftSide
from symprop.fitting.magnitudes import factors_to, require_consistent_formula
from symprop.units.unit import NO_UNIT, Unit, split_quantity


@dataclass(frozen=True, eq=False)
class Weighting:
    """Residuals are multiplied by `root`: 1/sigma, or the square root of the weight."""

    given: Array
    root: Array  # NaN where what was given is impossible
    usable: Array
    kind: str  # "sigma", "weights" or ""
    # The stated sigma, if it was one number for all rows.
    common_sigma: float | None
    missing_count: int
    missing_columns: tuple[str, ...]

    @classmethod
    def for_each_response(
        cls, curve: Curve, sigma: Any, weights: Any, unlabelled: Mapping[str, Array]
    ) -> list[Weighting]:
        """`unlabelled` has the rows that lack a label or a time, by the option's name."""
        names = curve.equation.responses
        each = by_response(sigma, "sigma", names), by_response(weights, "weights", names)
        return [
            cls._of(curve, place, *given, unlabelled)
            for place, given in enumerate(zip(*each, strict=True))
        ]

    @classmethod
    def _of(
        cls, curve: Curve, place: int, sigma: Any, weights: Any, unlabelled: Mapping[str, Array]
    ) -> Weighting:
        if sigma is not None and weights is not None:
            raise SympropError(
                "The fit got both sigma and weights. Give sigma for known standard "
                "uncertainties, or weights if only their ratios are known."
            )
        kind = "sigma" if sigma is not None else "weights" if weights is not None else ""
        given = sigma if sigma is not None else weights if weights is not None else 1.0
        left = curve.equation.lefts[place]
        numbers = _per_row(curve, left, given, kind)
        is_common = not isinstance(given, str) and np.ndim(given) == 0
        bad = (numbers < 0) | np.isinf(numbers) | ((numbers == 0) & (kind == "sigma"))
        if is_common and (bad | np.isnan(numbers)).any():
            raise SympropError(f"{kind} is {given}. Give a finite, positive number.")
        gaps = {name: np.isnan(column) for name, column in curve.named_columns[place].items()}
        gaps |= {**unlabelled, kind: np.isnan(numbers)}
        complete = ~np.any(list(gaps.values()), axis=0)
        missing = ~complete
        if len(curve.equation.lefts) > 1:  # responses are often measured at different times
            missing &= ~np.isnan(curve.column(left.response))
        with np.errstate(all="ignore"):
            root = 1 / numbers if kind == "sigma" else np.sqrt(numbers)
        return cls(
            numbers,
            np.where(bad, np.nan, root),
            complete & (bad | (root > 0)),
            kind,
            float(numbers[0]) if is_common and kind == "sigma" and curve.size else None,
            int(missing.sum()),
            tuple(name for name, gap in gaps.items() if (gap & missing).any()),
        )

    @classmethod
    def joined(cls, each: Sequence[Weighting]) -> Weighting:
        """That of all observations. It is absolute only if every response's is."""
        if len(each) == 1:
            return each[0]
        kinds = {own.kind for own in each}
        return cls(
            np.concatenate([own.given for own in each]),
            np.concatenate([own.root for own in each]),
            np.concatenate([own.usable for own in each]),
            "weights" if "weights" in kinds else "sigma" if kinds == {"sigma"} else "",
            None,
            sum(own.missing_count for own in each),
            tuple(dict.fromkeys(name for own in each for name in own.missing_columns)),
        )

    @property
    def is_absolute(self) -> bool:
        return self.kind == "sigma"

    def require_valid(self, observations: Array, row_count: int) -> None:
        for bad in observations[np.isnan(self.root[observations])][:1]:
            given = float(self.given[bad])
            raise SympropError(
                f"{self.kind or 'sigma'} is {f'{given:g}' if given < np.inf else 'not finite'} in "
                f"{row_name(bad % row_count)}. Give finite, positive numbers."
                + " A formula such as 1/y has none at y = 0: give it a floor, as in 1/(y + 0.1), "
                "or drop the row." * (given == np.inf)
            )

    def missing_report(self) -> list[str]:
        if not self.missing_count:
            return []
        return [
            f"Left out {self.missing_count:,} of {self.root.size:,} rows, for missing values in "
            f"{listing(self.missing_columns)}."
        ]


def scatters_apart(each: Sequence[Weighting]) -> bool:
    """Whether the responses' weights relative to each other are still to be estimated."""
    kinds = {own.kind for own in each}
    return len(each) > 1 and kinds != {"sigma"} and ("sigma" in kinds or "weights" not in kinds)


def by_response(given: Any, what: str, responses: Sequence[str]) -> list[Any]:
    """An option that is a dict by response, or one value for all, as a value for each."""
    if not isinstance(given, Mapping):
        return [given] * len(responses)
    for name in given:
        if name not in responses:
            raise SympropError(
                f"{what} names {name!r}, which is no response. {suggestion(name, responses)}"
            )
    return [given.get(name) for name in responses]


def formula_of(text: str, curve: Curve) -> Formula:
    """A column's name may hold any characters."""
    return Formula((text,)) if text in curve.data.names else parse_formula(text)


def _per_row(curve: Curve, left: LeftSide, value: Any, what: str) -> Array:
    """A number, an array, a column's name or a formula of columns, as one number a row."""
    data = curve.data
    is_column = isinstance(value, str) and value in data.names
    value, unit = (value, data.unit(value)) if is_column else split_quantity(value)
    if isinstance(value, str):
        converts = what == "sigma" and not is_column
        value = _evaluated(curve, value, what, data.unit(left.response) if converts else None)
    data.align(index_of(value), what)
    numbers = as_floats(value, what)
    if unit and what == "sigma":
        own = None if left.inverses else data.unit(left.response)
        numbers = unit.difference.to(own or NO_UNIT, what)(numbers)
    try:
        return as_column(numbers, curve.shape)
    except ValueError:
        raise SympropError(
            f"{what} has the shape {numbers.shape}, and the data has {curve.shape}. Give one "
            "number, or one for each row."
            + " Give a covariance matrix as cov."
            * (numbers.ndim > 1)
        ) from None


def _evaluated(curve: Curve, text: str, what: str, unit: Unit | None) -> Array:
    """NaN where a column is missing, and infinite where the formula itself has no value.

    Columns of the same kind as `unit` are converted to it.
    """
    formula = formula_of(text, curve)
    for name in formula.names:
        if name not in curve.data.names and name not in curve.binding.terms:
            raise SympropError(
                f"{what}={text!r:.60} needs {name!r}, which is no column of the data. "
                f"{suggestion(name, curve.data.names)}"
            )
    if unit is None:
        require_consistent_formula(formula, what, curve.data)
    term = curve.of_data(formula, factors_to(unit, formula, curve.data))
    if FREE in sources_of([term]):
        raise SympropError(
            f"{what}={text!r:.60} depends on a parameter. Write it in terms of the data's columns."
        )
    term = curve.nominal(term)
    values = evaluate([term], "numpy")[0]
    undefined = np.isnan(values)
    for leaf in upstream([term]) if undefined.any() else ():
        if isinstance(leaf, Constant):
            undefined = undefined & ~np.isnan(leaf.value)
    return np.where(undefined, np.inf, values)

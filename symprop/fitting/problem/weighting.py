"""How much each observation counts, and which observations count at all."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, index_of
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import parse_formula
from symprop.core.noise import sources_of
from symprop.core.routines import as_column
from symprop.core.terms import Constant, Term, upstream
from symprop.errors import SympropError, listing, row_name, suggestion
from symprop.fitting.problem.curve import FREE, Curve
from symprop.fitting.problem.left_side import LeftSide
from symprop.fitting.problem.unit_check import factors_to, require_consistent_formula
from symprop.inputs.distributions import Normal
from symprop.units.unit import NO_UNIT, Unit, split_quantity

_MOST_REWEIGHTINGS, _SETTLED = 60, 1e-6


@dataclass(frozen=True, eq=False)
class Weighting:
    """Residuals are multiplied by `root`: 1/sigma, or the square root of the weight."""

    given: Array
    root: Array  # NaN where what was given is impossible
    usable: Array
    kind: str  # "sigma", "weights" or ""
    missing_count: int
    missing_columns: tuple[str, ...]
    # What was given, if it was a formula or the name of a column.
    formula: Formula | None = None
    # For a response with a relative uncertainty: the curve over the measured value.
    stated_scale: Array | None = None

    @classmethod
    def for_each_response(
        cls, curve: Curve, sigma: Any, weights: Any, unlabelled: Mapping[str, Array]
    ) -> list[Weighting]:
        """`unlabelled` has the rows that lack a time or a label, by the option's name."""
        names = curve.equation.responses
        each = by_response(sigma, "sigma", names), by_response(weights, "weights", names)
        return [
            cls._of(curve, response, *given, unlabelled)
            for response, given in enumerate(zip(*each, strict=True))
        ]

    @classmethod
    def _of(
        cls, curve: Curve, response: int, sigma: Any, weights: Any, unlabelled: Mapping[str, Array]
    ) -> Weighting:
        if sigma is not None and weights is not None:
            raise SympropError(
                "The fit got both sigma and weights. Give sigma for known standard "
                "uncertainties, or weights if only their ratios are known."
            )
        kind = "sigma" if sigma is not None else "weights" if weights is not None else ""
        given = sigma if sigma is not None else weights if weights is not None else 1.0
        left = curve.equation.lefts[response]
        formula = _formula_of(given, kind, left, curve) if isinstance(given, str) else None
        numbers = _evaluated(curve, formula) if formula else _per_row(curve, left, given, kind)
        if not (formula or np.ndim(given)) and np.isnan(_root(numbers, kind)).any():
            raise SympropError(f"{kind} is {given}. Give a finite, positive number.")
        gaps = {name: np.isnan(column) for name, column in curve.named_columns[response].items()}
        gaps |= {**unlabelled, kind: np.isnan(numbers)}
        complete = ~np.any(list(gaps.values()), axis=0)
        missing = ~complete
        if len(curve.equation.lefts) > 1:  # responses are often measured at different times
            missing &= ~np.isnan(curve.column(left.response))
        root = _root(numbers, kind)
        if _names_a_response(formula, curve) and (root > 0).any():
            # Measured values only start the search, so a count of 0 must not stop it.
            root = np.where(root > 0, root, np.median(root[root > 0]))
        column = curve.data[left.response]
        is_relative = isinstance(column, Normal) and "rel" in column.parameters
        return cls(
            numbers,
            root,
            complete & (root != 0),
            kind,
            int(missing.sum()),
            tuple(name for name, gap in gaps.items() if (gap & missing).any()),
            formula,
            np.ones(curve.size) if is_relative else None,
        )

    def follows_curve(self, curve: Curve) -> bool:
        return self.stated_scale is not None or _names_a_response(self.formula, curve)

    def along(self, curve: Curve, response: int, fitted: Array) -> Weighting:
        """Return it with the curve in place of the measured values, which would bias the fit.

        `fitted` has the right side of every observation.
        """
        if not self.follows_curve(curve):
            return self
        responses = curve.responses_of(fitted)
        if self.formula is None:
            left = curve.equation.lefts[response]
            with np.errstate(all="ignore"):
                ratio = curve.flat(responses[left.response]) / curve.column(left.response)
            # Under a logarithm, a relative error is the same at the curve as at the measurement.
            is_scaled = np.isfinite(ratio) & (ratio != 0) & (not left.inverses)
            return replace(self, stated_scale=np.where(is_scaled, abs(ratio), 1))
        # Near a blank the curve may dip below zero, or be zero.
        numbers = _evaluated(curve, self.formula, responses)
        for fallback in {name: abs(term) for name, term in responses.items()}, {}:
            if not (is_valid := _root(numbers, self.kind) > 0)[self.usable].all():
                numbers = np.where(is_valid, numbers, _evaluated(curve, self.formula, fallback))
        root = _root(numbers, self.kind)
        return replace(self, given=numbers, root=np.where(root == 0, self.root, root))

    def of_new_rows(self, curve: Curve, response: int) -> Formula | None:
        """Return the formula of a new row's weight, if new rows have all that it takes."""
        equation, left = curve.equation, curve.equation.lefts[response]
        constants = [name for name, node in equation.nodes.items() if node.declares_value]
        known = {*equation.inputs, *constants, *equation.upstream_of(left)}
        others = {*equation.responses} - {left.response}
        if self.formula is None or not {*self.formula.names} <= known - others:
            return None
        power = (-2.0, functions.POWER) if self.is_absolute else ()
        return Formula((*self.formula.steps, *power))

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
            sum(own.missing_count for own in each),
            tuple(dict.fromkeys(name for own in each for name in own.missing_columns)),
        )

    @property
    def is_absolute(self) -> bool:
        return self.kind == "sigma"

    def require_valid(self, observations: Array, row_count: int) -> None:
        if (invalid := observations[np.isnan(self.root[observations])]).size:
            given = float(self.given[invalid[0]])
            advice = "Give finite, positive numbers."
            if given == np.inf:
                advice += (
                    " A formula such as 1/y has none at y = 0: give it a floor, as in "
                    "1/(y + 0.1), or drop the row."
                )
            raise SympropError(
                f"{self.kind or 'sigma'} is {f'{given:g}' if given < np.inf else 'not finite'} in "
                f"{row_name(invalid[0] % row_count)}. {advice}"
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


def reweighted(
    solve: Callable[[list[Weighting]], Array], curve: Curve, each: list[Weighting]
) -> bool:
    """Solve again until weights that follow the curve settle, and return whether they did.

    `solve` takes the weights, and returns the right side of every observation.
    """
    fitted = solve(each)
    if not any(weighting.follows_curve(curve) for weighting in each):
        return True
    for turn in range(_MOST_REWEIGHTINGS):
        earlier = each
        each = [weighting.along(curve, response, fitted) for response, weighting in enumerate(each)]
        if turn and max(map(_change, earlier, each)) < _SETTLED:
            return True
        # Whole steps may swing to and fro.
        fitted = solve(each) if turn < _MOST_REWEIGHTINGS // 5 else (fitted + solve(each)) / 2
    return False


def _change(a: Weighting, b: Weighting) -> float:
    old, new = (w.root if w.stated_scale is None else w.stated_scale for w in (a, b))
    return float(np.nanmax(abs(new[a.usable] / old[a.usable] - 1), initial=0))


def _root(numbers: Array, kind: str) -> Array:
    is_bad = (numbers < 0) | np.isinf(numbers) | ((numbers == 0) & (kind == "sigma"))
    with np.errstate(all="ignore"):
        return np.where(is_bad, np.nan, 1 / numbers if kind == "sigma" else np.sqrt(numbers))


def _names_a_response(formula: Formula | None, curve: Curve) -> bool:
    return formula is not None and not {*formula.names}.isdisjoint(curve.equation.responses)


def _per_row(curve: Curve, left: LeftSide, value: Any, what: str) -> Array:
    """A number or an array, as one number a row."""
    value, unit = split_quantity(value)
    curve.data.align(index_of(value), what)
    numbers = as_floats(value, what)
    if unit and what == "sigma":
        numbers = numbers * _to_left_side(unit, left, curve)
    try:
        return as_column(numbers, curve.shape)
    except ValueError:
        hint = " Give a covariance matrix as cov." if numbers.ndim > 1 else ""
        raise SympropError(
            f"{what} has the shape {numbers.shape}, and the data has {curve.shape}. Give one "
            f"number, or one for each row.{hint}"
        ) from None


def _to_left_side(unit: Unit, left: LeftSide, curve: Curve) -> float:
    target = None if left.inverses else curve.data.unit(left.response)
    return unit.difference.to((target or NO_UNIT).difference, "sigma").scale


def _formula_of(text: str, what: str, left: LeftSide, curve: Curve) -> Formula:
    """With the factors that bring the columns of a sigma to the response's unit."""
    data = curve.data
    # A column's name may hold any characters.
    formula = (
        Formula((text,)) if text in data.names else curve.equation.by_parts(parse_formula(text))
    )
    for name in formula.names:
        if name not in data.names and name not in curve.binding.terms:
            raise SympropError(
                f"{what}={text!r:.60} needs {name!r}, which is no column of the data. "
                f"{suggestion(name, data.names)}"
            )
    if FREE in sources_of([curve.of_data(formula)]):
        raise SympropError(
            f"{what}={text!r:.60} depends on a parameter. Write it in terms of the data's columns, "
            f"where {left.response!r} means the fitted curve."
        )
    factors = {}
    if what == "sigma" and text in data.names and (unit := data.unit(text)):
        factors = {text: _to_left_side(unit, left, curve)}
    elif what == "sigma" and (unit := data.unit(left.response)):
        factors = factors_to(unit, formula, data)
    else:
        require_consistent_formula(formula, what, data)
    scaled = {name: (name, k, functions.MULTIPLY) for name, k in factors.items() if k != 1}
    return Formula(tuple(part for step in formula.steps for part in scaled.get(step, (step,))))  # type: ignore[arg-type]


def _evaluated(
    curve: Curve, formula: Formula, responses: Mapping[str, Term] | None = None
) -> Array:
    """NaN where a column is missing, and infinite where the formula itself has no value."""
    term = curve.nominal(curve.of_data(formula, responses))
    values = evaluate([term], "numpy")[0]
    undefined = np.isnan(values)
    for leaf in upstream([term]) if undefined.any() else ():
        if isinstance(leaf, Constant):
            undefined = undefined & ~np.isnan(leaf.value)
    return _per_row(
        curve, curve.equation.lefts[0], np.where(undefined, np.inf, values), str(formula)
    )

"""Questions that join quantities or rows: conditions, rankings, and the draws themselves."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symprop.arrays import Array, require_memory
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula, Step
from symprop.core.formula.operation import Operation
from symprop.core.formula.parser import parse_condition
from symprop.core.terms import Apply, Constant, ShapeMismatch, Term, upstream
from symprop.errors import SympropError, listing
from symprop.methods.base import TOTAL, Method
from symprop.methods.linear import FirstOrder
from symprop.methods.monte_carlo import MonteCarlo, joint
from symprop.methods.tails import with_rare_events
from symprop.nodes.base import COMPLEX
from symprop.nodes.complex_parts import Pair, part_names
from symprop.nodes.lowering import of_values, require_real
from symprop.results.checks import check_shape, propagate_checked, report_undefined_draws
from symprop.units.inference import Operand, infer
from symprop.units.unit import NO_UNIT, Unit

# What each does to the margins of its parts.
_LOGIC = {
    functions.AND: functions.MINIMUM,
    functions.OR: functions.MAXIMUM,
    functions.NOT: functions.NEGATE,
}
_SIGNS = {operation: sign for sign, operation in functions.COMPARISONS.items()}
_EXAMPLE = "'conversion > 0.9 and cost < 5'"


def _condition_term(text: Any, term_of: Callable[[str], Term], units: Mapping[str, Unit]) -> Apply:
    """A term that is one where the condition holds, and zero where it does not."""
    if not isinstance(text, str):
        raise SympropError(f"A condition must be text, such as {_EXAMPLE}, but got {text!r:.60}.")
    name = " ".join(text.split())
    refusal = SympropError(
        f"{name!r:.80} is no condition. Write comparisons joined by 'and', 'or' and 'not', "
        f"such as {_EXAMPLE}."
    )

    # A part is a finished term, or the steps of a formula whose comparison may be yet to come.
    def finished(part: Apply | tuple[Step, ...]) -> Apply:
        if isinstance(part, Apply):
            return part
        if part[-1] not in _SIGNS:
            raise refusal
        return _comparison(Formula(part), name, term_of, units)

    def apply(operation: Operation, *parts: Any) -> Any:
        if operation in _LOGIC:
            return Apply(operation, tuple(map(finished, parts)), name)
        if any(isinstance(part, Term) for part in parts):
            raise refusal
        return (*(step for part in parts for step in part), operation)

    formula = parse_condition(text)
    try:
        whole: Any = formula.fold(lambda number: (number,), lambda own: (own,), apply)
        return finished(whole)
    except ShapeMismatch:
        shapes = listing(_parts(own, term_of)[0].shape for own in formula.names)
        raise SympropError(
            f"The shapes in {name!r} do not broadcast: {shapes}. Compare nodes of one shape."
        ) from None


def _parts(name: str, term_of: Callable[[str], Term]) -> list[Term]:
    """A real name's term, or the two of a complex one."""
    try:
        return [term_of(name)]
    except AttributeError:  # as a complex estimate refuses to give one term
        return list(map(term_of, part_names(name)))


def _comparison(
    formula: Formula, name: str, term_of: Callable[[str], Term], units: Mapping[str, Unit]
) -> Apply:
    """Numbers are in the unit of the names. Names of several units are compared in SI."""
    terms = {own: _parts(own, term_of) for own in formula.names}
    used = {own: units.get(own, NO_UNIT) for own in terms}
    sizes = {(unit.dimensions, unit.scale, unit.offset) for unit in used.values()}
    if any(dimensions.powers for dimensions, _, _ in sizes):  # pure factors leave a unit as it is
        sizes.discard((NO_UNIT.dimensions, NO_UNIT.scale, NO_UNIT.offset))
    if len(sizes) > 1:
        infer(formula, name, lambda own: Operand.named(used[own], None))
        for own, unit in used.items():
            si = Unit(unit.dimensions.si_text(), unit.dimensions)
            terms[own] = list(map(unit.to(si, name), terms[own]))
    values = {own: Pair(*parts) if len(parts) == 2 else parts[0] for own, parts in terms.items()}
    require_real(formula, name, {own: COMPLEX for own in terms if len(terms[own]) == 2})
    term = of_values(formula, name, values.__getitem__)
    assert isinstance(term, Apply)
    return term


def probability(
    text: Any, term_of: Callable[[str], Term], units: Mapping[str, Unit], method: Method
) -> Array:
    """One inequality is about a difference, which any method answers. All else is drawn."""
    condition = _condition_term(text, term_of, units)
    name, sign = condition.node, _SIGNS.get(condition.operation)
    if not condition.uncertain:
        return evaluate([condition], method.engine)[0]
    if sign in ("<", "<=", ">", ">="):
        difference = Apply(functions.SUBTRACT, condition.args, name)
        method, found = propagate_checked({name: difference}, method)
        check_shape(name, found[name], method)
        # Between the limits lies only what is strictly so, and equality must count for >= and <=.
        least = 0.0 if sign in ("<", ">") else -np.finfo(float).tiny
        limits = (least, np.inf) if sign in (">", ">=") else (-np.inf, -least)
        return found[name].probability(*map(np.asarray, limits))
    chances, undefined, samples = joint.probability_of(condition, _settings(method))
    chances = with_rare_events(chances, samples, lambda: _margin(condition), method.seed)
    report_undefined_draws({name: undefined})
    # "and" and "or" may decide without their second part, which must not hide a missing row.
    if undefined.any():
        terms = [part for own in parse_condition(text).names for part in _parts(own, term_of)]
        for values in evaluate(terms, method.engine):
            chances = np.where(np.isnan(values) & (undefined != 0), np.nan, chances)
    return chances


def _margin(condition: Term) -> Term:
    """Positive where the condition holds, and the lower the further it is from holding."""
    margins: dict[Term, Term] = {}
    for part in upstream([condition], lambda own: own.args if _is_logic(own) else ()):
        assert isinstance(part, Apply)
        if _is_logic(part):
            margins[part] = Apply(_LOGIC[part.operation], tuple(margins[a] for a in part.args))
        elif part.uncertain and (sign := _SIGNS[part.operation][0]) in "<>":
            gap = part.args[sign == "<"] - part.args[sign == ">"]
            std = FirstOrder(gap, "auto").std(TOTAL)
            margins[part] = gap / Constant(np.where((std > 0) & (std < np.inf), std, 1))
        else:
            margins[part] = (part - 0.5) * 1e6
    return margins[condition]


def _is_logic(term: Term) -> bool:
    return isinstance(term, Apply) and term.operation in _LOGIC


def probability_best(name: str, term: Term, method: Method, largest: Any) -> Array:
    if not isinstance(largest, bool | np.bool_):
        raise SympropError(f"largest={largest!r:.60} must be True, or False for the smallest.")
    if not term.shape:
        raise SympropError(f"{name!r} is a scalar, and has no rows to rank. Propagate a table.")
    if not math.prod(term.shape):
        return np.empty(term.shape)
    signed = term if largest else term.through(functions.NEGATE)
    chances, undefined = joint.probability_largest(signed, _settings(method))
    report_undefined_draws({name: undefined})
    return chances


def draws(terms: Mapping[str, Term], method: Method, samples: Any) -> dict[str, Array]:
    is_number = isinstance(samples, numbers.Real) and not isinstance(samples, bool)
    if not (is_number and 1 <= samples < math.inf and samples == int(samples)):
        raise SympropError(f"samples={samples!r:.60} must be a whole number from 1, such as 1000.")
    samples, rows = int(samples), sum(math.prod(term.shape) for term in terms.values())
    require_memory(
        min(samples, 10**30) * max(rows, 1),
        f"Keeping {samples!r:.30} draws of {rows:,} values",
        "Ask for fewer samples or names, or propagate fewer rows.",
    )
    if not terms:
        return {}
    found = dict(
        zip(terms, joint.joint_draws([*terms.values()], _settings(method), samples), strict=True)
    )
    shares = {name: np.asarray(np.isnan(own).mean(axis=0)) for name, own in found.items()}
    report_undefined_draws(shares, "They are NaN.")
    return found


def _settings(method: Method) -> MonteCarlo:
    return MonteCarlo(method.engine, samples=method.samples, seed=method.seed)

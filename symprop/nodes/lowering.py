"""Any formula as real terms, including its integrals, tables and complex numbers.

Three walks go over such a formula: for its terms, for its unit, and for the kind of its value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from symprop.core.formula import extras
from symprop.core.formula.formula import Formula
from symprop.core.formula.operation import Operation
from symprop.core.formula_terms import formula_term, named, operation_term
from symprop.core.terms import Constant, Term, as_term
from symprop.errors import SympropError
from symprop.nodes import complex_parts, scope
from symprop.nodes.base import COMPLEX, REAL, TABLE, Composite, not_real
from symprop.nodes.complex_parts import ComplexTerms, Pair
from symprop.nodes.table import TableTerms
from symprop.solvers.body import placeholder
from symprop.solvers.breaks import Breaks
from symprop.solvers.integrals import integral
from symprop.units.inference import Operand, infer, with_limits
from symprop.units.unit import NO_UNIT, TEMPERATURE, Conversion, ToSI, Unit

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding

OperandOf = Callable[[str], Operand]


def value_of(formula: Formula, node: str, binding: Binding) -> Term | Composite:
    """Return the formula's term, or its two terms if it is complex."""

    def in_si(name: str, limit: float) -> float:
        conversion = binding.conversion(node, name)
        return float(conversion(limit)) if isinstance(conversion, ToSI) else limit

    rest, lifted = formula.lifted
    rest = with_limits(rest, in_si) if binding.units else rest
    if formula.is_plain and not binding.composites:
        return formula_term(rest, node, binding.__getitem__)

    def of_name(name: str) -> Any:
        if name not in lifted:
            return binding.value(name)
        operation, operands = lifted[name]
        return (_integral if operation is extras.INTEGRAL else _interp)(node, binding, *operands)

    return of_values(rest, node, of_name)


def of_values(formula: Formula, node: str, of_name: Callable[[str], Any]) -> Term | ComplexTerms:
    """Like `value_of`, given each name's term or pair of terms."""

    def on_reals(operation: Operation, *args: Any) -> Term:
        return operation_term(operation, node, *map(as_term, args))

    def apply(operation: Operation, *args: Any) -> Any:
        if isinstance(operation, extras.Extra) or any(isinstance(arg, Pair) for arg in args):
            found = complex_parts.applied(operation, args, on_reals)
            return found if isinstance(found, Pair) else as_term(found)
        return on_reals(operation, *args)

    found = formula.fold(Constant, of_name, apply)
    if isinstance(found, Pair):
        return ComplexTerms(as_term(found.real), as_term(found.imag))
    return named(found, node)


def term_for(binding: Binding, node: str, formula: Formula) -> Term:
    """Return the term of a real formula that belongs to `node`, whichever node is being bound."""
    with binding.reading_for(node):
        found = value_of(formula, node, binding)
    if isinstance(found, Composite):
        raise not_real(node, str(formula), found.kind)
    return found


def amount_for(binding: Binding, node: str, formula: Formula, is_change: bool = False) -> Term:
    """Like `term_for`, for an amount of the node itself: a bare number is in the node's unit."""
    term = term_for(binding, node, formula)
    if formula.names:
        return term
    own = binding.conversion(node, node)
    converted: Term = (Conversion(own.scale) if is_change else own)(term)
    return converted


def _interp(node: str, binding: Binding, table: Formula, x: Formula) -> Term:
    found = binding.value(table.names[0])
    if not isinstance(found, TableTerms):
        raise _no_table(node, table.names[0])
    return found.at(term_for(binding, node, x), node)


def _no_table(node: str, name: str) -> SympropError:
    return SympropError(
        f"In {node!r}, interp needs a table first, but {name!r} is none. Define it in the model, "
        f"as in {name}=Table(x, y)."
    )


def _integral(
    node: str, binding: Binding, integrand: Formula, variable: Formula, *limits: Formula
) -> Term | Pair:
    (name,), x = variable.names, placeholder(variable.names[0])
    ends = [term_for(binding, node, limit) for limit in limits]
    followers = binding.arrangement.between(node, [name], integrand.names)
    if followers and binding.units and name not in binding.units:
        raise SympropError(
            f"{node!r} integrates {followers[-1]!r} over {name!r}, whose unit is unknown. Declare "
            f"it: model.with_units({{{name!r}: ...}})."
        )
    variables = {name: (x, binding.conversion(node, name))}
    with scope.varying(binding, node, variables, integrand.names) as outside:
        found = value_of(integrand, node, binding)

    def integrated(part: Any) -> Term:
        breaks = Breaks([part], x, {}, outside)
        scope.require_no_errors([part], outside, f"the integral in {node!r}")
        for term in breaks.unplaced:
            raise SympropError(
                f"In {term.node or node!r}, an integrand jumps at a place that is not known in "
                f"advance, so its slopes would be wrong. A test may compare {name!r} with a "
                f"constant, as in {name} < a. Otherwise split the integral at the jump."
            )
        return integral(part, x, ends, breaks, outside, node)

    if isinstance(found, Pair):
        return Pair(integrated(found.real), integrated(found.imag))
    return integrated(found)


def inferred(formula: Formula, node: str, operand: OperandOf) -> Operand:
    """Like `units.inference.infer`, for any formula."""
    rest, lifted = formula.lifted

    def of_name(name: str) -> Operand:
        if name not in lifted:
            return operand(name)
        operation, operands = lifted[name]
        rule = _integral_unit if operation is extras.INTEGRAL else _interp_unit
        kept = operand(operands[0].names[0]).unit if rule is _interp_unit else None
        return Operand(rule(node, operand, *operands), kept=kept)

    # A limit has the unit of the name that it is compared with.
    rest = with_limits(rest, lambda name, limit: name if of_name(name).lends_unit else limit)
    return infer(rest, node, of_name)


def _interp_unit(node: str, operand: OperandOf, table: Formula, x: Formula) -> Unit | None:
    (name,), point = table.names, unit_of(x, node, operand)
    along = operand(f"{name}.x").unit
    scope.common_unit(node, [(f"the x of {name!r}", along), (str(x), point)])
    own = operand(name).unit
    return own and scope.in_si(own)


def _integral_unit(
    node: str, operand: OperandOf, integrand: Formula, variable: Formula, *limits: Formula
) -> Unit | None:
    (name,) = variable.names
    units = [(f"the limit {limit}", unit_of(limit, node, operand)) for limit in limits]
    own = operand(name).unit
    unit = scope.common_unit(node, [*units, (repr(name), own and scope.in_si(own))])
    require_one_zero_point(limits, node, operand)
    unit = unit or (None if any(limit.names for limit in limits) else NO_UNIT)
    within = inferred(
        integrand, node, lambda used: Operand(unit) if used == name else operand(used)
    )
    return scope.product(within.unit, unit)


def require_one_zero_point(points: Sequence[Formula], node: str, operand: OperandOf) -> None:
    """Refuse a bare 0, or a difference, on an axis whose other points are readings in degC."""
    units = {point: unit_of(point, node, operand) for point in points}
    readings = [point for point, unit in units.items() if _is_reading(unit)]
    for point, unit in units.items() if readings else ():
        if point.steps == (0.0,) or (unit and unit.is_difference):
            raise SympropError(
                f"{node!r} runs between {point} and the temperature {readings[0]}, where it "
                f"matters which zero point is meant. Replace {point} by a name with a unit, as in "
                "T0='0 degC' or T0='0 K'."
            )


def require_change(formula: Formula, node: str, operand: OperandOf) -> None:
    """Refuse a reading in degC as a dose or an interval, which would bring its zero point along."""
    if _is_reading(unit_of(formula, node, operand)):
        raise SympropError(
            f"In {node!r}, {formula} is a change, but degC or degF makes it a temperature, whose "
            "zero point would be added too. Give it in 'delta_degC', 'delta_degF' or 'K'."
        )


def _is_reading(unit: Unit | None) -> bool:
    return unit is not None and unit.is_reading and unit.dimensions == TEMPERATURE


def unit_of(formula: Formula, node: str, operand: OperandOf) -> Unit | None:
    """Return a formula's SI unit, or None if that is unknown. 0 and inf suit any unit."""
    suits_any = formula.steps in ((0.0,), (math.inf,), (-math.inf,))
    return None if suits_any else inferred(formula, node, operand).unit


def unit_of_amount(formula: Formula, node: str, operand: OperandOf) -> Unit | None:
    """Like `unit_of`, for what `amount_for` binds."""
    unit, own = unit_of(formula, node, operand), operand(node)
    if formula.names or not unit:
        return unit
    return None if own.awaits_unit else scope.in_si(own.unit or NO_UNIT)


def kind_of(formula: Formula, node: str, kinds: Mapping[str, str]) -> str:
    """Return REAL or COMPLEX. Raise where a complex number or a table stands for a real number."""
    rest, lifted = formula.lifted

    def of_name(name: str) -> str:
        if name not in lifted:
            if kinds.get(name) == TABLE:
                raise not_real(node, name, TABLE)
            return kinds.get(name, REAL)
        operation, (first, *others) = lifted[name]
        is_integral = operation is extras.INTEGRAL
        for part in others[is_integral:]:
            require_real(part, node, kinds)
        if is_integral:
            return kind_of(first, node, {**kinds, others[0].names[0]: REAL})
        if kinds.get(first.names[0], TABLE) != TABLE:
            raise _no_table(node, first.names[0])
        return REAL

    def apply(operation: Operation, *args: str) -> str:
        if COMPLEX in args and not complex_parts.takes_complex(operation):
            raise SympropError(
                f"In {node!r}, {operation.name!r} gets a complex number, but needs a real one. "
                "Take its real, imag, abs or phase first."
            )
        return COMPLEX if complex_parts.gives_complex(operation, COMPLEX in args) else REAL

    return rest.fold(lambda _: REAL, of_name, apply)


def require_real(formula: Formula, node: str, kinds: Mapping[str, str]) -> None:
    if kind_of(formula, node, kinds) != REAL:
        raise not_real(node, str(formula), COMPLEX)

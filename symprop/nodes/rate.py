"""A state of a differential equation as a node: its rate, its initial value and its doses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula, quoted
from symprop.core.formula.statements import Dosing, InitialValue, Rate
from symprop.core.terms import Apply, Term
from symprop.errors import SympropError, listing
from symprop.nodes import lowering, scope
from symprop.nodes.base import Node, Typesetter
from symprop.nodes.systems import Arrangement, ImplicitNode
from symprop.records import require, store
from symprop.solvers import trajectories
from symprop.solvers.body import moved_by, placeholder
from symprop.solvers.breaks import Breaks
from symprop.solvers.landmarks import Line
from symprop.units.inference import Operand
from symprop.units.unit import TEMPERATURE, Unit

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding


@dataclass(frozen=True)
class Doses:
    """`amount` is added at each of `times`, and again after every `interval` if there is one."""

    amount: Formula
    times: tuple[Formula, ...]
    interval: Formula | None

    @property
    def timing(self) -> tuple[Formula, ...]:
        return (*self.times, self.interval) if self.interval else self.times

    def renamed(self, mapping: Mapping[str, str]) -> Doses:
        times = tuple(time.renamed(mapping) for time in self.times)
        interval = self.interval and self.interval.renamed(mapping)
        return Doses(self.amount.renamed(mapping), times, interval)

    def __str__(self) -> str:
        every = f" every {self.interval}" if self.interval else ""
        return f"{self.amount} at {', '.join(map(str, self.times))}{every}"


@dataclass(frozen=True, repr=False)
class RateNode(ImplicitNode):
    """d`state`/d`along` = `rate`, from the value `initial` at `start`."""

    state: str
    along: str
    rate: Formula
    start: Formula
    initial: Formula
    doses: tuple[Doses, ...] = ()

    @property
    def variable(self) -> str:  # type: ignore[override]
        return self.along

    @property
    def own_name(self) -> str:
        return self.state

    @property
    def has_bare_amount(self) -> bool:
        amounts = self.initial, *(own.amount for own in self.doses)
        return any(not amount.names and amount.steps != (0.0,) for amount in amounts)

    @property
    def equation_formulas(self) -> tuple[Formula, ...]:
        return (self.rate,)

    @property
    def fixed_formulas(self) -> tuple[Formula, ...]:
        """The variable, and then the settings."""
        doses = (part for own in self.doses for part in (own.amount, *own.timing))
        return Formula((self.along,)), self.start, self.initial, *doses

    def check_system(self, members: Mapping[str, Any], arrangement: Arrangement) -> None:
        for name, other in members.items():
            if (other.along, other.start) != (self.along, self.start):
                raise SympropError(
                    f"{self.state!r} and {name!r} form one system, which has one variable and one "
                    f"start. But they start at {self.along} = {self.start} and at {other.along} = "
                    f"{other.start}. Write both alike."
                )
        if len(members) > trajectories.MOST_STATES:
            raise SympropError(
                f"The system of {self.state!r} has {len(members):,} states, and the limit is "
                f"{trajectories.MOST_STATES}. Lump some of them together."
            )
        settings = [name for node in members.values() for name in node.fixed_names[1:]]
        changing = arrangement.changing(self.state, [self.along, *members], settings)
        for name in changing:
            raise SympropError(
                f"The start, the initial values and the doses of {listing(members)} must not "
                f"change along the trajectory, but they use {name!r}. Give that part a name and a "
                "value of its own."
            )
        if self.along in members or (
            self.along not in arrangement.systems
            and arrangement.is_backward(self.along, self.state)
        ):
            raise SympropError(
                f"The variable {self.along!r} depends on the state {self.state!r}. To find when "
                f"a state has some value, write solve {self.along} in (low, high): ..."
            )

    def bind(self, name: str, binding: Binding) -> Term:
        members = binding.arrangement.systems[name]
        states = binding.once(members, lambda: _bind_system(members, binding))
        # A term of its own puts this state's name on it.
        return Apply(functions.IDENTITY, (states[members.index(name)],), name)

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return RateNode(
            mapping.get(self.state, self.state),
            mapping.get(self.along, self.along),
            self.rate.renamed(mapping),
            self.start.renamed(mapping),
            self.initial.renamed(mapping),
            tuple(own.renamed(mapping) for own in self.doses),
        )

    def infer_unit(self, name: str, operand: Callable[[str], Operand]) -> Operand:
        timing = [self.start, *(time for own in self.doses for time in own.timing)]
        time = scope.common_unit(
            name,
            [(repr(self.along), operand(self.along).unit)]
            + [(f"the time {part}", lowering.unit_of(part, name, operand)) for part in timing],
        )
        change = scope.product(lowering.unit_of(self.rate, name, operand), time)
        own = operand(name).unit
        units = [
            ("the initial value", lowering.unit_of_amount(self.initial, name, operand)),
            ("the state", own and scope.in_si(own)),
            (f"the rate times {self.along!r}", change),
            *(("a dose", lowering.unit_of_amount(d.amount, name, operand)) for d in self.doses),
        ]
        unit = scope.common_unit(name, units)
        times = (time for doses in self.doses for time in doses.times)
        lowering.require_one_zero_point([Formula((self.along,)), self.start, *times], name, operand)
        for doses in self.doses:
            for part in filter(None, [doses.amount, doses.interval]):
                lowering.require_change(part, name, operand)
        if unit and unit.dimensions == TEMPERATURE and not self.initial.names:
            if operand(name).awaits_unit:  # a declaration may yet make it a temperature or a rise
                return Operand(replace(unit, is_difference=False, is_open=True))
            if unit.is_open:
                self._require_rise(name, operand, unit)
        return Operand(unit)

    def _require_rise(self, name: str, operand: Callable[[str], Operand], unit: Unit) -> None:
        """A state from a bare 0, with no declared unit, must not be compared with degC."""
        rise = Operand(unit.difference)
        rate = lowering.unit_of(self.rate, name, lambda n: rise if n == name else operand(n))
        if rate and rate.is_reading:
            raise SympropError(
                f"{name!r} starts at a bare 0, where it matters which zero point is meant. Declare "
                f"its unit, as in model.with_units({{{name!r}: 'degC'}})."
            )

    def equation(self, name: str) -> str:
        return repr(self)

    def typeset(self, name: str, notation: Typesetter) -> tuple[str, str]:
        signs, state, d = notation.signs, notation.name(name), notation.text("d")
        start = state + notation.brackets.format(notation.formula(self.start))
        parts = [notation.formula(self.rate), start + signs["="] + notation.formula(self.initial)]
        for own in self.doses:
            times = signs[","].join(map(notation.formula, own.times))
            every = own.interval and notation.spaced("every") + notation.formula(own.interval)
            amount = notation.spaced("+=") + notation.formula(own.amount)
            parts.append(state + amount + notation.spaced("at") + times + (every or ""))
        derivative = notation.fraction.format(d + state, d + notation.name(self.along))
        return derivative, (signs[","] + notation.spaced("")).join(parts)

    @property
    def rate_text(self) -> str:
        return f"{quoted('d' + self.state)}/{quoted('d' + self.along)} = {self.rate}"

    def __repr__(self) -> str:
        state = quoted(self.state)
        doses = (f"{state} += {own}" for own in self.doses)
        return "; ".join([self.rate_text, f"{state}({self.start}) = {self.initial}", *doses])


def rate_nodes(statements: Sequence[Rate | InitialValue | Dosing]) -> Iterator[tuple[str, Node]]:
    """Join each state's rate, initial value and doses in one node."""
    by_state: dict[str, list[Any]] = {}
    for statement in statements:
        by_state.setdefault(statement.state, []).append(statement)
    for state, own in by_state.items():
        rates = list(dict.fromkeys(part for part in own if isinstance(part, Rate)))
        values = list(dict.fromkeys(part for part in own if isinstance(part, InitialValue)))
        if not rates:
            raise SympropError(
                f"{state!r} has {'an initial value' if values else 'a dose'}, but no rate. Write "
                f"d{state}/dt = ... and {state}(0) = ... with it, in one call of Model."
                + f" To define a formula, write {state} = ..., with no brackets."
                * bool(values)
            )
        if len(rates) > 1 or len(values) > 1:
            what = "rates" if len(rates) > 1 else "initial values"
            raise SympropError(f"{state!r} is defined twice: it has two {what}. Keep one.")
        doses = tuple(Doses(*part[1:]) for part in own if isinstance(part, Dosing))
        yield state, RateNode(*rates[0], values[0].start, values[0].value, doses)


def _bind_system(members: Sequence[str], binding: Binding) -> Sequence[Term]:
    nodes = [node for name in members if isinstance(node := binding.nodes[name].implicit, RateNode)]
    first, time, states = nodes[0], placeholder(nodes[0].along), list(map(placeholder, members))
    variables = {first.along: (time, binding.conversion(first.state, first.along))}
    for name, state in zip(members, states, strict=True):
        variables[name] = state, binding.conversion(name, name)
    used = [name for node in nodes for name in node.rate.names]
    with scope.varying(binding, first.state, variables, used) as outside:
        rates = [lowering.term_for(binding, node.state, node.rate) for node in nodes]
    scope.require_no_errors(rates, outside, f"the trajectory of {first.state!r}")
    doses = [
        trajectories.Dose(
            place,
            lowering.term_for(binding, node.state, when),
            lowering.term_for(binding, node.state, own.interval) if own.interval else None,
            lowering.amount_for(binding, node.state, own.amount, is_change=True),
        )
        for place, node in enumerate(nodes)
        for own in node.doses
        for when in own.times
    ]
    initial = [lowering.amount_for(binding, node.state, node.initial) for node in nodes]
    start = lowering.term_for(binding, first.state, first.start)
    moved = moved_by([time, *states], rates, outside)
    # A state with a constant rate, such as a ramped temperature, is as good a clock as time.
    lines = {
        state: None if rate in moved or node.doses else Line(value - rate * start, rate)
        for node, state, rate, value in zip(nodes, states, rates, initial, strict=True)
    }
    breaks = Breaks(rates, time, lines, outside)
    _require_solvable(first, breaks, moved)
    problem = trajectories.Problem(time, states, rates, start, initial, doses)
    wanted = lowering.term_for(binding, first.state, Formula((first.along,)))
    equations = "; ".join(node.rate_text[:80] for node in nodes[:4]) + "; ..." * (len(nodes) > 4)
    return trajectories.states_at(wanted, problem, breaks, outside, equations)


def _require_solvable(node: RateNode, breaks: Breaks, moved: Mapping[Term, None]) -> None:
    for test in breaks.unplaced:
        raise SympropError(
            f"In {test.node or node.state!r}, a rate jumps at a time that is not known in advance, "
            f"so its slopes would be wrong. A test may compare {node.along!r} with a constant, as "
            f"in {node.along} < T. For a limit on a state use min or max, or a smooth step such as "
            "expit((x - limit)/width)."
        )
    for term in moved:
        if not trajectories.can_follow(term):
            raise SympropError(
                f"{term.node!r} changes along the trajectory of {node.state!r}, where only "
                "formulas, tables and solves for one unknown can be evaluated. Write it with "
                f"those, or make it depend on neither {node.along!r} nor a state."
            )


store(RateNode, "rate node", "node")
store(Doses, "doses", check=lambda doses: require(doses.times, "it has no time"))

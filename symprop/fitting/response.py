"""The fitted model behind `fit`: an equation's curve, plus the scatter of a new row."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from symprop.core.formula import functions
from symprop.core.formula.symbolic import to_sympy
from symprop.core.noise import Draw, Noise
from symprop.core.source import Source, new_identity
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term
from symprop.errors import FitWarning, SympropError, warn
from symprop.fitting.left_side import LeftSide
from symprop.fitting.node import FittedModel, Naming
from symprop.fitting.ranges import Ranges
from symprop.fitting.scatter import ScatterSetting
from symprop.nodes.base import Node, Typesetter
from symprop.nodes.binding import Binding
from symprop.nodes.formula import formula_term
from symprop.nodes.systems import ImplicitNode
from symprop.records import NOT_NEGATIVE, TEXT, TEXTS, ListOf, Maybe, Record, Ref, register, require


@dataclass(frozen=True, eq=False)
class FittedEquation(FittedModel):
    """The scatter adds to the `right` side, and the `left` side is then undone."""

    right: Node
    left: LeftSide
    scatter: Source
    # None where each row had a sigma of its own, which says nothing of a new row.
    deviation: float | None
    features: tuple[str, ...]
    # The training ranges of the names in `ranged`, beyond which a prediction warns.
    ranges: Ranges | None = None
    ranged: tuple[str, ...] = ()
    naming: Naming = field(default_factory=Naming)
    features_describe_specimen = False  # they are conditions, at which replicates are usual

    @property
    def outputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.left.response,)

    @property
    def implicit(self) -> ImplicitNode | None:
        return self.right.implicit

    def arguments(self, output: int) -> tuple[str, ...]:
        names = (*self.right.arguments, *self.left.other_names, *self.ranged)
        return tuple(name for name in names if name != self.left.response)

    def feature_terms(self, binding: Binding) -> list[Term]:
        # A feature is gone if `.replace` redefined the only formula that used it.
        return [self._as_fitted(name, binding) for name in self.features if name in binding]

    def _as_fitted(self, feature: str, binding: Binding) -> Term:
        """Return a feature in its training unit, which only a node that uses it converts to."""
        users = list(self.arguments(0))
        if feature in users:
            return binding[feature]
        for user in users:
            arguments = binding.nodes[user].arguments if user in binding.nodes else ()
            if feature in arguments and user != feature:
                converted: Term = binding.conversion(user, feature)(binding[feature])
                return converted
            users += [name for name in arguments if name not in users]
        return binding[feature]

    def observe(
        self, features: Sequence[Term], draw: Draw, setting: ScatterSetting, binding: Binding
    ) -> Sequence[Term]:
        name = self.left.response
        if self.ranges and all(feature in binding for feature in self.ranged):
            self.ranges.check_once(
                binding, [self._as_fitted(f, binding) for f in self.ranged], self.ranged, name
            )

        def response(left: Term) -> Term:
            return self.left.undone(
                left, binding.__getitem__, lambda formula, term: formula_term(formula, name, term)
            )

        right = Apply(functions.IDENTITY, (self.right.bind(name, binding),), name)
        if setting.is_bare:
            return [response(right)]
        if self.deviation is None and setting.std is None:
            warn(
                FitWarning,
                f"The scatter of a new {name!r} is unknown, because each row of the fit had its "
                "own sigma, and is left out. State it with .with_scatter(std=...), or use "
                ".with_scatter(std=0) for the bare curve.",
            )
            return [response(right)]
        deviation = self.row_deviation(response(right), setting, binding)
        return [response(right + self.scatter_term(deviation, features, draw, setting, binding))]

    def row_deviation(self, curve: Term, setting: ScatterSetting, binding: Binding) -> Term:
        """Return the standard deviation of each new row's own scatter."""
        name = self.left.response
        return setting.deviation(Constant(self.deviation or 0.0, name), name, binding, curve)

    def scatter_term(
        self,
        deviation: Term,
        features: Sequence[Term],
        draw: Draw,
        setting: ScatterSetting,
        binding: Binding,
    ) -> Term:
        """Return what the scatter adds to the right side."""
        return deviation * Noise(draw, 0, ZERO, ONE)

    def mean_of(self, readings: int) -> FittedEquation:
        """Return the model of the mean of new readings, whose scatter no other prediction has."""
        scatter = replace(self.scatter, identity=new_identity())
        return replace(
            self, scatter=scatter, deviation=self.deviation and self.deviation / readings**0.5
        )

    def check_setting(self, setting: ScatterSetting) -> None:
        if self.deviation is None and setting.weight is not None:
            raise SympropError(
                f"The fit of {self.left.response!r} had a sigma for each row, so there is no "
                "scatter for a weight to scale. Give with_scatter(std=...)."
            )

    def renamed(self, mapping: Mapping[str, str]) -> FittedEquation:
        return replace(
            self,
            right=self.right.renamed(mapping),
            left=self.left.renamed(mapping),
            scatter=self.scatter.renamed(mapping),
            features=tuple(mapping.get(name, name) for name in self.features),
            ranged=tuple(mapping.get(name, name) for name in self.ranged),
            naming=self.naming.renamed(mapping),
        )

    def symbolic(self, output: int, name: str, argument: Callable[[str], Any]) -> Any:
        right = self.right.symbolic(name, argument)
        return None if right is None else self.left.undone(right, argument, to_sympy)

    def typeset(self, output: int, is_bare: bool, notation: Typesetter) -> tuple[str, str]:
        scatter = "" if is_bare else notation.signs["+"] + notation.text("scatter")
        left, right = self.right.typeset(self.left.response, notation)
        if self.implicit:  # the scatter adds to its solution, and is no part of its equation
            return left, right
        return notation.formula(self.left.formula), right + scatter

    def describe(self, output: int) -> str:
        if self.implicit:
            return f"<solution of> ({self.right!r}) + <scatter>"
        solved = f"<solution of> {self.left.formula} = " if self.left.inverses else ""
        return f"{solved}{self.right!r} + <scatter>"


def check_equation(equation: FittedEquation) -> None:
    require(len(equation.scatter.laws) == 1, "its scatter has several members")
    require(equation.scatter.role == "scatter", "its scatter is another kind of source")


EQUATION_FIELDS = {
    "right": Ref("node"),
    "left": Ref("left side"),
    "scatter": Ref("source"),
    "deviation": Maybe(NOT_NEGATIVE),
    "features": TEXTS,
    "ranges": Maybe(Ref("ranges", "features")),
    "ranged": ListOf(TEXT, "features"),
    "naming": Ref("naming"),
}
register(
    Record("fitted equation", "estimator", FittedEquation, EQUATION_FIELDS, check=check_equation)
)

"""The mean behind `fit`: an equation's curve. Its error is that of the parameters' own nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.symbolic import to_sympy
from symprop.core.formula_terms import formula_term
from symprop.core.terms import ONE, Apply, Term
from symprop.fitted.mean import Mean, Prediction
from symprop.fitting.problem.left_side import LeftSide
from symprop.nodes.base import Node, Typesetter
from symprop.nodes.binding import Binding
from symprop.nodes.systems import ImplicitNode
from symprop.records import require


@dataclass(frozen=True, eq=False)
class FormulaMean(Mean):
    """The scatter adds to the `right` side, and the `left` side is then undone."""

    right: Node
    left: LeftSide

    features_describe_specimen = False  # they are conditions, at which replicates are usual

    @property
    def name(self) -> str:
        return self.left.response

    @property
    def implicit(self) -> ImplicitNode | None:
        return self.right.implicit

    def arguments(self, features: Sequence[str]) -> Sequence[str]:
        return *self.right.arguments, *self.left.other_names

    def feature_terms(self, features: Sequence[str], binding: Binding) -> list[Term]:
        # A feature is gone if `.replace` redefined the only formula that used it.
        return [self._as_fitted(name, binding) for name in features if name in binding]

    def _as_fitted(self, feature: str, binding: Binding) -> Term:
        """Return a feature in its training unit, which only a node that uses it converts to."""
        users = [name for name in self.arguments(()) if name != self.name]
        if feature in users:
            return binding[feature]
        for user in users:
            arguments = binding.nodes[user].arguments if user in binding.nodes else ()
            if feature in arguments and user != feature:
                converted: Term = binding.conversion(user, feature)(binding[feature])
                return converted
            users += [name for name in arguments if name not in users]
        return binding[feature]

    def predict(self, features: Sequence[Term], binding: Binding) -> Prediction:
        right = Apply(functions.IDENTITY, (self.right.bind(self.name, binding),), self.name)
        return Prediction([right], [], [[ONE]])

    def inverse_link(self, terms: Sequence[Term], binding: Binding) -> Sequence[Term]:
        def build(formula: Formula, term_of: Callable[[str], Term]) -> Term:
            return formula_term(formula, self.name, term_of)

        return [self.left.undone(terms[0], binding.__getitem__, build)]

    def renamed(self, mapping: Mapping[str, str]) -> FormulaMean:
        return FormulaMean(self.right.renamed(mapping), self.left.renamed(mapping))

    def symbolic(
        self, output: int, name: str, features: Sequence[str], argument: Callable[[str], Any]
    ) -> Any:
        right = self.right.symbolic(name, argument)
        return None if right is None else self.left.undone(right, argument, to_sympy)

    def typeset(self, is_bare: bool, notation: Typesetter) -> tuple[str, str]:
        scatter = "" if is_bare else notation.signs["+"] + notation.text("scatter")
        left, right = self.right.typeset(self.name, notation)
        if self.implicit:  # the scatter adds to its solution, and is no part of its equation
            return left, right
        return notation.formula(self.left.formula), right + scatter

    def check(self, features: Sequence[str], outputs: Sequence[str]) -> None:
        require(outputs == (self.name,), "its output is not its response")

    def describe(self) -> str:
        if self.implicit:
            return f"<solution of> ({self.right!r}) + <scatter>"
        solved = f"<solution of> {self.left.formula} = " if self.left.inverses else ""
        return f"{solved}{self.right!r} + <scatter>"

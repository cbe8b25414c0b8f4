"""One node of a model as a plain function: `Model.lambdify`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from symprop.arrays import Numbers, public
from symprop.core.evaluation import choose_engine, leaf_values
from symprop.core.noise import Noise
from symprop.core.source import ALEATORIC, EPISTEMIC
from symprop.core.tape import Tape
from symprop.core.terms import Constant, Term
from symprop.errors import SympropError, collected_warnings, listing
from symprop.methods.linear import FirstOrder
from symprop.nodes.base import NodeColumn
from symprop.nodes.complex_input import ComplexNode
from symprop.nodes.data import Data
from symprop.nodes.formula import FormulaNode
from symprop.nodes.values import EstimateNode

if TYPE_CHECKING:
    from symprop.model import Model

Lambdified = Callable[..., tuple[Numbers, Numbers, Numbers]]


def lambdified(model: Model, output: str) -> Lambdified:
    names = model.inputs

    def first_order(values: tuple[Any, ...], engine: str) -> FirstOrder:
        with collected_warnings():  # a loop would repeat them at every step
            bound = model._bind(Data(dict(zip(names, values, strict=True)), copy=True), None)
            bound.require([output])
            found = FirstOrder(bound.terms[output], engine)
            found.required_terms  # noqa: B018
        return found

    compiled = _compiled(model, first_order)
    engine = "numba" if compiled else "auto"

    def function(*values: Any) -> tuple[Numbers, Numbers, Numbers]:
        if len(values) != len(names):
            raise SympropError(
                f"The function of {output!r} got {len(values)} arguments, but takes the model's "
                f"{len(names)} inputs, in their order: {listing(names) or 'none'}."
            )
        are_numbers = all(isinstance(value, float | int) for value in values)
        if compiled and are_numbers:
            figures: tuple[float, float, float] = compiled(*map(float, values))
            if math.isfinite(sum(figures)):  # else a step may have overflowed, which NumPy mends
                return figures
        found = first_order(values, "auto" if are_numbers else engine)
        with collected_warnings():
            value = public(found.value)
        return value, public(found.variance(EPISTEMIC)), public(found.variance(ALEATORIC))

    function.__doc__ = f"({', '.join(names)}) -> {output}, its epistemic and aleatoric variance"
    if compiled:  # numba then takes the function for its compiled form
        vars(function)["_numba_type_"] = compiled._numba_type_
    return function


def _compiled(model: Model, first_order: Callable[[tuple[Any, ...], str], FirstOrder]) -> Any:
    """Return the numba function of single numbers, or None unless the output is formulas alone."""
    nodes = (node for node in model._nodes.values() if not node.binds_blindly)
    is_blind = all(isinstance(node, FormulaNode | EstimateNode | ComplexNode) for node in nodes)
    if not is_blind or choose_engine("numba", 1) != "numba":
        return None
    arguments: list[Term] = [Constant(math.nan, name) for name in model.inputs]
    found = first_order(tuple(NodeColumn(EstimateNode(term)) for term in arguments), "numpy")
    tape = Tape(found.required_terms)
    is_plain = all(isinstance(leaf, Constant | Noise) and not leaf.shape for leaf in tape.leaves)
    if not is_plain or found.contributions.jacobians:
        return None
    from symprop.compiler.scalar import scalar_function

    return scalar_function(tape, arguments, leaf_values(tape, "numpy"))

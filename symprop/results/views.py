"""What plots, pages, files, Dask and the command line may know of models and results.

`view(x)` offers it by plain names, which stay out of the public API. So those packages never read a
private attribute, and this module alone must follow when one changes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, overload

from symprop.arrays import Array
from symprop.core.terms import Term
from symprop.errors import SympropWarning
from symprop.inputs.base import Input
from symprop.methods.base import Method, Propagation
from symprop.methods.monte_carlo import Simulation
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.declared_units import Declared
from symprop.results.budget import Budget, Line
from symprop.results.estimate import Estimate
from symprop.results.result import Result
from symprop.units.unit import Unit


class _View:
    """Each annotated name of a subclass reads the private attribute of that name."""

    def __init__(self, viewed: object) -> None:
        self._viewed = viewed

    if not TYPE_CHECKING:  # or else any name would pass the type checker

        def __getattr__(self, name: str) -> Any:
            if name not in type(self).__annotations__:
                raise AttributeError(f"{type(self).__name__} does not offer {name!r}")
            return getattr(self._viewed, f"_{name}")


class ModelView(_View):
    nodes: Mapping[str, Node]
    declared: Mapping[str, Declared]
    # The networkx graph itself, which must not be changed.
    graph: Any
    # Sets the nodes and units of a model that is being loaded.
    define: Callable[[dict[str, Node], Mapping[str, Declared]], None]
    # These two are a Fit's alone: its `FitDetails`, and the model that reads it backwards.
    details: Any
    backwards: Callable[[str, int, str | None], Model]


class InputView(_View):
    # The parameters that are single numbers.
    scalars: Callable[[], dict[str, float]]
    # Raises if a parameter or an option is bad.
    check: Callable[[], None]


class ResultView(_View):
    terms: Mapping[str, Term]
    units: Mapping[str, Unit]
    method: Method
    model: Model | None
    warnings: list[SympropWarning]


class EstimateView(_View):
    # `term` is `root`, one of the model's `terms`, after the selections and sums in `steps`.
    term: Term
    root: Term
    steps: tuple[Callable[[Term], Term], ...]
    terms: Mapping[str, Term]
    units: Mapping[str, Unit]
    model: Model | None
    method: Method
    propagation: Propagation
    index: Any
    unit: Unit | None
    # Its name with its unit.
    title: str
    # The term of an upstream node, or a clear error.
    node: Callable[[str], Term]
    # Numbers that go with its rows, in its unit. The text names them in a message.
    per_row: Callable[[Any, str], Array]
    # Its term, with some upstream terms replaced.
    with_replaced: Callable[[dict[Term, Term]], Term]
    simulation: Callable[[], Simulation]
    # The estimate itself, once it has been propagated and its warnings issued.
    checked: Callable[[], Estimate]


class BudgetView(_View):
    title: str
    lines: list[Line]
    # The standard deviation of each kind.
    kinds: dict[str, float]
    notes: list[str]
    # The share of the variance that a contribution has.
    share: Callable[[float], float]


_VIEWS = {
    Model: ModelView,
    Result: ResultView,
    Estimate: EstimateView,
    Budget: BudgetView,
    Input: InputView,
}


@overload
def view(viewed: Model) -> ModelView: ...
@overload
def view(viewed: Result) -> ResultView: ...
@overload
def view(viewed: Estimate) -> EstimateView: ...
@overload
def view(viewed: Budget) -> BudgetView: ...
@overload
def view(viewed: Input) -> InputView: ...
def view(viewed: Any) -> Any:
    return next(offered(viewed) for kind, offered in _VIEWS.items() if isinstance(viewed, kind))

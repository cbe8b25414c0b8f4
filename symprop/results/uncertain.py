"""`uncertain`: one estimate, without writing a model."""

import inspect
import numbers
from contextlib import suppress
from typing import Any

from symprop.core.formula import functions
from symprop.core.formula.formula import ATOM, SUM
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source, new_identity
from symprop.core.terms import Apply, Constant
from symprop.errors import SympropError, suggestion
from symprop.inputs.base import Input
from symprop.inputs.distributions import Normal
from symprop.methods.adaptive import Adaptive
from symprop.model import Model
from symprop.nodes.base import Node, first_estimate, gathered
from symprop.nodes.binding import Binding
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.formula import FormulaNode
from symprop.printing.rounding import measurement
from symprop.results.estimate import Estimate
from symprop.results.result import Result

_METHOD = Adaptive()
_OPTIONS = list(inspect.signature(Normal).parameters)[2:]


def uncertain(value: Any, std: Any = None, *, name: str | None = None, **options: Any) -> Estimate:
    """Return one uncertain quantity, ready for arithmetic and NumPy's functions.

    Each call makes a new, independent source, except that one distribution object under one name
    is always the same quantity.

    Parameters
    ----------
    value : float, array_like, pint.Quantity, distribution, str or list of Estimate
        The value; or a whole distribution, such as ``Uniform(1, 2)``; or text with an
        uncertainty, such as ``"1.23(4) mm"``. Elements of an array have independent errors. A
        list or a pandas column of estimates and numbers becomes one estimate, with their sources.
    std : float, array_like or pint.Quantity, optional
        The standard uncertainty of a plain value.
    name : str, optional
        Its name in budgets and in `Estimate.sensitivity`. By default it goes by its value.
    **options
        Those of `Normal`, such as ``rel``, ``kind``, ``dof`` and ``unit``.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> import numpy as np
    >>> from symprop import uncertain
    >>> length, period = uncertain(0.9942, 0.0005, name="L"), uncertain("2.001(2)", name="T")
    >>> g = 4 * np.pi**2 * length / period**2
    >>> g.named("g")
    g = 9.803(20)
    >>> round(g.budget().shares["T"], 2)
    0.94
    """
    if isinstance(value, Estimate):
        raise SympropError(
            f"{value.name!r} is an estimate already. Add uncertain(0, std) to give it a further "
            "error, or use .named() to rename it."
        )
    if _is_number(value) and _is_number(std) and std >= 0 and name is None and not options:
        return _of_numbers(value, std)
    if first_estimate(value) is not None:
        if std is not None or options:
            raise SympropError(
                "uncertain got estimates, which state their own uncertainty and unit. Gather them "
                "alone, and add uncertain(0, std) to give them a further error."
            )
        whole: Estimate = gathered(value)
        return whole if name is None else whole.named(name)
    label = _label(value, std) if name is None else name
    if isinstance(value, Node):
        raise SympropError(f"Declare {value!r:.60} in a Model, which gives it a name.")
    if isinstance(value, str | Input):
        stated = _as_stated(value, std, options)
    else:
        for option in options.keys() - _OPTIONS:
            hint = suggestion(option, _OPTIONS)
            raise SympropError(f"uncertain has no option {option!r}. {hint}")
        stated = Normal(value, std, **options)
    node = as_node(label, stated)
    if node.arguments or isinstance(node, FormulaNode):
        raise SympropError(
            f"uncertain got {value!r:.60}, which is or uses a formula. Give a value with its "
            "uncertainty, such as '1.23(4) mm', or declare it in a Model."
        )
    if node.unit:
        result = Model({label: node}).propagate(outputs=[])
    else:  # a model's graph would take most of the time
        bound = Binding({label: node}, [label], [], Data(None, copy=False))
        result = Result(bound.terms, [], _METHOD, bound.data.index)
    estimate = result._estimate_of(label, _METHOD, is_deferred=True)
    estimate._binding = SUM if " " in label and not name else ATOM
    return estimate


def _is_number(value: Any) -> bool:
    return isinstance(value, float | int) and abs(value) < 1e308


def _of_numbers(value: float, std: float) -> Estimate:
    """What binding `Normal(value, std)` gives, which has nothing here to convert or to check."""
    label = measurement(float(value), float(std))
    centre, deviation = Constant(value, label), Constant(std, label)
    draw = Draw(Population(Source(new_identity(), (label,)), (), (centre, deviation)))
    term = Apply(functions.ADD, (centre, deviation * Noise(draw, 0, centre, deviation)), label)
    term.nominal = centre.value + 0.0
    binding = SUM if " " in label else ATOM
    return Estimate(label, term, {label: term}, _METHOD, _is_deferred=True, _binding=binding)


def _as_stated(value: str | Input, std: Any, options: dict[str, Any]) -> Any:
    if std is not None or options:
        raise SympropError(
            f"uncertain got {value!r:.60}, which states its own uncertainty, and also "
            f"{'std' if std is not None else next(iter(options))}. Give a plain value, or put "
            "that option in the distribution."
        )
    return value


def _label(value: Any, std: Any) -> str:
    if isinstance(value, numbers.Real) and isinstance(std, numbers.Real):
        with suppress(OverflowError):  # `Normal` explains such a number, and a negative `std`
            if float(std) >= 0:
                return measurement(float(value), float(std))
    if isinstance(value, str):
        return value.strip() or "input"
    return type(value).__name__.lower() if isinstance(value, Input) else "input"

"""Formulas to and from sympy."""

import math
from collections.abc import Callable
from typing import Any

import sympy

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula, Step
from symprop.core.formula.operation import Operation, row_of
from symprop.core.formula.parser import MAX_FORMULA_LENGTH, MAX_NESTING
from symprop.errors import SympropError

# For what `row_of` does not find: operators, and namesakes of ours such as sympy.codegen's expm1.
_BY_CLASS_NAME: dict[str, Operation] = {
    **functions.FUNCTIONS,
    "Add": functions.ADD,
    "And": functions.AND,
    "Cbrt": functions.FUNCTIONS["cbrt"],
    "Max": functions.MAXIMUM,
    "Min": functions.MINIMUM,
    "Mul": functions.MULTIPLY,
    "Not": functions.NOT,
    "Or": functions.OR,
    "Pow": functions.POWER,
}
_RECIPROCALS = {
    "sec": "cos",
    "csc": "sin",
    "cot": "tan",
    "sech": "cosh",
    "csch": "sinh",
    "coth": "tanh",
}


def to_sympy(formula: Formula, symbol: Callable[[str], Any] = sympy.Symbol) -> Any:
    """Return a formula as a sympy expression. `symbol` gives the expression for each name."""
    return formula.fold(sympy_number, symbol, lambda operation, *args: operation.symbolic(*args))


def sympy_number(number: float) -> Any:
    whole = float(number).is_integer() and abs(number) < 1e9
    return sympy.Integer(int(number)) if whole else sympy.Float(number)


def from_sympy(expression: Any) -> Formula:
    """Return a sympy expression as a formula, or raise if formulas cannot say it."""
    steps: list[Step] = []
    _require_number(expression)
    _append(expression, steps, depth=0)
    return Formula(tuple(steps))


def _require_number(expression: Any) -> None:
    if not isinstance(expression, sympy.Expr):
        raise SympropError(
            f"{expression} is not a number. To count a test, use Piecewise((1, test), (0, True))."
        )


def _require_comparisons(tests: Any) -> None:
    for test in tests:
        if isinstance(test, sympy.Symbol):
            raise SympropError(f"{test} is used as a test. Write a comparison, as in {test} > 0.")


def _append(expression: Any, steps: list[Step], depth: int) -> None:
    if depth > MAX_NESTING or len(steps) > MAX_FORMULA_LENGTH:
        raise SympropError(
            f"The sympy expression nests more than {MAX_NESTING} deep, or has more than "
            f"{MAX_FORMULA_LENGTH:,} parts. Split it into several equations."
        )
    for part in _postfix(expression):
        if isinstance(part, float | str | Operation):
            steps.append(part)
        else:
            _append(part, steps, depth + 1)


def _postfix(expression: Any) -> list[Any]:
    """One level of an expression: steps, and the subexpressions that stand among them."""
    kind = type(expression).__name__
    if isinstance(expression, sympy.Symbol):
        return [str(expression.name)]
    if expression is sympy.pi:
        return [functions.PI]
    if expression is sympy.true or expression is sympy.false:
        return [float(bool(expression))]
    if expression.is_Atom:
        if not expression.is_number:
            raise SympropError(
                f"The formula holds sympy's {kind} {expression}, which is neither a number nor a "
                "plain symbol. Use sympy.Symbol for it, and give its value as a node."
            )
        size = abs(float(expression)) if expression.is_real else math.nan
        if not (0 < size < math.inf or expression.is_zero):
            raise SympropError(
                f"The formula holds {expression}, which is no real number in the range of float64. "
                "For a quantity of that name, use sympy.Symbol."
            )
        return [float(expression)]
    if expression.is_Relational:
        return [expression.lhs, expression.rhs, functions.COMPARISONS[expression.rel_op]]
    if kind == "Piecewise":
        return _piecewise(expression.args)
    if kind == "Heaviside":
        step, at_zero = expression.args
        return _piecewise([(0.0, step < 0), (1.0, step > 0), (at_zero, sympy.true)])
    if kind in ("And", "Or", "Not"):
        _require_comparisons(expression.args)
    if kind == "ITE":
        return [expression.to_nnf()]
    if kind in _RECIPROCALS:
        return [1.0, *expression.args, functions.FUNCTIONS[_RECIPROCALS[kind]], functions.DIVIDE]
    if (row := row_of(expression)) and row[0].name in functions.FUNCTIONS:
        return [*row[1], row[0]]
    operation = _BY_CLASS_NAME.get(kind)
    # An argument more than ours means another function, as a branch of LambertW does.
    is_another = operation and operation.arity == 1 and len(expression.args) > 1 and kind != "log"
    if not operation or is_another or isinstance(expression, sympy.core.function.AppliedUndef):
        raise SympropError(
            f"{kind} is not a function that formulas know, in {expression!s:.80}. "
            "Wrap a NumPy version of it in symprop.Function."
        )
    first, *rest = expression.args
    if kind == "log" and rest:  # unevaluated, with a base
        return [first, operation, *rest, operation, functions.DIVIDE]
    if not rest:
        return [first, operation]
    return [first, *(part for argument in rest for part in (argument, operation))]


def _piecewise(cases: Any) -> list[Any]:
    *earlier, (last, last_test) = cases
    if last_test is not sympy.true:
        raise SympropError(
            f"The Piecewise has no value where {last_test} fails. End it with (value, True)."
        )
    _require_comparisons([test for _, test in earlier])
    choices = [part for value, test in earlier for part in (test, value)]
    return [*choices, last, *[functions.CHOOSE] * len(earlier)]

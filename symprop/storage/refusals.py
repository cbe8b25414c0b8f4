"""Why something cannot be saved, and what to do instead."""

from typing import Any

from symprop.core.noise import Field
from symprop.core.routines import Routine
from symprop.core.terms import Term
from symprop.nodes.function import Function
from symprop.records import Unstorable

_PICKLE = "A model also pickles, but a pickle runs code and needs the same library versions."


def refusal(value: Any) -> Unstorable:
    if isinstance(value, Function):
        return Unstorable(
            "a Python function, and a model file holds no code",
            f"Write it as a formula, or save the rest and add it after loading. {_PICKLE}",
        )
    if isinstance(value, Term | Field | Routine):
        return unstorable_estimate()
    # A class that wraps another library's object says what it is, and what to do instead.
    if found := getattr(value, "unstorable", None):
        return Unstorable(f"{found[0]}, and a model file holds no code", f"{found[1]} {_PICKLE}")
    return Unstorable(
        f"a {type(value).__name__}, which the file format does not know",
        f"Use one of symprop's own classes. {_PICKLE}",
    )


def unstorable_estimate() -> Unstorable:
    return Unstorable(
        "an estimate that came from a Function, from a Dask frame, from an estimator's "
        "predictions or from the joint parameters of several estimators",
        "Build the model from the model that gave that estimate, and not from its result. For one "
        "number whose correlations do not matter, use Normal(estimate.value, estimate.std).",
    )

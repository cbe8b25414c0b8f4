"""`from_sklearn`: the way in."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from symprop.adapters.categories import encode
from symprop.adapters.node import Adapted
from symprop.adapters.pipeline import unwrap
from symprop.adapters.training import Training
from symprop.arrays import as_floats
from symprop.errors import SympropError
from symprop.fitting.fitted import Fit
from symprop.inputs.source import ALEATORIC, Source, new_identity

# Each has accepts(last_step) and adapt(last_step, basis, training), which gives a Predictor.
_FAMILIES = ("least_squares", "forest")


def from_sklearn(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    outputs: Sequence[str] | str | None = None,
    features: Sequence[str] | str | None = None,
    name: str | None = None,
    sample_weight: Any = None,
    variance: str | None = None,
) -> Fit:
    """A fitted estimator as a model, from X's columns to y's, with its uncertainty."""
    parts = unwrap(estimator, X, y)
    raw = np.asarray(X, dtype=object if parts.categories else None)
    Y = as_floats(y, "y").reshape(len(raw), -1)
    features = features or getattr(X, "columns", [f"x{i}" for i in range(raw.shape[1])])
    default = ["y"] if Y.shape[1] == 1 else [f"y{i}" for i in range(Y.shape[1])]
    outputs = outputs or getattr(y, "columns", [y.name] if getattr(y, "name", None) else default)
    features = tuple([features] if isinstance(features, str) else features)
    outputs = tuple([outputs] if isinstance(outputs, str) else outputs)
    columns = [
        encode(column, parts.categories[place], features[place])
        if place in parts.categories
        else as_floats(column, "X")
        for place, column in enumerate(raw.T)
    ]
    weights = None if sample_weight is None else as_floats(sample_weight, "sample_weight")
    training = Training(
        features,
        outputs,
        estimator,
        X,
        y,
        np.column_stack(columns),
        parts.link.forward(Y),
        parts.categories,
        weights,
        variance,
    )
    for family_name in _FAMILIES:
        family = importlib.import_module(f"symprop.adapters.{family_name}")
        if family.accepts(parts.last_step):
            predictor = family.adapt(parts.last_step, parts.basis, training)
            break
    else:
        raise SympropError(f"{type(parts.last_step).__name__} has no adapter.")
    identity = new_identity()
    shared = {"dof": predictor.dof, "title": name, "variance_estimate": identity}
    fit = Source(identity, outputs, role="fit", learning_rate=predictor.learning_rate, **shared)
    scatter = Source(
        new_identity(),
        outputs,
        ALEATORIC,
        role="scatter",
        laws=predictor.scatter_laws,
        holds_model_error=predictor.scatter_holds_model_error,
        note=predictor.budget_note,
        **shared,
    )
    notes = (*parts.basis.notes, *parts.link.notes)
    adapted = Adapted(
        predictor, features, outputs, fit, scatter, parts.link, parts.categories, notes
    )
    return Fit._of(adapted.nodes(), adapted)

"""The records of a pipeline's steps, and of transformations of its target."""

from typing import Any

import numpy as np

from symprop.adapters.pipelines.arithmetic_steps import (
    Elementwise,
    Harmonics,
    Monomials,
    Projection,
    Rescaling,
)
from symprop.adapters.pipelines.basis import (
    Chain,
    Gaps,
    Imputation,
    RawFeatures,
    Selection,
    SideBySide,
)
from symprop.adapters.pipelines.categories import CategoryValues, Encoding
from symprop.adapters.pipelines.link import ChainedLink, FunctionLink, Link, ScaledLink
from symprop.adapters.pipelines.splines import Splines
from symprop.records import (
    NUMBER,
    ArrayOf,
    ListOf,
    Text,
    floats,
    gappy,
    require,
    require_below,
    store,
)
from symprop.storage.estimate_records import FUNCTION


def _check_encoding(step: Encoding) -> None:
    require(step.keys.size and _is_sorted(step.keys), "its keys are not sorted")
    require_below(step.columns, len(step.titles), "a column", least=-1)


def _check_splines(step: Splines) -> None:
    # SciPy's compiled evaluation takes all this on trust.
    count, degree = len(step.coefficients), step.degree
    require(degree < count == len(step.knots) - degree - 1, "its knots do not suit its degree")
    require(_is_sorted(step.knots), "its knots are not sorted")
    has_tails = step.extrapolation in ("constant", "linear")
    require(has_tails == (step.tails is not None), "its tails do not suit its extrapolation")


def _is_sorted(numbers: Any) -> bool:
    return np.array_equal(np.sort(numbers), numbers, equal_nan=True)


# A column that was missing throughout the training has no centre or scale.
_EACH = gappy("columns")

store(RawFeatures, "raw features", "step")
store(Gaps, "gaps", "step")
store(Selection, "selection", "step", positions="kept")
store(Imputation, "imputation", "step", kept="kept", fill=gappy("kept"))
store(Chain, "chain", "step")
store(SideBySide, "side by side", "step")
store(
    Rescaling,
    "rescaling",
    "step",
    centre=_EACH,
    divisor=_EACH,
    factor=_EACH,
    offset=_EACH,
    limits=ListOf(NUMBER, 2),
)
store(Projection, "projection", "step", axes="*, columns", shift="columns", spread="columns")
store(Elementwise, "elementwise", "step", function=FUNCTION)
store(Monomials, "monomials", "step")
store(Harmonics, "harmonics", "step", periods="*")
store(
    CategoryValues,
    "category values",
    "step",
    features="features",
    values=ListOf(floats(None), "features"),
)
store(
    Encoding,
    "encoding",
    "step",
    keys=gappy("keys"),
    labels="keys",
    columns=ArrayOf("int64", "keys"),
    values=gappy("keys"),
    check=_check_encoding,
)
store(
    Splines,
    "splines",
    "step",
    knots="*",
    coefficients="*, columns",
    extrapolation=Text("error", "constant", "linear", "continue", "periodic"),
    tails="2, 2, columns",
    check=_check_splines,
)
store(Link, "no link", "link")
store(ScaledLink, "scaled link", "link")
store(FunctionLink, "function link", "link", function=FUNCTION, inverse_function=FUNCTION)
store(ChainedLink, "chained link", "link")

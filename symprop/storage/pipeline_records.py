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
    GAP_CODES,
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
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    TEXTS,
    ArrayOf,
    ListOf,
    Maybe,
    Record,
    Ref,
    Text,
    floats,
    register,
    require,
    require_below,
)
from symprop.storage.estimate_records import FUNCTION

BASIS, LINK = Ref("step"), Ref("link")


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
_EACH = Maybe(floats("columns", gaps=True))

register(
    Record("raw features", "step", RawFeatures, {}),
    Record("gaps", "step", Gaps, {"features": ListOf(COUNT), "gap_codes": GAP_CODES}),
    Record("selection", "step", Selection, {"positions": ListOf(COUNT, "kept")}),
    Record(
        "imputation",
        "step",
        Imputation,
        {
            "kept": Ref("selection", "kept"),
            "fill": floats("kept", gaps=True),
            "flagged": Ref("selection"),
        },
    ),
    Record("chain", "step", Chain, {"steps": ListOf(BASIS), "remarks": TEXTS}),
    Record("side by side", "step", SideBySide, {"parts": ListOf(BASIS)}),
    Record(
        "rescaling",
        "step",
        Rescaling,
        {
            "centre": _EACH,
            "divisor": _EACH,
            "factor": _EACH,
            "offset": _EACH,
            "limits": Maybe(ListOf(NUMBER, 2)),
        },
    ),
    Record(
        "projection",
        "step",
        Projection,
        {"axes": floats(None, "columns"), "shift": floats("columns"), "spread": floats("columns")},
    ),
    Record("elementwise", "step", Elementwise, {"function": FUNCTION}),
    Record("monomials", "step", Monomials, {"factors": ListOf(ListOf(COUNT))}),
    Record("harmonics", "step", Harmonics, {"periods": floats(None), "count": COUNT}),
    Record(
        "category values",
        "step",
        CategoryValues,
        {"features": ListOf(COUNT, "features"), "values": ListOf(floats(None), "features")},
    ),
    Record(
        "encoding",
        "step",
        Encoding,
        {
            "keys": floats("keys", gaps=True),
            "labels": Maybe(ListOf(TEXT, "keys")),
            "columns": ArrayOf("int64", "keys"),
            "values": floats("keys", gaps=True),
            "titles": TEXTS,
        },
        check=_check_encoding,
    ),
    Record(
        "splines",
        "step",
        Splines,
        {
            "knots": floats(None),
            "coefficients": floats(None, "columns"),
            "degree": COUNT,
            "extrapolation": Text("error", "constant", "linear", "continue", "periodic"),
            "tails": Maybe(floats(2, 2, "columns")),
            "zero_if_missing": FLAG,
        },
        check=_check_splines,
    ),
    Record("no link", "link", Link, {}),
    Record("scaled link", "link", ScaledLink, {"scaling": Ref("rescaling")}),
    Record(
        "function link", "link", FunctionLink, {"function": FUNCTION, "inverse_function": FUNCTION}
    ),
    Record("chained link", "link", ChainedLink, {"links": ListOf(LINK)}),
)

"""The records of what `fit` finds."""

import math

import numpy as np

from symprop.fitting.covariance import Covariance
from symprop.fitting.dependence import Dependence
from symprop.fitting.details import AdjustedTraining, LeastSquares, ObservedFit, Training
from symprop.fitting.equation import FitEquation, FitSystem
from symprop.fitting.new_rows import Series, SeriesInUnit, Specimens, StructuredEquation
from symprop.fitting.observations import Observations
from symprop.fitting.options import Parameters
from symprop.fitting.reporting import DEVIATION, DOF
from symprop.fitting.response import EQUATION_FIELDS, check_equation
from symprop.fitting.weighting import Weighting
from symprop.nodes.values import EstimateNode, InputNode
from symprop.records import (
    COUNT,
    FINITE,
    FLAG,
    FORMULA,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    TEXT,
    TEXTS,
    ArrayOf,
    ListOf,
    MapOf,
    Maybe,
    Record,
    Ref,
    Text,
    floats,
    register,
    require,
    require_below,
)
from symprop.storage.input_records import NUMBERS, SOURCE
from symprop.storage.labels import INDEX

NODE = Ref("node")


def _check_training(training: Training) -> None:
    require(training.equation.parameters == training.parameters.names, "its parameters differ")
    response = training.columns.get(training.equation.left.response)
    require(
        response is not None
        and response.size * len(training.equation.lefts) == len(training.weighting.root),
        "its response and its weights differ in length",
    )
    assert response is not None
    shapes = [column.shape for column in training.columns.values()]
    require(np.broadcast_shapes(*shapes) == response.shape, "its columns differ in length")


def _check_least_squares(details: LeastSquares) -> None:
    require({DEVIATION, DOF} <= details.figures.keys(), "it lacks a figure")
    training = details.refit()
    require(
        training is None or len(training.parameters.names) == len(details.values),
        "its training has other parameters",
    )
    for node, value in zip(details.nodes.values(), details.values, strict=True):
        is_input = isinstance(node, InputNode) and node.distribution.parameters.get("mean") == value
        require(
            is_input or (isinstance(node, EstimateNode) and not node.term.shape),
            "its values differ from those of its nodes",
        )


def _check_observations(rows: Observations) -> None:
    require(rows.responses and {*rows.responses} <= rows.columns.keys(), "it lacks a response")
    size = len(rows.columns[rows.responses[0]])
    require(rows.index is None or len(rows.index) == size, "its index has another length")
    require_below(rows.response, len(rows.responses), "a response")
    require_below(rows.row, size, "a row")


def _check_adjusted(training: AdjustedTraining) -> None:
    equation, dependence = training.equation, training.dependence
    require(equation.parameters == training.parameters.names, "its parameters differ")
    require(dependence.priors.keys() <= {*equation.parameters}, "a prior has no parameter")
    require(len(training.weightings) == len(equation.lefts), "its weights are miscounted")
    require({*equation.responses} <= training.columns.keys(), "it lacks a response")
    size = math.prod(np.broadcast_shapes(*training.columns[equation.response].shapes()))
    rows = [*(own.root for own in training.weightings), dependence.groups, dependence.times]
    require(all(own is None or len(own) == size for own in rows), "its columns differ in length")
    cov = dependence.cov
    require(cov is None or len(cov) == size * len(equation.lefts), "its cov has another size")


def _check_right_sides(equation: FitEquation) -> None:
    require({*equation.responses} <= equation.nodes.keys(), "it has no right side")


_SERIES = {"length": POSITIVE, "independent_share": FINITE, "column": Maybe(TEXT)}


def _check_series(series: Series) -> None:
    require(0 <= series.independent_share <= 1, "its share is out of range")


def _check_specimens(specimens: Specimens) -> None:
    require(len(specimens.source.laws) == 1, "its scatter has several members")


_EACH = floats("parameters")
_LEAST_SQUARES = {
    "nodes": MapOf(TEXT, NODE, "parameters"),
    "values": _EACH,
    "covariance": Ref("covariance", "parameters"),
    "dof_of_errors": POSITIVE,
    "equation": TEXT,
    "figures": MapOf(TEXT, NUMBER),
    "notes": TEXTS,
    "training": Maybe(Ref("training")),
}
_EQUATION = {"nodes": MapOf(TEXT, NODE), "left": Ref("left side"), "parameters": TEXTS}
_OBSERVED = floats("observations", gaps=True)

register(
    Record(
        "least squares",
        "details",
        LeastSquares,
        _LEAST_SQUARES,
        check=_check_least_squares,
    ),
    Record(
        "covariance",
        "covariance",
        Covariance,
        {
            "factor": floats("parameters", None, gaps=True),
            "undetermined": floats("parameters", None),
            "steps": floats("parameters", gaps=True),
            "scale": NOT_NEGATIVE,
            "deviation": NOT_NEGATIVE,
            "dof": NUMBER,
            "outliers": COUNT,
        },
    ),
    Record(
        "training",
        "training",
        Training,
        {
            "equation": Ref("equation"),
            "columns": MapOf(TEXT, NUMBERS),
            "weighting": Ref("weighting"),
            "parameters": Ref("free parameters"),
        },
        check=_check_training,
    ),
    Record("equation", "equation", FitEquation, _EQUATION, check=_check_right_sides),
    Record(
        "weighting",
        "weighting",
        Weighting,
        {
            "given": floats("rows", gaps=True),
            "root": floats("rows", gaps=True),
            "usable": ArrayOf("bool", "rows"),
            "kind": Text("", "sigma", "weights"),
            "common_sigma": Maybe(POSITIVE),
            "missing_count": COUNT,
            "missing_columns": TEXTS,
        },
    ),
    Record(
        "free parameters",
        "free parameters",
        Parameters,
        {
            "names": ListOf(TEXT, "parameters"),
            "start": _EACH,
            "low": floats("parameters", gaps=True),
            "high": floats("parameters", gaps=True),
            "l1": _EACH,
            "l2": _EACH,
        },
    ),
    Record(
        "system of equations",
        "equation",
        FitSystem,
        {**_EQUATION, "others": ListOf(Ref("left side"))},
        check=_check_right_sides,
    ),
    Record(
        "observed fit",
        "details",
        ObservedFit,
        {
            **_LEAST_SQUARES,
            "rows": Ref("observations", "responses"),
            "deviations": floats("responses", gaps=True),
            "adjusted": Maybe(Ref("adjusted training")),
        },
        check=_check_least_squares,
    ),
    Record(
        "observations",
        "observations",
        Observations,
        {
            "responses": ListOf(TEXT, "responses"),
            "response": ArrayOf("int64", "observations"),
            "row": ArrayOf("int64", "observations"),
            "observed": _OBSERVED,
            "fitted": _OBSERVED,
            "standardised": _OBSERVED,
            "columns": MapOf(TEXT, floats("rows", gaps=True)),
            "index": INDEX,
        },
        check=_check_observations,
    ),
    Record(
        "adjusted training",
        "adjusted training",
        AdjustedTraining,
        {
            "equation": Ref("equation"),
            "columns": MapOf(TEXT, NODE),
            "weightings": ListOf(Ref("weighting")),
            "parameters": Ref("free parameters"),
            "dependence": Ref("dependence"),
        },
        check=_check_adjusted,
    ),
    Record(
        "dependence",
        "dependence",
        Dependence,
        {
            "cov": Maybe(floats("observations", "observations", gaps=True)),
            "groups": Maybe(ArrayOf("int64", "rows")),
            "times": Maybe(floats("rows", gaps=True)),
            "priors": MapOf(TEXT, NODE),
            "group_column": Maybe(TEXT),
            "time_column": Maybe(TEXT),
        },
    ),
    Record(
        "structured equation",
        "estimator",
        StructuredEquation,
        {
            **EQUATION_FIELDS,
            "weight": Maybe(FORMULA),
            "typical_weight": POSITIVE,
            "specimens": Maybe(Ref("specimens")),
            "series": Maybe(Ref("series")),
        },
        check=check_equation,
    ),
    Record(
        "specimens",
        "specimens",
        Specimens,
        {"source": SOURCE, "deviation": NOT_NEGATIVE, "column": Maybe(TEXT)},
        check=_check_specimens,
    ),
    Record("series", "series", Series, _SERIES, check=_check_series),
    Record(
        "series in unit",
        "series",
        SeriesInUnit,
        {**_SERIES, "unit": Ref("unit"), "is_dated": FLAG},
        check=_check_series,
    ),
)

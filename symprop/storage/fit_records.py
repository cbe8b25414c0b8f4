"""The records of fitted models, and of what `fit` finds."""

import math

import numpy as np

from symprop.fitted.drift import Drift
from symprop.fitted.learned import LearnedMeans, LearnedNode
from symprop.fitted.measurements import Measurements
from symprop.fitted.model import FittedModel, FittedNode, Naming
from symprop.fitted.observations import Observations
from symprop.fitted.process import Process
from symprop.fitted.scatter import GroupScatter, Scatter
from symprop.fitted.scatter_size import ScatterSize
from symprop.fitted.size_curves import SizeAlongCurve, WeightFormula
from symprop.fitted.specimen import SpecimenNode
from symprop.fitted.summary import SpreadRow
from symprop.fitted.support import Support
from symprop.fitting.inference.covariance import Covariance
from symprop.fitting.inference.details import FormulaDetails, Specification
from symprop.fitting.inference.formula_mean import FormulaMean
from symprop.fitting.inference.reporting import DEVIATION, DOF
from symprop.fitting.learning.features import MOST_UNKNOWNS
from symprop.fitting.problem.dependence import Dependence, Level
from symprop.fitting.problem.equation import FitEquation
from symprop.fitting.problem.parameters import Parameters
from symprop.fitting.problem.weighting import Weighting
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
    Number,
    Record,
    Ref,
    Text,
    floats,
    register,
    require,
    require_below,
)
from symprop.storage.input_records import SOURCE
from symprop.storage.labels import INDEX

NODE = Ref("node")


def _check_model(model: FittedModel) -> None:
    scatter, count = model.scatter, len(model.outputs)
    require(scatter.source.role == "scatter", "its scatter is another kind of source")
    require(
        scatter.first_member + count <= len(scatter.source.laws), "its scatter has other outputs"
    )
    matrices = scatter.size.constant, scatter.size.shrinkage
    require(all(m is None or len(m) == count for m in matrices), "its scatter has another size")
    model.mean.check(model.features, model.outputs)
    if scatter.size.variation:
        scatter.size.variation.check(model.features, model.outputs)


def _check_details(details: FormulaDetails) -> None:
    require({DEVIATION, DOF} <= details.figures.keys(), "it lacks a figure")
    again = details.specification
    require(
        again is None or len(again.parameters.names) == len(details.values),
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


def _check_specification(training: Specification) -> None:
    equation, dependence = training.equation, training.dependence
    require(equation.parameters == training.parameters.names, "its parameters differ")
    require(dependence.priors.keys() <= {*equation.parameters}, "a prior has no parameter")
    require(len(training.weightings) == len(equation.lefts), "its weights are miscounted")
    require({*equation.responses} <= training.columns.keys(), "it lacks a response")
    size = math.prod(
        np.broadcast_shapes(*(s for c in training.columns.values() for s in c.shapes()))
    )
    rows = [*(own.root for own in training.weightings), dependence.times]
    rows += [level.codes for level in dependence.levels]
    require(all(own is None or len(own) == size for own in rows), "its columns differ in length")
    cov = dependence.cov
    require(cov is None or len(cov) == size * len(equation.lefts), "its cov has another size")


def _check_equation(equation: FitEquation) -> None:
    require(
        equation.lefts and {*equation.responses} <= equation.nodes.keys(), "it has no right side"
    )


def _check_means(means: LearnedMeans) -> None:
    process = means.process
    require(len(means.coordinates.owners) == len(process.scales), "its axes are miscounted")
    require(len(means.learners) in (0, len(means.centre)), "its learners are miscounted")
    require(len(process.owners) <= MOST_UNKNOWNS, "its process is too large")
    require_below(process.owners, len(process.points), "a specimen")
    means.coordinates.check_features(len(means.categories))


def _check_learned(node: LearnedNode) -> None:
    require_below(node.output, len(node.means.centre), "its output")
    require(node.means.weights.shape[1] == 1 + len(node.constants), "it has other constants")
    require(node.source.subjects, "its source has no name")


def _check_size(size: SizeAlongCurve) -> None:
    require(size.knots.size and (np.diff(size.knots) > 0).all(), "its knots are not sorted")


_EACH, _OBSERVED = floats("parameters"), floats("observations", gaps=True)
_SQUARE, _SIZE = Maybe(floats("outputs", "outputs")), Maybe(Ref("relative size"))
_SHARE = Number("share", lambda number: 0 <= number <= 1)

register(
    Record(
        "fitted node",
        "node",
        FittedNode,
        {"model": Ref("fitted model"), "output": COUNT, "setting": Ref("scatter setting")},
        check=lambda node: require_below(node.output, len(node.model.outputs), "its output"),
    ),
    Record(
        "fitted model",
        "fitted model",
        FittedModel,
        {
            "mean": Ref("mean"),
            "scatter": Ref("scatter"),
            "features": TEXTS,
            "outputs": TEXTS,
            "support": Maybe(Ref("support")),
            "naming": Ref("naming"),
        },
        check=_check_model,
    ),
    Record("naming", "naming", Naming, {"defaults": TEXTS, "call": TEXT}),
    Record("formula mean", "mean", FormulaMean, {"right": NODE, "left": Ref("left side")}),
    Record(
        "support",
        "support",
        Support,
        {
            "features": ListOf(TEXT, "features"),
            "ranges": Ref("ranges", "features"),
            "neighbours": Maybe(Ref("neighbours", "features")),
            "widens": FLAG,
        },
    ),
    Record(
        "scatter",
        "scatter",
        Scatter,
        {
            "source": SOURCE,
            "size": Ref("scatter size"),
            "own_share": _SHARE,
            "groups": ListOf(Ref("group scatter")),
            "drift": Maybe(Ref("drift")),
            "first_member": COUNT,
        },
    ),
    Record(
        "scatter size",
        "scatter size",
        ScatterSize,
        {
            "constant": _SQUARE,
            "weights": _SIZE,
            "variation": _SIZE,
            "unit_weight": POSITIVE,
            "shrinkage": _SQUARE,
        },
    ),
    Record(
        "size along curve",
        "relative size",
        SizeAlongCurve,
        {"knots": floats("knots"), "sizes": floats("knots")},
        check=_check_size,
    ),
    Record(
        "weight formula",
        "relative size",
        WeightFormula,
        {"formula": FORMULA, "elsewhere": Maybe(Ref("size along curve"))},
    ),
    Record(
        "group scatter",
        "group scatter",
        GroupScatter,
        {
            "source": SOURCE,
            "std": NOT_NEGATIVE,
            "columns": TEXTS,
            "is_relative": FLAG,
            "member": COUNT,
        },
        check=lambda group: require_below(group.member, len(group.source.laws), "its member"),
    ),
    Record(
        "specimen node",
        "node",
        SpecimenNode,
        {
            "mean": TEXT,
            "groups": ListOf(Ref("group scatter")),
            "levels": ListOf(TEXTS),
            "features": TEXTS,
            "setting": Ref("scatter setting"),
        },
        check=lambda node: require(
            all(group.columns in node.levels for group in node.groups), "it lacks a level"
        ),
    ),
    Record(
        "learned node",
        "node",
        LearnedNode,
        {
            "means": Ref("learned means", "features"),
            "output": COUNT,
            "source": SOURCE,
            "support": Ref("support", "features"),
            "constants": MapOf(TEXT, FINITE),
        },
        check=_check_learned,
    ),
    Record(
        "learned means",
        "learned means",
        LearnedMeans,
        {
            "categories": ListOf(TEXTS, "features"),
            "coordinates": Ref("coordinates"),
            "process": Ref("parameter process", "parameters", "observations"),
            "centre": floats("parameters"),
            "weights": floats("observations", None),
            "error_scale": POSITIVE,
            "learners": ListOf(Ref("mean function")),
            "share": _SHARE,
        },
        extract=lambda means: {"learners": [learner.as_data() for learner in means.learners]},
        check=_check_means,
        derived=("output_count", "cost"),
    ),
    Record(
        "parameter process",
        "parameter process",
        Process,
        {
            "points": floats(None, "axes"),
            "scales": floats("axes"),
            "factors": floats(4, "parameters", "parameters"),
            "owners": ArrayOf("int64", "observations"),
            "loadings": floats("observations", "parameters"),
            "noise": POSITIVE,
        },
    ),
    Record(
        "measurements",
        "node",
        Measurements,
        {
            "model": Ref("model"),
            "numbers": MapOf(TEXT, NODE),
            "texts": MapOf(TEXT, TEXTS),
            "observed": MapOf(TEXT, NODE),
            "groups": TEXTS,
            "trained": MapOf(TEXT, ArrayOf("int64", None)),
            "identity": TEXT,
        },
        check=lambda own: require(own.observed.keys() <= {*own.model.graph}, "it lacks a node"),
    ),
    Record(
        "spread",
        "spread",
        SpreadRow,
        {"level": TEXT, "name": TEXT, "std": NUMBER, "low": NUMBER, "high": NUMBER},
    ),
    Record(
        "drift",
        "drift",
        Drift,
        {
            "length": POSITIVE,
            "independent_share": _SHARE,
            "column": Maybe(TEXT),
            "unit": Maybe(Ref("unit")),
            "is_dated": FLAG,
        },
    ),
    Record(
        "formula details",
        "details",
        FormulaDetails,
        {
            "nodes": MapOf(TEXT, NODE, "parameters"),
            "values": _EACH,
            "covariance": Ref("covariance", "parameters"),
            "equation": TEXT,
            "figures": MapOf(TEXT, NUMBER),
            "notes": TEXTS,
            "rows": Maybe(Ref("observations", "responses")),
            "deviations": floats("responses", gaps=True),
            "specification": Maybe(Ref("specification")),
            "skews": _EACH,
            "is_bent": FLAG,
            "bounds": floats(2, "parameters", gaps=True),
            "spreads": ListOf(Ref("spread")),
        },
        check=_check_details,
    ),
    Record(
        "specification",
        "specification",
        Specification,
        {
            "equation": Ref("equation"),
            "columns": MapOf(TEXT, NODE),
            "weightings": ListOf(Ref("weighting")),
            "parameters": Ref("free parameters"),
            "dependence": Ref("dependence"),
        },
        check=_check_specification,
    ),
    Record(
        "equation",
        "equation",
        FitEquation,
        {"nodes": MapOf(TEXT, NODE), "lefts": ListOf(Ref("left side")), "parameters": TEXTS},
        check=_check_equation,
    ),
    Record(
        "dependence",
        "dependence",
        Dependence,
        {
            "cov": Maybe(floats("observations", "observations", gaps=True)),
            "levels": ListOf(Ref("level")),
            "times": Maybe(floats("rows", gaps=True)),
            "time_column": Maybe(TEXT),
            "priors": MapOf(TEXT, NODE),
            "is_restricted": FLAG,
        },
    ),
    Record(
        "level",
        "level",
        Level,
        {"codes": ArrayOf("int64", "rows"), "columns": TEXTS, "random": ListOf(TEXTS)},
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
        "weighting",
        "weighting",
        Weighting,
        {
            "given": floats("rows", gaps=True),
            "root": floats("rows", gaps=True),
            "usable": ArrayOf("bool", "rows"),
            "kind": Text("", "sigma", "weights"),
            "missing_count": COUNT,
            "missing_columns": TEXTS,
            "formula": Maybe(FORMULA),
            "stated_scale": Maybe(floats("rows")),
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
)

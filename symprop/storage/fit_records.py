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
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    TEXT,
    ArrayOf,
    ListOf,
    MapOf,
    Number,
    Ref,
    Text,
    gappy,
    require,
    require_below,
    store,
)
from symprop.storage.labels import INDEX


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


_OBSERVED = gappy("observations")
_SHARE = Number("share", lambda number: 0 <= number <= 1)

store(
    FittedNode,
    "fitted node",
    "node",
    check=lambda node: require_below(node.output, len(node.model.outputs), "its output"),
)
store(FittedModel, "fitted model", check=_check_model)
store(Naming, "naming")
store(FormulaMean, "formula mean", "mean")
store(Support, "support", features="features", ranges="features", neighbours="features")
store(Scatter, "scatter", own_share=_SHARE)
store(
    ScatterSize,
    "scatter size",
    constant="outputs, outputs",
    unit_weight=POSITIVE,
    shrinkage="outputs, outputs",
)
store(
    SizeAlongCurve,
    "size along curve",
    "relative size",
    knots="knots",
    sizes="knots",
    check=_check_size,
)
store(WeightFormula, "weight formula", "relative size")
store(
    GroupScatter,
    "group scatter",
    std=NOT_NEGATIVE,
    check=lambda group: require_below(group.member, len(group.source.laws), "its member"),
)
store(
    SpecimenNode,
    "specimen node",
    "node",
    check=lambda node: require(
        all(group.columns in node.levels for group in node.groups), "it lacks a level"
    ),
)
store(
    LearnedNode, "learned node", "node", means="features", support="features", check=_check_learned
)
store(
    LearnedMeans,
    "learned means",
    categories="features",
    process="parameters, observations",
    centre="parameters",
    weights="observations, *",
    error_scale=POSITIVE,
    learners=ListOf(Ref("mean function")),
    share=_SHARE,
    extract=lambda means: {"learners": [learner.as_data() for learner in means.learners]},
    check=_check_means,
)
store(
    Process,
    "parameter process",
    points="*, axes",
    scales="axes",
    factors="4, parameters, parameters",
    owners=ArrayOf("int64", "observations"),
    loadings="observations, parameters",
    noise=POSITIVE,
)
store(
    Measurements,
    "measurements",
    "node",
    trained=MapOf(TEXT, ArrayOf("int64", None)),
    check=lambda own: require(own.observed.keys() <= {*own.model.graph}, "it lacks a node"),
)
store(SpreadRow, "spread", std=NUMBER, low=NUMBER, high=NUMBER)
store(Drift, "drift", length=POSITIVE, independent_share=_SHARE)
store(
    FormulaDetails,
    "formula details",
    "details",
    nodes="parameters",
    values="parameters",
    covariance="parameters",
    figures=MapOf(TEXT, NUMBER),
    rows="responses",
    deviations=gappy("responses"),
    skews="parameters",
    bounds=gappy(2, "parameters"),
    check=_check_details,
)
store(Specification, "specification", check=_check_specification)
store(FitEquation, "equation", check=_check_equation)
store(Dependence, "dependence", cov=gappy("observations", "observations"), times=gappy("rows"))
store(Level, "level", codes=ArrayOf("int64", "rows"))
store(
    Covariance,
    "covariance",
    factor=gappy("parameters", None),
    undetermined="parameters, *",
    steps=gappy("parameters"),
    scale=NOT_NEGATIVE,
    deviation=NOT_NEGATIVE,
    dof=NUMBER,
)
store(
    Weighting,
    "weighting",
    given=gappy("rows"),
    root=gappy("rows"),
    usable=ArrayOf("bool", "rows"),
    kind=Text("", "sigma", "weights"),
    stated_scale="rows",
)
store(
    Parameters,
    "free parameters",
    names="parameters",
    start="parameters",
    low=gappy("parameters"),
    high=gappy("parameters"),
    l1="parameters",
    l2="parameters",
)
store(
    Observations,
    "observations",
    responses="responses",
    response=ArrayOf("int64", "observations"),
    row=ArrayOf("int64", "observations"),
    observed=_OBSERVED,
    fitted=_OBSERVED,
    standardised=_OBSERVED,
    columns=MapOf(TEXT, gappy("rows")),
    index=INDEX,
    check=_check_observations,
)

"""The records of what `from_sklearn` makes. None of these modules may import scikit-learn."""

from typing import Any

import numpy as np

from symprop.adapters.details import AdaptedEstimator, EstimatorDetails
from symprop.adapters.estimator_mean import EstimatorMean, EstimatorRows, check_categories
from symprop.adapters.forests.calibration import Calibration
from symprop.adapters.forests.forest import Forest
from symprop.adapters.forests.trees import Leaves, Votes
from symprop.adapters.formula_fit import DesignColumn
from symprop.adapters.gaussian.kernels import Kernel
from symprop.adapters.gaussian.regressor import GaussianProcess, Posterior
from symprop.adapters.linear.field import LinearField, ParameterField, Unseen
from symprop.adapters.linear.glm import GeneralisedLinear
from symprop.adapters.linear.predictor import LinearPredictor
from symprop.records import (
    COUNT,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    TEXT,
    ArrayOf,
    ListOf,
    MapOf,
    Ref,
    Text,
    floats,
    gappy,
    require,
    require_below,
    store,
)
from symprop.storage.labels import INDEX, LABEL

_PROFILES = ("matern inf", "matern 0.5", "matern 1.5", "matern 2.5", "rational", "periodic")
_KERNEL_PARTS = {"sum": 2, "product": 2, "power": 1}


def _check_design_column(node: DesignColumn) -> None:
    require_below(node.column, node.basis.column_count(len(node.features)), "its column")
    check_categories(node.categories, node.features)


def _check_linear_errors(errors: LinearField) -> None:
    require(len(errors.mixing), "it has no outputs")
    require(len(errors.factors) in (1, len(errors.mixing)), "its factors and outputs disagree")
    require(not np.isnan(errors.mixing).any(), "its mixing has a gap")
    prior = errors.unseen.prior if errors.unseen else None
    require(prior is None or len(prior) == len(errors.factors), "its priors and factors disagree")


def _check_coefficient(own: ParameterField) -> None:
    require_below(own.output, own.field.output_count, "its output")
    require_below(own.place, len(own.field.centre) + 1, "its place")


def _check_forest(forest: Forest) -> None:
    count, trees = forest.output_count, forest.trees
    is_inner = trees.leaf_of_node < 0
    require(len(trees) > 1 and trees.rounds_features, "its trees are no forest's")
    require(not np.isnan(trees.threshold[is_inner]).any(), "a threshold is missing")
    reached = np.concatenate([trees.roots, trees.children[is_inner].ravel()])
    require((np.bincount(reached, minlength=len(is_inner)) == 1).all(), "its nodes are no trees")
    leaves = forest.leaves
    evidence = leaves.evidence if leaves.row_evidence is None else leaves.row_evidence
    require(evidence.shape[1] == 1 + count**2, "its evidence has other outputs")
    require(forest.training_moments.shape[1] == count + 2 * count**2, "its moments are miscounted")
    require(len(forest.importance) == trees.feature_count, "its importances are miscounted")
    index = forest.training_index
    require(index is None or len(index) == len(forest.usable), "its row labels are miscounted")
    members = 0 if forest.variance == "trees" else len(forest.usable)
    require(len(leaves.member_scatter) == members, "its leaves have other training rows")
    # SciPy's sparse products follow these unchecked.
    for votes in filter(None, (forest.training_votes, leaves.votes)):
        require_below(votes.leaves, len(trees.values), "a training row's leaf")


def _check_leaves(leaves: Leaves) -> None:
    """The compiled walk checks no bounds."""
    require((leaves.votes is None) == (leaves.row_evidence is None), "it lacks its evidence")
    starts, ends = leaves.starts, [0, len(leaves.members)]
    require_below(starts, len(leaves.members) + 1, "a start")
    require(
        starts[[0, -1]].tolist() == ends and (np.diff(starts) >= 0).all(), "its starts are wrong"
    )
    require_below(leaves.members, len(leaves.member_scatter), "a member")
    require((leaves.weights > 0).all(), "a weight is not positive")


def _check_kernel(kernel: Kernel) -> None:
    require(len(kernel.parts) == _KERNEL_PARTS.get(kernel.form, 0), "its parts are miscounted")
    scales = kernel.scales
    require((scales is not None) == (kernel.form in _PROFILES), "its scales do not suit its form")
    require(scales is None or (scales > 0).all(), "a length scale is not positive")


# Infinite where the scatter is unknown.
_SCATTER = gappy("outputs", "outputs")
_RESIDUALS = gappy("rows", "outputs")
_CATEGORIES = MapOf(COUNT, ListOf(LABEL))
_LINEAR: dict[str, Any] = {
    "errors": "outputs, columns",
    "coefficients": "outputs, columns+1",
    "intercepts": "outputs",
    "scatter": _SCATTER,
    "residuals": _RESIDUALS,
    "mean_scatter": _SCATTER,
    "dof": NOT_NEGATIVE,
    "error_dof": NOT_NEGATIVE,
    "learning_rate": POSITIVE,
    "figures": MapOf(TEXT, NUMBER),
}

store(DesignColumn, "column node", "node", categories=_CATEGORIES, check=_check_design_column)


def _check_adapted(adapted: AdaptedEstimator) -> None:
    require(adapted.mean, "it has no mean")
    for rows, names in ((adapted.X, adapted.model.features), (adapted.Y, adapted.model.outputs)):
        require(rows is None or rows.shape[1] == len(names), "its columns are miscounted")


store(EstimatorMean, "estimator mean", "mean", categories=_CATEGORIES)
store(
    AdaptedEstimator,
    "adapted estimator",
    figures=MapOf(TEXT, NUMBER),
    X=gappy("rows", None),
    Y="rows, *",
    index=INDEX,
    check=_check_adapted,
)
store(
    EstimatorDetails,
    "estimator details",
    "details",
    check=lambda details: require(details.members, "it has no members"),
)
store(
    EstimatorRows,
    "lineage",
    X=gappy("rows", "features"),
    names="features",
    labels=ArrayOf("uint64", "rows"),
    weights="rows",
    residuals=_RESIDUALS,
    predictor="rows, outputs",
    scatter_residuals=_RESIDUALS,
    check=lambda lineage: lineage.predictor.check_features(lineage.X.shape[1]),
)
store(LinearPredictor, "linear model", "predictor", **_LINEAR)
store(
    GeneralisedLinear,
    "generalised linear model",
    "predictor",
    **_LINEAR,
    check=lambda own: require(len(own.coefficients) == 1, "it has several outputs"),
)
store(
    LinearField,
    "linear errors",
    centre="columns",
    factors="*, *, columns+1",
    mixing=_SCATTER,
    unseen="columns",
    check=_check_linear_errors,
)
store(Unseen, "unseen", span="*, columns", scale="columns", tolerance=NOT_NEGATIVE, prior="*")
store(
    ParameterField,
    "coefficient",
    errors=Ref("linear errors"),
    attributes={"errors": "field"},
    check=_check_coefficient,
)
store(
    Forest,
    "forest",
    "predictor",
    variance=Text("calibrated", "marginal", "trees"),
    trees="trees, leaves, outputs",
    leaves="leaves, outputs",
    calibration="outputs",
    training_votes="rows, trees",
    training_moments=gappy("rows", None),
    usable=ArrayOf("bool", "rows"),
    residuals=_RESIDUALS,
    mean_scatter="outputs, outputs",
    feature_std="*",
    importance="columns",
    importance_std="columns",
    bias_share="outputs",
    mean_weight=POSITIVE,
    training_index=INDEX,
    check=_check_forest,
)
store(
    Leaves,
    "leaves",
    evidence="leaves, *",
    starts=ArrayOf("int64", "leaves+1"),
    members=ArrayOf("int32", "entries"),
    weights="entries",
    member_scatter="*, outputs, outputs",
    votes="rows",
    row_evidence="rows, *",
    check=_check_leaves,
)
store(
    Votes,
    "votes",
    leaves=ArrayOf("int32", "rows", "trees"),
    counted=ArrayOf("bool", "rows", "trees"),
)
store(
    Calibration,
    "calibration",
    overall="outputs, outputs",
    spread_to_error="outputs, outputs",
    blend="3",
    tree_share=NOT_NEGATIVE,
    remainder="outputs, outputs",
    slope="outputs",
    centre="outputs",
)
store(
    GaussianProcess,
    "gaussian process",
    "predictor",
    posterior="points, outputs",
    weights="points, outputs",
    centre="outputs",
    spreads="outputs",
    residuals=_RESIDUALS,
    mean_scatter="outputs, outputs",
)
store(Posterior, "posterior", process="points", alpha=NOT_NEGATIVE, outputs="outputs, outputs")
store(
    Kernel,
    "kernel",
    form=Text(*_PROFILES, "constant", "white", "dot", "reference", "tanimoto", *_KERNEL_PARTS),
    scales=floats(...),
    check=_check_kernel,
)

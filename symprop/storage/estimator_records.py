"""The records of what `from_sklearn` makes. None of these modules may import scikit-learn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# These register their own records. Importing them spares a search that would load scikit-learn.
from symprop.adapters import held_out, novelty, varying  # noqa: F401
from symprop.adapters.forests.calibration import Calibration
from symprop.adapters.forests.forest import Forest
from symprop.adapters.forests.trees import Leaves, Trees, Votes
from symprop.adapters.formula_fit import DesignColumn
from symprop.adapters.gaussian_kernels import Kernel
from symprop.adapters.gaussian_process import GaussianProcess, Posterior
from symprop.adapters.lineage import EstimatorLineage
from symprop.adapters.linear.field import LinearField, ParameterField, Unseen
from symprop.adapters.linear.glm import GeneralisedLinear
from symprop.adapters.linear.predictor import LinearPredictor
from symprop.adapters.node import Adapted
from symprop.adapters.reference import predictor  # noqa: F401
from symprop.adapters.several_details import Several
from symprop.records import (
    COUNT,
    FINITE,
    FLAG,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    TEXT,
    TEXTS,
    ArrayOf,
    Kind,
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
from symprop.storage.input_records import SOURCE
from symprop.storage.labels import INDEX, LABEL
from symprop.storage.pipeline_records import BASIS, LINK, check_link

_PROFILES = ("matern inf", "matern 0.5", "matern 1.5", "matern 2.5", "rational", "periodic")
_KERNEL_PARTS = {"sum": 2, "product": 2, "power": 1}


def _check_categories(categories: Mapping[int, Any], features: tuple[str, ...]) -> None:
    require_below(list(categories), len(features), "a category's feature")
    require(all(len(set(own)) == len(own) for own in categories.values()), "a category is repeated")


def _check_adapted(adapted: Adapted) -> None:
    count = len(adapted.outputs)
    adapted.predictor.check_features(len(adapted.features))
    _check_categories(adapted.categories, adapted.features)
    check_link(adapted.link, count)
    require((adapted.fit.role, adapted.scatter.role) == ("fit", "scatter"), "its sources are wrong")
    require(len(adapted.scatter.laws) == count, "its scatter has other outputs")
    lineage = adapted.fit.lineage
    require(lineage is adapted.scatter.lineage, "its sources have different lineages")
    if isinstance(lineage, EstimatorLineage):
        is_own = lineage.predictor is adapted.predictor and lineage.identity == adapted.fit.identity
        require(is_own, "its lineage is another estimator's")


def _check_design_column(node: DesignColumn) -> None:
    require_below(node.column, node.basis.column_count(len(node.features)), "its column")
    _check_categories(node.categories, node.features)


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
    require(forest.leaves.evidence_columns == 1 + count**2, "its evidence has other outputs")
    require(forest.training_moments.shape[1] == count + 2 * count**2, "its moments are miscounted")
    require(len(forest.importance) == trees.feature_count, "its importances are miscounted")
    index = forest.training_index
    require(index is None or len(index) == len(forest.usable), "its row labels are miscounted")
    members = 0 if forest.variance == "trees" else len(forest.usable)
    require(len(forest.leaves.member_scatter) == members, "its leaves have other training rows")
    # SciPy's sparse products follow these unchecked.
    require_below(forest.training_votes.leaves, len(trees.values), "a training row's leaf")


def _check_trees(trees: Trees) -> None:
    """The class has made sure that every walk ends, and stays within the arrays."""
    require(not np.isnan(trees.threshold[trees.leaf_of_node < 0]).any(), "a threshold is missing")
    require(trees.roots[0] == 0 and (np.diff(trees.roots) > 0).all(), "its roots are out of order")
    reached = np.concatenate([trees.roots, trees.children[trees.leaf_of_node < 0].ravel()])
    parents = np.bincount(reached, minlength=len(trees.children))
    require((parents == 1).all(), "its nodes do not form trees")


def _check_kernel(kernel: Kernel) -> None:
    require(len(kernel.parts) == _KERNEL_PARTS.get(kernel.form, 0), "its parts are miscounted")
    scales = kernel.scales
    require((scales is not None) == (kernel.form in _PROFILES), "its scales do not suit its form")
    require(scales is None or (scales > 0).all(), "a length scale is not positive")


def _check_posterior(posterior: Posterior) -> None:
    require(posterior.points.size, "it has no training rows")
    require((posterior.lower.diagonal() > 0).all(), "its factor is singular")
    posterior.kernel.check_width(posterior.points.shape[1])


_SQUARE = floats("outputs", "outputs")
# Infinite where the scatter is unknown.
_SCATTER = floats("outputs", "outputs", gaps=True)
_RESIDUALS = floats("rows", "outputs", gaps=True)
_FEATURES = ListOf(TEXT, "features")
_CATEGORIES = MapOf(COUNT, ListOf(LABEL))
_LINEAR: dict[str, Kind] = {
    "title": TEXT,
    "errors": Ref("linear errors", "outputs", "columns"),
    "coefficients": floats("outputs", "columns+1"),
    "intercepts": Maybe(floats("outputs")),
    "scatter": _SCATTER,
    "residuals": _RESIDUALS,
    "mean_scatter": _SCATTER,
    "dof": NOT_NEGATIVE,
    "learning_rate": Maybe(POSITIVE),
    "exact_in_training_rows": FLAG,
    "figures": MapOf(TEXT, NUMBER),
    "notes": TEXTS,
}

register(
    Record(
        "column node",
        "node",
        DesignColumn,
        {"basis": BASIS, "column": COUNT, "features": TEXTS, "categories": _CATEGORIES},
        check=_check_design_column,
    ),
    Record(
        "estimator",
        "details",
        Adapted,
        {
            "predictor": Ref("predictor", "outputs"),
            "features": _FEATURES,
            "outputs": ListOf(TEXT, "outputs"),
            "fit": SOURCE,
            "scatter": SOURCE,
            "ranges": Ref("ranges", "features"),
            "link": LINK,
            "categories": _CATEGORIES,
            "notes": TEXTS,
            "shrinkage": Maybe(_SQUARE),
            "naming": Ref("naming"),
        },
        check=_check_adapted,
    ),
    Record(
        "several estimators",
        "details",
        Several,
        {"members": ListOf(Ref("estimator"))},
        check=lambda several: require(several.members, "it has no members"),
    ),
    Record(
        "lineage",
        "lineage",
        EstimatorLineage,
        {
            "identity": TEXT,
            "X": floats("rows", "features", gaps=True),
            "names": Maybe(_FEATURES),
            "labels": Maybe(ArrayOf("uint64", "rows")),
            "weights": Maybe(floats("rows")),
            "residuals": _RESIDUALS,
            "trained_on": TEXT,
            "is_least_squares": FLAG,
            "predictor": Ref("predictor", "rows", "outputs"),
            "scatter_residuals": _RESIDUALS,
            "shrinkage": Maybe(_SQUARE),
        },
        check=lambda lineage: lineage.predictor.check_features(lineage.X.shape[1]),
    ),
    Record("linear model", "predictor", LinearPredictor, _LINEAR),
    Record(
        "generalised linear model",
        "predictor",
        GeneralisedLinear,
        {**_LINEAR, "log_link": FLAG, "power": FINITE},
        check=lambda own: require(len(own.coefficients) == 1, "it has several outputs"),
    ),
    Record(
        "linear errors",
        "linear errors",
        LinearField,
        {
            "basis": BASIS,
            "centre": floats("columns"),
            "factors": floats(None, None, "columns+1"),
            "mixing": _SCATTER,
            "unseen": Maybe(Ref("unseen", "columns")),
        },
        check=_check_linear_errors,
    ),
    Record(
        "unseen",
        "unseen",
        Unseen,
        {
            "span": floats(None, "columns"),
            "scale": floats("columns"),
            "tolerance": NOT_NEGATIVE,
            "prior": Maybe(floats(None)),
        },
    ),
    Record(
        "coefficient",
        "coefficient",
        ParameterField,
        {"errors": Ref("linear errors"), "output": COUNT, "place": COUNT},
        {"errors": "field"},
        check=_check_coefficient,
        derived=("rank",),
    ),
    Record(
        "forest",
        "predictor",
        Forest,
        {
            "title": TEXT,
            "variance": Text("calibrated", "marginal", "trees"),
            "weighted": FLAG,
            "basis": BASIS,
            "trees": Ref("trees", "trees", "leaves", "outputs"),
            "leaves": Ref("leaves", "leaves", "outputs"),
            "calibration": Ref("calibration", "outputs"),
            "training_votes": Ref("votes", "rows", "trees"),
            "training_moments": floats("rows", None, gaps=True),
            "usable": ArrayOf("bool", "rows"),
            "residuals": _RESIDUALS,
            "mean_scatter": _SQUARE,
            "feature_std": floats(None),
            "importance": floats("columns"),
            "importance_std": floats("columns"),
            "training_index": INDEX,
        },
        check=_check_forest,
    ),
    Record(
        "trees",
        "trees",
        Trees,
        {
            "feature_count": COUNT,
            "roots": ArrayOf("int32", "trees"),
            "feature": ArrayOf("int32", "nodes"),
            "threshold": ArrayOf("float32", "nodes", gaps=True),
            "children": ArrayOf("int32", "nodes", 2),
            "values": floats("leaves", "outputs"),
        },
        check=_check_trees,
    ),
    Record(
        "leaves",
        "leaves",
        Leaves,
        {
            "evidence": floats("leaves", None),
            "starts": ArrayOf("int64", "leaves+1"),
            "members": ArrayOf("int32", "entries"),
            "weights": floats("entries"),
            "member_scatter": floats(None, "outputs", "outputs"),
        },
    ),
    Record(
        "votes",
        "votes",
        Votes,
        {"leaves": ArrayOf("int32", "rows", "trees"), "counted": ArrayOf("bool", "rows", "trees")},
    ),
    Record(
        "calibration",
        "calibration",
        Calibration,
        {
            "overall": _SQUARE,
            "spread_to_error": _SQUARE,
            "blend": floats(3),
            "tree_share": NOT_NEGATIVE,
            "remainder": _SQUARE,
        },
    ),
    Record(
        "gaussian process",
        "predictor",
        GaussianProcess,
        {
            "kernel_text": TEXT,
            "posterior": Ref("posterior", "rows", "outputs"),
            "weights": floats("rows", "outputs"),
            "centre": floats("outputs"),
            "alpha_varies": FLAG,
            "spreads": floats("outputs"),
            "residuals": _RESIDUALS,
            "mean_scatter": _SQUARE,
        },
    ),
    Record(
        "posterior",
        "posterior",
        Posterior,
        {
            "basis": BASIS,
            "kernel": Ref("kernel"),
            "points": floats("rows", None),
            "lower": floats("rows", "rows"),
            "alpha": NOT_NEGATIVE,
            "outputs": _SQUARE,
        },
        check=_check_posterior,
    ),
    Record(
        "kernel",
        "kernel",
        Kernel,
        {
            "form": Text(*_PROFILES, "constant", "white", "dot", *_KERNEL_PARTS),
            "number": FINITE,
            "scales": Maybe(floats(...)),
            "parts": ListOf(Ref("kernel")),
        },
        check=_check_kernel,
    ),
)

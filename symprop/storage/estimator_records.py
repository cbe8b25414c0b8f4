"""The records of what `from_sklearn` makes. None of these modules may import scikit-learn."""

import numpy as np

from symprop.adapters.details import AdaptedEstimator, EstimatorDetails
from symprop.adapters.errors.training_rows import EstimatorRows
from symprop.adapters.estimator_mean import EstimatorMean, check_categories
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
from symprop.storage.pipeline_records import BASIS, LINK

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
    require(
        (np.bincount(reached, minlength=len(is_inner)) == 1).all(), "its nodes do not form trees"
    )
    require(
        (forest.leaves.votes is None) == (forest.leaves.row_evidence is None),
        "it lacks its evidence",
    )
    require(forest.leaves.evidence_columns == 1 + count**2, "its evidence has other outputs")
    require(forest.training_moments.shape[1] == count + 2 * count**2, "its moments are miscounted")
    require(len(forest.importance) == trees.feature_count, "its importances are miscounted")
    index = forest.training_index
    require(index is None or len(index) == len(forest.usable), "its row labels are miscounted")
    members = 0 if forest.variance == "trees" else len(forest.usable)
    require(len(forest.leaves.member_scatter) == members, "its leaves have other training rows")
    # SciPy's sparse products follow these unchecked.
    require_below(forest.training_votes.leaves, len(trees.values), "a training row's leaf")


def _check_kernel(kernel: Kernel) -> None:
    require(len(kernel.parts) == _KERNEL_PARTS.get(kernel.form, 0), "its parts are miscounted")
    scales = kernel.scales
    require((scales is not None) == (kernel.form in _PROFILES), "its scales do not suit its form")
    require(scales is None or (scales > 0).all(), "a length scale is not positive")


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
    "error_dof": NOT_NEGATIVE,
    "assumption": TEXT,
    "is_logistic": FLAG,
    "is_robust": FLAG,
    "is_positive": FLAG,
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
        "estimator mean",
        "mean",
        EstimatorMean,
        {"predictor": Ref("predictor"), "fit": SOURCE, "link": LINK, "categories": _CATEGORIES},
    ),
    Record(
        "adapted estimator",
        "adapted estimator",
        AdaptedEstimator,
        {
            "model": Ref("fitted model"),
            "notes": TEXTS,
            "figures": MapOf(TEXT, NUMBER),
            "X": Maybe(floats("rows", None, gaps=True)),
            "Y": Maybe(floats("rows", None)),
            "index": INDEX,
        },
        check=lambda adapted: adapted.mean,
    ),
    Record(
        "estimator details",
        "details",
        EstimatorDetails,
        {"members": ListOf(Ref("adapted estimator")), "is_by_output": FLAG},
        check=lambda details: require(details.members, "it has no members"),
    ),
    Record(
        "lineage",
        "lineage",
        EstimatorRows,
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
            "size": Ref("scatter size"),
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
            "bias_share": Maybe(floats("outputs")),
            "mean_weight": POSITIVE,
            "training_index": INDEX,
        },
        check=_check_forest,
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
            "votes": Maybe(Ref("votes", "rows")),
            "row_evidence": Maybe(floats("rows", None)),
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
            "posterior": Ref("posterior", "points", "outputs"),
            "weights": floats("points", "outputs"),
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
            "process": Ref("process", "points"),
            "alpha": NOT_NEGATIVE,
            "outputs": _SQUARE,
        },
    ),
    Record(
        "kernel",
        "kernel",
        Kernel,
        {
            "form": Text(*_PROFILES, "constant", "white", "dot", "reference", *_KERNEL_PARTS),
            "number": FINITE,
            "scales": Maybe(floats(...)),
            "parts": ListOf(Ref("kernel")),
        },
        check=_check_kernel,
    ),
)

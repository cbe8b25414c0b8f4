"""Reading trees: scikit-learn's directly, and those of XGBoost and LightGBM through treelite."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symprop.adapters.means.trees import CATEGORY_LIMIT, Trees, TreeSum
from symprop.adapters.pipelines.layout import Column, Layout
from symprop.arrays import Array, is_from
from symprop.extras import require_extra

_ACTIVATIONS = {"identity": "identity", "exponential": "exp", "sigmoid": "logistic"}
_UNREADABLE = ("zero_as_missing", "linear_tree", "reg_sqrt")
_LESS_THAN, _CATEGORICAL = 2, 2  # treelite's codes for a comparison, and for a kind of node


class _Tree(NamedTuple):
    """Nodes are numbered within the tree, and a leaf has the children -1."""

    feature: Array
    threshold: Array
    children: Array
    gap_goes_second: Array
    values: Array
    second_categories: list[int]


def read_trees(estimator: Any, layout: Layout, probes: Array) -> TreeSum | None:
    """Return an estimator's trees, or None if it is no known kind of tree model."""
    from sklearn import ensemble, tree
    from sklearn.ensemble import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor

    width = probes.shape[1]
    forests = RandomForestRegressor, ExtraTreesRegressor, BaggingRegressor
    match estimator:
        case tree.DecisionTreeRegressor():
            trees = [_classic(estimator, 1)]
        case _ if isinstance(estimator, forests) and hasattr(estimator[0], "tree_"):
            trees = _members(estimator, 1 / len(estimator))
        case ensemble.GradientBoostingRegressor():
            trees = [_classic(one, estimator.learning_rate) for one in estimator.estimators_[:, 0]]
            start = [0.0] if estimator.init_ == "zero" else estimator.init_.predict(probes[:1])
            return _joined(trees, width, np.ravel(start), "single features")
        case ensemble.HistGradientBoostingRegressor():
            return _histogram_boosting(estimator, layout)
        case _:
            return _through_treelite(estimator, layout)
    return _joined(trees, width, np.zeros(trees[0].values.shape[1]), "single features")


def unreadable(estimator: Any) -> str:
    """Return any setting of a booster that a table of trees cannot hold."""
    if getattr(estimator, "booster", None) == "gblinear":
        return 'booster="gblinear"'
    if hasattr(estimator, "init_") and estimator.init not in (None, "zero"):
        return "an estimator as init"
    booster = getattr(estimator, "booster_", estimator)
    text = booster.model_to_string(1) if is_from(booster, "lightgbm", "Booster") else ""
    return next((f"{key}=True" for key in _UNREADABLE if f"[{key}: 1]" in text), "")


def gap_codes(estimator: Any, layout: Layout) -> tuple[float, ...]:
    """Return the numbers that XGBoost takes as missing. A sparse matrix leaves its zeros out."""
    if not is_from(estimator, "xgboost", "XGBModel"):
        return ()
    codes = [estimator.missing, 0 if layout.container == "sparse" else None]
    return tuple(float(code) for code in codes if code is not None and code == code)


def _classic(estimator: Any, weight: float, columns: Array | None = None) -> _Tree:
    tree = estimator.tree_
    feature = np.maximum(tree.feature, 0)
    return _Tree(
        feature if columns is None else columns[feature],
        tree.threshold,
        np.column_stack([tree.children_left, tree.children_right]),
        tree.missing_go_to_left == 0,
        weight * tree.value[:, :, 0],
        [],
    )


def _histogram_boosting(estimator: Any, layout: Layout) -> TreeSum:
    """Its trees are private, and treelite cannot read them where categories are text."""
    columns, known = np.arange(len(layout.columns)), []
    if estimator.is_categorical_ is not None:  # it moves the categorical columns to the front
        columns = np.argsort(~estimator.is_categorical_, kind="stable")
        known = estimator._preprocessor.named_transformers_["encoder"].categories_
    codes = [_codes(layout.columns[place], own) for place, own in zip(columns, known, strict=False)]
    trees = []
    for (predictor,) in estimator._predictors:
        nodes = predictor.nodes
        children = np.column_stack([nodes["left"], nodes["right"]]).astype(int)
        children[nodes["is_leaf"] > 0] = -1
        feature, threshold = nodes["feature_idx"], nodes["num_threshold"].copy()
        gaps = nodes["missing_go_to_left"] == 0
        tree = _Tree(columns[feature], threshold, children, gaps, nodes["value"][:, None], [])
        for node in np.flatnonzero(nodes["is_categorical"]).tolist():
            bits = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]
            listed = np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little"))
            _split_by_category(tree, node, listed.tolist(), False, codes[feature[node]])
        trees.append(tree)
    activation = "exp" if estimator.loss in ("poisson", "gamma") else "identity"
    return _joined(trees, len(columns), estimator._baseline_prediction[0], "double", activation)


def _codes(column: Column, categories: Any) -> dict[int, int]:
    """From a booster's numbers for a column's categories to those in our design matrix."""
    if column.labels is None:
        return {code: int(one) for code, one in enumerate(categories) if one == one}
    ours = {label: place for place, label in enumerate(column.labels)}
    return {code: ours[one] for code, one in enumerate(categories) if one in ours}


def _split_by_category(
    tree: _Tree, node: int, listed: list[int], go_second: bool, codes: dict[int, int] | None
) -> None:
    """Make `node` a test of categories. `go_second` says where the `listed` ones go."""
    if codes is not None:
        # Any category that the training lacked counts as a gap, so the others are listed.
        is_with_gaps = go_second == tree.gap_goes_second[node]
        listed = [ours for code, ours in codes.items() if (code in listed) != is_with_gaps]
        go_second = go_second != is_with_gaps
    if not go_second:
        tree.children[node] = tree.children[node, ::-1]
        tree.gap_goes_second[node] ^= True
    tree.threshold[node] = np.nan
    tree.second_categories.extend(node * CATEGORY_LIMIT + code for code in listed)


def _through_treelite(estimator: Any, layout: Layout) -> TreeSum | None:
    libraries = {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__}
    if libraries.isdisjoint({"xgboost", "lightgbm"}) or unreadable(estimator):
        return None
    treelite = require_extra("treelite", "boosting")
    try:
        if "xgboost" in libraries:
            booster = estimator.get_booster()
            # After early stopping, `predict` leaves out the last trees.
            rounds = getattr(booster, "best_iteration", booster.num_boosted_rounds() - 1) + 1
            model = treelite.frontend.from_xgboost(booster[:rounds])
        else:
            model = treelite.frontend.from_lightgbm(getattr(estimator, "booster_", estimator))
    except (treelite.TreeliteError, ValueError):
        return None
    header = model.get_header_accessor()
    start, targets = header.get_field("base_scores"), header.get_field("target_id")
    if (activation := _ACTIVATIONS.get(header.get_field("postprocessor"))) is None:
        return None
    weight = 1 / model.num_tree if header.get_field("average_tree_output")[0] else 1
    codes = [
        _codes(column, column.dtype.categories) if hasattr(column.dtype, "categories") else None
        for column in layout.columns
    ]
    trees = [
        _from_treelite(model.get_tree_accessor(place), target, len(start), weight, codes)
        for place, target in enumerate(targets)
    ]
    precision = "single" if "xgboost" in libraries else "double"
    joined = _joined(trees, len(codes), start, precision, activation)
    return replace(joined, gap_codes=gap_codes(estimator, layout))


def _from_treelite(
    tree: Any, target: int, count: int, weight: float, codes: Sequence[dict[int, int] | None]
) -> _Tree:
    field = tree.get_field
    children = np.column_stack([field("cleft"), field("cright")])
    feature, gap_goes_second = np.maximum(field("split_index"), 0), field("default_left") == 0
    threshold = field("threshold").astype(float)
    threshold = np.where(field("cmp") == _LESS_THAN, np.nextafter(threshold, -np.inf), threshold)
    values, is_leaf = np.zeros((len(children), count)), children[:, 0] < 0
    if target >= 0:
        values[:, target] = field("leaf_value")
    else:
        starts = field("leaf_vector_begin")[is_leaf, None].astype(int)
        values[is_leaf] = field("leaf_vector")[starts + np.arange(count)]
    read = _Tree(feature, threshold, children, gap_goes_second, weight * values, [])
    for node in np.flatnonzero(field("node_type") == _CATEGORICAL).tolist():
        ends = field("category_list_begin")[node], field("category_list_end")[node]
        listed, go_second = field("category_list")[slice(*ends)], field("category_list_right_child")
        _split_by_category(read, node, listed.tolist(), bool(go_second[node]), codes[feature[node]])
    return read


def _joined(
    trees: Sequence[_Tree], width: int, start: Array, precision: str, activation: str = "identity"
) -> TreeSum:
    """`precision` is "double", "single features", or "single" if the sums are rounded too."""
    table = _table(trees, width, precision != "double")
    return TreeSum(table, np.array(start, dtype=float), precision == "single", activation)


def read_forest(forest: Any) -> Trees:
    """Return the trees of a forest with their own values."""
    return _table(_members(forest, 1), int(forest.n_features_in_), rounds_features=True)


def _members(forest: Any, weight: float) -> list[_Tree]:
    pairs = zip(forest.estimators_, columns_of_trees(forest), strict=True)
    return [_classic(tree, weight, columns) for tree, columns in pairs]


def columns_of_trees(forest: Any) -> list[Array]:
    """The columns that each tree was given. Bagging may give it only some."""
    every = np.arange(forest.n_features_in_)
    return list(getattr(forest, "estimators_features_", [every] * len(forest.estimators_)))


def _table(trees: Sequence[_Tree], width: int, rounds_features: bool) -> Trees:
    sizes = [len(tree.feature) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    feature, threshold, children, gap_goes_second, values = (
        np.concatenate([tree[part] for tree in trees]) for part in range(5)
    )
    leaves, children = np.flatnonzero(children[:, 0] < 0), children.astype(np.int32)
    children += np.repeat(roots, sizes)[:, None]
    children[leaves] = leaves[:, None]
    keys = [
        key + int(root) * CATEGORY_LIMIT
        for tree, root in zip(trees, roots, strict=True)
        for key in tree.second_categories
    ]
    return Trees(
        width,
        roots,
        feature.astype(np.int32),
        threshold.astype(float, copy=False),
        children,
        gap_goes_second,
        np.array(sorted(keys), dtype=np.int64),
        values[leaves].astype(float, copy=False),
        rounds_features,
    )

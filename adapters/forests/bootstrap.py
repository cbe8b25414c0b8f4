"""Which training rows each tree saw, from scikit-learn's public attributes, and checks on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from symprop.adapters.forests.trees import Votes
from symprop.adapters.means.tree_readers import columns_of_trees, read_forest
from symprop.adapters.means.trees import Trees
from symprop.arrays import Array
from symprop.errors import SympropError

FEWEST_TREES = 20
FEWEST_ROWS = 10
_OTHER_WAYS = "pass holdout=(X_test, y_test) or cv=5 to from_sklearn"
_SAME_DATA = "Pass the X, y and sample_weight that fit() got, with the rows in the same order."


@dataclass(frozen=True, eq=False)
class Bootstrap:
    trees: Trees
    # Rows × trees: how often the row was drawn, its weight in the tree, and its leaf.
    draws: Array
    tree_weights: Array
    leaves: Array
    # For each row: its mean number of draws, and its sample weight.
    expected_draws: Array
    sample_weight: Array

    @property
    def out_of_bag(self) -> Votes:
        return Votes(self.leaves, self.draws == 0)

    @property
    def usable(self) -> Array:
        """The rows that have a weight, and a mean and a variance out of bag."""
        return np.asarray((self.out_of_bag.counts >= 2) & (self.sample_weight > 0))


def read_bootstrap(forest: Any, design: Array, Y: Array, sample_weight: Array | None) -> Bootstrap:
    name, count = type(forest).__name__, len(forest.estimators_)
    if not forest.bootstrap:
        raise SympropError(
            f"This {name} has bootstrap=False, so it has no out-of-bag rows to measure its error "
            f"on. Fit it with bootstrap=True, or {_OTHER_WAYS}."
        )
    if count < FEWEST_TREES:
        raise SympropError(
            f"This {name} has {count} trees, too few for out-of-bag errors. Fit it with "
            f"n_estimators={FEWEST_TREES} at least, and better 200, or {_OTHER_WAYS}."
        )
    trees, samples = read_forest(forest), forest.estimators_samples_
    fitted_on = trees.feature_count, trees.values.shape[1]
    if len(samples) != count:
        raise SympropError(
            f"This {name} was grown with warm_start, and no longer knows which rows its first "
            f"trees saw. Fit it in one go, or {_OTHER_WAYS}."
        )
    if (design.shape[1], Y.shape[1]) != fitted_on:
        raise SympropError(
            f"This {name} was trained on {fitted_on[0]} features and {fitted_on[1]} outputs, but "
            f"X has {design.shape[1]} and y has {Y.shape[1]}. {_SAME_DATA}"
        )
    last_drawn = max(int(sample.max()) for sample in samples)
    if last_drawn >= len(Y):
        raise SympropError(
            f"This {name} was trained on {last_drawn + 1} rows or more, but X has {len(Y)}. "
            + _SAME_DATA
        )
    draws = np.array([np.bincount(sample, minlength=len(Y)) for sample in samples], np.int32).T
    leaves = _training_leaves(forest, trees, design)
    weights = np.ones(len(Y)) if sample_weight is None else sample_weight
    tree_weights: Array
    # Older releases of scikit-learn multiply the draws by the weights. Newer ones draw by weight.
    if _fill_the_leaves(forest, leaves, draws):
        tree_weights, chances = draws, weights / weights.sum()
    elif _fill_the_leaves(forest, leaves, draws * weights[:, None], any_scale=True):
        tree_weights, chances = draws * weights[:, None], np.full(len(Y), 1 / len(Y))
    else:
        raise SympropError(
            f"X is not the data that this {name} was trained on: its rows do not fill the trees' "
            f"leaves as the training rows did. {_SAME_DATA}"
        )
    _require_chances(name, draws, chances, sample_weight is not None)
    _require_targets(forest, tree_weights, Y)
    expected = chances * draws.sum() / count
    bootstrap = Bootstrap(trees, draws, tree_weights, leaves, expected, weights)
    usable = int(bootstrap.usable.sum())
    if usable < max(FEWEST_ROWS, np.count_nonzero(weights) / 2):
        raise SympropError(
            f"Only {usable} of the {len(Y)} training rows are out of bag for two trees of this "
            f"{name}, and it takes half of them and at least {FEWEST_ROWS}. Fit it with more rows, "
            f"more trees or a smaller max_samples, or {_OTHER_WAYS}."
        )
    return bootstrap


def _training_leaves(forest: Any, trees: Trees, design: Array) -> Array:
    """By scikit-learn's own walk, which needs no compiling and knows where missing values go."""
    design = trees.readable(design)
    bagged = hasattr(forest, "estimators_features_")
    nodes = [
        estimator.tree_.apply(design.take(columns, axis=1) if bagged else design)
        for estimator, columns in zip(forest.estimators_, columns_of_trees(forest), strict=True)
    ]
    return np.ascontiguousarray(trees.leaf_of_node[np.array(nodes) + trees.roots[:, None]].T)


def _fill_the_leaves(forest: Any, leaves: Array, weights: Array, any_scale: bool = False) -> bool:
    trees = [estimator.tree_ for estimator in forest.estimators_]
    recorded = np.concatenate([t.weighted_n_node_samples[t.children_left < 0] for t in trees])
    found = np.bincount(leaves.ravel(), weights.ravel(), len(recorded))
    if any_scale:  # weights are relative
        found *= recorded.sum() / found.sum()
    # Rounding in a pipeline may move a rare row across a threshold.
    return bool(np.mean(abs(found - recorded) > 1e-6 * recorded) < 1e-3)


def _require_chances(name: str, draws: Array, chances: Array, weighted: bool) -> None:
    """Each row's total of draws is binomial, if these chances are the right ones."""
    totals, all_draws = draws.sum(axis=1), int(draws.sum())
    expected = all_draws * chances
    tail, common = special.bdtr(totals, all_draws, chances), expected >= 5
    tail = np.minimum(tail, special.bdtrc(totals - 1, all_draws, chances))
    pearson = np.sum((totals - expected)[common] ** 2 / expected[common])
    overdispersed = common.any() and special.chdtrc(1.1 * common.sum(), pearson) < 1e-10
    if overdispersed or tail.min() < 1e-10 / len(totals):
        row = int(tail.argmin())
        given = "this sample_weight" if weighted else f"{len(totals)} rows without sample_weight"
        raise SympropError(
            f"This {name} drew row {row} for its trees {totals[row]} times, where {given} would "
            f"give about {expected[row]:.0f}. It was trained on other weights or rows. {_SAME_DATA}"
        )


def _require_targets(forest: Any, tree_weights: Array, Y: Array) -> None:
    """A root's value is the mean or median of its tree's sample, even if leaves are constrained."""
    roots = np.array([estimator.tree_.value[0, :, 0] for estimator in forest.estimators_])
    totals, slack = tree_weights.sum(axis=0), 1e-9 * abs(Y).max(axis=0) + 1e-7 * Y.std(axis=0)
    if forest.estimators_[0].criterion == "absolute_error":
        matches = all(
            (weights @ side <= total / 2 * (1 + 1e-9)).all()
            for weights, total, root in zip(tree_weights.T, totals, roots, strict=True)
            for side in (root - slack > Y, root + slack < Y)
        )
    else:
        matches = bool((abs(tree_weights.T @ Y / totals[:, None] - roots) <= slack).all())
    if not matches:
        raise SympropError(
            f"y is not the target that this {type(forest).__name__} was trained on: it does not "
            f"give the values that the trees hold. {_SAME_DATA}"
        )

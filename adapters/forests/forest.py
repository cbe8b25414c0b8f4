"""Random forests, extra trees and bagged trees, with variances from their out-of-bag errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from symprop.adapters.forests.bootstrap import read_bootstrap
from symprop.adapters.forests.calibration import Calibration, calibrate
from symprop.adapters.forests.trees import Leaves, Tally, Votes
from symprop.adapters.means.tree_readers import columns_of_trees
from symprop.adapters.means.trees import Trees, row_blocks
from symprop.adapters.means.trend import Stepped
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training
from symprop.adapters.reference.calibration import noise_variances
from symprop.arrays import Array, as_matrix, index_of
from symprop.core.laws import NORMAL, EmpiricalLaw, Law
from symprop.core.noise import Field, FieldAt
from symprop.core.source import Source
from symprop.core.terms import Constant, Term, total
from symprop.core.threads import map_threaded
from symprop.errors import require_choice
from symprop.fitted.mean import Prediction
from symprop.fitted.summary import Summary, SummaryRow, by_output
from symprop.linalg import cholesky
from symprop.records import require

_METHODS = {
    "calibrated": "The two variances add up to the out-of-bag error on average, and follow the "
    "errors of nearby training rows and the spread of the trees.",
    "marginal": "Every row has the same scatter, with the distribution of the out-of-bag "
    "residuals. The two variances add up to the out-of-bag error on average.",
    "trees": "The epistemic variance is that across trees, and the aleatoric variance is the "
    "whole out-of-bag error. This counts some error twice, so intervals are too wide.",
}
_LIMITS = (
    "The epistemic part is the variation under refitting. The forest's bias is in the aleatoric "
    "part, so an epistemic interval is no confidence interval for the true function."
)
_BIAS = (
    "The scatter is the noise that a Gaussian process finds in the same data. The rest of the "
    "out-of-bag error is epistemic: the forest's bias, and its variation under refitting."
)
_MOST_BIAS = 0.95


def accepts(last_step: Any) -> bool:
    # A saved forest loads without these.
    from sklearn.ensemble import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor
    from sklearn.tree import DecisionTreeRegressor

    from symprop.adapters.pipelines.pipeline import overrides_predict

    if overrides_predict(last_step):
        return False
    if isinstance(last_step, BaggingRegressor):
        tree = last_step.estimator
        is_tree = isinstance(tree, DecisionTreeRegressor) and not overrides_predict(tree)
        return tree is None or is_tree
    return isinstance(last_step, RandomForestRegressor | ExtraTreesRegressor)


def adapt(last_step: Any, basis: Basis, training: Training) -> Forest | None:
    if training.groups is not None and training.variance is None:
        return None  # out of bag, a row is still predicted by its own specimen's other rows
    variance = "calibrated" if training.variance is None else training.variance
    require_choice("variance", variance, tuple(_METHODS))
    design = basis.transform(training.X)
    bootstrap = read_bootstrap(last_step, design, training.Y, training.sample_weight)
    usable, weight, Y = bootstrap.usable, training.weights, training.Y
    if uneven := training.uneven_labels:
        mean = bootstrap.out_of_bag.shares(len(bootstrap.trees.values)) @ bootstrap.trees.values
        roots = np.where(usable, np.sqrt(weight), np.nan)[:, None]
        Y = np.where(usable[:, None], mean + uneven.evened((Y - mean) * roots) / roots, Y)
    calibration, leaves, tally = calibrate(bootstrap, Y, variance)
    residuals = (Y - tally.mean) * np.sqrt(weight)[:, None]
    moments = _moments(calibration, tally, np.where(weight > 0, weight, 1)[:, None, None])
    moments[bootstrap.out_of_bag.counts < 2] = np.nan
    importances = np.zeros((len(bootstrap.trees), design.shape[1]))
    for tree, columns in enumerate(columns_of_trees(last_step)):
        own = last_step.estimators_[tree].tree_.compute_feature_importances()
        np.add.at(importances[tree], columns, own)
    scatter, bias_share = calibration.aleatoric(tally)[usable].mean(axis=0), None
    if variance == "calibrated":
        labels = training.labels.typical.diagonal() if training.labels else 0
        noise = np.maximum(noise_variances(training, usable), labels)
        bias_share = np.clip(1 - noise / (scatter.diagonal() + 1e-150), 0, _MOST_BIAS)
        scatter = scatter * np.sqrt(np.outer(1 - bias_share, 1 - bias_share))
    return Forest(
        type(last_step).__name__,
        variance,
        basis,
        bootstrap.trees,
        leaves,
        calibration,
        bootstrap.out_of_bag,
        moments,
        usable,
        np.where(usable[:, None], residuals, np.nan),
        scatter,
        training.feature_std,
        importances.mean(axis=0),
        importances.std(axis=0, ddof=1),
        index_of(training.raw_X),
        bias_share,
        float(weight[usable].mean()),
    )


def _moments(calibration: Calibration, tally: Tally, weight: Array | float = 1) -> Array:
    """For each row: the values, then a factor of the epistemic and of the aleatoric covariance."""
    aleatoric = calibration.aleatoric(tally)
    parts = tally.mean, cholesky(calibration.epistemic(tally)), cholesky(aleatoric / weight)
    return np.hstack([part.reshape(len(part), -1) for part in parts])


@dataclass(frozen=True, eq=False)
class Forest(Predictor):
    title: str
    variance: str
    basis: Basis
    trees: Trees
    leaves: Leaves
    calibration: Calibration
    # The training rows out of bag. Those that are not `usable` have NaN as residuals.
    training_votes: Votes
    training_moments: Array
    usable: Array
    residuals: Array
    mean_scatter: Array
    feature_std: Array
    importance: Array
    importance_std: Array
    training_index: Any = None
    # For each output, the share of the calibration's aleatoric variance that is the forest's bias.
    bias_share: Array | None = None
    # Of the training rows. That variance holds at weight 1, and the bias at any.
    mean_weight: float = 1.0

    scatter_varies = allows_for_labels = True
    widens_far_away = False
    # Measured by tests/benchmarks/forest_refits.py.
    learning_rate = 0.25

    def __post_init__(self) -> None:
        vars(self).update(scatter_holds_model_error=self.bias_share is None)

    @property
    def output_count(self) -> int:
        return int(self.trees.values.shape[1])

    def scatter_laws(self, training: Training) -> tuple[Law, ...]:
        if self.variance != "marginal":
            return (NORMAL,) * self.output_count
        lower = cholesky(self.calibration.overall[None])[0]
        scores = np.linalg.lstsq(lower, self.residuals[self.usable].T)[0]
        return tuple(EmpiricalLaw(np.sort(row)) if row.any() else NORMAL for row in scores)

    def for_refit(self) -> Forest:
        """A forest cannot tell its bias from noise."""
        return replace(self, bias_share=None)

    def takes(self) -> tuple[Basis, int]:
        return self.basis, self.trees.feature_count

    def check_features(self, count: int) -> None:
        require(len(self.feature_std) == count, "its forest has other features")
        super().check_features(count)

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        return self._prediction(_Walk(self).with_steps(features, fit, node), None, features, fit)

    def values(self, features: Array) -> Array:
        design = self.basis.transform(features)
        return _blank_undefined(self.trees.predict(design), design)

    def out_of_bag(self, fit: Source, node: str) -> Prediction:
        moments = [Constant(column, node) for column in self.training_moments.T]
        rows = Constant(np.arange(len(self.training_moments)), node)
        return self._prediction(moments, self.training_votes, [rows], fit)

    def _prediction(
        self, moments: Sequence[Term], votes: Votes | None, features: Sequence[Term], fit: Source
    ) -> Prediction:
        count = self.output_count
        values, epistemic = moments[:count], moments[count : count + count**2]
        scatter = [moments[-count * (count - row) :][:count] for row in range(count)]
        place = FieldAt(fit, ForestError(self, votes), features, epistemic)
        errors: list[Term] = list(place.errors)
        weight = self.mean_weight if votes is None else 1  # a training row's scatter has its own
        # Rows share the bias as they share the rest of the error, through their leaves.
        for output, share in enumerate(() if self.bias_share is None else self.bias_share.tolist()):
            own = total(entry**2 for entry in place.row_factor(output))
            left = total(entry**2 for entry in scatter[output])
            errors[output] *= (1 + share / weight * left / (own + 1e-300)) ** 0.5
            scatter[output] = [entry * (1 - share) ** 0.5 for entry in scatter[output]]
        return Prediction(values, errors, scatter)

    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary:
        names = self.basis.column_names(features)
        rows = [
            SummaryRow(names[column], self.importance[column], self.importance_std[column])
            for column in np.argsort(-self.importance, kind="stable")
        ]
        figures: dict[str, float] = {"trees": len(self.trees), "training rows": len(self.usable)}
        errors = {
            "out-of-bag RMS error": np.sqrt(self.calibration.overall.diagonal()),
            "residual std": np.sqrt(self.mean_scatter.diagonal()),
        }
        figures |= by_output(outputs, errors)
        notes = [f'variance="{self.variance}". {_METHODS[self.variance]}']
        notes.append(_LIMITS if self.bias_share is None else _BIAS)
        headings = ("feature", "importance", "std. across trees")
        return Summary(self.title, rows, figures, notes, level=level, headings=headings)


class ForestError(Field):
    """Loadings on each training row's scatter, on each tree, and on the attenuation.

    With `training_votes`, its one feature is the number of a training row, seen out of bag.
    """

    def __init__(self, forest: Forest, training_votes: Votes | None) -> None:
        self.basis, self.trees, self.leaves = forest.basis, forest.trees, forest.leaves
        self.calibration, self.training_votes = forest.calibration, training_votes
        self.output_count = forest.output_count
        self.rank = len(self.leaves.member_scatter) * self.output_count + len(self.trees) + 1
        self.bias_variables = (self.rank - 1,)

    def loadings(self, columns: Sequence[Array]) -> Array:
        each = sparse.eye_array(len(columns[0]) * self.output_count)
        return self.project(columns, each).reshape(-1, self.output_count, self.rank)

    def project(self, columns: Sequence[Array], weights: Any) -> Array:
        trees, leaves, count, weights = self.trees, self.leaves, self.output_count, weights.tocsc()
        on_members = np.zeros((weights.shape[0], len(leaves.member_scatter), count))
        on_trees, on_bias = np.zeros((len(on_members), len(trees))), np.zeros(len(on_members))
        for rows in row_blocks(len(columns[0]), len(trees)):
            if self.training_votes is None:
                design = self.basis.transform(as_matrix([column[rows] for column in columns]))
                votes = Votes.of_all(trees.leaves(design, trees.worth_compiling(len(columns[0]))))
            else:
                votes = self.training_votes[columns[0][rows].astype(int)]
            shares, (mean, deviations) = votes.shares(len(trees.values)), votes.spread(trees.values)
            for output in range(count):
                part = weights[:, rows.start * count + output : rows.stop * count : count].tocsr()
                members = (part @ shares @ leaves.matrix).tocoo()
                scatter = leaves.member_scatter[members.col, output]
                on_members[members.row, members.col] += members.data[:, None] * scatter
                on_trees += part @ deviations[:, output] * np.sqrt(self.calibration.tree_share)
                on_bias += part @ self.calibration.attenuation(mean)[:, output]
        on_members = on_members.reshape(len(on_trees), self.rank - len(trees) - 1)
        return np.column_stack([on_members, on_trees, on_bias])


class _Walk(Stepped):
    """The values and both variances' factors, from one walk through the trees."""

    def __init__(self, forest: Forest) -> None:
        count, cost = forest.output_count, 1000 * len(forest.trees)  # it waits on memory
        super().__init__(forest.values, count, forest.feature_std, cost)
        self.forest, self.output_count = forest, count + 2 * count**2

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        forest, size = self.forest, len(columns[0])
        compiled = forest.trees.worth_compiling(size)
        moments = np.empty((self.output_count, size))

        def fill(rows: slice) -> None:
            design = forest.basis.transform(as_matrix([column[rows] for column in columns]))
            tally = forest.leaves.tally(forest.trees, design, compiled)
            moments[:, rows] = _blank_undefined(_moments(forest.calibration, tally), design).T

        map_threaded(fill, row_blocks(size, len(forest.trees)))
        return list(moments)


def _blank_undefined(results: Array, design: Array) -> Array:
    """A pipeline's step may have no value, as for the logarithm of a negative feature."""
    if not np.isfinite(design).all():
        results[~np.isfinite(design).all(axis=1)] = np.nan
    return results

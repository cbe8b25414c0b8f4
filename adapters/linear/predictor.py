"""What all linear families share: a formula in the design's columns, evaluated as vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import sympy

from symprop.adapters.errors.label_errors import scatter_by_likelihood
from symprop.adapters.errors.scatter_pattern import fit_shape, law_of
from symprop.adapters.linear.field import LinearField, ParameterField
from symprop.adapters.pipelines.basis import Basis, RawFeatures
from symprop.adapters.predictor import Predictor, Training
from symprop.adapters.routines import OnRows, by_feature
from symprop.arrays import Array, blocks
from symprop.core.evaluation import choose_engine, evaluate
from symprop.core.formula import functions
from symprop.core.laws import Law
from symprop.core.noise import FieldAt
from symprop.core.rewriting import select_rows
from symprop.core.routines import Call, Routine
from symprop.core.source import Source
from symprop.core.terms import Apply, Constant, RowPicker, Term, total
from symprop.core.threads import map_threaded
from symprop.errors import ExtrapolationWarning, collected_warnings, warn
from symprop.fitted.mean import Prediction
from symprop.fitted.summary import Summary, SummaryRow, by_output
from symprop.linalg import matrix_power, triangular
from symprop.methods.contributions import Contributions
from symprop.methods.lopsided import not_negative

# A summary of more parameters than this leaves out their correlation matrix.
_MOST_CORRELATED = 1000
# In a job large enough to compile, a narrow model is written out, to fuse with what uses it.
# Its steps grow as the square of the features, so matrix products serve all other models.
_WRITTEN_OUT_FEATURES = 16
_PROBED_ROWS = 256
# Beyond so many coefficients of all outputs, their errors take every row to scatter alike.
_MOST_REFITTED = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearPredictor(Predictor):
    title: str
    errors: LinearField
    # Outputs × (1 + columns): the value at the design's centre, then the slopes.
    coefficients: Array
    # As the estimator has them. None for a model without.
    intercepts: Array | None
    # Lower triangular F, where F·Fᵀ is the covariance of the scatter at weight 1.
    scatter: Array
    residuals: Array
    mean_scatter: Array
    dof: float
    # Of the coefficients' errors, which a remedy may leave with fewer.
    error_dof: float = math.inf
    learning_rate: float | None = None
    exact_in_training_rows: bool = False
    figures: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # What the errors assume of the rows, until a remedy replaces it.
    assumption: str = ""
    is_logistic: bool = False
    is_robust: bool = False
    # Whether the slopes cannot be negative.
    is_positive: bool = False

    def takes(self) -> tuple[Basis, int]:
        return self.errors.basis, len(self.errors.centre)

    def scatter_laws(self, training: Training) -> tuple[Law, ...]:
        """A robust fit expects outliers, so new rows get the residuals' tails."""
        if not self.is_robust:
            return super().scatter_laws(training)
        return tuple(law_of(fit_shape(own)) for own in self.residuals.T)

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        call = Call(_Predict(self, node), features, node)
        if self.errors.has_blind_spots and call.uncertain:
            self._warn_of_arbitrary_slopes(call)
        narrow = len(features) <= _WRITTEN_OUT_FEATURES and self.errors.is_plain
        steps = (len(features) + 1) * (len(features) + 5)
        compiles = choose_engine("auto", math.prod(call.shape), steps) == "numba"
        outputs = self._written_out(features, node) if narrow and compiles else call.outputs
        count = len(self.coefficients)
        errors = FieldAt(fit, self.errors, features, outputs[count:]).errors
        scatter = [[Constant(entry, node) for entry in row] for row in self.scatter]
        return Prediction(outputs[:count], errors, scatter)

    def _whitened_design(self, training: Training) -> Array:
        """U = √W·X·Fᵀ for the factor F, so that U·Uᵀ is the hat matrix. Outputs × rows × rank."""
        points = self.errors.points(list(training.X.T)) * np.sqrt(training.weights)
        return np.asarray((self.errors.factors @ points).mT)

    def left_out(self, training: Training) -> tuple[Array, Array]:
        """The fitted values, which least squares keeps apart from the residuals, and r/√(1 − h)."""
        fitted = (self.coefficients @ self.errors.points(list(training.X.T))).T
        leverages = np.sum(self._whitened_design(training) ** 2, axis=2).T
        free = np.where(leverages < 0.99, 1 - leverages, np.nan)
        return fitted, (training.Y - fitted) * np.sqrt(training.weights[:, None] / free)

    def with_label_errors(self, training: Training) -> tuple[Predictor, Array]:
        labels = training.labels
        assert labels
        if labels.is_even:
            return self, labels.typical
        fitted, residuals = self.left_out(training)
        weights, design = training.weights, self._whitened_design(training)[0]
        if design.shape[1] * fitted.shape[1] > _MOST_REFITTED:
            scatter = labels.scatter_of(np.where(weights[:, None] > 0, residuals, np.nan))
        else:
            used, residuals = weights > 0, (training.Y - fitted) * np.sqrt(weights)[:, None]
            design /= max(np.linalg.norm(design, 2), 1)
            scatter = scatter_by_likelihood(residuals[used], labels.each[used], design[used])
        return self.with_row_scatter(training, scatter + labels.each), self.mean_scatter - scatter

    def with_row_scatter(self, training: Training, covariances: Array) -> Predictor:
        """The sandwich covariance: Fᵀ·(S⊗I + Uᵀ(covariances − S)U)·F, for the mean scatter S."""
        errors, count = self.errors, len(self.coefficients)
        if count * errors.factors.shape[1] > _MOST_REFITTED:
            return self
        design = self._whitened_design(training)
        design, rank = np.broadcast_to(design, (count, *design.shape[1:])), design.shape[2]
        stds = np.sqrt(self.mean_scatter.diagonal()) + 1e-150
        even, own = (each / stds / stds[:, None] for each in (self.mean_scatter, covariances))
        pairs = [
            [design[a].T * (own[:, a, b] - even[a, b]) @ design[b] for b in range(count)]
            for a in range(count)
        ]
        root = matrix_power(np.kron(even, np.eye(rank)) + np.block(pairs), 0.5)
        factors = root.reshape(count, rank, -1).mT @ errors.factors
        # Every output now has a factor of its own, on one set of variables.
        mixing, unseen = np.outer(stds, np.eye(count)[0]), errors.unseen
        if unseen and unseen.prior is not None:
            unseen = replace(unseen, prior=np.broadcast_to(unseen.prior, count))
        errors = replace(errors, factors=factors, mixing=mixing, unseen=unseen)
        assumption = "The parameters' errors allow for each training row's own variance."
        return replace(self, errors=errors, exact_in_training_rows=False, assumption=assumption)

    def _warn_of_arbitrary_slopes(self, call: Call) -> None:
        """The features' errors must move the design only in directions in which it was trained."""
        unseen, size = self.errors.unseen, math.prod(call.shape)
        assert unseen
        if not size or not np.isfinite(self.scatter).all():
            return
        # A generic direction shows any movement, and its unseen part any that breaks the relation.
        generic = np.random.default_rng(0).normal(size=len(unseen.scale))
        blind = generic - unseen.span.T @ (unseen.span @ generic)
        rows = np.linspace(0, size - 1, min(size, _PROBED_ROWS)).astype(int)
        picked = select_rows(call.args, RowPicker(call.shape, rows))
        variances = []
        for direction in (generic, blind):
            slopes = np.tile(np.append(0, direction / unseen.scale), (len(self.coefficients), 1))
            probe = _Predict(replace(self, coefficients=slopes), call.node)
            moved = Call(probe, [picked[arg] for arg in call.args], call.node).outputs[0]
            with collected_warnings():  # the prediction itself reports on its points
                by_source = Contributions(moved, "numpy").by_source
                variance = total(part**2 for parts in by_source.values() for part in parts)
                variances.append(evaluate([variance], "numpy")[0])
        if np.any(variances[1] > max(1e-4, 10 * unseen.tolerance) ** 2 * variances[0]):
            warn(
                ExtrapolationWarning,
                f"{call.node!r} has uncertain features whose errors break the collinearity of its "
                "training columns. The data says nothing of the slopes in that direction, so "
                "their contribution is arbitrary. Define the dependent features by formulas of "
                "the others, or drop them and fit again.",
            )

    def _written_out(self, features: Sequence[Term], node: str) -> Sequence[Term]:
        """The outputs of `_Predict`, as elementary operations."""
        centred = [x - centre for x, centre in zip(features, self.errors.centre, strict=True)]
        point = [Constant(1, node), *centred]

        def product(row: Array, start: int = 0) -> Term:
            return total(point[j] * row[j] for j in range(start, len(row)))

        # A triangular factor gives the same lengths in half of the steps.
        triangle = triangular(self.errors.factors[0])
        length = total(product(row, start) ** 2 for start, row in enumerate(triangle)) ** 0.5
        row_factor = [length * entry for entry in self.errors.mixing.flat]
        return [*map(product, self.coefficients), *row_factor]

    def symbolic(self, output: int, features: Sequence[Any]) -> Any:
        columns = self.errors.basis.symbolic(features)
        slopes = self.coefficients[output, 1:].tolist()
        parts = [slope * column for slope, column in zip(slopes, columns, strict=True) if slope]
        if self.intercepts is not None:
            parts.append(sympy.Float(self.intercepts[output]))
        return sympy.Add(*parts)

    def parameters(
        self, features: Sequence[str], outputs: Sequence[str], fit: Source
    ) -> dict[str, Term]:
        places = [(k, int(place)) for k in range(len(outputs)) for place in self._places]
        terms: dict[str, Term] = {}
        for name, value, std, (output, place) in zip(
            self._names(features, outputs), self._values(), self._stds(), places, strict=True
        ):
            at = FieldAt(fit, ParameterField(self.errors, output, place), (), [Constant(std)])
            terms[name] = Constant(value, name) + at.errors[0]
            if self.is_positive and place:
                terms[name] = Apply(functions.IDENTITY, (not_negative(terms[name]),), name)
        return terms

    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary:
        names, stds = self._names(features, outputs), self._stds()
        rows = SummaryRow.with_intervals(names, self._values(), stds, self.error_dof, level)
        for at in np.flatnonzero(np.tile(self._places, len(outputs))) if self.is_positive else ():
            rows[at] = replace(rows[at], low=max(rows[at].low or 0, 0))
        deviations = {"residual standard deviation": np.sqrt(self.mean_scatter.diagonal())}
        figures = {**self.figures, "degrees of freedom": self.dof, **by_output(outputs, deviations)}
        notes = list(filter(None, [self.assumption, *self.notes]))
        if self.errors.has_blind_spots:
            notes.append(
                "The design's columns are collinear, so an error shown as unknown cannot be "
                "estimated. Predictions can be, at points that keep the same collinearity."
            )
        title = f"{', '.join(outputs)}: {self.title}"
        return Summary(title, rows, figures, notes, self._correlation(stds), level)

    @property
    def _places(self) -> Array:
        return np.arange(self.intercepts is None, self.coefficients.shape[1])

    def _names(self, features: Sequence[str], outputs: Sequence[str]) -> list[str]:
        columns = ["intercept", *self.errors.basis.column_names(features)]
        names: dict[str, None] = {}
        for name in (f"{output}_{columns[place]}" for output in outputs for place in self._places):
            while name in names or name in features or name in outputs:
                name += "_"
            names[name] = None
        return list(names)

    def _values(self) -> Array:
        slopes = self.coefficients[:, 1:]
        both = slopes if self.intercepts is None else np.column_stack([self.intercepts, slopes])
        return both.ravel()

    def _stds(self) -> Array:
        factors = [
            self.errors.row_factor_at(self.errors.parameter_points(self._places[part]))
            for part in blocks(len(self._places), 256)
        ]
        return np.asarray(np.hypot.reduce(abs(np.concatenate(factors, axis=2)), axis=1).ravel())

    def _correlation(self, stds: Array) -> Array | None:
        if len(stds) > _MOST_CORRELATED:
            return None
        points = self.errors.parameter_points(self._places)
        loadings = [self.errors.loadings_at(points, k) for k in range(len(self.coefficients))]
        known = (stds > 0) & (stds < np.inf)
        units = np.concatenate(loadings)[known] / stds[known, None]
        correlation = np.full((len(stds), len(stds)), np.nan)
        correlation[np.ix_(known, known)] = units @ units.T
        return correlation


class _Predict(Routine):
    """The values, then the row factor of their errors, in one pass over the rows."""

    def __init__(self, predictor: LinearPredictor, node: str) -> None:
        self.errors, self.coefficients, self.node = predictor.errors, predictor.coefficients, node
        self.output_count = len(self.coefficients) * (len(self.coefficients) + 1)

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        count, size = len(self.coefficients), len(columns[0])
        outputs = np.empty((self.output_count, size))

        def fill(rows: slice) -> None:
            with np.errstate(all="ignore"):
                points = self.errors.points([column[rows] for column in columns])
                outputs[:count, rows] = self.coefficients @ points
                outputs[count:, rows] = self.errors.row_factor_at(points).reshape(count**2, -1)

        map_threaded(fill, blocks(size, self.errors.block))
        return list(outputs)

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        slopes: Sequence[Term]
        if isinstance(self.errors.basis, RawFeatures):
            slopes = [Constant(slope, call.node) for slope in self.coefficients[:, 1 + argument]]
        else:
            of_rows, count = partial(by_feature, self._derivative, argument), len(self.coefficients)
            slopes = OnRows(of_rows, count, block=self.errors.block).at(call.args, call.node)
        return [*slopes, *[None] * len(slopes) ** 2]

    def _derivative(self, features: Array, direction: Array) -> Array:
        return self.errors.basis.derivative(features, direction) @ self.coefficients[:, 1:].T

    def warn_about(self, columns: Sequence[Array]) -> None:
        if not self.errors.has_blind_spots:
            return
        with np.errstate(all="ignore"):
            found = [
                self.errors.inestimable(self.errors.points([column[rows] for column in columns]))
                for rows in blocks(len(columns[0]), self.errors.block)
            ]
        rows = np.flatnonzero(np.concatenate(found))
        if rows.size:
            shown = [f"{column[rows[0]]:.6g}" for column in columns[:8]]
            example = ", ".join(shown + ["..."] * (len(columns) > 8))
            warn(
                ExtrapolationWarning,
                f"{self.node!r} cannot be estimated at {rows.size:,} of {len(columns[0]):,} "
                f"points, such as ({example}): its training columns are collinear, and these "
                "points do not keep that relation. Their values are arbitrary and their "
                "uncertainty is infinite. Drop the redundant features, or add training rows.",
                names=(self.node,),
                counts={self.node: (rows.size, len(columns[0]))},
            )

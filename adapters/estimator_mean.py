"""A trained estimator as the mean of a fitted model, and the rows that measured its errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy

from symprop.adapters.pipelines.basis import Basis, without_codes
from symprop.adapters.pipelines.categories import encode
from symprop.adapters.pipelines.link import Link
from symprop.adapters.predictor import Predictor
from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.noise import FieldAt, FieldError, error_terms
from symprop.core.source import Source
from symprop.core.terms import Apply, Constant, Term, upstream
from symprop.fitted.coordinates import GAP
from symprop.fitted.mean import Factor, Mean, Prediction
from symprop.fitted.scatter_size import NewRows, ScatterSetting, ScatterSize
from symprop.joint.training_rows import JoinableRows
from symprop.methods.lopsided import not_negative
from symprop.nodes.binding import Binding
from symprop.nodes.data import Data
from symprop.records import require, require_below

_PROBED_ROWS = 64


def _missing_data(term: Term) -> Any:
    """Where it has no value for lack of data, and not because a formula failed."""
    if isinstance(term, Constant):
        return np.isnan(term.value)
    gaps = [np.isnan(one.value) for one in upstream([term]) if isinstance(one, Constant)]
    gaps = [own for own in gaps if own.any()]
    if not gaps:
        return np.False_
    return np.isnan(evaluate([term], "numpy")[0]) & reduce(np.logical_or, gaps)


def feature_terms(
    binding: Binding,
    features: Sequence[str],
    categories: Mapping[int, tuple[Any, ...]],
    basis: Basis,
) -> list[Term]:
    """Return the features, with categories as numbers, and gaps marked where they are allowed."""
    terms, may_lack = [], {*basis.gap_features}
    gaps: Any
    for place, name in enumerate(features):
        if place in categories:
            known = categories[place]
            read = partial(encode, binding.categories(name), known, name)
            codes, gaps = binding.once((encode, name, known), read)
            term: Term = Constant(codes, name)
        else:
            term = binding[name]
            gaps = _missing_data(term) if place in may_lack else np.False_
            if basis.gap_codes and not term.uncertain:
                values = evaluate([term], "numpy")[0]
                gaps = gaps | np.isnan(without_codes(values, basis.gap_codes)) & ~np.isnan(values)
        if place in may_lack and gaps.any():
            term = Apply(functions.CHOOSE, (Constant(gaps * 1.0), Constant(GAP), term), name)
        terms.append(term)
    return terms


@dataclass(frozen=True, eq=False)
class EstimatorMean(Mean):
    predictor: Predictor
    # The source of the fit's own error. Its subjects are the outputs.
    fit: Source
    link: Link = field(default_factory=Link)
    categories: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    # Whether its family is one of counts or of positive amounts.
    is_not_negative: bool = False

    @property
    def name(self) -> str:
        return self.fit.title or ", ".join(self.fit.subjects)

    @property
    def has_binary_outcomes(self) -> bool:  # type: ignore[override]
        return self.predictor.is_logistic

    def categorical(self, features: Sequence[str]) -> tuple[str, ...]:
        return tuple(features[position] for position in self.categories)

    def feature_terms(self, features: Sequence[str], binding: Binding) -> list[Term]:
        return feature_terms(binding, features, self.categories, self.predictor.takes()[0])

    def predict(self, features: Sequence[Term], binding: Binding) -> Prediction:
        prediction = self.predictor.predict(features, self.fit, self.name)
        return replace(prediction, mean_scatter=self.predictor.mean_scatter)

    def inverse_link(self, terms: Sequence[Term], binding: Binding) -> Sequence[Term]:
        return [*map(not_negative, terms)] if self.is_not_negative else self.link.inverse(terms)

    def for_refit(self) -> EstimatorMean:
        return replace(self, predictor=self.predictor.for_refit())

    def renamed(self, mapping: Mapping[str, str]) -> EstimatorMean:
        return replace(self, fit=self.fit.renamed(mapping))

    def symbolic(
        self, output: int, name: str, features: Sequence[str], argument: Callable[[str], Any]
    ) -> Any:
        symbols = [argument(feature) for feature in features]
        formula = self.predictor.symbolic(output, symbols)
        if formula is not None:
            formula = self.link.symbolic_inverse(output, formula)
        return sympy.Function(name, real=True)(*symbols) if formula is None else formula

    def check(self, features: Sequence[str], outputs: Sequence[str]) -> None:
        self.predictor.check_features(len(features))
        check_categories(self.categories, features)
        self.link.check(len(outputs))
        require(self.fit.role == "fit", "its sources are wrong")
        require(len(self.predictor.mean_scatter) == len(outputs), "it has other outputs")
        if isinstance(rows := self.fit.lineage, EstimatorRows):
            is_own = rows.predictor is self.predictor and rows.identity == self.fit.identity
            require(is_own, "its lineage is another estimator's")


def check_categories(categories: Mapping[int, Any], features: Sequence[str]) -> None:
    require_below(list(categories), len(features), "a category's feature")
    require(all(len(set(own)) == len(own) for own in categories.values()), "a category is repeated")


def predicted(predictor: Predictor, X: Array) -> NewRows:
    """Return rows of the training, or others in their form, as new rows outside any model."""
    features = [Constant(column) for column in np.where(np.isnan(X), GAP, X).T]
    prediction = predictor.predict(features, Source("probe", ("probe",)), "probe")
    curves = {str(output): value for output, value in enumerate(prediction.values)}
    binding = Binding({}, (), (), Data(None, copy=False))
    return NewRows("probe", prediction, curves, features, binding)


def scatter_at(rows: NewRows, size: ScatterSize) -> Factor:
    return size.factor(rows.prediction, size.relative(rows, ScatterSetting()), is_stated=False)


@dataclass(frozen=True, eq=False)
class EstimatorRows(JoinableRows):
    """What it takes to correlate an estimator's errors with another's."""

    predictor: Predictor
    # Residuals with the labels' errors taken out.
    scatter_residuals: Array
    size: ScatterSize

    def _probed(self) -> NewRows:
        return predicted(self.predictor, self.X[:: max(len(self.X) // _PROBED_ROWS, 1)])

    def probe(self) -> FieldAt:
        errors = error_terms(self._probed().prediction.errors)
        return next(error.place for error in errors if isinstance(error, FieldError))

    def scatter_scores(self) -> Array:
        count = self.residuals.shape[1]
        if count == 1:
            return self.scatter_residuals
        # Which combination of outputs each standard variable stands for is the family's choice.
        scatter = scatter_at(self._probed(), self.size)
        entries = evaluate([entry for row in scatter for entry in row], "numpy")
        factor = np.array([np.nanmean(entry) for entry in entries]).reshape(count, count)
        units = abs(factor).max(axis=1, initial=1e-300)
        inverse = np.linalg.pinv(factor / units[:, None], rtol=1e-7)
        return np.asarray(self.scatter_residuals / units @ inverse.T)

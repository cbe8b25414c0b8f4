"""A trained estimator as the mean of a fitted model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy

from symprop.adapters.pipelines.basis import Basis, without_codes
from symprop.adapters.pipelines.categories import encode
from symprop.adapters.pipelines.link import Link, check_link
from symprop.adapters.predictor import Predictor
from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.source import Source
from symprop.core.terms import Apply, Constant, Term, upstream
from symprop.fitted.coordinates import GAP
from symprop.fitted.mean import Mean, Prediction
from symprop.fitted.scatter_size import NewRows
from symprop.joint.training_rows import JoinableRows
from symprop.nodes.binding import Binding
from symprop.nodes.data import Data
from symprop.records import require, require_below


def _missing_data(term: Term) -> Any:
    """Where it has no value for lack of data, and not because a formula failed."""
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
        return self.link.inverse(terms)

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
        check_link(self.link, len(outputs))
        require(self.fit.role == "fit", "its sources are wrong")
        require(len(self.predictor.mean_scatter) == len(outputs), "it has other outputs")
        if isinstance(rows := self.fit.lineage, JoinableRows):
            is_own = (
                getattr(rows, "predictor", None) is self.predictor
                and rows.identity == self.fit.identity
            )
            require(is_own, "its lineage is another estimator's")


def check_categories(categories: Mapping[int, Any], features: Sequence[str]) -> None:
    require_below(list(categories), len(features), "a category's feature")
    require(all(len(set(own)) == len(own) for own in categories.values()), "a category is repeated")


def predicted(predictor: Predictor, X: Array) -> NewRows:
    """Return rows of the training, or others in their form, as new rows outside any model."""
    features = [Constant(column) for column in np.where(np.isnan(X), GAP, X).T]
    prediction = predictor.predict(features, Source("probe", ("probe",)), "probe")
    curves = {str(output): value for output, value in enumerate(prediction.values)}
    return NewRows(
        "probe", prediction, curves, features, Binding({}, (), (), Data(None, copy=False))
    )

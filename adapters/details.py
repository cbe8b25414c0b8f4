"""What a `Fit` knows of its estimators besides their nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.adapters.estimator_mean import EstimatorMean, predicted, scatter_at
from symprop.arrays import Array, Numbers, public
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.noise import Population
from symprop.core.terms import ONE, Apply, Term, total
from symprop.fitted.fit import FitDetails, NotApplicable
from symprop.fitted.model import FittedModel
from symprop.fitted.observations import Observations
from symprop.fitted.scatter import added_scatter, standard_scores
from symprop.fitted.scatter_size import ScatterSize
from symprop.fitted.summary import Summary
from symprop.joint.same_rows import with_joint_errors
from symprop.methods.linear import Linear
from symprop.results.result import Result


@dataclass(frozen=True, eq=False)
class AdaptedEstimator:
    model: FittedModel
    notes: tuple[str, ...]
    # Any further lines for the summary.
    figures: dict[str, float]
    # The training rows, with the targets as the user gave them.
    X: Array | None
    Y: Array | None
    index: Any

    @property
    def mean(self) -> EstimatorMean:
        assert isinstance(self.model.mean, EstimatorMean)
        return self.model.mean

    def summary(self, level: float) -> Summary:
        summary = self.mean.predictor.summary(self.model.features, self.model.outputs, level)
        return replace(
            summary, figures=summary.figures | self.figures, notes=[*summary.notes, *self.notes]
        )

    def observations(self) -> Observations:
        if self.X is None or self.Y is None:
            raise NotApplicable("This model was saved without its targets. Adapt it again.")
        model, size = self.model, self.model.scatter.size
        rows, shape = predicted(self.mean.predictor, self.X), self.X.shape[:1]
        factor = scatter_at(rows, replace(size, shrinkage=None))
        stds = [total(entry**2 for entry in row) ** 0.5 for row in factor]
        fitted = np.ravel(evaluate(rows.prediction.values, "numpy", shape))
        std = np.ravel(evaluate(stds, "numpy", shape))
        observed = self.mean.link.forward(self.Y).T.ravel()
        columns = dict(zip((*model.features, *model.outputs), (*self.X.T, *self.Y.T), strict=True))
        for name in self.mean.categorical(model.features):
            del columns[name]
        response, row = np.divmod(np.arange(len(observed)), len(self.X))
        shared = [
            group.std * (std / size.constant[0, 0] if group.is_relative else 1)  # type: ignore[index]
            for group in model.scatter.groups
        ]
        std = np.sqrt(std**2 + sum(part**2 for part in shared))
        standardised = (observed - fitted) / np.where(std > 0, std, np.nan)
        return Observations(
            model.outputs, response, row, observed, fitted, standardised, columns, self.index
        )

    def out_of_bag(self) -> dict[str, Term]:
        mean, scatter = self.mean, self.model.scatter
        prediction = mean.predictor.out_of_bag(mean.fit, mean.name)
        size = ScatterSize(shrinkage=scatter.size.shrinkage)
        factor = size.factor(prediction, [ONE] * len(prediction.values), is_stated=False)
        scores = standard_scores(Population(scatter.source, prediction.values[0].shape))
        noises = added_scatter(prediction, factor, scores)
        parts = zip(prediction.values, prediction.errors, noises, strict=True)
        sums = mean.link.inverse([total([value, error, *noise]) for value, error, noise in parts])
        pairs = zip(self.model.outputs, sums, strict=True)
        return {name: Apply(functions.IDENTITY, (term,), name) for name, term in pairs}


@dataclass(frozen=True, eq=False)
class EstimatorDetails(FitDetails):
    members: tuple[AdaptedEstimator, ...]
    # Whether each output was given an estimator of its own, as in a dict of them.
    is_by_output: bool = False

    def renamed(self, mapping: Mapping[str, str]) -> EstimatorDetails:
        members = (replace(member, model=member.model.renamed(mapping)) for member in self.members)
        return replace(self, members=tuple(members))

    def summary(self, level: float) -> Summary:
        if not self.is_by_output:
            return self.members[0].summary(level)
        each = {member.model.outputs[0]: member.summary(level) for member in self.members}
        title = "; ".join(_named(one.title, output) for output, one in each.items())
        figures = {f"{k} of {name}": x for name, s in each.items() for k, x in s.figures.items()}
        rows, notes = [], []
        for output, one in each.items():
            rows += [replace(row, name=_named(row.name, output)) for row in one.rows]
            notes += [note for note in one.notes if note not in notes]
        is_joint = any(member.mean.fit.lineage for member in self.members)
        relation = "correlated as their residuals are" if is_joint else "taken as independent"
        notes.append(f"The models' errors are {relation}.")
        found = {one.headings for one in each.values() if one.rows}
        headings = found.pop() if len(found) == 1 else ("parameter or feature", "value", "spread")
        return Summary(title, rows, figures, notes, level=level, headings=headings)

    def sigma(self) -> Numbers:
        variances = [
            m.mean.predictor.mean_scatter.diagonal() * m.model.scatter.size.unit_weight
            for m in self.members
        ]
        return public(np.sqrt(np.concatenate(variances)).squeeze())

    def dof(self) -> Numbers:
        """The smallest, which the joint errors have."""
        return min(member.mean.predictor.dof for member in self.members)

    def parameters(self) -> tuple[dict[str, Term], Sequence[str]]:
        terms: dict[str, Term] = {}
        for member in self.members:
            model, mean = member.model, member.mean
            terms |= mean.predictor.parameters(model.features, model.outputs, mean.fit)
        return with_joint_errors(terms), ()

    def observations(self) -> Observations:
        each = [member.observations() for member in self.members]
        responses = tuple(name for rows in each for name in rows.responses)
        response, row = np.divmod(np.arange(sum(len(r.row) for r in each)), each[0].row.max() + 1)
        observed, fitted, scores = np.hstack([(r.observed, r.fitted, r.standardised) for r in each])
        columns = {name: values for rows in each for name, values in rows.columns.items()}
        return Observations(
            responses, response, row, observed, fitted, scores, columns, each[0].index
        )

    def out_of_bag(self) -> Result:
        terms = {name: term for own in self.members for name, term in own.out_of_bag().items()}
        index = self.members[0].mean.predictor.training_index
        return Result(with_joint_errors(terms), tuple(terms), Linear(), index)


def _named(text: str, output: str) -> str:
    return text if text.startswith((f"{output}_", f"{output}:")) else f"{output}: {text}"

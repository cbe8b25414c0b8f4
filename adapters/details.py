"""What a `Fit` knows of its estimators besides their nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.adapters.estimator_mean import EstimatorMean, predicted
from symprop.arrays import Array, Numbers, public
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.noise import Population
from symprop.core.terms import ONE, Apply, Term, total
from symprop.fitted.fit import FitDetails, NotApplicable
from symprop.fitted.model import FittedModel
from symprop.fitted.observations import Observations
from symprop.fitted.scatter import added_scatter, standard_scores
from symprop.fitted.scatter_size import ScatterSetting, ScatterSize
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
        rows, observed = (
            predicted(self.mean.predictor, self.X),
            self.mean.link.forward(self.Y).T.ravel(),
        )
        factor = replace(size, shrinkage=None).factor(
            rows.prediction, size.relative(rows, ScatterSetting()), False
        )
        stds = [total(entry**2 for entry in row) ** 0.5 for row in factor]
        fitted, std = (
            np.ravel(evaluate(list(t), "numpy", (len(self.X),)))
            for t in (rows.prediction.values, stds)
        )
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
        parts = zip(
            prediction.values,
            prediction.errors,
            added_scatter(prediction, factor, scores),
            strict=True,
        )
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
        summaries = {member.model.outputs[0]: member.summary(level) for member in self.members}
        alike = len({summary.headings for summary in summaries.values() if summary.rows}) == 1
        first = next(
            (one for one in summaries.values() if one.rows), next(iter(summaries.values()))
        )
        return Summary(
            "; ".join(_named(summary.title, output) for output, summary in summaries.items()),
            [
                replace(row, name=_named(row.name, output))
                for output, summary in summaries.items()
                for row in summary.rows
            ],
            {
                f"{key} of {out}": x
                for out, one in summaries.items()
                for key, x in one.figures.items()
            },
            [
                *dict.fromkeys(note for summary in summaries.values() for note in summary.notes),
                "The models' errors are correlated as their residuals are."
                if any(member.mean.fit.lineage for member in self.members)
                else "The models' errors are taken as independent.",
            ],
            level=level,
            headings=first.headings if alike else ("parameter or feature", "value", "spread"),
        )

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
        response, row = np.divmod(
            np.arange(sum(len(rows.row) for rows in each)), each[0].row.max() + 1
        )
        joined = (
            np.concatenate(parts)
            for parts in zip(*((r.observed, r.fitted, r.standardised) for r in each), strict=True)
        )
        columns = {name: values for rows in each for name, values in rows.columns.items()}
        return Observations(responses, response, row, *joined, columns, each[0].index)  # type: ignore[call-arg, arg-type]

    def out_of_bag(self) -> Result:
        terms = {
            name: term for member in self.members for name, term in member.out_of_bag().items()
        }
        index = self.members[0].mean.predictor.training_index
        return Result(with_joint_errors(terms), tuple(terms), Linear(), index)


def _named(text: str, output: str) -> str:
    return text if text.startswith((f"{output}_", f"{output}:")) else f"{output}: {text}"

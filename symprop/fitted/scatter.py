"""The scatter of new rows about a fitted model, and which rows share which part of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symprop.core.formula import functions
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source, new_identity
from symprop.core.terms import ONE, ZERO, Constant, Term
from symprop.fitted.drift import Drift
from symprop.fitted.mean import Factor, Prediction
from symprop.fitted.scatter_size import NewRows, ScatterSetting, ScatterSize
from symprop.nodes.binding import Binding
from symprop.nodes.labels import Labels


@dataclass(frozen=True, eq=False)
class GroupScatter:
    """A random effect at prediction: an offset that the rows with one label share."""

    source: Source
    std: float
    # The columns that name a group of this level, outermost first. Empty if it had bare labels.
    columns: tuple[str, ...] = ()
    # Whether it grows and shrinks with the rows' own scatter.
    is_relative: bool = False
    # Its position in `source`, whose other members are those of random parameters.
    member: int = 0

    def departure(
        self,
        binding: Binding,
        setting: ScatterSetting,
        levels: Sequence[tuple[str, ...]],
        features: Sequence[str] = (),
    ) -> Term:
        """Return it for the members of a source that several nodes share."""

        def scores() -> list[Term]:
            labels = _labels(binding, self.columns, levels)
            if labels is None and features and binding.groups is None:
                labels = _by_features(binding, features)
            return standard_scores(_population(self.source, (), binding, setting, labels, False))

        key = self.source, self.columns, tuple(features), setting.per_row
        return binding.once(key, scores)[self.member] * self.std

    def renamed(self, mapping: Mapping[str, str]) -> GroupScatter:
        columns = tuple(mapping.get(name, name) for name in self.columns)
        return replace(self, source=self.source.renamed(mapping), columns=columns)


@dataclass(frozen=True, eq=False)
class Scatter:
    source: Source
    size: ScatterSize = field(default_factory=ScatterSize)
    # The share of the variance of `source` that rows keep apart, though they are one specimen.
    own_share: float = 0.0
    groups: tuple[GroupScatter, ...] = ()  # outermost first
    drift: Drift | None = None
    # The first output's position among the members of `source`, which responses may share.
    first_member: int = 0

    def errors(self, rows: NewRows, setting: ScatterSetting, warns: bool) -> list[list[Term]]:
        """Return what it adds to each output. With `warns`, equal rows hint at a missing label."""
        if setting.is_bare:
            return [[] for _ in rows.curves]
        sizes = self.size.relative(rows, setting)
        factor = self.size.factor(rows.prediction, sizes, is_stated=bool(setting.std))
        # Responses with one source must get the very same draws.
        columns = self.drift and self.drift.column, *(group.columns for group in self.groups)
        key = self.source, bool(setting.std), setting.per_row, columns, *rows.features
        scores = rows.binding.once(key, lambda: self._scores(rows, setting, warns))
        errors = added_scatter(rows.prediction, factor, scores[self.first_member :])
        binding, levels = rows.binding, [group.columns for group in self.groups]
        for group in () if setting.std else self.groups:
            if group.source.members:
                errors[0] += [group.departure(binding, setting, levels)] if group.std else []
                continue
            labels = _labels(binding, group.columns, levels)
            population = _population(group.source, rows.features, binding, setting, labels, False)
            offset = standard_scores(population)[0] * group.std
            errors[0].append(offset * sizes[0] if group.is_relative else offset)
        return errors

    def _scores(self, rows: NewRows, setting: ScatterSetting, warns: bool) -> list[Term]:
        """A standard variable for each member of the source."""
        binding, levels = rows.binding, [group.columns for group in self.groups]
        if setting.std or setting.per_row is not None:
            source = _as_stated(self.source) if setting.std else self.source
            return standard_scores(
                _population(source, rows.features, binding, setting, binding.labels, warns)
            )
        labels = _labels(binding, levels[-1], levels) if levels else binding.labels
        specimens = _population(self.source, rows.features, binding, setting, labels, warns)
        scores, label = standard_scores(specimens), ZERO
        if labels and self.own_share:
            label, share = Constant(labels.hashes.value), self.own_share
            each_row = Population(self.source, specimens.shape, (*rows.features, label))
            # If the source is a specimen's too, matching by features would mistake the two.
            each_row.anchors_are_features = share == 1
            scores = [
                own * share**0.5 + common * (1 - share) ** 0.5 if share < 1 else own
                for own, common in zip(standard_scores(each_row), scores, strict=True)
            ]
        if self.drift:
            return [self.drift.score(self.source, scores[0], label, rows.binding)]
        return scores

    def of_mean(self, readings: int, outputs: int) -> Scatter:
        """Return that of the mean of new readings, which no other prediction shares.

        Readings of one specimen at one time average out only the scatter that is their own.
        """
        own, drift = self.drift.independent_share if self.drift else self.own_share or 1, self.drift
        remaining = 1 - own + own / readings
        shrinkage = np.eye(outputs) if self.size.shrinkage is None else self.size.shrinkage
        return replace(
            self,
            source=_apart(self.source),
            size=replace(self.size, shrinkage=shrinkage * remaining**0.5),
            groups=tuple(
                g if g.source.members else replace(g, source=_apart(g.source)) for g in self.groups
            ),
            drift=drift and replace(drift, independent_share=own / readings / remaining),
        )

    def renamed(self, mapping: Mapping[str, str]) -> Scatter:
        weights = self.size.weights
        return replace(
            self,
            source=self.source.renamed(mapping),
            size=replace(self.size, weights=weights and weights.renamed(mapping)),
            groups=tuple(group.renamed(mapping) for group in self.groups),
            drift=self.drift and self.drift.renamed(mapping),
        )


def added_scatter(
    prediction: Prediction, factor: Factor, scores: Sequence[Term]
) -> list[list[Term]]:
    """Return factor·scores. A scatter that cannot be estimated still leaves the value alone."""
    variances = prediction.mean_scatter
    return [
        [
            score.through(functions.GATE, entry)
            if variances is not None and np.isinf(variances[output, output])
            else entry * score
            for entry, score in zip(row, scores, strict=False)
        ]
        for output, row in enumerate(factor)
    ]


def _labels(
    binding: Binding, columns: tuple[str, ...], levels: Sequence[tuple[str, ...]]
) -> Labels | None:
    """Those of `propagate(groups=)`, or else those in the columns that the fit was given."""
    if binding.groups is False:
        return None
    innermost = [own for own in levels if own[: len(columns)] == columns or not columns][-1]
    if labels := binding.labels:
        return labels.outer(len(columns)) if 1 < len(innermost) == len(labels.columns) else labels
    present = [name for name in innermost if binding.offers(name)]
    if columns and {*columns} <= {*present}:
        return binding.labels_in(columns)
    # The innermost label alone names a specimen, which has one group at every level.
    is_crossed = any(own != innermost[: len(own)] for own in levels)
    names_specimen = present and present[-1] == innermost[-1] and not is_crossed
    return binding.labels_in(present) if names_specimen else None


def _by_features(binding: Binding, names: Sequence[str]) -> Labels:
    """Labels that are equal where these features are."""
    import pandas

    is_text = [name not in binding.terms and binding.data.is_text(name) for name in names]
    columns = np.broadcast_arrays(
        *(
            binding.categories(name).astype(str) if text else binding.nominal(name) + 0.0
            for name, text in zip(names, is_text, strict=True)
        )
    )
    table = pandas.DataFrame(dict(enumerate(column.ravel() for column in columns)))
    hashes = pandas.util.hash_pandas_object(table, index=False).to_numpy()
    return Labels({"features": hashes.reshape(columns[0].shape)}, columns[0].shape)


def _population(
    source: Source,
    features: Sequence[Term],
    binding: Binding,
    setting: ScatterSetting,
    labels: Labels | None,
    warns: bool,
) -> Population:
    if setting.per_row is not None:
        return binding.one_for_each_row(source) if setting.per_row else Population(source)
    population = binding.one_for_each_specimen(source, features, labels)
    population.warn_of_repeats &= warns
    return population


def standard_scores(population: Population) -> list[Term]:
    draw = Draw(population)
    return [Noise(draw, member, ZERO, ONE) for member in range(len(population.source.laws))]


def _apart(source: Source) -> Source:
    return replace(source, identity=new_identity(), lineage=None)


def _as_stated(source: Source) -> Source:
    """A scatter that the user states is free of any doubt about the fitted one."""
    return replace(
        source,
        identity=f"{source.identity} stated",
        dof=math.inf,
        variance_estimate=None,
        undetermined=None,
        note="",
    )

"""The checks of a fit's residuals. Where one fails, the rows get the effect that it names.

The fit's values stay as they are. Only their errors, and the scatter of new rows, follow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.core.source import new_identity
from symprop.errors import listing
from symprop.fitted.diagnostics import MATTERS, Diagnostic, Residuals, examine, ranks_of
from symprop.fitting.effects.autocorrelation import Autocorrelation
from symprop.fitting.effects.base import Effect
from symprop.fitting.effects.random_effects import (
    RandomEffect,
    chance_of_equal_slopes,
    random_parameters,
    require_enough_groups,
)
from symprop.fitting.effects.reml import LinearisedFit
from symprop.fitting.effects.scales import ResidualScale, ResponseCorrelation, VarianceFunction
from symprop.fitting.problem.dependence import Level
from symprop.linalg import (
    Segments,
    column_lengths,
    inverse_factor,
    least_misfit,
    matrix_power,
    unit_columns,
)

# With few rows the ranks miss much growth, so a mere hint of it is put to the likelihood.
_FEW_ROWS, _HINT, _DECISIVE = 200, 40, 7.0
# How often sound data is said to have correlated responses, or too small stated uncertainties.
_CORRELATED, _TOO_LARGE = 0.01, 0.01
_MOST_CORRELATED = 100
# How often sound data is said to have slopes that differ, and the most that are tried.
_SLOPES_DIFFER, _MOST_SLOPES = 0.005, 5
_ABSORBED = 1.1
_WRONG_LAW = "If the law is wrong, add a term or choose another: see .plot_fit()."


@dataclass
class Remedies:
    """A fit under examination. `notes` say what was remedied, and `doubts` what could not be."""

    fit: LinearisedFit
    # As given to `fit`: None, "constant" or "varying".
    scatter: str | None = None
    # Where inputs' true values were fitted too: the fewest distinct values that one was stated at.
    stated_levels: int | None = None
    # Outliers look like scatter that grows, so a robust fit cannot take that remedy.
    is_robust: bool = False
    # False where the errors cannot follow a remedy, so that each fault is a doubt.
    can_apply: bool = True
    # False where the size of the scatter has a model of its own.
    checks_growth: bool = True
    # Whether each group was linearised at its own parameters, which its residuals then follow.
    has_own_slopes: bool = False
    # This fit's part of the allowance for false alarms.
    share: float = 1.0
    wrong_law: str = _WRONG_LAW
    notes: list[str] = field(default_factory=list)
    doubts: list[Diagnostic] = field(default_factory=list)

    def apply(self, check: bool = True) -> None:
        rows = self.fit.base.rows
        responses = np.unique(rows.response).tolist()
        with np.errstate(all="ignore"):
            if check and self.fit.base.slopes and all(map(self._can_remedy, responses)):
                self._differing_slopes()
            if (check and self.checks_growth) or self.scatter == "varying":
                for response in responses:
                    self._growth(response)
            if not check:
                return
            for response in responses:
                self._dependence(response)
            if len(responses) > 1 and all(map(self._can_remedy, responses)):
                self._correlated_responses()

    def assume_groups(self, levels: Sequence[Level]) -> None:
        """Give the rows random effects that the fit itself did not have."""
        if not levels:
            return
        base = self.fit.base
        rows = replace(base.rows, levels=tuple(level.codes[base.rows.row] for level in levels))
        fit = replace(self.fit, base=replace(base, rows=rows))
        require_enough_groups(
            rows, fit.slopes, fit.rank_tolerance, np.full(len(rows.responses), bool(fit.effects))
        )
        effects = [
            RandomEffect.first_guess(depth, level.columns, fit.covariance, fit.residuals)
            for depth, level in enumerate(levels)
        ]
        self.fit = fit.with_estimated(*fit.effects, *effects)
        self.notes.append(
            "The values are the estimator's own, and their errors allow for the groups. "
            "symprop.fit with groups= would weigh the rows by them too."
        )

    def check_size(self, dof: float) -> None:
        """The chi-square test of stated uncertainties. The data cannot say which is wrong."""
        fit = self.fit
        if dof <= 0 or self._has(ResidualScale):
            return
        misfit = least_misfit(fit.whitening(fit.slopes), fit.whitening(fit.residuals))
        factor = misfit / dof**0.5
        if special.chdtrc(dof, misfit * misfit) < _TOO_LARGE and factor > MATTERS:
            text = (
                "The residuals are far larger than sigma or the stated uncertainties allow, so the "
                f"law or those are wrong, and the errors may be {factor:.2g} times too small. Give "
                "weights instead, to estimate the scale."
            )
            self.doubts.append(Diagnostic("size", factor, text))

    def _examine(self, residuals: Residuals, check: str, share: float = 1) -> Diagnostic | None:
        return examine(residuals, check, share * self.share / len(self.fit.base.rows.responses))

    def _has(self, kind: type[Effect]) -> bool:
        return any(isinstance(effect, kind) for effect in self.fit.effects)

    def _can_remedy(self, response: int) -> bool:
        """An uncertain column or `cov` is taken as stated."""
        base = self.fit.base
        return (
            self.can_apply
            and self.scatter != "constant"
            and bool(base.std[base.rows.response == response].all())
        )

    def _differing_slopes(self) -> None:
        """Groups that were given an offset alone may differ in their parameters too."""
        for index, effect in enumerate(self.fit.effects):
            if not (isinstance(effect, RandomEffect) and effect.is_offset) or effect.level is None:
                continue
            fit, groups = self.fit, effect.groups(self.fit.base.rows)
            first, slopes = groups.first_rows[groups.codes], fit.base.slopes
            names = tuple(
                n for n, own in slopes.items() if not np.allclose(own, own[first], atol=0)
            )
            residuals = fit.residuals[: len(first)]
            if not 0 < len(names) <= _MOST_SLOPES or not (
                chance_of_equal_slopes(fit.covariance, groups, residuals, names) < _SLOPES_DIFFER
            ):
                continue
            blocks, effects = (effect.names + names,), [*fit.effects]
            effects[index] = RandomEffect.first_guess(
                effect.level, effect.columns, fit.covariance, residuals, blocks
            )
            remedied = fit.with_estimated(*effects)
            deviance = remedied.likelihood.deviance
            if deviance(fit.effects) - deviance(remedied.effects) > _DECISIVE:
                self.fit = remedied.with_estimated(*remedied.effects)
                self.notes.append(
                    f"The groups differ in {listing(names)} as well as by an offset, and the "
                    "errors and new rows allow for that. random= would fit them so."
                )

    def _growth(self, response: int) -> None:
        residuals = _residuals_of(self.fit, response, self.stated_levels)
        hint = self._examine(residuals, "growth", _HINT if len(residuals.fitted) < _FEW_ROWS else 1)
        failed, is_wanted = hint and self._examine(residuals, "growth"), self.scatter == "varying"
        if not self._can_remedy(response) or (self.is_robust and not is_wanted):
            if failed and self.scatter != "constant":
                text = f"{failed.text} Give weights or uncertainties that follow the scatter."
                self.doubts.append(failed._replace(text=text))
            return
        if not (hint or (is_wanted and np.ptp(residuals.fitted))):
            return
        sizes = ranks_of(abs(residuals.projection[1]))
        grows = np.cov(ranks_of(residuals.fitted), sizes)[0, 1] >= 0
        effects = [*self.fit.effects]
        mask = np.arange(len(self.fit.base.rows.responses)) == response
        scales = [effect for effect in effects if isinstance(effect, ResidualScale)]
        growth: list[Effect] = [VarianceFunction.first_guess(response, residuals.fitted, grows)]
        if not any(scale.responses[response] for scale in scales):
            growth.insert(0, ResidualScale((1.0,), mask))
        effects[len(scales) : len(scales)] = growth
        remedied = self.fit.with_estimated(*effects)
        if failed or is_wanted or self._gain(remedied, response) > _DECISIVE:
            self.fit, name = remedied, residuals.response
            self.notes.append(
                f"The scatter of {name!r} {'grows' if grows else 'shrinks'} with the curve, and "
                "the errors and new rows allow for that. Weights that follow it would give tighter "
                f"values, as weights='1/{name}**2' does for a relative scatter."
            )

    def _gain(self, remedied: LinearisedFit, response: int) -> float:
        """The fall of the deviance, less what heavy tails would make of it (Koenker, 1981)."""
        likelihood = remedied.likelihood
        gain = likelihood.deviance(self.fit.effects) - likelihood.deviance(remedied.effects)
        errors = _residuals_of(remedied, response).projection[1]
        return float(gain / max((np.mean(errors**4) / np.mean(errors**2) ** 2 - 1) / 2, 1))

    def _dependence(self, response: int) -> None:
        """Replicates or drift, and a wrong law, which can look like either."""
        residuals = _residuals_of(self.fit, response, self.stated_levels)
        if self.has_own_slopes:
            residuals = _within_groups(residuals, self.fit, response)
        can_remedy, has_drift = self._can_remedy(response), self._has(Autocorrelation)
        if not has_drift and (repeats := self._examine(residuals, "replicates")):
            if can_remedy:
                self._add_replicates(repeats)
            elif self.scatter != "constant":
                self.doubts.append(repeats._replace(text=f"{repeats.text} Fit their means."))
            if shape := self._examine(residuals.of_means(), "shape"):
                self.doubts.append(shape._replace(text=f"{shape.text} {self.wrong_law}"))
            return
        order = None if self.fit.base.rows.times is not None else self._examine(residuals, "order")
        shape = self._examine(residuals, "shape")
        if order and can_remedy and not has_drift:
            drift = Autocorrelation.first_guess(self.fit.base.rows, self.fit.residuals)
            remedied = self.fit.with_estimated(*self.fit.effects, drift)
            if absorbs(self.fit, remedied):
                order = None
            else:
                self.fit = remedied
        texts = [diagnostic.text for diagnostic in (order, shape) if diagnostic]
        if order and can_remedy:
            texts.append("The errors allow for that as drift, which autocorrelation= would fit.")
        elif order:
            texts.append("If the scatter drifts, fit it with autocorrelation= or groups=.")
        if first := order or shape:
            self.doubts.append(first._replace(text=" ".join([*texts, self.wrong_law])))

    def _add_replicates(self, repeats: Diagnostic) -> None:
        fit = self.fit
        if not any(isinstance(e, RandomEffect) and e.level is None for e in fit.effects):
            effect = RandomEffect.first_guess(None, (), fit.covariance, fit.residuals)
            self.fit = fit.with_estimated(*fit.effects, effect)
        self.notes.append(
            f"{repeats.text} The errors here allow for what such replicates share, and a new row "
            "starts a new set. groups= would fit them so."
        )

    def _correlated_responses(self) -> None:
        fit, rows = self.fit, self.fit.base.rows
        count = len(rows.responses)
        if self._has(Autocorrelation) or count > _MOST_CORRELATED:
            return
        row = np.unique(rows.row, return_inverse=True)[1]
        table, is_observed = np.zeros((2, row.max() + 1, count))
        table[row, rows.response] = fit.whitening(fit.residuals)[: len(row)]
        is_observed[row, rows.response] = 1
        # Each pair's correlation is that of the rows which have both.
        squares = (table**2).T @ is_observed
        correlation = np.nan_to_num(table.T @ table / np.sqrt(squares * squares.T))
        dof = is_observed.T @ is_observed - 1 - fit.slopes.shape[1] / count
        correlation = np.where(dof >= 2, correlation, 0)
        np.fill_diagonal(correlation, 0)
        chances = special.betainc(dof.clip(2) / 2, 0.5, 1 - correlation.clip(-1, 1) ** 2)
        if chances.min() < _CORRELATED / (count * (count - 1) / 2):
            factor = unit_columns(matrix_power(correlation + np.eye(count), 0.5)).T
            self.fit = replace(
                fit, effects=(*fit.effects, ResponseCorrelation((), factor, new_identity()))
            )
            a, b = np.unravel_index(chances.argmin(), chances.shape)
            self.notes.append(
                f"The residuals of {rows.responses[a]!r} and {rows.responses[b]!r} correlate by "
                f"{correlation[a, b]:.2f}. The errors and new rows allow for all such correlations."
            )


def absorbs(fit: LinearisedFit, remedied: LinearisedFit) -> bool:
    """Whether random parameters take up a fault within groups, so that no error moves by much."""
    if not random_parameters(fit.effects):
        return False
    whitened = fit.whitening(fit.slopes)
    factor = inverse_factor(whitened, fit.rank_tolerance)[0]
    weights = fit.whitening.transposed(whitened @ factor @ factor.T)
    before, after = (
        column_lengths(own.covariance.scatter_loadings(weights)[0]) for own in (fit, remedied)
    )
    return bool((np.maximum(after / before, before / after) < _ABSORBED).all())


def _within_groups(residuals: Residuals, fit: LinearisedFit, response: int) -> Residuals:
    """The same, where a pattern counts only as far as no group's parameters could make it."""
    own = fit.base.rows.response == response
    finest = max(fit.covariance.blocks, key=lambda block: len(block.groups.sizes))
    groups = Segments.of(finest.groups.codes[own])
    basis = groups.orthonormal(unit_columns(residuals.whiten(finest.loadings[own])))

    def whiten(columns: Array) -> Array:
        whitened = residuals.whiten(columns)
        return whitened - groups.projected(whitened, basis)

    return replace(residuals, whiten=whiten)


def _residuals_of(fit: LinearisedFit, response: int, stated_levels: int | None = None) -> Residuals:
    rows = fit.base.rows
    own = np.flatnonzero(rows.response == response)

    def whiten(columns: Array) -> Array:
        whole = np.zeros((len(fit.residuals), columns.shape[1]))
        whole[own] = columns
        return np.asarray(fit.whitening(whole)[own])

    inputs = {name: values[own] for name, values in rows.inputs.items()}
    inputs = {name: values for name, values in inputs.items() if np.isfinite(values).all()}
    has_replicates = inputs and len(rows.replicates.sizes) < len(rows.row)
    return Residuals(
        rows.responses[response],
        fit.whitening(fit.residuals)[own],
        fit.whitening(fit.slopes)[own],
        rows.fitted[own],
        rows.observed[own],
        inputs,
        whiten,
        stated_levels,
        Segments.of(rows.replicates.codes[own]).codes if has_replicates else None,
    )

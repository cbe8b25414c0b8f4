"""The checks of a fit's residuals, and what to do about each fault."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.noise import Noise, error_terms
from symprop.fitting.curve import Curve
from symprop.fitting.dependence import Dependence
from symprop.fitting.diagnostics import MATTERS, Finding, Residuals, advised, examine
from symprop.fitting.reporting import CHANCE_OF_CHI_SQUARE, REDUCED_CHI_SQUARE
from symprop.fitting.solution import Solution
from symprop.fitting.solver import length


def check_residuals(solution: Solution, dependence: Dependence) -> list[Finding]:
    problem, minimum, rows = solution.problem, solution.minimum, solution.observations
    # The residuals of an exact fit are rounding errors, or those of a solver.
    digits = 1e-6 if problem.curve.has_routines else 1e-10
    if not length(rows.observed - rows.fitted) > digits * length(rows.observed):
        return []
    if noisy := list(_noisy_weights(problem.curve)):  # they void the other tests
        return noisy
    checks = ("shape", "growth") if dependence.times is not None else ("order", "shape", "growth")
    findings = []
    for place, name in enumerate(rows.responses):
        if (rows.response == place).any():
            found = examine(_residuals_of(solution, place), checks, 1 / len(rows.responses))
            findings += advised(found, _remedies(name, dependence))
    if solution.figures.get(CHANCE_OF_CHI_SQUARE, 1) < 0.001 and not minimum.loss:
        factor = solution.figures[REDUCED_CHI_SQUARE] ** 0.5
        text = (
            f"The residuals are far larger than sigma or the stated uncertainties allow, so the "
            f"law or those are wrong, and the errors may be {factor:.2g} times too small. Give "
            "weights instead, to estimate the scale."
        )
        if factor > MATTERS:
            findings.append(Finding("size", factor, text))
    return findings


def _noisy_weights(curve: Curve) -> Iterator[Finding]:
    """For a response whose rows are each weighted by the spread of their own few readings.

    With ν degrees of freedom in each weight, the variance is 1 + 4/ν times too small (Meier, 1953).
    """
    for name, left in zip(curve.equation.responses, curve.measured, strict=True):
        spreads, dofs = np.zeros(0), np.zeros(0)
        for noise in (error for error in error_terms([left]) if isinstance(error, Noise)):
            source = noise.source
            if source.statements and source.statements[0].readings == source.dof + 1:
                stds = np.ravel(evaluate([noise.deviation], "numpy")[0])
                spreads = np.append(spreads, stds[stds > 0] * (source.dof + 1) ** 0.5)
                dofs = np.append(dofs, np.full_like(stds[stds > 0], source.dof))
        if len(np.unique(spreads)) > 1 and (factor := (1 + 4 / dofs.mean()) ** 0.5) > MATTERS:
            pooled = f"({np.average(spreads**2, weights=dofs) ** 0.5:.3g}, {dofs.sum():.0f})"
            text = (
                f"Each row of {name!r} is weighted by the spread of its own few readings, which is "
                f"itself uncertain, so the errors may be {factor:.1f} times too small. If the rows "
                f"are equally precise, give Readings(..., pooled={pooled}). Otherwise fit the "
                "single readings, with weights that follow the curve."
            )
            yield Finding("readings", factor, text)


def _residuals_of(solution: Solution, place: int) -> Residuals:
    problem, minimum, rows = solution.problem, solution.minimum, solution.observations
    own, name = rows.response == place, rows.responses[place]
    # Where this response's observations lie among the problem's, in the data's order.
    places = np.argsort(problem.observations)[own]

    def whiten(columns: Array) -> Array:
        whole = np.zeros((len(minimum.residuals), columns.shape[1]))
        whole[places] = columns
        return np.asarray(problem.whitening(whole)[places])

    residuals = minimum.residuals[places]
    if minimum.loss:  # outliers count only as far as the fit let them
        residuals = minimum.loss.influence(residuals)[0]
    # A stated input's error is a part of the residual, while its fitted value is independent of it.
    inputs = rows.inputs_of(name)
    stated = [values for n, values in inputs.items() if n in solution.true_inputs]
    levels = min((len(np.unique(values)) for values in stated), default=None)
    if solution.true_inputs:
        true = {n: values[rows.row[own]] for n, values in solution.true_inputs.items()}
        inputs = {n: v for n, v in (inputs | true).items() if np.isfinite(v).all()}
    fitted, slopes = problem.fitted(minimum.x)[places], minimum.jacobian[places]
    return Residuals(name, residuals, slopes, fitted, rows.observed[own], inputs, whiten, levels)


def _remedies(name: str, dependence: Dependence) -> dict[str, str]:
    remedies = {
        "shape": "If the law is wrong, add a term or choose another: see .plot_fit().",
        "growth": (
            f"Give weights or sigma that follow the scatter, as weights='1/{name}**2' or fitting "
            f"log({name}) does for a relative one: see .plot_fit()."
        ),
    }
    if dependence.times is None:
        remedies["order"] = (
            "If the scatter drifts, pass autocorrelation= with the column of times, and if rows "
            "come in batches, groups=."
        )
    return remedies

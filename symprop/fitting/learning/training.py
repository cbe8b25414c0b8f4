"""From a mixed fit with constant means to one whose means follow the features.

Linearised, a specimen's rows say no more of its parameters than a few linear observations do, at
most one for each. The process is trained on those, so a specimen of one point counts too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve

from symprop.arrays import Array
from symprop.fitted.coordinates import Coordinates
from symprop.fitted.learned import LearnedMeans, design_of
from symprop.fitted.neighbours import Neighbours
from symprop.fitted.process import Process
from symprop.fitted.support import Ranges, Support
from symprop.fitting.effects.base import Effect
from symprop.fitting.effects.covariance import StatedErrors
from symprop.fitting.effects.random_effects import random_parameters
from symprop.fitting.effects.reml import LinearisedFit
from symprop.fitting.effects.scales import ResidualScale
from symprop.fitting.effects.whitening import Whitening
from symprop.fitting.learning.blend import Blend, HeldOut, blended
from symprop.fitting.learning.evidence import Evidence
from symprop.fitting.learning.features import Features
from symprop.fitting.solve.penalised_fit import PenalisedFit, State
from symprop.progress import track

# The steps of the search in each round. A nonlinear law is linearised anew after each.
_ROUNDS = (25, 6, 6, 6)
_SETTLED = 0.1  # a round's move of the curves, in standard deviations of a row


@dataclass(frozen=True, eq=False)
class Learned:
    names: tuple[str, ...]
    constants: dict[str, float]
    means: LearnedMeans
    support: Support
    # The residuals' covariance, with the spreads that the features leave.
    errors: LinearisedFit
    # The standard errors of those spreads' squares.
    errors_of_spread: Array
    learning_rate: float
    note: str


def learn(fit: PenalisedFit, state: State, errors: LinearisedFit, features: Features) -> Learned:
    import pandas

    effect = random_parameters(errors.effects)[0]
    specimens, every = errors.base.rows.groups[0], fit.curve.parameters.names
    places = [every.index(name) for name in effect.names]
    constants = [place for place in range(len(every)) if place not in places]
    X, families = (
        own[fit.rows.row[specimens.first_rows]] for own in (features.rows, features.families)
    )
    categories = {place: own for place, own in enumerate(features.categories) if own}
    coordinates = Coordinates.of(X, categories)
    others = tuple(e for e in errors.effects if e is not effect)
    within = replace(errors, effects=others).covariance
    own_errors = StatedErrors(within.stated.own, within.stated.shared[:, :0], np.zeros((0, 0)))
    within = replace(within, stated=own_errors)
    whitening, count = Whitening.of(within), len(within.std)
    # The spread may be singular, which no unit can be.
    spread = (
        effect.factor @ effect.factor.T + np.diag(effect.stds**2 + effect.hidden_by(within)) / 10
    )
    process: Process | None = None
    for steps in track(_ROUNDS, "Learning from the features", len(_ROUNDS)):
        linearised = state.linearised()
        slopes = whitening(linearised.slopes[:count])
        misses = whitening(-linearised.residuals[:count])
        unit = np.linalg.cholesky(spread)
        basis = specimens.orthonormal(slopes[:, places] @ unit)
        owners, kept = np.nonzero(specimens.sum(basis**2) > 0.5)
        seen = specimens.products(basis, np.column_stack([slopes, misses]))[owners, kept]
        evidence = Evidence(
            seen[:, -1],
            max(misses @ misses - seen[:, -1] @ seen[:, -1], 0),
            count - len(seen) - len(constants) - int(np.count_nonzero(within.outlying)),
            families,
            coordinates.owners,
            unit,
            effect.is_free,
            not any(isinstance(e, ResidualScale) for e in others),
        )
        process = process or evidence.first_guess(coordinates(X), owners, seen[:, places])
        process = evidence.best(replace(process, owners=owners, loadings=seen[:, places]), steps)
        held = HeldOut(process, evidence.targets)
        assert state.departures is not None
        step = -state.departures
        step[:, places] += held.fitted[specimens.codes]
        moves = whitening(np.vecdot(linearised.slopes[:count], step))
        if fit.curve.is_linear or np.mean(specimens.sum(moves**2)) < _SETTLED**2:
            break
        state = fit.towards(state, step)
    assert process

    blend, centre = Blend(), state.x[places]
    if features.estimator is not None:
        pairs = zip(features.names, features.categories, strict=True)
        columns = [
            f"{name}_{n}" if own else name for name, own in pairs for n in range(len(own) or 1)
        ]
        design = pandas.DataFrame(design_of(X, features.categories), columns=columns)
        blend = blended(features.estimator, design, held, centre, families)
    # The sizes of the process were fitted too, and with few families that matters.
    unknowns = len(features.names) + len(places)
    scale = (blend.gain * (1 + min(2 * unknowns / len(np.unique(families)), 0.5))) ** 0.5
    weights = cho_solve((process.root, True), np.column_stack([seen[:, -1], -seen[:, constants]]))
    means = LearnedMeans(
        features.categories, coordinates, process, centre, weights, scale, *blend[:2]
    )

    def refitted(own: Effect) -> Effect:
        if isinstance(own, ResidualScale):
            return replace(own, values=tuple(scale * process.noise for scale in own.values))
        return effect.with_factor(scale * process.factors[-1]) if own is effect else own

    residuals = errors.residuals.copy()
    residuals[:count] += np.vecdot(errors.slopes[:count, places], held.means[specimens.codes])
    note = "The means of the random parameters are a Gaussian process of the features"
    if features.estimator is not None:
        note += f", blended with {blend.share:.0%} of {type(features.estimator).__name__}"
    noise_dof = 1e6 if evidence.has_stated_noise else max(evidence.spare_rows, 0)
    return Learned(
        effect.names,
        {every[place]: float(state.x[place]) for place in constants},
        means,
        Support(
            features.names, Ranges.of(X, categories), Neighbours.among(X, families, categories)
        ),
        replace(errors, residuals=residuals, effects=tuple(map(refitted, errors.effects))),
        scale**2 * held.errors_of_spread(effect.is_free, noise_dof),
        held.learning_rate(),
        f"{note}. The table has their means over all specimens, and the spreads are what is left.",
    )

"""What a summary says of the reference method: how the split was made, and how far to trust it."""

import numpy as np

from symprop.adapters.predictor import Training
from symprop.adapters.reference.field import ReferenceError
from symprop.arrays import Array
from symprop.errors import FitWarning, listing, warn

# Beyond so many rows, a flexible model often outgrows the process's inducing points.
NEEDS_HELD_OUT_ROWS = 10_000
_SPLIT_NEEDS_SPECIMENS = 200
# Ratios of RMS errors that are worth a word.
_BETTER, _FAR_BETTER = 1.05, 1.5

_METHOD = (
    "The values are the model's own. A Gaussian process, the reference, was fitted to the same "
    "data. The epistemic variance is the reference's own, plus the square of the model's gap to "
    "it. The scatter comes from the reference's residuals, with each specimen left out in turn."
)
_UNCHECKED = (
    "No held-out rows were used. If the model is far better than a smooth function of its "
    "features, as trees are on steps, the intervals are too wide. cv=5 or holdout=(X, y) would "
    "show that."
)
_REFITTED = (
    "The reference is a doubtful guide to rows that share a specimen, and to steps. So copies of "
    "the model were trained on five folds, as cv=5 does."
)


def rms(errors: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(errors**2, axis=0)))


def describe(
    error: ReferenceError,
    training: Training,
    of_model: Array,
    of_reference: Array,
    is_held_out: bool,
    is_unasked: bool,
) -> tuple[list[str], bool]:
    """Return the notes, and whether the model is so much the better that the split is unknown.

    The two arrays are residuals on the same rows. The model's are in-sample unless `is_held_out`.
    """
    notes, names = [_METHOD], np.array(training.outputs, dtype=object)
    specimens = len(np.unique(training.specimens[training.weights > 0]))
    excess = of_model**2 - of_reference**2
    ratio = rms(of_model) / (rms(of_reference) + 1e-150)
    is_clear = abs(excess.mean(axis=0)) > 2 * excess.std(axis=0) / np.sqrt(len(excess))
    if (worse := is_clear & (ratio > _BETTER)).any():
        rows = "on held-out rows" if is_held_out else "even on the model's own training rows"
        notes.append(
            f"The reference predicts {listing(names[worse])} better than the model does: the "
            f"model's error is up to {ratio[worse].max():.2f} times as large, {rows}. Tune the "
            "model, or use a GaussianProcessRegressor with a Matern kernel."
        )
    is_outdone = is_held_out and bool((ratio < 1 / _FAR_BETTER).any())
    if is_outdone:
        notes.append(
            f"The model's held-out error is only {ratio.min():.2f} times the reference's. The "
            "total variance follows the model's errors, but its split is only a guess."
        )
    elif specimens < _SPLIT_NEEDS_SPECIMENS:
        notes.append(
            f"With {specimens} specimens, trust the total variance more than its split, which "
            f"takes about {_SPLIT_NEEDS_SPECIMENS}. The scatter may be half of the true one."
        )
    else:
        notes.append("Expect each variance to be right to about a third, on average over rows.")
    if any(own.process.kernel.form == "tanimoto" for own in error.references):
        notes.append("The reference compares fingerprints by Tanimoto's similarity.")
    if is_unasked and is_held_out:
        notes.append(_REFITTED)
    if is_held_out:
        shares = ", ".join(f"{own.gap_share:.0%}" for own in error.references)
        notes.append(f"After the check on held-out rows, {shares} of the gap counts as error.")
    else:
        notes.append(_UNCHECKED)
    if not is_held_out and len(training.X) > NEEDS_HELD_OUT_ROWS:
        warn(
            FitWarning,
            f"The model for {listing(names)} has {len(training.X):,} training rows. From "
            f"{NEEDS_HELD_OUT_ROWS:,} on it may well be better than the reference that measures "
            "its errors, and then its intervals are too wide. Pass holdout=(X, y), or cv=5.",
        )
    return notes, is_outdone

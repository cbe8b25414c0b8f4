"""The error of predicting without a feature that every training row had.

Where training rows had the same gap, their residuals have taught the scatter what it costs.
"""

import numpy as np

from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.laws import NORMAL
from symprop.core.noise import Draw, Noise
from symprop.core.source import EPISTEMIC, Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term, total
from symprop.fitted.coordinates import GAP
from symprop.fitted.mean import Mean
from symprop.fitted.neighbours import Neighbours
from symprop.fitted.scatter_size import NewRows

_DONORS = 16
_NOTE = "A missing feature that no training row lacked has the spread of its training values."


def gap_errors(mean: Mean, rows: NewRows, known: Neighbours, scatter: Source) -> list[Term]:
    """Return each output's error from such gaps, or an empty list if there are none."""
    gaps = {
        place: term.args[0]
        for place, term in enumerate(rows.features)
        if _marks_gaps(term) and not known.had_gaps[place]
    }
    if not gaps:
        return []
    # Training rows lend their values, spread evenly along the first feature that is missing.
    order = np.argsort(known.rows[:, next(iter(gaps))])
    donors = known.rows[order[((np.arange(_DONORS) + 0.5) * len(order) / _DONORS).astype(int)]]
    changes = []
    for donor in donors:
        features = list(rows.features)
        for place, is_gap in gaps.items():
            features[place] = Apply(
                functions.CHOOSE, (is_gap, Constant(donor[place]), features[place])
            )
        pairs = zip(
            mean.predict(features, rows.binding).values, rows.prediction.values, strict=True
        )
        changes.append(
            [Constant(evaluate([new - old], "numpy")[0] / _DONORS**0.5) for new, old in pairs]
        )
    source = Source(
        f"{scatter.identity} gaps",
        scatter.subjects,
        EPISTEMIC,
        title=f"{mean.name} gaps",
        laws=(NORMAL,) * _DONORS,
        note=_NOTE,
    )
    draw = Draw(rows.binding.one_for_each_specimen(source, rows.features, None))
    scores = [Noise(draw, member, ZERO, ONE) for member in range(_DONORS)]
    return [
        total(x * z for x, z in zip(own, scores, strict=True)) for own in zip(*changes, strict=True)
    ]


def _marks_gaps(term: Term) -> bool:
    filler = term.args[1] if isinstance(term, Apply) and len(term.args) == 3 else None
    return isinstance(filler, Constant) and not filler.shape and bool(filler.value == GAP)

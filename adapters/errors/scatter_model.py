"""The scatter of an estimator's new rows, after the checks of its residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from symprop.adapters.errors.specimens import own_share
from symprop.adapters.errors.varying import fit_patterns, has_pattern, size_by_weights
from symprop.adapters.linear.remedies import examined, with_remedies
from symprop.adapters.predictor import Predictor, Training
from symprop.adapters.reference.field import Referenced
from symprop.core.laws import NORMAL, Law
from symprop.core.source import ALEATORIC, Source, new_identity
from symprop.fitted.scatter import Scatter
from symprop.fitted.scatter_size import ScatterSize
from symprop.fitting.effects.base import NewRowContext
from symprop.fitting.effects.remedies import Remedies
from symprop.fitting.effects.reml import LinearisedFit
from symprop.fitting.effects.sandwich import scatter_of_new_rows
from symprop.fitting.effects.scales import VarianceFunction
from symprop.linalg import cholesky

_WEIGHTED = (
    "Sample weights are taken as inverse variances, and a new row is weighted like the training "
    "rows around it. Use with_scatter(weight=...) for any other."
)


@dataclass(frozen=True, eq=False)
class ScatterModel:
    # With the errors that follow from this scatter.
    predictor: Predictor
    size: ScatterSize
    laws: tuple[Law, ...]
    own_share: float
    # A linear model with its effects, if it needed any.
    remedied: LinearisedFit | None
    notes: tuple[str, ...]

    @classmethod
    def of(cls, predictor: Predictor, rows: Training, is_held_out: bool) -> ScatterModel:
        size = ScatterSize(weights=size_by_weights(predictor, rows))
        laws, scatter = predictor.scatter_laws(rows), predictor.mean_scatter
        notes = [_WEIGHTED] if size.weights else []
        # The reference has a pattern of its own, and held-out rows get one only on request.
        is_known = bool(np.isfinite(scatter).all() and scatter.any())
        can_vary = is_known and not isinstance(predictor, Referenced)
        is_assumed_even = not (is_held_out or predictor.scatter_varies or rows.uneven_labels)
        may_vary = can_vary and is_assumed_even and rows.scatter is None
        checks = examined(predictor, rows, checks_growth=may_vary)
        varies = can_vary and rows.scatter == "varying"
        if (
            may_vary
            and (varies := has_pattern(predictor, rows, _growth(checks)))
            and _growth(checks)
        ):
            checks = examined(predictor, rows, checks_growth=False)
        for remedies in checks:
            notes += [*remedies.notes, *(diagnostic.text for diagnostic in remedies.doubts)]
            for diagnostic in remedies.doubts:
                diagnostic.issue()
        remedied = next((own.fit for own in checks if len(own.fit.effects) > 1), None)
        if varies:
            pattern = fit_patterns(predictor, rows)
            size = replace(size, constant=cholesky(scatter[None])[0], variation=pattern.size)
            laws, notes = pattern.laws, [*notes, pattern.note]
            if not remedied:
                predictor = predictor.with_row_scatter(rows, pattern.covariances)
        elif can_vary and rows.scatter == "constant" and predictor.scatter_varies:
            size, laws = replace(size, constant=cholesky(scatter[None])[0]), (NORMAL,) * len(laws)
            notes.append("The scatter is constant.")
        if remedied:
            predictor = with_remedies(predictor, rows, remedied)
            size = replace(size, constant=np.ones((1, 1)))
        share = own_share(predictor.residuals, rows.groups)
        return cls(predictor, size, laws, share, remedied, tuple(notes))

    @property
    def figures(self) -> dict[str, float]:
        if not (fit := self.remedied):
            return {}
        return {key: x for own in fit.effects for key, x in own.figures(fit.base.rows).items()}

    def scatter(self, fit: Source, size: ScatterSize, note: str) -> Scatter:
        """Return it, given the source of the fit's own error."""
        source = replace(
            fit,
            identity=new_identity(),
            kind=ALEATORIC,
            role="scatter",
            laws=self.laws,
            learning_rate=None,
            holds_model_error=self.predictor.scatter_holds_model_error,
            note=note,
        )
        if self.remedied is None:
            return Scatter(source, size, self.own_share)
        context = NewRowContext(0, self.remedied.base.rows, fit)
        plain = Scatter(source, size)
        return scatter_of_new_rows(self.remedied, plain, context, self.predictor.dof)


def _growth(checks: list[Remedies]) -> VarianceFunction | None:
    effects = (effect for remedies in checks for effect in remedies.fit.effects)
    return next((effect for effect in effects if isinstance(effect, VarianceFunction)), None)

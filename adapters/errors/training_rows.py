"""What the engine needs to know of an estimator to correlate its errors with another's."""

from dataclasses import dataclass

import numpy as np

from symprop.adapters.estimator_mean import predicted
from symprop.adapters.predictor import Predictor
from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldAt, FieldError, error_terms
from symprop.fitted.scatter_size import NewRows, ScatterSetting, ScatterSize
from symprop.joint.training_rows import JoinableRows

_PROBED_ROWS = 64


@dataclass(frozen=True, eq=False)
class EstimatorRows(JoinableRows):
    predictor: Predictor
    # Residuals with the labels' errors taken out.
    scatter_residuals: Array
    size: ScatterSize

    def _probed(self) -> NewRows:
        return predicted(self.predictor, self.X[:: max(len(self.X) // _PROBED_ROWS, 1)])

    def probe(self) -> FieldAt:
        errors = error_terms(self._probed().prediction.errors)
        return next(error.place for error in errors if isinstance(error, FieldError))

    def scatter_scores(self) -> Array:
        count = self.residuals.shape[1]
        if count == 1:
            return self.scatter_residuals
        # Which combination of outputs each standard variable stands for is the family's choice.
        rows = self._probed()
        scatter = self.size.factor(
            rows.prediction, self.size.relative(rows, ScatterSetting()), False
        )
        entries = evaluate([entry for row in scatter for entry in row], "numpy")
        factor = np.array([np.nanmean(entry) for entry in entries]).reshape(count, count)
        units = abs(factor).max(axis=1, initial=1e-300)
        inverse = np.linalg.pinv(factor / units[:, None], rtol=1e-7)
        return np.asarray(self.scatter_residuals / units @ inverse.T)

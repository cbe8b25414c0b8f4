"""What the engine needs to know of an estimator to correlate its errors with another's."""

from dataclasses import dataclass

import numpy as np

from symprop.adapters.predictor import Prediction, Predictor
from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldAt, FieldError, error_terms
from symprop.core.source import Source
from symprop.core.terms import Constant
from symprop.joint.lineage import Lineage

_PROBED_ROWS = 64


@dataclass(frozen=True, eq=False)
class EstimatorLineage(Lineage):
    predictor: Predictor
    # Residuals with the labels' errors taken out, and the matrix that did so to the scatter.
    scatter_residuals: Array
    shrinkage: Array | None

    def _prediction(self) -> Prediction:
        rows = self.X[:: max(len(self.X) // _PROBED_ROWS, 1)]
        features = [Constant(column) for column in rows.T]
        return self.predictor.predict(features, Source("probe", ("probe",)), "probe")

    def probe(self) -> FieldAt:
        errors = error_terms(self._prediction().errors)
        return next(error.place for error in errors if isinstance(error, FieldError))

    def scatter_scores(self) -> Array:
        count = self.residuals.shape[1]
        if count == 1:
            return self.scatter_residuals
        # Which combination of outputs each standard variable stands for is the family's choice.
        entries = evaluate([entry for row in self._prediction().scatter for entry in row], "numpy")
        factor = np.array([np.nanmean(entry) for entry in entries]).reshape(count, count)
        factor = factor if self.shrinkage is None else self.shrinkage @ factor
        units = abs(factor).max(axis=1, initial=1e-300)
        inverse = np.linalg.pinv(factor / units[:, None], rtol=1e-7)
        return np.asarray(self.scatter_residuals / units @ inverse.T)

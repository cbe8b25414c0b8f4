"""A Fourier basis as a scikit-learn transformer."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from symprop.adapters.pipelines.arithmetic_steps import Harmonics
from symprop.arrays import Array, as_floats
from symprop.errors import SympropError


class FourierFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """sin(2πkx/period) and cos(2πkx/period) of each feature x, for k = 1 … `n_harmonics`.

    `period` is one number, or one for each feature. The columns run sin1, cos1, sin2, … for the
    first feature, then for the next. There is no constant column: the regressor's intercept is it.
    """

    basis_: Harmonics

    def __init__(self, period: Any, n_harmonics: int = 3) -> None:
        self.period = period
        self.n_harmonics = n_harmonics

    def fit(self, X: Any, y: Any = None) -> Self:
        width = validate_data(self, X).shape[1]
        if not isinstance(self.n_harmonics, Integral) or self.n_harmonics < 1:
            raise SympropError(
                f"FourierFeatures got n_harmonics={self.n_harmonics!r}. "
                "Give a whole number, 1 or more."
            )
        periods = as_floats(self.period, "The period of FourierFeatures")
        if periods.shape not in ((), (width,)) or not np.all((periods > 0) & (periods < np.inf)):
            raise SympropError(
                f"FourierFeatures got period={self.period!r}. Give one positive number, or one "
                f"for each of the {width} features."
            )
        self.basis_ = Harmonics(np.full(width, periods), int(self.n_harmonics))
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.basis_.transform(validate_data(self, X, reset=False, dtype=np.float64))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(self.basis_.column_names(names), dtype=object)

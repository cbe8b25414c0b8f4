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
    """Expand each feature x into sin(2πkx/period) and cos(2πkx/period), for k = 1, 2, ...

    The columns run sin1, cos1, sin2, ... for the first feature, then for the next. There is no
    constant column, since the regressor's intercept serves as one.

    Parameters
    ----------
    period : float or array of shape (features,)
        The period, in the feature's own unit.
    n_harmonics : int, default 3
        The highest k.

    Examples
    --------
    >>> from symprop.adapters import FourierFeatures
    >>> FourierFeatures(period=12, n_harmonics=1).fit_transform([[1.0], [3.0]]).round(3)
    array([[0.5  , 0.866],
           [1.   , 0.   ]])
    """

    basis_: Harmonics

    def __init__(self, period: Any, n_harmonics: int = 3) -> None:
        self.period = period
        self.n_harmonics = n_harmonics

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the settings against the features, and return the transformer.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, features)
            The training features. Only their number and names are kept.
        y : ignored
            Accepted so that it works in a pipeline.
        """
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
        """Return the sines and cosines, in 2·n_harmonics columns for each feature.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, features)
            The features, with the columns of the training.
        """
        check_is_fitted(self)
        return self.basis_.transform(validate_data(self, X, reset=False, dtype=np.float64))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the name of each column that `transform` gives.

        Parameters
        ----------
        input_features : list of str, optional
            The features' names. By default, those of the training.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(self.basis_.column_names(names), dtype=object)

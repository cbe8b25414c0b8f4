"""Gaussian processes, against scikit-learn's own posterior."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k

from symprop import FitWarning, Model, SympropError
from symprop.adapters import from_sklearn

rng = np.random.default_rng(0)
X, NEW = rng.uniform(0, 3, size=(40, 1)), rng.uniform(0.2, 2.8, size=(8, 1))
NOISE = rng.multivariate_normal([0, 0], [[0.04, 0.03], [0.03, 0.04]], 40)
Y = (np.sin(X * [2, 1]) + NOISE + 3) * [1, 50]
y = Y[:, 0]


def process(kernel, targets=y, **options):
    options = {"normalize_y": True, "optimizer": None, **options}
    return GaussianProcessRegressor(kernel, **options).fit(X, targets)


def predicted(estimator, rows=NEW):
    return from_sklearn(estimator, X, y).propagate({"x0": rows[:, 0]})["y"]


@pytest.mark.parametrize("normalize_y", [True, False])
@pytest.mark.parametrize(
    "signal",
    [
        2 * k.RBF([0.7]),
        *(k.Matern(nu=nu) for nu in (0.5, 1.5, 2.5, 2.0)),
        k.RationalQuadratic(0.6, 2) + k.DotProduct(0.5) ** 2,
        k.ExpSineSquared(1.2, 3) * k.RBF(4),
    ],
    ids=str,
)
def test_it_is_the_posterior_with_white_noise_as_aleatoric(signal, normalize_y):
    estimator = process(signal + k.WhiteKernel(0.08), normalize_y=normalize_y)
    mean, covariance = estimator.predict(NEW, return_cov=True)
    found = predicted(estimator)
    np.testing.assert_allclose(found.value, mean, rtol=1e-10)
    np.testing.assert_allclose(found.cov(), covariance, atol=1e-10)
    np.testing.assert_allclose(found.aleatoric_var, 0.08 * (y.var() if normalize_y else 1))
    assert found.sum().var == pytest.approx(covariance.sum(), rel=1e-8)


def test_alpha_is_noise_of_new_rows_too():
    by_alpha = predicted(process(k.RBF(), alpha=0.08))
    by_kernel = predicted(process(k.RBF() + k.WhiteKernel(0.08)))
    np.testing.assert_allclose(by_alpha.epistemic_var, by_kernel.epistemic_var, rtol=1e-6)
    np.testing.assert_allclose(by_alpha.aleatoric_var, by_kernel.aleatoric_var)


def test_outputs_have_their_own_scales_and_correlate():
    estimator = process(k.RBF() + k.WhiteKernel(0.15), Y)
    found = from_sklearn(estimator, X, Y).propagate({"x0": NEW[:, 0]})
    stds = np.column_stack([found["y0"].std, found["y1"].std])
    np.testing.assert_allclose(stds, estimator.predict(NEW, return_std=True)[1])
    assert found.corr("y0", "y1") == pytest.approx(np.corrcoef(NOISE.T)[0, 1], abs=0.1)


def test_close_points_share_their_error():
    estimator = process(k.RBF() + k.WhiteKernel(0.08))
    fit = from_sklearn(estimator, X, y).with_scatter(std=0)
    rise = Model(fit, fit.rename({"x0": "x1", "y": "y1"}), "d = y1 - y")
    covariance = estimator.predict([[1.0], [1.1]], return_cov=True)[1] - 0.08 * y.var() * np.eye(2)
    found = rise.propagate({"x0": 1.0, "x1": 1.1})["d"]
    assert found.var == pytest.approx([1, -1] @ covariance @ [1, -1], rel=1e-6)


def test_many_rows_are_summed_through_a_few_that_span_them(monkeypatch):
    monkeypatch.setattr("symprop.adapters.gaussian.process.EXACT_POINTS", 50)
    rows = np.linspace(0.2, 2.8, 300)[:, None]
    smooth = process(k.RBF() + k.WhiteKernel(0.08))
    expected = smooth.predict(rows, return_cov=True)[1].sum()
    assert predicted(smooth, rows).sum().var == pytest.approx(expected, rel=1e-6)
    rough = process(k.Matern(nu=0.5) + k.WhiteKernel(0.08))
    expected = rough.predict(rows, return_cov=True)[1].sum()
    assert predicted(rough, rows).sum().var == pytest.approx(expected, rel=0.25)


def test_an_overconfident_process_gets_the_reference_method():
    estimator = process(k.RBF() + k.WhiteKernel(1e-3))
    assert "reference" in from_sklearn(estimator, X, y).summary().title
    with pytest.warns(FitWarning, match="too narrow"):  # too few rows for it
        from_sklearn(estimator.fit(X[:19], y[:19]), X[:19], y[:19])


@pytest.mark.parametrize("data", [(X, y + 1), (X, 2 * y), (X + 0.1, y), (X[:30], y[:30]), (X, Y)])
def test_other_data_is_refused(data):
    with pytest.raises(SympropError, match="not trained on this data"):
        from_sklearn(process(k.RBF() + k.WhiteKernel(0.08)), *data)


def test_its_prior_is_no_fit():
    with pytest.raises(SympropError, match="not fitted"):
        from_sklearn(GaussianProcessRegressor(), X, y)

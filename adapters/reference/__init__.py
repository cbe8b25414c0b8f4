"""The reference method: both variances for any regressor, from a Gaussian process beside it."""

"""The covariance of the residuals, as effects whose variances are estimated by REML."""

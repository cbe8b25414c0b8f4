"""Methods of propagation."""

METHODS = ("linear", "quadratic", "montecarlo", "auto")

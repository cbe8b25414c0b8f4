"""Gaussian processes: scikit-learn's, and the posterior that the reference shares."""

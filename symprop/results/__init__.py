"""What a propagation returns."""

"""Methods of propagation."""

"""A pipeline's steps, as formulas of the raw features and of the target."""

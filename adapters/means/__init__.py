"""The predictions of any trained model, with their slopes, and as data for a file."""

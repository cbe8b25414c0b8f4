"""The linearity check. `symprop.methods.screening` picks its rows in a large batch."""

"""`fit_groups`: a batch of separate fits, or of fits that share some parameters."""

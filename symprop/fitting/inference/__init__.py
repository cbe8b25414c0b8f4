"""From a minimum to the parameters' errors, the summary and the fitted model."""

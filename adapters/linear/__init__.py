"""Linear models, as formulas with correlated coefficients: one file for each family."""

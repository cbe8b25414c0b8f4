"""Formulas: the parser, the table of functions, and the bridge to sympy."""

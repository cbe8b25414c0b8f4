"""The core: formulas, terms, the chain rule, sources of uncertainty, and evaluation."""

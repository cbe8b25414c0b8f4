"""The propagation of distributions (JCGM 101)."""

from symprop.methods.monte_carlo.effort import tolerance
from symprop.methods.monte_carlo.simulation import MonteCarlo, Sampling, Simulation

__all__ = ["MonteCarlo", "Sampling", "Simulation", "tolerance"]

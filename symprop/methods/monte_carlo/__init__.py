"""The propagation of distributions (JCGM 101)."""

from symprop.methods.monte_carlo.simulation import MonteCarlo, Sampling, Simulation, tolerance

__all__ = ["MonteCarlo", "Sampling", "Simulation", "tolerance"]

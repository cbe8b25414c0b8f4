"""Roots, trajectories, integrals and tables, as routines on the terms of a formula."""

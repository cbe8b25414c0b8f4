"""Which measurements to make next: `Estimate.next_experiments`."""

from symprop.experiments.plan import next_experiments

__all__ = ["next_experiments"]

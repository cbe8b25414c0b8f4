"""Which measurements to make next: `Estimate.next_experiments`."""

"""The rows of a fit, with their residuals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array


@dataclass(frozen=True, eq=False)
class Observations:
    """The observations that were fitted, response after response and in the data's order."""

    responses: tuple[str, ...]
    # Each observation's response, and its row among all the data's rows.
    response: Array
    row: Array
    # On the scale of the left side.
    observed: Array
    fitted: Array
    # Scaled and decorrelated, so that in a sound fit they are independent, with a variance near 1.
    standardised: Array
    # The stated value of each response and input, in all the data's rows.
    columns: dict[str, Array]
    index: Any

    def figures(self) -> dict[str, float]:
        """The worst residual, for the summary."""
        worst = int(abs(self.standardised).argmax())
        return {
            "largest standardised residual": float(self.standardised[worst]),
            "row of that residual": int(self.row[worst]),
        }

    def to_frame(self) -> Any:
        import pandas

        own = {
            "observed": self.observed,
            "fitted": self.fitted,
            "residual": self.observed - self.fitted,
            "standardised": self.standardised,
        }
        if len(self.responses) > 1:
            own = {"response": np.array(self.responses)[self.response], **own}
        inputs = {
            n: v[self.row] for n, v in self.columns.items() if n not in (*self.responses, *own)
        }
        index = self.row if self.index is None else self.index[self.row]
        return pandas.DataFrame(inputs | own, index)

    def renamed(self, mapping: Mapping[str, str]) -> Observations:
        return replace(
            self,
            responses=tuple(mapping.get(name, name) for name in self.responses),
            columns={mapping.get(name, name): values for name, values in self.columns.items()},
        )

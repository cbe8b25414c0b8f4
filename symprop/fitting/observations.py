"""The rows of a fit, with their residuals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.fitting.curve import Curve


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

    @classmethod
    def of(cls, curve: Curve, numbers: Array, fitted: Array, standardised: Array) -> Observations:
        """`numbers` are those of the observations, in any order."""
        equation, data, order = curve.equation, curve.data, np.argsort(numbers)
        inputs = [name for name in equation.inputs if name in curve.binding.terms]
        columns = {name: np.array(curve.column(name)) for name in (*inputs, *equation.responses)}
        has_index = data.index is not None and data.index.shape == curve.shape
        return cls(
            equation.responses,
            *np.divmod(numbers[order], curve.size),
            curve.observed[numbers[order]],
            fitted[order],
            standardised[order],
            columns,
            data.index if has_index else None,
        )

    def inputs_of(self, response: str) -> dict[str, Array]:
        """The inputs in the rows that observe one response, unless they have gaps there."""
        rows = self.row[self.response == self.responses.index(response)]
        inputs = {n: own[rows] for n, own in self.columns.items() if n not in self.responses}
        return {name: values for name, values in inputs.items() if np.isfinite(values).all()}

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

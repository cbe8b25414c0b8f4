"""How much each row counts, and which rows count at all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError, listing
from symprop.fitting.curve import Curve


@dataclass(frozen=True, eq=False)
class Weighting:
    """Residuals are multiplied by `root`: 1/sigma, or the square root of the weight."""

    given: Array
    root: Array  # NaN where what was given is impossible
    usable: Array
    kind: str  # "sigma", "weights" or ""
    # The stated sigma, if it was one number for all rows.
    common_sigma: float | None
    missing_count: int
    missing_columns: tuple[str, ...]

    @classmethod
    def of(
        cls, curve: Curve, sigma: Any, weights: Any, unlabelled: Array | None = None
    ) -> Weighting:
        if sigma is not None and weights is not None:
            raise SympropError(
                "The fit got both sigma and weights. Give sigma for known standard "
                "uncertainties, or weights if only their ratios are known."
            )
        kind = "sigma" if sigma is not None else "weights" if weights is not None else ""
        given = sigma if sigma is not None else weights if weights is not None else 1.0
        numbers = curve.per_row(given, kind)
        is_common = not isinstance(given, str) and np.ndim(given) == 0
        gaps = {name: np.isnan(column) for name, column in curve.named_columns.items()}
        if unlabelled is not None:
            gaps["by"] = unlabelled
        complete = ~np.any([np.zeros(curve.size, bool), *gaps.values()], axis=0)
        bad = (numbers < 0) | np.isinf(numbers) | ((numbers == 0) & (kind == "sigma"))
        if is_common and (bad | np.isnan(numbers)).any():
            raise SympropError(f"{kind} is {given}. Give a finite, positive number.")
        gaps[kind] = np.isnan(numbers)
        complete &= ~gaps[kind]
        with np.errstate(all="ignore"):
            root = 1 / numbers if kind == "sigma" else np.sqrt(numbers)
        return cls(
            numbers,
            np.where(bad, np.nan, root),
            complete & (bad | (root > 0)),
            kind,
            float(numbers[0]) if is_common and kind == "sigma" and curve.size else None,
            int((~complete).sum()),
            tuple(name for name, gap in gaps.items() if gap.any()),
        )

    @property
    def is_absolute(self) -> bool:
        return self.kind == "sigma"

    def require_valid(self, rows: Array) -> None:
        for row in rows[np.isnan(self.root[rows])][:1]:
            raise SympropError(
                f"{self.kind} is {self.given[row]:g} in row {row}. Give finite, positive numbers."
            )

    def missing_report(self) -> list[str]:
        if not self.missing_count:
            return []
        return [
            f"Left out {self.missing_count:,} of {self.root.size:,} rows, for missing values in "
            f"{listing(self.missing_columns)}."
        ]

"""An estimate as text."""

import re
from typing import Any

import numpy as np

from symprop.arrays import Array, Numbers
from symprop.errors import SympropError, printable
from symprop.printing.rounding import measurement, with_interval

_FORMAT = re.compile(r"(?P<layout>.?[<>^]\d+|\d*)(?:\.(?P<digits>[1-9])u?)?(?P<sign>±|\+-)?")


def formatted(
    value: Numbers, std: Numbers, unit: str | None, spec: str, ends: Array | None = None
) -> str:
    """`ends` has the 95% interval of each lopsided row, and NaN in the others."""
    match = _FORMAT.fullmatch(spec)
    if not match:
        raise SympropError(
            f"The format {spec!r} is unknown. Use '±', '.1', '>20' or a mix such as '>20.1±', "
            "or format .value and .std as numbers."
        )
    values, stds = np.asarray(value), np.asarray(std)
    digits, sign = int(match["digits"] or 2), match["sign"]

    def rounded(row: Any) -> str:
        if ends is not None and not np.isnan(own := ends.reshape(2, -1)[:, row]).any():
            return with_interval(values.flat[row], own[0], own[1], digits)
        text = measurement(values.flat[row], stds.flat[row], digits, not sign)
        return text.replace("±", "+-") if sign == "+-" else text

    rows = np.arange(values.size).reshape(values.shape)
    text = np.array2string(rows, separator=", ", formatter={"int": rounded}, threshold=30)
    if unit:
        bracketed = sign and ends is None and not values.shape and not text.startswith("(")
        text = f"{f'({text})' if bracketed else text} {printable(unit)}"
    return format(text, match["layout"])

"""The linearity check. `symprop.methods.screening` picks its rows in a large batch."""

from symprop.methods.linearity.verdict import MOST_ROWS, doubt_of_first_order, doubt_of_second_order

__all__ = ["MOST_ROWS", "doubt_of_first_order", "doubt_of_second_order"]

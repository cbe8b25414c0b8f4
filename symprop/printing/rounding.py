"""Numbers rounded as GUM 7.2 advises: the uncertainty to two digits, the value to match."""

import math
from decimal import ROUND_HALF_UP, Context, Decimal, localcontext

_EXACT = Context(prec=700, rounding=ROUND_HALF_UP)
_FLOAT_DIGITS = 17


def measurement(value: float, std: float, digits: int = 2, concise: bool = True) -> str:
    """9.960(96), or 9.960 ± 0.096."""
    if math.isnan(value) or math.isnan(std):
        return "nan"
    if math.isinf(std) or math.isinf(value):
        return f"{value:.6g} (uncertainty cannot be estimated)"
    if std == 0:
        return f"{value + 0.0:.15g}" + ("(0)" if concise else " ± 0")
    with localcontext(_EXACT):  # the caller's own decimal settings must not matter
        return _rounded_pair(value, std, digits, concise)


def _rounded_pair(value: float, std: float, digits: int, concise: bool) -> str:
    # The shortest decimal form is what the user typed: 0.95 is a tie, though not in binary.
    centre, spread = Decimal(repr(float(value))), Decimal(repr(float(std)))
    spread = Context(prec=digits, rounding=ROUND_HALF_UP).plus(spread)
    place = spread.adjusted() - digits + 1
    if centre and centre.adjusted() - place > _FLOAT_DIGITS:
        return f"{float(value)!r} ± {spread:.{digits - 1}e}"
    centre, spread = (_EXACT.quantize(x, Decimal(1).scaleb(place)) for x in (centre, spread))
    centre = centre if centre else abs(centre)
    size = max(centre.copy_abs(), spread).adjusted()
    exponent = size if place > 0 or not -4 < size < 10 else 0
    shown, suffix = f"{centre.scaleb(-exponent):f}", f"e{exponent}" if exponent else ""
    if concise:
        return f"{shown}({spread.scaleb(-place):f}){suffix}"
    both = f"{shown} ± {spread.scaleb(-exponent):f}"
    return f"({both}){suffix}" if suffix else both


def with_interval(
    value: float, low: float, high: float, digits: int = 2, level: float = 0.95
) -> str:
    """3.9e-5 (95%: 7.6e-7 to 0.0020). Ends at like distances are rounded alike."""
    near = min(abs(value - low), abs(high - value)) or high - low
    shown, low_end, high_end = (
        figure_near(own, near if abs(own - value) < 3 * near else own - value, digits)
        for own in (value, low, high)
    )
    return f"{shown} ({100 * level:.10g}%: {low_end} to {high_end})"


def figure_near(number: float, distance: float, digits: int = 2) -> str:
    """With so many digits of its distance from another number, and at least as many of its own."""
    if not math.isfinite(number):
        return str(number)
    if number and distance and math.isfinite(distance):
        digits += max(
            math.floor(math.log10(abs(number))) - math.floor(math.log10(abs(distance))), 0
        )
    return figure(number, min(digits, 15))


def figure(number: float | None, digits: int = 3) -> str:
    """A number in a table, to so many significant digits."""
    if number is None:
        return ""
    if math.isinf(number):
        return "unknown"
    if number == 0 or math.isnan(number):
        return f"{abs(number):g}"
    rounded = Context(prec=digits, rounding=ROUND_HALF_UP).plus(Decimal(repr(float(number))))
    rounded = _EXACT.quantize(rounded, Decimal(1).scaleb(rounded.adjusted() - digits + 1))
    if -4 < rounded.adjusted() < max(digits, 5):
        return f"{rounded:f}"
    return f"{rounded:e}".replace("e+", "e")


def figure_beside(value: float | None, std: float | None) -> str:
    """A value in a table, with the digits that its uncertainty in the next column warrants."""
    if not (value and std and math.isfinite(value) and math.isfinite(std)):
        return "" if value is None else f"{value:.6g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(std)) + 3
    return figure(value, min(max(digits, 1), 15))

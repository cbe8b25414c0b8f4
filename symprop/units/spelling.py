"""Units as instruments and papers write them, put in the terms of pint."""

import re
import sys
from typing import Any

from symprop.extras import require_extra

# No factor converts these: it depends on the instrument, the substance or its valence.
OWN_DIMENSIONS = {f"[{symbol}]": symbol for symbol in ("RFU", "IU", "CFU", "NTU", "eq")}
_DEFINITIONS = (
    "ppb = 1e-9 = _ = ppbv = ppbw",
    "@alias ppm = ppmv = ppmw",
    "pptv = 1e-12",
    "@alias torr = Torr",
    "@alias ohm = Ohm",
    "@alias kelvin = Kelvin",
    "@alias volt = Volt = Vdc = Vac = Vrms",
    "@alias bar = bara",
    "@alias psi = psia",
    "mmH2O = cmH2O / 10",
    "molal = mol / kg",
    "sccm = slpm / 1000",
    "ten = 10",
    "gauss_in_SI = 1e-4 * tesla",  # pint's own gauss has the dimensions of the Gaussian system
    "OD = 1",
    *(f"{symbol} = {dimension}" for dimension, symbol in OWN_DIMENSIONS.items()),
)
_PREFIX = "[nuµμmckMG]?"
_POWER = r"(?:\s*(?:\*\*|\^)\s*-?[\d.]+)?"
_FACTOR = r"(?!per\b)[^\W\d]\w*(?:\s*(?:\*\*|\^)\s*[\d.]+)?"
_DIGITS = str.maketrans("⁻¹²³⁴⁵⁶⁷⁸⁹", "-123456789")

# What people mean where pint has another unit or none. They apply in this order.
_MEANT = [
    (re.compile(pattern), meant)
    for pattern, meant in {
        r"[−–]": "-",
        r"[⋅∙×]|(?<=[^\W\d])\.(?=[^\W\d])|(?<=\d)\.(?=[^\W\d])": "·",
        r"^\s*/": "1/",
        r"^\s*-\s*$": "",
        r"℃|\b(?:oC|(?:degrees? )?(?:Celsius|centigrade))\b": "degC",
        r"℉|\b(?:degrees? )?Fahrenheit\b": "degF",
        r"(?:[°º˚]|\b(?i:deg(?:rees?)?)\.?)\s*([CFK])\b": r"deg\1",
        r"%\s*\(?[wm]/v\)?": "(g/dL)",
        r"%\s*\(?(?:RH|rh|rH|r\.[HhF]\.|w/w|v/v|m/m|wt|vol)\)?": "%",
        r"\b(?:wt|vol|mol|at|mass)[.-]?\s*%|\bpct\b": "%",
        r"\b([mc]m|in) (Hg|H2O)\b": r"\1\2",
        r"\bamps?\b": "A",
        r"\b(?:Min|MIN)\b": "min",
        r"\b([mµμuk]?)(?:G|[gG]auss)\b": r"\1gauss_in_SI",
        r"\b(?:dpi|DPI)\b": "(1/inch)",
        r"\b([mµμu]?)Eq\b": r"\1eq",
        r"\bcfm\b": "(ft**3/min)",
        r"\b[lL]pm\b": "(L/min)",
        r"\b[cd]pm\b": "(1/min)",
        # Exponents without a sign for power: cm-1, kg/m3, m².
        r"(?<![⁰¹²³⁴⁵⁶⁷⁸⁹])⁻?[¹²³⁴⁵⁶⁷⁸⁹](?![⁰¹²³⁴⁵⁶⁷⁸⁹])": lambda m: f"**{m[0].translate(_DIGITS)}",
        r"(?<=[^\W\d]|\))(-?[1-9])(?![\d.]|O\b)": r"**\1",
        # Products without a sign. pint would take Nm for a yarn count, and Pas for pascals.
        rf"\b({_PREFIX}N)([mc]?m)\b({_POWER})": r"(\1*\2\3)",
        rf"\b({_PREFIX}N)ms\b({_POWER})": r"(\1*m*s\2)",
        rf"\b({_PREFIX}(?:Pa|[NVAWJ]))s\b({_POWER})": r"(\1*s\2)",
        r"\bW\s*/\s*mK\b": "W/(m*K)",
        rf"/\s*(k?g|k?mol|cm|c?m\*\*\d|m(?=deg))(K|deg[CF])\b({_POWER})": r"/(\1*\2\3)",
        r"(?<=[gJlmW\d])deg([CF])\b": r"*deg\1",
        r"(\*\*-?\d)(?=[^\W\d])": r"\1*",
        # pint binds a product without a sign more tightly than the power that follows it.
        r"(?<=[\w)])(?<!per)\s*(?<!per )\(": "*(",
        # All that follows the last slash divides, as in W/m K. A star keeps Python's meaning.
        rf"/\s*({_FACTOR}(?:[\s·]+{_FACTOR})+)\s*(?=\)|$)": r"/(\1)",
        # A reference amount: mg/100mL.
        r"/\s*1(0+)\s*([^\W\d]+(?:\*\*\d)?)": lambda m: f"/(ten**{len(m[1])}*{m[2]})",
    }.items()
]
# Spellings that have two meanings in laboratories, or one that no factor converts.
_UNCLEAR = [
    (re.compile(pattern), reason)
    for pattern, reason in {
        r"\bppt\b": "ppt is parts per thousand or per trillion, so write '‰' or 'pptv'",
        r"\b[NS]m(?:\^|\*\*)?[3³]": "A normal cubic metre needs its reference state, so use m3",
        r"(?:[nuµμmk]W|[nuµμm]m)\s*/\s*mK\b": "/mK is '/(m*K)' or '/millikelvin', so write that",
        r"\b(?:psig|barg)\b": "A gauge pressure needs the ambient one, so add that in a formula",
        r"\bpH\b": "pH is a pure number, with the unit ''. The inductance is 'picohenry'",
        r"^\s*[rR]H\s*$": "Relative humidity is in '%RH'",
        r"\bms(?:[-−][12]|⁻[¹²])": "ms is the millisecond, so write 'm/s', 'm s-1' or '1/ms'",
        r"\bkt\b": "kt is 'knot' or 'kilotonne', so write that",
        r"\bgr\b": "gr is 'gram' or 'grain', so write that",
        r"\bmils?\b": "mil is a length, 'thou', or an angle, 'mrad', so write that",
        r"\b(?:mt|MT)\b": "The tonne is 't', and the millitesla is 'mT'",
        r"\b(?:pa|ma)\b": "The pascal is 'Pa', and the milliampere is 'mA'",
        r"\bpcs\b|\ba\.u\.": "A count or an arbitrary unit is a pure number, with the unit ''",
    }.items()
]


def new_registry() -> Any:
    """A pint registry that knows the everyday names and spellings."""
    pint = require_extra("pint", "units")
    defer_to_estimates()
    registry = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _DEFINITIONS:
        registry.define(definition)
    registry.preprocessors.insert(0, respelled)
    return registry


def defer_to_estimates() -> None:
    """Or else `quantity * estimate` would wrap the estimate, unit and all, as a magnitude."""
    if compat := sys.modules.get("pint.compat"):
        compat.upcast_type_map.setdefault("symprop.results.estimate.Estimate")
        compat.upcast_type_map.setdefault("symprop.results.complex_estimate.ComplexEstimate")


def respelled(text: str) -> str:
    for pattern, meant in _MEANT:
        text = pattern.sub(meant, text)  # type: ignore[call-overload]
    return text


def require_one_meaning(text: str) -> None:
    for pattern, reason in _UNCLEAR:
        if pattern.search(text):
            raise ValueError(reason)

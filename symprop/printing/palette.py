"""The colours of every picture and table, from Okabe and Ito's set for colour-blind readers."""

from symprop.core.source import ALEATORIC, EPISTEMIC

KIND_COLOURS = {EPISTEMIC: "#0072B2", ALEATORIC: "#E69F00", "both": "#CC79A7"}
INK, GREY, FAINT = "#1a1a1a", "#8c8c8c", "#dedede"


def colour_of(kind: str) -> str:
    return KIND_COLOURS.get(kind, GREY)


def tint(colour: str, strength: float) -> str:
    """Mixed with white. A strength of 1 is the colour itself."""
    return "#" + bytes(round(255 - strength * (255 - x)) for x in bytes.fromhex(colour[1:])).hex()

"""What all pictures share. matplotlib is imported on first use, and its settings are left alone."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from symprop.errors import SympropError, printable
from symprop.extras import require_extra
from symprop.printing.escaping import in_html, shortened
from symprop.printing.palette import KIND_COLOURS

# Keywords for any text that holds a user's name, whose dollar signs are not mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_DOTS_PER_INCH = 160


class Offscreen:
    """Given as `ax`, it asks for a figure of the picture's own size that pyplot never sees."""


def axes(ax: Any, size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """The caller's axes, or new ones of this size in inches."""
    if ax is None or isinstance(ax, Offscreen):
        if ax is None:
            new = require_extra("matplotlib.pyplot", "plot").figure
        else:
            new = require_extra("matplotlib.figure", "plot").Figure
        ax = new(figsize=size, layout="constrained").add_subplot()
    elif not isinstance(ax, require_extra("matplotlib.axes", "plot").Axes):
        raise SympropError(
            f"ax={ax!r:.60} must be one matplotlib Axes, as from plt.subplots(). "
            "Omit it for a new figure."
        )
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def image_html(description: str, draw: Callable[[Any], Any]) -> str:
    """Return what `draw` puts on new axes as a PNG, in which no name can be markup."""
    try:
        figure = draw(Offscreen()).figure
    except SympropError as refusal:
        return f"<p>{in_html(f'{description} is left out. {refusal}')}</p>"
    picture = io.BytesIO()
    with warnings.catch_warnings():  # the tables show the letters that the plots' font lacks
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(picture, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<img alt="{description}" width="{100 * figure.get_figwidth():.0f}" src="{source}">'


def label(text: str, most: int = 60) -> str:
    return shortened(printable(text), most)


def with_unit(name: str, unit: str | None) -> str:
    return f"{label(name, 40)} ({label(unit, 24)})" if unit else label(name, 40)


def set_title(ax: Any, title: str, pad: float | None = None) -> None:
    text = label(title, 150)
    # Lines of like length, so that no word stands alone.
    width = 64 if len(text) <= 64 else min(len(text) // (len(text) // 64 + 1) + 12, 64)
    ax.set_title(textwrap.fill(text, width), loc="left", size=11, pad=pad, **LITERAL)


def kind_legend(ax: Any, kinds: Iterable[str], **placement: Any) -> None:
    present = set(kinds)
    colour_legend(ax, {k: c for k, c in KIND_COLOURS.items() if k in present}, **placement)


def colour_legend(ax: Any, colours: Mapping[str, str], **placement: Any) -> None:
    from matplotlib.patches import Patch

    if handles := [Patch(color=colour, label=name) for name, colour in colours.items()]:
        ax.legend(handles=handles, frameon=False, fontsize=9, handlelength=1.1, **placement)


def percent(share: float) -> str:
    if 0 < abs(share) < 0.0005:
        return "<0.1%"
    return f"{share:.1%}" if abs(share) < 9.995 else f"{share:,.0%}"

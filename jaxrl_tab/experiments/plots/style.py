"""What all figures share."""

from typing import Any

from jaxrl_tab.formats.text import printable

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")


def line(index: int) -> dict[str, Any]:
    """The colour and dashes of the index-th line."""
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)]}


def axes(ax: Any) -> Any:
    """The given axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plain(text: Any) -> str:
    """Users' text, which matplotlib will neither read as mathematics nor hide for a leading underscore."""
    escaped = printable(str(text)).replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped

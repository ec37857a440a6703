"""How lines and text look."""

import contextlib
import itertools
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr

from jaxrl_tab.experiments.analysing import labels as labelling
from jaxrl_tab.experiments.describing import entries
from jaxrl_tab.formats.text import printable

Styles = Mapping[str, str | Mapping[str, Any]] | None

# Okabe and Ito's colours stay apart under colour blindness. Two of Paul Tol's and a grey follow them.
_OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_COLOURS = (*_OKABE_ITO, "#882255", "#999933", "#888888")
_DASHES = ("-", "--", "-.", ":")
_DASH_AND_GAP, _DOT_AND_GAP = (6, 1.5), (1, 1.5)  # In line widths.
_DASH_WORDS = (*_DASHES, "solid", "dashed", "dashdot", "dotted")
# The built-in agents that like each colour. Those that are often compared like different ones.
_FAVOURITES = (
    ("ucrl2", "ucbvi"),
    ("psrl", "episodic-psrl"),
    ("klucrl", "rlsvi"),
    ("ucrl2b", "ucb-ql"),
    ("ucrl3", "rmax-e"),
    ("q-learning", "tsde"),
    ("oracle", "scal", "rmax"),
    ("imedrl", "tucrl"),
    ("optimistic-ql", "mbie-eb"),
    ("random",),
)
_FAVOURITE = {name: place for place, names in enumerate(_FAVOURITES) for name in names}


def line(place: int) -> dict[str, Any]:
    """The colour and dashes at a place in the palette. No two places look the same."""
    return {"color": _COLOURS[place % len(_COLOURS)], "linestyle": dashes(place // len(_COLOURS))}


def dashes(index: int) -> str | tuple[float, tuple[float, ...]]:
    """Matplotlib's four kinds of line, and then a dash with ever more dots."""
    if index < len(_DASHES):
        return _DASHES[index]
    n_dots = 2 + index - len(_DASHES)  # Matplotlib's own has one.
    return 0, _DASH_AND_GAP + _DOT_AND_GAP * n_dots


def all_agents(data: xr.Dataset) -> list[str]:
    """A result's agents, with those that a selection has dropped, which the attribute `study` still names."""
    study, names = json.loads(data.attrs.get("study", "{}")), data["agent"].values.ravel().tolist()
    if "tuning_agent" in data.coords:
        names += data["tuning_agent"].values.ravel().tolist()
    with contextlib.suppress(ValueError):  # Objects leave only their labels, which need not make a valid study.
        for entry in entries.expand("agents", study.get("agents", [])):
            if "tuning_seeds" not in study:
                names += [setting.label for setting in entry.settings]
            elif len(entry.settings) == 1:
                names.append(entry.label)
    return names


def places(names: Iterable[str], settled: Mapping[str, int] | None = None) -> dict[str, int]:
    """A place in the palette for each name, besides those that are settled.

    The name alone decides which colour it asks for, so other names matter only if they ask for the same. Dashes
    begin when the colours have run out.
    """
    assigned, n_colours = dict(settled or {}), len(_COLOURS)
    unplaced = sorted(set(names) - set(assigned), key=lambda name: (name not in _FAVOURITE, name))
    # A checksum, since Python's own hash of a string differs between processes.
    preferred = {name: _FAVOURITE.get(name, zlib.crc32(printable(name).encode()) % n_colours) for name in unplaced}
    taken = set(assigned.values())
    for name in unplaced:
        if preferred[name] not in taken:
            assigned[name] = preferred[name]
            taken.add(preferred[name])
    free = (place for place in itertools.count() if place not in taken)
    return assigned | {name: next(free) for name in unplaced if name not in assigned}


def of_agents(data: xr.Dataset, styles: Styles) -> dict[str, dict[str, Any]]:
    """Each agent's line properties."""
    return {name: line(place) | chosen(name, styles) for name, place in places(all_agents(data)).items()}


def chosen(name: str, styles: Styles) -> dict[str, Any]:
    """The line properties that the caller gave for a name, over those for its kind."""
    kinds = dict.fromkeys((labelling.SplitName.of(name).kind, name))
    given = [_properties(key, styles[key]) for key in kinds if styles and key in styles]
    return {key: value for properties in given for key, value in properties.items()}


def plain(text: object) -> str:
    """Users' text, which matplotlib will neither read as mathematics nor hide for a leading underscore."""
    return _visible(_escaped(str(text)))


def label(name: str, labels: labelling.Labels, *, is_variable: bool = False) -> str:
    """What a figure calls a name."""
    text = (labelling.shown_variable if is_variable else labelling.shown)(name, labels, _escaped)
    if labels and "$" in text.replace(r"\$", ""):
        _check_mathematics(name, text)
    return _visible(text)


def _escaped(text: str) -> str:
    return printable(text).replace("$", r"\$")


def _visible(text: str) -> str:
    return " " + text if text.startswith("_") else text


def _check_mathematics(name: str, text: str) -> None:
    """Matplotlib would complain only when the figure is saved, and not say of which label."""
    from matplotlib import mathtext, rcParams

    try:
        if not rcParams["text.usetex"]:
            mathtext.MathTextParser("path").parse(text)
    except ValueError as error:
        raise ValueError(f"cannot set the label of {name}, {text}: {str(error).splitlines()[-1]}") from None


def _properties(name: str, style: str | Mapping[str, Any]) -> dict[str, Any]:
    """A mapping of matplotlib's line properties, or words such as "black,dashed", under the properties' full names."""
    from matplotlib import cbook, colors, lines, markers

    if not isinstance(style, str | Mapping):
        raise ValueError(f"the style of {name} must be words such as 'black,dashed' or a mapping, not {style!r}")
    if isinstance(style, Mapping):
        return cbook.normalize_kwargs(dict(style), lines.Line2D)
    properties = {}
    for word in map(str.strip, style.split(",")):
        if word in _DASH_WORDS:
            properties["linestyle"] = word
        elif colors.is_color_like(word):
            properties["color"] = word
        elif word in markers.MarkerStyle.markers:
            properties["marker"] = word
        else:
            raise ValueError(f"the style of {name}: {word!r} is no colour, marker or one of {' '.join(_DASH_WORDS)}")
    return properties

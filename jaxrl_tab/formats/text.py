"""Users' text, kept as text wherever it is written."""

import re

# The apostrophe is among them so that a name which starts with one comes back whole.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # At the start of a table's row, these would be read as options of the line break before it.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def for_spreadsheet(name: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return "'" + name if name.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(name) else name


def from_spreadsheet(cell: str) -> str:
    """Undo `for_spreadsheet`."""
    return cell[1:] if cell[:1] == "'" and cell.startswith(_FORMULA_STARTS, 1) else cell


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def for_latex(text: str) -> str:
    """Escape the characters that LaTeX would obey."""
    return printable(text).translate(_LATEX)

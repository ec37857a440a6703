"""Typos in the names of states, each of which would silently become a state of its own.

A mistyped name is usually a *suspect*: a state that rows enter but never leave, or leave but never enter.
"""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

_LETTERS = re.compile(r"[^\W\d_]+")
_NOT_SPELLING = re.compile(
    r"""
      (?<=[0-9]) [.,]0+$                              # The ".0" that a spreadsheet adds to a whole number.
    | (?<=[^\W\d_]{2}) [\s_-]{1,3} (?=[^\W\d_]{2})    # The gap between two words of at least two letters.
    | (?<=[^\W\d_]{2}) [.,;]$                         # Punctuation after the last word.
    """,
    re.VERBOSE,
)
_CAMEL_CASE_GAP = re.compile("(?<=[a-z])(?=[A-Z])")
_LONGEST_TYPED_NAME = 64  # Comparing names letter by letter costs the square of their length.
# Short words differ by a letter on purpose ("win" and "won"), but seldom by the order of two.
_SHORTEST_WORD = 4
_SHORTEST_SWAPPED_WORD = 3


class Typo(NamedTuple):
    """A state that has no rows or is never entered, and the name that was probably meant."""

    written: str
    meant: str


def find(*, with_rows: Collection[str], entered: Collection[str]) -> Typo | None:
    """A likely typo among the states that have rows and the states that those rows enter."""
    with_rows, entered = set(with_rows), set(entered)
    suspects = sorted(with_rows - entered) + sorted(entered - with_rows)
    if not suspects:
        return None
    trusted = with_rows & entered
    first_spelling = {_plain(name): name for name in trusted}
    for name in suspects:
        meant = first_spelling.setdefault(_plain(name), name)
        if meant != name:
            return Typo(name, meant)
    return next(_one_keystroke_away(suspects, with_rows, trusted), None)


def _plain(name: str) -> str:
    """A name without its case, its padding, the gaps between its words, a full stop, or a trailing ".0"."""
    if name.isascii() and name.isdigit():
        return name
    plain = unicodedata.normalize("NFKC", name).casefold().strip()
    plain = plain if plain.isprintable() else "".join(filter(str.isprintable, plain))
    return _NOT_SPELLING.sub("", plain)


def _one_keystroke_away(suspects: list[str], with_rows: set[str], trusted: set[str]) -> Iterator[Typo]:
    """The suspects that are one keystroke from a state with rows."""
    suspects = [name for name in suspects if len(name) <= _LONGEST_TYPED_NAME and _LETTERS.search(name)]
    if not suspects:
        return
    # A typo changes only letters, so the many names with other digits or marks need no comparing.
    patterns = set(map(_without_letters, suspects))
    names_by_variant = collections.defaultdict(set)
    for name in with_rows:
        if len(name) <= _LONGEST_TYPED_NAME and _without_letters(name) in patterns:
            for variant in _variants(name):
                names_by_variant[variant].add(name)

    def similar_to(name: str) -> Iterator[str]:
        return (other for variant in _variants(name) for other in names_by_variant.get(variant, ()) if other != name)

    # Where more than two names are alike, as "HT", "HTH" and "HTHH" are, they differ on purpose.
    for name in suspects:
        meant = next(similar_to(name), None)
        if meant is None or any(other != meant for other in similar_to(name)):
            continue
        if _differ_by_a_typo(name, meant) and trusted.isdisjoint(similar_to(meant)):
            yield Typo(name, meant)


def _without_letters(name: str) -> str:
    return _LETTERS.sub("", name)


def _words(name: str) -> list[str]:
    return _LETTERS.findall(_CAMEL_CASE_GAP.sub(" ", name).casefold())


def _variants(name: str) -> set[str]:
    """A name, and the name less each character. Two names one keystroke apart share one of these."""
    name = name.casefold()
    return {name[:i] + name[i + 1 :] for i in range(len(name) + 1)}


def _differ_by_a_typo(one: str, other: str) -> bool:
    """Whether the names differ in one word, by a letter that was swapped, dropped, added or mistaken."""
    words, other_words = _words(one), _words(other)
    if len(words) != len(other_words) or _without_letters(one) != _without_letters(other):
        return False
    differing = [(word, other_word) for word, other_word in zip(words, other_words, strict=True) if word != other_word]
    if len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    shared = next((i for i, letter in enumerate(short) if letter != long[i]), len(short))
    short_rest, long_rest = short[shared:], long[shared:]

    is_swapped = short_rest == long_rest[:2][::-1] + long_rest[2:]
    if is_swapped:
        return len(long) >= _SHORTEST_SWAPPED_WORD
    is_dropped = short_rest == long_rest[1:]
    # Another first letter usually makes another word, as in "cold" and "sold".
    is_mistaken = shared > 0 and short_rest[1:] == long_rest[1:]
    return len(long) >= _SHORTEST_WORD and (is_dropped or is_mistaken)

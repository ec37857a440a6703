"""Reading a YAML study into lists, dicts, text and `None`.

YAML's own types are not used, since they would read 1e6 as text and 010 as 8. `specs.parse_value` reads the text.
"""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from jaxrl_tab import checks

MAX_BYTES = 2**22
_MAX_NODES = MAX_BYTES // 2  # No file has more, unless its aliases multiply them.
_MAX_DEPTH = 3  # The study, a list of entries, an entry, and an axis of its grid.
_ENTRIES_DEPTH = 1  # Of the lists `envs` and `agents`.
_NULLS = ("", "~", "null", "Null", "NULL")
_NO_BREAK_SPACE = "\u00a0".encode()
REQUIRED_KEYS = ("envs", "agents", "seeds")
KEYS = (
    *REQUIRED_KEYS,
    *("tuning_seeds", "steps", "horizon", "episodes", "checkpoints", "epsilon", "details", "record", "precision"),
)


def read(path: Path) -> dict[str, Any]:
    """The arguments of `Study` that a file gives. A required one that it lacks is `None`."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except (RecursionError, yaml.YAMLError) as error:
        raise ValueError(str(error)) from None
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f"a study is a mapping with the keys {', '.join(KEYS)}")
    reader = _NodeReader()
    given = {key.strip().lower(): value for key, value in reader.plain(root, 0).items()}
    # A spare key may hold a mapping that is there only to be merged into others.
    merged_elsewhere = {str(key.value).strip().lower() for key, value in root.value if reader.uses[id(value)] > 1}
    for key in given:
        if key not in merged_elsewhere:
            checks.choice("key", key, KEYS)
    return dict.fromkeys(REQUIRED_KEYS) | {key: value for key, value in given.items() if key in KEYS}


def hint_at_invisible_cause(path: Path) -> str:
    """What to add to an error if the file has a no-break space, as text copied from a web page may."""
    before, space, _ = path.read_bytes().partition(_NO_BREAK_SPACE)
    line = len((before + space).splitlines())
    return f" (line {line} has a no-break space, which YAML reads as a letter)" if space else ""


class _NodeReader:
    """Turns YAML nodes into plain values, within limits on their number and depth."""

    def __init__(self) -> None:
        self.uses: collections.Counter[int] = collections.Counter()
        """How often each list or mapping, by its `id`, has been read. An alias reads one again."""
        self._n_nodes = 0

    def plain(self, node: yaml.Node, depth: int) -> Any:
        self._n_nodes += 1
        if self._n_nodes > _MAX_NODES or (depth > _MAX_DEPTH and not isinstance(node, yaml.ScalarNode)):
            raise ValueError(f"line {node.start_mark.line + 1}: too large, or nested too deeply, for a study")
        if isinstance(node, yaml.ScalarNode):
            is_quoted = bool(node.style)
            return None if not is_quoted and node.value in _NULLS else node.value
        self.uses[id(node)] += 1
        if isinstance(node, yaml.SequenceNode):
            return [self.plain(item, depth + 1) for item in node.value]
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        own = [(key, value) for key, value in node.value if key.value != "<<"]
        checks.distinct("key", [key.value.lower() if isinstance(key, yaml.ScalarNode) else "?" for key, _ in own])
        mapping: dict[str, Any] = {}
        for source in _merged_into(node):
            mapping = self.plain(source, depth) | mapping
        for key, value in own:
            # The models of a changing environment are a list of entries, as `envs` is.
            value_depth = _ENTRIES_DEPTH if key.value == "models" else depth + 1
            mapping[str(self.plain(key, depth + 1))] = self.plain(value, value_depth)
        return mapping


def _merged_into(node: yaml.Node) -> Iterator[yaml.Node]:
    """The mappings that a mapping's `<<` names, of which the first counts most."""
    for key, value in node.value:
        if key.value == "<<":
            for source in value.value if value.id == "sequence" else [value]:
                if source.id != "mapping" or source is node:
                    raise ValueError(f"line {key.start_mark.line + 1}: << takes other mappings, as in <<: *name")
                yield source

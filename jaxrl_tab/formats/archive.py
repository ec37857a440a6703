"""The lossless format: a NumPy .npz file of the model's arrays, with a JSON header and no pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.formats import files
from jaxrl_tab.mdp import MDP, ChangingModel, LongRows, Model, Switching, staged, starts, switching

FORMAT = "jaxrl_tab model"
FORMAT_VERSION = 3  # Version 2 added is_cost. Version 3 added reward_std, long rows, and models that change.
_MAX_UNPACKED_BYTES = 2 * files.MAX_FILE_BYTES  # A small file can unpack to more than memory holds.
_KINDS = ("mdp", "staged", "switching")
_FIELDS_IN_HEADER = ("reward_noise", "state_names", "action_names", "is_cost")
_ADDED_TO_HEADER = {2: {"is_cost": False}, 3: {"kind": "mdp"}}  # What an earlier version's silence means.
# NumPy's letter for the type of each array: integer, float or boolean.
_ARRAYS = {
    "next_states": "i",
    "probabilities": "f",
    "rewards": "f",
    "allowed": "b",
    "initial": "f",
    "reward_range": "f",
    "reward_std": "f",
}
_LONG_ARRAYS = {"long_pairs": "i", "long_next_states": "i", "long_probabilities": "f", "long_rewards": "f"}


def write(model: Model, path: Path) -> None:
    """Write the arrays of an `MDP`, or those of a changing model's stack."""
    mdp = model.models if isinstance(model, ChangingModel) else model
    kind = type(model).__name__.lower() if isinstance(model, ChangingModel) else "mdp"
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "kind": kind}
    header |= {name: getattr(mdp, name) for name in _FIELDS_IN_HEADER}
    if isinstance(model, Switching):
        header["at"] = model.at
    tables: dict[str, Any] = {name: getattr(mdp, name) for name in _ARRAYS if getattr(mdp, name) is not None}
    if mdp.long_rows is not None:
        tables.update(zip(_LONG_ARRAYS, mdp.long_rows, strict=True))
    with path.open("wb") as file:
        np.savez_compressed(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **tables)


def read(path: Path, **options: Any) -> Model:
    """Read and validate a model of any kind, in any version of the format."""
    for keyword, value in options.items():
        if value is not None:
            checks.choice("keyword for an archive", keyword, ["initial"])
    try:
        with zipfile.ZipFile(path) as packed:
            if sum(member.file_size for member in packed.infolist()) > _MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {_MAX_UNPACKED_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as stored:
            header = _header(stored)
            mdp = _mdp(header, stored)
        model: Model = mdp
        if header["kind"] != "mdp":
            model = staged(mdp) if header["kind"] == "staged" else switching(mdp, header["at"])
    except KeyError as error:
        raise ValueError(f"not a saved model, or damaged (something is missing: {error})") from None
    except (zipfile.BadZipFile, zlib.error, TypeError, EOFError, MemoryError) as error:
        raise ValueError(f"not a saved model, or damaged ({error})") from None
    if options.get("initial") is None:
        return model
    initial = starts.distribution(options["initial"], model.n_states, model.state_names, by_name=True)
    return model.starting_at(initial)


def _header(stored: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The header as the current version would have it."""
    header = json.loads(stored["header"].tobytes())
    if header["format"] != FORMAT or header["format_version"] not in range(1, FORMAT_VERSION + 1):
        found = f"{header['format']!r}, version {header['format_version']}"
        raise ValueError(f"it holds {found}; this release reads {FORMAT!r} up to version {FORMAT_VERSION}")
    for version, added in _ADDED_TO_HEADER.items():
        if header["format_version"] < version:
            header |= added
    checks.choice("kind of model", header["kind"], _KINDS)
    return header


def _mdp(header: dict[str, Any], stored: Mapping[str, np.ndarray]) -> MDP:
    """The validated model, or the stack of a changing one."""

    def array(name: str) -> np.ndarray:
        table = stored[name]
        if table.dtype.kind != (_ARRAYS | _LONG_ARRAYS)[name]:
            raise ValueError(f"{name} cannot be of type {table.dtype}")
        return table

    optional = ["next_states"] if header["reward_noise"] == "gaussian" else ["next_states", "reward_std"]
    fields: dict[str, Any] = {name: array(name) for name in _ARRAYS if name in stored or name not in optional}
    if any(name in stored for name in _LONG_ARRAYS):
        fields["long_rows"] = LongRows._make(map(array, _LONG_ARRAYS))
    mdp = MDP(fields.pop("next_states", None), **fields, **{name: header[name] for name in _FIELDS_IN_HEADER})
    shape = mdp.probabilities.shape
    if len(shape) != (3 if header["kind"] == "mdp" else 4):
        raise ValueError(f"probabilities cannot have shape {shape} in a model of kind {header['kind']!r}")
    checks.shape("initial", mdp.initial, shape[:-2])
    if header["format_version"] == 1 and mdp.rewards.shape[:-1] == mdp.allowed.shape:
        # That version could save an infinite reward for an action that is not allowed.
        is_kept = mdp.allowed[..., None] | np.isfinite(mdp.rewards)
        mdp = mdp.replace_unchecked(rewards=np.where(is_kept, mdp.rewards, 0))
    return mdp.validated()

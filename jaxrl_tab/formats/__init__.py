"""Models in and out: CSV tables, a lossless archive, and Gymnasium."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from jaxrl_tab.formats import archive, files, table
from jaxrl_tab.mdp import MDP, ChangingModel, Model, require_one, tables
from jaxrl_tab.mdp.starts import Start

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (*TABLE_SUFFIXES, ".npz")
_ENDINGS = f"a model's file must end in one of {', '.join(SUFFIXES)}"
# Other programs' files, and what to do with them.
_OPENED_ELSEWHERE = {
    **dict.fromkeys(
        (".xls", ".xlsx", ".xlsm", ".ods"),
        "open it with pandas.read_excel and pass the frame to MDP.from_transitions, or save it as 'CSV UTF-8'",
    ),
    ".mat": "open it with scipy.io.loadmat and pass the arrays to MDP.from_arrays, with layout='ssa'",
}
KNOWN_SUFFIXES = (*SUFFIXES, *_OPENED_ELSEWHERE)


class Loaded(NamedTuple):
    """A model from a file, and the states that absorb because the file has no rows for them."""

    mdp: Model
    without_rows: list[str]


def load(
    path: str | os.PathLike,
    *,
    outcome: Hashable = None,
    initial: Start | None = None,
    reward_noise: str | None = None,
    reward_std: ArrayLike | None = None,
    reward_range: ArrayLike | None = None,
    state_names: Iterable[Hashable] | None = None,
    action_names: Iterable[Hashable] | None = None,
    normalize: bool | None = None,
    storage: str | None = None,
) -> Model:
    """Read a model from a table (.csv, .tsv, .txt) or from an archive that `save` wrote (.npz).

    A table has a header, and a row of state, action, next state, probability and reward for each outcome. It is read
    as `MDP.from_transitions` reads a data frame, with the same keywords. An archive takes only `initial`.

    Args:
        path: The file.
        outcome: Which model to take from a table whose `idoutcome` column tells several apart.
        initial: The start: a state's name, or a distribution over the states.
        reward_noise: "none", "bernoulli" or "gaussian".
        reward_std: The standard deviation of Gaussian noise.
        reward_range: The bounds on rewards that learners are told.
        state_names: All the states, in the order wanted. Names listed here are never taken for typos.
        action_names: All the actions, in the order wanted.
        normalize: Rescale probabilities however far from 1 they sum.
        storage: "auto", "sparse" or "dense".

    Returns:
        The model: an `MDP`, or a `Staged` or `Switching` if an archive holds one.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is malformed or ambiguous. The message names the line, or the state and action.

    Examples:
        >>> with open("shop.csv", "w") as file:
        ...     print("state,action,next_state,probability,reward", file=file)
        ...     print("empty,order,stocked,1,-2", file=file)
        ...     print("stocked,sell,empty,1,5", file=file)
        >>> shop = jt.load("shop.csv", initial="stocked")
        >>> print(shop.states, shop.initial)
        ('empty', 'stocked') [0. 1.]
    """
    loaded = read(
        Path(path),
        outcome=outcome,
        initial=initial,
        reward_noise=reward_noise,
        reward_std=reward_std,
        reward_range=reward_range,
        state_names=state_names,
        action_names=action_names,
        normalize=normalize,
        storage=storage,
    )
    return loaded.mdp


def read(path: Path, /, **options: Any) -> Loaded:
    """As `load`, with what a command should say about the file. The options are whatever its user typed."""
    if path.suffix.lower() in _OPENED_ELSEWHERE:
        raise ValueError(f"{path}: {_ENDINGS}; {_OPENED_ELSEWHERE[path.suffix.lower()]}")
    is_table = _is_table(path)
    files.check_readable(path)
    try:
        if not is_table:
            return Loaded(archive.read(path, **options), [])
        fields, without_rows = tables.build(table.read(path), **options)
        return Loaded(MDP(**fields), without_rows)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def save(mdp: Model, path: str | os.PathLike) -> None:
    """Write a model. A file that is already there is replaced only once the new one is whole.

    A table has the columns `idstatefrom,idaction,idstateto,probability,reward`, and others only where the model
    needs them. An archive is a NumPy file of the model's arrays and a JSON header, in which nothing is pickled.

    Args:
        mdp: One model. A staged or a switching one needs an archive.
        path: A table (.csv, .tsv, .txt), or an archive (.npz), which keeps every bit.

    Raises:
        ValueError: If the model is invalid or a stack, or the file's format cannot hold it.
        OSError: If the file cannot be written.

    Examples:
        >>> jt.save(jt.envs.racing_car(), "car.npz")
        >>> jt.load("car.npz").states
        ('cool', 'warm', 'overheated')
    """
    require_one(mdp)
    path = Path(path)
    if _is_table(path) and isinstance(mdp, ChangingModel):
        raise ValueError(f"{path}: a table cannot hold a model that changes; save it to .npz, or save each model[i]")
    with files.replacing(path) as temporary:
        if isinstance(mdp, MDP) and _is_table(path):
            table.write(mdp.validated(), temporary)
        else:
            archive.write(mdp.validated(), temporary)


def _is_table(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: {_ENDINGS}")
    return path.suffix.lower() in TABLE_SUFFIXES

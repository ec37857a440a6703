"""Moving a model's longest rows out of its tables, and back in."""

from typing import Any

import jax.numpy as jnp

from jaxrl_tab import checks
from jaxrl_tab.mdp import storage
from jaxrl_tab.mdp.model import MDP, require_single


def split(mdp: MDP, width: int) -> MDP:
    """The same model, in which each pair with more than `width` outcomes has a long row.

    The constructors do this by themselves where it saves much memory.

    Args:
        mdp: One concrete model.
        width: The width K of the ordinary rows, at least 2.

    Returns:
        The model, on the host. Its `long_rows` is `None` if every pair fits.

    Raises:
        ValueError: If `width` is less than 2, or the model is a stack or traced.

    Example:
        >>> mdp = MDP.from_arrays([[0, 1, 0], [0, 0, 1], [0.5, 0.25, 0.25]], [0, 0, 1])
        >>> split(mdp, 2)
        MDP(n_states=3, n_actions=1, n_outcomes=2, long_rows=1)
    """
    require_single(mdp)
    width = checks.count("width", width, storage.LEAST_WIDTH_BESIDE_LONG_ROWS)
    model = mdp.on_host()
    return model.replace_unchecked(**storage.tabulate(storage.listed(model), mdp.n_states, mdp.n_actions, width))


def padded(mdp: MDP) -> MDP:
    """The same model without long rows: every row is padded to the longest. It may be traced.

    Args:
        mdp: One model.

    Returns:
        The model; `mdp` itself if it has no long rows.

    Raises:
        ValueError: If the padded tables would pass the limit on size.

    Example:
        >>> mdp = MDP.from_arrays([[0, 1, 0], [0, 0, 1], [0.5, 0.25, 0.25]], [0, 0, 1])
        >>> padded(split(mdp, 2))
        MDP(n_states=3, n_actions=1, n_outcomes=3)
    """
    long = mdp.long_rows
    if long is None:
        return mdp
    require_single(mdp)
    xp = checks.namespace(mdp)
    width = max(mdp.n_outcomes, long.probabilities.shape[-1])
    checks.table("the model with every row padded to its longest", mdp.n_states, mdp.n_actions, width)
    pairs = divmod(xp.asarray(long.pairs), mdp.n_actions)

    def merged(ordinary: Any, long_part: Any, mode: str) -> Any:
        table, rows = (widened(part, width, mode, xp) for part in (ordinary, long_part))
        if xp is jnp:
            return table.at[pairs].set(rows)
        table[pairs] = rows
        return table

    return mdp.replace_unchecked(
        next_states=merged(mdp.successors, long.next_states, "edge"),
        probabilities=merged(mdp.probabilities, long.probabilities, "constant"),
        rewards=mdp.rewards if mdp.rewards.shape[-1] == 1 else merged(mdp.rewards, long.rewards, "edge"),
        long_rows=None,
    )


def widened(table: Any, width: int, mode: str, xp: Any) -> Any:
    """A copy of a table with its last axis padded to `width`: with zeros ("constant") or its last entry ("edge")."""
    return xp.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, width - table.shape[-1])], mode)

"""Moving a model's longest rows out of its tables, and back in."""

from types import ModuleType

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_tab import checks
from jaxrl_tab.mdp import storage
from jaxrl_tab.mdp.model import MDP, require_single


def split(mdp: MDP, width: int) -> MDP:
    """The same concrete model, in which each pair with more than `width` outcomes has a long row.

    The constructors do this by themselves where it saves much memory.
    """
    require_single(mdp)
    width = checks.count("width", width, storage.LEAST_WIDTH_BESIDE_LONG_ROWS)
    model = mdp.on_host()
    return model.replace_unchecked(**storage.tabulate(storage.listed(model), mdp.n_states, mdp.n_actions, width))


def padded(mdp: MDP) -> MDP:
    """The same model without long rows: every row is padded to the longest. It may be traced."""
    long = mdp.long_rows
    if long is None:
        return mdp
    require_single(mdp)
    xp = checks.namespace(mdp)
    width = max(mdp.n_outcomes, long.probabilities.shape[-1])
    checks.table("the model with every row padded to its longest", mdp.n_states, mdp.n_actions, width)
    pairs = divmod(xp.asarray(long.pairs), mdp.n_actions)

    def merged(ordinary: Array, long_part: Array, mode: str) -> Array:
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


def widened(table: Array, width: int, mode: str, xp: ModuleType) -> Array:
    """A copy of a table with its last axis padded to `width`: with zeros ("constant") or its last entry ("edge")."""
    return xp.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, width - table.shape[-1])], mode)

"""Models made from other models."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, stacking, storage
from jaxrl_tab.mdp.changing import AnyModel, ChangingModel, Switching, is_family, require_one
from jaxrl_tab.mdp.model import MDP, require_single


def stack(models: Sequence[AnyModel]) -> AnyModel:
    """Make a family: one model with a leading axis on every array, for `jax.vmap` or a sweep.

    Args:
        models: Models of one kind, with the same numbers of states and actions and the same kind of reward noise.
            Staged ones need the same horizon, and switching ones the same `at`.

    Returns:
        The family. Rows are padded to one width, long rows included.

    Raises:
        ValueError: If the models differ in any of those ways, or the padded tables would be too large.

    Example:
        >>> stack([MDP.from_arrays([[1]], [reward]) for reward in (0.2, 0.7)])
        MDP(stack=(2,), n_states=1, n_actions=1, dense)
    """
    if not len(models):
        raise ValueError("stack needs at least one model")
    given: list[Any] = list(models)
    first = given[0]
    for i, model in enumerate(given):
        require_one(model)
        if type(model) is not type(first):
            raise ValueError(f"cannot stack: model {i} is {model!r}, but model 0 is of another kind, {first!r}")
    if isinstance(first, ChangingModel):
        timing = "at" if isinstance(first, Switching) else "horizon"
        stacking.require_alike(given, (*stacking.SHARED_FIELDS, timing), "cannot stack")
        flat = stacking.stacked([part for model in given for part in model])
        parts = jax.tree.map(lambda leaf: leaf.reshape(len(given), len(first), *leaf.shape[1:]), flat)
        family: Any = dataclasses.replace(first, models=parts)
    else:
        family = stacking.stacked(given)
    return family


def unstack(models: AnyModel) -> list[AnyModel]:
    """The members of a family, on the host."""
    if not is_family(models):
        raise ValueError(f"expected a stack of models, not {models!r}")
    checks.shape("a stack's reward_range", models.reward_range, (len(models.reward_range), 2))
    return stacking.members(models.on_host())


def absorbing_states(mdp: MDP) -> Bool[Array, " S"]:
    """The states that no action can leave."""
    own_state = np.arange(require_single(mdp).n_states)[:, None, None]
    leaves = ((mdp.successors != own_state) & (mdp.probabilities > 0)).any(-1)
    if (long := mdp.long_rows) is not None:
        moves = (long.next_states != long.pairs[:, None] // mdp.n_actions) & (long.probabilities > 0)
        leaves = storage.with_pairs(leaves, long.pairs, moves.any(-1))
    return ~(leaves & mdp.allowed).any(1)


def make_absorbing(mdp: MDP, states: Bool[Array, " S"]) -> MDP:
    """The model in which every action of the marked states stays put."""
    own, stays = jnp.arange(mdp.n_states, dtype=jnp.int32)[:, None, None], states[:, None, None]
    if mdp.next_states is None:
        return mdp.replace_unchecked(probabilities=jnp.where(stays, mdp.successors == own, mdp.probabilities))
    if (long := mdp.long_rows) is not None:
        owner = long.pairs[:, None] // mdp.n_actions
        long = long._replace(next_states=jnp.where(jnp.asarray(states)[owner], owner, long.next_states))
    return mdp.replace_unchecked(next_states=jnp.where(stays, own, mdp.next_states), long_rows=long)


def restart(mdp: MDP) -> MDP:
    """Make a model that ends go on for ever, so that long-run regret means something.

    A step into an absorbing state pays its reward and leads to a fresh start instead. States that can no
    longer be reached are dropped; the others keep their names.
    """
    import scipy.sparse.csgraph

    model, ends = require_single(mdp).on_host(), np.asarray(absorbing_states(mdp))
    initial = np.where(ends, 0, model.initial)
    if not initial.any():
        raise ValueError("cannot restart: the model starts in an absorbing state; name another start")
    initial /= initial.sum()
    starts = np.flatnonzero(initial)

    possible = storage.possible(model)
    possible = possible.select(~ends[possible.pair // mdp.n_actions])
    copies = np.where(ends[possible.next_state], len(starts), 1)
    checks.table("the restarted model", int(copies.sum()))
    pair, following, probability, reward = (np.repeat(column, copies) for column in possible)
    state, action = np.divmod(pair, mdp.n_actions)
    restarts = ends[following]
    following[restarts] = np.resize(starts, restarts.sum())
    probability = probability * np.where(restarts, initial[following], 1)

    graph = scipy.sparse.csr_array((probability, (state, following)), shape=(mdp.n_states,) * 2)
    kept = np.isfinite(scipy.sparse.csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True))
    index = kept.cumsum() - 1
    columns: Any = index[state] * mdp.n_actions + action, index[following], probability, reward
    options = building.Options(
        initial=initial[kept],
        reward_noise=mdp.reward_noise,
        reward_std=model.reward_std,
        reward_range=model.reward_range,
        state_names=np.array(mdp.states, object)[kept],
        action_names=mdp.action_names,
    )
    outcomes = storage.Outcomes(*(column[kept[state]] for column in columns))
    return MDP(**building.assemble(outcomes, np.asarray(model.allowed)[kept], options, mdp.is_cost))

"""Models made from other models."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxrl_tab import checks
from jaxrl_tab.mdp import building, stacking, storage
from jaxrl_tab.mdp.changing import AnyModel, ChangingModel, Switching, is_family, require_one
from jaxrl_tab.mdp.model import MDP, require_single
from jaxrl_tab.mdp.storage import Outcomes


def stack(models: Sequence[AnyModel]) -> AnyModel:
    """Make a family: one model with a leading axis on every array, for `jax.vmap` or a sweep.

    Args:
        models: Models of one kind, with the same numbers of states and actions and the same kind of reward noise.
            Staged ones need the same horizon, and switching ones the same `at`.

    Returns:
        The family. Rows are padded to one width, long rows included. Names are kept if all the models share them.

    Raises:
        ValueError: If the models differ in any of those ways, or the padded tables would be too large.

    Examples:
        >>> jt.stack([jt.envs.riverswim(), jt.envs.riverswim_srl()])
        MDP(stack=(2,), n_states=6, n_actions=2, n_outcomes=3)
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
        # The parts of all the models are padded together, and then regrouped by model.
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
    return stacking.members(cast(AnyModel, models.on_host()))


def absorbing_states(mdp: MDP) -> Bool[Array, " S"]:
    """Find the states that no allowed action can leave.

    Args:
        mdp: One model, which may be traced.

    Returns:
        For each state, whether it absorbs.

    Examples:
        >>> car = jt.envs.racing_car()
        >>> print(car.states, jt.absorbing_states(car))
        ('cool', 'warm', 'overheated') [False False  True]
    """
    own_state = np.arange(require_single(mdp).n_states)[:, None, None]
    can_leave = ((mdp.successors != own_state) & (mdp.probabilities > 0)).any(-1)
    if (long := mdp.long_rows) is not None:
        moves = (long.next_states != long.pairs[:, None] // mdp.n_actions) & (long.probabilities > 0)
        can_leave = storage.with_pairs(can_leave, long.pairs, moves.any(-1))
    return ~(can_leave & mdp.allowed).any(1)


def make_absorbing(mdp: MDP, states: Bool[Array, " S"]) -> MDP:
    """The model in which every action of the marked states stays put."""
    own_state, stays = jnp.arange(mdp.n_states, dtype=jnp.int32)[:, None, None], states[:, None, None]
    if mdp.next_states is None:
        return mdp.replace_unchecked(probabilities=jnp.where(stays, mdp.successors == own_state, mdp.probabilities))
    if (long := mdp.long_rows) is not None:
        owner = long.pairs[:, None] // mdp.n_actions
        long = long._replace(next_states=jnp.where(jnp.asarray(states)[owner], owner, long.next_states))
    return mdp.replace_unchecked(next_states=jnp.where(stays, own_state, mdp.next_states), long_rows=long)


def restart(mdp: MDP) -> MDP:
    """Make a model that ends go on for ever, so that long-run regret means something.

    A step into an absorbing state pays its reward and leads to a fresh start instead. The fresh start is drawn from
    the start distribution, without its absorbing states.

    Args:
        mdp: One concrete model.

    Returns:
        The new model. States that can no longer be reached are dropped, and the others keep their names.

    Raises:
        ValueError: If the model can start only in absorbing states.

    Examples:
        >>> jt.restart(jt.envs.racing_car()).states
        ('cool', 'warm')
    """
    model, is_absorbing = require_single(mdp).on_host(), np.asarray(absorbing_states(mdp))
    initial = np.where(is_absorbing, 0, model.initial)
    if not initial.any():
        raise ValueError("cannot restart: the model starts in an absorbing state; name another start")
    initial /= initial.sum()

    outcomes = storage.possible(model)
    outcomes = outcomes.select(~is_absorbing[outcomes.pair // mdp.n_actions])
    outcomes = _led_to_start(outcomes, is_absorbing, initial)

    is_kept = _reachable(outcomes, mdp.n_actions, initial)
    outcomes = outcomes.select(is_kept[outcomes.pair // mdp.n_actions])
    state, action = np.divmod(outcomes.pair, mdp.n_actions)
    new_index = is_kept.cumsum() - 1
    outcomes = outcomes._replace(
        pair=new_index[state] * mdp.n_actions + action, next_state=new_index[outcomes.next_state]
    )
    options = building.Options(
        initial=initial[is_kept],
        reward_noise=mdp.reward_noise,
        reward_std=model.reward_std,
        reward_range=model.reward_range,
        state_names=np.array(mdp.states, object)[is_kept],
        action_names=mdp.action_names,
    )
    return MDP(**building.assemble(outcomes, np.asarray(model.allowed)[is_kept], options, is_cost=mdp.is_cost))


def _led_to_start(outcomes: Outcomes, is_absorbing: np.ndarray, initial: np.ndarray) -> Outcomes:
    """Replace each outcome that enters an absorbing state by one for each start state."""
    start_states = np.flatnonzero(initial)
    n_copies = np.where(is_absorbing[outcomes.next_state], len(start_states), 1)
    checks.table("the restarted model", int(n_copies.sum()))
    pair, next_state, probability, reward = (np.repeat(column, n_copies) for column in outcomes)
    restarts = is_absorbing[next_state]
    next_state[restarts] = np.resize(start_states, restarts.sum())  # The start states, over and over.
    return Outcomes(pair, next_state, probability * np.where(restarts, initial[next_state], 1), reward)


def _reachable(outcomes: Outcomes, n_actions: int, initial: np.ndarray) -> np.ndarray:
    """Whether each state can be reached from a start state."""
    import scipy.sparse.csgraph

    edges = outcomes.pair // n_actions, outcomes.next_state
    graph = scipy.sparse.csr_array((outcomes.probability, edges), shape=(len(initial),) * 2)
    distances = scipy.sparse.csgraph.dijkstra(graph, indices=np.flatnonzero(initial), unweighted=True, min_only=True)
    return np.isfinite(distances)

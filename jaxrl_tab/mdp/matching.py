"""Making several models fit together as the parts of one model that changes."""

from collections.abc import Iterable, Iterator, Sequence, ValuesView

import numpy as np
from jaxtyping import Array

from jaxrl_tab import checks
from jaxrl_tab.mdp import labels, long_rows, reward_ranges, stacking
from jaxrl_tab.mdp.model import MDP


def matched(builder: str, models: Sequence[MDP] | MDP) -> MDP:
    """A stack whose members share names, start, reward range and noise. Errors name the `builder`."""
    if isinstance(models, MDP) and models.probabilities.ndim == 4 and models.long_rows is None:
        _require_same_noise(builder, models.reward_noise, models.reward_std, models.reward_range)
        stack = models
    else:
        members = _single_models(builder, models)
        stacking.require_alike(members, (*stacking.SHARED_FIELDS, "is_cost"), f"the models of {builder} must be alike")
        stds, ranges = [member.reward_std for member in members], [member.reward_range for member in members]
        _require_same_noise(builder, members[0].reward_noise, stds, ranges)
        states = _common_names(builder, "state", [member.states for member in members])
        actions = _common_names(builder, "action", [member.actions for member in members])
        stack = stacking.stacked([_in_order(member, states, actions) for member in members])

    xp = checks.namespace(stack)
    widest_range = xp.stack([stack.reward_range[:, 0].min(), stack.reward_range[:, 1].max()])
    shared = {"initial": stack.initial[0], "reward_range": widest_range}
    if stack.reward_std is not None:
        shared["reward_std"] = stack.reward_std[0]
    size = len(stack.probabilities)
    repeated = {name: xp.repeat(xp.asarray(value)[None], size, 0) for name, value in shared.items()}
    return stack.replace_unchecked(**repeated)


def require_same_actions(models: MDP) -> None:
    """Check that the members of a stack allow the same actions."""
    if checks.is_traced(models.allowed):
        return
    differs = np.asarray(models.allowed != models.allowed[:1])
    if differs.any():
        i, state, action = np.argwhere(differs)[0]
        allows, forbids = (i, 0) if models.allowed[i, state, action] else (0, i)
        raise ValueError(
            f"model {allows} allows action {models.actions[action]!r} in state {models.states[state]!r}, but model "
            f"{forbids} does not; agents are not told of a switch, so give every model the same allowed actions"
        )


def _single_models(builder: str, models: object) -> list[MDP]:
    if isinstance(models, MDP):
        if models.probabilities.ndim != 4:
            raise ValueError(f"{builder} takes a list of models, or a stack with one leading axis, not {models!r}")
        return stacking.members(models)
    if not isinstance(models, Sequence | Iterator | ValuesView | np.ndarray) or isinstance(models, str):
        raise TypeError(f"{builder} takes a list of models or a stack, not a {type(models).__name__}")
    members = list(models)
    if not members:
        raise ValueError(f"{builder} needs at least one model")
    for i, member in enumerate(members):
        if not isinstance(member, MDP):
            raise TypeError(f"model {i} of {builder} must be an MDP that never changes, not {type(member).__name__}")
        if member.probabilities.ndim != 3:
            raise ValueError(f"model {i} of {builder} is a stack; pass the stack itself, or list its members")
    return members


def _require_same_noise(
    builder: str, reward_noise: str, stds: Iterable[Array | None] | None, ranges: Iterable[Array]
) -> None:
    if reward_noise == "gaussian" and stds is not None:
        _require_close(builder, "reward_std", stds, "give them the same one")
    if reward_noise == "bernoulli":
        advice = "Bernoulli noise pays the ends of the range, so give them the same one"
        _require_close(builder, "reward_range", ranges, advice)


def _require_close(builder: str, field: str, values: Iterable[Array | None], advice: str) -> None:
    """Check that each model's value, unless it is traced, is the same to rounding."""
    known = [(i, np.asarray(value)) for i, value in enumerate(values) if not checks.is_traced(value)]
    for i, value in known[1:]:
        first, expected = known[0]
        if not np.allclose(value, expected, rtol=reward_ranges.ROUNDING, atol=0):
            found = f"model {i} of {builder} has {field} {value.tolist()}, but model {first} has {expected.tolist()}"
            raise ValueError(f"{found}; {advice}")


def _common_names(builder: str, axis: str, all_names: Sequence[tuple[str, ...]]) -> tuple[str, ...] | None:
    """The names of the first model that has any. Names that only count from "0" are no names."""
    named = [(i, names) for i, names in enumerate(all_names) if list(names) != labels.indices_as_text(len(names))]
    if not named:
        return None
    first, expected = named[0]
    for i, names in named:
        if set(names) != set(expected):
            raise ValueError(
                f"model {i} of {builder} has the {axis} {min(set(names) - set(expected))!r}, but model {first} "
                f"does not; {axis}s are matched by name, so name them alike, as with replace({axis}_names=...)"
            )
    # If the first model's indices are the others' names in another order, its order is the one to keep.
    return all_names[0] if set(all_names[0]) == set(expected) else expected


def _in_order(model: MDP, states: tuple[str, ...] | None, actions: tuple[str, ...] | None) -> MDP:
    """The model with these names in this order. One without names takes them by position."""

    def positions(own: tuple[str, ...], wanted: tuple[str, ...] | None) -> np.ndarray:
        if wanted is None or set(own) != set(wanted):
            return np.arange(len(own))
        index = {name: i for i, name in enumerate(own)}
        return np.array([index[name] for name in wanted])

    state_order, action_order = positions(model.states, states), positions(model.actions, actions)
    model = model.replace_unchecked(state_names=states, action_names=actions)
    is_in_order = (np.diff(state_order) > 0).all() and (np.diff(action_order) > 0).all()
    if is_in_order:
        return model
    model = long_rows.padded(model)
    pairs = np.ix_(state_order, action_order)
    probabilities, rewards, next_states = model.probabilities[pairs], model.rewards[pairs], None
    if model.next_states is None:
        probabilities = probabilities[..., state_order]
        rewards = rewards if rewards.shape[-1] == 1 else rewards[..., state_order]
    else:
        xp = checks.namespace(model.next_states)
        new_index = xp.asarray(np.argsort(state_order), xp.int32)
        next_states = new_index[model.next_states[pairs]]
    return model.replace_unchecked(
        next_states=next_states,
        probabilities=probabilities,
        rewards=rewards,
        allowed=model.allowed[pairs],
        initial=model.initial[state_order],
    )

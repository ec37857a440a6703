"""Several `MDP`s as one, with a leading axis on every array."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import jax
from jaxtyping import Array

from jaxrl_tab import checks
from jaxrl_tab.mdp import long_rows
from jaxrl_tab.mdp.model import MDP, require_single

Stack = TypeVar("Stack")
SHARED_FIELDS = ("n_states", "n_actions", "reward_noise")


def require_alike(models: Sequence[object], fields: Iterable[str], context: str) -> None:
    """Check that every model has the first one's value of each field. `context` starts the error."""
    for field in fields:
        for i, model in enumerate(models):
            if getattr(model, field) != getattr(models[0], field):
                values = f"{getattr(model, field)!r}, but model 0 has {getattr(models[0], field)!r}"
                raise ValueError(f"{context}: model {i} has {field} {values}")


def stacked(models: Sequence[MDP]) -> MDP:
    """One or more single models as a stack. Rows are padded to one width, long rows included."""
    for model in models:
        require_single(model)
    require_alike(models, SHARED_FIELDS, "cannot stack")
    first = models[0]
    xp = checks.namespace(models)
    long_widths = [model.long_rows.probabilities.shape[-1] for model in models if model.long_rows is not None]
    width = max([model.n_outcomes for model in models] + long_widths)
    checks.table("the stack (models x states x actions x outcomes)", len(models), *first.allowed.shape, width)
    is_cost = all(model.is_cost for model in models)
    all_dense = all(model.next_states is None for model in models)
    all_pay_per_pair = all(model.rewards.shape[-1] == 1 for model in models)
    share_state_names = all(model.state_names == first.state_names for model in models)
    share_action_names = all(model.action_names == first.action_names for model in models)

    def widen(model: MDP) -> MDP:
        def pad(table: Array, mode: str) -> Array:
            return long_rows.widened(xp.broadcast_to(table, model.probabilities.shape), width, mode, xp)

        return model.replace_unchecked(
            is_cost=is_cost,
            next_states=None if all_dense else pad(model.successors, "edge"),
            probabilities=pad(model.probabilities, "constant"),
            rewards=model.rewards if all_pay_per_pair else pad(model.rewards, "edge"),
            state_names=first.state_names if share_state_names else None,
            action_names=first.action_names if share_action_names else None,
        )

    return jax.tree.map(lambda *leaves: xp.stack(leaves), *(widen(long_rows.padded(model)) for model in models))


def members(models: Stack) -> list[Stack]:
    """The entries along the first axis of a stack of any kind of model, which may be traced."""
    leaves, structure = jax.tree.flatten(models)
    return [jax.tree.unflatten(structure, [leaf[i, ...] for leaf in leaves]) for i in range(len(leaves[0]))]

"""The model: one pytree for sparse and dense MDPs, its validation, and models that change."""

from jaxrl_tab.mdp.changing import ChangingModel, Model, Staged, Switching, is_family, require_one, staged, switching
from jaxrl_tab.mdp.model import MDP, require_single
from jaxrl_tab.mdp.storage import LongRows
from jaxrl_tab.mdp.transforms import absorbing_states, restart, stack, unstack

__all__ = [
    "MDP",
    "ChangingModel",
    "LongRows",
    "Model",
    "Staged",
    "Switching",
    "absorbing_states",
    "is_family",
    "require_one",
    "require_single",
    "restart",
    "stack",
    "staged",
    "switching",
    "unstack",
]

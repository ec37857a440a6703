"""The model: one pytree for sparse and dense MDPs, and its validation."""

from jaxrl_tab.mdp.model import MDP, require_single
from jaxrl_tab.mdp.transforms import absorbing_states, restart, stack, unstack

__all__ = ["MDP", "absorbing_states", "require_single", "restart", "stack", "unstack"]

"""The built-in models. `docs/models.md` says exactly which variant each name means."""

from collections.abc import Callable

from jaxrl_tab.envs.chains import lower_bound, riverswim, riverswim_srl, riverswim_strehl, sixarms
from jaxrl_tab.envs.grids import deepsea, four_room, navigation, two_room
from jaxrl_tab.envs.random_models import dirichlet, garnet
from jaxrl_tab.envs.textbook import communicating_car, forest, inventory, puterman, racing_car, rl_vs_bandit, two_state
from jaxrl_tab.mdp import MDP

__all__ = [
    "CATALOGUE",
    "communicating_car",
    "deepsea",
    "dirichlet",
    "forest",
    "four_room",
    "garnet",
    "inventory",
    "lower_bound",
    "navigation",
    "puterman",
    "racing_car",
    "riverswim",
    "riverswim_srl",
    "riverswim_strehl",
    "rl_vs_bandit",
    "sixarms",
    "two_room",
    "two_state",
]

CATALOGUE: dict[str, Callable[..., MDP]] = {name.replace("_", "-"): globals()[name] for name in __all__[1:]}
"""The builders under their names on the command line."""

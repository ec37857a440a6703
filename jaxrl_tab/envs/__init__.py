"""The built-in models. Each function's docstring defines its model exactly."""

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

CATALOGUE: dict[str, Callable[..., MDP]] = {
    "communicating-car": communicating_car,
    "deepsea": deepsea,
    "dirichlet": dirichlet,
    "forest": forest,
    "four-room": four_room,
    "garnet": garnet,
    "inventory": inventory,
    "lower-bound": lower_bound,
    "navigation": navigation,
    "puterman": puterman,
    "racing-car": racing_car,
    "riverswim": riverswim,
    "riverswim-srl": riverswim_srl,
    "riverswim-strehl": riverswim_strehl,
    "rl-vs-bandit": rl_vs_bandit,
    "sixarms": sixarms,
    "two-room": two_room,
    "two-state": two_state,
}
"""The function that builds each model, under the name that it has in a study and on the command line."""

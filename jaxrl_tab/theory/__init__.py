"""The objects and bounds of two lectures.

- On UCRL2: Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.
- On episodes and R-MAX-E: Alekh Agarwal, "Reinforcement Learning", lecture 10.
"""

from jaxrl_tab.theory.bounds import (
    confidence_failure_cost,
    confidence_failure_probability,
    lower_bound,
    phase_bound,
    reward_noise_bound,
    rmax_episode_bound,
    rmax_m,
    simulation_lemma_bound,
    ucrl2_regret_bound,
)
from jaxrl_tab.theory.episodic import ExploreOrExploit, escape_probability, explore_or_exploit, induced_mdp
from jaxrl_tab.theory.optimism import is_plausible, optimistic_mdp

__all__ = [
    "ExploreOrExploit",
    "confidence_failure_cost",
    "confidence_failure_probability",
    "escape_probability",
    "explore_or_exploit",
    "induced_mdp",
    "is_plausible",
    "lower_bound",
    "optimistic_mdp",
    "phase_bound",
    "reward_noise_bound",
    "rmax_episode_bound",
    "rmax_m",
    "simulation_lemma_bound",
    "ucrl2_regret_bound",
]

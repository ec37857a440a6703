"""The built-in agents, and the protocols for writing your own."""

from jaxrl_tab.agents.base import Agent, PhasedAgent, StepAgent, option, parameter
from jaxrl_tab.agents.imed import IMEDRL
from jaxrl_tab.agents.kl_ucrl import KLUCRL
from jaxrl_tab.agents.messages import Observation, Plan, Task, Transition
from jaxrl_tab.agents.optimism import optimistic_plan
from jaxrl_tab.agents.optimistic_q_learning import OptimisticQLearning, UCBQLearning
from jaxrl_tab.agents.psrl import PSRL, TSDE, EpisodicPSRL
from jaxrl_tab.agents.q_learning import QLearning
from jaxrl_tab.agents.references import Oracle, Random
from jaxrl_tab.agents.restarts import RestartedUCRL2
from jaxrl_tab.agents.rlsvi import RLSVI
from jaxrl_tab.agents.rmax import MBIEEB, RMax
from jaxrl_tab.agents.rmax_e import RMaxE
from jaxrl_tab.agents.scal import SCAL
from jaxrl_tab.agents.statistics import Statistics
from jaxrl_tab.agents.tucrl import TUCRL
from jaxrl_tab.agents.ucbvi import UCBVI
from jaxrl_tab.agents.ucrl2 import UCRL2
from jaxrl_tab.agents.ucrl2b import UCRL2B
from jaxrl_tab.agents.ucrl3 import UCRL3

CATALOGUE: dict[str, type[Agent]] = {
    "ucrl2": UCRL2,
    "ucrl2-restarts": RestartedUCRL2,
    "ucrl2b": UCRL2B,
    "klucrl": KLUCRL,
    "ucrl3": UCRL3,
    "scal": SCAL,
    "tucrl": TUCRL,
    "psrl": PSRL,
    "tsde": TSDE,
    "rmax": RMax,
    "mbie-eb": MBIEEB,
    "imedrl": IMEDRL,
    "optimistic-ql": OptimisticQLearning,
    "q-learning": QLearning,
    "rmax-e": RMaxE,
    "ucbvi": UCBVI,
    "episodic-psrl": EpisodicPSRL,
    "rlsvi": RLSVI,
    "ucb-ql": UCBQLearning,
    "random": Random,
    "oracle": Oracle,
}
"""The built-in agents' classes, by their names on the command line and in a study."""

__all__ = [
    "CATALOGUE",
    "IMEDRL",
    "KLUCRL",
    "MBIEEB",
    "PSRL",
    "RLSVI",
    "SCAL",
    "TSDE",
    "TUCRL",
    "UCBVI",
    "UCRL2",
    "UCRL2B",
    "UCRL3",
    "Agent",
    "EpisodicPSRL",
    "Observation",
    "OptimisticQLearning",
    "Oracle",
    "PhasedAgent",
    "Plan",
    "QLearning",
    "RMax",
    "RMaxE",
    "Random",
    "RestartedUCRL2",
    "Statistics",
    "StepAgent",
    "Task",
    "Transition",
    "UCBQLearning",
    "optimistic_plan",
    "option",
    "parameter",
]

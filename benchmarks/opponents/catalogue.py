"""Each agent's numba version, under its name in the package's catalogue."""

from opponents.episodic_psrl import episodic_psrl
from opponents.optimistic_q_learning import optimistic_q_learning, ucb_q_learning
from opponents.psrl import psrl
from opponents.q_learning import q_learning
from opponents.ucbvi import ucbvi
from opponents.ucrl2 import ucrl2
from opponents.ucrl3 import ucrl3

NUMBA = {
    "psrl": psrl,
    "ucrl2": ucrl2,
    "ucrl3": ucrl3,
    "ucbvi": ucbvi,
    "episodic-psrl": episodic_psrl,
    "q-learning": q_learning,
    "optimistic-ql": optimistic_q_learning,
    "ucb-ql": ucb_q_learning,
}

"""What a user must know before trusting a run's regret."""

import numpy as np
from jaxtyping import ArrayLike

from jaxrl_tab.agents.base import Agent
from jaxrl_tab.mdp import MDP, Model, absorbing_states


class JaxrlTabWarning(UserWarning):
    """Warns of a result that does not mean what it usually does, as when a planner has not converged.

    Examples:
        Make every such warning an error:

        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=jt.JaxrlTabWarning):
        ...     jt.simulate(jt.agents.Oracle(), jt.envs.racing_car(), jax.random.key(0), steps=10)
        Traceback (most recent call last):
        jaxrl_tab.simulation.concerns.JaxrlTabWarning: the model does not communicate: ...
    """


def absorbing_names(mdp: Model, communicating: ArrayLike) -> list[str]:
    """For `messages`: the first few absorbing states of a model that does not communicate."""
    if communicating or not isinstance(mdp, MDP):
        return []
    return [mdp.states[s] for s in np.flatnonzero(absorbing_states(mdp))[:6]]


def messages(failures: int, communicating: bool, absorbing: list[str], horizon: int | None) -> list[str]:
    """What a user must know before trusting the regret."""
    found = []
    if failures:
        found.append(f"the agent's planner failed to converge {failures} times; see planner_failures")
    if horizon is None and not communicating:
        found.append("the model does not communicate, so regret bounds do not apply and regret may be linear")
        if absorbing:
            found[-1] = (
                f"the model does not communicate: it ends in absorbing states ({', '.join(map(repr, absorbing[:5]))}"
                f"{', ...' if len(absorbing) > 5 else ''}), so long-run regret is meaningless. Give a horizon and "
                "episodes, or restart it: restart(mdp), or restart=true on the command line"
            )
    return found


def illegal_action(agent: Agent) -> ValueError:
    return ValueError(
        f"{type(agent).__name__} chose an action that is not allowed, or a policy that is not a distribution over "
        "the allowed actions; mask its choices with task.allowed"
    )

"""Small examples from textbooks and lectures."""

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.envs.tables import MAX_SIDE, MAX_STATES, from_tables
from jaxrl_tab.mdp import MDP

_COOL, _WARM, _HOT = range(3)


def forest(n_states: int = 3, fire: float = 0.1, wait_reward: float = 4.0, cut_reward: float = 2.0) -> MDP:
    """pymdptoolbox's forest: wait for it to grow old, at the risk of a fire, or cut it.

    The state is the forest's age, from 0. Action 0, "wait", makes it one older, up to the oldest state, unless a fire
    returns it to 0. Action 1, "cut", returns it to 0. Cutting pays nothing at age 0, and 1 at the ages in between.
    The model is `mdptoolbox.example.forest`.

    Args:
        n_states: The number of ages, at least 2.
        fire: The probability of a fire in a step.
        wait_reward: What waiting pays in the oldest state. Elsewhere it pays nothing.
        cut_reward: What cutting pays in the oldest state.

    Returns:
        The model.

    Examples:
        >>> print(np.round(np.asarray(jt.solve_discounted(jt.envs.forest(), 0.9).values), 3))
        [26.244 29.484 33.484]
    """
    n_states = checks.count("n_states", n_states, 2, MAX_STATES)
    checks.scalar("fire", fire, 0, 1)
    checks.scalar("wait_reward", wait_reward)
    checks.scalar("cut_reward", cut_reward)
    wait, cut, no_fire = 0, 1, 1
    next_states, rewards = np.zeros((n_states, 2, 2), int), np.zeros((n_states, 2, 1))
    next_states[:, wait, no_fire] = np.minimum(np.arange(n_states) + 1, n_states - 1)
    rewards[1:, cut] = 1
    rewards[-1, wait], rewards[-1, cut] = wait_reward, cut_reward
    return from_tables(
        next_states=next_states, probabilities=[fire, 1 - fire], rewards=rewards, action_names=("wait", "cut")
    )


def inventory(capacity: int = 3) -> MDP:
    """Puterman's inventory: order stock, clipped to the capacity, against a demand of 0, 1 or 2.

    The state is the stock, which starts at 0, and the action is the order, which arrives at once. The demand is 0, 1
    or 2, with probabilities 1/4, 1/2 and 1/4. What is not sold is the next stock.

        sold   = min(demand, stock + order)
        reward = 8 sold - (stock + order) - (4 + 2 order, if order > 0)

    The example is from Chapter 3 of [Puterman (1994)](https://doi.org/10.1002/9780470316887). Ours cuts an order that
    would not fit down to one that does, so that every action is allowed.

    Args:
        capacity: The largest stock, at most 2,000.

    Returns:
        The model, with capacity + 1 states and as many actions.

    Examples:
        >>> print(f"{jt.solve_average(jt.envs.inventory()).gain[0]:.4f}")
        2.2045
    """
    capacity = checks.count("capacity", capacity, 1, MAX_SIDE)
    price, cost_per_order, cost_per_unit, demand_probabilities = 8, 4, 2, [0.25, 0.5, 0.25]
    stock, order, demand = np.ogrid[: capacity + 1, : capacity + 1, : len(demand_probabilities)]
    order = np.minimum(order, capacity - stock)
    held = stock + order
    sold = np.minimum(demand, held)
    rewards = price * sold - held - np.where(order > 0, cost_per_order + cost_per_unit * order, 0)
    return from_tables(next_states=held - sold, probabilities=demand_probabilities, rewards=rewards)


def puterman() -> MDP:
    """Puterman's two states, of which the second absorbs and costs 1 at every step.

    In state 0, the start, action 0 pays 5 and leads to either state with probability 1/2. Action 1 pays 10 and leads
    to state 1. The example is from Chapter 3 of [Puterman (1994)](https://doi.org/10.1002/9780470316887).

    Returns:
        The model.

    Examples:
        >>> print(np.round(np.asarray(jt.solve_discounted(jt.envs.puterman(), 0.95).values), 2))
        [ -8.57 -20.  ]
    """
    rows = [
        # state, action, next state, probability, reward
        (0, 0, 0, 0.5, 5),
        (0, 0, 1, 0.5, 5),
        (0, 1, 1, 1, 10),
        (1, 0, 1, 1, -1),
        (1, 1, 1, 1, -1),
    ]
    return MDP.from_transitions(rows)


def racing_car() -> MDP:
    """A car that overheats for good if driven fast when warm, so the model does not communicate.

    The car starts cool. Where two next states are listed, each has probability 1/2.

                     slow                    fast
        cool         cool, pays 1            cool or warm, pays 2
        warm         cool or warm, pays 1    overheated, pays -10
        overheated   stays, pays 0           stays, pays 0

    The example is from the Berkeley course on artificial intelligence, CS 188.

    Returns:
        The model.

    Examples:
        >>> print(np.round(np.asarray(jt.solve_average(jt.envs.racing_car()).gain), 2))
        [1.5 1.5 0. ]
    """
    next_states = [
        [(_COOL, _COOL), (_COOL, _WARM)],
        [(_COOL, _WARM), (_HOT, _HOT)],
        [(_HOT, _HOT), (_HOT, _HOT)],
    ]
    return _car(next_states, rewards=[[1, 2], [1, -10], [0, 0]], hot_name="overheated")


def communicating_car() -> MDP:
    """A car that can always cool down again, with diameter 4.

    The car starts cool. Where two next states are listed, each has probability 1/2.

                    slow                         fast
        cool        cool, pays 1                 cool or warm, pays 2
        warm        cool or warm, pays 1         warm or very warm, pays 2
        very warm   warm or very warm, pays 1    stays, pays -10

    The states and the diameter are from
    Pratik Gajane's lecture "Reinforcement Learning in Markov Decision Processes" (2022). The other numbers are ours.

    Returns:
        The model.

    Examples:
        >>> print(np.round(np.asarray(jt.solve_average(jt.envs.communicating_car()).gain), 2))
        [1.5 1.5 1.5]
    """
    next_states = [
        [(_COOL, _COOL), (_COOL, _WARM)],
        [(_COOL, _WARM), (_WARM, _HOT)],
        [(_WARM, _HOT), (_HOT, _HOT)],
    ]
    return _car(next_states, rewards=[[1, 2], [1, 2], [1, -10]], hot_name="very warm")


def two_state() -> MDP:
    """The UCRL2 lecture's two states, with Bernoulli rewards of mean 1 and 0.5.

    State 0, the start, pays 1 on average, and state 1 pays 0.5. From either state, action i leads to state i with
    probability 0.9, and otherwise to the other one.

    The two means are from Pratik Gajane's lecture "Reinforcement Learning in Markov Decision Processes" (2022).
    The probabilities are ours.

    Returns:
        The model.

    Examples:
        >>> print(f"{jt.solve_average(jt.envs.two_state()).gain[0]:.2f}")
        0.95
    """
    from_either_state = [[0.9, 0.1], [0.1, 0.9]]
    return MDP.from_arrays([from_either_state] * 2, [1, 0.5], reward_noise="bernoulli")


def rl_vs_bandit() -> MDP:
    """One choice between two absorbing states, in which a contextual bandit sees no regret either way.

    From "start", action 0 leads to "good" and action 1 to "bad". Both absorb. Every step in "good" pays 1, and nothing
    else pays. So within each state all actions pay alike, though the first choice decides the whole episode.

    The design is from Alekh Agarwal's "Reinforcement Learning", lecture 10.

    Returns:
        The model.

    Examples:
        >>> jt.envs.rl_vs_bandit().mean_rewards.tolist()
        [[0.0, 0.0], [1.0, 1.0], [0.0, 0.0]]
    """
    good, bad = 1, 2
    next_states, rewards = np.array([[good, bad], [good, good], [bad, bad]]), np.array([0, 1, 0])
    return from_tables(
        next_states=next_states[..., None],
        probabilities=1.0,
        rewards=rewards[:, None, None],
        state_names=("start", "good", "bad"),
    )


def _car(next_states: ArrayLike, *, rewards: ArrayLike, hot_name: str) -> MDP:
    """A car with two equally likely next states, and one reward, for each state and action."""
    return from_tables(
        next_states=next_states,
        probabilities=0.5,
        rewards=np.array(rewards)[..., None],
        state_names=("cool", "warm", hot_name),
        action_names=("slow", "fast"),
    )

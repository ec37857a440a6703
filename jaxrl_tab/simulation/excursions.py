"""What to expect of a chain's *excursions*, its round trips from one state, the *anchor*.

This sizes leaps. It decides what they cost and never what they give, so estimates are good enough.

An excursion that reaches a state visits it in a *burst*, a geometric number of times. Over many excursions the number
of bursts is about Poisson. So the square root of a state's visits, in units of its mean burst, is close to normal with
variance 1/2, and strays by more than z with a probability of about exp(-z^2). Every *margin* here is such a z.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.primitives import arrays, matrices
from jaxrl_tab.primitives.backends import Backend
from jaxrl_tab.simulation.chain import Chain, Walk

MAX_STATES = 4096  # Past this, the dense matrix of expected visits is too large.
_MAX_OUTCOMES = 2**24
_GIVING_UP = 1e-12  # The probability at each step; it keeps visits finite where the walk never comes back.
_LONGEST_BURST = 1e7  # Bursts are walked step by step, so longer ones would hold up Ctrl-C.
_PRODUCTS_IN_A_STEP = 40  # The multiplications in a matrix that take a CPU as long as one plain step.
_MOVE_COST = 2  # The plain steps that take as long as one single step of a leap.
_BURSTS_WALKED = 25  # About 4 z^2: the bursts of each state that a leap's layers leave to single steps.
_MISHAP_ALLOWANCE = 8  # The expected cost of taking back, in leaps, before `Costs.caution` cuts it further.
_NEVER = 50  # exp(-50) is as good as 0, and can still be divided by.


class Costs(NamedTuple):
    """What the work costs, as measured. The first four are in the plain steps that take as long."""

    survey: float
    leap: float
    layer: float
    """One of a leap's multinomial draws for all states."""
    undo: float
    """Taking one step back."""
    caution: float
    """The least z^2. A batch on an accelerator waits for any member's bad luck, so there it is larger."""
    episodes: float
    """Not in steps: the episodes that, played side by side, take as long as a leap over any number of them."""

    @classmethod
    def of(cls, n_states: int, n_outcomes: int, backend: Backend) -> "Costs":
        """For a chain with up to this many outcomes in each state."""
        if not backend.is_cpu:  # Counted in kernels, which cost an accelerator more than their arithmetic does.
            return cls(
                survey=4000 + 100 * n_states, leap=12_000, layer=50 * n_states, undo=3000, caution=8, episodes=10_000
            )
        # A layer draws a binomial for each outcome and multiplies by an (S, S) matrix, which a survey inverts.
        layer = 60 + n_states * (4 * n_outcomes + n_states / _PRODUCTS_IN_A_STEP)
        survey = 100 + n_states**3 / _PRODUCTS_IN_A_STEP
        leap = 100 + 2 * layer + _BURSTS_WALKED * n_states
        return cls(survey, leap=leap, layer=layer, undo=5, caution=1.5, episodes=2 * layer)


def can_leap(n_states: int, n_outcomes: int) -> bool:
    """Whether a chain is small enough for leaps."""
    return n_states <= MAX_STATES and n_states * n_outcomes <= _MAX_OUTCOMES


class Proposal(NamedTuple):
    """A leap that could be made."""

    caps: Int[Array, " S"]
    """The most departures from each state. They fit the budgets and the steps left."""
    pays: Bool[Array, ""]


class Excursions(NamedTuple):
    """A survey of a chain from its anchor."""

    anchor: Int[Array, ""]
    visits: Float[Array, "S S"]
    """From each state, the expected visits to each state before the walk next arrives at the anchor."""

    @classmethod
    def survey(cls, chain: Chain, anchor: Array) -> "Excursions":
        states = jnp.arange(chain.n_states, dtype=jnp.int32)
        moves = matrices.from_rows(chain.probabilities, chain.next_states)
        is_diagonal = states[:, None] == states
        # Not 1 - P[s, s], in which a small probability of leaving would round away.
        elsewhere = jnp.where(chain.next_states == states[:, None], 0, chain.probabilities).T
        leaving = _GIVING_UP + matrices.combine_rows(jnp.ones(len(elsewhere)), elsewhere)
        equations = jnp.where(states == anchor, is_diagonal, jnp.where(is_diagonal, leaving, -moves))
        return cls(anchor, jnp.maximum(matrices.dominant_inverse(equations), 0))

    @property
    def rates(self) -> Float[Array, " S"]:
        """The visits to each state in one excursion."""
        return arrays.take(self.visits, self.anchor)

    @property
    def bursts(self) -> Float[Array, " S"]:
        """The visits to each state in an excursion that reaches it."""
        states = jnp.arange(len(self.visits), dtype=jnp.int32)
        return jnp.maximum(arrays.take(self.visits, states, states), 1)

    def propose(self, chain: Chain, walk: Walk, steps_ahead: Array, costs: Costs, speed: float) -> Proposal:
        """The longest leap that is likely to end at the anchor's cap, and not at another.

        The anchor's cap is a number of excursions. Each other state gets the visits that so many are expected to make
        there, and a margin. If another cap ended the leap, many tokens would be stranded, and be taken back singly.

        Args:
            chain: The chain that was surveyed.
            walk: Where the leap would start.
            steps_ahead: A guess at how long the walk has still to go.
            costs: What the work costs.
            speed: How many steps the walk would take without leaps, in the time of one plain step.
        """
        is_anchor, left = jnp.arange(chain.n_states) == self.anchor, arrays.floats(walk.steps_left)
        rates, bursts, from_here = self.rates, self.bursts, arrays.take(self.visits, walk.state)
        is_near = is_anchor | ((bursts <= _longest_burst(chain, steps_ahead, left, costs)) & (rates + from_here > 0))
        duration = arrays.fold(jnp.add, jnp.where(is_near, rates, 0))  # Of one excursion.

        budget = jnp.where(is_near[:, None], walk.budget.reshape(chain.n_states, -1), 0)
        within_budgets = self._excursions_within(budget, chain.slot_probabilities, duration, left, costs)

        # For n excursions a state's cap is (sqrt(n rate) + margin)^2, and the caps must add up to the steps left:
        #     duration n + 2 linear sqrt(n) + constant = left.
        at_stake = jnp.minimum(jnp.sqrt(2 * left * duration * bursts / rates), left)  # One deviation, in steps.
        margins = jnp.where(is_near & ~is_anchor, self._margin(at_stake, costs) * jnp.sqrt(bursts), 0)
        sqrt_rates = jnp.where(is_near, jnp.sqrt(rates), 0)
        linear, constant = (arrays.fold(jnp.add, margins * factor) for factor in (sqrt_rates, margins))
        spare = jnp.maximum(left * (1 - 1e-9) - constant, 0)  # A little less, so that rounding cannot overshoot.
        sqrt_n = spare / (linear + jnp.sqrt(linear**2 + duration * spare) + 1e-300)  # In this form nothing cancels.

        caps = jnp.where(is_anchor, jnp.minimum(within_budgets, sqrt_n**2), (sqrt_n * sqrt_rates + margins) ** 2)
        affordable = arrays.fold(jnp.add, jnp.where(chain.slot_probabilities > 0, arrays.floats(budget), 0), -1)
        caps = jnp.minimum(caps, affordable).astype(jnp.int64)

        n_excursions = arrays.take(caps, self.anchor)
        walked = jnp.where(is_near & ~is_anchor, jnp.minimum(n_excursions * rates, _BURSTS_WALKED * bursts), 0)
        cost = costs.leap + _MOVE_COST * arrays.fold(jnp.add, walked)
        # Visits over the mean burst is the probability of any visit. The way to the anchor should meet no cap of 0.
        reaches_anchor = (jnp.where(caps > 0, 0, from_here / bursts) < 0.5).all()
        pays = reaches_anchor & (n_excursions * duration > speed * cost) & walk.is_running
        return Proposal(caps, pays & (arrays.total(caps) <= walk.steps_left))

    def sure_departures(self, tokens: Int[Array, " S"], costs: Costs) -> Int[Array, " S"]:
        """How often each state is all but sure to be left before these tokens have all reached the anchor."""
        expected, bursts = jnp.maximum(matrices.combine_rows(arrays.floats(tokens), self.visits), 0), self.bursts
        # Each departure too many is a token too many, which must go home and be taken back.
        way_home = 1 / jnp.maximum(self.rates / bursts, 1 / len(bursts)) + bursts
        margin = self._margin(jnp.sqrt(expected * bursts) * way_home, costs)
        # A margin below what is expected, on the scale of square roots.
        sure = jnp.maximum(jnp.sqrt(expected) - margin * jnp.sqrt(bursts), 0) ** 2
        return jnp.where(jnp.arange(len(tokens)) == self.anchor, tokens, jnp.minimum(sure, 2.0**62).astype(jnp.int64))

    def _excursions_within(self, budget: Array, shares: Array, duration: Array, left: Array, costs: Costs) -> Array:
        """How many excursions, each of `duration` steps, can be risked without spending any slot's budget."""
        bursts = 1 + (self.bursts[:, None] - 1) * shares
        # Per slot: the bursts that one excursion starts, and how many of them its budget can pay for.
        hit_rate, affordable = self.rates[:, None] * shares / bursts, budget / bursts
        margin = self._margin(jnp.minimum(jnp.sqrt(2 * affordable + 2) * duration / hit_rate, left), costs)
        # The most n for which sqrt(n hit_rate) + margin <= sqrt(affordable).
        by_margin = jnp.maximum(jnp.sqrt(affordable) - margin, 0) ** 2 / hit_rate
        # One burst can spend a small budget. Then most of the leap is taken back, so its length is the one at which
        # that costs as much on average as the leap itself.
        ruin = hit_rate * jnp.exp(-jnp.minimum(affordable, _NEVER))
        by_risk = jnp.minimum(
            jnp.sqrt(2 * costs.leap / costs.undo / (ruin * duration)), 1 / (hit_rate * (1 + affordable))
        )
        # Each excursion leaves the anchor just once, so a slot that is its only one needs no margin.
        is_exact = (jnp.arange(len(budget))[:, None] == self.anchor) & (shares == 1)
        safe = jnp.where(hit_rate > 0, jnp.where(is_exact, budget, jnp.maximum(by_margin, by_risk)), jnp.inf)
        return arrays.fold(jnp.minimum, safe, -1).min()

    def _margin(self, steps_at_stake: Array, costs: Costs) -> Array:
        """The z that makes mishaps cheap, if each takes back so many steps.

        Each of the S states has one with a probability of exp(-z^2), so z^2 is the logarithm of what all would cost.
        """
        return jnp.sqrt(
            costs.caution + jnp.log1p(len(self.visits) * steps_at_stake * (costs.undo / _MISHAP_ALLOWANCE / costs.leap))
        )


def _longest_burst(chain: Chain, steps_ahead: Array, steps_left: Array, costs: Costs) -> Float[Array, ""]:
    """The longest mean burst of a state that a leap may enter.

    A state with longer ones lies in another part of the chain, where the walk stays for long once it gets there. It
    gets a cap of 0, so the leap stops on arrival, and a later one takes an anchor in that part. The power 2/3 is where
    such stops cost as much as walking the bursts would.
    """
    longest = jnp.minimum((steps_ahead * costs.leap**0.5 / _BURSTS_WALKED) ** (2 / 3), _LONGEST_BURST)
    return jnp.minimum(longest, steps_left / (2 * _BURSTS_WALKED * chain.n_states))  # The margins must fit too.

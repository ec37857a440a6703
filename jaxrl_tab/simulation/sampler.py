"""A model as tables from which one random word draws one step.

Every outcome, with each of its payouts, has a *place* in a flat table. A run's counts, and the rewards that they are
multiplied by, are laid out by place: first W places for each pair, and then those of any long rows.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrl_tab import checks
from jaxrl_tab.agents.observations import Observations, Outcomes
from jaxrl_tab.mdp import MDP, ChangingModel, Model, Staged, Switching, storage
from jaxrl_tab.primitives import arrays, precision
from jaxrl_tab.simulation import rewards, sampling
from jaxrl_tab.simulation.sampling import AliasTable


class Step(NamedTuple):
    """Where a step led, and which outcome that was."""

    next_state: Int[Array, " *N"]
    place: Int[Array, " *N"]


class LongRowTables(NamedTuple):
    """The tables of the pairs that have long rows."""

    moves: AliasTable
    pairs: Int[Array, " D"]
    next_states: Int[Array, "D W"]
    row_of_pair: Int[Array, " S*A"]
    """-1 for the other pairs."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sampler:
    """A model ready to be sampled. The tables of a staged one have a first axis of H."""

    moves: AliasTable
    """One row for each pair, and for each stage."""
    starts: AliasTable
    """One row, whose outcomes are the states."""
    initial: Float[Array, " S"]
    probabilities: Float[Array, "*H S A payouts K"]
    next_states: Int[Array, "*H S A K"] | None
    rewards: Float[Array, "*H places"]
    """In the user's units."""
    unit_rewards: Float[Array, "*H places"]
    """Mapped to [0, 1]."""
    unit_std: Float[Array, ""] | None
    """Of Gaussian noise on those."""
    reward_width: Float[Array, ""]
    """Of the reward range: what a unit reward of 1 is worth to the user."""
    long: LongRowTables | None
    is_staged: bool = dataclasses.field(metadata={"static": True})

    @property
    def n_actions(self) -> int:
        return self.probabilities.shape[-3]

    @property
    def n_outcomes(self) -> int:
        """Of each pair, payouts included."""
        return math.prod(self.probabilities.shape[-2:])

    @property
    def n_places(self) -> int:
        return self.rewards.shape[-1]

    def start(self, word: Array) -> Array:
        """A state from the start distribution."""
        return self.starts.split(self.starts.draw(jnp.uint32(0), word))[1]

    def step(self, stage: ArrayLike, pair: Array, word: Array) -> Step:
        """Play a pair, state * A + action. The stage counts only if the model is staged."""
        row = stage * self._n_pairs + pair if self.is_staged else pair
        next_state, outcome = self.moves.draw_from(row, word)
        step = Step(next_state, pair * self.moves.width + outcome)
        if self.long is None:
            return step
        row = arrays.take(self.long.row_of_pair, pair)
        next_state, outcome = self.long.moves.draw_from(jnp.maximum(row, 0), word)
        place = self._n_pairs * self.moves.width + row * self.long.moves.width + outcome
        return Step(jnp.where(row < 0, step.next_state, next_state), jnp.where(row < 0, step.place, place))

    def at(self, table: Float[Array, "*H places"], stage: ArrayLike, place: Array) -> Array:
        """An entry of `rewards` or of `unit_rewards`."""
        return arrays.take(table, stage, place) if self.is_staged else arrays.take(table, place)

    def padded_outcomes(self, stage: ArrayLike = 0) -> tuple[Array, Array]:
        """The probability and the next state of each pair's W places, both (S, A, W)."""
        tables = self.probabilities, self.next_states
        return _padded(*(jax.tree.map(lambda table: arrays.take(table, stage), tables) if self.is_staged else tables))

    def observations(self, counts: Int[Array, "... places"], dtype: Any = float) -> Observations:
        """Counts by place as the outcomes of each pair, with unit rewards. Nothing is hidden yet."""
        lead, shape = counts.shape[:-1], self.probabilities.shape[-4:]
        tables = counts, jnp.broadcast_to(self.unit_rewards.astype(dtype), counts.shape)

        def outcomes(places: slice, shape: tuple[int, ...], next_states: Array | None) -> Outcomes:
            *rows, n_payouts, n_outcomes = shape
            if next_states is not None:
                next_states = jnp.broadcast_to(next_states, (*lead, *rows, n_outcomes))
            by_row = (table[..., places].reshape(*lead, *rows, -1) for table in tables)
            counts, paid = (table[..., : n_payouts * n_outcomes].reshape(*lead, *shape) for table in by_row)
            return Outcomes(counts, paid, next_states)

        first_long = self._n_pairs * self.moves.width
        seen = Observations(outcomes(slice(first_long), shape, self.next_states))
        if self.long is None:
            return seen
        n_rows, n_outcomes = self.long.next_states.shape
        long = outcomes(slice(first_long, None), (n_rows, shape[-2], n_outcomes), self.long.next_states)
        return seen._replace(long_outcomes=long, long_pairs=self.long.pairs)

    def visits(self, counts: Int[Array, "... places"]) -> Int[Array, "... S A"]:
        """How often each pair has been played. Here the counts of a staged model need not have its axis."""
        return dataclasses.replace(self, unit_rewards=jnp.zeros(1), next_states=None).observations(counts).total()

    @property
    def _n_pairs(self) -> int:
        return math.prod(self.probabilities.shape[-4:-2])


def tables_of(model: Model) -> MDP:
    """The arrays of any model: the model itself, or the stack of those that it changes between."""
    return model.models if isinstance(model, ChangingModel) else model


def n_outcomes(model: Model) -> int:
    """The outcomes of each pair, payouts included. W is the next power of two."""
    return tables_of(model).n_outcomes * rewards.n_payouts(model)


def in_float64(model: Model) -> Model:
    """A traced model with float64 leaves, whose rows sum to one in that precision. Needs x64."""

    def rescaled(rows: Array) -> Array:
        return rows / rows.sum(-1, keepdims=True).clip(min=jnp.finfo(rows.dtype).tiny)

    mdp = precision.with_float64(tables_of(model))
    long = mdp.long_rows and mdp.long_rows._replace(probabilities=rescaled(mdp.long_rows.probabilities))
    mdp = mdp.replace_unchecked(
        probabilities=rescaled(mdp.probabilities), initial=rescaled(mdp.initial), long_rows=long
    )
    return dataclasses.replace(model, models=mdp) if isinstance(model, ChangingModel) else mdp


def build(model: Model) -> Sampler:
    """A model's tables. Those of a switching model have a first axis, with one sampler for each stretch.

    The model has float64 leaves. The tables of a concrete one are NumPy arrays, and a traced one needs x64.
    """
    mdp, xp = tables_of(model), checks.namespace(model)
    checks.table("the sampling tables", mdp.allowed.size, sampling.power_of_two(n_outcomes(model)))
    if isinstance(model, Switching):
        if checks.is_traced(model):
            return jax.vmap(build)(mdp)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *map(build, model))
    probabilities, amounts = rewards.payouts(model, mdp.probabilities, mdp.rewards)
    paid, long = _by_place(amounts).reshape(*mdp.allowed.shape[:-2], -1), None
    if mdp.long_rows is not None:
        rows = mdp.long_rows
        long_probabilities, long_amounts = rewards.payouts(model, rows.probabilities, mdp.long_rewards)
        row_of_pair = (
            storage.with_pairs(xp.zeros(mdp.allowed.shape, int), rows.pairs, 1 + xp.arange(len(rows.pairs))) - 1
        )
        moves = sampling.alias_table(*_padded(long_probabilities, rows.next_states))
        long = LongRowTables(moves, rows.pairs, rows.next_states, row_of_pair.ravel().astype(np.int32))
        paid = xp.concatenate([paid, _by_place(long_amounts).ravel()])
    initial = sampling.pad(model.initial)
    return Sampler(
        moves=sampling.alias_table(*_padded(probabilities, mdp.next_states)),
        starts=sampling.alias_table(initial, xp.zeros(len(initial), np.int32)),
        initial=model.initial,
        probabilities=probabilities,
        next_states=mdp.next_states,
        rewards=paid,
        unit_rewards=rewards.in_unit_range(model, paid),
        unit_std=rewards.unit_std(model),
        reward_width=model.reward_range[1] - model.reward_range[0],
        long=long,
        is_staged=isinstance(model, Staged),
    )


def _by_place(table: Float[Array, "*rows payouts K"]) -> Float[Array, "*rows W"]:
    return sampling.pad(table.reshape(*table.shape[:-2], -1))


def _padded(probabilities: Array, next_states: Array | None) -> tuple[Array, Array]:
    xp = checks.namespace(probabilities, next_states)
    states = xp.arange(probabilities.shape[-1], dtype=np.int32) if next_states is None else next_states[..., None, :]
    return _by_place(probabilities), _by_place(xp.broadcast_to(states, probabilities.shape))

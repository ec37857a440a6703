"""A *leap*: the exact counts of a long walk, without taking most of its steps.

Give each state a stack of independent outcomes, like a shuffled deck. The walk takes the top outcome from the stack of
the state that it is in, so it is a function of the stacks. Give each state a *cap* too, and stop the walk when it needs
more outcomes than that. A leap deals outcomes in bulk, even ahead of the walk, and then corrects what it has dealt:

1. **Draw layers.** A *layer* is the next so many outcomes of every stack. Only their counts are drawn, which takes
   one multinomial draw for each state, however many they are. A state's *balance* is its arrivals less its
   departures, with one arrival for the start. A positive balance is so many *tokens*, each of which has still to
   leave. A negative one is a *debt*: outcomes used before anything arrived to need them. From the balances, predict
   what each state is all but sure to need, and draw again. Each layer is about the square root of the last.
2. **Move the tokens** by *single steps*, of one outcome each, until each has paid a debt or stands at a state whose cap
   is used up. The balances always add up to 1. Nearly always all debts get paid, and the one token left is where the
   walk stands.
3. **Take back** whatever the walk never did, if the predictions were too bold: the departures of states that are
   still in debt, and cycles that the walk never entered. `taking_back.py` does that.

For example, let the walk start in a, with a cap of 1,000. From a it goes to a or b, and from b to b or a, evenly.
The first layer draws a's 1,000 departures, of which 510 go to b, and 900 of b's, of which 440 go to a. Now b has had
510 + 460 arrivals, so it holds 70 tokens, and a has had 1 + 490 + 440, so it owes 69. The tokens walk home in about
140 single steps. 69 of them pay the debt, and the last stands at a's cap. About 2,040 steps have been counted.

Had the layer been too bold, with 1,200 departures of b, then b would still be in debt once all tokens had stopped.
Its last departures would be taken back until it was not. If the last one left then led from b to b, the balances would
be right, but a walk that ends in a cannot have left b that way for the last time. That is a cycle, and goes back too.

**Why it is exact.** Say that some outcomes have been dealt from the top of each stack, within the caps, and that

- every balance is 0, but for one token at a state z whose cap is used up, and
- from every other state that has departures, following the last ones leads to z.

Then they are just the outcomes that the walk uses. By the first condition the walk can run out of dealt outcomes only
at z. When it does, what it has left over is balanced, so it would hold a cycle of last departures, which the second
condition rules out. Steps 2 and 3 bring both conditions about, whatever step 1 has dealt. A layer's size depends only
on earlier layers, and only its counts are looked at, so the order within it stays uniformly random until it is needed.

So predictions decide only the cost. The law is that of the plain walk for any caps and any layers, on any chain.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxrl_tab.primitives import arrays, compiling, counts, random
from jaxrl_tab.simulation.chain import Chain, Walk
from jaxrl_tab.simulation.sampling import AliasTable

_LAYERS = 6  # That many square roots bring the longest run down to a few steps.
_TOKENS_AT_ONCE = 32  # From each state, in one round on an accelerator.


class Leap(NamedTuple):
    """A leap in progress."""

    stream: random.Stream
    caps_left: Int[Array, " S"]
    """The departures that each state's cap still allows."""
    balance: Int[Array, " S"]
    """Arrivals less departures: tokens if positive, and debt if negative."""
    layers: Int[Array, "layers S J"]
    """The counts of the outcomes used. Single steps make up the last layer."""
    used: Int[Array, "S J"]
    """The sum of the layers."""
    last: Int[Array, " S"]
    """The outcome of each state's last single step, or -1 if it has made none."""
    refused: Int[Array, ""]
    """The outcome that a spent budget refused at the end, or -1."""

    @property
    def has_tokens_to_move(self) -> Bool[Array, ""]:
        return (jnp.minimum(self.balance, self.caps_left) > 0).any()


def blank(chain: Chain, walk: Walk, caps: Int[Array, " S"]) -> Leap:
    """A leap from where a walk stands, before any draw."""
    layers = jnp.zeros((_LAYERS + 1, *chain.probabilities.shape), jnp.int64)
    return Leap(
        stream=walk.stream,
        caps_left=caps,
        balance=(jnp.arange(chain.n_states) == walk.state).astype(jnp.int64),
        layers=layers,
        used=layers[0],
        last=jnp.full(chain.n_states, -1, jnp.int32),
        refused=jnp.int32(-1),
    )


class _Drawing(NamedTuple):
    leap: Leap
    n_layers: Int[Array, ""]
    may_go_on: Bool[Array, ""]


def draw_layers(
    chain: Chain, weights: counts.Weights, start: Leap, next_layer: Callable[[Array, Array], Array]
) -> Leap:
    """Draw layers until `next_layer(balance, caps_left)`, which gives each state's departures, is all zero."""

    def draw(now: _Drawing) -> _Drawing:
        leap = now.leap
        departures = compiling.as_one_kernel(lambda: next_layer(leap.balance, leap.caps_left))
        layer, stream = counts.draw(counts.binomial, leap.stream, departures, weights)
        leap = leap._replace(
            stream=stream,
            caps_left=leap.caps_left - departures,
            balance=leap.balance + chain.arrivals(layer) - departures,
            layers=arrays.put(leap.layers, (now.n_layers,), layer),
            used=leap.used + layer,
        )
        return _Drawing(leap, now.n_layers + 1, may_go_on=departures.any())

    def proceed(now: _Drawing) -> Array:
        return (now.n_layers < _LAYERS) & compiling.in_any_member(now.may_go_on)

    return lax.while_loop(proceed, draw, _Drawing(start, jnp.int32(0), may_go_on=start.caps_left.any())).leap


class _Moving(NamedTuple):
    source: Int[Array, ""]
    """The state whose tokens are being sent off."""
    state: Int[Array, ""]
    """Where the token that is being followed stands."""
    stream: random.Stream
    caps_left: Array
    balance: Array
    steps: Int[Array, " S*J"]
    """The counts of the single steps so far."""
    last: Array


def move_in_turn(table: AliasTable, leap: Leap) -> Leap:
    """On a CPU: follow each token as far as it can go, state by state, in a scalar loop."""
    n_states = len(leap.caps_left)

    def step(now: _Moving) -> _Moving:
        state, word = now.state, now.stream.words()
        can_move = jnp.minimum(arrays.take(now.balance, state), arrays.take(now.caps_left, state)) > 0
        can_move, entry = compiling.materialized((can_move, table.draw(jnp.uint32(state) * table.width, word)))
        next_state, outcome = table.split(entry)
        # A token that has stopped sends us back to its source. Once that has none left to send, the next state does.
        source = now.source + (~can_move & (state == now.source))
        return _Moving(
            source=source,
            state=jnp.where(can_move, next_state, source),
            stream=now.stream.after(1),
            caps_left=arrays.add_at(now.caps_left, state, -arrays.ints(can_move)),
            balance=arrays.add_at(arrays.add_at(now.balance, state, -arrays.ints(can_move)), next_state, can_move),
            steps=arrays.add_at(now.steps, state * table.width + outcome, can_move),
            last=arrays.put(now.last, (state,), jnp.where(can_move, outcome, arrays.take(now.last, state))),
        )

    zero = jnp.int32(0)
    start = _Moving(zero, zero, leap.stream, leap.caps_left, leap.balance, jnp.zeros_like(leap.used).ravel(), leap.last)
    end = compiling.while_loop(lambda now: now.source < n_states, step, start)
    return _with_steps(
        leap._replace(stream=end.stream, caps_left=end.caps_left, balance=end.balance, last=end.last), end.steps
    )


class _Round(NamedTuple):
    leap: Leap
    number: Int[Array, ""]
    steps: Int[Array, " S*J"]


def move_at_once(table: AliasTable, leap: Leap, is_wanted: Array | bool, rounds: int) -> Leap:
    """On an accelerator: move tokens from all states together, one step a round, for at most so many rounds."""
    states, rank = jnp.arange(len(leap.balance), dtype=jnp.int32), jnp.arange(_TOKENS_AT_ONCE, dtype=jnp.int32)[:, None]

    def move(before: _Round) -> _Round:
        now = before.leap
        leaving = jnp.clip(jnp.minimum(now.balance, now.caps_left), 0, _TOKENS_AT_ONCE * is_wanted)
        words = now.stream.words(rank * len(states) + states)
        next_states, outcomes = table.split(table.draw(jnp.uint32(states) * table.width, words))
        now = now._replace(
            stream=now.stream.after(words.size * leaving.any()),
            caps_left=now.caps_left - leaving,
            balance=arrays.scatter_add(now.balance - leaving, next_states, rank < leaving),
            last=jnp.where(leaving > 0, outcomes[0], now.last),  # Any one of them may be called the last.
        )
        steps = arrays.scatter_add(before.steps, states * table.width + outcomes, rank < leaving)
        return _Round(now, before.number + 1, steps)

    def proceed(before: _Round) -> Array:
        return (before.number < rounds) & compiling.in_any_member(before.leap.has_tokens_to_move & is_wanted)

    end = lax.while_loop(proceed, move, _Round(leap, jnp.int32(0), jnp.zeros_like(leap.used).ravel()))
    return _with_steps(end.leap, end.steps)


def land(chain: Chain, walk: Walk, leap: Leap) -> Walk:
    """The walk at the end of a finished leap."""
    end = arrays.first(leap.balance > 0)
    return Walk(
        state=end,
        steps_left=walk.steps_left - arrays.total(leap.used),
        budget=walk.budget - chain.by_slot(leap.used).ravel(),
        counts=walk.counts + leap.used.ravel(),
        refused=jnp.where(leap.refused < 0, -1, end * leap.used.shape[1] + leap.refused),
        stream=leap.stream,
    )


def _with_steps(leap: Leap, steps: Int[Array, " S*J"]) -> Leap:
    """Add the counts of single steps."""
    steps = steps.reshape(leap.used.shape)
    return leap._replace(layers=arrays.put(leap.layers, (_LAYERS,), leap.layers[-1] + steps), used=leap.used + steps)

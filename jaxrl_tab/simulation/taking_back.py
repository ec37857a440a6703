"""The last part of a leap: taking back the departures that it drew, but that the walk never made.

Only a state's last departure can be taken back. The order within a layer is uniform, so unless it is known, it is a
draw without replacement from the state's last layer that is not empty.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.primitives.random import Stream
from jaxrl_tab.simulation.chain import Chain, Walk
from jaxrl_tab.simulation.leap import Leap


class _Dealt(NamedTuple):
    """The departures dealt and not taken back. The tables are flat, or XLA would copy them at every step."""

    layers: Int[Array, " S*layers*J"]
    sizes: Int[Array, " S*layers"]
    """The departures in each layer."""
    last: Int[Array, " S"]
    """The outcome of each state's last departure, or -1 if that is hidden in a layer."""
    taken: Int[Array, " S"]
    """The outcome most recently taken back from each state."""
    stream: Stream

    @property
    def used(self) -> Int[Array, "S J"]:
        return arrays.total(self.layers.reshape(len(self.last), self.depth, -1), 1)

    @property
    def depth(self) -> int:
        return len(self.sizes) // len(self.last)

    def sizes_of(self, state: Array) -> Int[Array, " layers"]:
        return arrays.take(self.sizes.reshape(-1, self.depth), state)


def is_needed(chain: Chain, walk: Walk, leap: Leap) -> Bool[Array, ""]:
    """Whether a leap whose tokens have stopped may have anything to take back.

    Debts show in the balances, but cycles do not. A last departure that was a single step leads to the walk's end, to
    a state that made a later single step, or to one that made none. Time cannot rise all the way round a cycle, so
    every cycle holds a state of the third kind, whose last departure lies in a layer.
    """
    may_be_on_a_cycle = (leap.last < 0) & (leap.balance <= 0) & leap.used.any(1)
    return ((leap.balance < 0) | may_be_on_a_cycle | _overdrawn(chain, walk, leap.used)).any()


def take_back(chain: Chain, walk: Walk, leap: Leap, is_wanted: Array | bool = True) -> Leap:
    """The leap as the walk made it."""
    layers = leap.layers.swapaxes(0, 1)
    dealt = _Dealt(
        layers.ravel(), sizes=arrays.total(layers, 2).ravel(), last=leap.last, taken=leap.last, stream=leap.stream
    )
    dealt, balance = _pay_debts(chain, walk, _Debts(dealt, leap.balance), is_wanted)
    end = arrays.first(balance > 0)
    # If the walk ends in a state that was overdrawn, the last departure taken from it is what its budget refused.
    refused = jnp.where(arrays.take(_overdrawn(chain, walk, leap.used), end), arrays.take(dealt.taken, end), -1)
    dealt = _pop_cycles(chain, dealt, (balance > 0) | jnp.logical_not(is_wanted))
    return leap._replace(stream=dealt.stream, balance=balance, used=dealt.used, refused=refused)


class _Debts(NamedTuple):
    dealt: _Dealt
    balance: Int[Array, " S"]


class _Passing(NamedTuple):
    """One unit of debt on its way from state to state."""

    debts: _Debts
    debtor: Int[Array, ""]
    is_unpaid: Bool[Array, ""]


def _pay_debts(chain: Chain, walk: Walk, start: _Debts, is_wanted: Array | bool) -> _Debts:
    """A state that was left too often takes a departure back. That passes the debt on, until it meets a token."""

    def left_too_often(debts: _Debts) -> Bool[Array, " S"]:
        return ((debts.balance < 0) | _overdrawn(chain, walk, debts.dealt.used)) & is_wanted

    def pass_on(now: _Passing) -> _Passing:
        dealt, next_state = _take_last(chain, _Cursor(now.debts.dealt, now.debtor))
        balance = arrays.add_at(arrays.add_at(now.debts.balance, now.debtor, 1), next_state, -1)
        return _Passing(_Debts(dealt, balance), next_state, is_unpaid=arrays.take(balance, next_state) < 0)

    def pay_one(debts: _Debts) -> _Debts:
        debtors = left_too_often(debts)
        first = _Passing(debts, arrays.argmax(debtors), is_unpaid=debtors.any())
        return lax.while_loop(lambda now: now.is_unpaid, pass_on, first).debts

    return lax.while_loop(lambda debts: left_too_often(debts).any(), pay_one, start)


class _Cursor(NamedTuple):
    """The departures, and the state whose last departure is to be taken back next."""

    dealt: _Dealt
    state: Int[Array, ""]


class _Tree(NamedTuple):
    dealt: _Dealt
    is_settled: Bool[Array, " S"]
    """Whether a state's last departure is known to lead, through those of others, to the walk's end."""


class _PuttingBack(NamedTuple):
    layers: Int[Array, " S*layers*J"]
    is_settled: Bool[Array, " S"]
    state: Int[Array, ""]


def _pop_cycles(chain: Chain, dealt: _Dealt, is_end: Bool[Array, " S"]) -> _Dealt:
    """Wilson's algorithm (1996). A real walk's last departures all lead to its end, so none is on a cycle.

    A cycle adds as many arrivals as departures to each of its states, so the balances cannot show it. To find it,
    last departures are taken back and followed, from each state in turn, until they reach a settled state. The loops
    of that path were cycles, and stay out. The rest of it, which is what each state gave back last, is put back.
    """

    def settle(source: Array, tree: _Tree) -> _Tree:
        def is_open(now: _Cursor) -> Array:
            return ~arrays.take(tree.is_settled, now.state) & now.dealt.sizes_of(now.state).any()

        dealt, reached = lax.while_loop(is_open, lambda now: _take_last(chain, now), _Cursor(tree.dealt, source))

        def put_back(now: _PuttingBack) -> _PuttingBack:
            outcome = arrays.take(dealt.taken, now.state)
            return _PuttingBack(
                # Into any layer, since a settled state is never drawn from again.
                layers=arrays.add_at(now.layers, now.state * (len(now.layers) // chain.n_states) + outcome, 1),
                is_settled=arrays.put(now.is_settled, (now.state,), True),
                state=arrays.take(chain.next_states, now.state, outcome),
            )

        first = _PuttingBack(dealt.layers, tree.is_settled, source)
        end = lax.while_loop(lambda now: now.state != reached, put_back, first)
        return _Tree(dealt._replace(layers=end.layers), end.is_settled)

    return lax.fori_loop(jnp.int32(0), jnp.int32(chain.n_states), settle, _Tree(dealt, is_end)).dealt


def _take_last(chain: Chain, cursor: _Cursor) -> _Cursor:
    """Take back a state's last departure, and go on to the state that it led to."""
    dealt, state = cursor
    sizes, known, width = dealt.sizes_of(state), arrays.take(dealt.last, state), chain.next_states.shape[1]
    row = state * dealt.depth + jnp.where(sizes > 0, jnp.arange(dealt.depth, dtype=jnp.int32), 0).max()
    row, place = compiling.materialized((row, dealt.stream.uniforms() * arrays.take(dealt.sizes, row)))
    drawn = arrays.total(
        arrays.running_sum(arrays.take(dealt.layers.reshape(-1, width), row)) <= place.astype(jnp.int64)
    )
    row, outcome = compiling.materialized((row, jnp.where(known < 0, drawn, known)))
    dealt = _Dealt(
        layers=arrays.add_at(dealt.layers, row * width + outcome, -1),
        sizes=arrays.add_at(dealt.sizes, row, -1),
        # This writes -1. Deriving it from the old entry makes XLA read before it writes, and not copy the table.
        last=arrays.put(dealt.last, (state,), jnp.minimum(outcome, -1)),
        taken=arrays.put(dealt.taken, (state,), outcome),
        stream=dealt.stream.after(1),
    )
    return _Cursor(dealt, arrays.take(chain.next_states, state, outcome))


def _overdrawn(chain: Chain, walk: Walk, used: Int[Array, "S J"]) -> Bool[Array, " S"]:
    """Under a randomised policy, a state within its cap may still have drawn one action too often."""
    if walk.budget.size == chain.n_states:
        return jnp.zeros(chain.n_states, bool)
    return (chain.by_slot(used) > walk.budget.reshape(chain.n_states, -1)).any(1)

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


class _Stacks(NamedTuple):
    """What is left of each state's departures. The tables are flat, or XLA would copy them at every step."""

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

    A single step is always followed by a later one from the state that it entered, so those close no cycle.
    """
    ends_in_bulk = (leap.last < 0) & (leap.balance <= 0) & leap.used.any(1)
    return ((leap.balance < 0) | ends_in_bulk | _overdrawn(chain, walk, leap.used)).any()


def take_back(chain: Chain, walk: Walk, leap: Leap, is_wanted: Array | bool = True) -> Leap:
    """The leap as the walk made it."""
    layers = leap.layers.swapaxes(0, 1)
    stacks = _Stacks(
        layers.ravel(), sizes=arrays.total(layers, 2).ravel(), last=leap.last, taken=leap.last, stream=leap.stream
    )
    stacks, balance = _pay_debts(chain, walk, _Debts(stacks, leap.balance), is_wanted)
    end = arrays.first(balance > 0)
    # If the walk ends in a state that was overdrawn, the last departure taken from it is what its budget refused.
    refused = jnp.where(arrays.take(_overdrawn(chain, walk, leap.used), end), arrays.take(stacks.taken, end), -1)
    stacks = _pop_cycles(chain, stacks, (balance > 0) | jnp.logical_not(is_wanted))
    return leap._replace(stream=stacks.stream, balance=balance, used=stacks.used, refused=refused)


class _Debts(NamedTuple):
    stacks: _Stacks
    balance: Int[Array, " S"]


class _Passing(NamedTuple):
    """One unit of debt on its way from state to state."""

    debts: _Debts
    debtor: Int[Array, ""]
    is_unpaid: Bool[Array, ""]


def _pay_debts(chain: Chain, walk: Walk, start: _Debts, is_wanted: Array | bool) -> _Debts:
    """A state that was left too often takes a departure back. That passes the debt on, until it meets a token."""

    def left_too_often(debts: _Debts) -> Bool[Array, " S"]:
        return ((debts.balance < 0) | _overdrawn(chain, walk, debts.stacks.used)) & is_wanted

    def pass_on(now: _Passing) -> _Passing:
        stacks, next_state = _take_last(chain, _Cursor(now.debts.stacks, now.debtor))
        balance = arrays.add_at(arrays.add_at(now.debts.balance, now.debtor, 1), next_state, -1)
        return _Passing(_Debts(stacks, balance), next_state, is_unpaid=arrays.take(balance, next_state) < 0)

    def pay_one(debts: _Debts) -> _Debts:
        debtors = left_too_often(debts)
        first = _Passing(debts, arrays.argmax(debtors), is_unpaid=debtors.any())
        return lax.while_loop(lambda now: now.is_unpaid, pass_on, first).debts

    return lax.while_loop(lambda debts: left_too_often(debts).any(), pay_one, start)


class _Cursor(NamedTuple):
    """The stacks, and the state whose last departure is to be taken back next."""

    stacks: _Stacks
    state: Int[Array, ""]


class _Tree(NamedTuple):
    stacks: _Stacks
    is_settled: Bool[Array, " S"]
    """Whether a state's last departure is known to lead, through those of others, to the walk's end."""


class _PuttingBack(NamedTuple):
    layers: Int[Array, " S*layers*J"]
    is_settled: Bool[Array, " S"]
    state: Int[Array, ""]


def _pop_cycles(chain: Chain, stacks: _Stacks, is_end: Bool[Array, " S"]) -> _Stacks:
    """Wilson's algorithm (1996). A real walk's last departures all lead to its end, so none is on a cycle.

    A cycle adds as many arrivals as departures to each of its states, so the balances cannot show it. To find it,
    last departures are taken back and followed, from each state in turn, until they reach a settled state. The loops
    of that path were cycles, and stay out. The rest of it, which is what each state gave back last, is put back.
    """

    def settle(source: Array, tree: _Tree) -> _Tree:
        def is_open(now: _Cursor) -> Array:
            return ~arrays.take(tree.is_settled, now.state) & now.stacks.sizes_of(now.state).any()

        stacks, reached = lax.while_loop(is_open, lambda now: _take_last(chain, now), _Cursor(tree.stacks, source))

        def put_back(now: _PuttingBack) -> _PuttingBack:
            outcome = arrays.take(stacks.taken, now.state)
            return _PuttingBack(
                # Into any layer, since a settled state is never drawn from again.
                layers=arrays.add_at(now.layers, now.state * (len(now.layers) // chain.n_states) + outcome, 1),
                is_settled=arrays.put(now.is_settled, (now.state,), True),
                state=arrays.take(chain.next_states, now.state, outcome),
            )

        first = _PuttingBack(stacks.layers, tree.is_settled, source)
        end = lax.while_loop(lambda now: now.state != reached, put_back, first)
        return _Tree(stacks._replace(layers=end.layers), end.is_settled)

    return lax.fori_loop(jnp.int32(0), jnp.int32(chain.n_states), settle, _Tree(stacks, is_end)).stacks


def _take_last(chain: Chain, cursor: _Cursor) -> _Cursor:
    """Take back a state's last departure, and go on to the state that it led to."""
    stacks, state = cursor
    sizes, known, width = stacks.sizes_of(state), arrays.take(stacks.last, state), chain.next_states.shape[1]
    row = state * stacks.depth + jnp.where(sizes > 0, jnp.arange(stacks.depth, dtype=jnp.int32), 0).max()
    row, place = compiling.materialized((row, stacks.stream.uniforms() * arrays.take(stacks.sizes, row)))
    drawn = arrays.total(
        arrays.running_sum(arrays.take(stacks.layers.reshape(-1, width), row)) <= place.astype(jnp.int64)
    )
    row, outcome = compiling.materialized((row, jnp.where(known < 0, drawn, known)))
    stacks = _Stacks(
        layers=arrays.add_at(stacks.layers, row * width + outcome, -1),
        sizes=arrays.add_at(stacks.sizes, row, -1),
        last=arrays.put(stacks.last, (state,), jnp.minimum(outcome, -1)),  # -1, but only once the old entry is read.
        taken=arrays.put(stacks.taken, (state,), outcome),
        stream=stacks.stream.after(1),
    )
    return _Cursor(stacks, arrays.take(chain.next_states, state, outcome))


def _overdrawn(chain: Chain, walk: Walk, used: Int[Array, "S J"]) -> Bool[Array, " S"]:
    """Under a randomised policy, a state within its cap may still have drawn one action too often."""
    if walk.budget.size == chain.n_states:
        return jnp.zeros(chain.n_states, bool)
    return (chain.by_slot(used) > walk.budget.reshape(chain.n_states, -1)).any(1)

"""Run one Markov chain until a budget is spent, and count its transitions.

Long stretches are walked in parallel in time, as *spliced lanes*. Lane 0 starts at the current state and the
others at an anchor. Each runs for a fixed number of steps and then on to its next visit to the anchor. That
is a stopping time, so by the strong Markov property the lanes laid end to end are one exact trajectory. The
lane in which a budget runs out is replayed, with the same random words, to find the exact step.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from jaxrl_tab.primitives import arrays, compiling, random
from jaxrl_tab.simulation.sampling import AliasTable

_LANE_TABLE_ENTRIES = 2**21


class Pace(NamedTuple):
    """How a walk is cut up. It changes the speed and the random words, never the law."""

    lanes: int
    chunk: int
    """Steps between two looks at the budgets."""
    lead_in: int
    """Steps taken one by one, to find an anchor and to learn how fast the budgets drain."""
    longest_lane: int

    @classmethod
    def for_table(cls, entries: int) -> "Pace":
        """The pace for a chain with this many outcomes in all, on the device at hand."""
        pace = cls(32, 16, 128, 8192) if compiling.on_cpu() else cls(512, 32, 32, 1024)
        return pace._replace(lanes=max(1, min(pace.lanes, _LANE_TABLE_ENTRIES // entries)))


class Walk(NamedTuple):
    """A walk in progress. A *slot* is a run of outcomes with one budget: a state, or a state and action."""

    state: Int[Array, ""]
    steps_left: Int[Array, ""]
    budget: Int[Array, " slots"]
    """How many more times each slot may be played."""
    counts: Int[Array, " outcomes"]
    stream: UInt32[Array, ""]
    """The first stream of random words that is still unused."""
    spent: Bool[Array, ""]
    """Whether a budget has ended the walk."""


class Walker(NamedTuple):
    """A chain, with all that stays fixed while it is walked."""

    chain: AliasTable
    """One row for each state."""
    secret: Array
    stop_when_spent: bool
    pace: Pace

    def walk(self, start: Walk, history: Int[Array, " slots"]) -> Walk:
        """Walk until the steps or a budget run out. `history` holds earlier visits under the same chain."""

        def leg(carry: tuple[Walk, Array, Array]) -> tuple[Walk, Array, Array]:
            before, seen, patience = carry
            anchor, length = self._aim(before, seen, patience)
            walk, lane, replay, derailed = lax.cond(
                length > 0,
                lambda: self._splice(before, anchor, length),
                lambda: (before, jnp.uint32(0), jnp.maximum(patience, arrays.total(seen) // 2), False),
            )
            walk = self._step_by_step(walk, lane, replay)._replace(stream=before.stream + 1)
            # If the anchor was lost, forget it, and pay for the wasted lanes before trying again.
            seen = jnp.where(derailed, 0, seen + before.budget - walk.budget)
            return walk, seen, jnp.where(derailed, self.pace.lanes * length, patience)

        first = start, history, jnp.int32(self.pace.lead_in)
        return lax.while_loop(lambda carry: _is_running(carry[0]), leg, first)[0]

    def _aim(self, walk: Walk, seen: Array, patience: Array) -> tuple[Array, Array]:
        """The anchor, and the length of lanes that should just reach the end of the walk; 0 for no lanes."""
        pace, n_states = self.pace, len(self.chain.thresholds)
        visits = arrays.fold(jnp.add, seen.reshape(n_states, -1), -1)
        elapsed = arrays.floats(arrays.total(visits))
        # A slot not seen yet may still be about to come up, which also bounds how fast rounds grow.
        lifetimes = elapsed * (walk.budget + 0.5) / (seen + 0.25)
        expected = jnp.minimum(lifetimes.min(), walk.steps_left)
        return_time = elapsed / jnp.maximum(visits.max(), 1)
        length = jnp.minimum(expected / pace.lanes + 1, pace.longest_lane)
        overhead = return_time + (walk.counts.size / 64 + pace.chunk / 2 if compiling.on_cpu() else 0)
        worthwhile = (length >= jnp.minimum(overhead, pace.longest_lane)) & (2 * return_time < pace.longest_lane)
        worthwhile &= _is_running(walk) & (elapsed >= patience) & (pace.lanes > 1)
        return arrays.argmax(visits), jnp.where(worthwhile, arrays.ints(length), 0)

    def _splice(self, walk: Walk, anchor: Array, length: Array) -> tuple[Walk, Array, Array, Array]:
        """Walk a round of lanes and keep those that fit the budgets.

        Also returns the lane to replay, the most steps to replay, and whether many lanes were lost.
        """
        lanes, chunk, size = self.pace.lanes, self.pace.chunk, walk.counts.size
        lane = jnp.arange(lanes, dtype=jnp.uint32)
        home = jnp.uint32(anchor) * self.chain.width
        limit = jnp.where(length > 0, 4 * length + 2 * chunk, 0)

        def is_parked(time: Array, rows: Array) -> Array:
            return ((time >= length) & (rows == home)) | (time >= limit)

        def step(rows: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            parked = is_parked(inputs[0], rows)
            following, outcomes = self._move(rows, inputs[1])
            return jnp.where(parked, rows, following), jnp.where(parked, size, outcomes) + lane * (size + 1)

        def run_chunk(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            time, rows, counts = carry
            times = time + jnp.arange(chunk, dtype=jnp.int32)
            words = self._words(walk.stream, times[:, None], lane)
            rows, outcomes = lax.scan(step, rows, (times, words), unroll=not compiling.on_cpu())
            return time + chunk, rows, arrays.tally(counts, outcomes)

        rows = jnp.where(lane == 0, jnp.uint32(walk.state) * self.chain.width, home)
        _, rows, counts = compiling.while_loop(
            lambda carry: compiling.in_any_member(~is_parked(carry[0], carry[1]).all()),
            run_chunk,
            (jnp.int32(0), rows, jnp.zeros(lanes * (size + 1), jnp.int32)),
        )
        counts = counts.reshape(lanes, size + 1)[:, :size]

        used = arrays.running_sum(arrays.total(counts.reshape(lanes, len(walk.budget), -1), -1))
        steps = arrays.total(used, 1)
        overdrawn = (used > walk.budget - self.stop_when_spent).any(1) | (steps > walk.steps_left)
        joined = jnp.minimum(arrays.first(rows != home) + 1, lanes)  # A lane that is not home ends the round.
        kept = jnp.minimum(arrays.first(overdrawn), joined)
        last = jnp.maximum(kept - 1, 0)
        advanced = walk._replace(
            state=self.chain.split(rows[last])[0],
            steps_left=walk.steps_left - steps[last],
            budget=walk.budget - used[last],
            counts=walk.counts + arrays.total(jnp.where(lane[:, None] < jnp.uint32(kept), counts, 0), 0),
        )
        walk = compiling.select(kept > 0, advanced, walk)
        return walk, jnp.uint32(kept), jnp.where(kept < joined, limit, 0), (kept == joined) & (4 * joined < lanes)

    def _step_by_step(self, walk: Walk, lane: Array, steps: Array) -> Walk:
        """Follow one lane's random words for about `steps` steps, and stop exactly where the walk ends."""
        order = jnp.arange(self.pace.chunk, dtype=jnp.int32)
        slot_width = walk.counts.size // walk.budget.size

        def run_chunk(carry: tuple[Array, Walk]) -> tuple[Array, Walk]:
            time, walk = carry
            words = self._words(walk.stream, time + order, lane)
            row = jnp.uint32(walk.state) * self.chain.width
            row, outcomes = lax.scan(self._move, row, words, unroll=not compiling.on_cpu())
            slots = outcomes // slot_width
            plays = arrays.total((slots[:, None] == slots) & (order[:, None] <= order), 0)
            blocked = arrays.first(plays + self.stop_when_spent > arrays.take(walk.budget, slots))
            taken = jnp.minimum(jnp.minimum(blocked + self.stop_when_spent, len(order)), walk.steps_left)
            row = jnp.where(taken < len(order), outcomes[jnp.minimum(taken, len(order) - 1)], row)
            return time + len(order), walk._replace(
                state=self.chain.split(row)[0],
                steps_left=walk.steps_left - taken,
                budget=arrays.tally(walk.budget, slots, -arrays.ints(order < taken)),
                counts=arrays.tally(walk.counts, outcomes, arrays.ints(order < taken)),
                spent=blocked < jnp.minimum(len(order), walk.steps_left),
            )

        def proceed(carry: tuple[Array, Walk]) -> Array:
            return (carry[0] < steps) & _is_running(carry[1])

        return compiling.while_loop(proceed, run_chunk, (jnp.int32(0), walk))[1]

    def _move(self, rows: Array, words: Array) -> tuple[Array, Array]:
        """From the starts of rows in the table: the starts of the next rows, and the outcomes' places."""
        entries = self.chain.draw(rows, words)
        outcome = entries & (self.chain.width - 1)
        return entries - outcome, rows | outcome

    def _words(self, stream: Array, times: Array, lanes: Array) -> Array:
        return random.words(self.secret, stream, jnp.uint32(times) * self.pace.lanes + lanes)


def _is_running(walk: Walk) -> Array:
    return (walk.steps_left > 0) & ~walk.spent

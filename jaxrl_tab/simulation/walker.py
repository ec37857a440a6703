"""Run one Markov chain until a budget is spent, and count its transitions.

Long stretches are walked in parallel in time, as *spliced lanes*. Lane 0 starts at the current state and the
others at an anchor. Each runs for a fixed number of steps and then on to its next visit to the anchor. That
is a stopping time, so by the strong Markov property the lanes laid end to end are one exact trajectory. The
lane in which a budget runs out is replayed, with the same random words, to find the exact step.
"""

import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from jaxrl_tab.primitives import arrays, compiling, random
from jaxrl_tab.simulation.sampling import AliasTable

_LANE_TABLE_ENTRIES = 2**22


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
        # Each lane has a table of counts of its own, and on a CPU those should stay in the cache.
        pace = cls(64 if entries <= 512 else 32, 16, 128, 4096) if compiling.on_cpu() else cls(512, 32, 32, 1024)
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
            walk = self._follow(walk, lane, replay)._replace(stream=before.stream + 1)
            # If the anchor was lost, forget it, and pay for the wasted lanes before trying again.
            seen = jnp.where(derailed, 0, seen + before.budget - walk.budget)
            return walk, seen, jnp.where(derailed, self.pace.lanes * length, patience)

        first = start, history, jnp.int32(self.pace.lead_in)
        return lax.while_loop(lambda carry: _is_running(carry[0]), leg, first)[0]

    def _aim(self, walk: Walk, seen: Array, patience: Array) -> tuple[Array, Array]:
        """The anchor, and the length of lanes that should just reach the end of the walk; 0 for no lanes."""
        pace, n_states = self.pace, walk.counts.size // self.chain.width
        visits = arrays.fold(jnp.add, seen.reshape(n_states, -1), -1)
        elapsed = arrays.floats(arrays.total(visits))
        # A slot not seen yet may still be about to come up, which also bounds how fast rounds grow.
        lifetimes = elapsed * (walk.budget + 0.5) / (seen + 0.25)
        expected = jnp.minimum(lifetimes.min(), walk.steps_left)
        return_time = elapsed / jnp.maximum(visits.max(), 1)
        length = jnp.minimum(expected / pace.lanes + 1, pace.longest_lane)
        overhead = return_time + (walk.counts.size / 40 + pace.chunk if compiling.on_cpu() else 0)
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
        limit = jnp.where(length > 0, (4 * length // chunk + 2) * chunk, 0)

        def run_chunk(carry: Any) -> Any:
            time, entries, earlier_ends, counts = carry
            times = time + jnp.arange(chunk, dtype=jnp.int32)[:, None]
            # Separate kernels, or XLA would compute each of these again inside whatever reads it.
            words = compiling.as_one_kernel(lambda: self._words(walk.stream, times, lane))
            path = self._trace(entries, words)

            def find_ends() -> Array:
                arrivals = jnp.where((times >= length) & (self._row(path[:-1]) == home), times, limit)
                return jnp.minimum(earlier_ends, arrays.fold(jnp.minimum, arrivals))

            ends = compiling.as_one_kernel(find_ends)
            places = compiling.as_one_kernel(
                lambda: jnp.where(times < ends, self._outcome(path[:-1], path[1:]), size) + lane * (size + 1)
            )
            # In lockstep with longer rounds, lanes must stay where their limit left them.
            entries = path[-1] if compiling.on_cpu() else jnp.where(time < limit, path[-1], entries)
            return time + chunk, entries, ends, arrays.tally(counts, places)

        starts = jnp.where(lane == 0, jnp.uint32(walk.state) * self.chain.width, home)
        _, entries, ends, counts = compiling.while_loop(
            lambda carry: compiling.in_any_member(carry[0] < carry[2].max()),
            run_chunk,
            (jnp.int32(0), starts, jnp.full(lanes, limit), jnp.zeros(lanes * (size + 1), jnp.int32)),
        )
        rows = jnp.where(ends < limit, home, self._row(entries))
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
        return (walk, jnp.uint32(kept), jnp.where(kept < joined, limit, 0), (kept == joined) & (4 * joined < lanes))

    def _follow(self, walk: Walk, lane: Array, steps: Array) -> Walk:
        """Follow one lane's random words for about `steps` steps, and stop exactly where the walk ends."""
        chunk = self.pace.chunk
        play = self._play_in_turn if compiling.on_cpu() else self._play_at_once

        def run_chunk(carry: tuple[Array, Walk]) -> tuple[Array, Walk]:
            time, walk = carry
            words = self._words(walk.stream, time + jnp.arange(chunk, dtype=jnp.int32), lane)
            return time + chunk, play(walk, words, jnp.minimum(walk.steps_left, chunk))

        def proceed(carry: tuple[Array, Walk]) -> Array:
            return (carry[0] < steps) & _is_running(carry[1])

        return compiling.while_loop(proceed, run_chunk, (jnp.int32(0), walk))[1]

    def _play_in_turn(self, walk: Walk, words: Array, room: Array) -> Walk:
        """Take up to `room` steps in a scalar loop. Each draw is made a turn ahead, to see its slot."""
        slot_width = walk.counts.size // walk.budget.size

        def is_affordable(carry: Any) -> Array:
            taken, entry, following, budget, _ = carry
            left = arrays.take(budget, self._outcome(entry, following) // slot_width)
            return (taken < room) & (left > self.stop_when_spent)

        def step(carry: Any) -> Any:
            taken, entry, following, budget, counts = carry
            outcome = self._outcome(entry, following)
            budget, counts = (arrays.add_at(budget, outcome // slot_width, -1), arrays.add_at(counts, outcome, 1))
            word = arrays.take(words, jnp.uint32(taken + 1) % len(words))
            return taken + 1, following, self._draw(following, word), budget, counts

        entry = jnp.uint32(walk.state) * self.chain.width
        carry = lax.while_loop(
            is_affordable, step, (jnp.int32(0), entry, self._draw(entry, words[0]), walk.budget, walk.counts)
        )
        spent = carry[0] < room
        taken, entry, _, budget, counts = compiling.when(spent, step, carry) if self.stop_when_spent else carry
        return Walk(self.chain.split(entry)[0], walk.steps_left - taken, budget, counts, walk.stream, spent)

    def _play_at_once(self, walk: Walk, words: Array, room: Array) -> Walk:
        """The same steps without a loop, each turn of which would cost an accelerator a round trip."""
        path = self._trace(jnp.uint32(walk.state) * self.chain.width, words)
        outcomes, order = self._outcome(path[:-1], path[1:]), jnp.arange(len(words))
        slots = outcomes // (walk.counts.size // walk.budget.size)
        plays = arrays.total((slots[:, None] == slots) & (order[:, None] <= order), 0)
        blocked = arrays.first(plays + self.stop_when_spent > walk.budget[slots])
        taken = jnp.minimum(blocked + self.stop_when_spent, room)
        played = arrays.ints(order < taken)
        budget, counts = walk.budget.at[slots].add(-played), walk.counts.at[outcomes].add(played)
        return Walk(
            self.chain.split(path[taken])[0], walk.steps_left - taken, budget, counts, walk.stream, blocked < room
        )

    def _trace(self, entries: Array, words: Array) -> Array:
        """The entries that lanes pass through: the given ones, and one more for each word."""
        path = list(itertools.accumulate([entries, *words], self._draw))
        return jnp.stack(path)

    def _draw(self, entries: Array, words: Array) -> Array:
        return self.chain.draw(self._row(entries), words)

    def _row(self, entries: Array) -> Array:
        """Where in the table the row of an entry's state starts."""
        return entries & ~jnp.uint32(self.chain.width - 1)

    def _outcome(self, entries: Array, following: Array) -> Array:
        """Where in the table the outcome lies that led from one entry to the next."""
        return self._row(entries) | (following & (self.chain.width - 1))

    def _words(self, stream: Array, times: Array, lanes: Array) -> Array:
        return random.words(self.secret, stream, jnp.uint32(times) * self.pace.lanes + lanes)


def _is_running(walk: Walk) -> Array:
    return (walk.steps_left > 0) & ~walk.spent

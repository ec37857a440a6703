"""Walking a chain in parallel in time, as *spliced lanes*: on a CPU, for stretches too short for a leap.

Lane 0 starts at the current state and the others at an anchor. Each runs for a fixed number of steps and then on to
its next visit to the anchor. That is a stopping time, so by the strong Markov property the lanes laid end to end are
one exact trajectory. The lane in which a budget runs out is replayed, with the same words, to find the exact step.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from jaxrl_tab.primitives import arrays, compiling, random
from jaxrl_tab.simulation import stepping
from jaxrl_tab.simulation.chain import Walk
from jaxrl_tab.simulation.sampling import AliasTable

_TABLE_ENTRIES = 2**22  # Each lane has a table of counts of its own, and those should stay in the cache.
_MOST_LANES, _SMALL_TABLE = 64, 512  # So many tables of that size fit a core's own cache. Larger ones get half as many.
_LONGEST_OVERRUN = 4  # A lane that is not home after this many times its length is given up.
_LEAST_SHARE_KEPT = 4  # If less than one lane in so many is kept, the anchor counts as lost.
_ENTRIES_PER_STEP = 40  # Clearing and adding up this many entries of a lane's table takes as long as one step.


class Spliced(NamedTuple):
    """A walk after a round of lanes."""

    walk: Walk
    """Its stream of words is still that of the round, for the replay."""
    words_used: Int[Array, ""]
    replay_lane: UInt32[Array, ""]
    replay_steps: Int[Array, ""]
    """The most steps of that lane to replay; 0 if no budget ran out."""
    lost_anchor: Bool[Array, ""]
    """Whether most lanes were lost, because an early one did not come back to the anchor."""

    @classmethod
    def without_lanes(cls, walk: Walk, steps: Array) -> "Spliced":
        """No round at all: the walk as it was, with so many plain steps to take."""
        return cls(
            walk, words_used=jnp.int32(0), replay_lane=jnp.uint32(0), replay_steps=steps, lost_anchor=jnp.bool(False)
        )


class _Round(NamedTuple):
    time: Int[Array, ""]
    entries: UInt32[Array, " lanes"]
    ends: Int[Array, " lanes"]
    counts: Int[Array, " lanes*(S*J+1)"]
    """Each lane's last entry takes the steps after its end."""


class Lanes(NamedTuple):
    """How many lanes there are, and how long they may be. That changes the speed, never the law."""

    number: int
    longest: int = 4096

    @classmethod
    def for_table(cls, entries: int) -> "Lanes":
        """The lanes for a chain with this many outcomes in all."""
        return cls(max(1, min(_MOST_LANES if entries <= _SMALL_TABLE else _MOST_LANES // 2, _TABLE_ENTRIES // entries)))

    def length(self, walk: Walk, steps_ahead: Array, return_time: Array) -> Array:
        """The length of lanes that should just reach the end of the walk, or 0 if they would not pay."""
        length = jnp.minimum(steps_ahead / self.number + 1, self.longest)
        overhead = return_time + walk.counts.size / _ENTRIES_PER_STEP + stepping.CPU_CHUNK
        pays = (length >= jnp.minimum(overhead, self.longest)) & (2 * return_time < self.longest) & (self.number > 1)
        return jnp.where(pays, arrays.ints(length), 0)

    def splice(self, table: AliasTable, walk: Walk, anchor: Array, length: Array) -> Spliced:
        """Walk a round of lanes, and keep those that fit the budgets."""
        lanes, chunk, size = self.number, stepping.CPU_CHUNK, walk.counts.size
        lane, home = jnp.arange(lanes, dtype=jnp.uint32), jnp.uint32(anchor) * table.width
        limit = (_LONGEST_OVERRUN * length // chunk + 2) * chunk

        def run_chunk(now: _Round) -> _Round:
            times = now.time + jnp.arange(chunk, dtype=jnp.int32)[:, None]
            # Separate kernels, or XLA would compute each of these again inside whatever reads it.
            words = compiling.as_one_kernel(lambda: self._words(walk.stream, times, lane))
            path = stepping.trace(table, now.entries, words)

            def find_ends() -> Array:
                arrivals = jnp.where((times >= length) & (table.row_start(path[:-1]) == home), times, limit)
                return jnp.minimum(now.ends, arrays.fold(jnp.minimum, arrivals))

            ends = compiling.as_one_kernel(find_ends)
            places = compiling.as_one_kernel(
                lambda: jnp.where(times < ends, table.place(path[:-1], path[1:]), size) + lane * (size + 1)
            )
            return _Round(now.time + chunk, path[-1], ends, arrays.scatter_add(now.counts, places))

        starts = jnp.where(lane == 0, jnp.uint32(walk.state) * table.width, home)
        first = _Round(jnp.int32(0), starts, jnp.full(lanes, limit), jnp.zeros(lanes * (size + 1), jnp.int32))
        done = compiling.while_loop(lambda now: now.time < now.ends.max(), run_chunk, first)
        rows = jnp.where(done.ends < limit, home, table.row_start(done.entries))
        counts = done.counts.reshape(lanes, size + 1)[:, :size]

        used = arrays.running_sum(arrays.total(counts.reshape(lanes, len(walk.budget), -1), -1))
        steps = arrays.total(used, 1)
        overdrawn = (used > walk.budget).any(1) | (steps > walk.steps_left)
        joined = jnp.minimum(arrays.first(rows != home) + 1, lanes)  # A lane that is not home ends the round.
        kept = jnp.minimum(arrays.first(overdrawn), joined)
        last = jnp.maximum(kept - 1, 0)
        advanced = walk._replace(
            state=table.split(rows[last])[0],
            steps_left=walk.steps_left - steps[last],
            budget=walk.budget - used[last],
            counts=walk.counts + arrays.total(jnp.where(lane[:, None] < jnp.uint32(kept), counts, 0), 0),
        )
        walk, lost_anchor = (
            compiling.select(kept > 0, advanced, walk),
            (kept == joined) & (_LEAST_SHARE_KEPT * joined < lanes),
        )
        replay_steps = jnp.where(kept < joined, limit, 0)
        return Spliced(
            walk, words_used=limit, replay_lane=jnp.uint32(kept), replay_steps=replay_steps, lost_anchor=lost_anchor
        )

    def _words(self, stream: random.Stream, times: Array, lanes: Array) -> Array:
        return stream.words(times, lanes)

"""Walking a chain one step after another."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, UInt32

from jaxrl_tab.primitives import arrays, compiling
from jaxrl_tab.primitives.backends import Backend
from jaxrl_tab.simulation import sampling
from jaxrl_tab.simulation.chain import Walk
from jaxrl_tab.simulation.sampling import AliasTable

CPU_CHUNK = 16  # One vector of random words.
_ROW = 32  # An accelerator's chunk is one row of steps, or many if the chain is small enough to compose its maps.
_COMPOSED_STATES = 128
_COMPOSED_ENTRIES = 2**13  # Steps times states, which is what composing them costs.
_LONGEST_CHUNK = 1024


def chunk_size(table: AliasTable, backend: Backend) -> int:
    """How many steps have their random words drawn together."""
    if backend.is_cpu:
        return CPU_CHUNK
    if table.n_rows > _COMPOSED_STATES:
        return _ROW
    return min(_LONGEST_CHUNK, max(_COMPOSED_ENTRIES // sampling.power_of_two(table.n_rows), 8 * _ROW))


class _Chunks(NamedTuple):
    walk: Walk
    words: Int[Array, ""]
    """How many have been drawn."""


def follow(table: AliasTable, walk: Walk, lane: Array, steps: Array | int, backend: Backend) -> Walk:
    """Follow one lane of the walk's words for about `steps` steps, and stop exactly where the walk ends."""
    chunk = chunk_size(table, backend)
    play = play_in_turn if backend.is_cpu else play_at_once

    def run_chunk(now: _Chunks) -> _Chunks:
        words = now.walk.stream.words(jnp.arange(chunk, dtype=jnp.int32), lane)
        walk = now.walk._replace(stream=now.walk.stream.after(chunk))
        return _Chunks(play(table, walk, words, arrays.ints(jnp.minimum(walk.steps_left, chunk))), now.words + chunk)

    def proceed(now: _Chunks) -> Array:
        return (now.words < steps) & now.walk.is_running

    return compiling.while_loop(proceed, run_chunk, _Chunks(walk, jnp.int32(0))).walk


class _Stepping(NamedTuple):
    taken: Int[Array, ""]
    entry: UInt32[Array, ""]
    next_entry: UInt32[Array, ""]
    """Drawn a turn ahead, to see whether its slot can afford it."""
    budget: Array
    counts: Array


def play_in_turn(table: AliasTable, walk: Walk, words: Array, max_steps: Array) -> Walk:
    """Take up to `max_steps` steps in a scalar loop."""
    slot_width = walk.counts.size // walk.budget.size

    def is_affordable(now: _Stepping) -> Array:
        return (now.taken < max_steps) & (
            arrays.take(now.budget, table.place(now.entry, now.next_entry) // slot_width) > 0
        )

    def step(now: _Stepping) -> _Stepping:
        place, word = table.place(now.entry, now.next_entry), arrays.take(words, jnp.uint32(now.taken + 1) % len(words))
        budget, counts = arrays.add_at(now.budget, place // slot_width, -1), arrays.add_at(now.counts, place, 1)
        return _Stepping(now.taken + 1, now.next_entry, table.draw_after(now.next_entry, word), budget, counts)

    entry = jnp.uint32(walk.state) * table.width
    start = _Stepping(jnp.int32(0), entry, table.draw_after(entry, words[0]), walk.budget, walk.counts)
    end = lax.while_loop(is_affordable, step, start)
    refused = jnp.where(end.taken < max_steps, arrays.ints(table.place(end.entry, end.next_entry)), -1)
    return Walk(table.split(end.entry)[0], walk.steps_left - end.taken, end.budget, end.counts, refused, walk.stream)


def play_at_once(table: AliasTable, walk: Walk, words: Array, max_steps: Array) -> Walk:
    """The same steps without a loop, each turn of which would cost an accelerator a round trip."""
    first = jnp.uint32(walk.state) * table.width
    if table.n_rows <= _COMPOSED_STATES:
        path = _compose(table, first, words)
    else:
        entries = itertools.accumulate(words, table.draw_after, initial=first)
        path = jnp.stack(list(entries))
    places, order = table.place(path[:-1], path[1:]), jnp.arange(len(words), dtype=jnp.int32)
    slots = places // (walk.counts.size // walk.budget.size)
    taken = jnp.minimum(_first_refused(slots.reshape(-1, min(_ROW, len(words))), walk.budget), max_steps)
    counts = arrays.scatter_add(jnp.zeros(walk.counts.size, jnp.int32), places, order < taken)
    return walk._replace(
        state=table.split(arrays.take(path, taken))[0],
        steps_left=walk.steps_left - taken,
        budget=walk.budget - arrays.total(counts.reshape(walk.budget.size, -1), 1),
        counts=walk.counts + counts,
        refused=jnp.where(taken < max_steps, arrays.ints(places[jnp.minimum(taken, len(words) - 1)]), -1),
    )


def trace(table: AliasTable, entries: Array, words: Array) -> Array:
    """The entries that walks pass through: the given ones, and one more for each word."""
    last, path = lax.scan(lambda entries, words: (table.draw_after(entries, words), entries), entries, words)
    return jnp.concatenate([path, last[None]])


def _first_refused(slots: UInt32[Array, "rows steps"], budget: Array) -> Array:
    """The first step that its slot cannot afford, or the number of steps if there is none."""
    (n_rows, row_size), row = slots.shape, jnp.int32(0)

    def is_at_or_before(size: int) -> Array:
        return jnp.arange(size, dtype=jnp.int32)[:, None] <= jnp.arange(size, dtype=jnp.int32)

    if n_rows > 1:  # Find its row first.
        by_row = arrays.total(slots[..., None] == jnp.arange(len(budget), dtype=jnp.uint32), 1)
        so_far = arrays.total(is_at_or_before(n_rows)[..., None] * by_row[:, None], 0)
        row = jnp.minimum(arrays.first((so_far > budget).any(1)), n_rows - 1)
        budget = budget - arrays.take(so_far - by_row, row)
    own = arrays.take(slots, row)
    plays = arrays.total((own[:, None] == own) & is_at_or_before(row_size), 0)
    return row * row_size + arrays.first(plays > arrays.take(budget, own))


def _compose(table: AliasTable, entry: Array, words: Array) -> Array:
    """As `trace`, in a logarithmic number of kernels.

    A word maps every state to the entry that would follow it. Composing each map with the one 1, 2, 4, ... steps
    before it gives the maps from the start to every time.
    """
    rows = jnp.arange(table.n_rows, dtype=jnp.uint32) * table.width
    maps, times = table.draw(rows, words[:, None]), jnp.arange(len(words), dtype=jnp.int32)[:, None]
    for doubling in range((len(words) - 1).bit_length()):
        maps, lag = lax.optimization_barrier(maps), 2**doubling
        maps = jnp.where(times >= lag, arrays.take(maps, times, jnp.roll(maps, lag, 0) // table.width), maps)
    return jnp.concatenate([entry[None], arrays.take(maps.T, entry // table.width)])

"""Alias tables, from which one random word draws one outcome."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from jaxrl_tab.primitives import arrays

_TOTAL_MASS = 2**31  # Probabilities are rounded to multiples of its inverse.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AliasTable:
    """Walker's alias method for R rows of W outcomes, W a power of two. Flat tables index fastest.

    A draw returns an *entry*: next state * W + outcome.
    """

    thresholds: UInt32[Array, " R*W"]
    entries: UInt32[Array, " R*W*2"]
    width: int = dataclasses.field(metadata={"static": True})

    def draw(self, row_start: Array, word: Array) -> Array:
        """Draw from the row that starts at `row_start`, which is its index times W."""
        cell = row_start | (word & (self.width - 1))
        return arrays.take(self.entries, 2 * cell + (word >= arrays.take(self.thresholds, cell)))

    def draw_from(self, row: Array, word: Array) -> tuple[Array, Array]:
        """The next state and the outcome that a word draws from a row."""
        return self.split(self.draw(jnp.uint32(row) * self.width, word))

    @property
    def n_rows(self) -> int:
        return self.thresholds.size // self.width

    def rows(self, indices: Array) -> "AliasTable":
        """A table of some of the rows."""
        return jax.tree.map(lambda flat: arrays.take(flat.reshape(self.n_rows, -1), indices).ravel(), self)

    def row_start(self, entry: Array) -> Array:
        """In a table with a row for each state: where the row of an entry's next state starts."""
        return entry & ~jnp.uint32(self.width - 1)

    def draw_after(self, entry: Array, word: Array) -> Array:
        """In such a table: the entry that follows another."""
        return self.draw(self.row_start(entry), word)

    def place(self, entry: Array, next_entry: Array) -> Array:
        """In such a table: where the outcome lies that led from one entry to the next."""
        return self.row_start(entry) | (next_entry & (self.width - 1))

    def split(self, entry: Array) -> tuple[Array, Array]:
        """An entry's next state and outcome."""
        return arrays.ints(entry // self.width), arrays.ints(entry & (self.width - 1))


def draw_action(probabilities: Array, words: Array) -> Array:
    """One action for each word, from (..., A) probabilities. An action of probability 0 is never drawn."""
    sums = jnp.moveaxis(arrays.running_sum(jnp.moveaxis(probabilities, -1, 0)), 0, -1)
    target = arrays.floats(words) * 2.0**-32 * sums[..., -1]
    return arrays.first((sums > target[..., None]) | (sums == sums[..., -1:]))


def power_of_two(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << (size - 1).bit_length()


def pad(table: Array, axis: int = -1) -> Array:
    """Pad an axis with zeros to a power of two."""
    widths = [(0, 0)] * table.ndim
    widths[axis] = (0, power_of_two(table.shape[axis]) - table.shape[axis])
    return jnp.pad(table, widths)


def alias_table(probabilities: Array, next_states: Array) -> AliasTable:
    """Build the tables in exact integer arithmetic, from running sums rather than a loop over outcomes. Needs x64.

    Line up the light cells' shortfalls, and beside them the heavy cells' surpluses. Each light cell borrows
    from the heavy one beside the start of its shortfall; a heavy one that overpays borrows from the next.
    """
    width = probabilities.shape[-1]
    capacity = jnp.uint32(_TOTAL_MASS // width)
    own = jnp.arange(width, dtype=jnp.uint32)

    def build(probabilities: Array, next_states: Array) -> tuple[Array, Array]:
        # The running sums are rounded, not each probability, so that a long row's errors cannot pile up.
        sums = arrays.running_sum((probabilities * 2.0**52).astype(jnp.int64))
        mass = jnp.diff(jnp.uint32(jnp.round(sums / sums[-1] * _TOTAL_MASS)), prepend=jnp.uint32(0))
        heavy = mass > capacity
        shortfall = jnp.where(heavy, 0, capacity - mass)
        owed, paid = shortfall.cumsum(), jnp.where(heavy, mass - capacity, 0).cumsum()
        lender = _search(paid, jnp.where(heavy, paid, owed - shortfall), "right")
        overpaid = owed[_search(owed, paid, "left")] - paid
        kept = jnp.where(heavy, capacity - overpaid, mass)
        outcomes = jnp.stack([own, jnp.where(kept == capacity, own, lender)], -1)
        # The low bits of a word choose the cell, so thresholds live in the bits above them.
        return kept * jnp.uint32(2 * width), jnp.uint32(next_states)[outcomes] * width + outcomes

    thresholds, entries = jax.vmap(build)(probabilities.reshape(-1, width), next_states.reshape(-1, width))
    return AliasTable(thresholds.ravel(), entries.ravel(), width)


def _search(ascending: Array, targets: Array, side: str) -> Array:
    method = "compare_all" if len(ascending) <= 32 else "scan"
    return jnp.uint32(jnp.minimum(jnp.searchsorted(ascending, targets, side, method=method), len(ascending) - 1))

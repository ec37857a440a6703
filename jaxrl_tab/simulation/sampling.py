"""Alias tables, from which one random word draws one outcome."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from jaxrl_tab import checks
from jaxrl_tab.primitives import arrays

_TOTAL_MASS = 2**31  # Probabilities are rounded to multiples of its inverse.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AliasTable:
    """The alias method (A. J. Walker, 1977) for R rows of W outcomes, W a power of two. Flat tables index fastest.

    A draw returns an *entry*: next state * W + outcome.
    """

    thresholds: UInt32[Array, " R*W"]
    entries: UInt32[Array, " R*W*2"]
    width: int = dataclasses.field(metadata={"static": True})

    def draw(self, row_start: Array, word: Array) -> Array:
        """Draw from the row that starts at `row_start`, which is its index times W."""
        bucket = row_start | (word & (self.width - 1))
        return arrays.take(self.entries, 2 * bucket + (word >= arrays.take(self.thresholds, bucket)))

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
    return checks.namespace(table).pad(table, widths)


def alias_table(probabilities: Array, next_states: Array) -> AliasTable:
    """Build the tables in exact integer arithmetic, from running sums rather than a loop over outcomes. Needs x64.

    Line up the light buckets' shortfalls, and beside them the heavy buckets' surpluses. Each light bucket borrows
    from the heavy one beside the start of its shortfall; a heavy one that overpays borrows from the next.
    """
    xp, width = checks.namespace(probabilities, next_states), probabilities.shape[-1]
    probabilities, next_states = probabilities.reshape(-1, width), next_states.reshape(-1, width).astype(np.uint32)
    capacity, own = np.uint32(_TOTAL_MASS // width), np.arange(width, dtype=np.uint32)

    # The running sums are rounded, not each probability, so that a long row's errors cannot pile up.
    sums = _running_sums((probabilities * 2.0**52).astype(np.int64))
    shares = sums / xp.maximum(sums[:, -1:], 1)
    mass = xp.diff(xp.round(shares * _TOTAL_MASS).astype(np.uint32), prepend=np.uint32(0))
    heavy = mass > capacity
    shortfall = xp.where(heavy, 0, capacity - mass)
    owed, paid = (table.cumsum(-1, np.uint32) for table in (shortfall, xp.where(heavy, mass - capacity, 0)))
    lender = _search(paid, xp.where(heavy, paid, owed - shortfall), "right")
    overpaid = xp.take_along_axis(owed, _search(owed, paid, "left"), -1) - paid
    kept = xp.where(heavy, capacity - overpaid, mass)
    alias = xp.where(kept == capacity, own, lender)
    entries = xp.stack([next_states * width + own, xp.take_along_axis(next_states, alias, -1) * width + alias], -1)
    # The low bits of a word choose the bucket, so thresholds live in the bits above them.
    return AliasTable((kept * np.uint32(2 * width)).ravel(), entries.ravel(), width)


def _running_sums(rows: Any) -> Any:
    return arrays.running_sum(rows.T).T if checks.is_traced(rows) else np.cumsum(rows, -1)


def _search(ascending: Any, targets: Any, side: Any) -> Any:
    """`searchsorted` in each row, but never past its last entry."""
    n_rows, width = ascending.shape
    if checks.is_traced(ascending, targets):
        method = "compare_all" if width <= 32 else "scan"
        found = jax.vmap(functools.partial(jnp.searchsorted, side=side, method=method))(ascending, targets)
    else:  # Each row is lifted above the one before, so that one search serves all.
        rows = np.arange(n_rows)[:, None]
        found = np.searchsorted((ascending + (rows << 32)).ravel(), targets + (rows << 32), side) - rows * width
    return found.clip(max=width - 1).astype(np.uint32)

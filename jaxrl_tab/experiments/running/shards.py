"""Cutting a sweep into shards, which the tasks of a job array play without talking to each other."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxrl_tab import checks


class Shard(NamedTuple):
    """One of the equal shares of a sweep's runs."""

    number: int
    """From 0."""
    n_shards: int

    @classmethod
    def checked(cls, given: Any) -> "Shard":
        checks.shape("shard, which is (index, count),", given, (2,))
        n_shards = checks.count("the number of shards", given[1], high=checks.MAX_RUNS)
        return cls(checks.count("the shard's index", given[0], 0, n_shards - 1), n_shards)

    def holds(self, n_pairings: int, n_seeds: int) -> np.ndarray:
        """Whether each run is this shard's. Runs are dealt seed by seed, so more seeds move none to another shard."""
        # With no factor in common, every pairing passes through all the shards, and a slow agent is shared by all.
        stride = next(stride for stride in itertools.count(n_pairings) if math.gcd(stride, self.n_shards) == 1)
        turns = np.arange(n_pairings)[:, None] + stride * np.arange(n_seeds)
        return turns.ravel() % self.n_shards == self.number

    def __str__(self) -> str:
        return f"{self.number}/{self.n_shards}"


WHOLE = Shard(0, 1)

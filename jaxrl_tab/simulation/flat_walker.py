"""The walker in bounded pieces, for a batch of runs on an accelerator.

A batch waits for its slowest member in every loop, and pays for every kernel that any member needs. So each run
carries its own stage, every stage does a bounded amount of work in a turn, and a costly stage starts only once enough
runs are waiting for it. Waiting changes nothing in a run, so its bits do not depend on its neighbours.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxrl_tab.primitives import arrays, compiling, counts
from jaxrl_tab.simulation import leap, stepping, taking_back
from jaxrl_tab.simulation.excursions import Excursions
from jaxrl_tab.simulation.leap import Leap
from jaxrl_tab.simulation.run import ABSENT
from jaxrl_tab.simulation.walker import Progress, Walker

# Enough work that a turn's other kernels are a small part of it, and little enough that few runs wait for long.
_CHUNKS_IN_A_TURN = 4
_MOVES_IN_A_TURN = 64
_STEPPING, _SURVEYING, _LEAPING, _MOVING, _TAKING_BACK = range(5)


class Pending(NamedTuple):
    """What a run carries from one turn to the next."""

    stage: Int[Array, ""]
    progress: Progress
    """Without its walk, which each turn makes anew from the run."""
    excursions: Excursions
    leap: Leap


def blank(walker: Walker, start: Progress) -> Pending | None:
    """Nothing pending. A walker that never leaps has nothing to carry."""
    if not walker.costs:
        return None
    caps = jnp.zeros(walker.chain.n_states, jnp.int64)
    shapes = jax.eval_shape(lambda: (walker.survey(start), leap.blank(walker.chain, start.walk, caps)))
    zeros = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
    return Pending(jnp.int32(_STEPPING), _without_walk(start), *zeros)


def take_turn(
    walker: Walker, start: Progress, pending: Pending | None, is_new: Array, is_active: Array
) -> tuple[Progress, Pending | None]:
    """Do one piece of each stage that is due.

    Args:
        walker: Of the run's current phase.
        start: The walk still to be made.
        pending: From the last turn.
        is_new: Whether the phase has just begun.
        is_active: Whether the run is unfinished.
    """
    steps = _CHUNKS_IN_A_TURN * stepping.chunk_size(walker.table, walker.backend)
    if pending is None:
        return walker.follow(start, jnp.uint32(0), jnp.int32(steps))._replace(work=jnp.int64(steps)), None
    progress = compiling.select(is_new, _without_walk(start), pending.progress)._replace(walk=start.walk)
    is_stepping = pending.stage == _STEPPING
    progress = walker.follow(progress, jnp.uint32(0), jnp.where(is_stepping, steps, 0))
    stage = jnp.where(is_stepping & walker.is_promising(progress), _SURVEYING, pending.stage)
    now = pending._replace(stage=stage, progress=progress)

    is_called = compiling.has_quorum((stage == _SURVEYING) | (stage == _LEAPING), is_active)
    now = compiling.when(is_called, lambda now: _begin_leap(walker, now, is_called), now)
    now = compiling.when(now.stage == _MOVING, lambda now: _move(walker, now), now)
    # Taking back has no bound, but is rare. Those who need it wait until they hold up few others.
    is_late = compiling.has_quorum(now.stage == _TAKING_BACK, is_active)
    now = compiling.when(is_late, lambda now: _take_back(walker, now, is_late), now)
    return now.progress._replace(work=jnp.int64(steps)), now._replace(progress=_without_walk(now.progress))


def _begin_leap(walker: Walker, now: Pending, is_called: Array) -> Pending:
    """Draw the layers of the next leap if it pays, and otherwise go back to plain steps."""
    is_first = now.stage == _SURVEYING
    excursions = compiling.when(is_called & is_first, lambda _: walker.survey(now.progress), now.excursions)
    caps, pays = walker.propose(now.progress, excursions)
    weights = counts.Weights.of(walker.chain.probabilities)
    return Pending(
        stage=arrays.ints(jnp.where(pays, _MOVING, _STEPPING)),
        progress=compiling.select(pays, now.progress, walker.after_leaps(now.progress, ~is_first)),
        excursions=excursions,
        leap=walker.draw_layers(now.progress.walk, excursions, weights, jnp.where(is_called & pays, caps, 0)),
    )


def _move(walker: Walker, now: Pending) -> Pending:
    moved = leap.move_at_once(walker.table, now.leap, now.stage == _MOVING, _MOVES_IN_A_TURN)
    has_stopped = ~moved.has_tokens_to_move
    now = now._replace(stage=jnp.where(has_stopped, _TAKING_BACK, now.stage), leap=moved)
    return _land_if(has_stopped & ~taking_back.is_needed(walker.chain, now.progress.walk, moved), walker, now)


def _take_back(walker: Walker, now: Pending, is_called: Array) -> Pending:
    return _land_if(is_called, walker, now._replace(leap=walker.take_back_if(is_called, now.progress.walk, now.leap)))


def _land_if(is_done: Array, walker: Walker, now: Pending) -> Pending:
    landed = walker.land(now.progress, now.leap)
    # A leap that ends the walk leaves nothing pending, for the next walk may be on another chain.
    stage = arrays.ints(jnp.where(landed.walk.is_running, _LEAPING, _STEPPING))
    stage, progress = compiling.select(is_done, (stage, landed), (now.stage, now.progress))
    return now._replace(stage=stage, progress=progress)


def _without_walk(progress: Progress) -> Progress:
    return progress._replace(walk=ABSENT)

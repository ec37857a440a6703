"""Walk a chain until its steps or a budget run out, by whichever exact method is fastest for each stretch.

A walk begins with plain steps, whose visits show where it dwells and how long it has to go. If that is long, the
chain is surveyed from its most visited state, and leaps follow for as long as they pay. On a CPU, lanes take the
stretches in between.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tab.primitives import arrays, compiling, counts
from jaxrl_tab.primitives.backends import Backend
from jaxrl_tab.simulation import leap, stepping, taking_back
from jaxrl_tab.simulation.chain import Chain, Walk
from jaxrl_tab.simulation.excursions import Costs, Excursions, Proposal
from jaxrl_tab.simulation.lanes import Lanes, Spliced
from jaxrl_tab.simulation.leap import Leap
from jaxrl_tab.simulation.sampling import AliasTable

_LEAD_IN = 128  # Plain steps before the first forecast.
_WORK_BETWEEN_PAUSES = 2**24  # In plain steps: about a tenth of a second.
_LANE_SPEED = 2.5  # Steps of lanes in the time of one plain step.


class Progress(NamedTuple):
    """A walk, with what has been learned about it."""

    walk: Walk
    seen: Int[Array, " S*slots"]
    """The visits since the walk last moved to another part of the chain."""
    wait: Int[Array, ""]
    """The steps to take before the next survey."""
    patience: Int[Array, ""]
    """How long to wait after a survey that finds no leap worth making. It doubles each time."""
    work: Int[Array, ""]
    """The cost so far, in plain steps."""


class _Forecast(NamedTuple):
    anchor: Int[Array, ""]
    return_time: Float[Array, ""]
    steps_seen: Int[Array, ""]
    steps_ahead: Float[Array, ""]


class Walker(NamedTuple):
    """A chain, with all that stays fixed while it is walked."""

    chain: Chain
    table: AliasTable
    lanes: Lanes | None
    """`None` to do without them."""
    costs: Costs | None
    """`None` to do without leaps."""
    backend: Backend

    def start(self, walk: Walk, history: Int[Array, " S*slots"]) -> Progress:
        """A walk with `history` as its earlier visits under the same chain."""
        patience = jnp.int64(self.costs.leap if self.costs else 0)
        return Progress(walk, history, _LEAD_IN - arrays.total(history), patience, jnp.int64(0))

    def walk(self, start: Progress) -> Progress:
        """On a CPU: walk to the end, or until it is time for a pause."""

        def leg(carry: tuple[Progress, Array]) -> tuple[Progress, Array]:
            progress, lane_patience = self._step_on(*carry)
            if self.costs:
                progress = compiling.when(self.is_promising(progress), self._leap_while_it_pays, progress)
            return progress, lane_patience

        def proceed(carry: tuple[Progress, Array]) -> Array:
            return carry[0].walk.is_running & (carry[0].work < _WORK_BETWEEN_PAUSES)

        return lax.while_loop(proceed, leg, (start, jnp.int32(_LEAD_IN)))[0]

    def _step_on(self, progress: Progress, lane_patience: Array) -> tuple[Progress, Array]:
        """A round of lanes if that pays, and otherwise plain steps. Lanes wait for `lane_patience` steps seen."""
        walk, longest = progress.walk, int(self.costs.leap) if self.costs else _WORK_BETWEEN_PAUSES
        steps = arrays.ints(jnp.clip(arrays.total(progress.seen) // 2, _LEAD_IN, max(longest, _LEAD_IN)))
        if not (lanes := self.lanes):
            return self.follow(progress, jnp.uint32(0), steps if self.costs else longest), lane_patience
        forecast = self._forecast(progress)
        length = lanes.length(walk, forecast.steps_ahead, forecast.return_time)
        spliced = lax.cond(
            (length > 0) & (forecast.steps_seen >= lane_patience) & ~self.is_promising(progress),
            lambda: lanes.splice(self.table, walk, forecast.anchor, length),
            lambda: Spliced(walk, jnp.int32(0), jnp.uint32(0), steps, jnp.bool(False)),
        )
        progress = self.follow(self._advanced(progress, spliced.walk), spliced.replay_lane, spliced.replay_steps)
        unused = jnp.maximum(progress.walk.supply.first, walk.supply.first + spliced.words_used)
        progress = progress._replace(walk=progress.walk._replace(supply=walk.supply._replace(first=unused)))
        # If the anchor was lost, forget it, and pay for the wasted lanes before trying again.
        progress = progress._replace(seen=jnp.where(spliced.derailed, 0, progress.seen))
        return progress, jnp.where(spliced.derailed, lanes.number * length, lane_patience)

    def follow(self, progress: Progress, lane: Array, steps: Array | int) -> Progress:
        """Take about so many plain steps, on one lane of the words."""
        return self._advanced(progress, stepping.follow(self.table, progress.walk, lane, steps, self.backend))

    def _leap_while_it_pays(self, start: Progress) -> Progress:
        excursions, weights = self.survey(start), counts.Weights.of(self.chain.probabilities)

        def leap_once(progress: Progress, caps: Array) -> Progress:
            now = leap.move_in_turn(self.table, self.draw_layers(progress.walk, excursions, weights, caps))
            return self.land(
                progress, self.take_back_if(taking_back.is_needed(self.chain, progress.walk, now), progress.walk, now)
            )

        def try_leap(carry: tuple[Progress, Array]) -> tuple[Progress, Array]:
            caps, pays = compiling.as_one_kernel(lambda: self.propose(carry[0], excursions))
            return compiling.when(pays, lambda progress: leap_once(progress, caps), carry[0]), pays

        def proceed(carry: tuple[Progress, Array]) -> Array:
            return carry[1] & (carry[0].work - start.work < _WORK_BETWEEN_PAUSES)

        end = lax.while_loop(proceed, try_leap, (start, jnp.bool(True)))[0]
        return self.after_leaps(end, end.work > start.work)

    def survey(self, progress: Progress) -> Excursions:
        """Survey the chain from the state visited most."""
        return Excursions.survey(self.chain, self._forecast(progress).anchor)

    def propose(self, progress: Progress, excursions: Excursions) -> Proposal:
        """The next leap, and whether it pays."""
        assert self.costs
        steps_ahead = self._forecast(progress).steps_ahead
        return excursions.propose(self.chain, progress.walk, steps_ahead, self.costs, self._speed)

    def draw_layers(self, walk: Walk, excursions: Excursions, weights: counts.Weights, caps: Array) -> Leap:
        """Begin a leap, with the layers that the survey makes all but sure."""
        costs = self.costs
        assert costs

        def next_layer(balance: Array, room: Array) -> Array:
            # Every departure that the anchor's cap allows will be made, and sends out a walker.
            is_anchor = jnp.arange(len(room)) == excursions.anchor
            sure = excursions.sure_departures(jnp.where(is_anchor, room, balance), costs)
            sure = jnp.minimum(sure, room)
            return jnp.where((arrays.total(sure) > costs.layer) | (is_anchor & (room > 0)).any(), sure, 0)

        return leap.draw_layers(self.chain, weights, leap.blank(self.chain, walk, caps), next_layer)

    def take_back_if(self, is_needed: Array, walk: Walk, stopped: Leap) -> Leap:
        """Finish a leap whose walkers have stopped."""
        no_layers: Any = None

        def take_back(_: Leap) -> Leap:
            finished = compiling.as_one_kernel(lambda: taking_back.take_back(self.chain, walk, stopped, is_needed))
            return finished._replace(layers=no_layers)

        # The layers are done with, and a branch would copy them.
        finished = compiling.when(is_needed, take_back, stopped._replace(layers=no_layers))
        return finished._replace(layers=stopped.layers)

    def land(self, progress: Progress, finished: Leap) -> Progress:
        """The progress after a leap."""
        assert self.costs
        landed = self._advanced(progress, leap.land(self.chain, progress.walk, finished))
        return landed._replace(work=progress.work + int(self.costs.leap))

    def after_leaps(self, progress: Progress, any_paid: Array) -> Progress:
        """The progress once no further leap pays. If none did, the anchor may be stale, so it is forgotten."""
        assert self.costs
        patience = jnp.where(any_paid, int(self.costs.leap), 2 * progress.patience + int(self.costs.survey))
        return progress._replace(seen=jnp.where(any_paid, progress.seen, 0), wait=patience, patience=patience)

    def is_promising(self, progress: Progress) -> Bool[Array, ""]:
        """Whether the walk looks long enough to repay a survey and the leaps after it."""
        if not self.costs:
            return jnp.bool(False)
        is_long = self._forecast(progress).steps_ahead > self._speed * (self.costs.survey + 2 * self.costs.leap)
        return is_long & (progress.wait <= 0) & progress.walk.is_running

    def _forecast(self, progress: Progress) -> _Forecast:
        visits = arrays.fold(jnp.add, progress.seen.reshape(self.chain.n_states, -1), -1)
        elapsed = arrays.total(visits)
        # A slot not seen yet may still be about to come up, which also bounds how fast the forecast grows.
        lifetimes = elapsed * (progress.walk.budget + 0.5) / (progress.seen + 0.25)
        steps_ahead = jnp.minimum(lifetimes.min(), progress.walk.steps_left)
        return _Forecast(arrays.argmax(visits), elapsed / jnp.maximum(visits.max(), 1), elapsed, steps_ahead)

    def _advanced(self, progress: Progress, walk: Walk) -> Progress:
        taken, seen = progress.walk.steps_left - walk.steps_left, progress.seen + progress.walk.budget - walk.budget
        return Progress(walk, seen, progress.wait - taken, progress.patience, progress.work + taken)

    @property
    def _speed(self) -> float:
        """How many steps the walk takes without leaps, in the time of one plain step."""
        return _LANE_SPEED if self.lanes else 1

"""The *walker* plays one *phase*: the steps for which an agent keeps one policy, so that the model is a Markov chain.

The agent's plan gives each pair a *budget* of visits. The walk ends when its steps run out, or when it is about to play
a pair whose budget is spent (`chain.Walk`). A leap's *caps* are the walker's own, smaller limits within those.

Only the *counts* of the outcomes and the last state are wanted, not their order. There are three ways to draw them,
all with the same law (up to the rounding of a step's probabilities to 2^-31), and the walker takes whichever should be
fastest:

| Way | File | Suits |
|---|---|---|
| Plain steps | `stepping.py` | Short stretches |
| Lanes: many pieces of the walk side by side | `lanes.py` | Middling stretches, on a CPU |
| Leaps: the counts of many steps in a few draws | `leap.py` | Long stretches |

A walk begins with plain steps. Their visits give a *forecast*: the state where the walk dwells most, its *anchor*, and
how long it has still to go. If that is long, the walker pays for a *survey* (`excursions.py`), which finds how often
each state is visited on the way to the anchor. Leaps are sized from the survey, and follow one another for as long as
they pay. Then plain steps or lanes finish the walk, or carry it on to a new survey.

A bad forecast or survey costs time, and never changes the law. All costs are counted in plain steps.
`Walker.walk` is the whole loop for a CPU; `flat_walker.py` calls the same methods piece by piece on an accelerator.
"""

from typing import NamedTuple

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
from jaxrl_tab.simulation.run import ABSENT
from jaxrl_tab.simulation.sampling import AliasTable

_LEAD_IN = 128  # Plain steps before the first forecast.
_WORK_BETWEEN_PAUSES = 2**24  # In plain steps: about a tenth of a second.
_LANE_SPEED = 2.5  # Steps of lanes in the time of one plain step.
_LEAPS_THAT_REPAY_A_SURVEY = 2  # The first leap stops short of the end, to be safe, so a second usually follows.


class Progress(NamedTuple):
    """A walk, with what has been learned about it."""

    walk: Walk
    visits: Int[Array, " S*slots"]
    """Those that forecasts go by. They are forgotten when the walk seems to have moved to another part of the chain."""
    wait: Int[Array, ""]
    """The steps to take before the next survey."""
    backoff: Int[Array, ""]
    """What `wait` was last set to. It doubles with each survey that finds no leap worth making."""
    work: Int[Array, ""]
    """The cost so far, in plain steps."""


class _Forecast(NamedTuple):
    anchor: Int[Array, ""]
    """The state visited most."""
    return_time: Float[Array, ""]
    """The mean number of steps from one visit to the anchor to the next."""
    steps_seen: Int[Array, ""]
    steps_ahead: Float[Array, ""]
    """Until the steps or the first budget run out."""


class _Walking(NamedTuple):
    progress: Progress
    steps_before_lanes: Int[Array, ""]
    """How many steps a forecast must rest on before lanes are tried."""


class _Leaping(NamedTuple):
    progress: Progress
    last_paid: Bool[Array, ""]


class Walker(NamedTuple):
    """A chain, with all that stays fixed while it is walked."""

    chain: Chain
    table: AliasTable
    """Draws one step of the chain from one random word."""
    lanes: Lanes | None
    """`None` to do without lanes."""
    costs: Costs | None
    """Of leaps. `None` to do without them."""
    backend: Backend

    def start(self, walk: Walk, history: Int[Array, " S*slots"]) -> Progress:
        """A walk with `history` as its earlier visits under the same chain, from before a checkpoint or a pause."""
        backoff = jnp.int64(self.costs.leap if self.costs else 0)
        return Progress(walk, visits=history, wait=_LEAD_IN - arrays.total(history), backoff=backoff, work=jnp.int64(0))

    def walk(self, start: Progress) -> Progress:
        """On a CPU: walk to the end, or until it is time for a pause, after which the run calls this again."""

        def step_then_leap(now: _Walking) -> _Walking:
            now = self._step_on(now)
            if not self.costs:
                return now
            is_promising = self.is_promising(now.progress)
            return now._replace(progress=compiling.when(is_promising, self._leap_while_it_pays, now.progress))

        def proceed(now: _Walking) -> Array:
            return now.progress.walk.is_running & (now.progress.work < _WORK_BETWEEN_PAUSES)

        return lax.while_loop(proceed, step_then_leap, _Walking(start, jnp.int32(_LEAD_IN))).progress

    def follow(self, progress: Progress, lane: Array, steps: Array | int) -> Progress:
        """Take about so many plain steps, with the random words of one lane."""
        return self._advanced(progress, stepping.follow(self.table, progress.walk, lane, steps, self.backend))

    def is_promising(self, progress: Progress) -> Bool[Array, ""]:
        """Whether the walk looks long enough to repay a survey and the leaps after it."""
        if not self.costs:
            return jnp.bool(False)
        cost = self.costs.survey + _LEAPS_THAT_REPAY_A_SURVEY * self.costs.leap
        is_long = self._forecast(progress).steps_ahead > self._speed * cost
        return is_long & (progress.wait <= 0) & progress.walk.is_running

    def survey(self, progress: Progress) -> Excursions:
        """Survey the chain from the state visited most."""
        return Excursions.survey(self.chain, self._forecast(progress).anchor)

    def propose(self, progress: Progress, excursions: Excursions) -> Proposal:
        """The caps of the next leap, and whether it pays."""
        assert self.costs
        steps_ahead = self._forecast(progress).steps_ahead
        return excursions.propose(self.chain, progress.walk, steps_ahead, self.costs, self._speed)

    def draw_layers(self, walk: Walk, excursions: Excursions, weights: counts.Weights, caps: Array) -> Leap:
        """Begin a leap, with the layers that the survey makes all but sure."""
        costs = self.costs
        assert costs

        def next_layer(balance: Array, caps_left: Array) -> Array:
            # The caps are set so that the anchor's is all but sure to be used up. Each such departure is a token.
            is_anchor = jnp.arange(len(caps_left)) == excursions.anchor
            sure = jnp.minimum(excursions.sure_departures(jnp.where(is_anchor, caps_left, balance), costs), caps_left)
            # A layer of fewer departures than it costs is left to single steps.
            return jnp.where((arrays.total(sure) > costs.layer) | (is_anchor & (caps_left > 0)).any(), sure, 0)

        return leap.draw_layers(self.chain, weights, leap.blank(self.chain, walk, caps), next_layer)

    def take_back_if(self, is_needed: Array, walk: Walk, stopped: Leap) -> Leap:
        """Finish a leap whose tokens have all stopped."""

        def take_back(_: Leap) -> Leap:
            finished = compiling.as_one_kernel(lambda: taking_back.take_back(self.chain, walk, stopped, is_needed))
            return finished._replace(layers=ABSENT)

        # The layers are done with, and a branch would copy them.
        finished = compiling.when(is_needed, take_back, stopped._replace(layers=ABSENT))
        return finished._replace(layers=stopped.layers)

    def land(self, progress: Progress, finished: Leap) -> Progress:
        """The progress after a leap, whose cost does not depend on its length."""
        assert self.costs
        landed = self._advanced(progress, leap.land(self.chain, progress.walk, finished))
        return landed._replace(work=progress.work + int(self.costs.leap))

    def after_leaps(self, progress: Progress, any_paid: Array) -> Progress:
        """The progress once no further leap pays. If none did, the anchor may be stale, so it is forgotten."""
        assert self.costs
        backoff = jnp.where(any_paid, int(self.costs.leap), 2 * progress.backoff + int(self.costs.survey))
        return progress._replace(visits=jnp.where(any_paid, progress.visits, 0), wait=backoff, backoff=backoff)

    def _step_on(self, now: _Walking) -> _Walking:
        """A round of lanes if that pays, and otherwise plain steps."""
        progress, walk = now.progress, now.progress.walk
        # Look again after half as many steps as have been seen, but never later than a leap would have taken.
        longest = int(self.costs.leap) if self.costs else _WORK_BETWEEN_PAUSES
        steps = arrays.ints(jnp.clip(arrays.total(progress.visits) // 2, _LEAD_IN, max(longest, _LEAD_IN)))
        if not (lanes := self.lanes):
            return now._replace(progress=self.follow(progress, jnp.uint32(0), steps if self.costs else longest))

        forecast = self._forecast(progress)
        length = lanes.length(walk, forecast.steps_ahead, forecast.return_time)
        spliced = lax.cond(
            (length > 0) & (forecast.steps_seen >= now.steps_before_lanes) & ~self.is_promising(progress),
            lambda: lanes.splice(self.table, walk, forecast.anchor, length),
            lambda: Spliced.without_lanes(walk, steps),
        )
        # If a budget ran out in some lane, plain steps with that lane's words find the exact place. Without a round of
        # lanes the same call takes new steps, so that its code is compiled only once.
        progress = self.follow(self._advanced(progress, spliced.walk), spliced.replay_lane, spliced.replay_steps)
        # No word may serve twice, so the stream goes on after all that either has used.
        position = jnp.maximum(progress.walk.stream.position, walk.stream.position + spliced.words_used)
        progress = progress._replace(walk=progress.walk._replace(stream=walk.stream._replace(position=position)))
        # If the anchor was lost, forget it, and pay for the wasted lanes before trying again.
        progress = progress._replace(visits=jnp.where(spliced.lost_anchor, 0, progress.visits))
        return _Walking(progress, jnp.where(spliced.lost_anchor, lanes.number * length, now.steps_before_lanes))

    def _leap_while_it_pays(self, start: Progress) -> Progress:
        """One survey, and the leaps that it is good for."""
        excursions, weights = self.survey(start), counts.Weights.of(self.chain.probabilities)

        def leap_once(progress: Progress, caps: Array) -> Progress:
            drawn = self.draw_layers(progress.walk, excursions, weights, caps)
            stopped = leap.move_in_turn(self.table, drawn)
            is_needed = taking_back.is_needed(self.chain, progress.walk, stopped)
            return self.land(progress, self.take_back_if(is_needed, progress.walk, stopped))

        def try_leap(now: _Leaping) -> _Leaping:
            caps, pays = compiling.as_one_kernel(lambda: self.propose(now.progress, excursions))
            return _Leaping(compiling.when(pays, lambda progress: leap_once(progress, caps), now.progress), pays)

        def proceed(now: _Leaping) -> Array:
            return now.last_paid & (now.progress.work - start.work < _WORK_BETWEEN_PAUSES)

        end = lax.while_loop(proceed, try_leap, _Leaping(start, jnp.bool(True))).progress
        return self.after_leaps(end, any_paid=end.work > start.work)

    def _forecast(self, progress: Progress) -> _Forecast:
        by_state = arrays.fold(jnp.add, progress.visits.reshape(self.chain.n_states, -1), -1)
        steps_seen = arrays.total(by_state)
        # How long each slot's budget lasts at its rate so far. The fractions give a slot not seen yet a small rate,
        # since it may be about to come up. That also bounds how fast the forecast can grow.
        lifetimes = steps_seen * (progress.walk.budget + 0.5) / (progress.visits + 0.25)
        return _Forecast(
            anchor=arrays.argmax(by_state),
            return_time=steps_seen / jnp.maximum(by_state.max(), 1),
            steps_seen=steps_seen,
            steps_ahead=jnp.minimum(lifetimes.min(), progress.walk.steps_left),
        )

    def _advanced(self, progress: Progress, walk: Walk) -> Progress:
        """The progress once its walk has moved on to `walk`. The budget that was spent shows the visits."""
        taken = progress.walk.steps_left - walk.steps_left
        visits = progress.visits + progress.walk.budget - walk.budget
        return progress._replace(walk=walk, visits=visits, wait=progress.wait - taken, work=progress.work + taken)

    @property
    def _speed(self) -> float:
        """How many steps the walk takes without leaps, in the time of one plain step."""
        return _LANE_SPEED if self.lanes else 1

"""Leaps, lanes and plain steps have the law of a plain loop, and the comparison notices when they do not."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab.primitives import backends, compiling, counts, random
from jaxrl_tab.simulation import flat_walker, leap, sampling, stepping, taking_back
from jaxrl_tab.simulation.chain import Chain, Walk
from jaxrl_tab.simulation.excursions import Costs, Excursions
from jaxrl_tab.simulation.lanes import Lanes
from jaxrl_tab.simulation.walker import Walker
from tests.plain import walks as plain

pytestmark = pytest.mark.usefixtures("float64")

RUNS, STEPS = 6000, 380
CHAINS = {
    "mixing": [[0.4, 0.6, 0, 0], [0.05, 0.6, 0.35, 0], [0, 0.3, 0.3, 0.4], [0.1, 0, 0.4, 0.5]],
    "periodic": [[0, 0.3, 0, 0.7], [0.5, 0, 0.5, 0], [0, 0.9, 0, 0.1], [0.2, 0, 0.8, 0]],
    "transient": [[0.97, 0.03, 0, 0], [0, 0.9, 0.1, 0], [0, 0, 0.3, 0.7], [0, 0, 0.6, 0.4]],
    "multichain": [[0.96, 0.02, 0.02, 0], [0, 1, 0, 0], [0, 0, 0.1, 0.9], [0, 0, 0.5, 0.5]],
    "nearly split": [[0.6, 0.39, 0.01, 0], [0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5], [0.02, 0, 0.49, 0.49]],
}
# A second slot follows the mixing chain. Under the first policy it is never drawn.
POLICIES = {
    "deterministic": np.array([[1.0, 0]] * 4),
    "randomised": np.array([[0.9, 0.1], [0.5, 0.5], [1, 0], [0.8, 0.2]]),
}
BUDGET = np.array([[150, 12], [110, 50], [130, 1], [140, 20]])
CAPS = np.array([60, 45, 70, 50])
# So cheap, and with so little caution, that short walks leap often, and often have to take steps back.
COSTS = Costs(survey=5, leap=10, layer=2, undo=0.1, caution=0.2, episodes=4)
LANES = Lanes(number=4, longest=12)


def transitions(name):
    return np.stack([CHAINS[name], CHAINS["mixing"]], 1)


def chain_of(p, policy):
    chain = Chain((policy[..., None] * p).reshape(4, 8), jnp.tile(jnp.arange(4, dtype=jnp.int32), (4, 2)), policy)
    return chain, sampling.alias_table(chain.probabilities, chain.next_states)


def first_walk(budget, steps, key_data):
    return Walk(
        jnp.int32(0),
        jnp.int64(steps),
        budget.ravel(),
        jnp.zeros(32, int),
        jnp.int32(-1),
        random.Stream(key_data, jnp.int64(0)),
    )


def one_leap(p, policy, key_data, boldness):
    """A leap whose layers are guesses that know nothing of the chain."""
    (chain, table), walk = chain_of(p, policy), first_walk(BUDGET, STEPS, key_data)
    start, weights = leap.blank(chain, walk, jnp.array(CAPS)), counts.Weights.of(chain.probabilities)

    def guess(balance, caps_left):
        return jnp.where(caps_left > 30, jnp.clip(boldness * caps_left + balance, 0, caps_left), 0).astype(int)

    now = leap.draw_layers(chain, weights, start, guess)
    now = leap.move_in_turn(table, now) if backends.current().is_cpu else leap.move_at_once(table, now, True, STEPS)
    walker = Walker(chain, table, lanes=None, costs=None, backend=backends.current())
    finished = walker.take_back_if(taking_back.is_needed(chain, walk, now), walk, now)
    return leap.land(chain, walk, finished)


def whole_walk(p, policy, key_data, steps, lanes=None, costs=None):
    """With its scale of 8 times `BUDGET`, a walk is long enough for several leaps."""
    walker = Walker(*chain_of(p, policy), lanes, costs, backends.current())
    start = walker.start(first_walk(scale(costs) * BUDGET, scale(costs) * steps, key_data), jnp.zeros(8, int))
    if backends.current().is_cpu:
        return walker.walk(start).walk

    def turn(carry):
        return flat_walker.take_turn(walker, *carry, False, carry[0].walk.is_running)

    return jax.lax.while_loop(lambda carry: carry[0].walk.is_running, turn, (start, flat_walker.blank(walker, start)))[
        0
    ].walk


def scale(costs):
    return 8 if costs else 1


@functools.cache
def batched(function, device, **options):
    def run(p, policy, key_data, number):
        with jt.accelerator_settings() if device == "accelerator" else contextlib.nullcontext():
            return compiling.as_one_kernel(lambda: function(p, policy, key_data, number, **options))

    program = jax.jit(jax.vmap(run, (None, None, 0, None)))

    def on_its_device(*arguments):
        with jax.default_device(jax.devices("cpu" if device == "cpu" else None)[0]):
            return program(*arguments)

    return on_its_device


def ours(program, name, policy, number, runs=RUNS):
    keys = jax.random.bits(jax.random.key(0), (runs, 2), jnp.uint32)
    walks = program(transitions(name), POLICIES[policy], keys, number)
    state, table = np.asarray(walks.state), np.asarray(walks.counts).reshape(runs, 4, 2, 4)
    # One unbroken path: every state is left as often as it is entered, but for the two ends.
    assert_array_equal(table.sum((1, 2)) - table.sum((2, 3)), np.eye(4)[state] - np.eye(4)[0])
    assert not np.ptp(table.sum(3).reshape(runs, 8) + walks.budget, axis=0).any()
    assert not np.ptp(table.sum((1, 2, 3)) + walks.steps_left)
    return state, table, np.asarray(walks.refused) >= 0


@functools.cache
def plain_leap(name, policy):
    return plain.walks(transitions(name), BUDGET, STEPS, RUNS, CAPS, POLICIES[policy])


@functools.cache
def plain_walk(name, policy, times=1, runs=RUNS):
    return plain.walks(transitions(name), times * BUDGET, times * STEPS, runs, policy=POLICIES[policy])


@pytest.mark.parametrize("device", ["cpu", "accelerator"])
def test_a_leap_has_the_plain_law_whatever_its_layers(device):
    cases = [(name, policy, boldness) for name in CHAINS for policy in POLICIES for boldness in (0.3, 0.7)]
    for name, policy, boldness in cases[:: 1 if device == "cpu" else 3]:
        leaps = ours(batched(one_leap, device), name, policy, boldness, RUNS if device == "cpu" else RUNS // 3)
        assert plain.least_p_value(leaps, plain_leap(name, policy)) > 1e-3 / len(cases), (name, policy, boldness)


@pytest.mark.parametrize(
    ("device", "lanes", "costs", "runs"),
    [("cpu", LANES, None, RUNS), ("cpu", LANES, COSTS, 2000), ("accelerator", None, COSTS, 300)],
    ids=["lanes", "leaps", "flat loop"],
)
def test_a_walk_has_the_plain_law_however_it_ends(device, lanes, costs, runs, monkeypatch):
    monkeypatch.setattr("jaxrl_tab.simulation.walker._LEAD_IN", 8)
    monkeypatch.setattr(flat_walker, "_MOVES_IN_A_TURN", 5)  # So that leaps span several turns.
    monkeypatch.setattr(stepping, "_LONGEST_CHUNK", 8)
    endings = set()
    for name in CHAINS:
        for policy in POLICIES:
            walks = ours(batched(whole_walk, device, lanes=lanes, costs=costs), name, policy, STEPS, runs)
            assert (
                plain.least_p_value(
                    walks, plain_walk(name, policy, scale(costs), min(2 * runs, RUNS) if not costs else 2000)
                )
                > 1e-4
            ), (name, policy)
            endings |= set(walks[2].tolist())
    assert endings == {True, False}  # By a budget, and by the steps.


def test_no_leap_is_proposed_from_a_state_that_cannot_be_left():
    """It would be drawn, taken back whole, and proposed again."""
    chain = chain_of(transitions("mixing"), POLICIES["deterministic"])[0]
    chain = chain._replace(
        probabilities=jnp.asarray(chain.probabilities).at[2, :4].set(jnp.array([0, 0.5, 0.5 - 1e-7, 1e-7]))
    )
    walk = first_walk(jnp.full((4, 2), 10**9).at[3].set(0), 10**9, None)

    @jax.jit
    def pays(state):
        return (
            Excursions.survey(chain, 1)
            .propose(chain, walk._replace(state=state), 1e9, Costs.of(4, 4, backends.current()), 1)
            .pays
        )

    assert pays(1) and not pays(3)


def keeps_cycles(monkeypatch):
    monkeypatch.setattr(taking_back, "_pop_cycles", lambda chain, stacks, is_end: stacks)


def forgets_the_last_single_step(monkeypatch):
    move = leap.move_in_turn
    monkeypatch.setattr(leap, "move_in_turn", lambda table, now: move(table, now)._replace(last=now.last))


def takes_back_the_first_outcome(monkeypatch):
    uniforms = random.Stream.uniforms
    monkeypatch.setattr(random.Stream, "uniforms", lambda *given: uniforms(*given) ** (1.3 if len(given) == 1 else 1))


@pytest.mark.parametrize(
    ("plant", "boldness"),
    [(keeps_cycles, 1.0), (forgets_the_last_single_step, 0.3), (takes_back_the_first_outcome, 1.0)],
)
def test_the_comparison_catches_a_bias_planted_in_a_leap(plant, boldness, monkeypatch):
    plant(monkeypatch)
    leaps = ours(batched.__wrapped__(one_leap, "cpu"), "nearly split", "deterministic", boldness)
    assert plain.least_p_value(leaps, plain_leap("nearly split", "deterministic")) < 1e-6


class DropsLostLanes(Lanes):
    """A tempting mistake: whenever the first lane does not come home, throw the round away."""

    def splice(self, table, walk, anchor, length):
        spliced = super().splice(table, walk, anchor, length)
        dropped = spliced._replace(walk=walk, replay_steps=0 * spliced.replay_steps, lost_anchor=False)
        return compiling.select(spliced.walk.state != anchor, dropped, spliced)


class SharesWordsBetweenLanes(Lanes):
    def _words(self, stream, times, lanes):
        return super()._words(stream, times, lanes // 2)


@pytest.mark.parametrize("biased", [DropsLostLanes, SharesWordsBetweenLanes])
def test_the_comparison_catches_a_bias_planted_in_lanes(biased, monkeypatch):
    monkeypatch.setattr("jaxrl_tab.simulation.walker._LEAD_IN", 8)
    walks = ours(batched.__wrapped__(whole_walk, "cpu", lanes=biased(*LANES)), "nearly split", "deterministic", STEPS)
    assert plain.least_p_value(walks, plain_walk("nearly split", "deterministic")) < 1e-6


@pytest.mark.parametrize("composed_states", [0, 4])
def test_every_way_of_stepping_gives_the_same_bits(composed_states, monkeypatch):
    monkeypatch.setattr(stepping, "_COMPOSED_STATES", composed_states)
    monkeypatch.setattr(stepping, "_ROW", 4)
    table = chain_of(transitions("mixing"), POLICIES["randomised"])[1]

    def both(words, caps_left):
        walk = first_walk(jnp.array(BUDGET // 20), 100, words[:2])
        return [play(table, walk, words, caps_left) for play in (stepping.play_in_turn, stepping.play_at_once)]

    words = jax.random.bits(jax.random.key(1), (500, 16), jnp.uint32)
    in_turn, at_once = jax.jit(jax.vmap(both))(words, jnp.arange(500, dtype=jnp.int32) % 17)
    jax.tree.map(assert_array_equal, in_turn, at_once)
    assert 0.2 < (in_turn.refused >= 0).mean() < 0.8


def test_words_do_not_repeat_past_32_bits():
    firsts, offsets = [0, 2**23, 2**32 - 500, 2**33, 2**49], np.arange(1000)
    streams = [random.Stream(jnp.uint32([1, 2]), jnp.int64(first)) for first in firsts]
    words = np.stack([stream.uniforms(offsets, substream) for stream in streams for substream in (0, 1, 63)])
    assert len(np.unique(words)) == words.size
    assert_array_equal(streams[2].words(offsets[600:]), streams[2].after(600).words(offsets[:400]))

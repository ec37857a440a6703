"""Gap regret: the sum over visits of the action gaps."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.experiments.storing import results
from jaxrl_tab.simulation.reference import Reference
from jaxrl_tab.simulation.schedule import Schedule
from tests.helpers import deterministic

pytestmark = pytest.mark.usefixtures("quick_compilation")

RIVER = jt.envs.riverswim()


def sweep(**options):
    settings = {"envs": {"river": RIVER}, "agents": {"tuned": agents.UCRL2(scale=0.1)}, "seeds": 4}
    return jt.sweep(**settings | {"steps": 5000, "checkpoints": 4} | options)


def test_gap_regret_is_regret_without_the_noise():
    data = sweep(seeds=1000, details=True).squeeze()
    with jax.enable_x64(True):
        gaps, span = np.asarray(jt.action_gaps(RIVER.on_host())), float(jt.bias_span(RIVER))
    assert_allclose(data["gap_regret"][:, -1], (data["visits"].values * gaps).sum((1, 2)), rtol=1e-6)
    assert (data["gap_regret"] >= 0).all() and (data["gap_regret"].diff("step") >= 0).all()
    difference = data["regret"] - data["gap_regret"]
    assert (abs(difference.mean("seed")) <= span + 4 * difference.std("seed") / 1000**0.5).all()
    assert data["gap_regret"][:, -1].std() < data["regret"][:, -1].std()


@pytest.mark.parametrize("length", [(10**13, None, None), (10**6, None, None), (None, 7, 10**12)])
def test_actions_that_tie_have_no_gap_at_all(length):
    rng = np.random.default_rng(0)
    transitions, potential = rng.dirichlet(np.ones(6), (6, 2)), rng.random(6)
    # Every action is optimal, by a different sum. Over a horizon that needs every state to be worth the same.
    rewards = 0.3 + potential[:, None] - transitions @ potential if length[0] else np.full((6, 2), 0.3)
    rewards[0, 1] -= 1e-7
    reference = Reference.of(jt.MDP.from_arrays(transitions, rewards).on_host(), Schedule.of(*length, 1))
    gaps = reference.average_gaps.bias if length[0] else reference.gaps[0]
    assert np.flatnonzero(gaps).tolist() == [1]
    assert_allclose(gaps[0, 1], 1e-7, rtol=1e-3)


def test_an_action_that_loses_gain_costs_that_gain_at_every_step():
    class Rash(agents.PhasedAgent):
        def plan(self, state, statistics, key):
            return state, agents.Plan(jax.numpy.ones(2, int))

    trap = deterministic([[0, 1], [1, 1]], [[0.75, 0.25], [0.25, 0.25]])
    with pytest.warns(jt.JaxrlTabWarning, match="does not communicate"):
        run = jt.simulate(Rash(), trap, jax.random.key(0), steps=1000, checkpoints=[100])
    assert_allclose(run.gap_regret, [50, 500], atol=0.51)


def test_runs_saved_without_gap_regret_are_kept_and_marked(tmp_path):
    out, whole = tmp_path / "r.nc", sweep()
    results.save_results(sweep(seeds=2).drop_vars("gap_regret"), out)
    with pytest.warns(jt.JaxrlTabWarning, match="gap_regret is NaN in 2 runs"):
        data = sweep(out=out)
    assert_array_equal(data["regret"], whole["regret"])
    assert_array_equal(data["gap_regret"], whole["gap_regret"].where(whole["seed"] >= 2))


def test_in_episodes_it_is_the_pseudo_regret_even_for_runs_saved_without_it(tmp_path):
    options = {"agents": {"random": agents.Random()}, "steps": None, "horizon": 8, "episodes": 20}
    results.save_results(sweep(seeds=2, **options).drop_vars("gap_regret"), tmp_path / "r.nc")
    data = sweep(out=tmp_path / "r.nc", **options)
    assert_array_equal(data["gap_regret"], data["pseudo_regret"])
    assert (data["gap_regret"][..., -1] > 0).all()

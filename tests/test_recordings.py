"""What a sweep records on request, and static parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.experiments.describing import agent_specs
from jaxrl_tab.experiments.storing import variables
from tests.counting import runs_played
from tests.test_saved_work import interrupted_sweep

pytestmark = pytest.mark.usefixtures("quick_compilation")

RIVER, CREEK = jt.envs.riverswim(), jt.envs.riverswim(3)


class Clockwork(agents.PhasedAgent):
    """Swims left in phases of two steps, and remembers when the last few began."""

    window: int = agents.parameter(2, 1, static=True)

    def init(self, statistics):
        return {"starts": jnp.full(self.window, -1), "key": jax.random.key(7)}

    def plan(self, state, statistics, key):
        starts = jnp.append(state["starts"][1:], statistics.time)
        return state | {"starts": starts}, agents.Plan(jnp.zeros(statistics.task.n_states, int), duration=2)

    def report(self, state, statistics):
        return {"left": statistics.visits[:, 0]}


class Counter(agents.StepAgent):
    """Its state has a name in common with Clockwork's, but no axes."""

    def init(self, task):
        return {"starts": 0}

    def act(self, state, now, key):
        return 0

    def update(self, state, step):
        return {"starts": state["starts"] + 1}

    def policy(self, state, task):
        return jnp.zeros(task.n_states, int)


EVERYTHING = {
    "envs": {"creek": CREEK, "river": RIVER},
    "agents": {"counter": Counter(), "clockwork": Clockwork()},
    "seeds": 3,
    "steps": 150,
    "checkpoints": [50],
    "record": ["visits", "reports", "phases", "agent_state"],
}


@pytest.fixture(scope="module")
def data():
    return jt.sweep(**EVERYTHING)


def test_the_table_of_variables_describes_what_is_written(data):
    for name in data.variables.keys() & variables.TABLE.keys():
        variable = variables.TABLE[name]
        axes = tuple("step" if axis == variables.TIME else axis for axis in variable.axes if axis != "h")
        assert data[name].dims == axes and np.issubdtype(data[name].dtype, variable.dtype), name
    assert {variables.PHASE_RECORD + field for field in jt.PhaseRecord._fields} <= variables.TABLE.keys()


def test_visits_and_array_reports_are_padded_across_models(data):
    visits = data["visits_over_time"]
    assert visits.dims == ("env", "agent", "seed", "step", "state", "action")
    assert (visits.clip(0).sum(["state", "action"]) == data["step"]).all()
    assert (visits.sel(env="creek")[..., 3:, :] == -1).all()
    left = visits.sel(agent="clockwork", action="left")
    assert_array_equal(data["left"].sel(agent="clockwork"), left.where(left >= 0))
    assert data["left"].sel(agent="counter").isnull().all()


def test_more_phases_than_usual_are_all_recorded(data):
    assert jt.theory.phase_bound(150, 3, 2) + 6 < 75
    assert (data["phase_record_start"].sel(agent="clockwork") == np.arange(1, 150, 2)).all()
    assert (data["phase_record_start"].sel(agent="counter") == -1).all()


def test_a_final_state_is_rebuilt(data):
    run = data.sel(env="river", seed=1)
    state = jt.final_state(run.sel(agent="clockwork"), Clockwork(), RIVER)
    assert state["starts"].tolist() == [147, 149] and state["starts"].dtype == np.int64
    assert state["key"] == jax.random.key(7)
    assert jt.final_state(run.sel(agent="counter"), Counter(), RIVER) == {"starts": 150}
    with pytest.raises(ValueError, match="not of Clockwork"):
        jt.final_state(run.sel(agent="counter"), Clockwork(), RIVER)


def test_recordings_survive_resuming_extending_and_merging(data, tmp_path, monkeypatch):
    out, played = tmp_path / "r.nc", runs_played(monkeypatch)
    jt.sweep(**EVERYTHING | {"envs": {"creek": CREEK}, "agents": {"clockwork": Clockwork()}}, out=out)
    interrupted_sweep(**EVERYTHING, out=out)
    xr.testing.assert_identical(jt.sweep(**EVERYTHING, out=out), data)
    assert played == [3, 3, 9, 0]  # On the creek, Clockwork is played again with more room.
    xr.testing.assert_identical(jt.load_results(out), data)
    shards = [tmp_path / f"{index}.nc" for index in range(2)]
    for index, path in enumerate(shards):
        jt.sweep(**EVERYTHING, out=path, shard=(index, 2))
    xr.testing.assert_identical(jt.merge(shards), data)
    with pytest.raises(FileExistsError, match="differ in record"):
        jt.sweep(**EVERYTHING | {"record": []}, out=out)


def test_the_record_of_phases_adds_up_to_the_run():
    data = jt.sweep({"river": RIVER}, {"ucrl2": agents.UCRL2()}, seeds=4, steps=1000, checkpoints=4, record=["phases"])
    end = data.isel(step=-1)
    assert_array_equal((data["phase_record_length"] >= 0).sum("recorded_phase"), end["phases"])
    assert_allclose(data["phase_record_regret"].sum("recorded_phase"), end["pseudo_regret"])
    terms = sum(data[f"phase_record_{term}_term"] for term in ("reward", "transition", "martingale", "optimism"))
    assert_allclose(terms, data["phase_record_regret"], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"record": "visits"}, "must be a list"),
        ({"record": ["visit"]}, "did you mean 'visits'"),
        ({"agents": {"counter": Counter()}}, "needs a phased agent"),
        ({"seeds": 10**5, "steps": 500, "checkpoints": 500}, "what record asks for"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_before_any_run(options, message, monkeypatch):
    played = runs_played(monkeypatch)
    with pytest.raises(ValueError, match=message):
        jt.sweep(**EVERYTHING | options)
    assert not played


def test_a_static_parameter_sets_a_shape_and_tells_agents_apart():
    wide = agent_specs.build_agent(f"{__name__}:Clockwork:window=3e0")
    assert repr(wide) == "Clockwork(window=3)" and jax.tree.leaves(wide) == []
    data = jt.sweep({"river": RIVER}, {"2": Clockwork(), "3": wide}, seeds=1, steps=6, record=["agent_state"]).squeeze()
    assert_array_equal(data["agent_state.starts"], [[3, 5, np.nan], [1, 3, 5]])
    assert data["window"].values.tolist() == [2, 3] and len(set(data["agent_digest"].values)) == 2
    assert "left" not in data and "visits_over_time" not in data


@pytest.mark.parametrize("window", [2.5, 0, True, "3", [2, 3], None])
def test_a_static_parameter_is_one_whole_number(window):
    with pytest.raises(ValueError, match="Clockwork's window"):
        Clockwork(window=window)

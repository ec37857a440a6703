"""The accelerator's flat loop, and the choice of device."""

import jax
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import agents
from jaxrl_tab.experiments.running import blocks, devices, pacing
from jaxrl_tab.experiments.running.pairings import Pairing
from jaxrl_tab.experiments.running.sweep import Sweep
from jaxrl_tab.simulation.schedule import Schedule

RIVER = jt.envs.riverswim()
has_no_accelerator = pytest.mark.skipif(jax.default_backend() != "cpu", reason="it needs a machine with none")


def sweep(**options):
    return jt.sweep({"river": RIVER}, {"ucrl2": agents.UCRL2()}, **{"seeds": 3, "steps": 1000} | options)


@pytest.mark.thorough
def test_the_main_job_in_the_flat_loop_whatever_the_block(monkeypatch):
    with jt.accelerator_settings():
        options = {"steps": 10**6, "checkpoints": [10**5], "device": jax.default_backend()}
        crowd = sweep(seeds=48, **options).squeeze()
        monkeypatch.setattr(pacing, "_CALL_SECONDS", 0.002)  # Many pauses.
        few = sweep(seeds=[40, 3], **options).squeeze()
    assert_allclose(crowd["pseudo_regret"].mean("seed"), [27_700, 66_200], rtol=0.07)
    assert_allclose(crowd["phases"].mean("seed"), [86, 97], rtol=0.03)
    assert_array_equal(few["regret"], crowd["regret"].sel(seed=[40, 3]))


def pairings_of(agent, seeds, **length):
    schedule = Schedule.of(*(length.get(name) for name in ("steps", "horizon", "episodes", "checkpoints")))
    return Sweep({"river": RIVER}, {"a": agent}, seeds, schedule, None, False, "auto")._pairings()


def test_an_accelerators_block_is_as_wide_as_the_sweep_and_the_memory_allow():
    class Card:
        def __init__(self, size):
            self.memory_stats = lambda: {"bytes_limit": size}

    setup = pairings_of(agents.UCRL2(), 1, steps=10**6)[0].setup
    with jt.accelerator_settings():
        assert [blocks.width(setup, 40, runs, Card(60e9)) for runs in (1, 200, 131_072)] == [1, 256, 131_072]
        assert 1000 < blocks.width(setup, 40, 131_072, Card(1e9)) < 20_000


@pytest.fixture
def with_a_gpu(monkeypatch):
    """A host of 16 cores that seems to have a GPU, as far as the choice goes."""
    cpus = devices.local("cpu")
    monkeypatch.setattr(devices, "local", lambda platform: cpus[:1] if platform in ("cpu", "gpu") else ())
    monkeypatch.setattr(devices, "cores", lambda: 16)
    monkeypatch.setattr(devices, "accelerator", lambda: "gpu")
    monkeypatch.setattr(Pairing, "_device", cpus[0])


@pytest.mark.parametrize(
    ("agent", "seeds", "length", "platform"),
    [
        (agents.UCRL2(), 256, {"steps": 10**6}, "cpu"),
        (agents.UCRL2(), 1024, {"steps": 10**12}, "cpu"),
        (agents.QLearning(), 1024, {"steps": 10**5}, "cpu"),
        (agents.QLearning(), 65_536, {"steps": 10**6}, "gpu"),
        (agents.UCBVI(), 65_536, {"horizon": 20, "episodes": 5000}, "gpu"),
        (agents.RMaxE(), 65_536, {"horizon": 20, "episodes": 5000}, "cpu"),
    ],
)
def test_each_part_goes_where_it_should_be_faster_unless_told_or_begun(agent, seeds, length, platform, with_a_gpu):
    pairings, other = pairings_of(agent, seeds, **length), {"cpu": "gpu", "gpu": "cpu"}[platform]
    for device, saved, expected in [
        ("auto", [], platform),
        (other, [], other),
        ("auto", [other], other),
        (platform, [other], platform),
        ("auto", ["tpu"], platform),
    ]:
        assert devices.place(pairings, seeds, device, [saved])[0].platform == expected


def test_a_result_records_its_device_and_a_resume_is_told(tmp_path, monkeypatch):
    first = sweep(device="cpu", out=tmp_path / "r.nc")
    assert first.attrs["device"].startswith("cpu")
    told, place = [], devices.place
    monkeypatch.setattr(devices, "place", lambda *arguments: told.append(arguments[3]) or place(*arguments))
    extended = sweep(seeds=5, out=tmp_path / "r.nc")
    assert told == [[["cpu"]]]
    xr.testing.assert_identical(extended, sweep(seeds=np.arange(5), device="cpu"))


@has_no_accelerator
def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(ValueError, match=r"device is gpu, but JAX finds only: cpu.*cuda"):
        sweep(device="gpu")
    with pytest.raises(ValueError, match="unknown device 'gpus'"):
        sweep(device="gpus")

"""The revision must rise whenever runs change. `python -m tests.test_revision` records a new revision's runs."""

import dataclasses
import json
from pathlib import Path

import jax
import pytest

import jaxrl_tab as jt
from jaxrl_tab.experiments.storing import revisions

RECORD = Path(__file__).parent / "fixtures" / "revision.json"
# One agent for each of the simulator's loops, and one that samples.
STUDIES = [
    {"agents": ["ucrl2", "psrl", "q-learning"], "steps": 1000, "checkpoints": 4},
    {"agents": ["ucbvi"], "horizon": 5, "episodes": 200, "checkpoints": 4},
]


def behaviour():
    defaults = {
        name: {field.name: field.default for field in dataclasses.fields(kind)}
        for name, kind in jt.agents.CATALOGUE.items()
    }
    regrets = {}
    for study in STUDIES:
        data = jt.Study(envs="riverswim", seeds=2, **study).run()
        regrets |= dict(zip(study["agents"], data["regret"].values[0, :, :, -1].round(3).tolist(), strict=True))
    return {"revision": revisions.REVISION, "defaults": defaults, "regrets": regrets}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the runs were recorded on a CPU")
def test_runs_and_defaults_are_those_recorded_for_this_revision():
    advice = "update experiments/storing/revisions.py as it describes, and then run: python -m tests.test_revision"
    assert behaviour() == json.loads(RECORD.read_text()), advice


@pytest.mark.parametrize(
    ("algorithm", "settings", "steps", "changed"),
    [
        ("ucrl2", {}, 10**9, False),
        ("ucrl2", {"scale": 0.99}, 10, True),
        ("ucbvi", {"scale": 0.1}, 10, False),
        ("tsde", {}, 10, True),
        ("episodic-psrl", {"prior": 1.0}, 10, False),
        ("scal", {}, 10, True),
        ("scal", {"span_bound": 3.0}, 10, False),
        ("q-learning", {}, 10**7, True),
    ],
)
def test_only_pairings_whose_law_has_changed_are_outdated(algorithm, settings, steps, changed):
    changes = revisions.changes_to(revisions.Traits(algorithm, settings, 6, steps))
    assert bool(changes) == changed and all(change.revision <= revisions.REVISION for change in changes)


if __name__ == "__main__":
    RECORD.write_text(json.dumps(behaviour(), indent=1) + "\n")

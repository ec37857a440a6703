"""A pairing: one agent on one model, with all that its runs share."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTreeDef

from jaxrl_tab import agents
from jaxrl_tab.agents import code_digest
from jaxrl_tab.agents.fingerprint import fingerprint, report_shapes, traced_as
from jaxrl_tab.experiments.describing.agent_specs import ALGORITHMS
from jaxrl_tab.experiments.describing.seeds import key_data
from jaxrl_tab.experiments.running.environments import Environment
from jaxrl_tab.experiments.storing import revisions, variables
from jaxrl_tab.experiments.storing.provenance import Provenance
from jaxrl_tab.experiments.storing.reuse import Request
from jaxrl_tab.primitives.backends import Backend
from jaxrl_tab.simulation import agent_calls, driver
from jaxrl_tab.simulation.methods import Methods
from jaxrl_tab.simulation.recording import PhaseRecorder, recordable
from jaxrl_tab.simulation.reference import Reference, first_task
from jaxrl_tab.simulation.run import Setup
from jaxrl_tab.simulation.sampler import Sampler
from jaxrl_tab.simulation.schedule import Schedule

_SEED_WORDS_SHAPE = (3, 2)  # What `seed_words` makes of a run's key.


class AgentTrace(NamedTuple):
    """What tracing an agent's own methods tells, without compiling anything."""

    fingerprint: str | None
    reports: list[str]
    """The names of those that the result keeps."""


class SetupShape(NamedTuple):
    """A `Setup` without its values. Pairings of one shape share their compiled programs."""

    structure: PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]
    """The shape and the dtype of each."""


@dataclasses.dataclass
class Pairing:
    """An agent on a model."""

    environment: Environment
    agent: agents.Agent
    schedule: Schedule
    epsilon: float | None
    details: bool
    precision: str
    """As the user asked for it, perhaps "auto"."""
    platform: str
    """JAX's name for the kind of device that plays the pairing."""
    traces_by_shape: dict[SetupShape, AgentTrace] = dataclasses.field(default_factory=dict, repr=False)
    """Shared by the pairings of one sweep, so that each shape is traced once."""
    record: Sequence[str] = ()
    phase_capacity: int = 0
    """How many phases the record of phases can hold. With 0, none is kept."""

    def on(self, platform: str) -> "Pairing":
        """This pairing on another kind of device."""
        return self if platform == self.platform else dataclasses.replace(self, platform=platform)

    def with_phase_capacity(self, phase_capacity: int) -> "Pairing":
        return dataclasses.replace(self, phase_capacity=phase_capacity)

    def keys(self, seeds: np.ndarray) -> np.ndarray:
        """Each seed's key, as two 32-bit integers: that of `jax.random.key(seed)` on a lone model.

        Each member of a family has keys of its own, so that its runs are independent of the other members'. All
        agents get the same keys, so that they can be compared in pairs.
        """
        position = self.environment.position
        offset = np.uint32(0) if position is None else np.random.SeedSequence(position).generate_state(2)
        return key_data(seeds) ^ offset

    @functools.cached_property
    def setup(self) -> Setup:
        """With NumPy leaves, ready to be stacked."""
        return jax.tree.map(np.asarray, self._setup(self.environment.reference, self.environment.sampler))

    @functools.cached_property
    def outline(self) -> Setup:
        """The shapes and dtypes of `setup`, which are known before the model is solved."""
        model = self.environment.single
        setup = jax.tree.map(np.asarray, self._setup(Reference.blank(model, self.schedule), self.environment.sampler))
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), setup)

    @functools.cached_property
    def shape(self) -> SetupShape:
        leaves, structure = jax.tree.flatten(self.outline)
        return SetupShape(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))

    @functools.cached_property
    def agent_trace(self) -> AgentTrace:
        """Raises `ValueError` if the agent has a report that a result cannot hold."""
        if self.shape not in self.traces_by_shape:
            agent, task = self.outline.agent, first_task(self.outline.task, self.outline.switch_times is not None)
            with agent_calls.in_its_precision(self.outline):
                digest_of_code = fingerprint(agent, task)
            with agent_calls.in_its_precision(self.outline), traced_as(digest_of_code):
                reports = variables.checked_reports(
                    type(agent).__name__, report_shapes(agent, task), "reports" in self.record
                )
            self.traces_by_shape[self.shape] = AgentTrace(digest_of_code, reports)
        return self.traces_by_shape[self.shape]

    @property
    def fingerprint(self) -> str | None:
        """Of what a user's agent computes. `None` for a built-in one."""
        return self.agent_trace.fingerprint

    @property
    def plans_every_episode(self) -> bool:
        """Whether the plans of a phased agent all last one episode, or one step."""
        return self.blank_run.run.phase.is_brief

    @functools.cached_property
    def blank_run(self) -> driver.MeasuredRun:
        """The shapes and dtypes of all that a run carries."""
        with jax.enable_x64(True), jax.default_device(self._device), traced_as(self.fingerprint):
            start = functools.partial(driver.start, n_checkpoints=len(self.schedule.checkpoints))
            return jax.eval_shape(start, self.outline, np.zeros(_SEED_WORDS_SHAPE, np.uint32))

    @functools.cached_property
    def provenance(self) -> Provenance:
        """Of the runs that are played now."""
        return Provenance.of(self._device, self.outline.methods.precision, self.outline.backend)

    @property
    def request(self) -> Request:
        """What decides whether saved runs may stand for this pairing's."""
        reward_span = float(np.ptp(self.environment.mdp.reward_range))
        return Request(self.traits, repr(self.agent), reward_span, self.provenance)

    @property
    def digest(self) -> str:
        """Of the agent as it acts on this model. Neither the device nor the precision counts."""
        changes = revisions.changes_to(self.traits)
        last_change = max((change.revision for change in changes), default=revisions.FIRST_REVISION)
        if self.traits.algorithm:
            return revisions.agent_digest(self.traits.algorithm, self.traits.settings, last_change)
        leaves, layout = self.agent.tree_flatten()
        parameters = code_digest.digest(jax.tree.map(np.asarray, leaves), layout)
        return revisions.agent_digest(str(self.fingerprint), parameters, last_change)

    @functools.cached_property
    def traits(self) -> revisions.Traits:
        algorithm = ALGORITHMS.get(type(self.agent))
        settings = revisions.settings_of(algorithm, vars(self.agent)) if algorithm else {}
        return revisions.Traits(algorithm, settings, self.environment.mdp.n_states, self.schedule.steps)

    def _setup(self, reference: Reference, tables: Sampler) -> Setup:
        model = self.environment.single
        return dataclasses.replace(
            reference.setup(self.agent, model, tables, self.schedule, self.epsilon, self._methods),
            recorder=PhaseRecorder.of(recordable(model), reference.optimum, self.phase_capacity)
            if self.phase_capacity
            else None,
            reads_visits="visits" in self.record,
            reads_array_reports="reports" in self.record,
        )

    @functools.cached_property
    def _methods(self) -> Methods:
        backend = Backend.for_platform(self.platform)
        return Methods.of(self.agent, self.environment.single, self.schedule, self.precision, backend)

    @property
    def _device(self) -> jax.Device:
        return jax.local_devices(backend=self.platform)[0]


def one_of_each_shape(pairings: Sequence[Pairing]) -> list[Pairing]:
    return list({pairing.shape: pairing for pairing in pairings}.values())

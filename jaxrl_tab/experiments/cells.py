"""The cells of a sweep: each model solved once on the host, and paired with each agent."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_tab import agents, checks
from jaxrl_tab.agents import code_digest
from jaxrl_tab.agents.fingerprint import fingerprint, report_shapes, traced_as
from jaxrl_tab.experiments import revisions, variables
from jaxrl_tab.experiments.provenance import Provenance
from jaxrl_tab.experiments.specs import key_data
from jaxrl_tab.mdp import MDP, ChangingModel, Model, Staged, Switching, is_family, require_one, unstack
from jaxrl_tab.primitives.backends import Backend
from jaxrl_tab.simulation import agent_calls, driver, sampler
from jaxrl_tab.simulation.methods import Methods
from jaxrl_tab.simulation.recording import PhaseRecorder, recordable
from jaxrl_tab.simulation.reference import Reference, first_task
from jaxrl_tab.simulation.run import Setup
from jaxrl_tab.simulation.sampler import Sampler
from jaxrl_tab.simulation.schedule import Schedule

ALGORITHMS = {kind: name for name, kind in agents.CATALOGUE.items()}


@dataclasses.dataclass
class Environment:
    """One model of a sweep. The members of a stack share a family."""

    label: str
    family: str
    mdp: Model
    """With float64 NumPy leaves."""
    schedule: Schedule
    position: int | None = None
    """Its place in its family. `None` for a lone model."""

    @classmethod
    def all_of(cls, models: Mapping[str, Model], schedule: Schedule) -> list["Environment"]:
        found = []
        for family, model in models.items():
            if isinstance(model, MDP | ChangingModel) and is_family(model):
                found += [
                    cls(f"{family}[{i}]", family, member, schedule, i)
                    for i, member in enumerate(unstack(model.validated()))
                ]
            else:
                require_one(model)
                found.append(cls(family, family, model.validated().on_host(), schedule))
        for environment in found:
            with naming(environment.label):
                schedule.check_model(environment.mdp)
        checks.distinct("environment", [environment.label for environment in found])
        return found

    @functools.cached_property
    def single(self) -> Model:
        """The model without its names."""
        return require_one(self.mdp)

    @functools.cached_property
    def reference(self) -> Reference:
        reference = Reference.of(self.single, self.schedule)
        if not reference.converged.all():
            raise ValueError(f"{self.label}: the optimum did not converge in float64, so regret cannot be measured")
        return reference

    @functools.cached_property
    def sampler(self) -> Sampler:
        return sampler.build(self.single)

    @functools.cached_property
    def digest(self) -> str:
        """Results record it, so a change to how it is computed needs a migration."""
        hasher = hashlib.sha256(repr(self.mdp.reward_noise).encode())
        if isinstance(self.mdp, ChangingModel):
            hasher.update(repr((type(self.mdp).__name__, self._switch_times)).encode())
        for table in jax.tree.leaves(self.mdp):
            hasher.update(repr((table.shape, table.dtype)).encode() + table.tobytes())
        return hasher.hexdigest()[:32]

    @property
    def checksum(self) -> float:
        """A sum with irregular weights, which an edit to the model moves, but rounding hardly does."""
        # arcsinh keeps one huge reward from drowning the other entries.
        entries = np.arcsinh(np.concatenate([np.ravel(table) for table in jax.tree.leaves(self.mdp)], dtype=float))
        entries = np.append(entries, self._switch_times)
        n_pairs = self.mdp.n_states * self.mdp.n_actions
        return float((entries * np.sin(np.arange(1, len(entries) + 1))).sum() / np.sqrt(n_pairs))

    @property
    def optimum(self) -> float:
        """The optimal gain or value. If the model switches, its mean over a run."""
        return self.reference.mean_optimum(self.mdp, self.schedule)

    @property
    def communicating(self) -> bool:
        return bool(self.reference.communicating.all())

    @property
    def final_model(self) -> MDP | Staged:
        """The model that holds at the end of a run."""
        if not isinstance(self.mdp, Switching):
            return self.mdp
        return self.mdp[np.searchsorted(self.mdp.at, self.schedule.steps, "right")]

    @property
    def _switch_times(self) -> tuple[int, ...]:
        return self.mdp.at if isinstance(self.mdp, Switching) else ()


@contextlib.contextmanager
def naming(label: str) -> Iterator[None]:
    """Say which environment a refusal is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from None


class Traced(NamedTuple):
    """What tracing an agent's own methods tells, without compiling anything."""

    fingerprint: str | None
    reports: list[str]


@dataclasses.dataclass
class Cell:
    """An agent on a model."""

    environment: Environment
    agent: agents.Agent
    schedule: Schedule
    epsilon: float | None
    details: bool
    precision: str
    """As the user asked for it, perhaps "auto"."""
    platform: str
    """JAX's name for the kind of device that plays the cell."""
    traced_by_shape: dict[Any, Traced] = dataclasses.field(default_factory=dict, repr=False)
    """Shared by the cells of one sweep, so that each shape is traced once."""
    record: Sequence[str] = ()
    room: int = 0
    """For so many phases in the record of phases. With 0, none is kept."""

    def on(self, platform: str) -> "Cell":
        """This cell on another kind of device."""
        return self if platform == self.platform else dataclasses.replace(self, platform=platform)

    def with_room(self, room: int) -> "Cell":
        return dataclasses.replace(self, room=room)

    def keys(self, seeds: np.ndarray) -> np.ndarray:
        """The (n, 2) words of each seed's key: `jax.random.key(seed)` on a lone model.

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
    def shape(self) -> Any:
        """Equal for cells that share one compilation."""
        leaves, structure = jax.tree.flatten(self.outline)
        return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)

    @functools.cached_property
    def traced(self) -> Traced:
        """Raises `ValueError` if the agent has a report that a result cannot hold."""
        if self.shape not in self.traced_by_shape:
            agent, task = self.outline.agent, first_task(self.outline.task, self.outline.switch_times is not None)
            with agent_calls.in_its_precision(self.outline):
                found = fingerprint(agent, task)
            with agent_calls.in_its_precision(self.outline), traced_as(found):
                reports = variables.checked_reports(
                    type(agent).__name__, report_shapes(agent, task), "reports" in self.record
                )
            self.traced_by_shape[self.shape] = Traced(found, reports)
        return self.traced_by_shape[self.shape]

    @property
    def fingerprint(self) -> str | None:
        """Of what a user's agent computes. `None` for a built-in one."""
        return self.traced.fingerprint

    @property
    def plans_every_episode(self) -> bool:
        """Whether the plans of a phased agent all last one episode, or one step."""
        return self.blank_run.run.phase.is_brief

    @functools.cached_property
    def blank_run(self) -> driver.MeasuredRun:
        """The shapes and dtypes of all that a run carries."""
        with jax.enable_x64(True), jax.default_device(self._device), traced_as(self.fingerprint):
            start = functools.partial(driver.start, n_checkpoints=len(self.schedule.checkpoints))
            return jax.eval_shape(start, self.outline, np.zeros((3, 2), np.uint32))

    @functools.cached_property
    def provenance(self) -> Provenance:
        """Of the runs that are played now."""
        return Provenance.of(self._device, self.outline.methods.precision)

    @property
    def digest(self) -> str:
        """Of the agent as it acts on this model. Neither the device nor the precision counts."""
        changes = revisions.changes_to(self.facts)
        last_change = max((change.revision for change in changes), default=revisions.FIRST_REVISION)
        if self.facts.algorithm:
            return revisions.agent_digest(self.facts.algorithm, self.facts.settings, last_change)
        leaves, layout = self.agent.tree_flatten()
        parameters = code_digest.digest(jax.tree.map(np.asarray, leaves), layout)
        return revisions.agent_digest(str(self.fingerprint), parameters, last_change)

    @functools.cached_property
    def facts(self) -> revisions.Facts:
        algorithm = ALGORITHMS.get(type(self.agent))
        settings = revisions.settings_of(algorithm, vars(self.agent)) if algorithm else {}
        return revisions.Facts(algorithm, settings, self.environment.mdp.n_states, self.schedule.steps)

    def _setup(self, reference: Reference, tables: Sampler) -> Setup:
        model = self.environment.single
        return dataclasses.replace(
            reference.setup(self.agent, model, tables, self.schedule, self.epsilon, self._methods),
            recorder=PhaseRecorder.of(recordable(model), reference.optimum, self.room) if self.room else None,
            reads_visits="visits" in self.record,
            reads_array_reports="reports" in self.record,
        )

    @functools.cached_property
    def _methods(self) -> Methods:
        backend = Backend.for_platform(self.platform)
        return Methods.of(self.agent, self.environment.single, self.schedule, self.precision, backend)

    @property
    def _device(self) -> Any:
        return jax.local_devices(backend=self.platform)[0]

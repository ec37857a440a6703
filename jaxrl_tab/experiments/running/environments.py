"""The models of a sweep, each solved once on the host, however many agents play it."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from jaxrl_tab import checks
from jaxrl_tab.mdp import MDP, ChangingModel, Model, Staged, Switching, is_family, require_one, unstack
from jaxrl_tab.simulation import sampler
from jaxrl_tab.simulation.reference import Reference
from jaxrl_tab.simulation.sampler import Sampler
from jaxrl_tab.simulation.schedule import Schedule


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
        """One environment for each lone model, and one for each member of a family."""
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
        """The optimum that regret is measured against."""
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

"""Comparing the labels of saved work with those of another sweep: which pairings are the same, and what differs."""

import functools
import json
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxrl_tab.experiments.storing import choices, results
from jaxrl_tab.experiments.storing.variables import RUN

# A random model that two kinds of CPU draw from one key differs by float32's rounding, about a tenth of this.
_CHECKSUM_TOLERANCE = 1e-6
_LONGEST_VALUE_QUOTED = 60  # In letters. A list of checkpoints may have thousands.


class _ModelIdentity(NamedTuple):
    digest: str
    position: int | None
    """The model's place in its family, which picks its random numbers. `None` for a lone model."""


class Labels(NamedTuple):
    """What a saved pairing was called."""

    env: str
    agent: str
    algorithm: str
    agent_parameters: str


class Match:
    """How the pairings of a saved frame relate to those of a new one.

    Names do not count: a model is known by its digest and its place in its family, and an agent by its digest.

    Args:
        saved: The frame of the saved work, or the whole result.
        new: The frame of the other sweep.
        other_device: Whether the two may have built their models on different kinds of device.
    """

    def __init__(self, saved: xr.Dataset, new: xr.Dataset, *, other_device: bool) -> None:
        self.saved, self.new = saved, new
        # Reading from a Dataset is slow, and the methods below are called for each of many pairings.
        self._envs, self._agents = saved["env"].values.tolist(), saved["agent"].values.tolist()
        self._optima, self._algorithms = saved["optimum"].values, saved["algorithm"].values
        self._parameters, self._new_parameters = choices.parameters(saved), choices.parameters(new)
        self._digests, self._new_digests = saved["agent_digest"].values, new["agent_digest"].values
        self._new_envs = {label: index for index, label in enumerate(new["env"].values.tolist())}
        self._new_agents = {label: index for index, label in enumerate(new["agent"].values.tolist())}

        self._models, new_models = _model_identities(saved), _model_identities(new)
        if other_device and "model_checksum" in saved.coords and "model_checksum" in new.coords:
            # Under one name, two models that differ only by rounding are one model, built on two machines.
            old_sums, new_sums = saved["model_checksum"].values, new["model_checksum"].values
            for env, label in enumerate(self._envs):
                new_env = self._new_envs.get(label)
                if new_env is not None and abs(old_sums[env] - new_sums[new_env]) < _CHECKSUM_TOLERANCE:
                    self._models[env] = new_models[new_env]
        self._new_envs_by_model: dict[_ModelIdentity, list[int]] = {}
        for env, model in enumerate(new_models):
            self._new_envs_by_model.setdefault(model, []).append(env)

    @functools.cached_property
    def differing_settings(self) -> list[str]:
        """The differences that concern every run, such as in their length."""
        old, new = _settings(self.saved), _settings(self.new)
        differing = [name for name in new if old[name] != new[name]]
        if "checkpoints" in differing and len(differing) > 1:
            differing.remove("checkpoints")  # They follow the length.
        return [f"{name} ({_brief(old[name])} against {_brief(new[name])})" for name in differing]

    def equal_envs(self, env: int) -> list[int]:
        """The new environments that are this saved one."""
        return self._new_envs_by_model.get(self._models[env], [])

    def equal_pairings(self, pairing: int) -> list[int]:
        """The new pairings that are this saved one. A sweep may hold one agent or model under several names."""
        if self.differing_settings:
            return []
        env, agent = self._env_and_agent(pairing)
        return [
            new_env * len(self._new_agents) + int(new_agent)
            for new_env in self.equal_envs(env)
            for new_agent in np.flatnonzero(self._new_digests[new_env] == self._digests[env, agent])
        ]

    def namesake(self, pairing: int) -> int | None:
        """The new pairing with this saved pairing's model, and an agent of the same name."""
        env, agent = self._env_and_agent(pairing)
        new_envs, new_agent = self.equal_envs(env), self._new_agents.get(self._agents[agent])
        if self.differing_settings or new_agent is None or not new_envs:
            return None
        return new_envs[0] * len(self._new_agents) + new_agent

    def labels(self, pairing: int) -> Labels:
        env, agent = self._env_and_agent(pairing)
        return Labels(
            env=self._envs[env],
            agent=self._agents[agent],
            algorithm=str(self._algorithms[agent]),
            agent_parameters=str(self._parameters[env, agent]),
        )

    def optimum(self, pairing: int) -> float:
        """What a saved pairing's regret was measured against."""
        env, _ = self._env_and_agent(pairing)
        return float(self._optima[env])

    def new_choice(self, pairing: int) -> str | None:
        """What tuning now chooses in a saved pairing's place, if that has changed."""
        namesake = self.namesake(pairing)
        if namesake is None or not (choices.is_tuned(self.saved) and choices.is_tuned(self.new)):
            return None
        is_tuned = self.new["tuning_variable"].values.flat[namesake]
        has_changed = self._parameters.flat[pairing] != self._new_parameters.flat[namesake]
        return str(self.new["chosen"].values.flat[namesake]) if is_tuned and has_changed else None

    def saved_places(self) -> dict[str, np.ndarray]:
        """For each new environment, agent and seed, its place among the saved ones, or -1."""
        places = {axis: self.saved.indexes[axis].get_indexer(self.new.indexes[axis]) for axis in RUN}
        for pairing in range(self._digests.size):  # What has been renamed is found by its digest.
            env, agent = self._env_and_agent(pairing)
            for equal in self.equal_pairings(pairing):
                new_env, new_agent = divmod(equal, len(self._new_agents))
                if places["env"][new_env] < 0:
                    places["env"][new_env] = env
                if places["agent"][new_agent] < 0:
                    places["agent"][new_agent] = agent
        return places

    def difference(self, pairing: int) -> str:
        """Why a saved pairing is not among the new ones, to follow the words "they differ in"."""
        if self.differing_settings:
            return ", ".join(self.differing_settings)
        (env, _), labels = self._env_and_agent(pairing), self.labels(pairing)
        if not self.equal_envs(env):
            how = "its model_digest is another" if labels.env in self._new_envs else "the second lacks it"
            return f"the model {labels.env!r} ({how})"
        if (namesake := self.namesake(pairing)) is None:
            return f"the agent {labels.agent!r} (the second lacks it)"
        old, new = labels.agent_parameters, self._new_parameters.flat[namesake]
        how = "it computes something else" if old == new else f"{old} against {new}"
        return f"the agent {labels.agent!r} (its agent_digest is another: {how})"

    def _env_and_agent(self, pairing: int) -> tuple[int, int]:
        return divmod(pairing, len(self._agents))


def study_difference(first: xr.Dataset, second: xr.Dataset, *, other_device: bool) -> str | None:
    """Why two frames, such as those of two shards or two hosts, are not of one study. `None` if they are."""
    for axis in RUN:
        if not first[axis].variable.equals(second[axis].variable):
            return f"they differ in the list of {axis}s"
    precisions = [json.loads(frame.attrs["study"])["precision"] for frame in (first, second)]
    if set(precisions) == {"float32", "float64"}:
        return f"they differ in precision ({' against '.join(precisions)})"
    match = Match(first, second, other_device=other_device)
    for pairing in range(first["agent_digest"].size):
        if pairing not in match.equal_pairings(pairing):
            return f"they differ in {match.difference(pairing)}"
    return None


def _model_identities(frame: xr.Dataset) -> list[_ModelIdentity]:
    identities = []
    for label, family, digest in zip(
        *(frame[name].values.tolist() for name in ("env", "family", "model_digest")), strict=True
    ):
        index = str(label).removeprefix(f"{family}[").removesuffix("]")  # A member is called family[index].
        is_member = label != family and index.isdecimal()
        identities.append(_ModelIdentity(digest, int(index) if is_member else None))
    return identities


def _settings(frame: xr.Dataset) -> dict[str, Any]:
    study = json.loads(frame.attrs["study"])
    checkpoints = np.atleast_1d(frame[results.time_axis(frame)]).tolist()
    given = {name: study.get(name) for name in ("steps", "horizon", "episodes", "epsilon", "details")}
    return given | {"record": study.get("record", []), "checkpoints": checkpoints}


def _brief(value: object) -> str:
    text = str(value)
    return text if len(text) <= _LONGEST_VALUE_QUOTED else f"{text[:40]} ... {text[-15:]}"

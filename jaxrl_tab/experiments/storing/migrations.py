"""Results in earlier formats, brought to the current one. Nothing that they hold is changed or dropped."""

import numpy as np
import xarray as xr

from jaxrl_tab.experiments.storing import provenance, revisions
from jaxrl_tab.experiments.storing.provenance import Provenance
from jaxrl_tab.experiments.storing.variables import RUN

# A user may have taken these names before format 2 did.
_NEW_IN_2 = ("provenance", "agent_digest", "model_checksum", "shared_streams", "gap_regret")


def from_version_1(data: xr.Dataset) -> xr.Dataset:
    """Version 2 adds each run's provenance, and knows models and agents apart from the software that ran them."""
    data = data.rename({name: f"earlier_{name}" for name in _NEW_IN_2 if name in data.variables})
    device = data.attrs.get("device", "unknown")
    first_letters = device[:3].lower()  # A GPU went by its model's name.
    origin = Provenance(
        revision=revisions.FIRST_REVISION,
        jaxrl_tab_version=data.attrs.get("jaxrl_tab_version", "unknown"),
        jax_version=data.attrs.get("jax_version", "unknown"),
        platform=first_letters if first_letters in ("cpu", "tpu") else "gpu",
        device=device,
        precision=data.attrs.get("precision", "unknown"),
    )
    runs = {axis: data.sizes[axis] for axis in RUN if axis in data.dims}
    played = xr.Variable(tuple(runs), np.zeros(tuple(runs.values()), np.int16))
    data = data.assign(provenance=played.where(data["done"].variable, -1) if "done" in data else played)
    if {"algorithm", "agent_parameters", "digest"} <= set(data.coords):
        built_in = xr.apply_ufunc(
            np.vectorize(_built_in_digest, otypes=["U32"]),
            data["algorithm"].variable,
            data["agent_parameters"].variable,
        )
        # A user's agent keeps its old digest, which shows whether two shards agree, and matches no new agent.
        data = data.assign_coords(agent_digest=data["digest"].variable.where(built_in == "", built_in))
    return data.assign_attrs(format_version=2, provenances=provenance.to_json([origin]))


def _built_in_digest(algorithm: str, text: str) -> str:
    """Empty for a user's agent."""
    settings = revisions.recorded_settings(algorithm, text)
    return "" if settings is None else revisions.agent_digest(algorithm, settings, revisions.FIRST_REVISION)

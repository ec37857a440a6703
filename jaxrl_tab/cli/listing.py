"""The command `list`."""

import inspect

from jaxrl_tab import agents, envs
from jaxrl_tab.experiments.describing import agent_specs, model_specs


def show() -> None:
    print("Environments, as name:key=value,key=value. All take initial=STATE and restart=true.")
    print("Also gym:FrozenLake-v1, a .csv or .npz file, or your own, as module:function.\n")
    for name, build in envs.CATALOGUE.items():
        _print_entry(name, build, model_specs.environment_parameters(build), "")
    print("\nEnvironments that change are made of others. A family, such as garnet:count=20, stands for its members.")
    print("staged:models=[FIRST | SECOND | ...] has one model for each step of an episode.")
    print("switching:models=[FIRST | SECOND | ...],at=[STEPS, ...] moves on to the next model at each time.")
    print("\nAgents. Also your own, as module:Class.\n")
    for name, kind in agents.CATALOGUE.items():
        _print_entry(name, kind, agent_specs.agent_parameters(kind), f" [{', '.join(kind.settings)}]")


def _print_entry(name: str, source: object, parameters: dict[str, object], settings: str) -> None:
    defaults = ",".join(f"{key}={str(value).lower()}" for key, value in parameters.items())
    print(f"  {name}{':' if defaults else ''}{defaults}{settings}")
    print(f"      {(inspect.getdoc(source) or '').splitlines()[0]}")

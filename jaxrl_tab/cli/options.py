"""Reading the options that `report` and `plot` share: those that are typed as NAME=TEXT."""

import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.experiments.analysing.labels import SplitName
from jaxrl_tab.experiments.storing import results


def by_name(option: str, given: list[str], names: list[str]) -> dict[str, str]:
    """Read each NAME=TEXT. Both sides may hold an equals sign, so the longest name that fits is the one meant."""
    found = {}
    for assignment in given:
        if "=" not in assignment:
            raise ValueError(f"{option} takes NAME=TEXT, not {assignment!r}")
        name = max(
            (name for name in names if assignment.startswith(f"{name}=")),
            key=len,
            default=assignment.rpartition("=")[0],
        )
        checks.choice(f"name for {option}", name, names)
        found[name] = assignment[len(name) + 1 :]
    return found


def names_in(data: xr.Dataset, coordinates: list[str] | None = None) -> list[str]:
    """The names in some coordinates, with their kinds; by default, all that a figure or a table may show."""
    shown_in = [name for name in coordinates or ("agent", "algorithm", "family", "state") if name in data.coords]
    names = [str(name) for coordinate in shown_in for name in data[coordinate].values]
    names += [SplitName.of(name).kind for name in names]
    if coordinates is None:
        names += [key for name in names for key in SplitName.of(name).settings]
        names += [*map(str, data.variables), "environment", "state", f"{results.time_axis(data)}s"]
    return list(dict.fromkeys(names))

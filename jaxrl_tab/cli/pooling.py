"""The commands `merge` and `join`."""

import glob
from pathlib import Path

import xarray as xr

from jaxrl_tab.cli import output, signals
from jaxrl_tab.experiments.storing import caveats, merging, results
from jaxrl_tab.formats.text import printable


def merge(shards: list[Path], out: Path, overwrite: bool) -> None:
    output.check_new(out, overwrite)
    _save(merging.merge([path for shard in shards for path in _expanded(shard)]), out)


def join(patterns: list[Path], out: Path, overwrite: bool) -> None:
    from jaxrl_tab.experiments.running import tuning
    from jaxrl_tab.experiments.storing import joining

    output.check_new(out, overwrite)
    paths = [path for pattern in patterns for path in _expanded(pattern)]
    trials = {tuning.trials_path(path) for path in paths}  # A pattern also finds what lies beside a tuned result.
    _save(joining.join([path for path in paths if path not in trials]), out)


def _save(data: xr.Dataset, out: Path) -> None:
    with signals.stopping_cleanly():
        results.save_results(data, out)
    output.warn(caveats.of_result(data))
    print(f"wrote {printable(str(out))}")


def _expanded(pattern: Path) -> list[Path]:
    """The files that a name such as part*.nc stands for. Windows' shells leave that to the program."""
    matches = [] if pattern.exists() else sorted(glob.glob(str(pattern)))
    return list(map(Path, matches)) or [pattern]

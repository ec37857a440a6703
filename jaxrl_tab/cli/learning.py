"""The commands `run` and `sweep`."""

import contextlib
import importlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import xarray as xr

from jaxrl_tab import checks
from jaxrl_tab.cli import caching, output, reporting, signals
from jaxrl_tab.experiments.analysing import plots, statistics
from jaxrl_tab.experiments.analysing.plots.arranging import MAX_PANELS
from jaxrl_tab.experiments.describing.specs import parse_value
from jaxrl_tab.experiments.running import hosts, tuning
from jaxrl_tab.experiments.storing import caveats, choices
from jaxrl_tab.experiments.storing.store import SavedWorkWarning
from jaxrl_tab.experiments.study import Study
from jaxrl_tab.formats.text import printable
from jaxrl_tab.simulation.concerns import JaxrlTabWarning

_GROUPED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+")
_SUMMARISED = ("pseudo_regret", "gap_regret", "phases", "bad_episodes", "known_states", "suboptimality")


class Cluster(NamedTuple):
    """The options that join several hosts, as they were typed."""

    coordinator: str | None
    processes: str | None
    process_id: str | None


def run(
    description: dict[str, Any],
    numbers: dict[str, str | None],
    *,
    out: Path | None,
    plot: Path | None,
    overwrite: bool,
    device: str,
) -> None:
    """Run the study that the options describe. `numbers` holds those of its arguments that are numbers or lists."""
    output.check_new(out, overwrite)
    output.check_figure(plot, overwrite)
    caching.keep_compilations()
    description = description | {key: _number_or_list(key, text) for key, text in numbers.items()}
    _run_and_report(Study(**description), out=out, plot=plot, overwrite=overwrite, shard=None, device=device)


def _number_or_list(option: str, text: str | None) -> str | list[str] | None:
    if not (text and "," in text):
        return text
    if _GROUPED_THOUSANDS.fullmatch(text) and ",0" in text:  # Such as 10,000, but not the list 100,200.
        raise ValueError(f"--{option} {text} could be a number or a list; write numbers without commas, or as 1e6")
    return [part for part in text.split(",") if part]


def sweep(
    path: Path,
    cluster: Cluster,
    *,
    out: Path | None,
    plot: Path | None,
    shard: str | None,
    overwrite: bool,
    device: str,
) -> None:
    """Run a study file."""
    own_shard = None if shard is None else _shard(shard)
    if shard is not None and (out is None or plot is not None):
        raise ValueError("--shard needs --out, and takes no --plot: merge the shards, and then plot")
    # A study that is being extended draws its figure again.
    output.check_figure(plot, overwrite or (out is not None and out.exists()))
    if shard is None or any(cluster):  # Tasks that each take a shard work alone, even in one Slurm step.
        hosts.connect(cluster.coordinator, parse_value(cluster.processes), parse_value(cluster.process_id))
    caching.keep_compilations()
    with hosts.together():
        _run_and_report(Study.load(path), out=out, plot=plot, overwrite=overwrite, shard=own_shard, device=device)


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]+)/([0-9]+)", text)):
        raise ValueError(f"--shard must be i/n, such as 0/4, not {text!r}")
    return int(match[1]), int(match[2])


def _run_and_report(
    study: Study, *, out: Path | None, plot: Path | None, overwrite: bool, shard: tuple[int, int] | None, device: str
) -> None:
    if plot is not None:
        checks.count("the number of panels for --plot", len(study.envs), high=MAX_PANELS)
        if out is not None and out.resolve() == plot.resolve():
            raise ValueError("--out and --plot name the same file")
    later = ["scipy.special", *(["h5netcdf"] if out else []), *(["matplotlib.figure"] if plot else [])]

    def once_the_models_are_solved() -> None:
        caching.keep_no_more()
        for name in later:  # They are needed after the runs, and Python is idle while the first program compiles.
            importlib.import_module(name)

    study.sweep.while_compiling = once_the_models_are_solved
    extended = out is not None and out.exists()
    interrupted = "interrupted" + ("; the same command resumes from the finished runs" if out else "")
    with signals.stopping_cleanly(interrupted), _saved_work_notes() as notes:
        data = study.run(out=out, overwrite=overwrite, shard=shard, device=device)
    if jax.process_index() != 0:  # The first host speaks for all.
        return
    if shard is None:
        _print_choices(data, study.tuning)
        _print_summary(data)
    output.warn([*notes, *caveats.of_result(data)])
    if plot is not None:
        output.save_figure(plot, lambda figure: plots.panels(data, figure=figure))
    if out is not None and study.tuning:
        print(f"the runs that chose the settings are in {printable(str(tuning.trials_path(out)))}")
    for path in filter(None, (out, plot)):
        print(f"{'updated' if path is out and extended else 'wrote'} {printable(str(path))}")


@contextlib.contextmanager
def _saved_work_notes() -> Iterator[list[str]]:
    """Collect the warnings about saved work, and hide those that the result itself will give."""
    notes: list[str] = []
    with warnings.catch_warnings(action="always", category=JaxrlTabWarning):
        show = warnings.showwarning

        def collect_or_show(message: Warning | str, category: type[Warning], *details: Any, **options: Any) -> None:
            if category is SavedWorkWarning:
                notes.append(str(message))
            elif not issubclass(category, JaxrlTabWarning):
                show(message, category, *details, **options)

        warnings.showwarning = collect_or_show
        yield notes


def _print_choices(data: xr.Dataset, tuned: tuning.Tuning | None) -> None:
    if tuned is not None:
        rows = [
            (choice.env, choice.agent, choice.chosen, choice.variable, choice.score) for choice in choices.listed(data)
        ]
        output.print_table(["env", "agent", "chosen", "by", "score"], rows)
        print(
            f"Each score is the least mean among the settings, on {len(tuned.trials.seeds):,} seeds kept for tuning.\n"
        )


def _print_summary(data: xr.Dataset) -> None:
    table = statistics.summary(data)[["env", "agent", "seeds", "mean", "low", "high"]]
    table.columns = ["env", "agent", "seeds", "regret", "95% low", "95% high"]
    for name in _SUMMARISED:
        if name in data.data_vars:
            table[name.replace("pseudo_", "pseudo-")] = statistics.summary(data, name)["mean"]
    output.print_table(table.columns, table.itertuples(index=False))
    print(f"Means after {reporting.length(data)}. {reporting.interval_note(data, 0.95)}")

"""The commands `run` and `sweep`."""

import contextlib
import importlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxrl_tab import checks
from jaxrl_tab.cli import analysis, caching, output, signals
from jaxrl_tab.experiments import choices, hosts, plots, results, statistics, tuning
from jaxrl_tab.experiments.plots.curves import MAX_PANELS
from jaxrl_tab.experiments.specs import parse_value
from jaxrl_tab.experiments.store import SavedWorkWarning
from jaxrl_tab.experiments.study import Study
from jaxrl_tab.formats.text import printable
from jaxrl_tab.simulation.concerns import JaxrlTabWarning


def run(
    numbers: dict[str, str | None],
    out: Path | None,
    plot: Path | None,
    overwrite: bool,
    device: str,
    **description: Any,
) -> None:
    output.check_new(out, overwrite)
    output.check_figure(plot, overwrite)
    caching.keep_compilations()
    for key, text in numbers.items():
        if text and re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", text) and ",0" in text:
            raise ValueError(f"--{key} {text} could be a number or a list; write numbers without commas, or as 1e6")
        description[key] = [part for part in text.split(",") if part] if text and "," in text else text
    _finish(Study(**description), out, plot, overwrite, None, device)


def sweep(
    path: Path,
    out: Path | None,
    plot: Path | None,
    shard: str | None,
    overwrite: bool,
    device: str,
    cluster: tuple[Any, ...],
) -> None:
    if shard is not None and not re.fullmatch(r"[0-9]+/[0-9]+", shard):
        raise ValueError(f"--shard must be i/n, such as 0/4, not {shard!r}")
    if shard is not None and (out is None or plot is not None):
        raise ValueError("--shard needs --out, and takes no --plot: merge the shards, and then plot")
    # A study that is being extended draws its figure again.
    output.check_figure(plot, overwrite or (out is not None and out.exists()))
    if shard is None or any(cluster):  # Tasks that each take a shard work alone, even in one Slurm step.
        hosts.connect(cluster[0], *map(parse_value, cluster[1:]))
    caching.keep_compilations()
    with hosts.together():
        _finish(
            Study.load(path), out, plot, overwrite, None if shard is None else tuple(map(int, shard.split("/"))), device
        )


def _finish(study: Study, out: Path | None, plot: Path | None, overwrite: bool, shard: Any, device: str) -> None:
    if plot is not None:
        checks.count("the number of panels for --plot", len(study.envs), high=MAX_PANELS)
        if out is not None and out.resolve() == plot.resolve():
            raise ValueError("--out and --plot name the same file")
    later = ["scipy.special", *(["h5netcdf"] if out else []), *(["matplotlib.figure"] if plot else [])]
    study.sweep.while_compiling = lambda: [importlib.import_module(name) for name in later]
    extended = out is not None and out.exists()
    interrupted = "interrupted" + ("; the same command resumes from the finished runs" if out else "")
    with signals.stopping_cleanly(interrupted), _saved_work_notes() as notes:
        data = study.run(out=out, overwrite=overwrite, shard=shard, device=device)
    if jax.process_index():
        return
    if shard is None:
        _print_choices(data, study.tuning)
        _print_summary(data)
    output.warn([*notes, *results.concerns(data)])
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

        def sort(message: Any, category: type[Warning], *details: Any, **options: Any) -> None:
            if category is SavedWorkWarning:
                notes.append(str(message))
            elif not issubclass(category, JaxrlTabWarning):
                show(message, category, *details, **options)

        warnings.showwarning = sort
        yield notes


def _print_choices(data: Any, tuned: tuning.Tuning | None) -> None:
    if tuned is not None:
        rows = [
            (choice.env, choice.agent, choice.chosen, choice.variable, choice.score) for choice in choices.listed(data)
        ]
        output.print_table(["env", "agent", "chosen", "by", "score"], rows)
        print(
            f"Each score is the least mean among the settings, on {len(tuned.trials.seeds):,} seeds kept for tuning.\n"
        )


def _print_summary(data: Any) -> None:
    table = statistics.summary(data)[["env", "agent", "seeds", "mean", "low", "high"]]
    table.columns = ["env", "agent", "seeds", "regret", "95% low", "95% high"]
    for name in "pseudo_regret", "gap_regret", "phases", "bad_episodes", "known_states", "suboptimality":
        if name in data.data_vars:
            table[name.replace("pseudo_", "pseudo-")] = statistics.summary(data, name)["mean"]
    output.print_table(table.columns, table.itertuples(index=False))
    print(f"Means after {analysis.length(data)}. {analysis.interval_note(data, 0.95)}")

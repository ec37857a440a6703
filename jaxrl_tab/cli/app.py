"""The commands and their options. Numbers arrive as text, so that 1e6 works everywhere."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxrl_tab

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _number(help_text: str) -> Any:
    return Option(help=help_text, metavar="NUMBER")


Result = Annotated[Path, Argument(help="A result file from run, sweep or merge.")]
Plot = Annotated[Path | None, Option(help="Draw a figure: .png, .pdf or .svg.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]
Device = Annotated[str, Option(help="cpu, gpu or tpu; auto plays each part where it should be faster.")]
Variable = Annotated[str, Option(help="regret, pseudo_regret, phases, or any other variable of the result.")]
Level = Annotated[str, _number("The confidence of intervals.")]
_ENV_HELP = (
    "A name with parameters (riverswim:n_states=12), gym:FrozenLake-v1, module:function, or a .csv or .npz file."
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(jaxrl_tab.__version__)
        raise typer.Exit


@app.callback()
def program(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Tabular reinforcement learning in JAX: exact planners, and regret over hundreds of seeds in seconds."""


@app.command()
def run(
    env: Annotated[list[str], Option(help=f"{_ENV_HELP} Repeat for more.")],
    agent: Annotated[
        list[str], Option(help="A name with parameters (ucrl2:delta=0.1), or module:Class. Repeat for more.")
    ],
    seeds: Annotated[str, _number("How many seeds, from 0; or a list such as 3,5,8.")] = "32",
    steps: Annotated[str | None, _number("The length of average-reward runs.")] = None,
    horizon: Annotated[str | None, _number("The steps in each episode.")] = None,
    episodes: Annotated[str | None, _number("The length of episodic runs.")] = None,
    checkpoints: Annotated[str | None, _number("How many, or a list such as 10,1e3.")] = None,
    epsilon: Annotated[str | None, _number("Count the episodes whose policy loses more than this.")] = None,
    details: Annotated[bool, Option("--details", help="Keep final policies, their suboptimality, and visits.")] = False,
    record: Annotated[
        list[str] | None, Option(help="Also keep visits, reports, phases or agent_state. Repeat for more.")
    ] = None,
    precision: Annotated[str, Option(help="Of learning: auto, float32 or float64.")] = "auto",
    device: Device = "auto",
    out: Annotated[Path | None, Option(help="Save the result as netCDF. An interrupted run resumes.")] = None,
    plot: Plot = None,
    overwrite: Overwrite = False,
) -> None:
    """Run agents on environments over many seeds, and print their regret."""
    from jaxrl_tab.cli import learning

    numbers = {
        "seeds": seeds,
        "steps": steps,
        "horizon": horizon,
        "episodes": episodes,
        "checkpoints": checkpoints,
        "epsilon": epsilon,
    }
    kept = [name.strip() for names in record or () for name in names.split(",")]
    described = {"envs": env, "agents": agent, "details": details, "record": kept, "precision": precision}
    learning.run(described, numbers, out=out, plot=plot, overwrite=overwrite, device=device)


@app.command()
def sweep(
    study: Annotated[Path, Argument(help="A YAML study file.")],
    out: Annotated[
        Path | None, Option(help="Save the result as netCDF. The same command resumes or extends it.")
    ] = None,
    plot: Plot = None,
    shard: Annotated[str | None, Option(help="Run only part i of n, counted from 0.", metavar="I/N")] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    coordinator: Annotated[
        str | None, Option(help="Of several hosts; found alone under Slurm.", metavar="HOST:PORT")
    ] = None,
    processes: Annotated[str | None, _number("How many processes share the study.")] = None,
    process_id: Annotated[str | None, _number("Which of them this is, from 0.")] = None,
) -> None:
    """Run a study file, with grids, families of models and tuning."""
    from jaxrl_tab.cli import learning

    cluster = learning.Cluster(coordinator=coordinator, processes=processes, process_id=process_id)
    learning.sweep(study, cluster, out=out, plot=plot, shard=shard, overwrite=overwrite, device=device)


@app.command()
def merge(
    shards: Annotated[list[Path], Argument(help="The result of every shard, or a pattern such as part*.nc.")],
    out: Annotated[Path, Option(help="The whole result.")],
    overwrite: Overwrite = False,
) -> None:
    """Put the shards of one study together."""
    from jaxrl_tab.cli import pooling

    pooling.merge(shards, out, overwrite)


@app.command()
def join(
    results: Annotated[list[Path], Argument(help="Result files, or a pattern such as env*.nc.")],
    out: Annotated[Path, Option(help="The joined result.")],
    overwrite: Overwrite = False,
) -> None:
    """Put together results that hold different environments, agents or seeds."""
    from jaxrl_tab.cli import pooling

    pooling.join(results, out, overwrite)


@app.command()
def report(
    result: Result,
    table: Annotated[
        str | None,
        Option(
            help="summary, compare or exponents; by default these three, and for csv the summary. "
            "Or matrix: agents by environments, with the best marked."
        ),
    ] = None,
    form: Annotated[str, Option("--format", help="table, csv or latex.")] = "table",
    variable: Variable = "regret",
    baseline: Annotated[str | None, Option(help="The agent to compare with; by default the first.")] = None,
    window: Annotated[
        str | None, Option(help="Where to fit exponents; by default the last tenfold.", metavar="FROM,TO")
    ] = None,
    level: Level = "0.95",
    label: Annotated[
        list[str] | None,
        Option(
            help="What the matrix calls a name. Between dollar signs is mathematics. Repeat for more.",
            metavar="NAME=TEXT",
        ),
    ] = None,
    best: Annotated[str, Option(help="Which mean the matrix marks: lowest, highest or none.")] = "lowest",
    transpose: Annotated[bool, Option("--transpose", help="Give the matrix a row for each environment.")] = False,
    booktabs: Annotated[bool, Option("--booktabs", help="Give the matrix the rules of that LaTeX package.")] = False,
) -> None:
    """Print means with intervals, quantiles, paired comparisons and the growth of regret."""
    from jaxrl_tab.cli import reporting

    if table == "matrix":
        reporting.matrix(
            result,
            form=form,
            variable=variable,
            level=level,
            label=label or [],
            best=best,
            transpose=transpose,
            booktabs=booktabs,
        )
    elif label or best != "lowest" or transpose or booktabs:
        raise ValueError("--label, --best, --transpose and --booktabs need --table matrix")
    else:
        reporting.report(
            result, table=table, form=form, variable=variable, baseline=baseline, window=window, level=level
        )


@app.command()
def plot(
    result: Result,
    out: Annotated[Path, Option(help="The figure: .png, .pdf or .svg.")],
    variable: Variable = "regret",
    band: Annotated[str, Option(help="ci, quantile or none.")] = "ci",
    level: Level = "0.95",
    log: Annotated[str, Option(help="Logarithmic axes: x, y or xy.")] = "",
    against: Annotated[str | None, Option(help="Draw final regret against this numeric coordinate.")] = None,
    scaling: Annotated[
        Path | None, Option(help="Write the figure of --against here, and regret over time to --out.")
    ] = None,
    spread: Annotated[bool, Option("--spread", help="Draw the distribution of final regret.")] = False,
    visits: Annotated[bool, Option("--visits", help="Draw a map of the visits to states over time.")] = False,
    env: Annotated[list[str] | None, Option(help="Draw only this environment. Repeat for more.")] = None,
    agent: Annotated[list[str] | None, Option(help="Draw only this agent. Repeat for more.")] = None,
    size: Annotated[str | None, Option(help="The figure's inches, such as 3.25x2.5.", metavar="WIDTHxHEIGHT")] = None,
    columns: Annotated[str | None, _number("How many panels stand side by side.")] = None,
    font_size: Annotated[str | None, _number("In points; by default from 7 to 10, to suit the panels.")] = None,
    legend: Annotated[str, Option(help="outside, inside or none.")] = "outside",
    label: Annotated[
        list[str] | None,
        Option(
            help="What the figure calls a name. Between dollar signs is mathematics. Repeat for more.",
            metavar="NAME=TEXT",
        ),
    ] = None,
    style: Annotated[
        list[str] | None,
        Option(help="An agent's colour, dashes or marker: psrl=black,dashed. Repeat for more.", metavar="NAME=WORDS"),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a result, with a panel for each environment."""
    from jaxrl_tab.cli import plotting

    look = plotting.Look(
        size=size, columns=columns, font_size=font_size, legend=legend, labels=label or [], styles=style or []
    )
    plotting.plot(
        result,
        out,
        overwrite,
        look,
        envs=env or [],
        agents=agent or [],
        against=against,
        scaling=scaling,
        spread=spread,
        visits=visits,
        variable=variable,
        band=band,
        level=level,
        log=log,
    )


@app.command()
def solve(
    env: Annotated[str, Argument(help=_ENV_HELP)],
    discount: Annotated[str | None, _number("Solve under this discount; 1 means --total.")] = None,
    horizon: Annotated[str | None, _number("Solve for this many steps.")] = None,
    total: Annotated[bool, Option("--total", help="Solve for the total reward until play ends.")] = False,
    hardness: Annotated[
        bool, Option("--hardness", help="Add the diameter, the bias span and the action gaps.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    method: Annotated[
        str, Option(help="auto, value_iteration, modified_policy_iteration or policy_iteration.")
    ] = "auto",
    max_iterations: Annotated[str | None, _number("The cap on the solver's iterations.")] = None,
    plot: Plot = None,
    overwrite: Overwrite = False,
) -> None:
    """Solve a model exactly, in float64, for average reward by default. Exits with 1 if it did not converge."""
    from jaxrl_tab.cli import solving

    question = solving.Question.checked(
        discount=discount,
        horizon=horizon,
        is_total=total,
        with_hardness=hardness,
        method=method,
        max_iterations=max_iterations,
    )
    if not solving.solve(env, question, as_json=as_json, plot=plot, overwrite=overwrite):
        raise typer.Exit(1)


@app.command("list")
def catalogue() -> None:
    """List the environments and the agents, with their parameters."""
    from jaxrl_tab.cli import listing

    listing.show()

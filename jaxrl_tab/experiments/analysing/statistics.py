"""Tables from a sweep's result, with one row for each family of models and agent.

An interval is Student's, for the mean. For one model it is over seeds: it speaks of that model alone. For a
family it is clustered by model, and speaks of new models drawn like these.
"""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from jaxrl_tab import checks
from jaxrl_tab.experiments.analysing import latex
from jaxrl_tab.experiments.analysing.labels import Labels, shown
from jaxrl_tab.experiments.analysing.samples import series, without_missing
from jaxrl_tab.experiments.storing import results
from jaxrl_tab.formats.text import for_latex

__all__ = ["compare", "exponents", "latex_table", "matrix", "mean_interval", "summary"]

_QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


def mean_interval(
    values: ArrayLike, level: float = 0.95, shared_streams: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of some runs, and the half-width of its confidence interval.

    For n independent numbers with sample standard deviation s, the interval of
    [Student (1908)](https://doi.org/10.1093/biomet/6.1.1) has

        half-width = t * s / sqrt(n)

    where t is the (1 + level) / 2 quantile of Student's distribution with n - 1 degrees of freedom. For one model the
    numbers are its seeds' values. For several they are the models' means, so the interval speaks of new models drawn
    like these.

    Args:
        values: An array over (models, seeds, ...).
        level: The probability that the interval covers the true mean.
        shared_streams: Whether all models had the same random numbers for a seed, as in results of format 1. The
            seeds then count as a sample too, and the squares of the two half-widths are added (Banerjee, 1960).

    Returns:
        The mean and the half-width, each over the remaining axes. From one run the half-width is NaN.

    Raises:
        ValueError: If `level` is not between 0 and 1.

    Examples:
        >>> mean, half_width = jt.statistics.mean_interval([[1.0, 2.0, 3.0, 4.0]])  # One model, four seeds.
        >>> print(f"{mean:.2f} +- {half_width:.2f}")
        2.50 +- 2.05
    """
    checks.scalar("level", level, 0, 1, ends="()")
    values = np.asarray(values, np.float64)
    over_models, over_seeds = _half_width(values.mean(1), level), _half_width(values.mean(0), level)
    if len(values) == 1:
        return values.mean((0, 1)), over_seeds
    # Banerjee's interval for a sum of two variances holds its level however few seeds there are.
    return values.mean((0, 1)), np.hypot(over_models, over_seeds) if shared_streams else over_models


def summary(data: xr.Dataset, variable: str = "regret", level: float = 0.95) -> pd.DataFrame:
    """The mean at the last checkpoint with its interval, and the median and quantiles over all runs.

    Args:
        data: A sweep's result, or a selection from it.
        variable: Any variable over runs, or over runs and time, such as "gap_regret".
        level: The confidence of the intervals, which are those of `mean_interval`.

    Returns:
        A row for each family and agent. `models` and `seeds` count its runs, `low` to `high` is the interval of the
        `mean`, and `q05`, `q25`, `median`, `q75` and `q95` are quantiles.

    Raises:
        ValueError: If the result is a shard, or lacks the variable.

    Examples:
        >>> grid = {"name": "ucrl2", "scale": [0.1, 1]}
        >>> data = jt.Study(envs="riverswim", agents=grid, seeds=4, steps=100).run()
        >>> jt.statistics.summary(data)[["env", "agent", "models", "seeds"]]
                 env            agent  models  seeds
        0  riverswim  ucrl2:scale=0.1       1      4
        1  riverswim    ucrl2:scale=1       1      4
    """
    rows: list[dict[str, object]] = []
    shared = results.families_with_shared_streams(data)
    for family, agent, values in series(data, variable):
        final = without_missing(values)[..., -1]
        quantiles = dict(zip(_QUANTILES, np.quantile(final, list(_QUANTILES.values())), strict=True))
        models, seeds = (0, 0) if np.isnan(values).all() else final.shape
        sizes: dict[str, object] = {"env": family, "agent": agent, "models": models, "seeds": seeds}
        rows.append(sizes | _estimate("mean", final, level, family in shared) | quantiles)
    return pd.DataFrame(rows)


def compare(
    data: xr.Dataset, baseline: str | None = None, variable: str = "regret", level: float = 0.95
) -> pd.DataFrame:
    """Each agent's final value less a baseline's, paired by model and seed.

    Paired runs have the same random numbers, so their difference usually varies less than either. The intervals are
    not corrected for their number.

    Args:
        data: A sweep's result, or a selection from it.
        baseline: The agent to compare with; by default the first.
        variable: Any variable over runs, or over runs and time, such as "gap_regret".
        level: The confidence of the intervals, which are those of `mean_interval`.

    Returns:
        A row for each family and each other agent. `low` to `high` is the interval of the mean `difference`, and
        `wins` is the share of paired runs in which the agent's value is the lower.

    Raises:
        ValueError: If the result is a shard, or lacks the baseline or the variable.

    Examples:
        >>> grid = {"name": "ucrl2", "scale": [0.1, 1]}
        >>> data = jt.Study(envs="riverswim", agents=grid, seeds=4, steps=100).run()
        >>> jt.statistics.compare(data, baseline="ucrl2:scale=1")[["agent", "baseline"]]
                     agent       baseline
        0  ucrl2:scale=0.1  ucrl2:scale=1
    """
    runs = {(family, agent): values for family, agent, values in series(data, variable)}
    agents = list(dict.fromkeys(agent for _, agent in runs))
    baseline = agents[0] if baseline is None else baseline
    checks.choice("baseline", baseline, agents)
    rows: list[dict[str, object]] = []
    shared = results.families_with_shared_streams(data)
    for (family, agent), values in runs.items():
        if agent != baseline:
            differences = without_missing(values - runs[family, baseline])[..., -1]
            wins = np.nan if np.isnan(differences).any() else (differences < 0).mean()
            estimate = _estimate("difference", differences, level, family in shared)
            rows.append({"env": family, "agent": agent, "baseline": baseline} | estimate | {"wins": wins})
    return pd.DataFrame(rows, columns=["env", "agent", "baseline", "difference", "low", "high", "wins"])


def exponents(
    data: xr.Dataset, window: tuple[float, float] | None = None, variable: str = "regret", level: float = 0.95
) -> pd.DataFrame:
    """How fast regret grows: the slope of log mean regret against log T, fitted by least squares.

        mean regret after T steps ≈ c * T^exponent

    An agent that does not learn has an exponent of 1, and regret that grows as sqrt(T) has one of 0.5. The interval
    is by the delta method, which treats the logarithm as a straight line near the mean.

    Args:
        data: A sweep's result, or a selection from it.
        window: The first and the last time of the fit. By default it runs from a tenth of the length to the end.
        variable: Any variable over runs, or over runs and time, such as "gap_regret".
        level: The confidence of the intervals, which are those of `mean_interval`.

    Returns:
        A row for each family and agent. `low` to `high` is the interval of the `exponent`, which is NaN unless the
        mean is positive throughout. `from` and `to` are the first and the last checkpoint of the fit.

    Raises:
        ValueError: If the window holds fewer than two checkpoints, or the result is a shard or lacks the variable.

    Examples:
        >>> grid = {"name": "ucrl2", "scale": [0.1, 1]}
        >>> data = jt.Study(envs="riverswim", agents=grid, seeds=4, steps=100).run()
        >>> data["root"] = 0 * data["regret"] + np.sqrt(data["step"])  # A curve whose exponent is known.
        >>> jt.statistics.exponents(data, variable="root")["exponent"].round(3).tolist()
        [0.5, 0.5]
    """
    times = np.atleast_1d(data[results.time_axis(data)].values)
    if window is not None:
        checks.shape("window", window, (2,))
        checks.number("window", window, 0)
    low, high = (times[-1] / 10, times[-1]) if window is None else window
    inside = (times >= low) & (times <= high)
    if inside.sum() < 2 and window is not None:
        raise ValueError(f"the window from {low:g} to {high:g} holds {inside.sum()} checkpoints; a fit needs two")
    centred_logs = np.log(times[inside]) - np.log(times[inside]).mean()
    rows: list[dict[str, object]] = []
    shared = results.families_with_shared_streams(data)
    for family, agent, values in series(data, variable):
        values = without_missing(values)[..., inside]
        mean, slopes = values.mean((0, 1)), np.full(values.shape[:2], np.nan)
        if len(centred_logs) > 1 and (mean > 0).all():
            # Each run's logarithm, on the tangent at the mean. The mean of their slopes is the slope of the log mean.
            linearised_logs = np.log(mean) + values / mean - 1
            slopes = linearised_logs @ centred_logs / (centred_logs @ centred_logs)
        fitted = {"from": times[inside][0], "to": times[inside][-1]}
        rows.append({"env": family, "agent": agent} | _estimate("exponent", slopes, level, family in shared) | fitted)
    return pd.DataFrame(rows)


def latex_table(
    data: xr.Dataset,
    variable: str = "regret",
    level: float = 0.95,
    *,
    labels: Labels = None,
    best: str = "lowest",
    transpose: bool = False,
    booktabs: bool = False,
) -> str:
    r"""A LaTeX table of agents by environments: the final mean ± its interval, with each environment's best in bold.

    Args:
        data: A sweep's result. A combination that it lacks is a dash.
        variable: Any series, such as "gap_regret".
        level: The confidence of the intervals.
        labels: What to call agents, environments and parameters. Between dollar signs is mathematics.
        best: Which mean is the best: "lowest", "highest" or "none".
        transpose: Whether the rows are environments.
        booktabs: Whether to use the rules of that package.

    Returns:
        A `tabular` environment.

    Raises:
        ValueError: If the result lacks the variable, or an option is invalid.

    Examples:
        >>> grid = {"name": "ucrl2", "scale": [0.1, 1]}
        >>> data = jt.Study(envs="riverswim", agents=grid, seeds=4, steps=100).run()
        >>> print(jt.statistics.latex_table(data, labels={"ucrl2": "UCRL2", "scale": r"$\beta$"}))
        \begin{tabular}{lr}
        \hline
        agent & riverswim \\
        \hline
        UCRL2, $\beta$ = 0.1 & ... \\
        UCRL2, $\beta$ = 1 & ... \\
        \hline
        \end{tabular}
    """
    table = matrix(data, variable, level, best, transpose)
    lines = [[shown(name, labels, for_latex) for name in (table.index.name, *table.columns)]]
    lines += [[shown(name, labels, for_latex), *(entry.as_latex() for entry in row)] for name, row in table.iterrows()]
    return latex.tabular(lines, "l" + "r" * len(table.columns), booktabs)


def matrix(
    data: xr.Dataset, variable: str = "regret", level: float = 0.95, best: str = "lowest", transpose: bool = False
) -> pd.DataFrame:
    """The entries of `latex_table` before they are set, for a table in a format of your own.

    Args:
        data: A sweep's result, or a selection from it.
        variable: Any variable over runs, or over runs and time, such as "gap_regret".
        level: The confidence of the intervals, which are those of `mean_interval`.
        best: Which mean of each environment is the best: "lowest", "highest" or "none".
        transpose: Whether the rows are environments.

    Returns:
        A data frame of agents by environments. Each cell has a `mean`, a `half_width` and `is_best`, and its methods
        `as_text` and `as_latex` round both numbers to the half-width's second digit.

    Raises:
        ValueError: If the result lacks the variable, or an option is invalid.

    Examples:
        >>> grid = {"name": "ucrl2", "scale": [0.1, 1]}
        >>> data = jt.Study(envs="riverswim", agents=grid, seeds=4, steps=100).run()
        >>> data["cost"] = 0 * data["regret"] + data["scale"] + data["seed"]
        >>> [(cell.as_text(), cell.is_best) for cell in jt.statistics.matrix(data, "cost")["riverswim"]]
        [('1.6 ± 2.1', True), ('2.5 ± 2.1', False)]
    """
    checks.choice("best", best, ("lowest", "highest", "none"))
    rows = summary(data, variable, level)
    is_best = rows["mean"] == rows.groupby("env")["mean"].transform("max" if best == "highest" else "min")
    rows["entry"] = list(map(latex.Entry, rows["mean"], rows["high"] - rows["mean"], is_best & (best != "none")))
    table = rows.pivot(index="agent", columns="env", values="entry").loc[rows["agent"].unique(), rows["env"].unique()]
    table = table.rename_axis(index="agent", columns="environment")
    return table.T if transpose else table


def _half_width(sample: np.ndarray, level: float) -> np.ndarray:
    """Of Student's interval for the mean along the first axis."""
    from scipy.special import stdtrit

    if len(sample) == 1:
        return np.full(sample.shape[1:], np.nan)
    return stdtrit(len(sample) - 1, (1 + level) / 2) * sample.std(0, ddof=1) / np.sqrt(len(sample))


def _estimate(name: str, values: np.ndarray, level: float, shared_streams: bool) -> dict[str, float]:
    mean, half_width = map(float, mean_interval(values, level, shared_streams))
    return {name: mean, "low": mean - half_width, "high": mean + half_width}

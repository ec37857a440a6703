"""Figures and tables for a paper, from made-up results, so that nothing compiles."""

import io
import json
import pickle
import shlex
import sys

import matplotlib
import numpy as np
import pytest
import scipy.stats
import xarray as xr
from matplotlib import pyplot
from matplotlib.backends.backend_pdf import PdfPages
from numpy.testing import assert_allclose

from jaxrl_tab import cli, plots, statistics
from jaxrl_tab.experiments.analysing.latex import Entry
from jaxrl_tab.experiments.storing import results

STEPS = np.array([10, 100, 1000, 100_000])
AGENTS = ["mine:Bonus", "ucrl2:scale=0.1", "psrl"]
SIZES = [4, 8, 16, 32]


def result(agents=AGENTS, sizes=SIZES):
    noise = np.random.default_rng(0).uniform(1, 2, (len(sizes), len(agents), 8, 1))
    regret = noise * np.reshape(sizes, (-1, 1, 1, 1)) * (1 + np.arange(len(agents)))[:, None, None] * STEPS**0.5
    envs = [f"queue:capacity={size}" for size in sizes]
    along_env = {"family": envs, "capacity": sizes, "env_name": "queue", "communicating": True}
    coords = {name: ("env", np.full(len(envs), v)) for name, v in (along_env | {"absorbing_states": "[]"}).items()}
    return xr.Dataset(
        {name: (("env", "agent", "seed", "step"), regret / k) for name, k in (("regret", 1), ("gap_regret", 2))},
        coords | {"env": envs, "agent": agents, "seed": range(8), "step": STEPS},
        {"study": json.dumps({"agents": agents}), "format": results.FORMAT, "format_version": results.FORMAT_VERSION},
    )


def looks(ax):
    return {line.get_label(): (line.get_color(), line.get_linestyle()) for line in ax.lines}


def legend_of(figure):
    (legend,) = figure.legends
    return [text.get_text() for text in legend.texts]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("layout", ["ours", None, "tight"])
def test_one_legend_lies_inside_the_figure_and_clear_of_every_panel(layout):
    data = result()
    if layout == "ours":
        figure = plots.panels(data, size=(3.25, 3))
    else:
        figure, axes = pyplot.subplots(1, 2, figsize=(3.25, 3), layout=layout)
        for ax, env in zip(axes, data["env"].values, strict=False):
            plots.regret(data, ax, env=env)
    figure.draw_without_rendering()
    assert legend_of(figure) == AGENTS and figure.get_size_inches().tolist() == [3.25, 3]
    box = figure.legends[0].get_window_extent()
    assert box.x0 >= 0 and box.x1 <= figure.bbox.width and box.y0 >= 0
    assert not any(ax.get_legend() or box.overlaps(ax.get_tightbbox()) for ax in figure.axes)


def test_a_figure_keeps_the_size_that_its_caller_gave_it():
    figure = plots.panels(result(sizes=[4]), figure=pyplot.figure(figsize=(3, 2)))
    assert figure.get_size_inches().tolist() == [3, 2]


def test_a_look_with_two_meanings_stays_out_of_the_shared_legend():
    data, (figure, axes) = result(sizes=[4]), pyplot.subplots(2)
    for ax, agent in zip(axes, AGENTS, strict=False):
        plots.regret(data.sel(agent=agent), ax, styles={agent: "red"})
    assert legend_of(figure) == AGENTS[:1] and axes[1].get_legend().texts[0].get_text() == AGENTS[1]


def test_an_agent_keeps_a_look_of_its_own():
    data = result([f"agent {i}" for i in range(25)], [4, 8])
    whole = looks(plots.regret(data.isel(env=0)))
    assert len(set(whole.values())) == 25
    for kept in [24, 3, 7], 11:
        assert looks(plots.spread(data.isel(env=1, agent=kept))).items() <= whole.items()
        assert looks(plots.against(data.isel(agent=kept), "capacity")).items() <= whole.items()
    usual = ["ucrl2", "klucrl", "ucrl2b", "ucrl3", "psrl", "mine", "yours"]
    first = looks(plots.regret(result(usual, [4])))
    assert len({colour for colour, _ in first.values()}) == 7
    assert looks(plots.regret(result(usual[4:1:-1], [4]))).items() <= first.items()  # Another study.


def test_an_agent_of_a_tuned_study_keeps_its_look():
    tuned, fixed = ([f"{kind}{i}" for i in range(6)] for kind in "tf")
    data = result(tuned + fixed, [4]).assign_coords(tuning_agent=("setting", tuned))
    grids = [{"name": name, "scale": ["1", "2"]} for name in tuned] + [{"name": name} for name in fixed]
    data.attrs["study"] = json.dumps({"agents": grids, "tuning_seeds": 2})
    assert looks(plots.regret(data.isel(agent=[4, 5, 10, 11]))).items() <= looks(plots.regret(data)).items()


def test_styles_and_labels_are_the_callers_and_names_stay_text():
    data = result(["$a$", *AGENTS[1:]], [4])
    labels = {"ucrl2": "UCRL2", "scale": r"$\beta$", "psrl": r"\$5 $x^2$", "gap_regret": "$R_T$"}
    styles = {"psrl": "black, dashed", "ucrl2": {"ls": ":", "lw": 4}}
    ax = plots.regret(data, variable="gap_regret", labels=labels, styles=styles)
    assert legend_of(ax.figure) == [r"\$a\$", r"UCRL2, $\beta$ = 0.1", r"\$5 $x^2$"]
    assert looks(ax)[r"\$5 $x^2$"] == ("black", "--") and ax.get_ylabel().startswith("$R_T$")
    assert (ax.lines[1].get_linestyle(), ax.lines[1].get_linewidth()) == (":", 4)
    for options, message in (
        ({"labels": {"psrl": r"$\nonsense$"}}, "label of psrl"),
        ({"labels": {"psrl": "$\beta$"}}, "one line of text"),
        ({"styles": {"psrl": "wavy"}}, "style of psrl"),
        ({"size": (3, 0)}, "size"),
    ):
        with pytest.raises(ValueError, match=message):
            plots.regret(data, **options)


@pytest.mark.parametrize("first", [-1, 1e-11])
def test_no_band_floods_a_log_axis(first):
    data = result(["a"], [4])
    data["regret"][0, 0] = 1000.0 + np.arange(8)[:, None]
    data["regret"][0, 0, :, 0] = first  # No curve here.
    data["regret"][0, 0, :, 1] = [8000, *[0] * 7]  # The interval holds zero.
    ax = plots.regret(data, log="xy")
    edges = np.concatenate([path.vertices for path in ax.collections[0].get_paths()])
    assert edges[:, 0].min() == 100 and edges[:, 1].min() == 1000 and ax.get_ylim()[0] > 900
    assert_allclose(edges[:, 1].max(), scipy.stats.ttest_1samp([8000, *[0] * 7], 0).confidence_interval().high)


def test_saved_figures_have_no_type_3_fonts_and_no_setting_changes():
    before, own = dict(matplotlib.rcParams), pyplot.subplots()[1]
    ours = plots.panels(result(sizes=[4]), log="xy")
    plots.regret(result(sizes=[4]), own)
    for save in ours.savefig, pyplot.savefig, pickle.loads(pickle.dumps(own.figure)).savefig, own.figure.savefig:
        save(file := io.BytesIO(), format="pdf")
        assert b"/Type3" not in file.getvalue() and b"/FontFile2" in file.getvalue()
    assert dict(matplotlib.rcParams) == before
    with PdfPages(file := io.BytesIO()) as pages:  # It embeds fonts as it closes, so its pages must agree with that.
        pages.savefig(own.figure)
    assert b"/FontFile2" not in file.getvalue()


def test_a_scaling_plot_has_a_curve_for_each_agent():
    data = result(sizes=[16, 4, 8]).assign_coords(diameter=("env", [50.5, 10.25, 20.75]))
    unrelated = data.assign_coords(env_name=("env", ["a", "b", "c"]))
    for source, name in (data, "capacity"), (data, "diameter"), (unrelated, "diameter"):
        (ax,) = plots.panels(source, plots.against, parameter=name, variable="gap_regret").axes
        ordered = data.sortby(name).isel(step=-1).mean("seed")
        assert list(looks(ax)) == AGENTS
        assert_allclose(ax.lines[2].get_xydata(), np.c_[ordered[name], ordered["gap_regret"][:, 2]])
    tuned = data.assign_coords(chosen_scale=(("env", "agent"), [[1] * 3, [1] * 3, [2] * 3]))
    assert list(looks(plots.against(tuned.sel(agent="psrl"), "capacity"))) == ["psrl"]
    grid = result(["a"]).assign_coords(capacity=("env", [4, 8, 4, 8]), load=("env", [0.5, 0.5, 0.9, 0.9]))
    assert list(looks(plots.against(grid, "capacity"))) == ["a on queue:load=0.5", "a on queue:load=0.9"]


@pytest.mark.parametrize("sizes", [[10, 11], [4, 16], [1, 100]])
def test_a_short_log_axis_has_a_few_labelled_ticks(sizes):
    ax = plots.against(result(["a"], sizes), "capacity", log="xy")
    low, high = ax.get_ylim()
    assert ax.get_xticks().tolist() == sizes and 2 <= sum(low <= tick <= high for tick in ax.get_yticks()) <= 8


def test_a_map_shows_the_share_of_steps_between_checkpoints():
    counts = np.full((1, 1, 8, 4, 3, 2), -1)  # Another model had a third state.
    counts[..., :2, :] = 0
    counts[..., 0, 0], counts[..., 1, 1] = [10, 55, 55, 55], [0, 45, 945, 99_945]
    data = result(["a"], [4]).assign_coords(state=["$x$", "y", "z"])
    with pytest.raises(ValueError, match="record="):
        plots.visits(data)
    data["visits_over_time"] = ("env", "agent", "seed", "step", "state", "action"), counts
    ax = plots.panels(data, plots.visits, log="x").axes[0]
    assert_allclose(ax.collections[0].get_array(), [[1, 0.5, 0, 0], [0, 0.5, 1, 1]])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [r"\$x\$", "y"]


def test_runs_that_a_joined_result_lacks_are_left_out():
    data = result(sizes=[4, 8, 16])
    data["regret"][1, 0], data["regret"][0, 1, 5:] = np.nan, np.nan
    summary, held = statistics.summary(data), data["regret"].values[0, :, :5, -1]
    assert summary["seeds"].tolist()[:4] == [8, 5, 8, 0]
    assert_allclose(summary.loc[1, ["low", "high"]].tolist(), scipy.stats.ttest_1samp(held[1], 0).confidence_interval())
    compared = statistics.compare(data)
    assert_allclose(compared["difference"][0], (held[1] - held[0]).mean())
    assert compared["wins"].isna().tolist() == [False, False, True, True, False, False]
    assert statistics.exponents(data, (10, 1e5))["exponent"].isna().sum() == 1
    for draw in plots.regret, plots.spread:
        figure = plots.panels(data, draw, log="x")
        assert [len(ax.lines) for ax in figure.axes] == [3, 2, 3] and legend_of(figure) == AGENTS
    assert plots.against(data, "capacity").lines[0].get_xdata().tolist() == [4, 16]


def test_the_table_of_agents_by_environments():
    data = result(["a_b", "c"], [4, 8]).isel(seed=[0, 1])
    data["regret"][..., -1] = [[[1000, 1002], [2.0, 2.1]], [[5, 7], [np.nan] * 2]]
    data["regret"][1, 1] = np.nan
    # With one degree of freedom, Student's 95% quantile is 12.706.
    assert statistics.latex_table(data, labels={"queue": "Q & A", "capacity": "$C_0$"}).splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\hline",
        r"agent & Q \& A, $C_0$ = 4 & Q \& A, $C_0$ = 8 \\",
        r"\hline",
        r"a\_b & $1{,}001 \pm 13$ & $\mathbf{6 \pm 13}$ \\",
        r"c & $\mathbf{2.05 \pm 0.64}$ & -- \\",
        r"\hline",
        r"\end{tabular}",
    ]
    turned = statistics.latex_table(data, best="highest", transpose=True, booktabs=True).splitlines()
    assert turned[3:5] == [r"\midrule", r"queue:capacity=4 & $\mathbf{1{,}001 \pm 13}$ & $2.05 \pm 0.64$ \\"]


@pytest.mark.parametrize(
    ("mean", "half_width", "expected"),
    [
        (123456, 996, "123{,}500 \\pm 1{,}000"),
        (-0.001, 0.5, "0.00 \\pm 0.50"),
        (3.14159e11, 2.5e9, "(3.142 \\pm 0.025) \\times 10^{11}"),
        (12.3456, np.nan, "12.35"),
        (800, 1e-13, "800.0 \\pm 0.0"),
        (0, 0, "0 \\pm 0"),
    ],
)
def test_a_mean_is_rounded_to_two_digits_of_its_interval(mean, half_width, expected):
    assert Entry(mean, half_width, is_best=False).as_latex() == f"${expected}$"


def test_the_command_line_passes_its_options_on(tmp_path, monkeypatch, capsys):
    def command(line):
        monkeypatch.setattr(sys, "argv", ["jaxrl-tab", *shlex.split(line)])
        with pytest.raises(SystemExit):
            cli.main()
        return "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    results.save_results(result(), "r.nc")
    table = command("report r.nc --table matrix --format latex --variable gap_regret --label 'ucrl2:scale=0.1=$b=1$'")
    assert statistics.latex_table(result(), "gap_regret", labels={"ucrl2:scale=0.1": "$b=1$"}) in table
    assert command("report r.nc --table matrix").count("*") == 1 + len(SIZES)
    plot = "plot r.nc --env queue:capacity=8 --agent psrl --size 3.25x2 --style psrl=#123456,dashed --out"
    assert command(f"{plot} f.pdf") + command(f"{plot} f.svg") == "wrote f.pdf\nwrote f.svg\n"
    pdf, svg = (tmp_path / "f.pdf").read_bytes(), (tmp_path / "f.svg").read_text()
    assert b"/MediaBox [ 0 0 234 144 ]" in pdf and b"/Type3" not in pdf
    assert "#123456" in svg and "ucrl2" not in svg and "capacity=4" not in svg
    for options, message in ("--label pslr=P", "psrl"), ("--size 3.25", "3.25x2.5"), ("--agent nobody", "valid"):
        assert message in command(f"plot r.nc --out g.pdf {options}")
    assert not (tmp_path / "g.pdf").exists()

"""The examples run at a small size, and so does every code block of the manual."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import jaxrl_tab as jt
from jaxrl_tab import cli
from jaxrl_tab.cli import caching

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.usefixtures("quick_compilation")

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(caching, "keep_compilations", lambda: None)
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("ucrl2_lecture", {"steps": 3000}),
        ("episodic_lecture", {"episodes": 50}),
        ("trillion_steps", {"steps": 3000}),
        ("baselines", {"steps": 100, "agents": ["ucrl2"]}),
    ],
)
@pytest.mark.thorough
def test_an_example_draws_its_figure(name, size, tmp_path):
    runpy.run_path(ROOT / "examples" / f"{name}.py")["main"](seeds=2, **size)
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000


def test_the_example_study_is_valid():
    assert len(jt.Study.load(ROOT / "examples" / "study.yaml").agents) == 10


def test_the_published_order_on_riverswim():
    data = jt.Study(envs="riverswim", agents=["ucrl3", "ucrl2b", "klucrl", "ucrl2"], seeds=64, steps=1e5).run()
    ucrl3, ucrl2b, klucrl, ucrl2 = jt.statistics.summary(data).itertuples()
    assert ucrl3.high < min(ucrl2b.low, klucrl.low) and max(ucrl2b.high, klucrl.high) < ucrl2.low


def assert_same_output(printed, shown):
    """Rounded means over seeds, which end in ".0", may differ between machines. All else must be the same."""
    rounded = r"\b\d+\.0\b"
    assert re.sub(rounded, "", printed).split() == re.sub(rounded, "", shown).split()
    found, expected = ([float(mean) for mean in re.findall(rounded, text)] for text in (printed, shown))
    assert found == pytest.approx(expected, rel=0.05, abs=0.005 * max(expected, default=0))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_code_block_and_link(page, monkeypatch, capsys):
    """Blocks run in order. One titled "Output" is what the last has printed, and any other with a title is saved under
    that name. Of shell lines, ours run here; `.ci/run` runs those that install, test and benchmark."""
    text, namespace = page.read_text(encoding="utf-8"), {}
    monkeypatch.syspath_prepend(".")
    shutil.copytree(ROOT / "examples", "examples")
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for language, title, code in re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', text, re.DOTALL | re.MULTILINE):
        if title == "Output":
            assert_same_output(capsys.readouterr().out, code)
        elif title:
            Path(title).write_text(code, encoding="utf-8")
        elif language == "python":
            capsys.readouterr()
            exec(compile(code, page.name, "exec"), namespace)
        else:
            assert language in ("sh", "text")
        for line in re.findall(r"^(?:.*\.venv/bin/)?(jaxrl-tab .*)", code, re.MULTILINE) if language == "sh" else []:
            monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
            with pytest.raises(SystemExit) as stop:
                cli.main()
            assert not stop.value.code, line

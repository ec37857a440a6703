"""Fresh processes, whose caches hold only what the benchmark put there."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from timing import Job

import jaxrl_tab as jt

CAN_PIN = hasattr(os, "sched_setaffinity")
# A process keeps its cores through exec, so they are set before any library counts them.
_PIN = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
"""


@dataclasses.dataclass
class Sandbox:
    folder: Path

    @classmethod
    @contextlib.contextmanager
    def temporary(cls) -> Iterator[Self]:
        with tempfile.TemporaryDirectory() as folder:
            yield cls(Path(folder))

    def python(self, *arguments: Any, cache: str = "", cores: int | None = None, release: Path | None = None) -> Job:
        """A job that runs Python in an empty folder, and returns what it printed.

        Args:
            arguments: For the interpreter. The modules of this folder can be imported.
            cache: Jobs that name the same cache share it. Without a name, every run starts with an empty one.
            cores: How many the process may use; by default all.
            release: Another version of the package: the Python of its environment, or the folder of its checkout.
        """
        release = (release or Path(jt.__file__).parents[1]).absolute()
        interpreter, paths = (sys.executable, [release]) if release.is_dir() else (release, [])
        command = [interpreter, *(["-c", _PIN, cores] if cores else []), *arguments]
        environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
        environment["PYTHONPATH"] = os.pathsep.join(map(str, [*paths, Path(__file__).absolute().parent]))

        def run() -> str:
            here = Path(tempfile.mkdtemp(dir=self.folder))
            home = {"XDG_CACHE_HOME": str(self.folder / cache if cache else here / "cache")}
            done = subprocess.run(
                list(map(str, command)), cwd=here, env=environment | home, capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(f"{' '.join(map(str, arguments))} failed:\n{done.stderr}")
            return done.stdout

        return run

    def command(self, *arguments: Any, **options: Any) -> Job:
        """`jaxrl-tab` with these arguments. The options are those of `python`."""
        return self.python("-m", "jaxrl_tab", *arguments, **options)

    def study(self, study: dict[str, Any], calls: int = 1, **options: Any) -> Job:
        """A job that runs a study from Python some times in one process, and returns the seconds of each."""
        job = self.python("-m", "jobs.study", json.dumps(study), calls, **options)
        return lambda: json.loads(job())

import gc
import os

import jax
import matplotlib
import pytest
from hypothesis import settings

from jaxrl_tab.cli import caching
from jaxrl_tab.experiments.running import programs

# On a GPU, workers and child processes must share its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
gc.set_threshold(200_000)  # Tracing makes many objects, and collecting them often takes a tenth of the time.
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(tmp_path_factory, worker_id):
    """Workers and child processes share what they compile, in a folder that is new for each test run."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder if worker_id == "master" else folder.parent) / "compiled"
    # With a bound on its size, JAX would read through the whole folder at each write.
    jax.config.update("jax_compilation_cache_dir", str(folder))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.15)


@pytest.fixture(autouse=True)
def commands_leave_that_cache_on(monkeypatch):
    monkeypatch.setattr(caching, "keep_no_more", lambda: None)


@pytest.fixture(scope="module", autouse=True)
def release_compiled_code():
    """Each compiled program holds memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()


@pytest.fixture(params=["float32", "float64"])
def accuracy(request):
    """Run in both precisions, giving the relative accuracy that each promises."""
    with jax.enable_x64(request.param == "float64"):
        yield 1e-8 if request.param == "float64" else 1e-4


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def on_cpu():
    """For tests of the CPU's own code or bits, on a machine whose default is an accelerator."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture(scope="module")
def quick_compilation():
    """For the modules whose programs run so briefly that optimising them would take most of the time."""
    jax.config.update("jax_disable_most_optimizations", True)
    programs.of_shape.cache_clear()
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    programs.of_shape.cache_clear()

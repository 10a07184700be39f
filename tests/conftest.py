import atexit
import gc
import os
import shutil
import tempfile

import jax
import matplotlib
import pytest
from hypothesis import settings

from jaxmdp.core.schedules import DEFAULT_SCHEDULES
from jaxmdp.core.xla import CPU_OPTIONS
from jaxmdp.experiments import sweep
from jaxmdp.regret.engine import fixed_schedule
from jaxmdp.regret.engine.sampling import BlockShape
from jaxmdp.runtime.compilation_cache import enable_compilation_cache
from jaxmdp.runtime.target import Target

CACHE_BYTES = 2**32
# Compiling takes most of the tests' time.
QUICK_FLAGS = " --xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
os.environ["XLA_FLAGS"] = os.getenv("XLA_FLAGS", "") + QUICK_FLAGS
# No test or subprocess may write to the user's cache directory.
os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="jaxmdp-tests-")
atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"], ignore_errors=True)
# The workers of one run share their compiled programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.environ["XDG_CACHE_HOME"])
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(CACHE_BYTES)
jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
enable_compilation_cache()
gc.set_threshold(100_000)  # JAX's caches hold millions of objects, which each collection visits

jax.config.update("jax_numpy_rank_promotion", "raise")
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--schedule", choices=("fixed", "adaptive"), help='what "auto" stands for')
    parser.addoption("--gpu-tiles", action="store_true", help="form and run tiles as on a GPU")


def pytest_configure(config):
    if schedule := config.getoption("--schedule"):
        DEFAULT_SCHEDULES[jax.default_backend()] = schedule
    if config.getoption("--gpu-tiles"):
        sweep.make_target = lambda *_: Target("gpu", "fixed", 1)


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def tolerance(request):
    """Runs a test in both precisions, with the cases' tolerance for each."""
    with jax.enable_x64(request.param):
        yield 1e-7 if request.param else 2e-5


@pytest.fixture
def production_xla_flags(monkeypatch):
    """The engines are compiled exactly as for users."""
    monkeypatch.setitem(CPU_OPTIONS, "xla_backend_optimization_level", 3)


@pytest.fixture
def one_block_size(monkeypatch):
    """Halves the fixed schedule's compile time."""
    monkeypatch.setattr(fixed_schedule, "list_blocks", lambda _: {BlockShape(4, True): 1.0})


@pytest.fixture
def disabled_optimizations():
    """For programs that take far longer to optimise than to run."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)

"""Background compilation, with mock cells that synchronise through events."""

import signal
import threading
from types import SimpleNamespace

import jax
import pytest

from jaxmdp.core.memory import COMPILER_BYTES, Budget, Usage
from jaxmdp.core.tiling import TileLimits
from jaxmdp.runtime import resources, scheduler
from jaxmdp.runtime.executor import TileExecutor
from jaxmdp.runtime.lookahead import Lookahead
from jaxmdp.runtime.progress import ProgressBar
from jaxmdp.runtime.target import Target
from jaxmdp.runtime.tasks import list_tasks

pytestmark = pytest.mark.quick

TIMEOUT_SECONDS = 60  # only a failing test reaches it
TILE_BYTES = 10 * COMPILER_BYTES


@pytest.fixture(autouse=True)
def single_core(monkeypatch):
    monkeypatch.setattr(resources, "count_cores", lambda: 1)
    monkeypatch.setattr(scheduler, "count_cores", lambda: 1)


def make_tasks(programs, run_tile=None, compile_program=None, budget=None, seed_count=2):
    """Make a cell for each name in `programs`, with a tile for each seed."""
    budget = budget or Budget(100 * TILE_BYTES, None)
    limits = TileLimits(1, lambda _: Usage(device=TILE_BYTES), budget)
    executor = TileExecutor(1, limits, Target("cpu", "adaptive", 1))

    def make_cell(program):
        def iterate_slices(snapshot):
            run_tile(program)
            yield 1

        traced = SimpleNamespace(compile_all=lambda: compile_program(program))
        run = SimpleNamespace(
            iterate=iterate_slices, trace_programs=lambda: traced, results=[{"name": program}]
        )
        return SimpleNamespace(
            executor=executor,
            seed_count=seed_count,
            get_program_key=lambda: program,
            start_tile=lambda *_: run,
        )

    return list_tasks(list(map(make_cell, programs)), [0] * len(programs))


def run_tasks(tasks):
    device = jax.devices("cpu")[0]
    with (
        jax.default_device(device),
        scheduler.Scheduler(device, ProgressBar(disable=True), None, 0) as pool,
    ):
        pool.submit_tasks(tasks)
        return "".join(pool.wait_for_results(task)[0]["name"] for task in tasks)


def test_lookahead_claims_each_program_in_the_window_once_per_device():
    tasks = make_tasks("abacde")
    lookahead = Lookahead(tasks, program_count=2, device_count=2)
    for device in range(2):
        claimed = [lookahead.claim_next_tasks(task, device) for task in tasks[::2]]
        indices = [[task.cell_indices[0] for task in window] for window in claimed]
        assert indices == [[1, 3], [4], [], [5], [], []]


def test_lookahead_skips_programs_with_fewer_tiles_than_devices():
    tasks = make_tasks("abcc")
    (task,) = Lookahead(tasks, program_count=2, device_count=3).claim_next_tasks(tasks[0], 0)
    assert task.cell_indices == [2]


@pytest.mark.parametrize(
    "budget", [None, Budget(TILE_BYTES, TILE_BYTES)], ids=["host", "full_accelerator"]
)
def test_scheduler_compiles_only_the_next_program_while_a_tile_runs(budget):
    compiled, previous = [], {"b": "a", "c": "b", "d": "c"}
    is_started = {program: threading.Event() for program in "abcd"}
    is_next_compiled = {program: threading.Event() for program in "abc"}

    def compile_program(program):
        assert is_started[previous[program]].wait(TIMEOUT_SECONDS)
        compiled.append(program)
        is_next_compiled[previous[program]].set()

    def run_tile(program):
        is_started[program].set()
        assert program == "d" or is_next_compiled[program].wait(TIMEOUT_SECONDS)
        assert "".join(compiled) == {"a": "b", "b": "bc"}.get(program, "bcd")

    assert run_tasks(make_tasks("abcd", run_tile, compile_program, budget)) == "aabbccdd"


def test_scheduler_does_not_compile_beside_a_tile_that_needs_all_host_memory():
    is_compiling, has_overlapped = threading.Event(), []

    def compile_program(program):
        is_compiling.set()

    def run_tile(program):
        is_compiling.clear()
        has_overlapped.append(is_compiling.wait(0.02))

    run_tasks(make_tasks("abc", run_tile, compile_program, Budget(TILE_BYTES, None)))
    assert has_overlapped == [False] * 6


def test_scheduler_raises_error_of_the_tile_and_not_of_the_background_compilation():
    has_failed, finished = threading.Event(), []

    def compile_program(program):
        has_failed.set()
        raise RuntimeError("in the background")

    def run_tile(program):
        assert has_failed.wait(TIMEOUT_SECONDS)
        if program == "b":
            raise RuntimeError("in the tile")
        finished.append(program)

    with pytest.raises(RuntimeError, match="in the tile"):
        run_tasks(make_tasks("ab", run_tile, compile_program))
    assert finished == ["a", "a"]


def test_scheduler_interrupt_abandons_running_compilation_and_cancels_queued_one(monkeypatch):
    is_compiling, can_finish, threads = threading.Event(), threading.Event(), []

    def compile_program(program):
        threads.append(threading.current_thread())
        is_compiling.set()
        can_finish.wait(TIMEOUT_SECONDS)

    def run_tile(program):
        assert is_compiling.wait(TIMEOUT_SECONDS)
        if program == "b":  # "c" is now queued
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            can_finish.wait(TIMEOUT_SECONDS)

    monkeypatch.setattr(scheduler, "SHUTDOWN_TIMEOUT_SECONDS", 0)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_tasks(make_tasks("abc", run_tile, compile_program, seed_count=1))
        assert threads[0].is_alive()
    finally:
        can_finish.set()
        signal.signal(signal.SIGINT, handler)
    threads[0].join()
    assert len(threads) == 1

"""Run tiles on every core or device, with one progress bar."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import Self

import jax
import numpy as np

from jaxmdp.runtime.executor import TracedPrograms
from jaxmdp.runtime.lookahead import Lookahead
from jaxmdp.runtime.progress import ProgressBar
from jaxmdp.runtime.resources import Device, count_cores, list_thread_devices
from jaxmdp.runtime.semaphore import WeightedSemaphore
from jaxmdp.runtime.signals import raise_recorded_signal
from jaxmdp.runtime.tasks import Task
from jaxmdp.storage.checkpoint import Checkpoint
from jaxmdp.storage.generators import GENERATOR_KEY, make_generator_codes
from jaxmdp.storage.snapshot import Arrays

SHUTDOWN_TIMEOUT_SECONDS = 1.0  # for the threads to stop; one that is compiling takes longer
MAX_LOOKAHEAD = 4  # programs that are compiled before their first tile starts
_CELLS_KEY = "cells"  # in a snapshot
_POLL_SECONDS = 0.2
_MAX_SNAPSHOT_FRACTION = 0.02  # of a tile's running time, however large its snapshots are


class Scheduler:
    """A context manager whose threads run tiles, and save them if there is a checkpoint.

    Other threads compile the programs of the next tiles meanwhile.
    """

    _lookahead: Lookahead

    def __init__(
        self,
        device: Device,
        progress_bar: ProgressBar,
        checkpoint: Checkpoint | None,
        snapshot_interval: float,
    ) -> None:
        self.stop_event = threading.Event()
        self._progress_bar, self._progress_lock = progress_bar, threading.Lock()
        self._checkpoint, self._snapshot_interval = checkpoint, snapshot_interval
        self._futures: dict[str, Future] = {}
        self._errors: list[Exception] = []
        self._active_saves: set[str] = set()
        devices, self._thread_state = list_thread_devices(device), threading.local()
        self._host_memory = WeightedSemaphore()
        self._device_memory = {device: WeightedSemaphore() for device in devices}
        self._pool = ThreadPoolExecutor(
            len(devices), initializer=lambda: setattr(self._thread_state, "device", devices.pop(0))
        )
        self._compiler_count = min(count_cores(), MAX_LOOKAHEAD)
        self._compiler_pool = ThreadPoolExecutor(self._compiler_count)
        self._compilations: list[Future] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """After an error or a signal, each thread saves a snapshot after its slice and stops."""
        self.stop_event.set()
        for pool in (self._pool, self._compiler_pool):
            pool.shutdown(wait=False, cancel_futures=True)
        futures = [*self._futures.values(), *self._compilations]
        wait([future for future in futures if future.running()], SHUTDOWN_TIMEOUT_SECONDS)
        while self._active_saves:
            time.sleep(0.01)
        self._progress_bar.close()

    def submit_tasks(self, tasks: Sequence[Task]) -> None:
        """Start all tiles of this process, in order."""
        self._lookahead = Lookahead(tasks, self._compiler_count, len(self._device_memory))
        for task in tasks:
            self.submit_task(task)

    def submit_task(self, task: Task) -> None:
        self._futures[task.name] = self._pool.submit(self._run_in_thread, task)

    def wait_for_results(self, task: Task) -> list[Arrays]:
        """Get a tile's results from its thread or, if it was not submitted, from the checkpoint."""
        if task.name in self._futures:
            while not wait([self._futures[task.name]], _POLL_SECONDS).done:
                raise_recorded_signal()
            results = self._futures.pop(task.name).result()
            self._raise_errors()
            return results
        checkpoint = self._checkpoint
        assert checkpoint is not None
        if not task.is_saved(checkpoint):
            wait_until(lambda: self._raise_errors() or all(map(checkpoint.is_complete, task.names)))
            self.add_progress(task.work)
        return list(map(checkpoint.load_results, task.names))

    def add_progress(self, work: int) -> None:
        with self._progress_lock:
            self._progress_bar.update(work)

    def run_task(self, task: Task) -> list[Arrays] | None:
        """Run a tile in the calling thread. Return None if the scheduler stops first."""
        checkpoint, run = self._checkpoint, task.start_run()
        snapshot_time = time.monotonic() + self._snapshot_interval
        snapshot = checkpoint.load_snapshot(task.name) if checkpoint else {}
        # The cells that share a tile depend on those that the result file held at the time.
        if not np.array_equal(snapshot.pop(_CELLS_KEY, ()), task.cell_indices):
            snapshot = {}
        with closing(run.iterate(snapshot)) as slices:
            for work in slices:
                self.add_progress(work)
                is_stopping, now = self.stop_event.is_set(), time.monotonic()
                if checkpoint and (is_stopping or now >= snapshot_time):
                    with self._delay_shutdown(task):
                        cells = {_CELLS_KEY: np.array(task.cell_indices)}
                        checkpoint.save_snapshot(task.name, run.take_snapshot() | cells)
                    min_interval = (time.monotonic() - now) / _MAX_SNAPSHOT_FRACTION
                    snapshot_time = now + max(self._snapshot_interval, min_interval)
                if is_stopping:
                    return None
        for results in run.results:
            results[GENERATOR_KEY] = make_generator_codes(len(task.rows))
        if checkpoint:
            with self._delay_shutdown(task):
                # The first cell is saved last, since saving it removes the tile's snapshot.
                for index, name in reversed(list(enumerate(task.names))):
                    if checkpoint.was_complete_at_open(name):
                        run.results[index] = checkpoint.load_results(name)
                    else:
                        checkpoint.save_results(name, run.results[index])
        return run.results

    def _run_in_thread(self, task: Task) -> list[Arrays] | None:
        device = self._thread_state.device
        try:
            with jax.default_device(device):
                for next_task in self._lookahead.claim_next_tasks(task, device):
                    self._submit_compilation(next_task, device)
                with self._reserve_memory(task, device):
                    return None if self.stop_event.is_set() else self.run_task(task)
        except Exception as error:
            self._errors.append(error)
            self.stop_event.set()

    def _submit_compilation(self, task: Task, device: Device) -> None:
        """Compile `task`'s programs in the background. If that fails, its tile raises the error."""

        def compile_programs(programs: TracedPrograms) -> None:
            fraction = task.compute_compiler_fraction()
            with self._host_memory.hold_fraction(fraction), jax.default_device(device):
                if not self.stop_event.is_set():
                    programs.compile_all()

        with self._reserve_memory(task, device):  # only tracing needs the tile's arrays
            if not self.stop_event.is_set():
                programs = task.start_run().trace_programs()
                self._compilations.append(self._compiler_pool.submit(compile_programs, programs))

    @contextmanager
    def _reserve_memory(self, task: Task, device: Device) -> Iterator[None]:
        host_fraction, device_fraction = task.compute_memory_fractions()
        with (
            self._device_memory[device].hold_fraction(device_fraction),
            self._host_memory.hold_fraction(host_fraction),
        ):
            yield

    def _raise_errors(self) -> None:
        raise_recorded_signal()
        if self._errors:
            raise self._errors[0]

    @contextmanager
    def _delay_shutdown(self, task: Task) -> Iterator[None]:
        self._active_saves.add(task.name)
        try:
            yield
        finally:
            self._active_saves.remove(task.name)


def wait_until(condition: Callable[[], object], timeout: float = math.inf) -> bool:
    """Poll `condition`, and return whether it held within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        raise_recorded_signal()
        time.sleep(_POLL_SECONDS)
    return True

"""Run the tiles of a sweep's cells, and collect their results.

Several processes divide the tiles and save them to one checkpoint, from which process 0 collects
them. They use no collective operation, so none can time out or hold a device while it waits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

import jax

from jaxmdp.core.schedules import Schedule
from jaxmdp.runtime.cell import Cell
from jaxmdp.runtime.progress import ProgressBar
from jaxmdp.runtime.resources import Device
from jaxmdp.runtime.scheduler import Scheduler, wait_until
from jaxmdp.runtime.tasks import Task, list_tasks
from jaxmdp.storage.checkpoint import Checkpoint, read_manifest
from jaxmdp.storage.snapshot import Arrays
from jaxmdp.validation import check_range, check_scalar

CHECKPOINT_EVERY = 30.0  # seconds
_CHECKPOINT_TIMEOUT_SECONDS = 600  # for process 0 to create the checkpoint


@dataclass(frozen=True)
class RunOptions:
    """The options that `simulate` and `identify` share."""

    tile: int | None
    schedule: Schedule
    out: str | PathLike[str] | None
    checkpoint_every: float
    progress: bool | None

    def __post_init__(self) -> None:
        check_scalar("checkpoint_every", self.checkpoint_every)
        check_range("checkpoint_every", self.checkpoint_every, 0, math.inf)


@dataclass(frozen=True)
class Driver:
    """Runs the cells of one sweep."""

    cells: Sequence[Cell]
    originals: Sequence[int]  # for each cell, the first equal one, which alone is run
    device: Device
    options: RunOptions
    progress_unit: str

    def collect_results(
        self, results: list[Arrays], first_rows: Sequence[int], checkpoint: Checkpoint | None = None
    ) -> list[Arrays]:
        """Return each cell's `results`, completed with its rows from `first_rows` on.

        Tiles are merged in one order, so sums do not depend on the thread that ran each.
        """
        tasks = self._list_tasks(first_rows)
        self._trace_later_cells(tasks)
        progress_bar = ProgressBar(
            total=sum(task.work for task in tasks),
            initial=sum(task.work for task in tasks if task.is_saved(checkpoint)),
            unit=self.progress_unit,
            unit_scale=True,
            disable=None if self.options.progress is None else not self.options.progress,
            leave=False,
        )
        with self._make_scheduler(progress_bar, checkpoint) as scheduler:
            scheduler.submit_tasks(_get_local_tasks(tasks, checkpoint) if checkpoint else tasks)
            for task in tasks:
                by_cell = zip(task.cell_indices, scheduler.wait_for_results(task), strict=True)
                for index, tile_results in by_cell:
                    self.cells[index].merge_results(results[index], task.rows, tile_results)
        return [results[index] for index in self.originals]

    def run_worker(self, first_rows: Sequence[int], checkpoint: Checkpoint) -> None:
        """In a process other than the first, save this process's tiles to `checkpoint`."""

        def is_created() -> bool:
            return read_manifest(checkpoint.directory) == checkpoint.manifest

        tasks = _get_local_tasks(self._list_tasks(first_rows), checkpoint)
        if tasks and not wait_until(is_created, _CHECKPOINT_TIMEOUT_SECONDS):
            raise ValueError(
                f"process 0 has not created {checkpoint.directory} for this experiment: all"
                " processes must run the same experiment, on a shared file system"
            )
        with self._make_scheduler(ProgressBar(disable=True), checkpoint) as scheduler:
            scheduler.submit_tasks(tasks)
            for task in tasks:
                scheduler.wait_for_results(task)

    def _list_tasks(self, first_rows: Sequence[int]) -> list[Task]:
        rows = [
            first_rows[index] if self.originals[index] == index else cell.seed_count
            for index, cell in enumerate(self.cells)
        ]
        return list_tasks(self.cells, rows)

    def _make_scheduler(
        self, progress_bar: ProgressBar, checkpoint: Checkpoint | None
    ) -> Scheduler:
        return Scheduler(self.device, progress_bar, checkpoint, self.options.checkpoint_every)

    def _trace_later_cells(self, tasks: list[Task]) -> None:
        """Raise an error in a later cell's settings before the earlier cells run."""
        task_by_cell = {task.cell_indices[0]: task for task in tasks}
        with jax.default_device(self.device):  # as in the threads, which then reuse the traces
            for task in list(task_by_cell.values())[1:]:
                task.start_run().trace_programs()


def _get_local_tasks(tasks: list[Task], checkpoint: Checkpoint) -> list[Task]:
    """Return the tiles that this process has yet to run."""
    local_tasks = tasks[jax.process_index() :: jax.process_count()]
    return [task for task in local_tasks if not task.is_saved(checkpoint)]

"""Divide the seeds of a sweep's cells into tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from jaxmdp.core.memory import COMPILER_BYTES
from jaxmdp.core.tiling import count_cells_per_tile
from jaxmdp.runtime.cell import Cell, TileRun
from jaxmdp.storage.checkpoint import Checkpoint


class Task(NamedTuple):
    """A tile: the same rows of one or several cells."""

    cell_indices: list[int]
    cells: list[Cell]
    rows: ndarray

    @property
    def names(self) -> list[str]:
        """The name of each cell's rows in a checkpoint."""
        return [f"{index}-{self.rows[0]}-{self.rows[-1] + 1}" for index in self.cell_indices]

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def work(self) -> int:
        return len(self.rows) * sum(cell.work_per_seed for cell in self.cells)

    def start_run(self) -> TileRun:
        return self.cells[0].start_tile(self.cells, self.rows)

    def get_program_key(self) -> tuple:
        """Return a key that is equal for the tiles that run the same compiled programs."""
        return len(self.cells), self.cells[0].get_program_key()

    def compute_memory_fractions(self) -> tuple[float, float]:
        """Return the fractions of the host's and of a device's memory budget to reserve."""
        executor = self.cells[0].executor
        usage = executor.limits.estimate_usage(len(self.cells) * executor.width)
        return executor.limits.budget.compute_reservations(usage)

    def compute_compiler_fraction(self) -> float:
        """Return the fraction of the host's memory budget to reserve for compiling."""
        return COMPILER_BYTES / max(self.cells[0].executor.limits.budget.host, COMPILER_BYTES)

    def is_saved(self, checkpoint: Checkpoint | None) -> bool:
        """Return whether all its cells were complete when the checkpoint was opened."""
        return checkpoint is not None and all(map(checkpoint.was_complete_at_open, self.names))


def list_tasks(cells: Sequence[Cell], first_rows: Sequence[int]) -> list[Task]:
    """Return the tiles that cover each cell's rows from its entry in `first_rows` on."""
    tasks = []
    for indices in group_cells(cells, first_rows):
        group = [cells[index] for index in indices]
        executor, rows = group[0].executor, np.arange(first_rows[indices[0]], group[0].seed_count)
        executor.limits.budget.check_usage(  # a stored run's width replaces the one checked before
            executor.limits.estimate_usage(executor.width),
            f"a tile of the stored run's width, {executor.width:,},",
            "resume it with more memory, or choose another output file",
        )
        offsets = range(0, len(rows), executor.width)
        tasks += [Task(indices, group, rows[start : start + executor.width]) for start in offsets]
    return tasks


def group_cells(cells: Sequence[Cell], first_rows: Sequence[int]) -> list[list[int]]:
    """Return the indices of the incomplete cells that share each tile, and fit in memory."""
    by_program: dict[tuple, list[int]] = {}
    for index, (cell, first_row) in enumerate(zip(cells, first_rows, strict=True)):
        if first_row < cell.seed_count:
            by_program.setdefault((first_row, cell.get_program_key()), []).append(index)
    groups = []
    for indices in by_program.values():
        executor = cells[indices[0]].executor
        limits, width = executor.limits, executor.width
        group_size = count_cells_per_tile(executor.target.platform, limits.size, width)
        while group_size > 1 and not limits.can_hold(min(group_size, len(indices)) * width):
            group_size //= 2
        group_count = -(-len(indices) // group_size)
        groups += [group.tolist() for group in np.array_split(indices, group_count)]
    return sorted(groups)

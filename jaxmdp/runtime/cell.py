"""What the scheduler needs from an engine: cells of a sweep, and the runs of their tiles."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy import ndarray

from jaxmdp.core.programs import get_signature
from jaxmdp.runtime.executor import TileExecutor, TracedPrograms
from jaxmdp.storage.snapshot import Arrays

if TYPE_CHECKING:
    from xarray import Dataset

type Schema = Mapping[str, tuple[str, ...]]  # the dimensions of each variable


class TileRun(ABC):
    """The execution of one tile."""

    results: list[Arrays]  # for each cell of the tile, once `iterate` is exhausted

    @abstractmethod
    def iterate(self, snapshot: Arrays) -> Generator[int]:
        """Run to the end, from `snapshot` if its shapes match. Yield the work of each slice."""

    @abstractmethod
    def take_snapshot(self) -> Arrays:
        """Return the state from which to resume. Call it while `iterate` is suspended."""

    @abstractmethod
    def trace_programs(self) -> TracedPrograms:
        """Trace the programs of `iterate`, and raise the errors that only tracing finds."""


@dataclass(frozen=True, eq=False)
class Cell(ABC):
    """One combination of a sweep's settings. Its tiles can run in any thread and order."""

    schema: ClassVar[Schema]

    executor: TileExecutor
    seed_count: int
    work_per_seed: int  # in the progress bar's unit

    @abstractmethod
    def get_program_inputs(self) -> object:
        """Return a pytree whose signature decides which cells share a program."""

    @abstractmethod
    def start_tile(self, cells: Sequence[Any], rows: ndarray) -> TileRun:
        """Create the run of a tile with these rows of all `cells`, of which this is the first."""

    @abstractmethod
    def remove_padding(self, runs: "Dataset") -> "Dataset":
        """Remove from this cell of a sweep the entries that pad it to the other cells' sizes."""

    @abstractmethod
    def make_dataset(self, results: Arrays) -> "Dataset":
        """Label the results of all seeds."""

    def get_program_key(self) -> tuple:
        return self.executor.width, get_signature(self.get_program_inputs())

    def extract_results(self, runs: "Dataset") -> Arrays:
        """Convert this cell of a stored dataset to the results of one tile."""
        runs = self.remove_padding(runs)
        return {name: runs[name].values for name in self.schema if name in runs}

    def merge_results(self, results: Arrays, rows: ndarray, tile_results: Arrays) -> None:
        """Write `tile_results`, whose first axis is the seeds, to these rows of `results`."""
        for name, values in tile_results.items():
            if name not in results:
                results[name] = np.empty((self.seed_count, *values.shape[1:]), values.dtype)
            results[name][rows] = values

    def label_results(self, results: Arrays) -> "Dataset":
        import xarray as xr

        return xr.Dataset(
            {name: (axes, results[name]) for name, axes in self.schema.items() if name in results}
        )

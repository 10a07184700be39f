"""The sequence that `simulate` and `identify` share: from labelled axes to one dataset."""

import signal
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from jaxmdp.core.memory import Budget, Usage
from jaxmdp.core.schedules import Schedule
from jaxmdp.core.tiling import TileLimits
from jaxmdp.experiments.axes import Axis, Dimension, list_dimensions
from jaxmdp.filesystem import check_writable, lock_output
from jaxmdp.runtime.cell import Cell
from jaxmdp.runtime.code_cache import invalidate_stale_programs
from jaxmdp.runtime.driver import Driver, RunOptions
from jaxmdp.runtime.executor import TileExecutor
from jaxmdp.runtime.output import Output, finalize_results
from jaxmdp.runtime.resources import Device
from jaxmdp.runtime.signals import handle_signals
from jaxmdp.runtime.target import make_target
from jaxmdp.storage.datasets import DIAGNOSTIC_PREFIX
from jaxmdp.storage.manifest import Manifest, serialize_settings
from jaxmdp.storage.snapshot import Arrays

if TYPE_CHECKING:
    from xarray import Dataset

type Labels = tuple[Any, ...]  # of a cell: one for each axis


class Sweep(ABC):
    """An engine's validated settings. Its cells are the product of `axes`, the models first."""

    progress_unit: ClassVar[str]

    axes: Sequence[Axis]
    seeds: ndarray

    @abstractmethod
    def get_device(self) -> Device: ...

    @abstractmethod
    def get_definition(self) -> dict[str, Any]:
        """Return the settings that a stored run must share. A list stands for an axis."""

    @abstractmethod
    def get_algorithms(self) -> Collection[object]:
        """Return the pytrees that can hold the user's code."""

    @abstractmethod
    def compute_tile_budget(self, device: Device) -> Budget: ...

    @abstractmethod
    def make_tile_limits(
        self, labels: Labels, budget: Budget, schedule: Schedule
    ) -> TileLimits: ...

    @abstractmethod
    def make_cell(self, labels: Labels, executor: TileExecutor) -> Cell: ...

    @abstractmethod
    def get_model_dataset(self, label: str) -> "Dataset":
        """Return the variables that depend on the model alone."""

    @abstractmethod
    def make_attributes(self, device: Device) -> dict[str, Any]: ...


def run_sweep(sweep: Sweep, options: RunOptions) -> "Dataset":
    """Run every cell, or complete the stored run in `options.out`."""
    dimensions, device = list_dimensions(sweep.axes), sweep.get_device()
    target = make_target(device, options.schedule)
    cell_labels = list(product(*(axis.values for axis in sweep.axes)))
    # The memory is checked before `make_cell` solves the models, which can be slow.
    budget = sweep.compute_tile_budget(device)
    limits = [sweep.make_tile_limits(labels, budget, target.schedule) for labels in cell_labels]
    widths = [
        limit.choose_width(options.tile, target.platform, len(sweep.seeds), target.device_count)
        for limit in limits
    ]
    manifest = Manifest.create(serialize_settings(sweep.get_definition()), widths, sweep.seeds)

    def make_driver(widths: list[int]) -> Driver:
        cells = [
            sweep.make_cell(labels, TileExecutor(width, limit, target))
            for labels, width, limit in zip(cell_labels, widths, limits, strict=True)
        ]
        return Driver(cells, _find_originals(sweep.axes), device, options, sweep.progress_unit)

    with invalidate_stale_programs(sweep.get_algorithms()):
        if options.out is None:
            if jax.process_count() > 1:
                warnings.warn("without out=, every process runs all the seeds itself", stacklevel=3)
            driver = make_driver(widths)
            with handle_signals([signal.SIGINT]):
                results = driver.collect_results([{} for _ in widths], [0] * len(widths))
            return finalize_results(_make_dataset(sweep, dimensions, driver, results), manifest)

        check_writable(options.out)
        is_worker, path = jax.process_index() > 0, Path(options.out).expanduser()
        lock = nullcontext() if is_worker else lock_output(options.out)
        with handle_signals([signal.SIGINT, signal.SIGTERM]), lock:
            coordinates = {x.name: x.coordinates for x in dimensions if not x.is_scalar}
            output = Output(path, manifest, sweep.seeds, coordinates, options.tile is not None)
            driver = make_driver(output.manifest.tiles)
            if is_worker and not output.is_complete:
                return output.run_worker(driver)
            return output.save_results(
                _make_dataset(sweep, dimensions, driver, output.collect_results(driver))
            )


def reserve_memory(device: Device, retained: Usage, temporary_bytes: int) -> Budget:
    """Return the budget that remains for tiles.

    `retained` stays allocated throughout, and `temporary_bytes` only while no tile runs.
    """
    budget = Budget.measure(device)
    budget.check_usage(
        retained._replace(host=retained.host + temporary_bytes),
        "the results and the tables of the models",
        "use fewer seeds, times or models, or smaller models",
    )
    return budget.subtract_usage(retained)


def label_model_variables(
    variables: Mapping[str, tuple[tuple[str, ...], ArrayLike]], is_stacked: bool
) -> "Dataset":
    """Copy the arrays, so that editing results cannot edit a model. A stack adds a seed axis."""
    import xarray as xr

    leading = ("seed",) if is_stacked else ()
    model = xr.Dataset(
        {name: ((*leading, *axes), np.array(x)) for name, (axes, x) in variables.items()}
    )
    return model.assign_coords({x: np.arange(n) for x, n in model.sizes.items() if x != "seed"})


def _find_originals(axes: Sequence[Axis]) -> list[int]:
    """For each cell, return the first cell with the same objects: grids can repeat learners."""
    first_indices: dict[tuple[int, ...], int] = {}
    cells = product(*(map(id, axis.values.values()) for axis in axes))
    return [first_indices.setdefault(cell, index) for index, cell in enumerate(cells)]


def _make_dataset(
    sweep: Sweep, dimensions: Sequence[Dimension], driver: Driver, results: list[Arrays]
) -> "Dataset":
    """Consume `results`, so that each cell's arrays are freed once they are concatenated."""
    models, *inner_dimensions = dimensions
    datasets = (cell.make_dataset(results.pop(0)) for cell in driver.cells)
    first_cells = driver.cells[:: len(driver.cells) // len(models.coordinates)]
    by_model = [
        _join_dimensions(inner_dimensions, datasets).merge(
            sweep.get_model_dataset(label).assign(tile=cell.executor.width)
        )
        for label, cell in zip(models.coordinates, first_cells, strict=True)
    ]
    return _concat_cells(models, by_model).assign_attrs(sweep.make_attributes(driver.device))


def _join_dimensions(dimensions: Sequence[Dimension], datasets: Iterator["Dataset"]) -> "Dataset":
    if not dimensions:
        return next(datasets)
    outer, *inner = dimensions
    return _concat_cells(outer, [_join_dimensions(inner, datasets) for _ in outer.coordinates])


def _concat_cells(dimension: Dimension, cells: list["Dataset"]) -> "Dataset":
    """Concatenate along `dimension`. Pad diagnostics with NaN, and other variables with zeros."""
    import xarray as xr

    labelled = zip(dimension.coordinates, cells, strict=True)
    cells = [cell.assign_coords({dimension.name: label}) for label, cell in labelled]
    if dimension.is_scalar:
        return cells[0]
    zeros = {
        name: values.dtype.type(0)
        for name, values in cells[0].data_vars.items()
        if not str(name).startswith(DIAGNOSTIC_PREFIX)
    }
    return xr.concat(
        cells,
        dimension.name,
        data_vars="all",
        coords="minimal",
        compat="override",
        join="outer",
        fill_value=zeros,
    )

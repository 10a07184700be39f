"""Each cell's regrets or stopping times, in groups of cells that can be compared."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from jaxmdp.storage.datasets import (
    SWEEP_AXES,
    ensure_dimension,
    get_cell_axes,
    is_identification_result,
    iterate_cells,
    select_time,
)
from jaxmdp.storage.generators import GENERATOR_KEY

if TYPE_CHECKING:
    from xarray import Dataset


class Outcomes(NamedTuple):
    """One cell's regrets at `time`, or its stopping times if `time` is None."""

    labels: dict[Hashable, Hashable]  # by coordinate name
    values: Float[ndarray, " seeds"]  # NaN if masked; the sample count of a censored run
    is_censored: Bool[ndarray, " seeds"]
    time: int | None


def select_outcome_variables(runs: "Dataset", time: float | None) -> "Dataset":
    """Keep the variables that `group_outcomes` reads, and give each cell axis a coordinate."""
    check_time_applies(runs, time)
    names = ["samples", "stopped"] if is_identification_result(runs) else ["regret"]
    if missing := [name for name in names if name not in runs]:
        raise ValueError(f"the runs lack the variable `{missing[0]}`")
    runs = ensure_dimension(runs[names], "seed")
    return runs.assign_coords(
        {axis: runs[axis] for axis in get_cell_axes(runs) if axis not in runs.coords}
    )


def check_time_applies(runs: "Dataset", time: float | None) -> None:
    if time is not None and is_identification_result(runs):
        raise ValueError(f"time={time} applies to regret runs, not to identification runs")


def get_index_names(runs: "Dataset") -> list[Hashable]:
    """Return the coordinates that label a table's rows, if it has one row per cell."""
    axes = get_cell_axes(runs)
    names = [
        axis for axis in SWEEP_AXES if axis in axes or (axis in runs.coords and axis != "model")
    ]
    return names + [axis for axis in axes if axis not in names]


def get_label_names(runs: "Dataset") -> list[Hashable]:
    """Return the coordinates that have one value per cell."""
    axes = set(get_cell_axes(runs))
    return [
        name
        for name, coordinate in runs.coords.items()
        if name not in ("seed", "time", GENERATOR_KEY) and axes.issuperset(coordinate.dims)
    ]


def group_outcomes(
    runs: "Dataset", along: Collection[Hashable], time: float | None
) -> list[list[Outcomes]]:
    """Group the cells that differ only in the coordinates `along`.

    `runs` comes from `select_outcome_variables`. A `time` of None selects the latest time that all
    cells of a group have.
    """
    seed_count, label_names = runs.sizes["seed"], get_label_names(runs)
    compared_axes = {axis for name in along for axis in runs[name].dims}
    group_axes = [axis for axis in get_cell_axes(runs) if axis not in compared_axes]
    for axis in get_cell_axes(runs):
        if not (index := runs.get_index(axis)).is_unique:
            label = index[index.duplicated()].tolist()[0]
            raise ValueError(f"the dimension {axis!r} has the label {label!r} more than once")

    # Seeds are paired by index, since their labels repeat if runs were concatenated along `seed`.
    groups = defaultdict(list)
    for cell in iterate_cells(runs.assign_coords(seed=np.arange(seed_count))):
        groups[tuple(repr(cell[axis].item()) for axis in group_axes)].append(cell)

    def read_outcomes(cell: "Dataset", time: float | None) -> Outcomes:
        labels = {name: cell[name].item() for name in label_names}
        values, is_censored = np.full(seed_count, np.nan), np.zeros(seed_count, bool)
        if "regret" in cell:
            cell = select_time(cell, time)
            values[cell.seed.values] = cell.regret.values
            return Outcomes(labels, values, is_censored, cell.time.item())
        values[cell.seed.values] = cell.samples.values
        is_censored[cell.seed.values] = cell.stopped.values == 0
        return Outcomes(labels, values, is_censored, None)

    def read_group(cells: list["Dataset"]) -> list[Outcomes]:
        group_time = _find_last_common_time(cells) if time is None else time
        return [read_outcomes(cell, group_time) for cell in cells]

    return list(map(read_group, groups.values()))


def _find_last_common_time(cells: list["Dataset"]) -> int | None:
    if "time" not in cells[0].coords:
        return None
    times = reduce(np.intersect1d, (cell.time.values for cell in cells))
    if not times.size:
        raise ValueError("the compared runs have no recorded time in common")
    return times.max()

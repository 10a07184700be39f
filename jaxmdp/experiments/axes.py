"""The axes of a sweep, and the dimensions of the results that each spans."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from jaxmdp.experiments.grid import Grid, check_grid_size
from jaxmdp.experiments.labels import (
    assign_labels,
    check_types,
    describe_settings,
    format_learner_labels,
    is_axis,
)
from jaxmdp.storage.datasets import DIAGNOSTIC_PREFIX

# The names in results, other than those of the axes and those that start with these prefixes.
_RESERVED_PREFIXES = ("model_", "trajectory_", DIAGNOSTIC_PREFIX)
_RESERVED_NAMES = (
    *("seed", "time", "state", "action", "slot", "end", "traced_seed", "step", "tile"),
    *("window", "window_count", "window_max", "window_sum", "rank", "rank_count", "rank_sum"),
    *("regret", "final_regret", "reward", "visits", "episodes", "explorations", "status"),
    *("reward_at", "visits_at", "episodes_at", "explorations_at", "gain", "gaps"),
    *("episode_start", "exploration_time", "samples", "rounds", "stopped", "policy", "counts"),
    *("stopping_time", "correct", "delta_value", "lower_bound", "identifiable"),
    *("optimal_policy", "characteristic_time", "generator"),
    *("seeds", "difference", "baseline", "censored"),  # columns of the tables
    *("method", "drop", "indexers"),  # `sel` would take these for its own options
)


class Dimension(NamedTuple):
    name: str
    coordinates: Sequence[Any] | ndarray
    is_scalar: bool = False  # a single value, which becomes a scalar coordinate


class Axis[Value](NamedTuple):
    """A setting that can take several values: one for each combination of its dimensions."""

    values: Mapping[Any, Value]  # by a unique label; the last dimension varies fastest
    dimensions: Sequence[Dimension]


def make_axis[Value](name: str, values: Mapping[Any, Value], argument: object) -> Axis[Value]:
    """Return an axis with one dimension, which is scalar unless `argument` is a list or a dict."""
    return Axis(values, [Dimension(name, list(values), not is_axis(argument))])


def expand_grids(
    name: str,
    dimension_name: str,
    argument: object,
    expected_type: type,
    resolve: Callable[[Any], Any] = lambda value: value,
) -> Axis:
    """Label the learners or methods in `argument`, and add the dimensions of its grids.

    An entry that lacks one of the dimensions is repeated along it. `resolve` is as in
    `label_entries`.
    """

    def make_entry_labels(entries: list[Any]) -> list[str]:
        check_types(
            name, (x for entry in entries for x in _ensure_grid(entry).values), expected_type
        )
        return label_entries(entries, resolve)

    entries = assign_labels(name, argument, object, make_entry_labels)
    grids = {label: _ensure_grid(entry) for label, entry in entries.items()}
    coordinates = _merge_coordinates(list(grids.values()))
    values = {}
    for label, grid in grids.items():
        check_types(name, grid.values, expected_type)
        by_point = dict(zip(product(*grid.coordinates.values()), grid.values, strict=True))
        for combination in product(*coordinates.values()):
            point = dict(zip(coordinates, combination, strict=True))
            suffix = ", ".join(f"{key}={value}" for key, value in point.items())
            value = by_point[tuple(point[key] for key in grid.coordinates)]
            values[f"{label} ({suffix})" if suffix else label] = value
    entry_dimension = Dimension(dimension_name, list(grids), not is_axis(argument))
    return Axis(values, [entry_dimension, *(Dimension(*item) for item in coordinates.items())])


def label_entries(
    entries: list[Any], resolve: Callable[[Any], Any] = lambda value: value
) -> list[str]:
    """Label single values and grids. A grid's label omits what varies within it.

    `resolve` converts a value, such as a method's name, to the object that it stands for.
    """
    labels = format_learner_labels(
        [_describe_values(list(map(resolve, _ensure_grid(entry).values))) for entry in entries]
    )
    return [
        f"{label} (grid)" if _ensure_grid(entry).coordinates and labels.count(label) > 1 else label
        for entry, label in zip(entries, labels, strict=True)
    ]


def get_first_value(entry: object) -> Any:
    return _ensure_grid(entry).values[0]


def list_dimensions(axes: Sequence[Axis]) -> list[Dimension]:
    """Return the dimensions of all `axes`, whose names must differ from the results' own."""
    dimensions = [dimension for axis in axes for dimension in axis.dimensions]
    check_dimension_names(dimensions, _RESERVED_NAMES)
    return dimensions


def check_dimension_names(dimensions: Sequence[Dimension], reserved_names: Sequence[str]) -> None:
    names = [*reserved_names, *(dimension.name for dimension in dimensions)]
    for dimension in dimensions:
        if names.count(dimension.name) > 1 or dimension.name.startswith(_RESERVED_PREFIXES):
            raise ValueError(
                f"a grid's dimension cannot be named {dimension.name!r}, which the results or"
                " xarray already use: wrap the factory in a function with another parameter name"
            )


def _ensure_grid(entry: object) -> Grid:
    return entry if isinstance(entry, Grid) else Grid({}, [entry])


def _describe_values(values: list[Any]) -> tuple[str, dict[str, Any]]:
    """Return the common name and the settings of `values`. A setting that varies becomes a list."""
    first, *others = map(describe_settings, values)
    settings = {
        key: value if all(other.get(key) == value for other in others) else []
        for key, value in first.items()
    }
    return _get_common_name({value.name for value in values}), settings


def _get_common_name(names: set[str]) -> str:
    """Return what `names` share: "UCRL2" for UCRL2-DT and UCRL2-VM."""
    columns = zip(*(name.split("-") for name in names), strict=False)
    common = takewhile(lambda parts: len(set(parts)) == 1, columns)
    return "-".join(parts[0] for parts in common) or "grid"


def _merge_coordinates(grids: list[Grid]) -> dict[str, ndarray]:
    merged: dict[str, ndarray] = {}
    for grid in grids:
        for name, coordinates in grid.coordinates.items():
            if not np.array_equal(merged.setdefault(name, coordinates), coordinates):
                raise ValueError(
                    f"two grids give {name} different values, {merged[name].tolist()} and"
                    f" {coordinates.tolist()}: use the same values, or one call for each grid"
                )
    if merged:
        check_grid_size(len(grids) * math.prod(map(len, merged.values())))
    return merged

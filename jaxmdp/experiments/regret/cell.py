"""One learner on one model: its tiles, and their results as a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy import ndarray

from jaxmdp.experiments.regret.config import RegretConfig
from jaxmdp.experiments.regret.solved_model import SolvedModel
from jaxmdp.experiments.regret.tile_run import RegretRun
from jaxmdp.experiments.regret.windows import WINDOW_SCHEMA, add_rank_sums, add_window_coordinates
from jaxmdp.regret import BaseLearner
from jaxmdp.runtime.cell import Cell, Schema
from jaxmdp.storage.datasets import DIAGNOSTIC_PREFIX
from jaxmdp.storage.generators import GENERATOR_KEY
from jaxmdp.storage.snapshot import Arrays

if TYPE_CHECKING:
    from xarray import Dataset

REGRET_SCHEMA: Schema = {
    "regret": ("seed", "time"),
    "visits_at": ("seed", "time", "state", "action"),
    "reward_at": ("seed", "time"),
    "episodes_at": ("seed", "time"),
    "explorations_at": ("seed", "time"),
    "reward": ("seed",),
    "episodes": ("seed",),
    "explorations": ("seed",),
    "visits": ("seed", "state", "action"),
    "final_regret": ("seed",),
    "status": ("seed",),
    GENERATOR_KEY: ("seed",),
    **WINDOW_SCHEMA,
    "traced_seed": ("traced_seed",),
    "trajectory_state": ("traced_seed", "step"),
    "trajectory_action": ("traced_seed", "step"),
    "trajectory_reward": ("traced_seed", "step"),
    "episode_start": ("traced_seed", "step"),
    "exploration_time": ("traced_seed", "step"),
}


@dataclass(frozen=True, eq=False)
class RegretCell(Cell):
    config: RegretConfig
    model: SolvedModel
    learner: BaseLearner

    @cached_property
    def schema(self) -> Schema:  # pyright: ignore[reportIncompatibleVariableOverride]
        return {**REGRET_SCHEMA, **self.config.diagnostics.get_schema(self.model.mdp, self.learner)}

    def get_program_inputs(self) -> object:
        return self.learner, self.model.mdp

    def start_tile(self, cells: Sequence[Self], rows: ndarray) -> RegretRun:
        inputs = [(cell.model, cell.learner) for cell in cells]
        return RegretRun(self.config, self.executor, inputs, rows)

    def remove_padding(self, runs: "Dataset") -> "Dataset":
        mdp = self.model.mdp
        runs = runs.isel(state=slice(mdp.states), action=slice(mdp.actions))
        shapes = self.config.diagnostics.get_shapes(mdp, self.learner)
        for name in [name for name in map(str, runs) if name.startswith(DIAGNOSTIC_PREFIX)]:
            if name not in shapes:  # another learner's, and all NaN in this cell
                runs = runs.drop_vars(name)
            else:
                axes = runs[name].dims[2:]
                runs = runs.isel(dict(zip(axes, map(slice, shapes[name]), strict=True)))
        return runs.isel(rank=slice(runs.window_count.values.max())) if "rank" in runs else runs

    def merge_results(self, results: Arrays, rows: ndarray, tile_results: Arrays) -> None:
        trajectory_seeds = self.config.trajectories
        for name, values in tile_results.items():
            match self.schema[name][0]:
                case "seed":
                    super().merge_results(results, rows, {name: values})
                case "rank":
                    results[name] = add_rank_sums(results.get(name, values[:0]), values)
                case "traced_seed":
                    if name not in results:
                        shape = len(trajectory_seeds), *values.shape[1:]
                        results[name] = np.empty(shape, values.dtype)
                    results[name][trajectory_seeds.searchsorted(tile_results["traced_seed"])] = (
                        values
                    )

    def make_dataset(self, results: Arrays) -> "Dataset":
        config = self.config
        runs = self.label_results(results).assign_coords(seed=config.seeds, time=config.times)
        # With coordinates, the diagnostics' own axes can be padded to those of other cells.
        own_axes = runs.sizes.keys() - {axis for axes in REGRET_SCHEMA.values() for axis in axes}
        runs = runs.assign_coords({x: np.arange(runs.sizes[x]) for x in runs.dims if x in own_axes})
        if config.windows:
            runs = add_window_coordinates(runs, config.windows)
        if len(config.trajectories):
            runs = runs.assign_coords(step=np.arange(1, config.horizon + 1))
        return runs

"""One stopping rule on one model at one δ: its tiles, and their results as a dataset."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from numpy import ndarray

from jaxmdp.core.prng import derive_seed_keys
from jaxmdp.core.programs import jit_bounded
from jaxmdp.core.schedules import map_cells
from jaxmdp.experiments.identification.config import IdentificationConfig
from jaxmdp.identification import Method
from jaxmdp.identification.engine import EngineParams, EngineState, advance_state, init_state
from jaxmdp.models import DeterministicMDP
from jaxmdp.runtime.cell import Cell, Schema, TileRun
from jaxmdp.runtime.executor import TileExecutor, TracedPrograms, split_cells, stack_cells
from jaxmdp.storage.generators import GENERATOR_KEY
from jaxmdp.storage.snapshot import Arrays, deserialize_tree, serialize_tree

if TYPE_CHECKING:
    from xarray import Dataset

IDENTIFICATION_SCHEMA: Schema = {
    "samples": ("seed",),
    "rounds": ("seed",),
    "stopped": ("seed",),
    "policy": ("seed", "state"),
    "counts": ("seed", "state", "action"),
    GENERATOR_KEY: ("seed",),
}

_create_params = jit_bounded(EngineParams.create, static_argnums=(8,))


@dataclass(frozen=True, eq=False)
class IdentificationCell(Cell):
    schema = IDENTIFICATION_SCHEMA

    config: IdentificationConfig
    graph: DeterministicMDP
    model_dataset: "Dataset"
    method: Method
    delta: ndarray  # a scalar, or one value per seed
    sigma: float | ndarray  # a scalar, or [S, A]
    is_float64: bool

    def get_program_inputs(self) -> object:
        return self.method, self.graph

    def start_tile(self, cells: Sequence[Self], rows: ndarray) -> TileRun:
        with jax.enable_x64(self.is_float64):
            params = jax.device_put(stack_cells([cell.make_params(rows) for cell in cells]))
        return IdentificationRun(self.executor, params, len(cells), len(rows), self.is_float64)

    def make_params(self, rows: ndarray) -> EngineParams:
        config, padded_rows = self.config, np.resize(rows, self.executor.width)
        models = self.graph.take(padded_rows if self.graph.stacked else None)
        return _create_params(
            derive_seed_keys(config.seeds[padded_rows], config.root_seed),
            config.distribution.center_rewards(models),  # on the host, in float64
            self.method,
            config.distribution,
            np.log(np.broadcast_to(self.delta, self.seed_count)[padded_rows]),
            np.array([self.sigma], float),
            None if config.growth is None else np.array([config.growth], float),
            np.array([config.max_samples]),
            np.float64 if self.is_float64 else np.float32,
        )

    def remove_padding(self, runs: "Dataset") -> "Dataset":
        return runs.isel(state=slice(self.graph.states), action=slice(self.graph.actions))

    def make_dataset(self, results: Arrays) -> "Dataset":
        import xarray as xr

        runs = self.label_results(results).assign_coords(seed=self.config.seeds)
        model, delta = (
            self.model_dataset,
            xr.DataArray(self.delta, dims=("seed",) * self.delta.ndim),
        )
        has_answer = model.identifiable | (model.model_valid.sum("action") == 1).all("state")
        divergence = (1 - 2 * delta) * (np.log1p(-delta) - np.log(delta))  # kl(δ, 1 - δ)
        return runs.assign(
            stopping_time=runs.samples.where(runs.stopped).astype(float),
            correct=(runs.policy == model.optimal_policy).all("state") & has_answer,
            delta_value=delta,
            lower_bound=xr.where(delta < 0.5, model.characteristic_time * divergence, 0.0),
        )


class IdentificationRun(TileRun):
    _state: EngineState

    def __init__(
        self,
        executor: TileExecutor,
        params: EngineParams,
        cell_count: int,
        seed_count: int,
        is_float64: bool,
    ) -> None:
        self._executor, self._params, self._is_float64 = executor, params, is_float64
        self._cell_count, self._seed_count = cell_count, seed_count

    def iterate(self, snapshot: Arrays) -> Generator[int]:
        executor, params, seed_count, done_count = self._executor, self._params, self._seed_count, 0
        with jax.enable_x64(self._is_float64):
            initial_state = executor.get_program(_init_cells, params)(params)
            self._state = deserialize_tree(snapshot, "tile", initial_state) or initial_state
            while done_count < seed_count * self._cell_count:
                self._state = executor.advance_time_slice(advance_state, params, self._state)
                previous_count = done_count
                done_count = int(np.asarray(self._state.done)[..., :seed_count].sum())
                yield done_count - previous_count
        variables = {
            "samples": np.array(self._state.sample_count, np.int64),
            "rounds": np.array(self._state.rounds, np.int64),
            "stopped": np.array(self._state.learner_state.stopped),
            "policy": np.array(self._state.learner_state.answer),
            "counts": np.array(self._state.counts, np.int64),
        }
        self.results = [
            {name: np.moveaxis(cell[name], -1, 0)[:seed_count] for name in variables}
            for cell in split_cells(variables, self._cell_count)
        ]

    def take_snapshot(self) -> Arrays:
        return serialize_tree(self._state, "tile")

    def trace_programs(self) -> TracedPrograms:
        with jax.enable_x64(self._is_float64):
            init = self._executor.get_program(_init_cells, self._params).trace(self._params)
            return self._executor.trace_programs(init, advance_state, self._params)


def _init_cells(params: EngineParams) -> EngineState:
    return map_cells(init_state, params.config.keys[0])(params)

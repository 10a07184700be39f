"""Run the regret engine on one tile, which holds the same seeds of one or several cells."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy import ndarray

from jaxmdp.core.precision import get_current_device
from jaxmdp.core.schedules import map_cells
from jaxmdp.experiments.regret.config import RegretConfig
from jaxmdp.experiments.regret.memory import count_buffer_rows
from jaxmdp.experiments.regret.recorder import Recorder, compute_regret
from jaxmdp.experiments.regret.solved_model import SolvedModel
from jaxmdp.regret import BaseLearner, Status
from jaxmdp.regret.engine.buffers import AppendBuffer
from jaxmdp.regret.engine.fixed_schedule import count_batch_rounds
from jaxmdp.regret.engine.loop import advance_state, init_state
from jaxmdp.regret.engine.state import EngineParams, EngineState, Totals
from jaxmdp.regret.learner import UNLIMITED
from jaxmdp.runtime.cell import TileRun
from jaxmdp.runtime.executor import TileExecutor, TracedPrograms, split_cells, stack_cells
from jaxmdp.storage.datasets import DIAGNOSTIC_PREFIX
from jaxmdp.storage.snapshot import Arrays, deserialize_tree, serialize_tree


class RegretRun(TileRun):
    """The engine advances in time slices, while a second thread reads its full buffers."""

    _state: EngineState

    def __init__(
        self,
        config: RegretConfig,
        executor: TileExecutor,
        cells: Sequence[tuple[SolvedModel, BaseLearner]],
        rows: ndarray,
    ) -> None:
        self._config, self._executor, self._seed_count = config, executor, len(rows)
        self._mdp, self._learner = cells[0][0].mdp, cells[0][1]
        self._recorders = [Recorder(config, executor, *cell, rows) for cell in cells]
        self._params = jax.device_put(stack_cells([each.params for each in self._recorders]))
        self._gaps = stack_cells([recorder.gaps for recorder in self._recorders])
        self._reported_steps = 0
        self._reader, self._device = ThreadPoolExecutor(1), get_current_device()
        self._pending_reads: list[Future] = []

    def iterate(self, snapshot: Arrays) -> Generator[int]:
        horizon, windows = self._config.horizon, self._config.windows
        self._state = self._create_state()
        with self._reader:
            self._restore_snapshot(snapshot)
            if not self._recorders[0].has_totals:
                yield from self._advance_until(horizon)
                totals = jax.tree.map(np.array, (self._state.totals, self._state.status))
                self._submit_read(partial(self._read_totals, *totals))
            if windows:
                yield from self._advance_until(horizon + windows.lengths[-1] - 1)
            self._wait_for_reader()
            self.results = []
            for recorder in self._recorders:
                self.results.append((yield from recorder.collect_results()))

    def take_snapshot(self) -> Arrays:
        self._drain_buffers()
        self._wait_for_reader()
        snapshot = serialize_tree(_remove_buffers(self._state), "tile")
        for index, recorder in enumerate(self._recorders):
            snapshot |= recorder.save_state(f"{index}/")
        return snapshot

    def trace_programs(self) -> TracedPrograms:
        program, arguments = self._get_init_program()
        return self._executor.trace_programs(program.trace(*arguments), advance_state, self._params)

    def _get_init_program(self) -> tuple[Any, tuple]:
        """Return the program that creates the initial state, and its arguments."""
        config, params, executor = self._config, self._params, self._executor
        lane_count, schedule = params.keys[0].size, executor.target.schedule
        capacity = count_buffer_rows(config, self._mdp, self._learner, schedule, lane_count)
        has_rewards, has_diagnostics = "reward" in config.record, "diagnostics" in config.record
        buffer_settings = capacity, has_rewards, config.logs_episodes, has_diagnostics
        program = executor.get_program(_init_cells, params, static_argnums=(3, 4, 5, 6))
        has_trajectory = self._recorders[0].has_trajectory
        return program, (params, np.int32(config.start), has_trajectory, *buffer_settings)

    def _create_state(self) -> EngineState:
        program, arguments = self._get_init_program()
        return program(*arguments)

    def _restore_snapshot(self, snapshot: Arrays) -> None:
        state = deserialize_tree(snapshot, "tile", _remove_buffers(self._state))
        if state is not None:
            self._state = _replace_buffers(state, self._state)
            for index, recorder in enumerate(self._recorders):
                recorder.load_state(snapshot, f"{index}/")

    def _advance_until(self, end: int) -> Iterator[int]:
        params = self._params._replace(end=np.full(np.shape(self._params.end), end, np.int32))
        is_finished = False
        while not is_finished:
            self._state = self._executor.advance_time_slice(advance_state, params, self._state)
            if (np.array(self._state.status) & Status.INVALID_ACTION).any():
                raise ValueError(f"{params.learner.name} chose an action that does not exist")
            time = np.array(self._state.time)
            is_finished = time.min() >= end
            if is_finished or self._has_full_buffer():
                self._drain_buffers()
            steps = np.minimum(time[..., : self._seed_count], self._config.horizon)
            previous, self._reported_steps = self._reported_steps, int(steps.sum(dtype=np.int64))
            yield self._reported_steps - previous

    def _has_full_buffer(self) -> bool:
        """Return whether another batch of rounds could overflow a buffer."""
        state = self._state
        round_count = count_batch_rounds(state, self._executor.target.schedule)
        buffers = filter(None, (state.records, state.episode_log))
        return any(np.array(x.length).max() + round_count > x.capacity for x in buffers)

    def _drain_buffers(self) -> None:
        """Pass the buffers to the reader thread, and replace them with empty ones."""
        state = self._state
        self._submit_read(partial(self._read_records, state.records, np.array(state.recorded)))
        if state.episode_log:
            self._submit_read(partial(self._read_episodes, state.episode_log))
        self._state = _replace_buffers(state, self._create_state())

    def _submit_read(self, read: Callable[[], None]) -> None:
        def read_on_device() -> None:
            with jax.default_device(self._device):
                read()

        self._wait_for_reader(backlog=1)  # or unread buffers could fill the device's memory
        try:
            self._pending_reads.append(self._reader.submit(read_on_device))
        except RuntimeError:  # after Ctrl-C the interpreter is exiting, and a snapshot is still due
            self._wait_for_reader()
            read()

    def _wait_for_reader(self, backlog: int = 0) -> None:
        while len(self._pending_reads) > backlog:
            self._pending_reads.pop(0).result()

    def _read_records(self, buffer: AppendBuffer, record_counts: ndarray) -> None:
        regret = compute_regret(buffer.entries.visits, self._gaps, self._executor.target.platform)
        names = [name for name in self._config.recorded_totals if name != "reward"]
        if "reward" in self._config.record:
            names += ["transition_counts", "bernoulli_successes"]
        fields = {name: getattr(buffer.entries, name) for name in names}
        for name, values in (buffer.entries.diagnostics or {}).items():
            fields[DIAGNOSTIC_PREFIX + name] = values
        for recorder, arguments in self._split_cells(
            (buffer.length, record_counts, fields, regret)
        ):
            recorder.add_records(*arguments)

    def _read_episodes(self, buffer: AppendBuffer) -> None:
        for recorder, cell_buffer in self._split_cells(buffer):
            recorder.add_episodes(cell_buffer)

    def _read_totals(self, totals: Totals, status: ndarray) -> None:
        visits = np.moveaxis(np.asarray(totals.visits), -1, -3)[..., None, :, :]
        regret = compute_regret(visits, self._gaps, self._executor.target.platform)
        for recorder, arguments in self._split_cells((totals, status, regret[..., 0])):
            recorder.set_totals(*arguments)

    def _split_cells(self, tree: object) -> Iterator[tuple[Recorder, Any]]:
        return zip(self._recorders, split_cells(tree, len(self._recorders)), strict=True)


def _init_cells(
    params: EngineParams, start: Array, has_trajectory: Array, *buffer_settings: Any
) -> EngineState:
    def init_cell(params: EngineParams) -> EngineState:
        state = init_state(params, start, *buffer_settings)
        return state._replace(log_until=jnp.int32(has_trajectory) * UNLIMITED)

    return map_cells(init_cell, params.keys[0])(params)


def _remove_buffers(state: EngineState) -> EngineState:
    return state._replace(records=None, episode_log=None)


def _replace_buffers(state: EngineState, source: EngineState) -> EngineState:
    return state._replace(records=source.records, episode_log=source.episode_log)

"""Call an engine's compiled functions on tiles of one width, in short time slices."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.stages import Traced

from jaxmdp.core.tiling import TileLimits
from jaxmdp.core.xla import jit_tuned
from jaxmdp.runtime.target import Target

TIME_SLICE_SECONDS = 0.2  # between two updates of the progress bar, and two checks for Ctrl-C
_MAX_ITERATION_BUDGET = 2**16

# An engine's `advance_state(params, state, iteration_budget, schedule)`.
type Advance[State] = Callable[..., State]


class TracedPrograms(NamedTuple):
    """The programs of a tile. They hold the shapes of its arguments, and not the arrays."""

    programs: Sequence[Traced]
    is_float64: bool

    def compile_all(self) -> None:
        """Fill JAX's in-memory cache, where the tile's own calls find or await the executables."""
        with jax.enable_x64(self.is_float64):
            for program in self.programs:
                program.lower().compile()


@dataclass
class TileExecutor:
    """All tiles of a cell share one, so each starts from the latest `iteration_budget`."""

    width: int  # seeds per tile
    limits: TileLimits
    target: Target
    iteration_budget: int = 16

    def get_program(self, function: Callable[..., Any], *arguments: object, **options: Any) -> Any:
        """Return `jax.jit(function, **options)` for arguments of these shapes."""
        return jit_tuned(function, arguments, self.target.platform, **options)

    def get_advance_program(self, advance: Advance, params: object, state: object) -> Any:
        return self.get_program(advance, params, state, donate_argnums=1, static_argnums=3)

    def trace_programs(self, init: Traced, advance: Advance, params: object) -> TracedPrograms:
        """Trace `advance` on the state that `init` returns."""
        program = self.get_advance_program(advance, params, init.out_info)
        traced = program.trace(params, init.out_info, np.int32(0), self.target.schedule)
        return TracedPrograms((init, traced), jax.enable_x64.value)

    def advance_time_slice[State](
        self, advance: Advance[State], params: object, state: State
    ) -> State:
        """Call `advance` once, and adapt the budget so that a call lasts `TIME_SLICE_SECONDS`."""
        start_time, budget = time.perf_counter(), self.iteration_budget
        program = self.get_advance_program(advance, params, state)
        with self.wait_for_deallocation():
            state = program(params, state, np.int32(budget), self.target.schedule)
            jax.block_until_ready(state)
        factor = min(TIME_SLICE_SECONDS / (time.perf_counter() - start_time), 4)
        self.iteration_budget = int(np.clip(budget * factor, 1, _MAX_ITERATION_BUDGET))
        return state

    def wait_for_deallocation(self) -> AbstractContextManager[None]:
        return self.limits.budget.wait_for_deallocation(self.limits.estimate_usage(self.width))


def stack_cells[Tree](trees: Sequence[Tree]) -> Tree:
    """Stack host arrays on a new leading axis of cells. A single cell gets no such axis."""
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def split_cells[Tree](tree: Tree, cell_count: int) -> list[Tree]:
    """Invert `stack_cells`, on the host."""
    tree = jax.device_get(tree)
    if cell_count == 1:
        return [tree]
    return [jax.tree.map(itemgetter(index), tree) for index in range(cell_count)]

"""Graphs and the paths that policies follow on them, with seeds on the last axis."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxmdp.core.arrays import make_indices, select_policy_rows, sum_axis
from jaxmdp.core.xla import materialize, prevent_fusion
from jaxmdp.models import DeterministicMDP

UNREACHABLE = 2**29  # the hitting time of a state that is never visited; sums still fit in int32
# Up to this many states, paths are computed in int8 and, on a CPU, without gathers.
_MAX_SMALL_STATES = 16


def reduce_arcs(reduce: Callable[..., Array], values: Array) -> Array:
    """Reduce [..., n, A, B] to [..., B]. XLA vectorises this only one axis at a time."""
    return prevent_fusion(reduce(prevent_fusion(reduce(values, -3)), -2))


def argmin_over_arcs(values: Float[Array, "n A B"]) -> Int[Array, " B"]:
    """Return the flat index of the first arc with the minimum value."""

    def reduce_twice(values: Array) -> Array:
        arc = make_indices(values[..., 0].size).reshape(*values.shape[:2], 1)
        is_minimum = values == reduce_arcs(jnp.min, values)[None, None]
        return reduce_arcs(jnp.min, jnp.where(is_minimum, arc, arc.size))

    def reduce_once(values: Array) -> Array:
        return materialize(lax.argmin(lax.collapse(values, 0, 2), 0, jnp.int32))

    # A variadic reduction is one kernel on an accelerator, but does not vectorise on a CPU.
    return lax.platform_dependent(prevent_fusion(values), cpu=reduce_twice, default=reduce_once)


class Graph(NamedTuple):
    """A model without its rewards: n states, and m arcs stored as [n, A] tables with a mask."""

    next_state: Int[Array, "n A #B"]
    valid: Bool[Array, "n A #B"]
    arc_count: Int[Array, " #B"] | None = None  # caches `arcs`, which XLA recomputes in loops

    @classmethod
    def from_models(cls, models: DeterministicMDP) -> "Graph":
        """Build the graphs of a stack of models, moving the stack's axis last."""
        next_state = jnp.moveaxis(jnp.int32(models.next_state), 0, -1)
        graph = cls(next_state, jnp.moveaxis(models.valid, 0, -1))
        return graph._replace(arc_count=graph.arcs)

    @property
    def arcs(self) -> Int[Array, " #B"]:
        """The number of arcs, m."""
        return self.valid.sum((0, 1), jnp.int32) if self.arc_count is None else self.arc_count

    def make_initial_policy(self, seed_count: int) -> Int[Array, "n B"]:
        """Return the policy that takes the first valid action of each state."""
        return jnp.broadcast_to(jnp.int32(self.valid.argmax(1)), (len(self.valid), seed_count))

    def gather_successor_values(self, values: Array) -> Array:
        """Index per-state `values`, [n, ..., B], by each arc's successor: [n, A, ..., B]."""
        if self.next_state.shape[-1] == 1:
            return values[self.next_state[..., 0]]
        index = jnp.expand_dims(self.next_state, range(2, values.ndim))
        return jnp.take_along_axis(values[:, None], index, 0, mode="clip")

    def compute_tie_tolerance(self, reward: Float[Array, "n A B"]) -> Float[Array, " B"]:
        """Bound the rounding error of a gap. It grows with |reward|, so centre `reward` first."""
        max_magnitude = reduce_arcs(jnp.max, jnp.where(self.valid, abs(reward), 0))
        return 2 * len(reward) * jnp.finfo(reward.dtype).eps * max_magnitude


def _take_rows(table: Array, index: Array) -> Array:
    """`take_along_axis` on the first axis. A CPU vectorises selections, and not a gather."""

    def gather_rows(table: Array, index: Array) -> Array:
        return jnp.take_along_axis(table, index, 0, mode="clip")

    def select_rows(table: Array, index: Array) -> Array:
        is_selected = make_indices(len(table), index.ndim + 1, index.dtype) == index[None]
        return sum_axis(jnp.where(is_selected, table[:, None], 0))

    if len(table) > _MAX_SMALL_STATES:
        return gather_rows(table, index)
    return lax.platform_dependent(table, index, cpu=select_rows, default=gather_rows)


class Paths(NamedTuple):
    """The trajectories of a policy: from each state, a transient prefix and then a cycle."""

    hitting_times: Int[Array, "n n B"]  # [x, y]: steps from x to its first visit of y
    cycle_lengths: Int[Array, "n B"]  # of the cycle through each state; 0 for transient states

    @classmethod
    def from_policy(cls, graph: Graph, policy: Int[Array, "n B"]) -> "Paths":
        """Compute the hitting times by pointer doubling."""
        state_count, successor = len(policy), select_policy_rows(policy, graph.next_state)
        is_small = state_count <= _MAX_SMALL_STATES
        dtype, unreachable = (jnp.int8, 2**6) if is_small else (jnp.int32, UNREACHABLE)
        source, target = make_indices(state_count, 3), make_indices(state_count)[None]
        times = jnp.where(successor[:, None] == target, 1, unreachable)
        times, jump = jnp.where(source == target, 0, times).astype(dtype), successor.astype(dtype)
        for level in range(1, (state_count - 1).bit_length()):
            # `jump` is the state after 2**level steps.
            times, jump = prevent_fusion((times, _take_rows(jump, jump)))
            times = jnp.minimum(times, _take_rows(times, jump[:, None]) + 2**level)
        times = prevent_fusion(times)
        times = prevent_fusion(jnp.where(times < unreachable, jnp.int32(times), UNREACHABLE))
        return_times = _take_rows(times, successor[None])[0]
        return cls(times, jnp.where(return_times < UNREACHABLE, return_times + 1, 0))

    @property
    def is_reachable(self) -> Bool[Array, "n n B"]:
        return self.hitting_times < UNREACHABLE

    @property
    def has_one_cycle(self) -> Bool[Array, " B"]:
        return sum_axis(jnp.int32(self.cycle_lengths > 0)) == self.cycle_lengths.max(0)

    def compute_gain(self, reward: Float[Array, "n B"]) -> Float[Array, "n B"]:
        """Return the mean reward of the cycle that each state reaches."""
        lengths = self.cycle_lengths
        contribution = jnp.where(lengths > 0, reward / jnp.maximum(lengths, 1), 0)
        return jnp.where(self.is_reachable, contribution[None], 0).sum(1)

    def compute_bias(self, reward: Float[Array, "n B"]) -> Float[Array, "n B"]:
        """Solve h = r - g + h(next state), with mean 0 on each cycle."""
        lengths, times = self.cycle_lengths[None].astype(reward.dtype), self.hitting_times
        weight = jnp.where(lengths > 0, ((lengths - 1) / 2 - times) / jnp.maximum(lengths, 1), 1)
        return jnp.where(self.is_reachable, weight * reward[None], 0).sum(1)

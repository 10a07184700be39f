"""Find the target with the largest hitting time, while solving few targets.

Every target has an upper bound on its minimum times. The result is the largest certified time, and
a target is skipped only if its bound does not exceed that. All other choices affect only speed.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from jaxmdp.planning.bellman import BellmanOperator
from jaxmdp.planning.diameter.hitting_times import (
    TOLERANCE,
    bound_drift,
    evaluate_by_lu,
    expect_next_times,
    minimize_times,
    minimize_times_in_decimal,
    sweep_times,
)

_MAX_EDGE_LENGTH = 1e100
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 16, 256  # targets
_BASE_BLOCK_SWEEPS = 48
_MAX_EXACT_TARGETS = 2  # so few targets are cheaper to solve than to bound
_SWEEPS_PER_EDGE = 3
_SLOT_SWEEPS_PER_LU = 128  # divided by the number of slots, to which the cost is proportional
_MAX_LU_ITERATIONS = 32
_MIN_LU_DRIFT = 0.99  # an exact solution has a drift of at least 1


def build_state_graph(bellman: BellmanOperator) -> csr_array:
    """Return the possible transitions, with the edge lengths 1 / max_a p(z | s, a)."""
    _, state_count, action_count = bellman.valid.shape
    probability = np.zeros((state_count, state_count))
    for action in range(action_count):
        matrix = bellman.build_transition_matrix(np.full((1, state_count), action))[0]
        np.maximum(probability, matrix, out=probability)
    graph = csr_array(probability)
    graph.data = 1 / np.maximum(graph.data, 1 / _MAX_EDGE_LENGTH)
    return graph


class DiameterSearch:
    """The bounds on the hitting times of one communicating model."""

    def __init__(
        self, bellman: BellmanOperator, graph: csr_array, report_progress: Callable[[float], object]
    ) -> None:
        self._bellman, self._graph, self._report_progress = bellman, graph, report_progress
        state_count = bellman.valid.shape[1]
        self._times = np.full((state_count, state_count), np.inf)  # upper bounds, [target, state]
        self._max_times = np.full(state_count, np.inf)
        self._certified_time = 0.0
        self._threshold = 0.0  # an estimate of the diameter: only larger bounds are refined

    def compute_diameter(self) -> float:
        self._bound_by_value_iteration()
        if self._exceeds_threshold(self._max_times).sum() > _MAX_EXACT_TARGETS:
            self._bound_by_triangle_inequality()
        for target in np.argsort(-self._max_times).tolist():
            if self._max_times[target] > self._certified_time * (1 + TOLERANCE):
                self._solve_exactly(target, self._certified_time)
        return self._certified_time

    def _bound_by_value_iteration(self) -> None:
        """Bound the targets in growing blocks, until a block shows that the model mixes slowly."""
        state_count = len(self._times)
        # The alternative is an LU factorisation per target, with about this bandwidth.
        bandwidth = state_count / dijkstra(self._graph, indices=0, unweighted=True).max()
        max_sweeps = _BASE_BLOCK_SWEEPS + int(state_count * bandwidth**2 / (2 * self._bellman.size))
        remaining, block_size = np.arange(state_count), _MIN_BLOCK_SIZE
        while len(remaining):
            targets, remaining = np.split(remaining, [block_size])
            self._iterate_values(targets, max_sweeps)
            if self._exceeds_threshold(self._max_times[targets]).mean() > 1 / 2:
                return
            block_size = min(2 * block_size, _MAX_BLOCK_SIZE)

    def _iterate_values(self, targets: Int[ndarray, " T"], max_sweeps: int) -> None:
        """Run relative value iteration, with a uniform restart after each visit to the target.

        The drift becomes constant in the mixing time, which can be far below the hitting time.
        """
        values = 1.0 * (np.arange(len(self._times))[:, None] != targets)
        # The last active target sets the threshold for later blocks, if there are any.
        min_active_count = 2 if len(targets) == len(self._times) else 1
        for remaining_sweeps in reversed(range(max_sweeps)):
            min_drift, max_drift, next_values = bound_drift(self._bellman, values, targets)
            max_value = values.max(0)
            self._threshold = max(self._threshold, (max_value / max_drift).max())
            is_active = self._exceeds_threshold(max_value / min_drift)
            is_active &= remaining_sweeps > 0 and is_active.sum() >= min_active_count
            next_values += 1 - values.mean(0)
            if not is_active.all():
                self._update_bounds(targets[~is_active], (abs(values) / min_drift).T[~is_active])
                targets, next_values = targets[is_active], next_values[:, is_active]
                if not len(targets):
                    return
            values = next_values
            values[targets, np.arange(len(targets))] = 0

    def _bound_by_triangle_inequality(self) -> None:
        """Bound each target from its parent in a shortest-path tree, and solve it if that is loose.

        The root is the harder of two distant targets, so that the threshold starts high.
        """
        self._solve_approximately(first := int(dijkstra(self._graph, indices=0).argmax()))
        self._solve_approximately(farthest := int(self._times[first].argmax()))
        root = max(first, farthest, key=lambda target: self._max_times[target])
        distance, parent = dijkstra(self._graph, indices=root, return_predecessors=True)
        for target in np.argsort(distance)[1:]:
            if self._exceeds_threshold(self._max_times[target]):
                self._update_bounds(target, self._extend_times(parent[target], target))
            if self._exceeds_threshold(self._max_times[target]):
                self._solve_approximately(target)

    def _extend_times(self, parent: int, target: int) -> Float[ndarray, " S"]:
        """Bound the times of returning to `parent` until one of its actions reaches `target`."""
        models, times = self._bellman.models, self._times[parent].copy()
        successor = models.successor[0, parent]
        probability = np.asarray(models.probability[0, parent], float)
        times[target] = 0
        attempt_time = np.vecdot(probability, 1 + times[successor])
        times += np.fmin.reduce(attempt_time / np.vecdot(probability, successor == target))
        times[target] = 0
        times *= 1 + self._bellman.slot_rounding
        return sweep_times(self._bellman, times, target, _SWEEPS_PER_EDGE)

    def _solve_approximately(self, target: int) -> None:
        """Run policy iteration with LU factorisations, or solve exactly if they are inaccurate."""
        bellman = self._bellman
        sweep_count = 1 + _SLOT_SWEEPS_PER_LU // bellman.models.slots
        for _ in range(_MAX_LU_ITERATIONS):
            times = sweep_times(bellman, self._estimate_times(target), target, sweep_count)
            policy = expect_next_times(bellman, times[:, None])[..., 0].argmin(1)
            times = evaluate_by_lu(bellman, policy, target)
            (min_drift,), (max_drift,), _ = bound_drift(bellman, times[:, None], np.array([target]))
            if not min_drift > _MIN_LU_DRIFT:
                break
            self._update_bounds(target, times / min_drift)
            if max_drift - 1 <= TOLERANCE / 4 + 2 * (1 - min_drift):
                self._threshold = max(self._threshold, self._max_times[target])
            if not self._exceeds_threshold(self._max_times[target]):
                return
        self._solve_exactly(target, self._threshold)

    def _solve_exactly(self, target: int, threshold: float) -> None:
        """Certify the times of `target`, unless float64 shows that they are within `threshold`."""
        bellman = self._bellman
        times, policy, is_certified = minimize_times(bellman, self._estimate_times(target), target)
        if not is_certified and times.max() > threshold * (1 + TOLERANCE):
            times = minimize_times_in_decimal(bellman.models.take(0), policy, target)
            is_certified = True
        if is_certified:
            self._certified_time = max(self._certified_time, float(times.max()))
            self._threshold = max(self._threshold, self._certified_time)
        self._update_bounds(target, times * (1 + bellman.rounding))

    def _estimate_times(self, target: int) -> Float[ndarray, " S"]:
        """Return the upper bounds for `target` or, if it has none, the distances in the graph."""
        if self._max_times[target] < np.inf:
            return self._times[target]
        return dijkstra(self._graph.T, indices=target)

    def _exceeds_threshold(self, max_time: ndarray) -> ndarray:
        return ~(max_time <= self._threshold * (1 + TOLERANCE / 2))

    def _update_bounds(self, targets: ndarray | int, times: ndarray) -> None:
        """Keep the smaller of each old and new bound. NaN, from an overflow, is no bound."""
        self._times[targets] = times = np.fmin(self._times[targets], times)
        self._max_times[targets] = times.max(-1)
        self._report_progress(1 - self._exceeds_threshold(self._max_times).mean())

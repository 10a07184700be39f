"""The linear operators of a stack of models, which the planning algorithms share."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.sparse import csr_array

from jaxmdp.models import MDP
from jaxmdp.models.mdp import scatter_to_dense

_BLOCK_ENTRIES = 2**19


class BellmanOperator:
    """Expectations under the kernels of N models. Each row is normalized by its float64 sum."""

    def __init__(self, models: MDP) -> None:
        self.models, self.valid = models, np.asarray(models.valid)
        self.reward = np.asarray(models.reward, float)
        self._successor = np.asarray(models.successor)
        self._probability = np.asarray(models.probability, float)
        model_count, states, _, slots = self._probability.shape
        self.size = models.size
        # The relative error of one operator: a few roundings, and those of a sum over the states.
        self.rounding = (16 + 2 * states**0.5) * float(np.finfo(float).eps)
        # The same for `expect_next` alone, whose sum is over the slots.
        self.slot_rounding = (16 + 2 * slots**0.5) * float(np.finfo(float).eps)
        self._matrix: Any = self._probability.reshape(model_count, -1, slots)
        if slots < states:
            column = self._successor + states * np.arange(model_count).reshape(-1, 1, 1, 1)
            row_starts = np.arange(0, column.size + 1, slots)
            entries = self._probability.ravel(), column.ravel(), row_starts
            self._matrix = csr_array(entries, (self.valid.size, model_count * states))
        mass = self._probability.reshape(-1, slots) @ np.ones(slots)
        self._mass = np.where(self.valid, mass.reshape(self.valid.shape), 1)[..., None]

    @cached_property
    def magnitude(self) -> Float[ndarray, "N S A"]:
        return compute_magnitude(self.models)

    @cached_property
    def min_magnitude(self) -> Float[ndarray, "N 1"]:
        """The smallest nonzero reward magnitude of each model, or 0 if it has none."""
        magnitude = self.magnitude.reshape(len(self.valid), -1)
        smallest = np.where(magnitude > 0, magnitude, np.inf).min(1, keepdims=True)
        return np.where(smallest < np.inf, smallest, 0)

    @cached_property
    def min_probability(self) -> Float[ndarray, " N"]:
        return self._probability.min((1, 2, 3), where=self._probability > 0, initial=1)

    @cached_property
    def is_deterministic(self) -> bool:
        # The first state rules out most stochastic models without a pass over the kernel.
        return all(
            np.count_nonzero(self._probability[index]) == np.count_nonzero(self.valid[index])
            for index in (np.s_[0, 0], ...)
        )

    @cached_property
    def most_likely_successor(self) -> Int[ndarray, "N S A"]:
        slot = self._probability.argmax(3, keepdims=True)
        return np.take_along_axis(self._successor, slot, 3)[..., 0]

    def expect_next(self, values: Float[ndarray, "N S *rest"]) -> Float[ndarray, "N S A *rest"]:
        """Return the expectation of `values` at the successor of each pair."""
        columns = values.reshape(*self._matrix.shape[:-2], self._matrix.shape[-1], -1)
        sums = (self._matrix @ columns).reshape(*self.valid.shape, -1)
        sums /= self._mass
        return sums.reshape(*self.valid.shape, *values.shape[2:])

    def bound_expectation(
        self, errors: Float[ndarray, "N S"], negligible: Float[ndarray, "N S"]
    ) -> Float[ndarray, "N S A"]:
        """Bound `expect_next(errors)` from above, by the largest error if that is `negligible`."""
        largest = errors.max(1, keepdims=True)
        if (largest <= negligible).all():
            return np.broadcast_to(largest[..., None], self.valid.shape)
        return self.expect_next(errors)

    def gather_successors(self, values: ndarray) -> ndarray:
        """Gather `values`, [N, S], at the successor in each slot: [N, S, A, K]."""
        return np.take_along_axis(values[:, None, None], self._successor, 3)

    def average_slots(self, values: Float[ndarray, "N S A K"]) -> Float[ndarray, "N S A"]:
        return np.einsum("nsak,nsak->nsa", self._probability, values) / self._mass[..., 0]

    def match_transitions(
        self, policy: Int[ndarray, "N S"], candidates: Bool[ndarray, "N S A"]
    ) -> Bool[ndarray, "N S A"]:
        """Mask the policy's pairs, and the `candidates` with exactly the same transitions."""
        is_same = policy[..., None] == np.arange(self.valid.shape[2])
        pair = model, state, _ = np.nonzero(candidates & ~is_same)
        policy_pair = model, state, policy[model, state]
        is_same[pair] = (self._probability[pair] == self._probability[policy_pair]).all(1)
        is_same[pair] &= (self._successor[pair] == self._successor[policy_pair]).all(1)
        return is_same

    def build_transition_matrix(self, policy: Int[ndarray, "N S"]) -> Float[ndarray, "N S S"]:
        matrix = select_policy_rows(self._probability, policy)
        matrix /= select_policy_rows(self._mass, policy)
        if matrix.shape[2] == matrix.shape[1]:
            return matrix
        return scatter_to_dense(
            select_policy_rows(self._successor, policy), matrix, policy.shape[1]
        )


def compute_magnitude(mdp: MDP) -> Float[ndarray, "*stack S A"]:
    """Return each pair's mean absolute payout, the scale of its reward's rounding error."""
    magnitude = abs(np.asarray(mdp.reward, float))
    # Rewards given per pair fill the first slot too, which avoids a pass over a dense table.
    is_per_pair = np.array_equal(mdp.payout[..., 0], mdp.reward) and magnitude.all()
    if not is_per_pair and np.min(mdp.payout) < 0:
        mean = np.einsum("...k,...k->...", np.asarray(mdp.probability), np.abs(mdp.payout))
        # Only cancellation between a pair's payouts makes the two differ by more than rounding.
        magnitude = np.where(mean > 2 * magnitude, mean, magnitude)
    return magnitude * np.asarray(mdp.valid)


def select_policy_rows(table: ndarray, policy: Int[ndarray, "N S"]) -> ndarray:
    """Select the row of `table`, [N, S, A, ...], for the policy's action in each state."""
    if not table.flags.c_contiguous:
        return table[*np.indices(policy.shape, sparse=True), policy]
    rows = policy + table.shape[2] * np.arange(policy.size).reshape(policy.shape)
    return table.reshape(-1, *table.shape[3:]).take(rows, 0)


def max_over_actions(action_values: Float[ndarray, "N S A"]) -> Float[ndarray, "N S"]:
    """Reduce the action axis. NumPy's `max` is ten times slower along a short last axis."""
    return np.ascontiguousarray(action_values.transpose(2, 0, 1)).max(0)


def check_mdp(mdp: MDP) -> None:
    if not isinstance(mdp, MDP):
        raise TypeError(f"expected an MDP, not {type(mdp).__name__}: see from_arrays and to_mdp")


def split_into_blocks(mdp: MDP) -> Iterator[tuple[slice, BellmanOperator]]:
    """Yield slices of the model axis and their operators, sized for dense linear algebra."""
    check_mdp(mdp)
    models = mdp if mdp.stacked else mdp.take(None)
    block_size = max(1, _BLOCK_ENTRIES // (mdp.states**2 * mdp.actions))
    for start in range(0, len(models.valid), block_size):
        block = slice(start, start + block_size)
        yield block, BellmanOperator(models.take(block))

"""The cone of rewards for which a policy is optimal, and the gaps of given rewards in it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int, Shaped

from jaxmdp.core.arrays import make_indices, select_policy_rows
from jaxmdp.core.xla import materialize, prevent_fusion
from jaxmdp.identification.graph import Graph, Paths


class SplitArcs(NamedTuple):
    """Per-arc values in the layout of `Cone.coefficients`, so that products need no selection."""

    on_policy: Shaped[Array, "n B"]
    off_policy: Shaped[Array, "off_policy B"]


# `Identifier.save` stores these field names.
class Cone(NamedTuple):
    """The open cone of rewards for which a policy is the only Blackwell-optimal one.

    A policy with one cycle is that policy exactly when each of its *rivals*, the arcs outside it,
    has a positive Bellman gap. A gap is linear in the rewards: Δ_z = a_z · r, where a_z is -1 on z
    and otherwise nonzero only on the policy's arcs.

    Attributes:
        policy: The action of each state, [n, B].
        one_cycle: Whether the policy has exactly one cycle, [B]. If not, the cone is empty.
        rival: The mask of valid arcs outside the policy, [n, A, B].
        coefficients: Entry [y, z] is the coefficient of state y's policy arc in the gap of the
            z-th off-policy pair, [n, n · max(A - 1, 1), B]. Zeros are exact.
    """

    policy: Int[Array, "n B"]
    one_cycle: Bool[Array, " B"]
    rival: Bool[Array, "n A B"]
    coefficients: Float[Array, "n off_policy B"]

    @classmethod
    def from_policy(cls, graph: Graph, policy: Int[Array, "n B"], dtype: DTypeLike) -> "Cone":
        """Build the cone of a policy.

        Args:
            graph: The arcs of the model.
            policy: The action of each state, [n, B].
            dtype: The type of the coefficients.
        """
        return build_cone(graph, policy, Paths.from_policy(graph, policy), dtype)

    def compute_gaps(self, reward: Float[Array, "n A B"]) -> Float[Array, "n A B"]:
        """Return the gap Δ of each rival, and 0 for the other arcs.

        Args:
            reward: The mean reward of each arc, [n, A, B].
        """
        return _expand_rivals(self, _compute_off_policy_gaps(self, reward))

    def by_rival(self, weights: Array, values: Float[Array, "n A B"]) -> Float[Array, "n A B"]:
        """Apply coefficients to per-arc values: Σ_j c_zj values_j for each rival z.

        Args:
            weights: c on the policy's arcs, broadcastable to the shape of `coefficients`. On z
                itself, c is 1.
            values: One value per arc, [n, A, B].

        Returns:
            The sum for each rival and 0 for the other arcs, [n, A, B].
        """
        weights = jnp.broadcast_to(weights, self.coefficients.shape)
        return _expand_rivals(self, sum_by_rival(weights, split_arcs(self, values)))

    def sum_by_arc(self, weights: Array, values: Float[Array, "n A B"]) -> Float[Array, "n A B"]:
        """Return Σ_z c_zj values_z for each arc j: the transpose of `by_rival`.

        Args:
            weights: c, as in `by_rival`.
            values: One value per rival, [n, A, B].
        """
        return self.reduce_by_arc(jnp.sum, weights, values)

    def reduce_by_arc(self, reduce: Callable[..., Array], weights: Array, values: Array) -> Array:
        """Like `sum_by_arc`, with another reduction. No term may be negative.

        Args:
            reduce: A reduction over an axis, such as `jnp.max`.
            weights: c, as in `by_rival`.
            values: One value per rival, [n, A, B].
        """
        off_policy = split_arcs(self, values).off_policy
        return merge_arcs(self, reduce_by_arc(reduce, weights, off_policy))


def build_cone(graph: Graph, policy: Int[Array, "n B"], paths: Paths, dtype: DTypeLike) -> Cone:
    """`Cone.from_policy`, given the policy's `paths`."""
    gather = graph.gather_successor_values
    rival = graph.valid & (policy[:, None] != make_indices(graph.valid.shape[1])[None])
    reachable, lengths = jnp.int32(paths.is_reachable), paths.cycle_lengths[None, None]
    on_cycle = 1 + gather(paths.hitting_times) - paths.hitting_times[:, None]
    numerators = jnp.where(lengths > 0, on_cycle, reachable[:, None] - gather(reachable))
    is_defined = rival[:, :, None] & paths.has_one_cycle[None, None, None]
    coefficients = jnp.where(is_defined, numerators, 0).astype(dtype) / jnp.maximum(lengths, 1)
    coefficients = _drop_policy_arcs(policy, jnp.moveaxis(coefficients, 2, 0))
    return Cone(policy, paths.has_one_cycle, rival, coefficients)


def split_arcs(cone: Cone, values: Shaped[Array, "n A #B"]) -> SplitArcs:
    """Separate the values of the policy's arcs from those of the other pairs."""
    values = jnp.broadcast_to(values, cone.rival.shape)
    return SplitArcs(
        select_policy_rows(cone.policy, values), _drop_policy_arcs(cone.policy, values)
    )


def merge_arcs(cone: Cone, values: SplitArcs) -> Float[Array, "n A B"]:
    """Invert `split_arcs`. Missing actions get 0."""
    is_policy_arc = cone.policy[:, None] == make_indices(cone.rival.shape[1])[None]
    rival_values = _expand_rivals(cone, values.off_policy)
    return jnp.where(is_policy_arc, values.on_policy[:, None], rival_values)


def sum_by_rival(weights: Array, values: SplitArcs) -> Float[Array, "off_policy B"]:
    """`Cone.by_rival`, in the layout of `split_arcs`."""
    terms = weights * prevent_fusion(values.on_policy)[:, None]
    return prevent_fusion(terms.sum(0) + values.off_policy)


def reduce_by_arc(
    reduce: Callable[..., Array], weights: Array, values: Float[Array, "off_policy B"]
) -> SplitArcs:
    """`Cone.reduce_by_arc`, in the layout of `split_arcs`."""
    values = prevent_fusion(values)
    return SplitArcs(prevent_fusion(reduce(weights * values[None], 1)), values)


def _compute_off_policy_gaps(cone: Cone, reward: Array) -> Float[Array, "off_policy B"]:
    """The entries of missing actions are unspecified."""
    on_policy, off_policy = split_arcs(cone, reward)
    return sum_by_rival(cone.coefficients, SplitArcs(on_policy, -off_policy))


def _expand_rivals(cone: Cone, values: Float[Array, "off_policy B"]) -> Float[Array, "n A B"]:
    return jnp.where(cone.rival, _insert_policy_arcs(cone.policy, values), 0)


def _drop_policy_arcs(policy: Int[Array, "n B"], table: Array) -> Array:
    """Flatten [..., n, A, B] without the policy's arcs, which saves up to half of each product."""
    if table.shape[-2] > 1:
        is_before = make_indices(table.shape[-2] - 1)[None] < policy[:, None]
        is_before = lax.broadcast_to_rank(is_before, table.ndim)
        table = jnp.where(is_before, table[..., :-1, :], table[..., 1:, :])
    return lax.collapse(table, -3, -1)


def _insert_policy_arcs(policy: Int[Array, "n B"], values: Float[Array, "off_policy B"]) -> Array:
    """Invert `_drop_policy_arcs`. The entries of the policy's arcs are unspecified."""
    rows = values.reshape(len(policy), -1, values.shape[-1])
    if rows.shape[1] == 1:
        return rows
    is_before = make_indices(rows.shape[1] + 1)[None] < policy[:, None]
    unshifted, shifted = (jnp.pad(rows, ((0, 0), widths, (0, 0))) for widths in ((0, 1), (1, 0)))
    return jnp.where(is_before, unshifted, shifted)


class View(NamedTuple):
    """The empirical gaps: the gaps of estimated rewards in the cone of the current policy.

    Attributes:
        cone: The current policy, its rivals and the coefficients of their gaps.
        gaps: The gap Δ of each rival and 0 for the other arcs, [n, A, B].
        identifiable: Whether the rewards are strictly inside the cone, so that its policy is their
            only Blackwell-optimal one, [B].
        outdated: Whether policy iteration might change the policy, [B]. On a tie, neither this
            nor `identifiable` holds.
        relative_variance: σ_j² / max σ² for each arc j, [n, A, #B]. None if σ is a scalar.
    """

    cone: Cone
    gaps: Float[Array, "n A B"]
    identifiable: Bool[Array, " B"]
    outdated: Bool[Array, " B"]
    relative_variance: Float[Array, "n A #B"] | None = None

    @classmethod
    def from_rewards(
        cls,
        cone: Cone,
        reward: Float[Array, "n A B"],
        tie_tolerance: Float[Array, " B"],
        relative_variance: Float[Array, "n A #B"] | None = None,
    ) -> "View":
        """Evaluate rewards in a cone.

        Args:
            cone: The cone of the current policy.
            reward: The estimated reward of each arc, [n, A, B].
            tie_tolerance: Gaps within this distance of 0 count as ties, [B].
            relative_variance: The attribute of that name.
        """
        gaps = materialize(_compute_off_policy_gaps(cone, reward))
        is_rival = split_arcs(cone, cone.rival).off_policy
        min_gap = prevent_fusion(jnp.where(is_rival, gaps, jnp.inf).min(0))
        is_inside = cone.one_cycle & (min_gap > tie_tolerance)
        is_outside = ~cone.one_cycle | (min_gap < -tie_tolerance)
        is_inside, is_outside = prevent_fusion((is_inside, is_outside))
        return cls(cone, _expand_rivals(cone, gaps), is_inside, is_outside, relative_variance)

    def scale_by_variance(self, values: Float[Array, "n A B"]) -> Float[Array, "n A B"]:
        """Multiply per-arc values by `relative_variance`. A scalar σ leaves them unchanged.

        Args:
            values: One value per arc, [n, A, B].
        """
        return values if self.relative_variance is None else values * self.relative_variance

    @property
    def inverse_gaps(self) -> Float[Array, "n A B"]:
        """1/Δ on the rivals and 0 elsewhere. It is finite even outside the cone."""
        return _expand_rivals(self.cone, invert_gaps(self))

    @property
    def inverse_local_gaps(self) -> Float[Array, "n A B"]:
        """1/L, where L_j = min_z Δ_z / |a_zj| is how far r_j alone can change inside the cone.

        It is 0 for an arc that occurs in no gap.
        """
        # XLA would hoist abs(coefficients) out of a loop, and double the memory that it reads.
        values = reduce_by_arc(
            lambda terms, axis: abs(terms).max(axis), self.cone.coefficients, invert_gaps(self)
        )
        return merge_arcs(self.cone, values)


def invert_gaps(view: View) -> Float[Array, "off_policy B"]:
    """`View.inverse_gaps`, in the layout of `split_arcs`."""
    is_rival, gaps = (split_arcs(view.cone, x).off_policy for x in (view.cone.rival, view.gaps))
    return prevent_fusion(jnp.where(is_rival, 1 / jnp.where(gaps > 0, gaps, 1), 0))

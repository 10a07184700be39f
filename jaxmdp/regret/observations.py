"""The information available to a learner: its counts and its prior."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Real

from jaxmdp.core.arrays import sum_axis
from jaxmdp.core.xla import prevent_fusion
from jaxmdp.regret.reductions import reduce_max


class Observations(NamedTuple):
    """The statistics of each seed before time t, with rewards scaled to [0, 1].

    Transitions are counted in K slots per state-action pair (see `MDP`). A learner may use a slot's
    successor only if the slot was observed or the prior allows it. Sums weighted by `moves` satisfy
    this, since `moves` is 0 elsewhere. A table that all seeds share has a last axis of length 1.

    Attributes:
        t: The time, from 1, [B].
        state: The current state, [B].
        policy: The latest episode's policy, or -1 before the first episode, [S, B].
        began: The latest episode's start time, or 1 before the first episode, [B].
        visits: The visit counts N, [S, A, B].
        moves: The transition counts by slot, [K, S, A, B].
        rewards: The reward sums, [S, A, B].
        valid: The mask of the actions that exist, [S, A, B].
        successor: The state that each slot leads to, [K, S, A, B].
        reward_range: The rewards, in the model's units, that are scaled to 0 and 1, [2, B].
        support: The slots that the prior allows, [K, S, A, B], or None if any state may follow.
        kernel: The transition probabilities, [K, S, A, B], or None if they are unknown.
        reachable: The states reachable from `state` under the prior, [S, B], or None for all.
        payouts: The deterministic reward of each observed transition, [K, S, A, B]. It is 0 for
            unobserved transitions and for Bernoulli rewards.
        confidence_scale: The factor that `scale_level` applies, or None. Only a region receives it.
        must_end: Whether the episode has used up its budget or steps, [B], or None outside a run.
    """

    t: Int[Array, " B"]
    state: Int[Array, " B"]
    policy: Int[Array, "S B"]
    began: Int[Array, " B"]
    visits: Int[Array, "S A B"]
    moves: Int[Array, "K S A B"]
    rewards: Float[Array, "S A B"]
    valid: Bool[Array, "S A #B"]
    successor: Int[Array, "K S A #B"]
    reward_range: Float[Array, "2 #B"]
    support: Bool[Array, "K S A #B"] | None = None
    kernel: Float[Array, "K S A #B"] | None = None
    reachable: Bool[Array, "S B"] | None = None
    payouts: Float[Array, "K S A B"] | None = None
    confidence_scale: Float[Array, ""] | None = None
    must_end: Bool[Array, " B"] | None = None

    @classmethod
    def from_counts(
        cls,
        transitions: ArrayLike | Sequence,
        reward_sums: ArrayLike | Sequence,
        t: ArrayLike,
        valid: ArrayLike | Sequence | None = None,
        support: ArrayLike | Sequence | None = None,
        kernel: ArrayLike | Sequence | None = None,
    ) -> "Observations":
        """Create the observations of one seed from dense arrays.

        Args:
            transitions: The transition counts, [S, A, S].
            reward_sums: The sums of the rewards, each in [0, 1], [S, A].
            t: The current time.
            valid: The mask of the actions that exist, [S, A]. By default, all do.
            support: The known support of the kernel, [S, A, S], if any.
            kernel: The known kernel, [S, A, S], if any.

        Returns:
            Observations with B = 1, in state 0 and before the first episode.
        """

        def to_slot_layout(table: ArrayLike | Sequence, dtype: type) -> Array:
            return jnp.asarray(table, dtype).transpose(2, 0, 1)[..., None]

        transition_counts = to_slot_layout(transitions, int)
        rewards = jnp.asarray(reward_sums, float)[..., None]
        return cls(
            t=jnp.reshape(t, 1),
            state=jnp.zeros(1, int),
            policy=jnp.full((len(rewards), 1), -1),
            began=jnp.ones(1, int),
            visits=sum_axis(transition_counts),
            moves=transition_counts,
            rewards=rewards,
            valid=jnp.ones_like(rewards, bool) if valid is None else jnp.bool(valid)[..., None],
            successor=jnp.indices(transition_counts.shape)[0],
            reward_range=jnp.array([[0.0], [1.0]]),
            support=None if support is None else to_slot_layout(support, bool),
            kernel=None if kernel is None else to_slot_layout(kernel, float),
        )

    @property
    def states(self) -> int:
        """S, the number of states."""
        return len(self.visits)

    @property
    def sparse(self) -> bool:
        """Whether there are fewer slots than states."""
        return len(self.successor) < self.states

    @property
    def pairs(self) -> Float[Array, " #B"]:
        """Z, the number of valid state-action pairs."""
        return self.valid.sum((0, 1), self.rewards.dtype)

    @property
    def log_t(self) -> Float[Array, " B"]:
        """The logarithm of the time."""
        return jnp.log(self.t.astype(self.rewards.dtype))

    @property
    def n(self) -> Float[Array, "S A B"]:
        """max(1, N) as floats, for use as a divisor. EVI ignores the bounds of unvisited pairs."""
        return jnp.maximum(self.visits, 1).astype(self.rewards.dtype)

    @property
    def mean_reward(self) -> Float[Array, "S A B"]:
        """The empirical mean reward r̂."""
        return jnp.minimum(self.rewards / self.n, 1)

    @property
    def reward_variance(self) -> Float[Array, "S A B"]:
        """The empirical variance: a deterministic plus a Bernoulli term, one of which is 0."""
        payouts = 0 if self.payouts is None else self.payouts
        deterministic_mean = sum_axis(self.frequencies * payouts)
        bernoulli_mean = jnp.clip(self.mean_reward - deterministic_mean, 0, 1)
        variance = sum_axis(self.frequencies * (payouts - deterministic_mean[None]) ** 2)
        return variance + bernoulli_mean * (1 - bernoulli_mean)

    @property
    def frequencies(self) -> Float[Array, "K S A B"]:
        """The empirical kernel p̂."""
        return self.moves.astype(self.rewards.dtype) * (1 / self.n)[None]

    def scale_level(self, level: Array) -> Array:
        """Apply the learner's `confidence_scale`.

        Args:
            level: A confidence level β, or a radius that is proportional to it.

        Returns:
            `confidence_scale` × `level`, or `level` if the learner has no scale.
        """
        return level if self.confidence_scale is None else self.confidence_scale * level

    def following(self, values: Real[Array, "S B"]) -> Real[Array, "K #S #A B"]:
        """Gather the successor values.

        Args:
            values: The value of each state, [S, B].

        Returns:
            The value of each slot's successor, broadcastable to [K, S, A, B]. Weight it by `moves`
            or `frequencies`, so that unobserved slots have no effect.
        """
        if not self.sparse:
            return values[:, None, None]
        if self.successor.shape[-1] == 1:
            return prevent_fusion(values.at[self.successor[..., 0]].get(mode="promise_in_bounds"))
        return prevent_fusion(
            jnp.take_along_axis(values[:, None, None], self.successor, 0, mode="clip")
        )

    def top(self, values: Float[Array, "S B"]) -> Float[Array, "#S #A B"]:
        """Get the maximum successor value.

        Args:
            values: The value of each state, [S, B].

        Returns:
            The maximum over the successors that the prior allows, broadcastable to [S, A, B].
        """
        if self.support is None:
            return reduce_max(values)[None, None]
        return jnp.where(self.support, self.following(values), -jnp.inf).max(0)

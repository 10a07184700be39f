"""UCRL3 (Bourel, Maillard and Talebi 2020): an interval per probability, and a pruned support."""

from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxmdp.core.arrays import sum_axis
from jaxmdp.core.xla import prevent_fusion
from jaxmdp.models import MDP
from jaxmdp.regret.episode_rules import Doubling, EpisodeRule
from jaxmdp.regret.learner import VARIANTS, validate_learner
from jaxmdp.regret.learners.episodic import EpisodicState
from jaxmdp.regret.learners.optimistic import Optimistic
from jaxmdp.regret.observations import Observations
from jaxmdp.regret.reductions import reduce_max, reduce_min, reduce_sum
from jaxmdp.regret.regions import Bound, Region, Search
from jaxmdp.regret.regions.dense import check_dense_fits, get_dense_footprint, scatter_to_states
from jaxmdp.regret.regions.intervals import bound_probability, compute_reward_radius
from jaxmdp.regret.regions.outcomes import rank_outcomes
from jaxmdp.regret.regions.scaled import scale_region
from jaxmdp.regret.value_iteration import MAX_SWEEPS, Plan
from jaxmdp.validation import check_choice, check_range, check_scalar

_DOUBLING = Doubling()
_MAX_PRUNING_SWEEPS = 100
_STEP_SIZE = 0.8  # the fraction of Lu - u that a sweep adds to u; `run_sweep` adds 0.5


class IntervalBox(NamedTuple):
    """Each known successor's probability is in [lower, lower + capacity]."""

    observations: Observations
    reward: Float[Array, "S A B"]
    known: Float[Array, "K S A B"]  # 1 if observed or allowed by the prior, else 0
    lower: Float[Array, "K S A B"]
    capacity: Float[Array, "K S A B"]
    unseen_capacity: Float[Array, "S A B"]  # the upper end for any other state
    pruning_threshold: Float[Array, "S A B"]  # κ divided by the span of the values


@dataclass(frozen=True)
class Intervals(Region):
    """UCRL3's region. Each interval has the error probability d = δ / (Z(3 + 3S)).

    A `confidence_scale` c multiplies the level of each Bernstein and sub-Gaussian bound, and turns
    2^(-1/N) below into 2^(-c/N). It does not change the pruning threshold.

    Attributes:
        delta: The total error probability δ.
        variant: "authors" adds a bound from the authors' code: a pair's only successor so far has
            probability at least 2^(-1/N). Its error probability is ½, not d. "analysis" omits it.
    """

    delta: ArrayLike = 0.05
    variant: str = field(default="authors", metadata={"static": True})
    formula_changes: ClassVar[tuple[str, ...]] = (
        "UCRL3's interval for a probability above 1/2 was corrected, in every variant",
    )

    @property
    def name(self) -> str:
        return "UCRL3"

    def check(self) -> None:
        check_range("delta", self.delta, 1e-37, 1, strict=True)
        check_choice("variant", self.variant, VARIANTS)

    def prepare(self, observations: Observations) -> IntervalBox:
        n, p = observations.n, prevent_fusion(observations.frequencies)
        event_count = observations.pairs * (3 + 3 * observations.states)
        log_delta = jnp.log(check_scalar("delta", self.delta)) - jnp.log(event_count)
        log_delta = log_delta.astype(n.dtype)[None, None]
        support = observations.support
        known = jnp.ones_like(p) * (observations.moves > 0 if support is None else support)
        scale_level = observations.scale_level
        bound_endpoint = partial(bound_probability, scale_level=scale_level)
        lower = bound_endpoint(p, n, log_delta, upper=False)
        if self.variant == "authors":
            is_only_successor = observations.moves == jnp.maximum(observations.visits, 1)[None]
            min_probability = jnp.exp2(scale_level(-1 / n))[None]
            lower = jnp.maximum(lower, jnp.where(is_only_successor, min_probability, 0))
        upper = bound_endpoint(jnp.concatenate([p, 0 * p[:1]]), n, log_delta, upper=True)
        mean, variance = observations.mean_reward, observations.reward_variance
        reward = mean + compute_reward_radius(variance, n, log_delta, scale_level)
        capacity, unseen_capacity = known * (upper[:-1] - lower), upper[-1]
        threshold = 10 * sum_axis(known) * prevent_fusion(n.max((0, 1)) ** (-2 / 3))[None, None]
        return IntervalBox(observations, reward, known, lower, capacity, unseen_capacity, threshold)

    def reward(self, box: IntervalBox, search: Search | None) -> Bound:
        return Bound(box.reward)

    def future(self, box: IntervalBox, values: Float[Array, "S B"], search: Search | None) -> Bound:
        """Start at the lower ends, and allocate the free mass in decreasing order of value."""
        observations, min_value = box.observations, reduce_min(values)[None]
        excess, rank = values - min_value, rank_outcomes(values).astype(values.dtype)
        excess, rank = prevent_fusion((excess, rank))
        slot_excess, slot_rank = observations.following(excess), observations.following(rank)
        lower_value, free_mass = sum_axis(box.lower * slot_excess), 1 - sum_axis(box.lower)
        lower_value, free_mass = prevent_fusion((lower_value, free_mass))
        if observations.support is None:
            return Bound(
                min_value[None]
                + _maximise_over_pruned_support(box, excess, rank, lower_value, free_mass)
            )
        remaining_mass = free_mass[None] - _sum_higher_ranked(box.capacity, slot_rank, slot_rank)
        allocation = jnp.clip(remaining_mass, 0, box.capacity)
        return Bound(min_value[None] + lower_value + sum_axis(allocation * slot_excess))


def _maximise_over_pruned_support(
    box: IntervalBox, excess: Array, rank: Array, lower_value: Array, free_mass: Array
) -> Array:
    """Maximise the mean of `excess`, the values less their minimum, on a near-optimistic support.

    The support has the known successors and the best state. Unseen states are added in decreasing
    order of value, until the pruned states could contribute at most κ and at most the result.
    `unseen_rank` is a state's rank among the unseen states, of which `kept_count` are added.
    """
    observations, unseen_capacity = box.observations, box.unseen_capacity[None]
    check_dense_fits("UCRL3", observations)
    slot_rank = observations.following(rank)
    rank, excess = rank[:, None, None], excess[:, None, None]
    known = scatter_to_states(observations, box.known) > 0
    known, capacity = prevent_fusion((known, scatter_to_states(observations, box.capacity)))
    remaining_mass = prevent_fusion(
        free_mass[None] - _sum_higher_ranked(box.capacity, slot_rank, rank)
    )
    unseen_rank = prevent_fusion(rank - _sum_higher_ranked(box.known, slot_rank, rank))
    pruning_threshold = box.pruning_threshold * reduce_max(excess)

    def compute_kept_value(kept_count: Array) -> Array:
        limit = jnp.where(
            known, capacity, jnp.where(unseen_rank < kept_count[None], unseen_capacity, 0)
        )
        allocation = jnp.clip(
            remaining_mass - unseen_capacity * jnp.minimum(unseen_rank, kept_count[None]), 0, limit
        )
        return lower_value + reduce_sum(allocation * excess)

    def compute_pruned_value(kept_count: Array) -> Array:
        allocation = jnp.clip(
            1 - unseen_capacity * (unseen_rank - kept_count[None]), 0, unseen_capacity
        )
        is_kept = known | (unseen_rank < kept_count[None])
        return reduce_sum(jnp.where(is_kept, 0, allocation * excess))

    def bisect(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        kept_count, step = carry
        candidate = kept_count + step - 1
        pruned_value = compute_pruned_value(candidate)
        is_too_small = pruned_value > jnp.minimum(pruning_threshold, compute_kept_value(candidate))
        return jnp.where(is_too_small, kept_count + step, kept_count), step / 2

    best_is_unseen = sum_axis(jnp.where(known | (rank > 0), 0, jnp.ones_like(remaining_mass)))
    bisection_steps = (observations.states - 1).bit_length()
    start = best_is_unseen, jnp.asarray(2 ** (bisection_steps - 1), lower_value.dtype)
    kept_count, _ = lax.fori_loop(0, bisection_steps, bisect, start)
    return compute_kept_value(kept_count)


def _sum_higher_ranked(table: Array, slot_rank: Array, rank: Array) -> Array:
    """For each rank, sum `table` over the slots that lead to states of higher value."""
    return sum_axis(jnp.where(slot_rank[:, None] < rank[None], table[:, None], 0))


@dataclass(frozen=True)
class NearOptimistic(Optimistic):
    """The learner that `UCRL3` creates.

    The pruned support depends on the values, so EVI can cycle. A plan therefore stops pruning
    after `_MAX_PRUNING_SWEEPS` sweeps. `plan` lengthens the steps of EVI, so that fewer are needed.
    """

    def footprint(self, mdp: MDP) -> int:
        return get_dense_footprint(mdp, self.prior)

    def plan(
        self, learner_state: EpisodicState, observations: Observations, prepared: IntervalBox
    ) -> tuple[EpisodicState, Array]:
        if observations.support is not None:  # a prior disables pruning
            return super().plan(learner_state, observations, prepared)
        new_state, is_ready = super().plan(learner_state, observations, prepared)
        return EpisodicState._make(map(_lengthen_step, learner_state, new_state)), is_ready

    def backup(
        self, observations: Observations, prepared: IntervalBox, plan: Plan
    ) -> tuple[Bound, Bound]:
        may_prune = (plan.done | (plan.sweeps < _MAX_PRUNING_SWEEPS))[None, None]
        pruning_threshold = jnp.where(may_prune, prepared.pruning_threshold, 0)
        prepared = prepared._replace(pruning_threshold=pruning_threshold)
        return super().backup(observations, prepared, plan)


def _lengthen_step(old: Plan | None, new: Plan | None) -> Plan | None:
    """Extrapolate the values of one sweep to a step of `_STEP_SIZE`."""
    if old is None or new is None:
        return None
    return new._replace(bias=old.bias + 2 * _STEP_SIZE * (new.bias - old.bias))


def UCRL3(
    episodes: EpisodeRule = _DOUBLING,
    prior: str = "none",
    *,
    delta: ArrayLike = 0.05,
    variant: str = "authors",
    tolerance: ArrayLike = 1.0,
    max_sweeps: ArrayLike = MAX_SWEEPS,
    reward_bound: ArrayLike | None = None,
    confidence_scale: ArrayLike | None = None,
) -> Optimistic:
    """Create UCRL3 (Bourel, Maillard and Talebi 2020).

    It is optimistic over a time-uniform interval for each mean reward and transition probability,
    with the error probability d = δ / (Z(3 + 3S)) each, and prunes unseen successors of low value.

    Args:
        episodes: The episode rule.
        prior: What is known of the kernel: "none", its "support" or the whole "kernel".
        delta: The total error probability δ.
        variant: "authors" adds a bound from the authors' code: a pair's only successor so far has
            probability at least 2^(-1/N). Its error probability is ½, not d. "analysis" omits it.
        tolerance: Value iteration stops when span(Lu - u) < tolerance / √t.
        max_sweeps: The maximum number of sweeps per plan, after which the greedy policy is used.
        reward_bound: A known upper bound on the mean rewards, in the model's units: a scalar or
            [S, A]. By default, the top of the reward range.
        confidence_scale: A factor on the region's levels β, from 1e-6 to 1e6. By default, they are
            unscaled. Below 1, the regret guarantees no longer hold.

    Returns:
        An `Optimistic` learner.

    Raises:
        ValueError: If a setting is invalid.
        TypeError: If `episodes` is not an `EpisodeRule`.

    >>> UCRL3().name
    'UCRL3-DT'
    """
    region = scale_region(Intervals(delta, variant), confidence_scale)
    return validate_learner(
        NearOptimistic(region, episodes, prior, tolerance, max_sweeps, reward_bound)
    )

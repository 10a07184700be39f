"""Extended value iteration (EVI), one sweep per call so that seeds finish independently."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, PyTree

from jaxmdp.core.arrays import make_indices, select_seeds, sum_axis, take_per_seed
from jaxmdp.core.xla import materialize, prevent_fusion
from jaxmdp.regret.observations import Observations
from jaxmdp.regret.reductions import reduce_max
from jaxmdp.regret.regions import Bound, Region, Search

MAX_SWEEPS = 100_000
_TIE_TOLERANCE = 1e-12  # added to the rounding error of the values compared
_EXTRA_SWEEPS = 32  # for a span or a search that rounding may have stalled

# Lowers values, [S, B], into a constraint set. It also receives the mask of the reachable states.
type Projection = Callable[[Array, Array], Array]


class Backup(NamedTuple):
    """The two terms of Lu and, optionally, a projection Γ that commutes with adding a constant."""

    reward: Bound
    future: Bound
    project: Projection | None = None


class Plan(NamedTuple):
    """The state of extended value iteration. A finished plan warm-starts the next one.

    Attributes:
        bias: The relative values u, [S, B].
        policy: The greedy policy, [S, B].
        gain: The estimated gain, [B]. If `capped`, it is the estimate at the current state.
        sweeps: The number of sweeps so far, [B].
        done: Whether the plan is finished, [B].
        capped: Whether it finished by reaching `max_sweeps`, [B].
        reward_search: An iterative region's search for the reward bound, or None.
        future_search: Its search for the bound on the next value, or None.
        stalled_sweeps: The sweeps since span(Lu - u) reached its rounding error, or 0 once the
            tolerance is met, [B].
        unprojected: Lu before its projection, [S, B], or None if the learner does not keep it.
    """

    bias: Float[Array, "S B"]
    policy: Int[Array, "S B"]
    gain: Float[Array, " B"]
    sweeps: Int[Array, " B"]
    done: Bool[Array, " B"]
    capped: Bool[Array, " B"]
    reward_search: Search | None
    future_search: Search | None
    stalled_sweeps: Int[Array, " B"]
    unprojected: Float[Array, "S B"] | None = None

    @property
    def imprecise(self) -> Bool[Array, " B"]:
        """Whether the plan ended at its rounding error, which exceeds the tolerance."""
        return self.done & (self.stalled_sweeps > 0)

    @classmethod
    def init(cls, observations: Observations, iterative: bool = False) -> "Plan":
        """Create a plan with zero values.

        Args:
            observations: The counts, which give the shapes and the dtype.
            iterative: Whether to include the searches of an iterative region.

        Returns:
            A plan before its first sweep.
        """
        bias = jnp.zeros_like(observations.rewards[:, 0])
        policy, false = jnp.zeros_like(bias, jnp.int32), jnp.zeros_like(bias[0], bool)
        search = Search.init(observations.rewards) if iterative else None
        return cls(bias, policy, bias[0], policy[0], false, false, search, search, policy[0])


class SweepResult(NamedTuple):
    """A plan after a sweep, and the bounds on the gain that hold even if it is not done."""

    plan: Plan
    min_gain: Float[Array, " B"]
    max_gain: Float[Array, " B"]


def finish_plan(plan: Plan, is_finished: Bool[Array, " B"], gain: Float[Array, " B"]) -> Plan:
    """End the plan of each seed in `is_finished` before it converges, with the estimate `gain`."""
    return plan._replace(
        gain=jnp.where(is_finished, gain, plan.gain),
        done=plan.done | is_finished,
        stalled_sweeps=jnp.where(is_finished, 0, plan.stalled_sweeps),
        reward_search=plan.reward_search and plan.reward_search.reset_bracket(is_finished),
        future_search=plan.future_search and plan.future_search.reset_bracket(is_finished),
    )


def compute_optimistic_backup(
    region: Region,
    observations: Observations,
    prepared: PyTree,
    plan: Plan,
    reward_bound: ArrayLike = 1.0,
) -> tuple[Bound, Bound]:
    """Return each pair's maximum reward and maximum mean of `plan.bias` over `region`."""
    visited = observations.visits > 0

    def mask_unvisited(bound: Bound, default: ArrayLike) -> Bound:
        slack = jnp.where(visited, bound.slack, 0) if jnp.ndim(bound.slack) else bound.slack
        return Bound(jnp.where(visited, bound.value, default), slack, bound.search)

    reward = prevent_fusion(region.reward(prepared, plan.reward_search))
    residual = reward.residual
    if residual is not None:
        residual = jnp.where(visited & (reward.value <= reward_bound), residual, 0)
    reward = mask_unvisited(reward, jnp.inf)._replace(residual=residual)
    if observations.kernel is None:
        future = prevent_fusion(region.future(prepared, plan.bias, plan.future_search))
        future = mask_unvisited(future, observations.top(plan.bias))
    else:
        next_value = sum_axis(observations.kernel * observations.following(plan.bias))
        future = Bound(next_value, 0.0, plan.future_search)
    return reward._replace(value=jnp.minimum(reward.value, reward_bound)), future


def run_sweep(
    plan: Plan,
    backup: Callable[[Plan], tuple[Bound, Bound] | Backup],
    observations: Observations,
    tolerance: ArrayLike,
    max_sweeps: ArrayLike = MAX_SWEEPS,
) -> SweepResult:
    """Apply (Lu)(s) = max_a [r̃(s, a) + max_q q·u] once, then stop or move u halfway to Lu.

    `backup` returns the two terms, and the plan is done when span(Lu - u) < tolerance. An iterative
    region takes one search step per sweep, and u is not updated while the slack of the greedy
    actions is too large. If rounding keeps the span above `tolerance`, the plan is `imprecise`.
    If `backup` also returns a projection Γ, then ΓLu replaces Lu, except in the greedy policy.
    """
    bias, terms = plan.bias, backup(plan)
    reward, future, project = terms if isinstance(terms, Backup) else Backup(*terms)
    offset, shifted_reward = _shift_reward(reward, plan.gain)
    advantage = shifted_reward + (future.value - bias[:, None])
    advantage = jnp.where(observations.valid, advantage, -jnp.inf)
    # A recomputed copy could round below its own maximum.
    advantage = materialize(advantage.astype(bias.dtype))

    change, eps = reduce_max(advantage, 1), jnp.finfo(bias.dtype).eps
    greedy = advantage >= (change - 4 * eps * (abs(change) + abs(bias)) - _TIE_TOLERANCE)[:, None]
    # Ignore unreachable states: their gain may differ, so their values would drift.
    reachable = jnp.ones((1, 1), bool) if observations.reachable is None else observations.reachable
    unprojected = None
    if project is not None:
        # Subtracting the excess leaves `change` exact wherever the projection has no effect.
        unprojected = materialize(bias + change + jnp.reshape(offset, (1, -1)))
        excess = unprojected - project(unprojected, reachable)
        change = materialize(change - jnp.where(reachable, excess, 0))
    min_change = jnp.where(reachable, change, jnp.inf).min(0)
    max_change = jnp.where(reachable, change, -jnp.inf).max(0)
    error, resolution = max_change - min_change, eps * (1 + abs(bias).max(0))
    sweeps, may_update, may_stop = jnp.where(plan.done, 1, plan.sweeps + 1), True, True
    min_gain = min_change
    if jnp.ndim(slack := reward.slack + future.slack):
        slack = prevent_fusion(jnp.where(greedy & reachable[:, None], slack, 0))
        slack = materialize(slack.max(1)).max(0)
        may_update = slack < jnp.maximum(jnp.maximum(tolerance, resolution) / 4, error / 16)
        # At a gain near 0 or 1, actions differ by far less than the tolerance: search further.
        may_stop = (slack < abs(max_change) / 16 + _TIE_TOLERANCE) | (sweeps % _EXTRA_SWEEPS == 0)
        error, min_gain = jnp.maximum(error, 4 * slack), min_change - 4 * slack
    converged = jnp.maximum(error, resolution) < tolerance

    # Below 8 * resolution the span may stall. Stop once the sweep count has about doubled.
    stalled_sweeps = jnp.where(plan.done, 0, plan.stalled_sweeps)
    is_stalled = ~converged & ((stalled_sweeps > 0) | (error < 8 * resolution))
    stalled_sweeps = jnp.where(is_stalled, stalled_sweeps + 1, 0)
    is_solved = converged | (2 * stalled_sweeps > sweeps + _EXTRA_SWEEPS)
    is_solved, may_update, may_stop = materialize((is_solved, may_update, may_stop))
    done = is_solved & may_stop | (sweeps >= max_sweeps)
    is_updated = ~done & ~is_solved & may_update
    new_bias = jnp.where(reachable, bias + change / 2, -jnp.inf)
    new_bias = jnp.where(reachable, new_bias - reduce_max(new_bias)[None], 0)
    new_bias, policy = jnp.where(is_updated[None], new_bias, bias), _break_ties(greedy, reward)
    midpoint = (min_change + max_change) / 2
    plan = Plan(
        bias=new_bias,
        policy=policy,
        gain=jnp.where(is_solved, midpoint, take_per_seed(change, observations.state)) + offset,
        sweeps=sweeps,
        done=done,
        capped=done & ~is_solved,
        reward_search=reward.search.reset_bracket(done) if reward.search else plan.reward_search,
        future_search=future.search and future.search.reset_bracket(done | is_updated),
        stalled_sweeps=stalled_sweeps,
        unprojected=None if plan.unprojected is None else unprojected,
    )
    return SweepResult(plan, min_gain + offset - resolution, max_change + offset + resolution)


def _shift_reward(reward: Bound, gain: Float[Array, " B"]) -> tuple[ArrayLike, Array]:
    """Return (c, r̃ - c), with c = 1 at gains above ½, to keep the precision of r̃ near 1."""
    if reward.residual is None:
        return 0, reward.value
    is_high = gain > 0.5
    return is_high, jnp.where(is_high[None, None], -_compute_complement(reward), reward.value)


def _compute_complement(reward: Bound) -> Array:
    """Return 1 - r̃, to full relative precision."""
    assert reward.residual is not None
    return abs((1 - reward.value) - reward.residual)


def _break_ties(greedy: Bool[Array, "S A B"], reward: Bound) -> Int[Array, "S B"]:
    """Return the first greedy action or, given a `residual`, the first with the largest reward.

    Adding the next value rounds away the difference between such rewards. Their odds preserve it.
    """
    if reward.residual is not None:
        odds = reward.value / _compute_complement(reward)
        return lax.argmax(jnp.where(greedy, odds, -jnp.inf), 1, jnp.int32)
    action_count = greedy.shape[1]
    return jnp.where(greedy, make_indices(action_count)[None], action_count - 1).min(1)


@jax.jit
def evi(
    region: Region,
    seen: Observations,
    tolerance: ArrayLike,
    max_sweeps: ArrayLike = MAX_SWEEPS,
    start: Plan | None = None,
) -> Plan:
    """Run extended value iteration until span(Lu - u) < tolerance for every seed.

    The operator is (Lu)(s) = max_a [r̃(s, a) + max_q q·u], with r̃ and q in the confidence region.

    Args:
        region: The confidence region.
        seen: The observations.
        tolerance: The threshold on span(Lu - u).
        max_sweeps: The maximum number of sweeps.
        start: A plan to warm-start from. By default, u starts at 0.

    Returns:
        The plan. Unless it is `capped` or `imprecise`, its gain is within tolerance/2 of the
        optimistic gain.

    >>> from jaxmdp.regret.regions import KL
    >>> seen = Observations.from_counts([[[1000], [10]]], [[700, 5]], t=1011)
    >>> evi(KL(), seen, 1e-4).policy.tolist()  # the worse arm has too few samples to rule out
    [[1]]
    """

    def sweep_unfinished(plan: Plan) -> Plan:
        return select_seeds(
            ~plan.done, run_sweep(plan, backup, seen, tolerance, max_sweeps).plan, plan
        )

    backup = partial(compute_optimistic_backup, region, seen, region.prepare(seen))
    plan = Plan.init(seen, region.iterative) if start is None else start
    zeros = jnp.zeros_like(plan.sweeps)
    plan = plan._replace(done=jnp.zeros_like(plan.done), sweeps=zeros, stalled_sweeps=zeros)
    return lax.while_loop(lambda plan: ~plan.done.all(), sweep_unfinished, plan)

"""The Kullback-Leibler confidence region, and the maximum of a mean over a KL ball."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxmdp.core.arrays import make_indices, min_axis
from jaxmdp.core.elementary import expm1, log1p
from jaxmdp.core.xla import prevent_fusion
from jaxmdp.regret.observations import Observations
from jaxmdp.regret.reductions import reduce_max, reduce_sum
from jaxmdp.regret.regions.base import LEVELS, Bound, Region, Search
from jaxmdp.regret.regions.bernoulli import bound_bernoulli_mean
from jaxmdp.regret.regions.derivatives import Gradient, add_remaining_mass
from jaxmdp.regret.regions.outcomes import (
    OUTCOME_AXIS,
    expand_outcomes,
    find_best_value,
    solve_batched,
    sum_outcomes,
    to_outcome_layout,
)
from jaxmdp.validation import check_choice, check_range, check_scalar

_LARGE_VALUE = 1e30  # replaces ∞, so that a pair with no observed outcome stays finite
_MIN_DUAL = 1e-15  # relative to the value range; a bound can be this close to the best value
_MAX_SEARCH_STEPS = 100  # bisection alone needs about 35 in float64
_GRADIENT_STEPS = 4  # a value converges when the dual variable has only half of its digits


class _KLBall(NamedTuple):
    observations: Observations
    reward: Bound
    kernel: Float[Array, "S A K B"]
    kernel_radius: Float[Array, "S A B"]


@dataclass(frozen=True)
class KL(Region):
    """KLUCRL's region: N KL(p̂ ‖ q) ≤ β, for rewards and kernels.

    Default levels (Boone and Gaujal 2025, eq. 5): β_r = log(2et) and β_p = S β_r. Tight levels
    (eq. 17): β = log t + (d - 1) log(e(1 + N/(d - 1))), with d = 2 for rewards and S for kernels.

    Published levels (Filippi, Cappé and Garivier 2010): with λ = log max(2, t) and
    B = log(2eSZλ/δ), β_p = S (B + log(B + 1/λ) (1 + 1/(B + 1/λ))). Rewards then have no KL bound,
    but r̃ = r̂ + √(β_r / (1.99 N)), with β_r = log(4Zλ/δ).

    A `confidence_scale` c gives N KL(p̂ ‖ q) ≤ cβ, and the published r̃ = r̂ + √(cβ_r / (1.99 N)).

    Attributes:
        levels: The confidence levels β: "default", "tight" or "published".
        newton: Whether the search over kernels takes Newton steps, or only bisects.
        delta: The error probability δ. Only the published levels use it.
    """

    levels: str = field(default="default", metadata={"static": True})
    newton: bool = field(default=True, metadata={"static": True})
    delta: ArrayLike = 0.05
    iterative: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return "KLUCRL"

    def check(self) -> None:
        check_choice("levels", self.levels, LEVELS)
        check_range("delta", self.delta, 1e-37, 1, strict=True)
        if not isinstance(self.newton, bool):
            raise ValueError(f"newton must be True or False, not {self.newton!r}")

    def prepare(self, observations: Observations) -> _KLBall:
        if self.levels == "published":
            return self._prepare_published(observations)
        complement = jnp.maximum(observations.n - observations.rewards, 0) / observations.n
        scale_level, state_count = observations.scale_level, observations.states
        reward = bound_bernoulli_mean(
            observations.mean_reward,
            complement,
            scale_level(self._compute_radius(observations, 1, 1)),
        )
        radius = scale_level(self._compute_radius(observations, state_count, state_count - 1))
        return _KLBall(observations, reward, to_outcome_layout(observations.frequencies), radius)

    def reward(self, ball: _KLBall, search: Search | None) -> Bound:
        return ball.reward

    def future(self, ball: _KLBall, values: Float[Array, "S B"], search: Search | None) -> Bound:
        assert search is not None
        v = to_outcome_layout(ball.observations.following(values))
        top = ball.observations.top(values)
        return step_kl_search(ball.kernel, v, top, ball.kernel_radius, search, self.newton)

    def _prepare_published(self, observations: Observations) -> _KLBall:
        log_t = jnp.maximum(observations.log_t, math.log(2))[None, None]
        delta = check_scalar("delta", self.delta)
        log_union = jnp.log(observations.pairs[None, None] * log_t) - jnp.log(delta)
        b = log_union + math.log(2 * math.e * observations.states)
        level = observations.states * (b + jnp.log(b + 1 / log_t) * (1 + 1 / (b + 1 / log_t)))
        reward = observations.mean_reward
        reward_level = observations.scale_level(log_union + math.log(4))
        reward += jnp.sqrt(reward_level / (1.99 * observations.n))
        kernel = to_outcome_layout(observations.frequencies)
        radius = observations.scale_level(level) / observations.n
        return _KLBall(observations, Bound(reward), kernel, radius)

    def _compute_radius(
        self, observations: Observations, dimension: int, degrees_of_freedom: int
    ) -> Array:
        log_t = observations.log_t[None, None]
        if self.levels == "tight":
            growth = 1 + log1p(observations.n / max(degrees_of_freedom, 1))
            return (log_t + degrees_of_freedom * growth) / observations.n
        return dimension * (log_t + math.log(2 * math.e)) / observations.n


def step_kl_search(
    p: Array, v: Array, top: Array, radius: Array, search: Search, newton: bool
) -> Bound:
    """Take one step of the search for max q·v over KL(p ‖ q) ≤ ε, with p and v [..., K, B].

    With m the best observed value and d = m - v, the maximum is the minimum over x ≥ top - m of
    the convex U(x) = m - x expm1(E log1p(d/x) - ε). So every step is optimistic. U' has the sign
    of ε - F(x), where F(x) = E log1p(d/x) + log E[1/(1 + d/x)].
    """
    best = reduce_max(jnp.where(p > 0, v, -_LARGE_VALUE), OUTCOME_AXIS)
    worst = min_axis(jnp.where(p > 0, v, _LARGE_VALUE), OUTCOME_AXIS)
    value_range = prevent_fusion(jnp.maximum(best - worst, 0))
    # If all observed values are equal, the bracket is the point top - m, the closed form.
    min_dual = jnp.maximum(top - best, _MIN_DUAL * value_range + jnp.finfo(p.dtype).tiny ** 0.45)
    high = jnp.maximum(jnp.minimum(search.high, value_range * lax.rsqrt(4 * radius)), min_dual)
    low = jnp.clip(search.low, min_dual, high)
    x = prevent_fusion(jnp.clip(search.guess, low, high))

    d = jnp.where(p > 0, expand_outcomes(best) - v, 0)
    z = prevent_fusion(d * expand_outcomes(prevent_fusion(1 / x)))
    logs, b = prevent_fusion((log1p(z), 1 / (1 + z)))
    means = sum_outcomes(p * logs), sum_outcomes(p * b), sum_outcomes(p * b * z)
    mean_log, mean_weight, mean_complement = prevent_fusion(means)
    # mean_weight + mean_complement = 1, so this is F(x) without cancellation.
    divergence = mean_log - log1p(mean_complement / mean_weight)
    shrink = expm1(mean_log - radius)
    low, high = jnp.where(divergence > radius, x, low), jnp.where(divergence > radius, high, x)

    guess, distance = jnp.sqrt(low * high), high - low
    if newton:
        # steepness = -dF / d log x
        steepness = mean_complement - reduce_sum(p * b * z * b, OUTCOME_AXIS) / mean_weight
        step = jnp.log(divergence / radius) * divergence / steepness
        target = jnp.maximum(x * jnp.exp(step), min_dual)
        is_in_bracket = (steepness > 0) & (divergence > 0) & (low <= target) & (target <= high)
        guess = jnp.where(is_in_bracket, target, guess)
        # Only a short step measures the distance to the root; otherwise use the bracket.
        distance = jnp.where(is_in_bracket & (abs(step) < 0.5), abs(target - x), distance)
    # By convexity, the slack is at most |U'| times the distance to the root. A guess of 0 is
    # clipped to min_dual, and so follows it when the values change.
    return Bound(
        value=jnp.minimum(best - x * shrink, top),
        slack=abs(mean_complement - shrink * mean_weight) * distance,
        search=Search(jnp.where(guess > min_dual, guess, 0), low, high),
    )


def kl_max(
    p: ArrayLike,
    v: ArrayLike,
    radius: ArrayLike,
    support: ArrayLike | None = None,
    *,
    newton: bool = True,
) -> Array:
    """Compute max q·v over the distributions q with KL(p ‖ q) ≤ radius.

    It has first derivatives in `p`, `v` and `radius`, by the envelope theorem.

    Args:
        p: The empirical distribution, with the outcomes on the first axis. Further axes, here and
            in the other arguments, index independent problems.
        v: The value of each outcome.
        radius: The radius of the KL ball, without the outcome axis.
        support: The mask of the outcomes on which q may be positive. By default, all.
        newton: Whether to take Newton steps, or only bisect.

    Returns:
        The maximum of each problem, to the precision of the inputs.

    >>> round(float(kl_max(jnp.array([0.5, 0.5]), jnp.array([0.0, 1.0]), 0.1)), 4)
    0.7129
    """

    def solve(p: Array, v: Array, radius: Array, allowed: Array) -> Array:
        return _run_search(p, v, radius, allowed, newton).value

    return solve_batched(solve, _compute_kl_gradient, p, v, radius, support)


def kl_upper(mean: ArrayLike, radius: ArrayLike, *, newton: bool = True) -> Array:
    """Compute the KL upper confidence bound of a Bernoulli mean.

    It has first derivatives in `mean` and `radius`, by the envelope theorem.

    Args:
        mean: The empirical mean, in [0, 1].
        radius: The radius, broadcast against `mean`.
        newton: Whether to take Newton steps, or only bisect.

    Returns:
        The largest x with kl(mean, x) ≤ radius.
    """
    mean, radius = jnp.broadcast_arrays(jnp.asarray(mean) * 1.0, jnp.asarray(radius))
    upper = kl_max(_make_bernoulli(mean), jnp.arange(2), radius, newton=newton)
    # The maximum only corrects rounding, so the derivatives are those of `upper`.
    return lax.stop_gradient(jnp.maximum(upper, mean)) + (upper - lax.stop_gradient(upper))


@partial(jax.jit, static_argnames="newton")
def _run_search(p: Array, v: Array, radius: Array, allowed: Array, newton: bool) -> Bound:
    top, radius = find_best_value(v, allowed), _clip_radius(radius)
    tolerance = jnp.finfo(p.dtype).eps * jnp.ptp(v, 0)

    def step_search(carry: tuple[int, Bound]) -> tuple[int, Bound]:
        step_count, bound = carry
        assert bound.search is not None
        return step_count + 1, step_kl_search(p, v, top, radius, bound.search, newton)

    def should_continue(carry: tuple[int, Bound]) -> Array:
        step_count, bound = carry
        return (step_count < _MAX_SEARCH_STEPS) & jnp.any(bound.slack > tolerance)

    first_bound = step_kl_search(p, v, top, radius, Search.init(top), newton)
    _, bound = lax.while_loop(should_continue, step_search, (1, first_bound))
    return bound


@jax.jit
def _compute_kl_gradient(p: Array, v: Array, radius: Array, allowed: Array) -> Gradient:
    """Differentiate the U of `step_kl_search` at its minimiser x.

    With the multiplier λ = x exp(E log1p(d/x) - ε), an observed outcome has q = λp / (x + d).
    """
    top, radius = find_best_value(v, allowed), _clip_radius(radius)

    def refine_search(_: Array, search: Search) -> Search | None:
        return step_kl_search(p, v, top, radius, search, newton=True).search

    search = _run_search(p, v, radius, allowed, newton=True).search
    search = lax.fori_loop(0, _GRADIENT_STEPS, refine_search, search)
    x = jnp.clip(search.guess, search.low, search.high)[None]
    # x + d is 0 at an unobserved outcome that receives mass, where the derivative in p is infinite.
    ratio = (find_best_value(v, p > 0)[None] - v) / x
    ratio = jnp.maximum(ratio, jnp.finfo(p.dtype).epsneg - 1)
    logs = jnp.log1p(ratio)
    scale = jnp.exp(jnp.where(p > 0, p * logs, 0).sum(0) - radius)[None]  # λ / x
    q = add_remaining_mass(scale * p / (1 + ratio), v, allowed)
    return Gradient(-x * scale * logs, q, (x * scale)[0])


def _clip_radius(radius: Array) -> Array:
    eps = jnp.finfo(radius.dtype).eps
    return jnp.clip(radius, eps**2, 1 / eps)


def _make_bernoulli(mean: Array) -> Array:
    return jnp.where(make_indices(2, mean.ndim + 1) > 0, mean[None], 1 - mean[None])

"""UCRL3's time-uniform confidence intervals (Bourel, Maillard and Talebi 2020).

`n` is the sample count, and `log_delta` is log d, where d is one interval's error probability.
`scale_level` is applied to the levels ℓ and b², as `Observations.scale_level` is.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxmdp.core.xla import prevent_fusion

_PEELING_RATIO = 1.12  # η
# g is singular at 0 and 1. These are the minimum distances from them:
_START_MARGIN = 0.03  # of Newton's start, as a fraction of the distance of p
_TANGENT_MARGIN = 1e-4  # of a tangent point


def compute_reward_radius(
    variance: Array, n: Array, log_delta: Array, scale_level: Callable[[Array], Array]
) -> Array:
    """Return the smaller of √(2vℓ/n) + 7ℓ/(3n) and √((1 + 1/n) log(√(n+1)/d) / (2n))."""
    peeling = scale_level(_compute_peeling_radius(n, log_delta))
    bernstein = jnp.sqrt(2 * variance * peeling) + 7 / 3 * peeling
    return jnp.minimum(bernstein, jnp.sqrt(scale_level(_compute_laplace_radius(n, log_delta)) / 2))


def bound_probability(
    p: Array,
    n: Array,
    log_delta: Array,
    upper: bool,
    scale_level: Callable[[Array], Array] = lambda level: level,
) -> Array:
    """Return the furthest q from p with |p - q| ≤ √(2q(1-q)ℓ/n) + ℓ/(3n) and |p - q| ≤ b √g(q).

    Here b² = 2(1 + 1/n) log(2√(n+1)/d) / n and g(q) = (½ - q) / log(1/q - 1), except that
    g(q) = q(1 - q) for a lower end above ½. That is the side for which the paper's Lemma 6 proves
    it; its section 3.1 exchanges the two. Outcomes are on the first axis of p alone.
    """
    peeling = scale_level(_compute_peeling_radius(n, log_delta))
    b_squared = 2 * scale_level(_compute_laplace_radius(n, log_delta - math.log(2)))
    peeling, b_squared = prevent_fusion((peeling[None], b_squared[None]))
    sign = 1 if upper else -1

    # The first condition is a quadratic in q. The second can only bring its root closer to p.
    centre = jnp.clip(p + sign * peeling / 3, 0, 1)
    bernstein_root = prevent_fusion(_compute_wilson_root(centre, 2 * peeling, sign))
    root = p + sign * _bound_sub_gaussian_distance(p, b_squared, bernstein_root, sign)
    if upper:
        return jnp.minimum(root, bernstein_root)
    wilson_root = _compute_wilson_root(p, b_squared, sign)
    return jnp.maximum(jnp.where(wilson_root > 0.5, wilson_root, root), bernstein_root)


def _compute_wilson_root(p: Array, level: Array, sign: int) -> Array:
    """Return the root of (p - q)² = level q(1 - q) on the side `sign` of p."""
    half_width = jnp.sqrt(level * (level / 4 + p * (1 - p)))
    return jnp.clip((p + level / 2 + sign * half_width) / (1 + level), 0, 1)


def _bound_sub_gaussian_distance(p: Array, b_squared: Array, limit: Array, sign: int) -> Array:
    """Bound |p - q| from above, for the root of (p - q)² = b² g(q) on the side `sign` of p.

    g is concave, so replacing it with any tangent gives a quadratic whose root is further from p.
    The tangent point is one Newton step on (p - q)² / g(q), as a function of log(1/q - 1), from
    Hoeffding's bound. If the root is closer to p than `limit`, the excess is below 0.1% of
    |p - limit|.
    """
    hoeffding_root = p + sign * jnp.minimum(jnp.sqrt(b_squared) / 2, abs(limit - p))
    q = jnp.clip(hoeffding_root, _START_MARGIN * p, 1 - _START_MARGIN * (1 - p))
    q = jnp.clip(q, _TANGENT_MARGIN, 1 - _TANGENT_MARGIN)
    log_odds = prevent_fusion(jnp.log((1 - q) / q))
    (g, slope), offset = _compute_tangent(q, log_odds), p - q
    log_odds += (b_squared * g - offset**2) * g / (q * (1 - q) * offset * (2 * g + offset * slope))
    max_log_odds = -math.log(_TANGENT_MARGIN)
    log_odds = prevent_fusion(jnp.clip(log_odds, -max_log_odds, max_log_odds))

    q = prevent_fusion(1 / (1 + jnp.exp(log_odds)))
    g, slope = _compute_tangent(q, log_odds)
    # The positive root of x² = 2 half_linear x + constant, without cancellation.
    half_linear, constant = sign * b_squared * slope / 2, b_squared * (g + slope * (p - q))
    larger_root = abs(half_linear) + jnp.sqrt(half_linear**2 + constant)
    return jnp.where(half_linear > 0, larger_root, constant / larger_root)


def _compute_tangent(q: Array, log_odds: Array) -> tuple[Array, Array]:
    """Return g(q) and g'(q), given log(1/q - 1). Near ½, where both are 0/0, use the maximum."""
    inverse = 1 / log_odds
    g, is_central = (0.5 - q) * inverse, abs(log_odds) < 0.04
    slope = (g / (q * (1 - q)) - 1) * inverse
    return jnp.where(is_central, 0.25, g), jnp.where(is_central, 0, slope)


def _compute_peeling_radius(n: Array, log_delta: Array) -> Array:
    """Return ℓ/n, where ℓ = η log(log(ηn) log(η²n) / (d log² η))."""
    grid = jnp.log(n) / math.log(_PEELING_RATIO)
    return _PEELING_RATIO * (jnp.log((grid + 1) * (grid + 2)) - log_delta) / n


def _compute_laplace_radius(n: Array, log_delta: Array) -> Array:
    """Return (1 + 1/n) log(√(n+1)/d) / n."""
    return (1 + 1 / n) * (jnp.log1p(n) / 2 - log_delta) / n

"""Gamma variates, vectorised over a tile of seeds. `jax.random.gamma` loops over them serially."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxmdp.core.arrays import make_indices, take_per_seed
from jaxmdp.core.prng import convert_to_signed_uniform, generate_extra_bits
from jaxmdp.core.xla import materialize, prevent_fusion


class _RejectionState(NamedTuple):
    samples: Float[Array, "K ... B"]  # -1 where no proposal has been accepted yet
    pending_index: Int[Array, "... B"]  # the first such entry on the first axis, or K for none
    stream: Array  # the index of the next unused random stream


def sample_exponential(keys: Array, shape: tuple[int, ...]) -> Float[Array, "... B"]:
    """Sample Gamma(1) variates, independent of those of `sample_gamma` with the same keys."""
    return _sample_exponential(keys, shape, jnp.int32(0))


def sample_gamma(keys: Array, alpha: Float[Array, "K ... B"]) -> Float[Array, "K ... B"]:
    """Sample Gamma(α) variates by Marsaglia and Tsang's rejection method, for α ≥ 1 or α = 0.

    Few first proposals are rejected, so each iteration retries only one entry along the first axis.
    A seed's result does not depend on how many iterations the other seeds need.
    """
    indices = make_indices(len(alpha), alpha.ndim)

    def make_state(samples: Array, stream: Array) -> _RejectionState:
        samples = prevent_fusion(samples)
        return _RejectionState(samples, jnp.where(samples < 0, indices, len(alpha)).min(0), stream)

    def has_pending(loop: _RejectionState) -> Array:
        return loop.pending_index.min() < len(alpha)

    def retry_pending(loop: _RejectionState) -> _RejectionState:
        samples, index, stream = loop
        proposal = _propose_gamma(keys, prevent_fusion(take_per_seed(alpha, index)), stream)
        return make_state(jnp.where(indices == index[None], proposal[None], samples), stream + 2)

    initial = make_state(_propose_gamma(keys, alpha, jnp.int32(1)), jnp.int32(3))
    return lax.while_loop(has_pending, retry_pending, initial).samples


def sample_gamma_ratios(keys: Array, alpha: Float[Array, "K ... B"]) -> Float[Array, "K ... B"]:
    """Sample factors that extend `sample_gamma` to 0 < α < 1, up to a scale along the first axis.

    Gamma(α) = Gamma(α + 1) U^(1/α) for a uniform U, so the factor is U^(1/α) where α < 1, and 1
    where α ≥ 1. It underflows at a small α, so it is divided by its maximum in log space. The
    factors use the random stream of `sample_exponential`.
    """
    log_factors = jnp.where(alpha < 1, -sample_exponential(keys, alpha.shape[:-1]) / alpha, 0)
    log_factors = materialize(jnp.maximum(log_factors, jnp.finfo(alpha.dtype).min))
    return jnp.exp(log_factors - log_factors.max(0)[None])


def _propose_gamma(keys: Array, alpha: Array, stream: Array) -> Array:
    """Return Gamma(α) variates, or -1 for a rejected proposal. It uses two random streams."""
    d, shape = jnp.maximum(alpha, 1) - 1 / 3, alpha.shape[:-1]
    # A standard normal divided by √(9d).
    y = lax.erf_inv(_sample_signed_uniform(keys, shape, stream)) * lax.rsqrt(4.5 * d)
    y, exponential = prevent_fusion((y, _sample_exponential(keys, shape, stream + 1)))
    is_accepted = (y > -1) & (-exponential < 3 * d * _compute_log1p_remainder(y))
    # At α = 1, which has the highest rejection rate, the exponential is itself the result.
    proposal = jnp.where(is_accepted, d * (1 + y) ** 3, -1)
    return prevent_fusion(jnp.where(alpha > 1, proposal, alpha * exponential))


def _compute_log1p_remainder(y: Array) -> Array:
    """Return log(1 + y) - y + y²/2 - y³/3, without cancellation in float32 at a large α."""
    series = -(y**4) * (1 / 4 - y * (1 / 5 - y * (1 / 6 - y / 7)))
    return jnp.where(abs(y) < 0.1, series, jnp.log(1 + y) - y * (1 - y * (1 / 2 - y / 3)))


def _sample_exponential(keys: Array, shape: tuple[int, ...], stream: Array) -> Array:
    return -jnp.log(abs(_sample_signed_uniform(keys, shape, stream)))


def _sample_signed_uniform(keys: Array, shape: tuple[int, ...], stream: Array) -> Array:
    """Sample uniformly from (-1, 1), excluding 0."""
    first, second = jax.random.key_data(keys).T
    words = generate_extra_bits((first, second), stream[None], math.prod(shape))
    return prevent_fusion(convert_to_signed_uniform(words, jnp.float32)).reshape(*shape, -1)

"""The layout of EVI's inner maximisations: [..., K, B], with the outcomes next to the seeds.

A sum over a pair's outcomes then reads contiguous memory, which doubles its speed.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmdp.core.arrays import make_indices, max_axis, sum_axis
from jaxmdp.regret.regions.derivatives import Gradient, Solver, attach_gradient

OUTCOME_AXIS = -2


def to_outcome_layout(table: Array) -> Array:
    """Transpose [K, ..., B] to [..., K, B]."""
    return jnp.moveaxis(table, 0, OUTCOME_AXIS)


def expand_outcomes(per_pair: Array) -> Array:
    """Reshape [..., B] to [..., 1, B]."""
    return jnp.expand_dims(per_pair, OUTCOME_AXIS)


def sum_outcomes(values: Array) -> Array:
    return sum_axis(values, OUTCOME_AXIS)


def find_best_value(values: Array, allowed: Array) -> Array:
    return max_axis(jnp.where(allowed, values, -jnp.inf), OUTCOME_AXIS)


def rank_outcomes(values: Array) -> Array:
    """Return int32 ranks, from 0 for the largest value. Ties are broken by index.

    Comparing all pairs replaces a sort, which would not vectorise.
    """
    indices = make_indices(values.shape[OUTCOME_AXIS], values.ndim + 1)
    own, other = expand_outcomes(values), values[..., None, :, :]
    is_earlier = jnp.moveaxis(indices, 0, -2) < jnp.moveaxis(indices, 0, -3)
    return sum_outcomes(jnp.int32((other > own) | (other == own) & is_earlier))


def solve_batched(
    solve: Solver[Array],
    compute_gradient: Solver[Gradient],
    p: ArrayLike,
    v: ArrayLike,
    radius: ArrayLike,
    support: ArrayLike | None,
) -> Array:
    """Call `solve(p, v, radius, allowed)` on [K, B] inputs, broadcast by appending axes."""
    arrays = [jnp.asarray(x) for x in (p, v, True if support is None else support)]
    arrays.append(jnp.asarray(radius)[None])
    rank, dtype = max(x.ndim for x in arrays), jnp.result_type(*arrays[:2], float)
    arrays = jnp.broadcast_arrays(*(jnp.expand_dims(x, range(x.ndim, rank)) for x in arrays))
    p, v, support, radius = (x.reshape(len(x), -1).astype(dtype) for x in arrays)
    solve = attach_gradient(solve, compute_gradient)
    return solve(p, v, radius[0], support != 0).reshape(arrays[0].shape[1:])

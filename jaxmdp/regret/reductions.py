"""Reductions that XLA computes once, so that the learners' formulas need no compiler hints.

XLA:CPU would otherwise fuse a reduction into each of its consumers, and repeat it there.
"""

from jax import Array

from jaxmdp.core.arrays import max_axis, min_axis, sum_axis
from jaxmdp.core.xla import prevent_fusion


def reduce_sum(values: Array, axis: int = 0) -> Array:
    return prevent_fusion(sum_axis(values, axis))


def reduce_mean(values: Array, axis: int = 0) -> Array:
    return prevent_fusion(values.mean(axis))


def reduce_max(values: Array, axis: int = 0) -> Array:
    return prevent_fusion(max_axis(values, axis))


def reduce_min(values: Array, axis: int = 0) -> Array:
    return prevent_fusion(min_axis(values, axis))

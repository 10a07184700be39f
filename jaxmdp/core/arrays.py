"""Helpers for arrays whose model axes come first and whose seed axis, B, comes last.

With this layout every operation vectorises over seeds. An array that all seeds share has a last
axis of length 1.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxmdp.core.xla import reduce_inline

_MIN_INLINE_SIZE = 4096  # XLA passes no smaller reduction to a library


def make_indices(size: int, rank: int = 2, dtype: DTypeLike = jnp.int32) -> Array:
    """Return 0, ..., size - 1 along the first of `rank` axes. The other axes have length 1."""
    return jnp.arange(size, dtype=dtype).reshape(-1, *(1,) * (rank - 1))


def sum_axis(values: Array, axis: int = 0) -> Array:
    """Sum over `axis` without the promotion to 64 bits that `jax_enable_x64` would cause."""
    if _is_large_float_array(values):
        return reduce_inline(values, lax.add, 0, axis)
    return values.sum(axis, values.dtype)


def max_axis(values: Array, axis: int = 0) -> Array:
    if _is_large_float_array(values):
        return reduce_inline(values, lax.max, -np.inf, axis)
    return values.max(axis)


def min_axis(values: Array, axis: int = 0) -> Array:
    if _is_large_float_array(values):
        return reduce_inline(values, lax.min, np.inf, axis)
    return values.min(axis)


def _is_large_float_array(values: Array) -> bool:
    return (
        isinstance(values, Array)
        and values.size >= _MIN_INLINE_SIZE
        and values.dtype == jnp.float32
    )


def cast_to_32_bits(leaf: Any) -> Any:
    """Cast floats to float32 and signed integers to int32, whatever `jax_enable_x64` is.

    Raises:
        ValueError: An integer on the host overflows int32.
    """
    array = leaf if isinstance(leaf, Array) else np.asarray(leaf)
    is_integer = isinstance(array, np.ndarray) and array.dtype.kind == "i"
    if is_integer and (array != array.astype(np.int32)).any():
        raise ValueError(f"the setting {leaf!r:.60} is too large for the engine's 32-bit integers")
    return array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))


def take_per_seed(table: Array, index: Array) -> Array:
    """Return `table[index[b], ..., b]` for each seed b, by a masked sum instead of a gather."""
    is_selected = make_indices(len(table), table.ndim) == lax.broadcast_to_rank(index, table.ndim)
    if table.dtype == bool:
        return (table & is_selected).any(0)
    return sum_axis(jnp.where(is_selected, table, 0))


def select_policy_rows(policy: Array, table: Array) -> Array:
    """Index `table`, [..., S, A, B], by each seed's action in each state, giving [..., S, B]."""
    return take_per_seed(jnp.moveaxis(table, -2, 0), policy)


def select_seeds[Tree](is_selected: ArrayLike, new: Tree, old: Tree) -> Tree:
    """Take each leaf from `new` where the mask `is_selected`, [B], is true, else from `old`."""

    def select_leaf(new: Array, old: Array) -> Array:
        return jnp.where(jnp.broadcast_to(is_selected, old.shape), new, old).astype(old.dtype)

    return jax.tree.map(select_leaf, new, old)


def pack_rows[Tree](tree: Tree, lane_rank: int) -> tuple[Array, Callable[[Array], Tree]]:
    """Concatenate integer arrays that share their last `lane_rank` axes, as rows of one array.

    An operation on the packed array is one GPU kernel for the whole tree. The returned function
    splits rows back into a tree, and accepts any trailing axes.
    """
    leaves, structure = jax.tree.flatten(tree)
    rows = [jnp.int32(leaf).reshape(-1, *leaf.shape[-lane_rank:]) for leaf in leaves]
    offsets = np.cumsum([len(part) for part in rows])[:-1]
    layouts = [(leaf.shape[:-lane_rank], leaf.dtype) for leaf in leaves]

    def unpack_rows(packed: Array) -> Tree:
        parts = zip(jnp.split(packed, offsets), layouts, strict=True)
        return structure.unflatten(
            part.reshape(*shape, *part.shape[1:]).astype(dtype) for part, (shape, dtype) in parts
        )

    return jnp.concatenate(rows), unpack_rows

"""How many samples each arc needs: the boxes of LSTS, and the weights of the characteristic time.

All rewards in a box of half-widths ℓ around the means have the same optimal policy. Boxes are
represented by ℓ⁻², which is 0 for an arc that occurs in no gap. Result files store the names of
the three box functions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxmdp.core.arrays import select_policy_rows, select_seeds
from jaxmdp.core.xla import materialize, prevent_fusion
from jaxmdp.identification.cone import (
    Cone,
    SplitArcs,
    View,
    invert_gaps,
    merge_arcs,
    reduce_by_arc,
    split_arcs,
    sum_by_rival,
)
from jaxmdp.identification.graph import reduce_arcs

_CUBE_ROOT_OFFSET = 0x54A2FA8C  # about 4/3 of the bit pattern of 1.0


def constant_box(view: View) -> Float[Array, "n A B"]:
    """ℓ = L / 2n (Boone and Gaujal 2023, Example 1)."""
    return (2 * len(view.gaps) * view.inverse_local_gaps) ** 2


def improved_box(view: View) -> Float[Array, "n A B"]:
    """ℓ⁻² = U² u, where u = L^(-2/3) and U = Σ_x [u(x, π(x)) + max_rivals u(x, a)] (eq. 12)."""
    inverse_local_gaps = view.inverse_local_gaps
    u = prevent_fusion(inverse_local_gaps * _invert_cube_root(inverse_local_gaps))
    by_state = select_policy_rows(view.cone.policy, u) + jnp.where(view.cone.rival, u, 0).max(1)
    return prevent_fusion(prevent_fusion(by_state).sum(0))[None, None] ** 2 * u


class _DescentState[OptimizerState](NamedTuple):
    logits: Float[Array, "off_policy B"]  # of the dual variables, one per rival
    optimizer_state: OptimizerState
    best_logits: Float[Array, "off_policy B"]
    min_cost: Float[Array, " B"]


def widest_box(view: View, iterations: int) -> Float[Array, "n A B"]:
    """Minimise Σ σ²ℓ⁻² subject to Σ_j |a_zj| ℓ_j ≤ Δ_z, by gradient descent on the dual's logits.

    Every iterate is a valid box, and the best one is returned.
    """
    import optax  # slow to import, and only needed here

    cone, (gap_ratios, max_inverse_gap) = view.cone, _rescale_inverse_gaps(view)
    weights, optimizer = abs(cone.coefficients), optax.sgd(3.0)  # 3 undoes the cube root below
    is_relevant, variance = _find_relevant_arcs(cone), _split_variance(view)

    def evaluate_dual(logits: Array) -> tuple[SplitArcs, Array, Array]:
        """Return ℓ⁻² up to a factor, the log of each rival's relative load, and that factor."""
        dual = jnp.exp(logits - prevent_fusion(logits.max(0))[None])
        price = reduce_by_arc(jnp.sum, weights, dual * gap_ratios)
        price = jax.tree.map(lambda x, v: _clip_to_positive(x / v), price, variance)
        width = prevent_fusion(jax.tree.map(_invert_cube_root, price))
        # The left side of each constraint over its right side, up to a common factor.
        load = gap_ratios * sum_by_rival(weights, width)
        max_load = prevent_fusion(load.max(0))
        box = jax.tree.map(lambda x, w, mask: jnp.where(mask, x * w, 0), price, width, is_relevant)
        gradient = -jnp.log(_clip_to_positive(load / _clip_to_positive(max_load)[None]))
        return box, gradient, (max_load * max_inverse_gap) ** 2

    def run_iteration(_: int, state: _DescentState) -> _DescentState:
        box, gradient, factor = evaluate_dual(state.logits)
        cost = materialize(factor * _sum_arcs(jax.tree.map(jnp.multiply, box, variance)))
        updates, optimizer_state = optimizer.update(gradient, state.optimizer_state)
        logits = jnp.asarray(optax.apply_updates(state.logits, updates))
        best_logits = select_seeds(cost < state.min_cost, state.logits, state.best_logits)
        min_cost = jnp.where(cost < state.min_cost, cost, state.min_cost)
        return _DescentState(logits, optimizer_state, best_logits, min_cost)

    logits, min_cost = 2 * jnp.log(_clip_to_positive(gap_ratios)), jnp.inf + max_inverse_gap
    initial_state = _DescentState(logits, optimizer.init(logits), logits, min_cost)
    box, _, factor = evaluate_dual(
        lax.fori_loop(0, iterations, run_iteration, initial_state).best_logits
    )
    closed_form_box = _select_cheaper_box(view, constant_box(view), improved_box(view))
    return _select_cheaper_box(view, factor[None, None] * merge_arcs(cone, box), closed_form_box)


class CharacteristicTime[Time, Weights](NamedTuple):
    """Bounds on the characteristic time T*, certified by weak duality.

    Attributes:
        lower: A lower bound on T*.
        upper: An upper bound on T*.
        weights: The sampling proportions that attain `upper`.
    """

    lower: Time
    upper: Time
    weights: Weights


def optimize_weights(view: View, iterations: int) -> CharacteristicTime[Array, Array]:
    """T* = min_w max_z Σ_j 2σ_j² a_zj² / (Δ_z² w_j), by multiplicative updates of the dual.

    The bounds are for max σ = 1. A rival whose gap is infinite is ignored.
    """
    cone, (gap_ratios, max_inverse_gap) = view.cone, _rescale_inverse_gaps(view)
    squares, variance = cone.coefficients**2, _split_variance(view)

    def evaluate_dual(dual: Array) -> tuple[SplitArcs, Array]:
        """Return the weights, not normalised, and each rival's objective under them."""
        price = reduce_by_arc(jnp.sum, squares, dual * gap_ratios**2)
        root = jax.tree.map(lambda x, v: jnp.sqrt(_clip_to_positive(x * v)), price, variance)
        cost = gap_ratios**2 * sum_by_rival(squares, jax.tree.map(jnp.divide, variance, root))
        return root, prevent_fusion(cost)

    def normalize_dual(dual: Array) -> Array:
        return dual * prevent_fusion(1 / _clip_to_positive(dual.sum(0)))[None]

    def run_iteration(_: int, dual: Array) -> Array:
        dual = normalize_dual(dual)
        cost = evaluate_dual(dual)[1]
        return dual * (cost * prevent_fusion(1 / _clip_to_positive(cost.max(0)))[None]) ** 2

    dual = lax.fori_loop(0, iterations - 1, run_iteration, gap_ratios**2)
    root, cost = evaluate_dual(normalize_dual(dual))
    root = prevent_fusion(jax.tree.map(jnp.multiply, root, _find_relevant_arcs(cone)))
    total = _sum_arcs(root)
    return CharacteristicTime(
        lower=2 * max_inverse_gap**2 * total**2,
        upper=2 * max_inverse_gap**2 * (total * cost.max(0)),
        weights=merge_arcs(cone, root) * (1 / _clip_to_positive(total))[None, None],
    )


def normalize_weights(weights: Float[Array, "n A B"]) -> Float[Array, "n A B"]:
    """Scale each seed's weights to sum to 1. All-zero weights stay 0."""
    return weights * (1 / _clip_to_positive(reduce_arcs(jnp.sum, weights)))[None, None]


def _rescale_inverse_gaps(view: View) -> tuple[Array, Array]:
    """Return Δ_min / Δ, whose powers stay within the range of float32, and 1 / Δ_min."""
    inverse_gaps = invert_gaps(view)
    maximum = prevent_fusion(inverse_gaps.max(0))
    return prevent_fusion(inverse_gaps / _clip_to_positive(maximum)[None]), maximum


def _find_relevant_arcs(cone: Cone) -> SplitArcs:
    """Return the mask of the arcs that occur in a gap."""
    return SplitArcs((cone.coefficients != 0).any(1), split_arcs(cone, cone.rival).off_policy)


def _split_variance(view: View) -> SplitArcs:
    """Return σ_j² / max σ². For a scalar σ it is the constant 1, which XLA eliminates."""
    if view.relative_variance is None:
        return SplitArcs(*jnp.ones(2, view.gaps.dtype))
    return split_arcs(view.cone, view.relative_variance)


def _sum_arcs(values: SplitArcs) -> Float[Array, " B"]:
    return prevent_fusion(values.on_policy.sum(0) + values.off_policy.sum(0))


def _select_cheaper_box(view: View, box: Array, other_box: Array) -> Array:
    cost, other_cost = (reduce_arcs(jnp.sum, view.scale_by_variance(x)) for x in (box, other_box))
    return select_seeds(cost < other_cost, box, other_box)


def _clip_to_positive(values: Array) -> Array:
    return jnp.maximum(values, jnp.finfo(values.dtype).tiny)


def _invert_cube_root(values: Array) -> Array:
    """Return x^(-1/3) for x > 0, and a finite value for 0.

    In float32, dividing the bit pattern by -3 gives it within 4%, and each Newton step doubles the
    number of correct digits. On a CPU, that is several times as fast as exp and log.
    """
    if values.dtype != jnp.float32:
        return jnp.exp(jnp.log(_clip_to_positive(values)) / -3)
    bits = jnp.float32(lax.bitcast_convert_type(values, jnp.int32))
    root = lax.bitcast_convert_type(jnp.int32(_CUBE_ROOT_OFFSET - bits * (1 / 3)), jnp.float32)
    for _ in range(3):
        root += root * (1 / 3) * (1 - (values * root) * (root * root))
    return root

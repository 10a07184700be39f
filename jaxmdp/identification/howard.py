"""HPI-BO: Howard's policy iteration, with the bias averaging to 0 on each cycle."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxmdp.core.arrays import select_policy_rows, select_seeds
from jaxmdp.core.xla import prevent_fusion
from jaxmdp.identification.cone import View
from jaxmdp.identification.graph import Graph, Paths


class IterationState(NamedTuple):
    """The state of policy iteration. It can be resumed from `policy` and `steps_left`."""

    policy: Int[Array, "n B"]
    steps_left: Int[Array, " B"]  # 0 once the policy has converged
    paths: Paths  # of the policy that the latest step evaluated: `policy`, if it has converged


def optimize_policy(
    graph: Graph,
    reward: Float[Array, "n A B"],
    policy: Int[Array, "n B"],
    seed_mask: Bool[Array, " B"],
) -> Int[Array, "n B"]:
    """Iterate the policies in `seed_mask` to convergence (Boone and Gaujal 2023, Algorithm 2).

    The result is gain-optimal. It is bias-optimal if one cycle is best and all states reach it.
    """
    steps_left = jnp.int32(seed_mask) * get_step_limit(graph)
    return iterate_policy(graph, reward, policy, steps_left).policy


def improve_policy(view: View, tolerance: Float[Array, " B"]) -> Int[Array, "n B"]:
    """Take one step of policy iteration, from gaps that are already known.

    A policy with several cycles has no gaps, and is returned unchanged.
    """
    can_improve = view.cone.one_cycle[None] & (view.gaps.min(1) < -tolerance[None])
    return jnp.where(can_improve, jnp.int32(view.gaps.argmin(1)), view.cone.policy)


def get_step_limit(graph: Graph) -> int:
    """Only rounding errors could reach this limit, and the cone's test then rejects the result."""
    return 100 + 10 * graph.valid[..., 0].size


def iterate_policy(
    graph: Graph,
    reward: Float[Array, "n A B"],
    policy: Int[Array, "n B"],
    steps_left: Int[Array, " B"],
    step_count: int | None = None,
) -> IterationState:
    """Run `step_count` masked steps of policy iteration or, if it is None, run to convergence.

    If no step runs, the result's `paths` are unspecified.
    """
    tolerance, gather = graph.compute_tie_tolerance(reward)[None], graph.gather_successor_values

    def improve_actions(policy: Array, action_values: Array) -> Array:
        can_improve = action_values.max(1) > select_policy_rows(policy, action_values) + tolerance
        return jnp.where(can_improve, jnp.int32(action_values.argmax(1)), policy)

    def run_step(state: IterationState) -> IterationState:
        policy, steps_left, _ = state
        paths, policy_reward = Paths.from_policy(graph, policy), select_policy_rows(policy, reward)
        gain, bias = prevent_fusion(
            (paths.compute_gain(policy_reward), paths.compute_bias(policy_reward))
        )
        next_gain = jnp.where(graph.valid, gather(gain), -jnp.inf)
        keeps_gain = next_gain >= (next_gain.max(1) - tolerance)[:, None]
        by_gain = improve_actions(policy, next_gain)
        by_bias = improve_actions(policy, jnp.where(keeps_gain, reward + gather(bias), -jnp.inf))
        improved = select_seeds((by_gain != policy).any(0), by_gain, by_bias)
        # The last permitted step only evaluates, so that `paths` match the final policy.
        has_changed = (steps_left > 1) & (improved != policy).any(0)
        steps_left = jnp.where(has_changed, steps_left - 1, 0)
        return IterationState(select_seeds(has_changed, improved, policy), steps_left, paths)

    placeholder = Paths(jnp.zeros((len(policy), *policy.shape), jnp.int32), jnp.zeros_like(policy))
    initial_state = IterationState(policy, steps_left, placeholder)
    if step_count is None:
        return lax.while_loop(lambda state: state.steps_left.any(), run_step, initial_state)
    return lax.fori_loop(0, step_count, lambda _, state: run_step(state), initial_state)

"""Policy evaluation by elimination, which turns a planner's sweeps into policy iteration.

A sweep's stopping test is valid for any values, so evaluation changes how many sweeps a plan takes
and not the tolerance that it meets.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxmdp.core.arrays import make_indices, select_policy_rows, select_seeds, sum_axis
from jaxmdp.core.xla import materialize, prevent_fusion
from jaxmdp.regret.learners.episodic import EpisodicState
from jaxmdp.regret.observations import Observations
from jaxmdp.regret.reductions import reduce_max, reduce_mean
from jaxmdp.regret.value_iteration import Plan

_MAX_STATES = 24  # an evaluation costs S³/2 operations in S kernels
_MAX_EVALUATIONS = 32  # per plan; value iteration then continues alone, and always converges
_DISCOUNT = 1 - 2**-13  # γ, which keeps every pivot far above float32's rounding error

# Maps a plan to the rewards, [S, B], and the kernel, [next state, S, B], of its policy.
type PolicyModel = Callable[[Plan], tuple[Array, Array]]


def can_evaluate(observations: Observations) -> bool:
    """Return whether the model is small, and has no prior, which could make a policy multichain."""
    return observations.support is None and observations.states <= _MAX_STATES


def evaluate_policy(get_model: PolicyModel, plan: Plan) -> Plan:
    """Move the values u of `plan` to the bias of its policy, by adding (I - γP)⁻¹ (r + Pu - u).

    The error shrinks by a factor of about 1 - γ times the policy's mixing time.
    """
    reward, kernel = prevent_fusion(get_model(plan))
    residual = prevent_fusion(reward + sum_axis(kernel * plan.bias[:, None]) - plan.bias)
    # A constant in the residual would be amplified by 1 / (1 - γ), and round the differences away.
    residual -= reduce_mean(residual)[None]
    identity = jnp.eye(len(kernel), dtype=kernel.dtype)[..., None]
    step = _solve_linear_system(identity - _DISCOUNT * kernel, residual)
    bias = materialize(plan.bias + (step - step[:1]))
    may_evaluate = plan.done | (plan.sweeps < _MAX_EVALUATIONS)
    return plan._replace(bias=select_seeds(may_evaluate, bias - reduce_max(bias)[None], plan.bias))


def evaluate_policies(get_model: PolicyModel, learner_state: EpisodicState) -> EpisodicState:
    """Apply `evaluate_policy` to each plan of `learner_state`."""
    return EpisodicState._make(plan and evaluate_policy(get_model, plan) for plan in learner_state)


def select_policy_kernel(
    policy: Array, table: Float[Array, "K S A B"], observations: Observations
) -> Float[Array, "S S B"]:
    """Return the rows of `table` that `policy` selects, indexed by next state instead of slot."""
    rows = select_policy_rows(policy, table)
    if not observations.sparse:
        return rows
    rows, successor = prevent_fusion((rows, select_policy_rows(policy, observations.successor)))
    is_successor = successor[:, None] == make_indices(observations.states, 3)[None]
    return sum_axis(jnp.where(is_successor, rows[:, None], 0))


def _solve_linear_system(
    columns: Float[Array, "S S B"], target: Float[Array, "S B"]
) -> Float[Array, "S B"]:
    """Solve by Gauss-Jordan elimination. A diagonally dominant matrix needs no pivoting."""
    columns = materialize(jnp.concatenate([columns, target[None]]))
    for row in range(len(target)):
        pivot_column, columns = columns[0], columns[1:]
        is_pivot = make_indices(len(target)) == row
        factor = (pivot_column - is_pivot) / pivot_column[row, None]
        columns = materialize(columns - factor[None] * columns[:, row, None])
    return columns[0]

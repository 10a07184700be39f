"""IMED-RL (Pesquerel and Maillard 2022): indexed minimum empirical divergence."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from jaxmdp.core.arrays import make_indices, select_policy_rows, sum_axis, take_per_seed
from jaxmdp.core.xla import materialize, prevent_fusion
from jaxmdp.regret.learner import UNLIMITED, VARIANTS, Episode, Learner, validate_learner
from jaxmdp.regret.learners.episodic import get_plan_diagnostics
from jaxmdp.regret.learners.policy_evaluation import (
    can_evaluate,
    evaluate_policy,
    select_policy_kernel,
)
from jaxmdp.regret.observations import Observations
from jaxmdp.regret.reductions import reduce_max, reduce_min, reduce_sum
from jaxmdp.regret.regions import Bound
from jaxmdp.regret.regions.outcomes import OUTCOME_AXIS, expand_outcomes, to_outcome_layout
from jaxmdp.regret.value_iteration import MAX_SWEEPS, Plan, run_sweep
from jaxmdp.validation import check_choice, check_range, check_scalar, is_traced, parse_integer

_BISECTION_STEPS = 20


class _EmpiricalModel(NamedTuple):
    """The observations and one pseudo-sample per pair, with reward ½ and a uniform next state."""

    skeleton: Bool[Array, "S A B"]  # the pairs with N ≥ log²(max_a N)
    reward: Float[Array, "S A B"]
    kernel: Float[Array, "S A K B"]  # without the pseudo-sample
    pseudo_probability: Float[Array, "S A B"]  # what the pseudo-sample adds for every next state


@dataclass(frozen=True)
class MinimumDivergence(Learner):
    """The learner that `IMEDRL` creates, whose arguments are its fields."""

    prior: str = field(default="none", metadata={"static": True})
    tolerance: ArrayLike = 1e-3
    max_sweeps: ArrayLike = MAX_SWEEPS
    variant: str = field(default="authors", metadata={"static": True, "former_default": "analysis"})

    @property
    def name(self) -> str:
        return "IMED-RL"

    def check(self) -> None:
        if self.prior != "none":
            raise ValueError(
                f'IMED-RL takes only prior="none", not {self.prior!r}: its bias is defined only if'
                " the empirical model allows every transition"
            )
        check_choice("variant", self.variant, VARIANTS)
        check_range("tolerance", self.tolerance, 0, np.inf, strict=True)
        if not is_traced(self.max_sweeps):
            parse_integer("max_sweeps", self.max_sweeps, 1, UNLIMITED)

    def init(self, observations: Observations) -> Plan:
        return Plan.init(observations)

    def prepare(self, observations: Observations, keys: Array) -> _EmpiricalModel:
        min_visits = prevent_fusion(jnp.log(observations.n.max(1)) ** 2)
        skeleton = observations.valid & (observations.visits >= min_visits[:, None])
        weight = prevent_fusion(1 / (observations.visits + 1).astype(observations.rewards.dtype))
        kernel = to_outcome_layout(observations.moves) * expand_outcomes(weight)
        reward = (observations.rewards + 0.5) * weight
        return _EmpiricalModel(skeleton, reward, kernel, weight / observations.states)

    def plan(
        self, learner_state: Plan, observations: Observations, model: _EmpiricalModel
    ) -> tuple[Plan, Array]:
        def backup(plan: Plan) -> tuple[Bound, Bound]:
            next_values = to_outcome_layout(observations.following(plan.bias))
            future = reduce_sum(model.kernel * next_values, OUTCOME_AXIS)
            future += model.pseudo_probability * reduce_sum(plan.bias)[None, None]
            return Bound(model.reward), Bound(future)

        def get_policy_model(plan: Plan) -> tuple[Array, Array]:
            slot_kernel = jnp.moveaxis(model.kernel, OUTCOME_AXIS, 0)
            kernel = select_policy_kernel(plan.policy, slot_kernel, observations)
            pseudo_probability = select_policy_rows(plan.policy, model.pseudo_probability)
            kernel += prevent_fusion(pseudo_probability)[None]
            return select_policy_rows(plan.policy, model.reward), kernel

        if can_evaluate(observations):
            learner_state = evaluate_policy(get_policy_model, learner_state)
        tolerance = jnp.minimum(
            check_scalar("tolerance", self.tolerance), lax.rsqrt(jnp.float32(observations.t))
        )
        restricted = observations._replace(valid=model.skeleton)
        plan = run_sweep(learner_state, backup, restricted, tolerance, self.max_sweeps).plan
        return plan, plan.done

    def episode(self, learner_state: Plan, observations: Observations) -> Episode:
        """Take the minimum-index action in the current state, and the greedy action elsewhere.

        The running episode is kept while its action has the minimum index.
        """
        plan, state = learner_state, observations.state
        valid = take_per_seed(observations.valid, state)
        visits = take_per_seed(observations.visits, state)
        n = visits.astype(plan.bias.dtype)
        # The index of an unvisited action is -inf.
        index = n * self.compute_divergences(plan.bias, observations) + jnp.log(n)
        index = materialize(jnp.where(valid, index, jnp.inf))
        # `argmin` does not vectorise.
        is_minimal, action_count = index == reduce_min(index)[None], len(index)
        action = reduce_min(jnp.where(is_minimal, make_indices(action_count), action_count - 1))
        policy = jnp.where(
            make_indices(observations.states) == state[None], action[None], plan.policy
        )
        keep = take_per_seed(observations.policy, state) == action
        return Episode(policy, capped=plan.capped, keep=keep, imprecise=plan.imprecise)

    def get_diagnostics(self, learner_state: Plan) -> dict[str, Array]:
        """Return the gain, bias span and greedy policy of the empirical model on the skeleton."""
        return get_plan_diagnostics(learner_state)

    def compute_divergences(
        self, bias: Float[Array, "S B"], observations: Observations
    ) -> Float[Array, "A B"]:
        """Return K for each action of the current state."""
        p, returns = _compute_return_distribution(bias, observations)
        valid = take_per_seed(observations.valid, observations.state)
        means = jnp.where(valid, _compute_expectation(p, returns), -jnp.inf)
        best_mean = reduce_max(means)[None]
        divergences = compute_min_divergence(p, returns, best_mean, 1 + bias.max(0)[None])
        if self.variant == "authors":
            divergences += jnp.log1p(jnp.ptp(bias, 0))[None]
        return jnp.where(means < best_mean, divergences, 0)


def _compute_return_distribution(bias: Array, observations: Observations) -> tuple[Array, Array]:
    """Return the empirical probabilities and values of reward + h(next state), [2K + S, A, B]."""

    def take_current_state(table: Array) -> Array:
        table = jnp.broadcast_to(table, observations.moves.shape)
        return take_per_seed(jnp.moveaxis(table, 1, 0), observations.state)

    counts = take_current_state(observations.moves).astype(bias.dtype)
    payouts = 0.0 if observations.payouts is None else take_current_state(observations.payouts)
    returns = take_current_state(observations.following(bias)) + payouts
    counts, returns = prevent_fusion((counts, returns))
    n = sum_axis(counts)
    successes = take_per_seed(observations.rewards, observations.state) - sum_axis(counts * payouts)
    success_rate = prevent_fusion(jnp.clip(successes / jnp.maximum(n, 1), 0, 1))[None]
    pseudo_returns = jnp.broadcast_to(0.5 + bias[:, None], (observations.states, *n.shape))
    weights = [
        counts * (1 - success_rate),
        counts * success_rate,
        jnp.full_like(pseudo_returns, 1 / observations.states),
    ]
    probabilities = jnp.concatenate(weights) / (n + 1)[None]
    return prevent_fusion((probabilities, jnp.concatenate([returns, returns + 1, pseudo_returns])))


def compute_min_divergence(p: Array, outcomes: Array, mean: Array, top: Array) -> Array:
    """Return min KL(p ‖ q) over the distributions q on (-∞, top] whose mean is at least `mean`.

    By duality it is the maximum of E log(1 - x (X - mean)/(top - mean)) over 0 ≤ x < 1, which is
    concave in x. Outcomes are on the first axis.
    """
    scale = jnp.maximum(top - mean, jnp.finfo(p.dtype).eps)
    excess = prevent_fusion(jnp.minimum((outcomes - mean[None]) / scale[None], 1))

    def bisect(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x, step = carry
        is_increasing = _compute_expectation(p, excess / (1 - (x + step)[None] * excess)) < 0
        return jnp.where(is_increasing, x + step, x), step / 2

    x, _ = lax.fori_loop(
        0, _BISECTION_STEPS, bisect, (jnp.zeros_like(p[0]), jnp.asarray(0.5, p.dtype))
    )
    return _compute_expectation(p, jnp.log1p(-x[None] * excess))


def _compute_expectation(p: Array, outcomes: Array) -> Array:
    """Sum over the first axis. XLA:CPU does not vectorise a long sum fused with its terms."""
    return reduce_sum(prevent_fusion(p * outcomes))


def IMEDRL(
    prior: str = "none",
    *,
    tolerance: ArrayLike = 1e-3,
    max_sweeps: ArrayLike = MAX_SWEEPS,
    variant: str = "authors",
) -> MinimumDivergence:
    """Create IMED-RL (Pesquerel and Maillard 2022), which has no episode rule.

    Each step takes the action with the minimum index N K + log N. K is the minimum KL divergence
    from the action's empirical distribution of reward + h(next state) to one that makes it optimal.

    Each pair starts with one pseudo-sample, with reward ½ and a uniform next state. So the
    empirical model is ergodic, and has a bias h even on the skeleton, N ≥ log²(max_a N).

    Args:
        prior: Must be "none".
        tolerance: Value iteration stops when span(Lh - h) < min(tolerance, 1/√t).
        max_sweeps: The maximum number of sweeps per plan, after which the current h is used.
        variant: "authors" adds log(1 + span h) to K for the actions that are not greedy, as the
            authors' code does, and so explores less. "analysis" has the K of their proof.

    Returns:
        The learner.

    Raises:
        ValueError: If a setting is invalid.

    >>> IMEDRL().name
    'IMED-RL'
    """
    return validate_learner(MinimumDivergence(prior, tolerance, max_sweeps, variant))

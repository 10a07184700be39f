"""Posterior sampling: each episode follows the optimal policy of one sampled model."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxmdp.core.arrays import select_policy_rows, select_seeds, sum_axis
from jaxmdp.core.distributions import sample_exponential, sample_gamma, sample_gamma_ratios
from jaxmdp.core.xla import prevent_fusion
from jaxmdp.models import MDP
from jaxmdp.regret.episode_rules import Doubling, EpisodeRule
from jaxmdp.regret.learner import Episode, validate_learner
from jaxmdp.regret.learners.episodic import Episodic, EpisodicState
from jaxmdp.regret.learners.policy_evaluation import (
    can_evaluate,
    evaluate_policies,
    select_policy_kernel,
)
from jaxmdp.regret.observations import Observations
from jaxmdp.regret.reductions import reduce_sum
from jaxmdp.regret.regions import Bound
from jaxmdp.regret.regions.dense import check_dense_fits, get_dense_footprint
from jaxmdp.regret.value_iteration import MAX_SWEEPS, Plan
from jaxmdp.validation import check_range, check_scalar

_DOUBLING = Doubling()
_CONCENTRATION_RANGE = 1e-12, 1e12
# Below it, many samples are almost multichain, and a policy's bias is too large for float32.
_MIN_EVALUATED_CONCENTRATION = 0.1


class SampledModel(NamedTuple):
    """A posterior sample. Its kernel is `slot_kernel` plus, in sparse storage, `state_kernel`."""

    reward: Float[Array, "S A B"]
    slot_kernel: Float[Array, "K S A #B"]
    state_kernel: Float[Array, "S S A B"] | None = None


@dataclass(frozen=True)
class PosteriorSampling(Episodic):
    """The learner that `PSRL` creates, whose arguments are its fields."""

    episodes: EpisodeRule = _DOUBLING
    prior: str = field(default="none", metadata={"static": True})
    tolerance: ArrayLike = 1.0
    max_sweeps: ArrayLike = MAX_SWEEPS
    # None is 1, with a faster sampler.
    concentration: ArrayLike | None = field(default=None, metadata={"is_float": True})

    def check(self) -> None:
        super().check()
        if self.concentration is not None:
            check_range("concentration", self.concentration, *_CONCENTRATION_RANGE)
            if self.prior == "kernel":
                raise ValueError('concentration has no effect with prior="kernel"')

    def footprint(self, mdp: MDP) -> int:
        size = get_dense_footprint(mdp, self.prior)
        # Per state without a slot, a gamma variate takes 3 times the memory of an exponential one.
        return 3 * size if self.concentration is not None and size > mdp.size else size

    @property
    def name(self) -> str:
        return f"PSRL-{self.episodes.name}"

    def prepare(self, observations: Observations, keys: Array) -> SampledModel:
        successes = observations.rewards
        failures = jnp.maximum(observations.visits.astype(successes.dtype) - successes, 0)
        beta_parameters = 1 + jnp.stack([successes, failures])
        if observations.kernel is not None:
            gammas = sample_gamma(keys, beta_parameters)
            return SampledModel(gammas[0] / sum_axis(gammas), observations.kernel)

        support = observations.support
        has_unslotted_states = support is None and observations.sparse
        if has_unslotted_states:
            check_dense_fits(self.name, observations)
        if self.concentration is not None:
            return _sample_model(observations, keys, beta_parameters, self.concentration)

        # Gamma(1 + n) = Gamma(1) + Gamma(n), so states without a slot need no rejection loop.
        pseudo_counts = not has_unslotted_states if support is None else support
        dirichlet_parameters = observations.moves.astype(beta_parameters.dtype) + pseudo_counts
        gammas = sample_gamma(keys, jnp.concatenate([beta_parameters, dirichlet_parameters]))
        reward, slot_kernel = gammas[0] / sum_axis(gammas[:2]), gammas[2:]
        if not has_unslotted_states:
            return SampledModel(
                reward, slot_kernel / jnp.maximum(sum_axis(slot_kernel), 1e-30)[None]
            )
        state_kernel = prevent_fusion(
            sample_exponential(keys, (observations.states, *reward.shape[:2]))
        )
        mass = prevent_fusion(sum_axis(slot_kernel) + sum_axis(state_kernel))[None]
        return SampledModel(reward, slot_kernel / mass, state_kernel / mass)

    def plan(
        self, learner_state: EpisodicState, observations: Observations, prepared: SampledModel
    ) -> tuple[EpisodicState, Array]:
        def get_policy_model(plan: Plan) -> tuple[Array, Array]:
            kernel = select_policy_kernel(plan.policy, prepared.slot_kernel, observations)
            if prepared.state_kernel is not None:
                kernel += select_policy_rows(plan.policy, prepared.state_kernel)
            return select_policy_rows(plan.policy, prepared.reward), kernel

        if can_evaluate(observations):
            alpha = 1 if self.concentration is None else self.concentration
            is_connected = check_scalar("concentration", alpha) >= _MIN_EVALUATED_CONCENTRATION
            evaluated = evaluate_policies(get_policy_model, learner_state)
            learner_state = select_seeds(is_connected, evaluated, learner_state)
        return super().plan(learner_state, observations, prepared)

    def backup(
        self, observations: Observations, prepared: SampledModel, plan: Plan
    ) -> tuple[Bound, Bound]:
        future = sum_axis(prepared.slot_kernel * observations.following(plan.bias))
        if prepared.state_kernel is not None:
            future += sum_axis(prepared.state_kernel * plan.bias[:, None, None])
        return Bound(prepared.reward), Bound(prevent_fusion(future))


def _sample_model(
    observations: Observations, keys: Array, beta_parameters: Array, concentration: ArrayLike
) -> SampledModel:
    """Sample rewards from Beta(beta_parameters), and kernels from Dirichlet(α + counts)."""
    counts, support = observations.moves.astype(beta_parameters.dtype), observations.support
    alpha = jnp.asarray(check_scalar("concentration", concentration), counts.dtype)
    alpha = jnp.clip(alpha, *_CONCENTRATION_RANGE)  # a traced ∞ would reject every proposal
    if support is None and observations.sparse:
        # Gamma(α + n) = Gamma(n) + Gamma(α): one variate per slot, then one per state.
        pseudo_counts = jnp.full((observations.states, *counts.shape[1:]), alpha)
        parameters = jnp.concatenate([counts, pseudo_counts])
    else:
        parameters = counts + (alpha if support is None else alpha * support)
    boosted = parameters + ((parameters > 0) & (parameters < 1))
    gammas = sample_gamma(keys, jnp.concatenate([beta_parameters, boosted]))
    weights = prevent_fusion(gammas[2:] * sample_gamma_ratios(keys, parameters))
    kernel = weights / jnp.maximum(reduce_sum(weights), 1e-30)[None]
    slot_kernel, state_kernel = jnp.split(kernel, [len(counts)])
    reward = gammas[0] / sum_axis(gammas[:2])
    return SampledModel(reward, slot_kernel, state_kernel if len(state_kernel) else None)


@dataclass(frozen=True)
class DynamicEpisodes(PosteriorSampling):
    """The learner that `TSDE` creates: an episode is at most one step longer than the last."""

    @property
    def name(self) -> str:
        return f"TSDE-{self.episodes.name}".removesuffix("-DT")

    def make_episode(self, policy: Array, observations: Observations) -> Episode:
        episode = super().make_episode(policy, observations)
        previous_length = observations.t - observations.began
        return episode._replace(steps=jnp.minimum(episode.steps, previous_length + 1))


def PSRL(
    episodes: EpisodeRule = _DOUBLING,
    prior: str = "none",
    *,
    tolerance: ArrayLike = 1.0,
    max_sweeps: ArrayLike = MAX_SWEEPS,
    concentration: ArrayLike | None = None,
) -> PosteriorSampling:
    """Create a posterior sampling learner.

    Each episode samples mean rewards from Beta(1 + Σr, 1 + N - Σr) and kernels from
    Dirichlet(α + counts), and follows the optimal policy of that model.

    Args:
        episodes: The episode rule.
        prior: "none" samples kernels over all states, "support" over the true successors only,
            and "kernel" samples only rewards.
        tolerance: Value iteration stops when span(Lu - u) < tolerance / √t.
        max_sweeps: The maximum number of sweeps per plan, after which the greedy policy is used.
        concentration: The parameter α of the Dirichlet prior, per possible successor, from 1e-12 to
            1e12. By default, 1. It does not apply to rewards, nor with `prior="kernel"`.

    Returns:
        An `Episodic` learner.

    Raises:
        ValueError: If a setting is invalid.
        TypeError: If `episodes` is not an `EpisodeRule`.

    >>> PSRL().name
    'PSRL-DT'
    """
    return validate_learner(
        PosteriorSampling(episodes, prior, tolerance, max_sweeps, concentration)
    )


def TSDE(
    episodes: EpisodeRule = _DOUBLING,
    prior: str = "none",
    *,
    tolerance: ArrayLike = 1.0,
    max_sweeps: ArrayLike = MAX_SWEEPS,
    concentration: ArrayLike | None = None,
) -> DynamicEpisodes:
    """Create Thompson sampling with dynamic episodes (Ouyang, Gagrani, Nayyar and Jain 2017).

    It is `PSRL` with one more limit: an episode is at most one step longer than the previous one.

    Args:
        episodes: The episode rule.
        prior: "none" samples kernels over all states, "support" over the true successors only,
            and "kernel" samples only rewards.
        tolerance: Value iteration stops when span(Lu - u) < tolerance / √t.
        max_sweeps: The maximum number of sweeps per plan, after which the greedy policy is used.
        concentration: The parameter α of the Dirichlet prior, per possible successor, from 1e-12 to
            1e12. By default, 1. It does not apply to rewards, nor with `prior="kernel"`.

    Returns:
        An `Episodic` learner.

    Raises:
        ValueError: If a setting is invalid.
        TypeError: If `episodes` is not an `EpisodeRule`.

    >>> TSDE().name
    'TSDE'
    """
    return validate_learner(DynamicEpisodes(episodes, prior, tolerance, max_sweeps, concentration))

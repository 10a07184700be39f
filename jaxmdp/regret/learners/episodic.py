"""The base class of learners that combine value iteration with an episode rule."""

from abc import abstractmethod
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Int, PyTree

from jaxmdp.core.arrays import make_indices, select_policy_rows, select_seeds
from jaxmdp.regret.episode_rules import EpisodeRule
from jaxmdp.regret.learner import UNLIMITED, Episode, Learner
from jaxmdp.regret.observations import Observations
from jaxmdp.regret.reachability import compute_closure, find_reachable_states, make_successor_sets
from jaxmdp.regret.regions import Bound
from jaxmdp.regret.value_iteration import Plan, finish_plan, run_sweep
from jaxmdp.validation import check_range, check_scalar, is_traced, parse_integer

# Under a prior, a policy's gain can depend on the state, and then its span never converges.
_MAX_MULTICHAIN_SWEEPS = 1000
_REQUIRED_FIELDS = ("episodes", "tolerance", "max_sweeps")


class EpisodicState(NamedTuple):
    best: Plan
    compared: Plan | None  # restricted to the actions of `Episodic.get_compared_policy`

    @property
    def gain_gap(self) -> Array:
        """The best gain less the gain of the compared policy."""
        assert self.compared is not None
        return self.best.gain - self.compared.gain


class Episodic(Learner):
    """Base class of learners that plan by value iteration and accept any episode rule.

    A subclass is a frozen dataclass that defines `backup` and declares these three fields, in any
    order and with its own defaults. `check` raises `TypeError` if one is missing.

    Under a rule with a `margin`, a plan stops before it converges once its bounds show that the
    episode continues. An override of `episode` must therefore not clear `keep`: to end episodes
    sooner, override `make_episode` and lower its `budget` or `steps`.

    Attributes:
        episodes: The episode rule.
        tolerance: Value iteration stops when span(Lu - u) < tolerance / √t.
        max_sweeps: The maximum number of sweeps per plan, after which the greedy policy is used.
    """

    episodes: EpisodeRule
    tolerance: ArrayLike
    max_sweeps: ArrayLike

    @abstractmethod
    def backup(
        self, observations: Observations, prepared: PyTree, plan: Plan
    ) -> tuple[Bound, Bound]:
        """Compute the two terms of the Bellman backup for each state-action pair.

        Args:
            observations: The counts so far.
            prepared: The result of `prepare`.
            plan: The current state of value iteration.

        Returns:
            The reward, and the mean of `plan.bias` at the next state, each [S, A, B].
        """

    def init_plan(self, observations: Observations) -> Plan:
        """Create the state of value iteration.

        Args:
            observations: The counts before the first step.

        Returns:
            A plan before its first sweep.
        """
        return Plan.init(observations)

    def get_compared_policy(self, observations: Observations) -> Int[Array, "S B"] | None:
        """Get the policy whose gain is computed in addition to the best gain.

        Args:
            observations: The counts so far.

        Returns:
            By default, the running policy if the episode rule has a `margin`, otherwise None.
        """
        return None if self.episodes.margin(observations.t) is None else observations.policy

    def check(self) -> None:
        super().check()
        if missing := [name for name in _REQUIRED_FIELDS if not hasattr(self, name)]:
            raise TypeError(
                f"{type(self).__name__} subclasses Episodic, so it must declare the fields"
                f" {', '.join(missing)}"
            )
        if not isinstance(self.episodes, EpisodeRule):
            raise TypeError(
                f"episodes must be a rule such as Vanishing() or Doubling(), not {self.episodes!r}"
            )
        self.episodes.check()
        check_range("tolerance", self.tolerance, 0, np.inf, strict=True)
        if not is_traced(self.max_sweeps):
            parse_integer("max_sweeps", self.max_sweeps, 1, UNLIMITED)

    def init(self, observations: Observations) -> EpisodicState:
        plan = self.init_plan(observations)
        return EpisodicState(plan, None if self.get_compared_policy(observations) is None else plan)

    def plan(
        self, learner_state: EpisodicState, observations: Observations, prepared: PyTree
    ) -> tuple[EpisodicState, Array]:
        tolerance = check_scalar("tolerance", self.tolerance)
        tolerance = tolerance * lax.rsqrt(jnp.float32(observations.t))
        if (margin := self.episodes.margin(observations.t)) is not None:
            tolerance = jnp.minimum(tolerance, margin / 10)
        backup = partial(self.backup, observations, prepared)
        policy = self.get_compared_policy(observations)
        best, _, max_best_gain = run_sweep(
            learner_state.best, backup, observations, tolerance, self.max_sweeps
        )
        if learner_state.compared is None or policy is None:
            return EpisodicState(best, None), best.done

        max_sweeps = self.max_sweeps
        if observations.support is not None:
            max_sweeps = jnp.minimum(max_sweeps, _MAX_MULTICHAIN_SWEEPS)
        restricted = _restrict_to_policy(policy, observations)
        compared, min_compared_gain, _ = run_sweep(
            learner_state.compared, backup, restricted, tolerance, max_sweeps
        )
        # The first plan to finish is frozen until the other one finishes.
        old_best, old_compared = learner_state.best, learner_state.compared
        best = select_seeds(old_best.done <= old_compared.done, best, old_best)
        compared = select_seeds(old_compared.done <= old_best.done, compared, old_compared)
        must_end = observations.must_end
        if margin is not None and must_end is not None and policy is observations.policy:
            # The test needs no more sweeps once the bounds show that the episode continues.
            # Both plans then report the upper bound, so the gain stays optimistic.
            is_kept = (max_best_gain - min_compared_gain <= margin) & ~must_end
            best, compared = (finish_plan(x, is_kept, max_best_gain) for x in (best, compared))
        return EpisodicState(best, compared), best.done & compared.done

    def episode(self, learner_state: EpisodicState, observations: Observations) -> Episode:
        margin = self.episodes.margin(observations.t)
        keep = None if margin is None else learner_state.gain_gap <= margin
        best = learner_state.best
        episode = self.make_episode(best.policy, observations)
        return episode._replace(capped=best.capped, keep=keep, imprecise=best.imprecise)

    def get_diagnostics(self, learner_state: EpisodicState) -> dict[str, Array]:
        """Get the results of the latest plan, with the reward range scaled to [0, 1].

        Args:
            learner_state: The state at a recorded time.

        Returns:
            The "gain", [B], "bias_span", [B], and greedy "policy", [S, B], of the planned model.
        """
        return get_plan_diagnostics(learner_state.best)

    def make_episode(self, policy: Array, observations: Observations) -> Episode:
        """Apply the episode rule to a policy.

        Args:
            policy: The action of each state, [S, B].
            observations: The counts at the start of the episode.

        Returns:
            An episode with the rule's `budget` and `steps`.
        """
        t, visits = observations.t, select_policy_rows(policy, observations.visits)
        budget = self.episodes.budget(visits, t[None])
        return Episode(policy, budget, self.episodes.steps(t, t - observations.began))


def get_plan_diagnostics(plan: Plan) -> dict[str, Array]:
    return {"gain": plan.gain, "bias_span": jnp.ptp(plan.bias, 0), "policy": plan.policy}


def _restrict_to_policy(policy: Int[Array, "S B"], observations: Observations) -> Observations:
    """Mask all actions but those of `policy`, except in states where its action is invalid."""
    action_count = observations.valid.shape[1]
    is_selected = observations.valid & (policy[:, None] == make_indices(action_count)[None])
    valid = is_selected | observations.valid & ~is_selected.any(1, keepdims=True)
    if observations.support is None:
        return observations._replace(valid=valid)
    edges = make_successor_sets(observations.successor, observations.support & valid[None])
    return observations._replace(
        valid=valid, reachable=find_reachable_states(compute_closure(edges), observations.state)
    )

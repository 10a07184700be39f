"""The engine's calls to a `Learner`: build its observations, run its sweeps and start episodes.

The shapes that a learner returns are checked here, at trace time.
"""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmdp.core.arrays import (
    make_indices,
    select_policy_rows,
    select_seeds,
    sum_axis,
    take_per_seed,
)
from jaxmdp.core.prng import derive_step_keys
from jaxmdp.core.schedules import map_cells
from jaxmdp.core.xla import materialize, prevent_fusion, repeat_unrolled
from jaxmdp.regret.engine import fixed_schedule
from jaxmdp.regret.engine.sampling import quantize_probabilities
from jaxmdp.regret.engine.state import EngineParams, EngineState, Status
from jaxmdp.regret.learner import UNLIMITED, Episode, Learner
from jaxmdp.regret.observations import Observations
from jaxmdp.regret.reachability import find_reachable_states
from jaxmdp.regret.return_values import check_learner_state, check_shape, get_shape

_MAX_ROUND_SWEEPS = 64  # bounds the duration of a round of the adaptive schedule


class _PlanState(NamedTuple):
    learner_state: Any
    is_waiting: Array  # the seed requested a plan, and the plan is not ready


class _AdaptiveLoopState(NamedTuple):
    plan: _PlanState
    sweep_count: Array


def init_learner(params: EngineParams, engine_state: EngineState) -> Any:
    """Return the learner's initial state, whose arrays must have the seeds on their last axis."""
    learner_state = params.learner.init(make_observations(params, engine_state))
    for path, leaf in jax.tree.leaves_with_path(learner_state):
        try:
            chex.assert_is_broadcastable(engine_state.time.shape, np.shape(leaf))
        except AssertionError:
            raise ValueError(
                f"{type(params.learner).__name__}.init returned state{jax.tree_util.keystr(path)}"
                f" of shape {np.shape(leaf)}, expected [..., B] with B = {len(engine_state.time)}"
                " seeds on the last axis"
            ) from None
    return learner_state


def trace_episode(params: EngineParams, engine_state: EngineState) -> Episode:
    """Return the shapes of the learner's `Episode`, which determine the engine's algorithm."""

    def create_episode(params: EngineParams, engine_state: EngineState) -> Episode:
        observations = make_observations(params, engine_state)
        episode = params.learner.episode(engine_state.learner_state, observations)
        _check_episode(params.learner, episode, engine_state.totals.visits.shape)
        return Episode._make(x if x is None else jnp.empty(get_shape(x)) for x in episode)

    return jax.eval_shape(map_cells(create_episode, engine_state.time), params, engine_state)


def init_policy(params: EngineParams, engine_state: EngineState) -> EngineState:
    """Add the action axes that a randomised policy, and a budget per pair, require."""
    episode, pair_zeros = trace_episode(params, engine_state), engine_state.totals.visits
    return engine_state._replace(
        action_weights=pair_zeros if np.ndim(episode.policy) == 3 else None,
        budget=pair_zeros if np.ndim(episode.budget) == 3 else engine_state.budget,
    )


def make_observations(params: EngineParams, engine_state: EngineState) -> Observations:
    """Return the counts, and the parts of the model that the learner's prior reveals."""
    tables, totals, prior = params.model_tables, engine_state.totals, params.learner.prior
    transition_counts = jnp.moveaxis(totals.transition_counts, 2, 0)
    deterministic_rewards = sum_axis(
        jnp.float32(totals.transition_counts) * jnp.moveaxis(tables.deterministic_reward, 0, 2), 2
    )
    has_prior = prior != "none"
    return Observations(
        t=engine_state.time + 1,
        state=engine_state.state,
        policy=engine_state.policy,
        began=engine_state.episode_start_time + 1,
        visits=totals.visits,
        moves=transition_counts,
        rewards=jnp.float32(totals.bernoulli_successes) + prevent_fusion(deterministic_rewards),
        valid=tables.valid,
        # Masking the unseen slots would give each seed its own table, and turn the row lookups of
        # `Observations.following` into elementwise gathers in every sweep.
        successor=tables.successor,
        reward_range=tables.reward_range,
        support=tables.probability > 0 if has_prior else None,
        kernel=tables.probability if prior == "kernel" else None,
        reachable=find_reachable_states(tables.closure, engine_state.state) if has_prior else None,
        payouts=jnp.where(transition_counts > 0, tables.deterministic_reward, 0),
        must_end=_has_reached_limit(engine_state, engine_state.deadline),
    )


def plan_episodes(
    params: EngineParams, engine_state: EngineState, stop: Array, is_fixed: bool
) -> tuple[EngineState, Array, Array | int]:
    """Run sweeps for the seeds that need a plan before time `stop`, and start the ready episodes.

    A seed whose plan is not ready takes no step, and continues to plan in the next round.

    Returns:
        The new state, the mask of the seeds that start an episode, and the number of sweeps.
    """
    needs_plan = _has_reached_limit(engine_state, engine_state.next_plan_time)
    needs_plan &= engine_state.time < stop
    observations = make_observations(params, engine_state)
    keys = derive_step_keys(params.keys, engine_state.time)
    prepared = params.learner.prepare(observations, keys)
    run_sweeps = partial(repeat_unrolled, _run_sweep, (params.learner, observations, prepared))

    def add_sweep(loop: _AdaptiveLoopState) -> _AdaptiveLoopState:
        return _AdaptiveLoopState(run_sweeps(loop.plan, 1), loop.sweep_count + 1)

    plan = _PlanState(engine_state.learner_state, needs_plan)
    if is_fixed:
        sweep_count = fixed_schedule.ROUND_SWEEPS
        plan = run_sweeps(plan, sweep_count)
    else:
        model_size = observations.moves[..., 0].size
        running_count = (engine_state.time < params.end).sum(dtype=jnp.float32)
        should_continue = partial(_should_continue_planning, model_size, running_count)
        initial = _AdaptiveLoopState(plan, jnp.int32(0))
        plan, sweep_count = lax.while_loop(should_continue, add_sweep, initial)
    engine_state = engine_state._replace(learner_state=plan.learner_state)
    is_ready = needs_plan & ~plan.is_waiting
    return *_start_episodes(params, engine_state, observations, is_ready), sweep_count


def is_budget_exhausted(engine_state: EngineState) -> Array:
    """Return whether the current state, or one of its pairs, has no budget left."""
    is_exhausted = take_per_seed(engine_state.budget, engine_state.state) == 0
    return is_exhausted.any(0) if is_exhausted.ndim > 1 else is_exhausted


def _has_reached_limit(engine_state: EngineState, time_limit: Array) -> Array:
    """Return whether the current state's budget is exhausted or the time is `time_limit`."""
    return is_budget_exhausted(engine_state) | (engine_state.time == time_limit)


def _should_continue_planning(
    model_size: int, running_count: Array, loop: _AdaptiveLoopState
) -> Array:
    """Return whether the waiting fraction of the unfinished seeds exceeds a threshold.

    The threshold is 0 before the first sweep. It then grows from 0.2 to 0.5 with the cost of the
    sweeps so far, `sweep_count * model_size`. `model_size` is S × A × K.
    """
    threshold = jnp.clip(jnp.float32(loop.sweep_count) * (model_size / 3000), 0.2, 0.5)
    threshold = jnp.where(loop.sweep_count > 0, threshold, 0)
    waiting_count = loop.plan.is_waiting.sum(dtype=jnp.float32)
    return (waiting_count > threshold * running_count) & (loop.sweep_count < _MAX_ROUND_SWEEPS)


@jax.jit  # to trace it once
def _run_sweep(inputs: tuple[Learner, Observations, Any], plan: _PlanState) -> _PlanState:
    learner, observations, prepared = inputs
    learner_state, is_ready = learner.plan(plan.learner_state, observations, prepared)
    check_learner_state(learner, "plan", learner_state, plan.learner_state)
    check_shape(f"{type(learner).__name__}.plan", "ready", is_ready, "[B]", plan.is_waiting.shape)
    return _PlanState(
        select_seeds(plan.is_waiting, learner_state, plan.learner_state),
        plan.is_waiting & jnp.logical_not(is_ready),
    )


def _start_episodes(
    params: EngineParams, engine_state: EngineState, observations: Observations, is_ready: Array
) -> tuple[EngineState, Array]:
    """Return the new state, and the mask of the ready seeds that start an episode.

    The other ready seeds continue their episode, because the learner set `Episode.keep`.
    """
    episode = params.learner.episode(engine_state.learner_state, observations)
    time = engine_state.time
    deadline = time + jnp.clip(jnp.int32(episode.steps), 1, UNLIMITED - time)
    next_plan_time = select_seeds(
        is_ready, deadline if episode.keep is None else time + 1, engine_state.next_plan_time
    )
    is_capped, is_imprecise = is_ready & episode.capped, is_ready & episode.imprecise
    starts_episode = is_ready
    if episode.keep is not None:
        assert observations.must_end is not None
        starts_episode &= observations.must_end | jnp.logical_not(episode.keep)

    is_valid = params.model_tables.valid
    policy, weights, is_request_valid = _convert_policy(episode.policy, engine_state, is_valid)
    policy = select_seeds(starts_episode, policy, engine_state.policy)
    weights = select_seeds(starts_episode, weights, engine_state.action_weights)

    # An episode lasts at least one step, so the current state's budget is at least 1.
    is_current_state = make_indices(len(policy)) == engine_state.state[None]
    if weights is not None and engine_state.budget.ndim == 3:
        budget = jnp.maximum(jnp.int32(episode.budget), is_current_state[:, None])
        budget = jnp.where(weights > 0, budget, UNLIMITED)  # an action of weight 0 has no limit
    else:
        budget = jnp.maximum(jnp.int32(episode.budget), is_current_state)
    status = (
        jnp.int32(is_capped) * Status.SWEEP_CAP.value
        | jnp.int32(is_imprecise) * Status.PRECISION_LIMIT.value
        | jnp.int32(starts_episode & ~is_request_valid.all(0)) * Status.INVALID_ACTION.value
    )
    engine_state = engine_state._replace(
        status=engine_state.status | status,
        policy=policy,
        action_weights=weights,
        budget=select_seeds(starts_episode, budget, engine_state.budget),
        episode_start_time=select_seeds(starts_episode, time, engine_state.episode_start_time),
        deadline=select_seeds(starts_episode, deadline, engine_state.deadline),
        next_plan_time=next_plan_time,
    )
    return engine_state, starts_episode


def _convert_policy(
    requested: Any, engine_state: EngineState, is_valid: Array
) -> tuple[Array, Array | None, Array]:
    """Return the engine's policy and action weights, and the states where `requested` is valid.

    In the other states the policy takes the first valid action.
    """
    actions = make_indices(is_valid.shape[1])[None]
    first_valid = jnp.where(is_valid, actions, is_valid.shape[1]).min(1)
    if engine_state.action_weights is None:
        policy = jnp.broadcast_to(jnp.int32(requested), engine_state.policy.shape)
        is_request_valid = select_policy_rows(policy, is_valid)
        return jnp.where(is_request_valid, policy, first_valid), None, is_request_valid

    shape = engine_state.action_weights.shape
    probabilities = materialize(jnp.broadcast_to(jnp.float32(requested), shape))
    is_request_valid = _is_distribution(probabilities, is_valid)
    fallback = jnp.float32(first_valid[:, None] == actions)
    probabilities = jnp.where(is_request_valid[:, None], probabilities, fallback)
    return probabilities.argmax(1), quantize_probabilities(probabilities), is_request_valid


def _is_distribution(probabilities: Array, is_valid: Array) -> Array:
    """Return whether each state's row can be normalised to a distribution on its valid actions."""
    total = sum_axis(probabilities, 1)
    is_allowed = jnp.where(is_valid, probabilities >= 0, probabilities == 0)
    return is_allowed.all(1) & (total > 0) & (total < jnp.inf)


def _check_episode(learner: Learner, episode: Episode, pair_shape: tuple[int, ...]) -> None:
    method = f"{type(learner).__name__}.episode"
    is_randomized = len(get_shape(episode.policy)) == 3
    for field in ("policy", "budget"):
        value = getattr(episode, field)
        if is_randomized and len(get_shape(value)) == 3:
            check_shape(method, field, value, "[S, A, B]", pair_shape)
        else:
            check_shape(method, field, value, "[S, B]", pair_shape[::2])
    for field in ("steps", "capped", "keep", "imprecise"):
        check_shape(method, field, getattr(episode, field), "[B]", pair_shape[2:])

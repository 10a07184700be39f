"""The loop that feeds simulated rewards to the learner, for a tile of seeds.

Each seed has its own sample count. A seed whose policy is outdated waits, and all waiting seeds are
replanned together, which keeps policy iteration out of the step. A step does not change a seed
that is waiting or done, so the schedule of steps and replanning cannot change a result.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Bool, Float, Int, Num

from jaxmdp.core.arrays import select_seeds
from jaxmdp.core.prng import Keys, derive_step_keys, generate_step_bits
from jaxmdp.core.schedules import Schedule, find_shared_max, map_cells
from jaxmdp.core.xla import prevent_fusion
from jaxmdp.identification.learner import (
    LearnerConfig,
    LearnerState,
    SampleStatistics,
    choose_samples,
    replan_seeds,
)
from jaxmdp.identification.methods import Method
from jaxmdp.identification.rewards import RewardDistribution
from jaxmdp.models import DeterministicMDP
from jaxmdp.validation import check_choice

MAX_SAMPLES_32, MAX_SAMPLES_64 = 2 * 10**9, 10**15  # by the bit width of the counts

# The "adaptive" schedule.
_REPLAN_COST_STEPS = 4  # replanning takes about as long as this many steps
_MAX_STEPS_PER_ROUND = 1024  # bounds the time between two checks of the step budget

# The "fixed" schedule.
_ROUNDS_PER_SYNC = 8
_POLICY_STEPS_PER_ROUND = 2  # after the step that `improve_policy` takes from the gaps
_STEPS_PER_ROUND = 8  # sample by sample; a batched round has one step
_STEPS_WITHOUT_REPLANNING = 256


class EngineParams(NamedTuple):
    """The inputs that stay constant during a run."""

    config: LearnerConfig
    distribution: RewardDistribution
    reward: Float[Array, "n A #B"]  # the true means

    @classmethod
    def create(
        cls,
        keys: Keys,
        models: DeterministicMDP,
        method: Method,
        distribution: RewardDistribution,
        log_delta: ArrayLike,
        sigma: ArrayLike,
        growth: ArrayLike | None,
        max_samples: ArrayLike,
        dtype: DTypeLike,
    ) -> "EngineParams":
        """`models` is a stack. It and the four numeric settings have length B, or 1 if shared.

        A `sigma` per arc has two more axes, [#B, n, A].
        """
        reward = distribution.center_rewards(models).reward
        config = LearnerConfig.create(
            keys=keys,
            models=models,
            method=method,
            log_delta=log_delta,
            sigma=sigma,
            growth=growth,
            max_samples=max_samples,
            dtype=dtype,
        )
        return cls(config, distribution, jnp.moveaxis(jnp.asarray(reward, dtype), 0, -1))


class Block(NamedTuple):
    counts: Int[Array, "n A B"]
    sums: Num[Array, "n A B"]


class EngineState(NamedTuple):
    """The complete state of B seeds."""

    learner_state: LearnerState
    sample_count: Int[Array, " B"]
    rounds: Int[Array, " B"]  # the number of blocks drawn
    counts: Int[Array, "n A B"]
    sums: Num[Array, "n A B"]  # in the representation of the reward distribution
    latest_block: Block | None  # None: sample by sample
    done: Bool[Array, " B"]  # stopped, or tested at `max_samples`


class _AdvanceState(NamedTuple):
    state: EngineState
    step_count: Int[Array, ""]


class _RoundState(NamedTuple):
    state: EngineState
    idle_steps: Float[Array, ""]  # the sum of `_measure_idleness` over the steps
    step_count: Int[Array, ""]


def init_state(params: EngineParams) -> EngineState:
    config, learner_state = params.config, LearnerState.init(params.config)
    counts = jnp.zeros_like(learner_state.cones[0].rival, config.max_samples.dtype)
    sums = params.distribution.init_sums(counts, params.reward)
    return EngineState(
        learner_state=learner_state,
        sample_count=counts[0, 0],
        rounds=counts[0, 0],
        counts=counts,
        sums=sums,
        latest_block=None if config.growth is None else Block(counts, sums),
        done=learner_state.stopped,
    )


def advance_state(
    params: EngineParams,
    state: EngineState,
    step_budget: ArrayLike | None = None,
    schedule: Schedule = "adaptive",
) -> EngineState:
    """Run until every seed is done or, given `step_budget`, for about that many steps.

    `schedule` is "fixed" or "adaptive". All arrays of `params` and `state` may have a leading axis
    of cells.
    """
    check_choice("schedule", schedule, ("fixed", "adaptive"))
    run_rounds = _run_fixed_rounds if schedule == "fixed" else _run_adaptive_round

    def should_continue(loop: _AdvanceState) -> Array:
        is_unfinished = ~loop.state.done.all()
        return is_unfinished & (True if step_budget is None else loop.step_count < step_budget)

    def run_iteration(loop: _AdvanceState) -> _AdvanceState:
        state, step_count = run_rounds(params, loop.state)
        return _AdvanceState(state, loop.step_count + step_count)

    return lax.while_loop(should_continue, run_iteration, _AdvanceState(state, jnp.int32(0))).state


def _run_adaptive_round(
    params: EngineParams, state: EngineState
) -> tuple[EngineState, Array | int]:
    """Replan, then step until the waiting seeds have idled for as long as replanning takes."""
    run_step = partial(map_cells(_run_step, state.done), params)
    state = map_cells(_replan_tile, state.done)(params, state)
    if params.config.growth is not None:
        return run_step(state), 1

    def should_continue(loop: _RoundState) -> Array:
        return (loop.idle_steps < _REPLAN_COST_STEPS) & (loop.step_count < _MAX_STEPS_PER_ROUND)

    def run_iteration(loop: _RoundState) -> _RoundState:
        state = run_step(loop.state)
        return _RoundState(state, loop.idle_steps + _measure_idleness(state), loop.step_count + 1)

    loop = _RoundState(state, jnp.float32(0), jnp.int32(0))
    loop = lax.while_loop(should_continue, run_iteration, loop)
    return loop.state, loop.step_count


def _measure_idleness(state: EngineState) -> Float[Array, ""]:
    """Return the part of a step that is lost to waiting, or inf if no seed can sample.

    The seed with the fewest samples is likely to finish last, so it delays the whole tile.
    """
    is_waiting, is_active = state.learner_state.needs_replan, ~state.done
    waiting_count, active_count = (x.sum(dtype=jnp.float32) for x in (is_waiting, is_active))
    limit = jnp.iinfo(state.sample_count.dtype).max
    min_waiting, min_active = (
        state.sample_count.min(where=x, initial=limit) for x in (is_waiting, is_active)
    )
    idleness = waiting_count / active_count + (min_waiting == min_active)
    return jnp.where(waiting_count < active_count, idleness, jnp.inf)


def _run_fixed_rounds(params: EngineParams, state: EngineState) -> tuple[EngineState, Array | int]:
    """Do the work between two host synchronisations, in loops with constant trip counts.

    Sample by sample, replanning is frequent only early in a run, so it is skipped while no seed
    needs it.
    """
    is_batched = params.config.growth is not None
    steps_per_round = 1 if is_batched else _STEPS_PER_ROUND
    run_step = partial(map_cells(_run_step, state.done), params)
    replan_tile = map_cells(partial(_replan_tile, step_count=_POLICY_STEPS_PER_ROUND), state.done)

    def run_round(state: EngineState) -> EngineState:
        return _repeat_update(run_step, steps_per_round, replan_tile(params, state))

    def run_rounds(state: EngineState) -> tuple[EngineState, int]:
        state = _repeat_update(run_round, _ROUNDS_PER_SYNC, state)
        return state, _ROUNDS_PER_SYNC * steps_per_round

    def run_steps(state: EngineState) -> tuple[EngineState, int]:
        # Two unrolled steps share the kernels that update the loop counter and the answer.
        state = _repeat_update(run_step, _STEPS_WITHOUT_REPLANNING, state, unroll=2)
        return state, _STEPS_WITHOUT_REPLANNING

    if is_batched:
        return run_rounds(state)
    return lax.cond(find_shared_max(state.learner_state.needs_replan), run_rounds, run_steps, state)


def _repeat_update(
    update: Callable[[EngineState], EngineState], count: int, state: EngineState, unroll: int = 1
) -> EngineState:
    return lax.fori_loop(0, count, lambda _, state: update(state), state, unroll=unroll)


def _replan_tile(
    params: EngineParams, state: EngineState, step_count: int | None = None
) -> EngineState:
    config, learner_state = params.config, state.learner_state
    seed_mask = learner_state.needs_replan if config.growth is None else ~state.done
    statistics = _compute_statistics(params, state)
    learner_state = replan_seeds(config, learner_state, statistics, seed_mask, step_count)
    return state._replace(learner_state=learner_state)


def _run_step(params: EngineParams, state: EngineState) -> EngineState:
    """Run the stopping test, then draw the sample or the block that the learner requests."""
    config, distribution = params.config, params.distribution
    statistics = _compute_statistics(params, state)
    learner_state, counts = choose_samples(config, state.learner_state, statistics, state.done)
    needs_replan = learner_state.needs_replan
    is_sampling = ~needs_replan & ~learner_state.stopped & (state.sample_count < config.max_samples)
    if config.growth is None:
        bits = generate_step_bits(config.keys, state.sample_count, 1)[0]
        sample = prevent_fusion(distribution.sample(bits, params.reward, config.arc_sigma))
        sums, new_sample_count = jnp.where(counts, sample, 0), is_sampling
    else:
        reward = jnp.broadcast_to(params.reward, counts.shape)
        sigma = jnp.broadcast_to(config.arc_sigma, (*config.arc_sigma.shape[:2], len(is_sampling)))
        sample_sums = jax.vmap(distribution.sample_sum, (0, -1, -1, -1), -1)
        sums = sample_sums(derive_step_keys(config.keys, state.rounds), counts, reward, sigma)
        new_sample_count = counts.sum((0, 1), counts.dtype)
    # A waiting seed keeps its latest block, which has not been tested yet.
    previous = state.latest_block
    return EngineState(
        learner_state=learner_state,
        sample_count=state.sample_count + new_sample_count,
        rounds=state.rounds + is_sampling,
        counts=state.counts + counts,
        sums=state.sums + sums.astype(state.sums.dtype),
        latest_block=previous and select_seeds(needs_replan, previous, Block(counts, sums)),
        done=~is_sampling & ~needs_replan,
    )


def _compute_statistics(params: EngineParams, state: EngineState) -> SampleStatistics:
    compute_means = partial(params.distribution.compute_means, params.reward)
    means = prevent_fusion(compute_means(state.sums, state.counts))
    statistics = SampleStatistics(state.sample_count, state.counts, means)
    block = state.latest_block
    if block is None:
        return statistics
    block_means = compute_means(block.sums, block.counts)
    return statistics._replace(block_counts=block.counts, block_means=block_means)

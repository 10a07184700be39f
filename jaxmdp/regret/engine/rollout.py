"""Roll out fixed policies, one block of steps at a time, or else by `stepping`'s single steps.

A block is sampled in full and then truncated where the episode ends. That is a stopping time, so
discarding the remainder introduces no bias. Sets of steps are bit sets: bit i is a chunk's step i.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, UInt32

from jaxmdp.core.arrays import make_indices, pack_rows, sum_axis
from jaxmdp.core.prng import Keys
from jaxmdp.core.xla import materialize, prevent_fusion
from jaxmdp.regret.engine.sampling import (
    CHUNK_STEPS,
    BlockShape,
    Sampler,
    make_sampler,
    sample_block,
)
from jaxmdp.regret.engine.state import EngineParams, EngineState
from jaxmdp.regret.engine.stepping import take_steps, take_steps_by_seed

_ALL_STEPS = np.uint32(2**CHUNK_STEPS - 1)
_EVEN_FIELD_MASKS = np.array([0x55555555, 0x33333333, 0x0F0F0F0F, 0x00FF00FF, 0xFFFF], np.uint32)
_GROUP_SIZE = 16  # a GPU reduction over 32 or more makes XLA transpose its producers
_MAX_ROUND_CHUNKS = 4096  # bounds the duration of a round of the adaptive schedule
# A chunk costs a bit count for each slot of each state, and several more for the state's budget.
_TRUNCATION_COST, _MAX_CHUNK_COST = 10, 300


class RolloutState(NamedTuple):
    """The state between two plans. The counts have an action axis only for a randomised policy."""

    state: Int[Array, " B"]
    time: Int[Array, " B"]  # steps completed
    budget: Int[Array, "S ... B"]
    transition_counts: Int[Array, "S *A K B"]
    bernoulli_successes: Int[Array, "S *A B"]


class _AdaptiveLoopState(NamedTuple):
    rollout: Any  # a `RolloutState` or an `EngineState`
    running_count: Array  # the seeds that completed the last chunk
    completed_count: Array  # the chunks completed in this round, summed over seeds
    chunk_count: Array


def roll_out_policies(
    params: EngineParams, engine_state: EngineState, stop: Array, block: BlockShape | None
) -> tuple[EngineState, Array]:
    """Follow each seed's policy until its budget is exhausted or its time is `stop`, at most.

    The fixed schedule runs one `block`. With None, the adaptive schedule runs single chunks or, for
    a large model on a CPU, one seed after another.

    Returns:
        The new state, and the number of blocks or chunks that were run.
    """
    roll_out_blocks = partial(_roll_out_blocks, params, engine_state, stop, block)
    state_count, _, slot_count, seed_count = engine_state.totals.transition_counts.shape
    if (
        block is not None
        or engine_state.action_weights is not None
        or params.learner.observes_transitions
        or state_count * (slot_count + _TRUNCATION_COST) <= _MAX_CHUNK_COST
    ):
        return roll_out_blocks()

    def roll_out_seeds() -> tuple[EngineState, Array]:
        time = engine_state.time
        step_limit = jnp.minimum(stop - time, _MAX_ROUND_CHUNKS * CHUNK_STEPS)
        after = take_steps_by_seed(params, engine_state, time + step_limit)
        return after, sum_axis((after.time - time) // CHUNK_STEPS) // seed_count

    return lax.platform_dependent(cpu=roll_out_seeds, default=roll_out_blocks)


def _roll_out_blocks(
    params: EngineParams, engine_state: EngineState, stop: Array, block: BlockShape | None
) -> tuple[EngineState, Array]:
    is_fixed, block = block is not None, block or BlockShape()
    totals, weights = engine_state.totals, engine_state.action_weights
    model_size = math.prod(totals.transition_counts.shape[:-1])
    if params.learner.observes_transitions:
        step_count = CHUNK_STEPS * block.chunk_count
        advance = partial(take_steps, params, stop=stop, step_count=step_count)
        return _repeat_blocks(advance, engine_state, model_size, is_fixed)

    sampler = make_sampler(params.model_tables, engine_state.policy, block, weights)
    counts = totals.transition_counts[:, 0] if weights is None else totals.transition_counts
    rollout = RolloutState(
        state=engine_state.state,
        time=engine_state.time,
        budget=engine_state.budget,
        transition_counts=jnp.zeros_like(counts),
        bernoulli_successes=jnp.zeros_like(engine_state.policy if weights is None else weights),
    )
    advance = partial(roll_out_block, sampler=sampler, keys=params.keys, stop=stop, block=block)
    rollout, chunk_count = _repeat_blocks(advance, rollout, model_size, is_fixed)
    return _merge_rollout(engine_state, rollout), chunk_count


def _repeat_blocks[State](
    advance: Callable[[State], State], initial: State, model_size: int, is_fixed: bool
) -> tuple[State, Array]:
    """Call `advance` as often as the schedule requires. `model_size` is S × A × K.

    The adaptive schedule continues while the seeds that are still running exceed the round's
    average throughput, planning included.
    """
    planning_cost = 4 + model_size / 100  # in chunks

    def run_block(loop: _AdaptiveLoopState) -> _AdaptiveLoopState:
        rollout: Any = advance(loop.rollout)
        running_count = (rollout.time - loop.rollout.time == CHUNK_STEPS).sum(dtype=jnp.float32)
        return _AdaptiveLoopState(
            rollout, running_count, loop.completed_count + running_count, loop.chunk_count + 1
        )

    def should_continue(loop: _AdaptiveLoopState) -> Array:
        round_cost = jnp.float32(loop.chunk_count) + planning_cost
        is_above_average = loop.running_count * round_cost > loop.completed_count
        return is_above_average & (loop.chunk_count < _MAX_ROUND_CHUNKS)

    loop = _AdaptiveLoopState(initial, jnp.float32(1), jnp.float32(0), jnp.int32(0))
    loop = run_block(loop) if is_fixed else lax.while_loop(should_continue, run_block, loop)
    return loop.rollout, loop.chunk_count


def _merge_rollout(engine_state: EngineState, rollout: RolloutState) -> EngineState:
    """Add the counts of `rollout` to the totals of the policy's actions."""
    visits, transition_counts, successes, *_ = engine_state.totals
    if engine_state.action_weights is None:
        is_taken = engine_state.policy[:, None] == make_indices(visits.shape[1])[None]
        visits += jnp.where(is_taken, (engine_state.budget - rollout.budget)[:, None], 0)
        transition_counts += jnp.where(is_taken[:, :, None], rollout.transition_counts[:, None], 0)
        successes += jnp.where(is_taken, rollout.bernoulli_successes[:, None], 0)
    else:
        visits += sum_axis(rollout.transition_counts, 2)
        transition_counts += rollout.transition_counts
        successes += rollout.bernoulli_successes
    totals = engine_state.totals._replace(
        visits=visits, transition_counts=transition_counts, bernoulli_successes=successes
    )
    return engine_state._replace(
        state=rollout.state, time=rollout.time, budget=rollout.budget, totals=totals
    )


def roll_out_block(
    rollout: RolloutState, sampler: Sampler, keys: Keys, stop: Int[Array, " B"], block: BlockShape
) -> RolloutState:
    """Run as many steps of one block as the budgets allow, and none after time `stop`."""
    state_count, slot_count, shift = sampler.state_count, sampler.slot_count, sampler.state_shift
    starts, planes = sample_block(sampler, keys, rollout.state, rollout.time, block)
    starts, states = jnp.int32(starts), make_indices(state_count, 3)
    actions = None
    if sampler.action_bits is not None:
        actions = match_values(planes[: sampler.action_bits], rollout.transition_counts.shape[1])
        planes, shift = planes[sampler.action_bits :], shift - sampler.action_bits
    arrivals = match_values(planes[shift:], state_count)
    slots = arrivals if slot_count == state_count else match_values(planes[1:shift], slot_count)
    departures = arrivals << 1 | (states == starts[None])
    if block.chunk_count > 1:
        slots, departures = materialize((slots, departures))

    has_pair_budget = rollout.budget.ndim == 3
    if has_pair_budget:
        kept = _find_prefix_in_pair_budget(departures, actions, rollout.budget)
    else:
        # A chunk after the truncation has a negative budget or no time left, so it keeps no step.
        budget = _get_chunk_budgets(departures, rollout.budget)
        kept = prevent_fusion(_find_prefixes_in_budget(departures, budget)).min(0)
    kept &= mask_first_steps(stop - rollout.time, block.chunk_count)
    kept = materialize(kept) if block.chunk_count > 1 else prevent_fusion(kept)

    departures &= kept[None]
    last_step = kept ^ kept >> 1
    end_state = sum_axis(jnp.where(arrivals & last_step[None] != 0, states, 0))
    # The steps of each row of the counts: a state, or a pair if the policy is randomised.
    rows = departures if actions is None else departures[:, None] & actions[None]
    changes = RolloutState(
        state=jnp.where(kept != 0, end_state - starts, 0),
        time=_count_steps(kept),
        budget=-_count_steps(rows if has_pair_budget else departures),
        transition_counts=_count_steps(
            rows[..., None, :, :] & lax.broadcast_to_rank(slots, rows.ndim + 1)
        ),
        bernoulli_successes=_count_steps(rows & lax.broadcast_to_rank(planes[:1], rows.ndim)),
    )
    return jax.tree.map(jnp.add, rollout, _sum_chunks(changes))


def mask_first_steps(step_count: Int[Array, " B"], chunk_count: int) -> UInt32[Array, "L B"]:
    """Return the bit sets of a block's first `step_count` steps."""
    remaining = step_count[None] - CHUNK_STEPS * make_indices(chunk_count)
    return (jnp.uint32(1) << jnp.uint32(jnp.clip(remaining, 0, CHUNK_STEPS))) - 1


def match_values(planes: UInt32[Array, "bits L B"], size: int) -> UInt32[Array, "size L B"]:
    """Return, for each value below `size`, the set of steps at which `planes` encode it."""
    digits = np.arange(size) >> np.arange(len(planes))[:, None] & 1
    expected = (digits * _ALL_STEPS).astype(np.uint32)[..., None, None]
    return ~lax.reduce_or(planes[:, None] ^ expected, [0])


def _count_steps(steps: Array) -> Array:
    return lax.population_count(steps).astype(jnp.int32)


def _get_chunk_budgets(steps: UInt32[Array, "N L B"], budget: Int[Array, "N B"]) -> Array:
    """Return what remains of `budget` before each chunk, [N, L, B], if all `steps` are kept."""
    budget = budget[:, None] - _sum_earlier_chunks(_count_steps(steps))
    return materialize(budget) if steps.shape[1] > 1 else budget


def _find_prefix_in_pair_budget(
    departures: UInt32[Array, "S L B"], actions: Any, budget: Int[Array, "S A B"]
) -> UInt32[Array, "L B"]:
    """Return the steps before the first departure from a state with an exhausted pair."""
    pair_steps = departures[:, None] & actions[None]
    steps = pair_steps.reshape(-1, *departures.shape[1:])
    budget = _get_chunk_budgets(steps, budget.reshape(len(steps), -1))
    # A pair has budget left up to, and including, the step that uses its last visit.
    has_budget = jnp.where(budget > 0, _find_prefixes_in_budget(steps, budget - 1) << 1 | 1, 0)
    has_budget = prevent_fusion(has_budget).reshape(pair_steps.shape)
    blocked = prevent_fusion(lax.reduce_or(departures[:, None] & ~has_budget, [0, 1]))
    is_after_end = _sum_earlier_chunks(jnp.int32(blocked != 0)[None])[0] > 0
    return jnp.where(is_after_end, 0, (blocked - 1) & ~blocked)


def _find_prefixes_in_budget(
    steps: UInt32[Array, "N L B"], budget: Int[Array, "N L B"]
) -> UInt32[Array, "N L B"]:
    """Return each chunk's longest prefix that has at most `budget` of `steps`, for each row."""
    # counts[n] has the number of steps in each field of 2ⁿ bits. A binary search reads them.
    counts = [steps]
    for level, mask in enumerate(_EVEN_FIELD_MASKS):
        counts.append((counts[-1] & mask) + (counts[-1] >> 2**level & mask))
    # The search's state is 32 × the remaining budget + the prefix's length. With two variables,
    # XLA:GPU would split the kernel.
    search = CHUNK_STEPS * jnp.clip(budget, -1, CHUNK_STEPS)
    for level in reversed(range(len(_EVEN_FIELD_MASKS))):
        size, length = 2**level, jnp.uint32(search) % CHUNK_STEPS
        longer = search + size - CHUNK_STEPS * jnp.int32(counts[level] >> length & (2**size - 1))
        search = jnp.where(longer >= 0, longer, search)
    prefix = (1 << jnp.uint32(search) % CHUNK_STEPS) - 1
    return jnp.where(jnp.int32(counts[-1]) <= budget, _ALL_STEPS, prefix)


def _group_chunks(values: Int[Array, "N L B"]) -> Int[Array, "N groups size B"]:
    row_count, chunk_count, seed_count = values.shape
    return values.reshape(row_count, -1, min(chunk_count, _GROUP_SIZE), seed_count)


def _sum_chunks(changes: RolloutState) -> RolloutState:
    if len(changes.time) == 1:
        return jax.tree.map(lambda field: field[..., 0, :], changes)
    rows, unpack_rows = pack_rows(changes, 2)
    while rows.shape[1] > 1:
        rows = materialize(sum_axis(_group_chunks(rows), 2))
    return unpack_rows(rows[:, 0])


def _sum_earlier_chunks(values: Int[Array, "N L B"]) -> Int[Array, "N L B"]:
    """Compute an exclusive prefix sum by masked reductions, in fewer kernels than `cumsum`."""
    if values.shape[1] == 1:
        return jnp.zeros_like(values)
    groups = _group_chunks(values)
    position = make_indices(groups.shape[2])
    is_earlier = (position < position.T)[None, None, :, :, None]
    sums = sum_axis(jnp.where(is_earlier, groups[:, :, :, None], 0), 2)
    if groups.shape[1] > 1:
        sums += _sum_earlier_chunks(materialize(sum_axis(groups, 2)))[:, :, None]
    return sums.reshape(values.shape)

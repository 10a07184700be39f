"""Roll out policies one step at a time: all seeds together, or one seed after another.

The steps use the same random words as a block does, and so give the same trajectory.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike
from jaxtyping import Complex

from jaxmdp.core.arrays import make_indices, select_seeds, take_per_seed
from jaxmdp.core.prng import (
    Keys,
    generate_action_bits,
    generate_step_bits,
    generate_word_pairs,
    select_word,
)
from jaxmdp.core.xla import materialize, prevent_fusion
from jaxmdp.regret.engine.chains import align_rank
from jaxmdp.regret.engine.model_tables import ModelTables
from jaxmdp.regret.engine.planning import is_budget_exhausted
from jaxmdp.regret.engine.sampling import (
    make_action_sampler,
    make_outcome_sampler,
    make_table_reader,
)
from jaxmdp.regret.engine.state import EngineParams, EngineState, Totals
from jaxmdp.regret.learner import Transition
from jaxmdp.regret.return_values import convert_state

_MAX_MASKED_ENTRIES = 128  # per seed; up to this size, a masked addition is faster than a scatter
_BUFFER_PAIRS = 32  # a power of two


class _Progress(NamedTuple):
    """The fields of `EngineState` that steps change. For one seed, the first two are scalars."""

    state: Array
    time: Array
    budget: Array
    totals: Totals


class _WordBuffer(NamedTuple):
    pairs: Complex[Array, " pairs"]  # from `generate_word_pairs`
    end: Array  # the time after their last step


def take_steps(
    params: EngineParams, engine_state: EngineState, stop: Array, step_count: int
) -> EngineState:
    """Run up to `step_count` steps, within each seed's budget and until its time is `stop`.

    This serves learners that plan or observe at every step.
    """
    learner, weights = params.learner, engine_state.action_weights
    sample_pair = make_outcome_sampler(params.model_tables)
    read_reward = make_table_reader(params.model_tables.deterministic_reward)
    sample_policy = None if weights is None else make_action_sampler(weights)

    # A seed that skips a step skips all later ones, so step i always has the time `time + i`.
    words = generate_step_bits(params.keys, engine_state.time, step_count)
    offsets = make_indices(step_count, dtype=jnp.uint32)
    action_words = generate_action_bits(params.keys, engine_state.time, offsets)

    def take_step(
        engine_state: EngineState, words: tuple[Array, Array]
    ) -> tuple[EngineState, None]:
        state, (word, action_word) = engine_state.state, words
        is_running = (engine_state.time < stop) & ~is_budget_exhausted(engine_state)
        if sample_policy is None:
            action = jnp.maximum(take_per_seed(engine_state.policy, state), 0)  # -1 before a plan
        else:
            action = jnp.int32(sample_policy(action_word, jnp.uint32(state)))
        pair = jnp.uint32(state), jnp.uint32(action)
        outcome, next_state = sample_pair(word, *pair)
        slot, success, next_state = map(jnp.int32, (outcome >> 1, outcome & 1, next_state))
        is_running, action, slot, success = prevent_fusion((is_running, action, slot, success))

        learner_state = engine_state.learner_state
        if learner.observes_transitions:
            reward = read_reward(jnp.uint32(slot), *pair) + jnp.float32(success)
            # The barrier makes the learner's rounding independent of the code around it.
            transition = materialize(Transition(state, action, reward, next_state))
            updated = learner.observe_transition(learner_state, transition)
            updated = convert_state(learner, "observe_transition", updated, learner_state)
            learner_state = select_seeds(is_running, updated, learner_state)

        increment = jnp.int32(is_running)
        totals = engine_state.totals.count_step(_add_at, increment, (state, action, slot), success)
        budget_index = (state, action)[: engine_state.budget.ndim - 1]
        return engine_state._replace(
            state=jnp.where(is_running, next_state, state),
            time=engine_state.time + increment,
            totals=totals,
            learner_state=learner_state,
            budget=_add_at(engine_state.budget, -increment, *budget_index),
        ), None

    if step_count == 1:
        return take_step(engine_state, (words[0], action_words[0]))[0]
    return lax.scan(take_step, engine_state, (words, action_words))[0]


def _add_at(table: Array, increment: Array, *indices: Array) -> Array:
    """Like `add_to_entries`, but masked for a small table, and without its limit on the size."""
    if math.prod(table.shape[:-1]) <= _MAX_MASKED_ENTRIES:
        is_selected = True
        for axis, index in enumerate(indices):
            positions = lax.broadcasted_iota(jnp.int32, table.shape, axis)
            is_selected &= positions == align_rank(index, table)
        return table + jnp.where(is_selected, align_rank(increment, table), 0)
    seed = jnp.arange(len(increment), dtype=jnp.int32)
    return table.at[*indices, seed].add(
        increment, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False
    )


def take_steps_by_seed(params: EngineParams, engine_state: EngineState, stop: Array) -> EngineState:
    """Run one seed after another, each until its budget is exhausted or its time is `stop`.

    No step is discarded, and a step's cost does not grow with the model. The policies must be
    deterministic. The loops are scalar, and fast only because XLA:CPU compiles them as one kernel.
    """
    progress = _Progress(*(getattr(engine_state, name) for name in _Progress._fields))
    progress = _run_seeds(params.model_tables, params.keys, engine_state.policy, stop, progress)
    return engine_state._replace(**progress._asdict())


@sequential_vmap
def _run_seeds(
    model_tables: ModelTables, keys: Keys, policy: Array, stop: Array, tile: _Progress
) -> _Progress:
    run_seed = partial(_run_seed, make_outcome_sampler(model_tables), keys, policy, stop)
    return lax.fori_loop(jnp.uint32(0), jnp.uint32(len(stop)), run_seed, tile)


def _run_seed(
    sample_pair: Callable, keys: Keys, policy: Array, stop: Array, seed: Array, tile: _Progress
) -> _Progress:
    keys = keys[0][seed, None], keys[1][seed, None]
    policy, stop = jnp.uint32(policy[:, seed]), stop[seed]

    def add_to_entry(table: Array, increment: ArrayLike, *index: Array) -> Array:
        return _set_entry(table, _get_entry(table, *index, seed) + increment, *index, seed)

    def refill_buffer(buffer: _WordBuffer) -> _WordBuffer:
        pairs = generate_word_pairs(keys, buffer.end[None], _BUFFER_PAIRS)[:, 0]
        return _WordBuffer(pairs, buffer.end + 2 * _BUFFER_PAIRS)

    def take_step(carry: tuple[_Progress, _WordBuffer]) -> tuple[_Progress, _WordBuffer]:
        (state, time, budget, totals), buffer = carry
        # In an innermost loop, LLVM would turn the alias table's minimum into a random branch.
        buffer = lax.while_loop(lambda buffer: buffer.end <= time, refill_buffer, buffer)
        pair_index = (time - buffer.end) >> 1 & (_BUFFER_PAIRS - 1)
        word = select_word(_get_entry(buffer.pairs, pair_index), time)
        action = _get_entry(policy, state)
        outcome, next_state = materialize(sample_pair(word, state, action, seed))
        index, success = (state, action, outcome >> 1), jnp.int32(outcome & 1)
        totals = totals.count_step(add_to_entry, 1, index, success)
        return _Progress(next_state, time + 1, add_to_entry(budget, -1, state), totals), buffer

    def is_running(carry: tuple[_Progress, _WordBuffer]) -> Array:
        (state, time, budget, _), _ = carry
        return (time < stop) & (_get_entry(budget, state, seed) > 0)

    first = tile._replace(state=jnp.uint32(tile.state[seed]), time=tile.time[seed])
    empty_buffer = _WordBuffer(jnp.zeros(_BUFFER_PAIRS, jnp.complex64), first.time & ~1)
    last, _ = lax.while_loop(is_running, take_step, (first, empty_buffer))
    return last._replace(
        state=_set_entry(tile.state, jnp.int32(last.state), seed),
        time=_set_entry(tile.time, last.time, seed),
    )


def _get_entry(table: Array, *index: Array) -> Array:
    starts, sizes = [jnp.uint32(position) for position in index], (1,) * table.ndim
    return lax.dynamic_slice(table, starts, sizes).reshape(())


def _set_entry(table: Array, value: Array, *index: Array) -> Array:
    """Return `table.at[index].set(value)`, without the scatter, which would split the kernel."""
    return lax.dynamic_update_slice(table, lax.broadcast_to_rank(value, table.ndim), index)

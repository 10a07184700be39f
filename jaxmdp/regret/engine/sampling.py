"""Sample the transitions of fixed policies, in blocks of L chunks of 32 steps.

A transition is an integer with the alias table's outcome in its low bits and the next state in its
high bits. Under a randomised policy, the action is below the outcome. A chunk is returned as bit
planes: bit i of plane j is bit j of the i-th transition.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt32

from jaxmdp.core.arrays import make_indices, select_policy_rows, sum_axis
from jaxmdp.core.prng import Keys, generate_action_bits, generate_offset_bits, generate_step_bits
from jaxmdp.core.xla import materialize, prevent_fusion, scan_as_single_kernel
from jaxmdp.regret.engine.alias_table import sample_outcome
from jaxmdp.regret.engine.chains import (
    FIELD_BITS,
    align_rank,
    find_starts_in_parallel,
    find_starts_in_sequence,
    gather_entries,
    pack_fields,
    read_field,
)
from jaxmdp.regret.engine.model_tables import ModelTables

CHUNK_STEPS = 32
_WEIGHT_BITS = 30  # the integer weights of a state's actions sum to 2**30


class BlockShape(NamedTuple):
    """The length and the algorithm of a block. Neither affects the sampled transitions."""

    chunk_count: int = 1
    # Run every chunk from every state to find its start, instead of one chunk after another.
    is_parallel: bool = False


@dataclass(frozen=True)
class Sampler:
    """The transition function under each seed's policy.

    In a dense model the slot is the next state, so an outcome already encodes its transition.
    """

    state_count: int
    slot_count: int
    state_shift: int  # the lowest bit of the next state in a transition
    sample_transition: Callable[[Any, Array], Array]  # from a word and a state, each [..., B]
    # None for a deterministic policy. A randomised one takes a pair (word, action word).
    action_bits: int | None = None

    @property
    def transition_bits(self) -> int:
        return self.state_shift + (self.state_count - 1).bit_length()

    def sample_state(self, word: Array, state: Array) -> Array:
        return self.sample_transition(word, state) >> self.state_shift


def quantize_probabilities(probabilities: Float[Array, "S A B"]) -> Int[Array, "S A B"]:
    """Normalise each state's probabilities to integer weights, which are positive if they are."""
    total, scaled = 2**_WEIGHT_BITS, probabilities / sum_axis(probabilities, 1)[:, None]
    weights = jnp.maximum(jnp.int32(jnp.round(scaled * total)), probabilities > 0)
    is_largest = probabilities.argmax(1)[:, None] == make_indices(weights.shape[1])[None]
    return weights + jnp.where(is_largest, total - sum_axis(weights, 1)[:, None], 0)


def sample_action(cumulative_weights: Any, word: Any) -> Any:
    """Return the action that a word from `generate_action_bits` draws, for NumPy or JAX arrays.

    `cumulative_weights`, [A, ...], is the cumulative sum of the state's action weights. Its last
    entry has no effect, and may be omitted. `word` broadcasts against it.
    """
    return (word >> 32 - _WEIGHT_BITS >= cumulative_weights).sum(0)


def make_action_sampler(action_weights: Int[Array, "S A B"]) -> Callable[[Array, Array], Array]:
    """Return the function from an action word and a state, each [..., B], to the action."""
    state_count, action_count, seed_count = action_weights.shape
    table = materialize(jnp.uint32(lax.cumsum(action_weights, 1)).swapaxes(0, 1).ravel())

    def sample_policy(word: Array, state: Array) -> Array:
        # Omitting the last action keeps the result in range before the first plan.
        action = jnp.arange(action_count - 1, dtype=jnp.uint32).reshape(-1, *(1,) * state.ndim)
        seed = lax.broadcasted_iota(jnp.uint32, state.shape, state.ndim - 1)
        index = (action * state_count + state[None]) * seed_count + seed[None]
        return jnp.uint32(sample_action(gather_entries(table, index), align_rank(word, index)))

    return sample_policy


def make_table_reader(table: Array) -> Callable[..., Array]:
    """Return the function from a row, a state and an action to their entry of [N, S, A, #B].

    These have the seeds on their last axis, or are the scalars of one `seed`.
    """
    _, state_count, action_count, model_count = table.shape
    entries = materialize(table.ravel())

    def read_entry(row: Array, state: Array, action: Array, seed: Array | None = None) -> Array:
        index = (row * state_count + state) * action_count + action
        if model_count > 1:
            if seed is None:
                seed = lax.broadcasted_iota(jnp.uint32, index.shape, index.ndim - 1)
            index = index * model_count + seed
        return gather_entries(entries, index)

    return read_entry


def make_outcome_sampler(model_tables: ModelTables) -> Callable[..., tuple[Array, Array]]:
    """Return the function from a word, a state and an action to the outcome and the next state."""
    width, (slot_count, state_count, *_) = len(model_tables.alias), model_tables.successor.shape
    read_alias, read_successor = map(
        make_table_reader, (model_tables.alias, model_tables.successor)
    )

    def sample_pair(
        word: Array, state: Array, action: Array, seed: Array | None = None
    ) -> tuple[Array, Array]:
        word = align_rank(word, state)
        outcome = sample_outcome(read_alias(word & (width - 1), state, action, seed), word, width)
        if slot_count == state_count:
            return outcome, outcome >> 1
        return outcome, jnp.uint32(read_successor(outcome >> 1, state, action, seed))

    return sample_pair


def _make_randomized_sampler(
    model_tables: ModelTables, action_weights: Int[Array, "S A B"]
) -> Sampler:
    slot_count, state_count, action_count, _ = model_tables.successor.shape
    sample_policy = make_action_sampler(action_weights)
    sample_pair = make_outcome_sampler(model_tables)
    action_bits = (action_count - 1).bit_length()
    state_shift = 1 if slot_count == state_count else len(model_tables.alias).bit_length() - 1

    def sample_transition(words: list[Array], state: Array) -> Array:
        word, action_word = words
        action = sample_policy(action_word, state)
        outcome, next_state = sample_pair(word, state, action)
        return (next_state << state_shift | outcome) << action_bits | action

    return Sampler(
        state_count, slot_count, state_shift + action_bits, sample_transition, action_bits
    )


def make_sampler(
    model_tables: ModelTables,
    policy: Int[Array, "S B"],
    block: BlockShape,
    action_weights: Int[Array, "S A B"] | None = None,
) -> Sampler:
    if action_weights is not None:
        return _make_randomized_sampler(model_tables, action_weights)
    width, state_count, action_count, model_count = model_tables.alias.shape
    slot_count, seed_count = len(model_tables.successor), policy.shape[1]
    is_dense = slot_count == state_count
    tables = [model_tables.alias]
    if not is_dense:
        transitions = model_tables.successor.repeat(2, 0) * width + make_indices(2 * slot_count, 4)
        tables.append(jnp.uint32(transitions))

    if block.chunk_count > 1 and model_count == 1 and state_count <= 32:
        # The model's own tables stay in a GPU's L1 cache, and the policy in registers.
        action_bits = make_indices((action_count - 1).bit_length(), 3, jnp.uint32)
        planes = jnp.uint32(jnp.maximum(policy, 0))[None] >> action_bits & 1
        planes = materialize(sum_axis(planes << make_indices(state_count, 2, jnp.uint32)[None], 1))

        def get_index(row: Array, state: Array) -> Array:
            index = (row * state_count + state) * action_count
            for bit, plane in enumerate(planes):
                index += (align_rank(plane, state) >> state & 1) << bit
            return index
    else:
        tables = prevent_fusion([select_policy_rows(policy, table) for table in tables])

        def get_index(row: Array, state: Array) -> Array:
            seed = lax.broadcasted_iota(jnp.uint32, state.shape, state.ndim - 1)
            return (row * state_count + state) * seed_count + seed

    # Flatten outside the loops, or XLA would unravel each flat index into its axes.
    tables = materialize([table.ravel() for table in tables])

    def read_entry(table: Array, row: Array, state: Array) -> Array:
        # Arithmetic that is fused with a gather is not vectorised on a CPU.
        return prevent_fusion(gather_entries(table, prevent_fusion(get_index(row, state))))

    def sample_transition(word: Array, state: Array) -> Array:
        word = align_rank(word, state)
        outcome = sample_outcome(read_entry(tables[0], word & (width - 1), state), word, width)
        return outcome if is_dense else read_entry(tables[1], outcome, state)

    state_shift = 1 if is_dense else width.bit_length() - 1
    return Sampler(state_count, slot_count, state_shift, sample_transition)


def sample_block(
    sampler: Sampler, keys: Keys, state: Int[Array, " B"], time: Int[Array, " B"], block: BlockShape
) -> tuple[UInt32[Array, "L B"], UInt32[Array, "bits L B"]]:
    """Return the start state and the bit planes of each of the L chunks after `time`."""
    step, chunk = jnp.indices((CHUNK_STEPS, block.chunk_count), jnp.uint32)
    offsets = (chunk * CHUNK_STEPS + step).reshape(-1, 1)
    if block.chunk_count == 1:
        words = generate_step_bits(keys, time, CHUNK_STEPS)
    else:
        words = generate_offset_bits(keys, time, offsets)
    if sampler.action_bits is not None:
        sampler, words = _index_words(sampler, words, generate_action_bits(keys, time, offsets))
    if block.is_parallel and sampler.transition_bits <= FIELD_BITS:
        sampler, words = _tabulate_transitions(sampler, words)
    words = materialize(words.reshape(*step.shape, -1))
    state = jnp.uint32(state)
    if block.chunk_count == 1:
        transitions = _sample_chunk(sampler, words[:, 0], state)
        return state[None], _transpose_bits(transitions, sampler.transition_bits)[:, None]

    if block.is_parallel:
        starts = find_starts_in_parallel(sampler.sample_state, words, state, sampler.state_count)
    else:
        starts = find_starts_in_sequence(sampler.sample_state, words, state)
    starts = materialize(starts)

    def add_step(carry: tuple[Array, list[Array]], word: Array) -> tuple[Any, None]:
        state, planes = carry
        transition = sampler.sample_transition(word, state)
        planes = [plane >> 1 | transition >> bit << 31 for bit, plane in enumerate(planes)]
        return (transition >> sampler.state_shift, planes), None

    empty_planes = [jnp.zeros_like(starts)] * sampler.transition_bits
    (_, planes), _ = scan_as_single_kernel(add_step, (starts, empty_planes), words)
    return starts, jnp.stack(materialize(planes))


def _sample_chunk(
    sampler: Sampler, words: UInt32[Array, "steps B"], state: UInt32[Array, " B"]
) -> UInt32[Array, "steps B"]:
    def add_step(transition: Array, word: Array) -> tuple[Array, Array]:
        transition = sampler.sample_transition(word, transition >> sampler.state_shift)
        return transition, transition

    return scan_as_single_kernel(add_step, state << sampler.state_shift, words)[1]


def _transpose_bits(values: UInt32[Array, "steps B"], bit_count: int) -> UInt32[Array, "bits B"]:
    """Return the bit planes of a chunk's values, moving several fields of a word in each shift."""
    field_size = max(1 << (bit_count - 1).bit_length(), 4)
    fields = values.reshape(-1, field_size, values.shape[-1])
    words = prevent_fusion(
        sum_axis(fields << field_size * make_indices(len(fields), 3, jnp.uint32))
    )
    lowest_bits = np.uint32((2**CHUNK_STEPS - 1) // (2**field_size - 1))
    bits = words[:, None] >> make_indices(bit_count, 2, jnp.uint32)[None] & lowest_bits
    return sum_axis(bits << make_indices(field_size, 3, jnp.uint32))


def _index_words(sampler: Sampler, words: Array, action_words: Array) -> tuple[Sampler, Array]:
    """Replace each pair of words by its flat index, since a chain has one input per step."""
    tables = materialize((words.ravel(), action_words.ravel()))

    def sample_transition(index: Array, state: Array) -> Array:
        return sampler.sample_transition([gather_entries(x, index) for x in tables], state)

    indices = jnp.arange(words.size, dtype=jnp.uint32).reshape(words.shape)
    return replace(sampler, sample_transition=sample_transition), indices


def _tabulate_transitions(sampler: Sampler, words: Array) -> tuple[Sampler, Array]:
    """Replace each word by its transitions from all states, as bit fields, to avoid gathers."""
    states = (jnp.full_like(words[:1], state) for state in range(sampler.state_count))
    transitions = pack_fields([sampler.sample_transition(words, state) for state in states])
    return replace(sampler, sample_transition=read_field), transitions

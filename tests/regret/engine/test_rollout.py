"""Blocks of steps, and steps of one seed after another, against a step-by-step NumPy reference."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.core.prng import derive_seed_keys, generate_step_bits
from jaxmdp.regret.engine.model_tables import build_model_tables
from jaxmdp.regret.engine.rollout import RolloutState, roll_out_block
from jaxmdp.regret.engine.sampling import BlockShape, make_sampler
from jaxmdp.regret.engine.state import EngineParams, EngineState, Totals
from jaxmdp.regret.engine.stepping import take_steps_by_seed
from tests.helpers import make_sparse_arrays

DENSE = jm.envs.random_ergodic(0, 5, 2)
SPARSE = jm.MDP.from_arrays(*make_sparse_arrays(1, 37, 3, 3))


def roll_out_single_steps(model_tables, policy, words, state, budget, step_count):
    """Return one seed's expected `RolloutState` fields, with `time` as the number of steps."""
    alias = np.asarray(model_tables.alias)[..., 0]
    successor = np.asarray(model_tables.successor)[..., 0]
    width, budget = len(alias), budget.copy()
    transition_counts, success_counts = (
        np.zeros((len(policy), len(successor)), int),
        np.zeros(len(policy), int),
    )
    for word in words[:step_count].tolist():
        if budget[state] == 0:
            break
        outcome = min(word | width, int(alias[word % width, state, policy[state]])) % width
        budget[state] -= 1
        transition_counts[state, outcome // 2] += 1
        success_counts[state] += outcome % 2
        state = successor[outcome // 2, state, policy[state]]
    return state, transition_counts.sum(), budget, transition_counts, success_counts


@pytest.mark.parametrize(
    ("mdp", "block"),
    [
        pytest.param(DENSE, BlockShape(), id="chunk of 4-bit transitions"),
        pytest.param(SPARSE, BlockShape(), id="chunk of 9-bit transitions"),
        pytest.param(DENSE, BlockShape(256, True), id="tabulated"),
        pytest.param(jm.envs.random_ergodic(0, 12, 5), BlockShape(64, True), id="dense"),
        pytest.param(
            jm.MDP.from_arrays(*make_sparse_arrays(0, 11, 2, 3)), BlockShape(8, True), id="sparse"
        ),
        pytest.param(SPARSE, BlockShape(32, False), id="sequential"),
        pytest.param(jm.MDP.from_arrays([[[1]]], [[0.5]]), BlockShape(8, True), id="one pair"),
    ],
)
def test_roll_out_block_matches_single_steps(mdp, block, disabled_optimizations):
    generator, seed_count, length = np.random.default_rng(0), 12, 32 * block.chunk_count
    model_tables = build_model_tables(mdp.take(None), np.zeros((1, *mdp.valid.shape)))
    noise = generator.random((seed_count, *mdp.valid.shape))
    policy = np.int32((noise * mdp.valid).argmax(2).T)
    state, time = np.int32(generator.integers(0, [[mdp.states], [10**9]], (2, seed_count)))
    # Some seeds stop at a budget, some at a time, and the last two at the end of the block.
    budget = np.int32(generator.integers(0, length // 2, policy.shape))
    step_counts = np.int32(generator.integers(0, 2 * length, seed_count))
    budget[:, -5:], step_counts[-2:] = 2**31 - 1, (length, 10**9)
    keys = derive_seed_keys(np.arange(seed_count), 0)

    @jax.jit
    def roll_out(model_tables, policy):
        transition_counts = jnp.zeros((mdp.states, mdp.slots, seed_count), jnp.int32)
        start = RolloutState(state, time, budget, transition_counts, transition_counts[:, 0])
        end = roll_out_block(
            start, make_sampler(model_tables, policy, block), keys, time + step_counts, block
        )
        return end._replace(time=end.time - time)

    actual, words = (
        roll_out(model_tables, policy),
        np.asarray(generate_step_bits(keys, time, length)),
    )
    for seed in range(seed_count):
        inputs = (x[..., seed] for x in (policy, words, state, budget, step_counts))
        for field, expected in zip(
            actual, roll_out_single_steps(model_tables, *inputs), strict=True
        ):
            np.testing.assert_array_equal(np.asarray(field)[..., seed], expected)


def roll_out_by_seed(model_tables, keys, policy, state, time, step_counts, budget):
    """Return the result of `take_steps_by_seed` in the form of `roll_out_single_steps`."""
    slot_count, state_count, action_count, _ = model_tables.successor.shape
    counts = jnp.zeros((state_count, action_count, slot_count, len(time)), jnp.int32)
    totals = Totals(counts[:, :, 0], counts, counts[:, :, 0], None, None)
    fields = {"state": state, "time": time, "totals": totals, "policy": policy, "budget": budget}
    start = EngineState(**dict.fromkeys(EngineState._fields) | fields)
    params = EngineParams(model_tables, None, keys, None, None)
    end = take_steps_by_seed(params, start, time + step_counts)
    is_taken = policy[:, None] == np.arange(action_count)[None, :, None]
    transition_counts = (end.totals.transition_counts * is_taken[:, :, None]).sum(1)
    success_counts = (end.totals.bernoulli_successes * is_taken).sum(1)
    return end.state, end.time - time, end.budget, transition_counts, success_counts


@pytest.mark.parametrize(
    "models",
    [
        pytest.param(SPARSE.take(None), id="sparse"),
        pytest.param(jm.stack([jm.envs.random_ergodic(i, 5, 2) for i in range(6)]), id="stack"),
    ],
)
def test_take_steps_by_seed_matches_single_steps_under_vmap(models):
    generator, seed_count, pair_shape = np.random.default_rng(0), 6, models.valid.shape[1:]
    model_tables = build_model_tables(models, np.zeros(models.valid.shape))
    policy = np.int32((generator.random((seed_count, *pair_shape)) * models.valid).argmax(2).T)
    state = np.int32(generator.integers(0, models.states, seed_count))
    time, step_counts = np.int32([[0, 1, 62, 63, 2 * 10**9, 7], [300, 300, 129, 64, 300, 0]])
    # Under the first budgets most seeds stop at a state, and under the second at a time.
    budgets = np.int32([generator.integers(0, 30, policy.shape), np.full(policy.shape, 300)])
    keys = derive_seed_keys(np.arange(seed_count), 0)

    roll_out = partial(roll_out_by_seed, model_tables, keys, policy, state, time, step_counts)
    actual, words = jax.jit(jax.vmap(roll_out))(budgets), generate_step_bits(keys, time, 300)
    for index, seed in np.ndindex(2, seed_count):
        tables = jax.tree.map(lambda x, i=seed: np.asarray(x)[..., [i % x.shape[-1]]], model_tables)
        inputs = (
            np.asarray(x)[..., seed] for x in (policy, words, state, budgets[index], step_counts)
        )
        for field, expected in zip(actual, roll_out_single_steps(tables, *inputs), strict=True):
            np.testing.assert_array_equal(np.asarray(field)[index, ..., seed], expected)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU runs seeds in sequence")
def test_take_steps_by_seed_compiles_to_one_kernel():
    """Dispatching each operation of a step would make large models 30 times slower."""
    model_tables = build_model_tables(SPARSE.take(None), np.zeros((1, *SPARSE.valid.shape)))
    program = jax.jit(partial(roll_out_by_seed, model_tables, derive_seed_keys(np.arange(6), 0)))
    per_seed, per_state = np.zeros(6, np.int32), np.zeros((SPARSE.states, 6), np.int32)
    hlo = program.lower(per_state, per_seed, per_seed, per_seed, per_state).compile().as_text()
    entry = hlo[hlo.index("ENTRY") :]
    assert "xla_cpu_small_call" in entry and " while(" not in entry

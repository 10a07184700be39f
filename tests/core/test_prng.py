import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxmdp as jm
from jaxmdp.core.prng import (
    derive_step_keys,
    expand_bits,
    generate_extra_bits,
    generate_step_bits,
    threefry,
)

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
        ((2**32 - 1,) * 2, (2**32 - 1,) * 2, (0xFD36D048, 0x2D17272C)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
    ],
)
def test_threefry_matches_random123_vectors(counter, key, expected):
    words = threefry(tuple(np.uint32(key)[:, None]), *np.uint32(counter))
    assert tuple(word.item() for word in words) == expected


def test_expand_bits_is_uniform_and_uncorrelated():
    starts = np.random.default_rng(0).integers(2**32, size=20_000, dtype=np.uint32)
    uniform = np.asarray(expand_bits(starts, 16)) / 2**32
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.001
    assert abs(np.corrcoef(uniform) - np.eye(16)).max() < 4.5 / 20_000**0.5


def test_generate_step_bits_depends_only_on_time():
    keys = tuple(jax.random.key_data(jax.random.split(jax.random.key(3), 2)).T)
    all_steps, offset_steps = (
        generate_step_bits(keys, jnp.array([0, 0]), 99),
        generate_step_bits(keys, jnp.array([0, 45]), 32),
    )
    np.testing.assert_array_equal(offset_steps.T, [all_steps[:32, 0], all_steps[45:77, 1]])


def test_step_and_extra_bits_are_outputs_of_threefry():
    keys, time = tuple(np.uint32([[7], [9]])), jnp.array([5])
    steps = np.hstack(threefry(keys, np.uint32(0), np.uint32([[2], [3], [4]]))).ravel()
    np.testing.assert_array_equal(generate_step_bits(keys, time, 4)[:, 0], steps[1:5])
    extras = np.hstack(threefry(keys, np.uint32([[2], [3]]), np.uint32([[5]]))).ravel()
    np.testing.assert_array_equal(generate_extra_bits(keys, time, 3)[:, 0], extras[:3])


def test_seed_keys_and_step_keys_are_distinct():
    keys = [jm.seed_keys(10**6), jm.seed_keys(1000, 1), jm.seed_keys(1000, 2**32)]
    first = tuple(jax.random.key_data(keys[0][:1000]).T)
    keys += [derive_step_keys(first, jnp.full(1000, time)) for time in (0, 1)]
    packed = np.concatenate([jax.random.key_data(key_array) for key_array in keys]).view(np.uint64)
    assert len(np.unique(packed)) == len(packed)

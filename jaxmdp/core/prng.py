"""Counter-based random bits, indexed by seed and time: scheduling cannot change a trajectory."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Complex, Int, UInt32

from jaxmdp.core.arrays import make_indices
from jaxmdp.core.programs import jit_bounded
from jaxmdp.core.xla import pack_words, unpack_words
from jaxmdp.validation import parse_integer

type Keys = tuple[UInt32[Array, " B"], UInt32[Array, " B"]]  # the two words of each seed's key

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24, 13, 15, 26, 6, 17)
_PARITY = np.uint32(0x1BD11BDA)
_STEP_STREAM, _KEY_STREAM, _FIRST_EXTRA_STREAM = np.arange(3, dtype=np.uint32)
_GOLDEN_RATIO = np.uint32(0x9E3779B9)
_MURMUR_ROUNDS = np.array([(16, 0x85EBCA6B), (13, 0xC2B2AE35)], np.uint32)


def generate_step_bits(keys: Keys, time: Int[Array, " B"], steps: int) -> UInt32[Array, "steps B"]:
    """Return one random word for each of the `steps` steps after `time`."""

    def generate_separately(keys: Keys, time: Array) -> Array:
        return generate_offset_bits(keys, time, make_indices(steps, dtype=jnp.uint32))

    def generate_in_pairs(keys: Keys, time: Array) -> Array:
        even, odd = unpack_words(generate_word_pairs(keys, time, (steps + 1) // 2 + 1))
        pairs = [
            _select_output(x, time[None]) for x in ((even[:-1], odd[:-1]), (odd[:-1], even[1:]))
        ]
        return jnp.stack(pairs, 1).reshape(-1, len(time))[:steps]

    if steps == 1:
        return generate_separately(keys, time)
    return lax.platform_dependent(keys, time, cpu=generate_in_pairs, default=generate_separately)


def generate_word_pairs(
    keys: Keys, time: Int[Array, " B"], count: int
) -> Complex[Array, "count B"]:
    """Return the words of 2 × `count` steps, packed in pairs, from `time` rounded down to even."""
    counter = (_to_uint32_row(time) >> 1) + make_indices(count, dtype=jnp.uint32)
    return pack_words(*threefry(keys, _STEP_STREAM, counter))


def select_word(pair: Array, time: Array) -> Array:
    """Return the word of the step after `time`, given its entry of `generate_word_pairs`."""
    return _select_output(unpack_words(pair), time)


def generate_offset_bits(
    keys: Keys, time: Int[Array, " B"], offsets: UInt32[Array, "steps 1"]
) -> UInt32[Array, "steps B"]:
    """Return the random word of the step after each `time + offsets`."""
    step = _to_uint32_row(time) + offsets
    return _select_output(threefry(keys, _STEP_STREAM, step >> 1), step)


def generate_action_bits(
    keys: Keys, time: Int[Array, " B"], offsets: UInt32[Array, "steps 1"]
) -> UInt32[Array, "steps B"]:
    """Return the word that draws a randomised action in the step after each `time + offsets`.

    It is the first word of `generate_extra_bits`, and independent of the step's own word.
    """
    return threefry(keys, _FIRST_EXTRA_STREAM, _to_uint32_row(time) + offsets)[0]


def generate_extra_bits(keys: Keys, time: Int[Array, "#B"], count: int) -> UInt32[Array, "count B"]:
    """Return `count` additional independent words for the step after `time`."""
    index = make_indices(count, dtype=jnp.uint32)
    outputs = threefry(keys, _FIRST_EXTRA_STREAM + (index >> 1), _to_uint32_row(time))
    return _select_output(outputs, index)


def expand_bits(word: UInt32[Array, " B"], count: int) -> UInt32[Array, "count B"]:
    """Derive `count` low-quality words from one, for breaking ties.

    This is SplitMix with MurmurHash3's finaliser.
    """
    words = word[None] + make_indices(count, dtype=jnp.uint32) * _GOLDEN_RATIO
    for shift, factor in _MURMUR_ROUNDS:
        words = (words ^ words >> shift) * factor
    return words ^ words >> 16


def derive_step_keys(keys: Keys, time: Int[Array, " B"]) -> Array:
    """Return a JAX key for each seed at `time`, independent of the step's random words."""
    data = jnp.concatenate(threefry(keys, _KEY_STREAM, _to_uint32_row(time))).T
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def convert_to_signed_uniform(words: Array, dtype: DTypeLike) -> Array:
    """Map random words to a symmetric uniform distribution on the open interval (-1, 1)."""
    return ((words >> 8 | 1).astype(jnp.int32) - 2**23).astype(dtype) / 2**23


def _select_output(outputs: tuple[Array, Array], index: Array) -> Array:
    """Return the first output at an even `index`, and the second at an odd one."""
    return jnp.where(index & 1 == 0, *outputs)


def _to_uint32_row(values: Array) -> Array:
    return lax.convert_element_type(values, jnp.uint32)[None]


def threefry(keys: Keys, stream: Any, counter: Array) -> tuple[Array, Array]:
    """Threefry-2x32-13 (Salmon et al. 2011), which has the fewest rounds that pass BigCrush.

    The rounds are unrolled here because on a CPU, JAX's primitive is a loop that does not fuse.
    """
    first, second = map(_to_uint32_row, keys)
    key_schedule = first, second, first ^ second ^ _PARITY
    a, b = stream + first, counter + second
    for round_number, rotation in enumerate(_ROTATIONS, 1):
        a = a + b
        b = (b << rotation | b >> (32 - rotation)) ^ a
        if round_number % 4 == 0:
            injection = round_number // 4
            a, b = (
                a + key_schedule[injection % 3],
                b + (key_schedule[(injection + 1) % 3] + injection),
            )
    return a, b


def get_key_data(key: Array) -> Array:
    """Return the two words of each key. Raise ValueError unless it is a threefry2x32 key."""
    if str(jax.random.key_impl(key)) != "threefry2x32":
        raise ValueError("the key must be of JAX's default kind, threefry2x32")
    return jax.random.key_data(key)


def is_key(array: Array | np.ndarray) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def derive_seed_keys(indices: np.ndarray, seed: int) -> tuple[Array, Array]:
    """Return the two key words of each seed in `indices`, under the root seed `seed`."""
    root = np.array(divmod(parse_root_seed(seed), 2**32), np.uint32)
    return _fold_in_indices(root, indices.astype(np.uint32))


@jit_bounded
def _fold_in_indices(root: ArrayLike, indices: ArrayLike) -> tuple[Array, Array]:
    key = jax.random.wrap_key_data(jnp.asarray(root), impl="threefry2x32")
    words = jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(key, indices))
    return words[:, 0], words[:, 1]


def parse_root_seed(seed: object) -> int:
    return parse_integer("seed", seed, 0, 2**64 - 1)

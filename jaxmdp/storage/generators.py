"""Record which random generator produced each run: a code in tiles, and a name in datasets."""

from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

if TYPE_CHECKING:
    from xarray import Dataset

GENERATOR_KEY = "generator"
# Indexed by code. Append a name whenever the words of `core.prng` change.
GENERATOR_NAMES = ("threefry13-xor", "threefry13")
LEGACY_CODE = 0  # of every run in a file that records no generator
CURRENT_CODE = len(GENERATOR_NAMES) - 1


def make_generator_codes(shape: int | tuple[int, ...], code: int = CURRENT_CODE) -> ndarray:
    return np.full(shape, code, np.int8)


def decode_generators(runs: "Dataset") -> "Dataset":
    """Replace the variable of codes with a coordinate of names.

    As a data variable, strings would break arithmetic and reductions on the dataset. It is the
    last coordinate, since xarray truncates a plot's title after the first few.
    """
    codes = runs.variables[GENERATOR_KEY]
    names = np.array(GENERATOR_NAMES, object)[codes.values]
    return runs.drop_vars(GENERATOR_KEY).assign_coords({GENERATOR_KEY: (codes.dims, names)})


def encode_generators(runs: "Dataset") -> "Dataset":
    """Invert `decode_generators`. An unknown name gets the code -1."""
    names = runs.variables[GENERATOR_KEY]
    codes = make_generator_codes(names.shape, -1)
    for code, name in enumerate(GENERATOR_NAMES):
        codes[names.values == name] = code
    return runs.drop_vars(GENERATOR_KEY).assign({GENERATOR_KEY: (names.dims, codes)})

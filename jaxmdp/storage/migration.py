"""Upgrade a dataset that was read from an earlier result format."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING

from jaxmdp.storage.generators import (
    GENERATOR_KEY,
    LEGACY_CODE,
    decode_generators,
    make_generator_codes,
)

if TYPE_CHECKING:
    from xarray import Dataset

_FORMAT_1_VARIABLES = {
    *("regret", "final_regret", "reward", "episodes", "explorations", "visits", "status"),
    *("visits_at", "reward_at", "episodes_at", "explorations_at"),
    *("window_count", "window_max", "window_sum", "rank_count", "rank_sum"),
    *("trajectory_state", "trajectory_action", "trajectory_reward"),
    *("episode_start", "exploration_time", "gain", "gaps", "tile"),
    *("model_successor", "model_probability", "model_payout", "model_reward", "model_valid"),
    *("model_reward_range", "model_bernoulli", "model_next_state"),
    *("samples", "rounds", "stopped", "policy", "counts", "stopping_time", "correct"),
    *("delta_value", "lower_bound", "identifiable", "optimal_policy", "characteristic_time"),
}


def migrate_format_1(runs: "Dataset") -> "Dataset":
    """Rename `method` to `stopping_rule`, and list the variables that the run's checksum covers."""
    if runs.attrs.get("kind") == "identification" and "method" in {*runs.coords, *runs.dims}:
        runs = runs.rename(method="stopping_rule")
    with suppress(KeyError, ValueError, TypeError):  # without a manifest it loads but cannot resume
        variables = sorted(_FORMAT_1_VARIABLES.intersection(map(str, runs.data_vars)))
        manifest = {"variables": variables} | json.loads(runs.attrs["experiment"])
        runs = runs.assign_attrs(experiment=json.dumps(manifest))
    return runs


def migrate_format_2(runs: "Dataset") -> "Dataset":
    """Add the coordinate `generator`. A user's variable or dimension of that name is renamed."""
    taken_names, free_name = {*runs.variables, *runs.dims}, GENERATOR_KEY
    while free_name in taken_names:
        free_name = f"user_{free_name}"
    if free_name != GENERATOR_KEY:
        runs = runs.rename({GENERATOR_KEY: free_name})
    # A selection can lack any variable. `seed` then gives the dimensions, or else there are none.
    sizes = next((runs[name].sizes for name in ("samples", "status", "seed") if name in runs), {})
    codes = make_generator_codes(tuple(sizes.values()), LEGACY_CODE)
    return decode_generators(runs.assign({GENERATOR_KEY: (tuple(sizes), codes)}))

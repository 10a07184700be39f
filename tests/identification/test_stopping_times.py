"""Errors are too rare to expose a wrong threshold, so these tests check mean stopping times."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import jaxmdp as jm
from tests.helpers import GRAPHS
from tests.identification.helpers import make_bandit

DELTAS = [0.1, 0.01, 1e-6]
# Means of 2000 batched runs at sigma = 1, from an independent implementation. Each method and
# model shape compiles a program, so the larger models share the methods between them.
BATCHED_MEANS = {
    "ring_4": {
        "cst": [7.43e6, 7.77e6, 9.11e6],
        "imp": [1.06e6, 1.12e6, 1.34e6],
        "box": [3.87e5, 4.04e5, 4.92e5],
        "glr": [6.81e4, 7.93e4, 1.20e5],
        "holdout": [4.00e4, 5.01e4, 9.32e4],
    },
    "ring_8": {
        "cst": [2.87e8, 2.98e8, 3.40e8],
        "glr": [7.28e5, 8.04e5, 1.15e6],
    },
    "bench_4": {
        "cst": [8.42e6, 8.77e6, 1.03e7],
        "imp": [2.58e6, 2.71e6, 3.21e6],
        "box": [5.98e5, 6.26e5, 7.54e5],
        "glr": [1.37e5, 1.52e5, 2.04e5],
        "holdout": [6.31e4, 7.82e4, 1.31e5],
    },
    "bench_8": {
        "cst": [6.65e7, 6.91e7, 7.96e7],
        "glr": [5.10e5, 5.42e5, 6.57e5],
    },
    "bench_16": {
        "imp": [3.79e7, 3.94e7, 4.56e7],
    },
}
# Means and standard deviations at sigma = 0.1 and delta = 0.1,
# from scripts/reference/identification.py.
UNBATCHED_MOMENTS = {
    "ring_4": {"cst": (51471, 2194), "imp": (6864, 714)},
    "bench_4": {"cst": (60868, 2571), "imp": (17164, 958)},
    "bench_8": {"imp": (135129, 3565)},
}
RING = GRAPHS["ring_4"]
# With similar gaps, two independent runs almost never have equal counts.
SIMILAR_GAPS = jm.DeterministicMDP.from_arrays(
    RING.next_state, [[1, 0.9], [1, 0.89], [1, 0.88], [1, 0.87]]
)


def parametrize_table(table):
    return pytest.mark.parametrize(
        ("name", "method"), [(name, method) for name in table for method in table[name]]
    )


@parametrize_table(BATCHED_MEANS)
def test_identify_batched_matches_reference_means(name, method):
    runs = jm.identify(GRAPHS[name], method, DELTAS, seeds=2048)
    np.testing.assert_allclose(runs.stopping_time.mean("seed"), BATCHED_MEANS[name][method], 0.05)
    assert runs.stopped.all() and ((~runs.correct).mean("seed") <= runs.delta).all()
    assert (runs.counts.sum(["state", "action"]) == runs.samples).all()
    assert (runs.lower_bound < runs.stopping_time.mean("seed")).all()


@parametrize_table(UNBATCHED_MOMENTS)
def test_identify_sample_by_sample_matches_reference_means(name, method, production_xla_flags):
    runs = jm.identify(GRAPHS[name], method, sigma=0.1, seeds=64, growth=None, tile=64)
    mean, deviation = UNBATCHED_MOMENTS[name][method]
    assert float(runs.stopping_time.mean()) == pytest.approx(mean, rel=0.05)
    assert 0.6 < runs.stopping_time.std() / deviation < 1.5
    assert runs.correct.all() and runs.attrs["mode"] == "sample by sample"


@pytest.mark.parametrize("method", ["box", "glr"])
def test_identify_agrees_between_modes_on_bernoulli_rewards(method):
    graph = jm.DeterministicMDP.from_arrays([[0, 1], [0, 1]], [[0.2, 0.9], [0.7, 0.5]])
    identify = partial(jm.identify, graph, method, rewards="bernoulli", seeds=256)
    by_sample, batched = (identify(growth=growth).samples.mean() for growth in (None, 1.01))
    assert 0.9 < batched / by_sample < 1.15


@pytest.mark.parametrize("rewards", ["gaussian", "bernoulli"])
def test_identify_counts_a_trillion_samples_exactly_with_expected_moments(
    rewards, disabled_optimizations
):
    """On a bandit τ scales as gap⁻² up to logarithms, and its spread reflects the noise."""
    gap = 3e-5
    runs = jm.identify(
        make_bandit(0.5, 0.5 + gap), "cst", sigma=0.5, rewards=rewards, seeds=512, growth=1.01
    )
    times = runs.samples.values
    assert runs.correct.all() and times.dtype == np.int64 and (runs.counts % 2).any()
    np.testing.assert_array_equal(runs.counts.sum(["state", "action"]), times)
    level = np.log(8 * float(times.mean()) ** 3 / 0.1)
    assert times.mean() == pytest.approx(4 * level / gap**2, rel=0.03) and times.mean() > 3e11
    assert times.std() / times.mean() == pytest.approx(level**-0.5, rel=0.12)


@pytest.mark.parametrize(("method", "growth"), [("imp", None), ("glr", 1.1), ("holdout", 1.1)])
def test_identify_censors_tie_without_affecting_other_seeds(method, growth, disabled_optimizations):
    max_samples, easy = 10**12 if growth else 5000, make_bandit(0, 1)
    options = {"method": method, "delta": 1e-4, "growth": growth, "max_samples": max_samples}
    mixed = jm.identify(jm.stack([make_bandit(1, 1), easy] * 8), **options)
    # A stack reuses the program. One method also covers a model that all seeds share.
    expected = jm.identify(easy if method == "glr" else jm.stack([easy] * 16), seeds=16, **options)
    tied = mixed.sel(seed=slice(0, None, 2))
    assert (tied.samples == max_samples).all() and tied.stopping_time.isnull().all()
    assert not tied.stopped.any() and not tied.correct.any() and (tied.policy == -1).all()
    np.testing.assert_array_equal(mixed.counts[1::2], expected.counts[1::2])
    row = jm.summary(mixed).iloc[0]
    assert (
        row.censored == 8 and row.time == expected.samples[1::2].mean() and np.isnan(row.time_q95)
    )


@pytest.mark.parametrize(
    ("name", "growth"),
    [
        ("single_cycle_no_choice", None),
        ("single_cycle_no_choice", 1.1),
        ("ragged_holes", None),
        ("ragged_holes", 1.1),
        ("large_offset", None),
        ("large_offset", 1.1),
        ("infinite_local_gap", None),
        ("best_cycle_unreachable", 1.1),
    ],
)
def test_identify_handles_degenerate_graphs(name, growth, disabled_optimizations):
    graph = GRAPHS[name]
    runs = jm.identify(graph, "imp", sigma=0.05, seeds=16, growth=growth, max_samples=10**5)
    assert not runs.counts.values[:, ~graph.valid].any()
    if graph.valid.sum() == graph.states:
        assert (runs.stopping_time == graph.states).all() and runs.correct.all()
    else:
        assert (runs.correct == jm.blackwell(graph).identifiable).all()
        assert (runs.stopped == runs.correct).all()


def test_identify_resolves_small_gap_beside_large_penalty(disabled_optimizations):
    assert jm.identify(
        make_bandit(0, 0.1, -1e7), "imp", sigma=0.1, seeds=8, growth=None, max_samples=1e5
    ).correct.all()


def test_identify_accepts_delta_per_seed_without_recompiling(compilations, disabled_optimizations):
    sweep = jm.identify(RING, delta=[0.1, 1e-300], seeds=16)
    jm.identify(RING, seeds=16)  # on an accelerator, the sweep's program holds two cells
    compilations.clear()
    per_seed = jm.identify(RING, delta=np.tile([0.1, 1e-300], 8), seeds=16)
    jm.identify(
        jm.envs.random_deterministic(0, 4, 2), delta=0.3, sigma=2, seeds=16, seed=9, growth=2
    )
    assert not compilations
    np.testing.assert_array_equal(per_seed.samples[::2], sweep.samples[0, ::2])
    np.testing.assert_array_equal(per_seed.samples[1::2], sweep.samples[1, 1::2])


def test_identify_sweep_round_trips_through_file(tmp_path, disabled_optimizations):
    runs = jm.identify([RING, make_bandit(0, 1, 2)], ["imp", "glr"], [0.1, 0.2], seeds=16)
    assert runs.counts.dims == ("model", "stopping_rule", "delta", "seed", "state", "action")
    jm.save_results(runs, tmp_path / "runs.nc")
    xr.testing.assert_identical(jm.load_results(tmp_path / "runs.nc"), runs)
    assert jm.summary(runs).index[-1] == ("1x3", "glr", 0.2)


def test_identify_gives_distinct_runs_for_distinct_root_seeds(disabled_optimizations):
    counts = np.concatenate(
        [jm.identify(SIMILAR_GAPS, seeds=16, seed=s).counts for s in (0, 1, 2**32)]
    )
    assert len(np.unique(counts, axis=0)) == 48


def test_stopping_times_plot_has_no_nan_for_one_seed_or_all_censored(disabled_optimizations):
    single = jm.identify(SIMILAR_GAPS, seeds=16).isel(seed=[0])
    censored = jm.identify(SIMILAR_GAPS, seeds=16, max_samples=100)
    for runs, expected_phrases in (
        (single, ["1 seed"]),
        (censored, ["16 seeds;", "100.0% censored"]),
    ):
        ax = jm.plots.stopping_times(runs)
        captions = ax.get_title("left") + "".join(text.get_text() for text in ax.get_legend().texts)
        assert all(np.isfinite(line.get_xydata()).all() for line in ax.lines)
        assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()
        assert "nan" not in captions and all(phrase in captions for phrase in expected_phrases), (
            captions
        )

"""The coordinate `generator` in migrated, selected and mixed results."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxmdp as jm
from tests.helpers import DATA, LEGACY_GENERATOR

pytestmark = pytest.mark.quick


def load_unmigrated_runs():
    """Keep only two variables, since each one takes time to write."""
    with xr.open_dataset(DATA / "format_1.nc", engine="h5netcdf") as stored:
        return stored[["regret", "status"]].load()


def load_as_format_2(runs, path):
    runs.assign_attrs(jaxmdp_format=2).to_netcdf(path, engine="h5netcdf")
    return jm.load_results(path)


@pytest.fixture(scope="module")
def mixed_runs():
    runs = jm.load_results(DATA / "format_1.nc")
    runs.generator.values[1, 2:] = "threefry13"
    return runs


@pytest.mark.parametrize(
    "select",
    [
        lambda runs: runs.isel(seed=0),
        lambda runs: runs.isel(seed=0, learner=0),
        lambda runs: runs[["regret"]],
        lambda runs: runs[["regret"]].mean("seed"),
    ],
)
def test_load_results_adds_generator_to_format_2_selection(select, tmp_path):
    stored = select(load_unmigrated_runs())
    runs = load_as_format_2(stored, tmp_path / "runs.nc")
    assert (runs.generator == LEGACY_GENERATOR).all()
    xr.testing.assert_equal(runs.drop_vars("generator"), stored)
    jm.save_results(runs, tmp_path / "runs.nc")
    xr.testing.assert_identical(jm.load_results(tmp_path / "runs.nc"), runs)


@pytest.mark.parametrize("dimension", ["seed", "generator"])
def test_load_results_renames_user_variable_called_generator(dimension, tmp_path):
    stored = load_unmigrated_runs()
    runs = load_as_format_2(stored.assign(generator=(dimension, [4, 3, 2, 1])), tmp_path / "a.nc")
    assert runs.user_generator.values.tolist() == [4, 3, 2, 1]
    assert (runs.generator == LEGACY_GENERATOR).all()


def test_save_results_round_trips_masked_and_reindexed_generators(mixed_runs, tmp_path):
    masked = mixed_runs[["regret"]].where(mixed_runs.generator == "threefry13")
    assert masked.regret.notnull().all("time").values.tolist() == [[0, 0, 0, 0], [0, 0, 1, 1]]
    jm.save_results(masked.reindex(seed=[1, 2, 9]), tmp_path / "runs.nc")
    names = jm.load_results(tmp_path / "runs.nc").generator.fillna("").values[1].tolist()
    assert names == [LEGACY_GENERATOR, "threefry13", ""]


def test_compare_learners_pairs_seeds_across_generators(mixed_runs):
    row = jm.compare_learners(mixed_runs).iloc[0]
    baseline, regret = mixed_runs.final_regret.values
    expected = stats.ttest_rel(regret, baseline).confidence_interval()
    assert (
        row.seeds == 4 and row.ci_low <= expected.low + 1e-9 and row.ci_high >= expected.high - 1e-9
    )
    np.testing.assert_allclose(row.difference, (regret - baseline).mean())


def test_make_table_does_not_take_generator_of_one_seed_as_label(mixed_runs):
    with pytest.raises(ValueError, match="generator"):
        jm.make_table(mixed_runs.isel(seed=3), rows="generator")

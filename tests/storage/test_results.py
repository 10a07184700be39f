import warnings

import h5py
import numpy as np
import pytest
import xarray as xr

import jaxmdp as jm
from tests.helpers import DATA, LEGACY_GENERATOR

FORMAT_1_PATH = DATA / "format_1.nc"


@pytest.mark.usefixtures("disabled_optimizations")
def test_save_results_round_trips(tmp_path):
    learners = {"é $x": jm.KLUCRL(), "other": jm.KLUCRL(jm.Vanishing(scale=2.0))}
    runs = jm.simulate(
        jm.envs.riverswim(3), learners, 500, 4, 2**64 - 1, windows=jm.Windows(), trajectories=[1]
    )
    for selection in (runs, runs.sel(learner="other")):
        jm.save_results(selection, tmp_path / "runs.nc")
        xr.testing.assert_identical(jm.load_results(tmp_path / "runs.nc"), selection)


@pytest.mark.quick
def test_load_results_reads_format_1_regret():
    runs = jm.load_results(FORMAT_1_PATH)
    np.testing.assert_allclose(
        (runs.visits * runs.gaps).sum(["state", "action"]), runs.final_regret
    )
    assert jm.summary(runs).index.tolist() == ["KLUCRL-VM", "KLUCRL-DT"]
    assert jm.exploration_proxy(runs, "max_of_means").notnull().all()
    assert runs.trajectory_state.shape == (2, 1, 200) and runs.episode_start.dtype == bool


def test_load_results_reads_format_1_identification():
    runs = jm.load_results(DATA / "format_1_identification.nc")
    np.testing.assert_array_equal(runs.counts.sum(["state", "action"]), runs.stopping_time)
    assert jm.summary(runs).index.tolist() == [("imp", 0.1), ("glr", 0.1)]


def test_save_results_keeps_old_file_on_encoding_error(tmp_path):
    runs, path = jm.load_results(FORMAT_1_PATH), tmp_path / "runs.nc"
    jm.save_results(runs, path)
    before = path.read_bytes()
    with pytest.raises(TypeError):
        jm.save_results(runs.assign_attrs(nested={"netCDF": "cannot"}), path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("size_fraction", [0.01, 0.5, 0.999])
def test_save_results_keeps_old_file_on_write_error(tmp_path, size_fraction):
    resource = pytest.importorskip("resource")
    runs, path = jm.load_results(FORMAT_1_PATH), tmp_path / "runs.nc"
    jm.save_results(runs, path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(size_fraction * len(before)), limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*runs\.nc: File too large"):
            jm.save_results(runs, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.quick
def test_load_results_rejects_other_files(tmp_path):
    path = tmp_path / "runs.nc"
    jm.save_results(jm.load_results(FORMAT_1_PATH).assign_attrs(jaxmdp_format=99), path)
    with pytest.raises(ValueError, match="format version 99"):
        jm.load_results(path)
    xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="does not hold jaxmdp results"):
        jm.load_results(path)
    for damaged in (b"", b"text", FORMAT_1_PATH.read_bytes()[:5000]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            jm.load_results(path)


def test_load_results_detects_flipped_bit(tmp_path):
    runs, path = jm.load_results(FORMAT_1_PATH), tmp_path / "runs.nc"
    jm.save_results(runs, path)
    content = path.read_bytes()
    offsets = [content.index(x) for x in (runs.gain.values.tobytes(), b"KLUCRL-DT", b'"horizon"')]
    for offset in [*offsets, *range(48), *range(-16, 0), *range(0, len(content), 997)]:
        damaged = bytearray(content)
        damaged[offset] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"runs\.nc is damaged"):
            jm.load_results(path)
    path.write_bytes(content[:-100] + bytes(100))
    with pytest.raises(ValueError, match="does not match its checksum"):
        jm.load_results(path)


@pytest.mark.quick
def test_save_results_keeps_edits_and_file_mode(tmp_path):
    path = tmp_path / "runs.nc"
    path.touch(0o640)
    mode = path.stat().st_mode
    edited = jm.load_results(FORMAT_1_PATH).isel(seed=[2]).assign(gain=0.5)
    jm.save_results(edited, path)
    xr.testing.assert_identical(jm.load_results(path), edited)
    assert path.stat().st_mode == mode
    xr.Dataset(attrs={"note": "pilot"}).to_netcdf(path, "a", engine="h5netcdf")
    xr.testing.assert_identical(jm.load_results(path), edited.assign_attrs(note="pilot"))


@pytest.mark.parametrize(
    "name", ["format_1", "format_1_extensible", "format_1_identification", "format_2"]
)
def test_migration_only_renames_method_and_adds_generator(name):
    stored = xr.load_dataset(DATA / f"{name}.nc", engine="h5netcdf")
    runs = jm.load_results(DATA / f"{name}.nc")
    assert name.startswith(f"format_{stored.attrs['jaxmdp_format']}")
    assert runs.attrs.keys() == stored.attrs.keys()
    if "method" in stored.dims:
        assert (
            runs.sel(stopping_rule="imp").samples.values.tolist()
            == stored.samples[0].values.tolist()
        )
        stored = stored.rename(method="stopping_rule")
    xr.testing.assert_equal(runs.drop_vars("generator"), stored)
    assert runs.generator.dims == runs["samples" if "samples" in runs else "status"].dims
    assert (runs.generator == LEGACY_GENERATOR).all()


def test_load_results_checks_declared_size_before_allocating(tmp_path):
    with h5py.File(tmp_path / "runs.nc", "w") as file:
        file.create_dataset("regret", (10**9, 10**6), float, chunks=(1, 100))
    with pytest.raises(MemoryError, match=r"take 8,000,000\.0 GB"):
        jm.load_results(tmp_path / "runs.nc")


def test_load_results_warns_of_damaged_format_1_scalar(tmp_path):
    source, path = DATA / "format_1_extensible.nc", tmp_path / "runs.nc"
    with warnings.catch_warnings(action="error"):
        gain = jm.load_results(source).gain.values
    path.write_bytes(source.read_bytes().replace(gain.tobytes(), (gain / 2).tobytes()))
    with pytest.warns(UserWarning, match="selected, edited or damaged"):
        jm.load_results(path)

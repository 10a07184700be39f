"""Growing a stored sweep: which cells run, and where stored data ends up."""

import shutil

import numpy as np
import pytest
import xarray as xr

import jaxmdp as jm
from jaxmdp.experiments import sweep
from jaxmdp.runtime import scheduler
from jaxmdp.runtime.target import Target
from jaxmdp.storage.checkpoint import Checkpoint
from tests.helpers import DATA, LEGACY_GENERATOR

pytestmark = pytest.mark.usefixtures("disabled_optimizations")

RING = jm.envs.ring(4)


def make_method(exploration=0.1):
    return jm.identification.Elimination(exploration=exploration)


def make_grid(*values):
    return jm.make_grid(make_method, exploration=list(values))


def identify(method, **options):
    return jm.identify(method=method, **{"graph": RING, "seeds": 16, "tile": 16} | options)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "runs.nc"


@pytest.fixture
def executed_cells(monkeypatch):
    """The cell indices of each tile that runs."""
    indices, run_task = [], scheduler.Scheduler.run_task
    monkeypatch.setattr(
        scheduler.Scheduler,
        "run_task",
        lambda self, task: indices.append(task.cell_indices) or run_task(self, task),
    )
    return indices


@pytest.mark.parametrize("stored_values", [[0.1], [0.1, 0.2]])
def test_user_data_follows_reordered_grid_with_repeated_baseline(out, stored_values):
    """The baseline also equals one value of the grid."""
    stored = identify({"baseline": make_method(), "new": make_grid(*stored_values)})
    stored["score"] = stored.samples.mean("seed") + xr.DataArray([0, 1], dims="stopping_rule")
    jm.save_results(stored, out)
    methods = {"tuned": make_grid(0.4, *stored_values[::-1]), "default": make_method()}
    grown = identify(methods, out=out)
    xr.testing.assert_identical(grown.drop_vars("score"), identify(methods))
    score = grown.score.sel(stopping_rule=["default", "tuned"])
    np.testing.assert_array_equal(score.sel(exploration=stored_values), stored.score)
    assert score.sel(exploration=0.4).isnull().all()


def test_user_data_of_equal_methods_follows_labels(out):
    stored = identify({"a": make_method(), "b": make_method()})
    jm.save_results(stored.assign(cost=("stopping_rule", [1, 2])), out)
    grown = identify({"c": make_method(0.2), "b": make_method(), "a": make_method()}, out=out)
    np.testing.assert_array_equal(grown.cost, [np.nan, 2, 1])


def test_stored_baseline_does_not_run_again_if_grid_includes_it(out, executed_cells):
    identify(make_method(), out=out)
    identify([make_grid(0.1, 0.2), make_method()], out=out)
    assert executed_cells == [[0], [1]]


def test_user_dimension_with_name_of_new_dimension_is_rejected(out):
    notes = xr.DataArray([1, 2, 3], [("exploration", [7, 8, 9])])
    jm.save_results(identify(make_method()).assign(notes=notes), out)
    content = out.read_bytes()
    with pytest.raises(ValueError, match="you added 'exploration'"):
        identify(make_grid(0.1, 0.2), out=out)
    assert out.read_bytes() == content


def test_format_1_file_grows_by_smaller_model_delta_and_sigma(out, executed_cells):
    shutil.copy(DATA / "format_1_identification_extensible.nc", out)
    stored = jm.load_results(out)
    graphs = [jm.envs.ring(2), RING]
    grown = identify("glr", graph=graphs, delta=[0.2, 0.1], sigma=[2, 1], out=out)
    assert sorted(executed_cells) == [[index] for index in range(7)]
    np.testing.assert_array_equal(grown.counts[1, 1, 1], stored.counts[0, 0])
    expected_generators = np.full((2, 2, 2, 16), "threefry13", object)
    expected_generators[1, 1, 1] = LEGACY_GENERATOR
    np.testing.assert_array_equal(grown.generator, expected_generators)
    xr.testing.assert_identical(jm.load_results(out), grown)
    with pytest.raises(ValueError, match=r"lacks the stored sigma\[0\]"):
        identify("glr", graph=graphs, delta=[0.2, 0.1], sigma=[1], out=out)
    with pytest.raises(ValueError, match="sigma differs"):
        identify("glr", graph=graphs, delta=[0.2, 0.1], sigma=1, out=out)


@pytest.mark.parametrize("is_file_deleted", [False, True])
def test_interrupted_growth_resumes_with_snapshots_of_same_cells(out, monkeypatch, is_file_deleted):
    """Tiles hold two cells: 0 and 2 while cell 1 is stored, and otherwise 0 and 1."""

    def fail_to_save(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(sweep, "make_target", lambda *_: Target("gpu", "adaptive", 1))
    monkeypatch.setattr("jaxmdp.runtime.tasks.count_cells_per_tile", lambda *_: 2)
    monkeypatch.setattr(scheduler, "SHUTDOWN_TIMEOUT_SECONDS", 60)
    deltas = [0.2, 0.1, 0.01]
    identify(make_method(), delta=0.1, out=out)
    content = out.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save_results", fail_to_save)
        with pytest.raises(OSError, match="the disk is full"):
            identify(make_method(), delta=deltas, out=out, checkpoint_every=0)
    assert out.read_bytes() == content and list(out.parent.glob("*/0-0-16.playing.npz"))
    if is_file_deleted:
        out.unlink()
    resumed = identify(make_method(), delta=deltas, out=out)
    xr.testing.assert_identical(resumed, identify(make_method(), delta=deltas))

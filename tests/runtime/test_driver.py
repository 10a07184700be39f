import errno
import gc
import itertools
import json
import os
import shutil
import signal
import threading
from contextlib import suppress

import jax
import numpy as np
import pytest
import xarray as xr

import jaxmdp as jm
from jaxmdp.core import memory
from jaxmdp.runtime import output, resources, scheduler
from jaxmdp.runtime.executor import TileExecutor
from jaxmdp.runtime.scheduler import Scheduler
from jaxmdp.storage import checkpoint
from tests.helpers import DATA, LEGACY_GENERATOR

# Exact in binary, and of the shape that the other tests compile for.
WEIGHTS = np.array([8, 4, 2, 1, 1]) / 16
KERNEL = [[np.roll(WEIGHTS, state + 2 * action) for action in range(2)] for state in range(5)]
MODEL = jm.MDP.from_arrays(KERNEL, np.arange(10).reshape(5, 2) * 3 % 10 / 16)
SETTINGS = {
    "mdp": MODEL,
    "learner": jm.KLUCRL(),
    "horizon": 2000,
    "seeds": 40,
    "tile": 16,
    "times": range(10, 2001, 16),
    "trajectories": [3, 17],
    "windows": jm.Windows(10, [5, 50]),
}
STORED = SETTINGS | {"horizon": 200, "times": [100, 200], "trajectories": [3]}


def simulate(**changes):
    return jm.simulate(**SETTINGS | changes)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def runs():
    return simulate()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "runs.nc"


@pytest.fixture
def call_with_interrupt(monkeypatch):
    """Calls a function, which gets SIGINT after the engine's second time slice."""
    monkeypatch.setattr(scheduler, "SHUTDOWN_TIMEOUT_SECONDS", 60)
    advance_time_slice = TileExecutor.advance_time_slice

    def call_with_interrupt(function, iteration_budget):
        slice_numbers, thread_state = itertools.count(1), threading.local()

        def advance_and_count(self, *arguments):
            self.iteration_budget, thread_state.is_due = iteration_budget, next(slice_numbers) == 2
            return advance_time_slice(self, *arguments)

        def interrupt_if_due(self, work):
            if getattr(thread_state, "is_due", False):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                self.stop_event.wait()

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(TileExecutor, "advance_time_slice", advance_and_count)
            patch.setattr(Scheduler, "add_progress", interrupt_if_due)
            return function()

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    yield call_with_interrupt
    signal.signal(signal.SIGINT, handler)


def resume_until_complete(call_with_interrupt, function, iteration_budget):
    """Terminates only if each attempt resumes in the middle of a tile."""
    for attempt in range(300):
        if (runs := call_with_interrupt(function, iteration_budget)) is not None:
            assert attempt > 3
            return runs
    pytest.fail("the attempts make no progress")


def test_simulate_resumes_inside_episodes_bit_for_bit(runs, out, call_with_interrupt):
    resumed = resume_until_complete(
        call_with_interrupt, lambda: simulate(out=out), iteration_budget=300
    )
    xr.testing.assert_identical(resumed, runs)
    xr.testing.assert_identical(jm.load_results(out), runs)
    assert list(out.parent.iterdir()) == [out]


def test_identify_resumes_and_extends(out, call_with_interrupt):
    def identify(seeds, **options):
        graphs = [jm.envs.ring(4), jm.envs.ring(4)]
        return jm.identify(graphs, delta=[0.1, 0.01], seeds=seeds, growth=1.02, **options)

    expected = identify(16)
    xr.testing.assert_identical(
        resume_until_complete(call_with_interrupt, lambda: identify(16, out=out), 25), expected
    )
    xr.testing.assert_identical(identify(35, out=out), identify(35, tile=expected.tile[0]))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_garbage_collection_stops_run(signal_number, out, monkeypatch):
    submit, pending = Scheduler.submit_task, [signal_number]

    def send_signal(*_):
        if pending and threading.current_thread() is threading.main_thread():
            signal.raise_signal(pending.pop())

    def collect_and_submit(self, task):
        gc.callbacks.append(send_signal)
        gc.collect(0)
        gc.callbacks.remove(send_signal)
        submit(self, task)

    monkeypatch.setattr(Scheduler, "submit_task", collect_and_submit)
    monkeypatch.setattr(scheduler, "SHUTDOWN_TIMEOUT_SECONDS", 60)
    handler = signal.signal(signal_number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            simulate(out=out)
        assert not out.exists() and signal.getsignal(signal_number) is signal.default_int_handler
    finally:
        signal.signal(signal_number, handler)


def test_extension_runs_only_new_seeds(runs, out, monkeypatch):
    jm.save_results(simulate(seeds=32), out)
    executed_rows, run_task = [], Scheduler.run_task
    monkeypatch.setattr(
        Scheduler,
        "run_task",
        lambda self, task: executed_rows.extend(task.rows) or run_task(self, task),
    )
    xr.testing.assert_identical(simulate(out=out, tile=None), runs)
    before = out.stat()
    xr.testing.assert_identical(simulate(out=out), runs)
    assert executed_rows == list(range(32, 40)) and out.stat().st_mtime_ns == before.st_mtime_ns


def test_sweep_of_unequal_models_extends_from_partial_tile(out):
    sweep = {"mdp": [MODEL, jm.envs.riverswim(3)], "learner": [jm.KLUCRL(), jm.KLUCRL(tolerance=2)]}
    simulate(**sweep, seeds=20, out=out)
    extended, expected = simulate(**sweep, out=out), simulate(**sweep)
    xr.testing.assert_equal(extended.drop_vars("rank_sum"), expected.drop_vars("rank_sum"))
    xr.testing.assert_allclose(extended.rank_sum, expected.rank_sum, rtol=1e-14)


@pytest.mark.parametrize(
    "run_experiment",
    [simulate, lambda: jm.identify(jm.envs.ring(4), seeds=16, growth=1.02)],
    ids=["simulate", "identify"],
)
def test_traced_programs_are_those_that_the_tile_calls(run_experiment, compilations, monkeypatch):
    run_task, new_compilations = Scheduler.run_task, []

    def run_and_compile(self, task):
        results = run_task(self, task)
        compilations.clear()
        task.start_run().trace_programs().compile_all()
        new_compilations.append(len(compilations))
        return results

    monkeypatch.setattr(resources, "count_cores", lambda: 1)
    monkeypatch.setattr(Scheduler, "run_task", run_and_compile)
    with jax.default_device(jax.devices()[0]):
        run_experiment()
    assert set(new_compilations) == {0}


def test_thread_count_does_not_change_results(runs, monkeypatch):
    for cores in (1, 3):
        monkeypatch.setattr(resources, "count_cores", lambda cores=cores: cores)
        xr.testing.assert_identical(simulate(), runs)


@pytest.fixture
def stored_checkpoint(out):
    """Of 40 seeds, tile 1 is complete, and tile 2 has a snapshot of older source code."""
    return shutil.copytree(DATA / "format_1.checkpoint", out.with_name("runs.nc.checkpoint"))


def test_format_1_checkpoint_resumes(out, stored_checkpoint):
    finished, resumed = dict(np.load(stored_checkpoint / "0-0-16.npz")), simulate(**STORED, out=out)
    for name in finished.keys() - {"seal", "rank_sum"}:
        np.testing.assert_array_equal(resumed[name][:16], finished[name])
    later = simulate(**STORED | {"seeds": range(16, 40), "trajectories": None})
    xr.testing.assert_equal(resumed.regret[16:], later.regret)
    assert resumed.generator.values.tolist() == [LEGACY_GENERATOR] * 16 + ["threefry13"] * 24
    total = later.rank_sum.sum("rank") + finished["rank_sum"].sum(0)
    xr.testing.assert_allclose(resumed.rank_sum.sum("rank"), total)


def test_format_1_checkpoint_keeps_generators_after_second_interruption(
    out, stored_checkpoint, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(output.Output, "save_results", lambda _, runs: runs)
        simulate(**STORED, out=out)
    # Earlier releases accept only version 1, so they cannot add tiles of their generator.
    assert json.loads((stored_checkpoint / "experiment.json").read_text())["jaxmdp_checkpoint"] == 2
    monkeypatch.delattr(Scheduler, "submit_task")
    resumed = simulate(**STORED, out=out)
    assert resumed.generator.values.tolist() == [LEGACY_GENERATOR] * 16 + ["threefry13"] * 24


@pytest.mark.parametrize("file_name", ["format_1_extensible.nc", "format_2.nc"])
def test_results_of_earlier_format_extend_with_current_generator(out, file_name):
    shutil.copy(DATA / file_name, out)
    earlier, fresh = jm.load_results(out), simulate(**STORED)
    simulate(**STORED | {"seeds": 32}, out=out)
    extended = simulate(**STORED, out=out)
    for name in ("regret", "visits", "window_max", "trajectory_state"):
        xr.testing.assert_equal(extended[name][:16], earlier[name])
    xr.testing.assert_equal(extended.regret[16:], fresh.regret[16:])
    assert (extended.visits[:16].values != fresh.visits[:16].values).any((1, 2)).all()
    assert extended.generator.values.tolist() == [LEGACY_GENERATOR] * 16 + ["threefry13"] * 24


def test_results_list_generator_after_the_labels(runs):
    assert list(runs.regret.coords)[-1] == "generator"


def test_output_rejects_edited_or_missing_generators(runs, out):
    legacy_runs = jm.load_results(DATA / "format_2.nc")
    for stored, settings, name in (
        (runs, {}, LEGACY_GENERATOR),
        (legacy_runs, STORED, "threefry13"),
    ):
        jm.save_results(
            stored.assign_coords(generator=stored.generator.where(stored.seed > 0, name)), out
        )
        with pytest.raises(ValueError, match="selected, edited or damaged"):
            simulate(**settings, out=out)
    jm.save_results(runs.drop_vars("generator"), out)
    with pytest.raises(ValueError, match="lacks the coordinate 'generator'"):
        simulate(out=out)


def test_snapshot_of_another_shape_restarts_tile(runs, out, call_with_interrupt, monkeypatch):
    save = checkpoint.Checkpoint.save_snapshot

    def save_other_shape(self, name, snapshot):
        save(self, name, {key: values[..., :1] for key, values in snapshot.items()})

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "save_snapshot", save_other_shape)
        assert call_with_interrupt(lambda: simulate(out=out), 5) is None
    assert list(out.parent.glob("*/*.playing.npz"))
    xr.testing.assert_identical(simulate(out=out), runs)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"horizon": 300}, "stored horizon=200, requested horizon=300"),
        ({"seed": 1}, "stored seed=0, requested seed=1"),
        ({"start": 1}, "stored start=0"),
        ({"seeds": 8}, "do not begin with"),
        ({"seeds": range(1, 50)}, "do not begin with"),
        ({"tile": 8}, "stored tile=16, requested tile=8"),
        ({"times": [200]}, "times differs"),
        ({"record": "visits"}, "stored record=None"),
        ({"windows": jm.Windows(11, [5, 50])}, "burn_in"),
        ({"mdp": jm.MDP.from_arrays(KERNEL, MODEL.reward + 1e-12)}, r"model\[0\] differs"),
        ({"learner": [jm.UCRL2()] * 2}, "number of learners|lacks the stored learner"),
        ({"learner": jm.UCRL2()}, "region=KL, requested .*region=L1"),
        ({"learner": jm.KLUCRL(jm.Vanishing(power=0.4))}, "episodes.power=0.5, requested"),
        ({"learner": jm.KLUCRL(jm.Vanishing(f=lambda t: 1 / t))}, "episodes.f differs"),
    ],
)
def test_output_rejects_other_experiment_and_keeps_files(out, stored_checkpoint, changes, reason):
    result = shutil.copy(DATA / "format_1_extensible.nc", out.with_name("done.nc"))
    before = read_files(out.parent)
    for path, stored_path in ((out, stored_checkpoint), (result, result)):
        with pytest.raises(
            ValueError, match=f"cannot resume from .*{stored_path.name}: .*({reason})"
        ):
            simulate(**STORED | changes, out=path)
    assert read_files(out.parent) == before


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(np.load(path)["regret"].tobytes())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("0-0-16.npz", flip_bit, "0-0-16.npz is damaged"),
        ("0-16-32.playing.npz", lambda p: os.truncate(p, 999), "playing.npz is damaged"),
        ("0-0-16.npz", lambda p: shutil.copy(p, p.with_name("0-16-32.npz")), "0-16-32.npz is"),
        ("experiment.json", lambda p: p.write_text("[]"), "experiment.json is damaged"),
        ("experiment.json", lambda p: p.write_text('{"jaxmdp_checkpoint": 9}'), "version 9"),
        ("experiment.json", os.unlink, "it has no experiment.json"),
    ],
)
def test_output_rejects_damaged_checkpoint_and_keeps_files(
    out, stored_checkpoint, name, damage, message
):
    damage(stored_checkpoint / name)
    before = read_files(out.parent)
    with pytest.raises(ValueError, match=message):
        simulate(**STORED, out=out)
    assert read_files(out.parent) == before


def test_output_rejects_edited_damaged_and_unsigned_results(runs, out):
    jm.save_results(runs.isel(seed=slice(None, None, -1)), out)
    with pytest.raises(ValueError, match="selected, edited or damaged"):
        simulate(out=out)
    shutil.copy(DATA / "format_1.nc", out)
    with pytest.raises(ValueError, match=r"cannot resume from .*runs\.nc"):
        simulate(out=out)
    jm.save_results(runs, out)
    data, number = out.read_bytes(), runs.regret.values[0, 50].tobytes()
    out.write_bytes(data.replace(number, bytes(8), 1))
    with pytest.raises(ValueError, match="damaged"):
        jm.load_results(out)


@pytest.mark.parametrize("writer", [(np, "savez"), (output, "write_results")])
def test_output_keeps_stored_results_on_write_error(runs, out, monkeypatch, writer):
    def raise_disk_full(*arguments, **_):
        next(path for path in arguments if isinstance(path, os.PathLike)).write_text("half")
        raise OSError(errno.ENOSPC, "")

    earlier = simulate(seeds=32, out=out)
    with monkeypatch.context() as patch:
        patch.setattr(*writer, raise_disk_full)
        with pytest.raises(OSError, match=r"cannot write .*runs\.nc.*: No space left"):
            simulate(out=out)
    xr.testing.assert_identical(jm.load_results(out), earlier)
    xr.testing.assert_identical(simulate(out=out), runs)


def test_output_removes_empty_checkpoint_after_error(out):
    with pytest.raises(ValueError, match="reward_bound"):
        simulate(learner=jm.KLUCRL(reward_bound=[1, 1]), out=out)
    assert not list(out.parent.iterdir())
    with pytest.raises(FileNotFoundError, match="cannot write"):
        simulate(horizon=2e9, trajectories=None, out=out.parent / "absent" / "runs.nc")


def test_driver_raises_error_of_later_cell_before_running_tiles(out, monkeypatch):
    monkeypatch.delattr(Scheduler, "submit_task")
    with pytest.raises(ValueError, match="policy must give an action for each"):
        simulate(learner=[jm.KLUCRL(), jm.regret.Robust(policy=[0])], out=out)
    with pytest.raises(ValueError, match="policy's actions"):
        simulate(learner=[jm.KLUCRL(), jm.regret.Robust(policy=[2] * 5)], out=out)
    assert not any(out.parent.iterdir())


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:memory:/a", "memory/a/memory.limit_in_bytes"),
    ],
)
def test_result_size_limit_follows_cgroup_limit(tmp_path, monkeypatch, groups, file):
    (tmp_path / file).parent.mkdir(parents=True)
    for name, text in ((file, "1000000000\n"), ("memory.max", "max\n"), ("cgroup", groups)):
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    with pytest.raises(ValueError, match=r"would take 0\.9 GB, over the limit of 0\.5 GB"):
        jm.simulate(MODEL, jm.KLUCRL(), 10**4, 10**6)


@pytest.mark.parametrize("is_format_1", [False, True])
def test_extension_keeps_user_data_and_the_file_mode(out, is_format_1):
    extensible = DATA / "format_1_extensible.nc"
    runs = jm.load_results(extensible) if is_format_1 else simulate(**STORED | {"seeds": 16})
    edited = runs.assign(
        score=2 * runs.final_regret,
        flag=runs.seed > 3,
        large=runs.seed + 2**60,
        weights=("component", [1, 2]),
    )
    edited = edited.assign_coords(host=("seed", ["a"] * 16), hours=runs.time / 60, trial=3)
    edited = edited.assign_attrs(note="pilot")
    edited.regret.attrs["units"], edited.seed.attrs["long_name"] = "EUR", "replicate"
    jm.save_results(edited, out)
    out.chmod(0o600)
    xr.testing.assert_identical(simulate(**STORED | {"seeds": 16}, out=out).score, edited.score)
    simulate(**STORED | {"seeds": 32}, out=out)
    extended = simulate(**STORED, out=out)
    xr.testing.assert_identical(jm.load_results(out), extended)
    for name in ("score", "host", "hours", "trial", "weights", "regret"):
        xr.testing.assert_identical(extended.isel(seed=slice(16))[name], edited[name])
    assert extended.flag[:16].sum() == 12 and int(extended.large[1]) == 2**60 + 1
    assert extended.score[16:].isnull().all() and extended.flag[16:].isnull().all()
    assert extended.host[-1] == "" and extended.attrs["note"] == "pilot"
    assert out.stat().st_mode & 0o777 == 0o600


def test_output_rejects_relabelled_seeds(runs, out):
    jm.save_results(runs.assign_coords(seed=runs.seed + 1), out)
    with pytest.raises(ValueError, match="selected, edited or damaged"):
        simulate(seeds=41, out=out)


def test_output_lock_blocks_second_writer_during_run(runs, out, monkeypatch):
    submit, alias = Scheduler.submit_task, out.with_name("alias.nc")
    alias.symlink_to(out)

    def compete_and_submit(self, task):
        for write in (lambda: simulate(out=alias), lambda: jm.save_results(runs, out)):
            with pytest.raises(BlockingIOError, match="is in use by another run"):
                write()
        monkeypatch.setattr(Scheduler, "submit_task", submit)
        submit(self, task)

    monkeypatch.setattr(Scheduler, "submit_task", compete_and_submit)
    xr.testing.assert_identical(simulate(out=out), runs)
    jm.save_results(runs, out)
    assert set(out.parent.iterdir()) == {out, alias}


def test_labels_are_escaped_or_rejected_before_run(tmp_path, monkeypatch):
    name = os.fsdecode("café".encode("latin-1"))
    out = tmp_path / f"{name}.nc"
    simulate(mdp={name: MODEL}, out=out)
    assert jm.load_results(out).model.values.tolist() == [r"caf\udce9"]
    monkeypatch.delattr(Scheduler, "submit_task")
    with pytest.raises(ValueError, match="contains a NUL"):
        simulate(learner={"a\0b": jm.KLUCRL()}, out=tmp_path / "runs.nc")


def test_format_1_identification_results_extend(out):
    def identify(seed_count, **options):
        return jm.identify([jm.envs.ring(4)], ["glr"], seeds=seed_count, tile=16, **options)

    shutil.copy(DATA / "format_1_identification_extensible.nc", out)
    earlier, extended = jm.load_results(out), identify(20, out=out)
    xr.testing.assert_equal(extended.samples.isel(seed=slice(16)), earlier.samples)
    xr.testing.assert_equal(extended.isel(seed=slice(16, 20)), identify(range(16, 20)))
    assert jm.load_results(out).stopping_rule.values.tolist() == ["glr"]

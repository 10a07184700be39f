import json
from pathlib import Path

import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.cli import components, config, launch, main
from jaxmdp.cli.output import check_figure_path
from tests.helpers import DATA

pytestmark = pytest.mark.usefixtures("disabled_optimizations")


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call_main(line):
        try:
            exit_code = main(line.split())
        except SystemExit as exit_error:
            exit_code = exit_error.code
        return exit_code, *capsys.readouterr()

    return call_main


@pytest.mark.quick
def test_solve_prints_gain_and_diameter(run_command):
    assert "gain      0.4071913121\ndiameter  14.72233791" in run_command("solve riverswim:6")[1]
    np.savez("two.npz", kernel=np.eye(2)[:, None], reward=[[0], [5]])
    report = json.loads(run_command("solve two.npz --json")[1])
    assert report["gain"] == [0, 5] and report["diameter"] is None


def test_solve_shows_progress_unless_quiet(run_command):
    _, stdout, stderr = run_command("solve riverswim:3")
    assert "diameter:  25%" in stderr and "lower bound:  75%" in stderr
    assert run_command("solve riverswim:3 --quiet") == (0, stdout, "")


def test_regret_saves_draws_and_reports(run_command, tmp_path):
    exit_code, stdout, stderr = run_command(
        "regret RiverSwim:3 --learner klucrl --episodes vm DT --horizon 1e3 --seeds 16"
        " --proxy 50 --out runs.nc --plot regret.png --json"
    )
    runs, rows = jm.load_results("runs.nc"), json.loads(stdout)
    assert exit_code == 0 and "step" in stderr
    assert [row["learner"] for row in rows] == ["KLUCRL-VM", "KLUCRL-DT"]
    expected = jm.simulate(
        jm.envs.riverswim(3), jm.KLUCRL(jm.Doubling()), 1000, 16, windows=jm.Windows(100, [50])
    )
    np.testing.assert_array_equal(runs.regret[1], expected.regret)
    assert rows[1]["proxy_50"] == pytest.approx(jm.exploration_proxy(expected).item())
    assert (tmp_path / "regret.png").read_bytes().startswith(b"\x89PNG")


def test_identify_saves_draws_and_reports(run_command, tmp_path):
    exit_code, stdout, _ = run_command(
        "identify ring:4 --method imp glr --seeds 16 --out t.nc --plot t.pdf --json"
    )
    expected = jm.identify(jm.envs.ring(4), "glr", seeds=16)
    np.testing.assert_array_equal(jm.load_results("t.nc").samples[1], expected.samples)
    assert exit_code == 0 and json.loads(stdout)[1]["time"] == expected.samples.mean()
    assert json.loads(stdout)[1]["mode"] == "batched, growth 1.1"
    assert (tmp_path / "t.pdf").read_bytes().startswith(b"%PDF")


def test_identify_warns_of_unidentifiable_model(run_command):
    np.savez("tied.npz", next_state=[[0, 0]], reward=[[1, 1]])
    exit_code, stdout, stderr = run_command(
        "identify tied.npz --seeds 2 --delta 1e-6 --sample-by-sample --max-samples 50 --json"
    )
    (row,) = json.loads(stdout)
    assert exit_code == 0 and "H1 fails" in stderr
    assert (row["time"], row["censored"], row["mode"]) == (None, 2, "sample by sample")


def test_regret_reports_sweep_cap(run_command):
    exit_code, stdout, stderr = run_command(
        "regret riverswim:3 --horizon 1000 --seeds 16 --max-sweeps 1 --proxy 50 --quiet"
    )
    assert (
        exit_code == 0 and "KLUCRL-VM" in stdout and "in 16 runs a plan reached the cap" in stderr
    )


def test_run_saves_extends_and_protects_results(run_command):
    Path("sub").mkdir()
    jm.save(jm.envs.riverswim(3), "sub/river.npz")
    text = """kind = "regret"
    model = ["riverswim:3", { name = "river.npz", label = "=file" }]
    learner = ["klucrl", { name = "KLUCRL", label = "loose", tolerance = 2.0, episodes = "dt" }]
    episodes = [{ name = "vm", power = 0.4 }, "dt"]
    horizon = 1e3
    seeds = %d
    windows = { lengths = [50] }
    """
    Path("sub/e.toml").write_text(text % 16, encoding="utf-8-sig")
    exit_code, stdout, _ = run_command("run sub/e.toml --out runs.nc --csv")
    assert exit_code == 0 and stdout == run_command("summary runs.nc --csv")[1]
    assert stdout.splitlines()[-1].startswith('"\'=file","loose",16,')

    Path("sub/e.toml").write_text(text % 20)
    assert run_command("run sub/e.toml --out runs.nc")[0] == 0
    runs = jm.load_results("runs.nc")
    assert list(runs.learner) == ["KLUCRL-VM", "KLUCRL-DT (tolerance=1.0)", "loose"]
    learner, windows = jm.KLUCRL(jm.Vanishing(power=0.4)), jm.Windows(lengths=[50])
    expected = jm.simulate(jm.envs.riverswim(3), learner, 1000, 20, windows=windows, tile=8)
    np.testing.assert_array_equal(runs.regret[1, 0], expected.regret)

    before = Path("runs.nc").read_bytes()
    exit_code, _, stderr = run_command("regret riverswim:3 --out runs.nc")
    assert exit_code == 2 and "runs.nc" in stderr and "lacks the stored model[1]" in stderr
    assert Path("runs.nc").read_bytes() == before


def test_run_accepts_identification_sweep(run_command):
    Path("e.toml").write_text('kind="identify"\nmodel="ring:4"\ndelta=[0.1, 0.01]\nseeds=16')
    rows = json.loads(run_command("run e.toml --json")[1])
    expected = jm.identify(jm.envs.ring(4), delta=0.01, seeds=16)
    assert (rows[1]["delta"], rows[1]["time"]) == (0.01, expected.samples.mean())


@pytest.fixture
def launch_calls(monkeypatch):
    """The arguments of the experiment that a command would run."""
    calls = []
    monkeypatch.setattr(
        launch,
        "run_experiment",
        lambda _, __, *positional, **keywords: calls.append((positional, keywords)),
    )
    return calls


@pytest.mark.quick
def test_run_accepts_example_sweep(run_command, launch_calls):
    assert run_command(f"run {Path(__file__).parents[2] / 'scripts/sweep.toml'}")[0] == 0
    (models, learners), settings = launch_calls[0]
    assert list(models) == ["riverswim:3", "random"] and settings["windows"].burn_in == 1e5
    assert list(learners) == ["KLUCRL-VM", "KLUCRL-DT", "UCRL2-VM", "UCRL2-DT"]


def test_regret_sweeps_learners_and_episode_rules(run_command, launch_calls):
    run_command("regret riverswim:3 --learner klucrl ucrl2 --episodes vm DT")
    learners = launch_calls[0][1]["learner"]
    assert list(learners) == ["KLUCRL-VM", "KLUCRL-DT", "UCRL2-VM", "UCRL2-DT"]
    assert learners["UCRL2-VM"] == jm.UCRL2()


def test_regret_forwards_load_options(run_command, launch_calls):
    np.savez("chain.npz", next_state=[[1], [2], [-1]], reward=[[0], [1], [3]])
    run_command("regret chain.npz --terminal restart --start 1 --prune --reward-range 0 4")
    settings = launch_calls[0][1]
    mdp = settings["mdp"].value
    assert (mdp.states, jm.solve(mdp).gain, settings["start"]) == (2, 2, 0)
    assert mdp.reward_range.tolist() == [0, 4]


@pytest.mark.parametrize(
    ("line", "options", "states", "initial_state"),
    [("start = 1", "", 3, 1), ("", ", start = 1", 3, 1), ("start = 1", ", prune = true", 2, 0)],
)
def test_run_uses_start_as_initial_and_restart_state(
    run_command, launch_calls, line, options, states, initial_state
):
    np.savez("chain.npz", next_state=[[1], [2], [-1]], reward=[[0], [1], [3]])
    model = f"model = {{name = 'chain.npz', terminal = 'Restart'{options}}}"
    Path("e.toml").write_text(f"kind = 'Regret'\nhorizon = 5\n{line}\n{model}")
    run_command("run e.toml")
    (model, _), settings = launch_calls[0]
    assert (model.value.states, jm.solve(model.value).gain, settings["start"]) == (
        states,
        2,
        initial_state,
    )


def test_resolve_start_state_rejects_different_starts():
    with pytest.raises(ValueError, match=r"start in the states \[0, 2\]"):
        config.resolve_start_state(["ring:3", {"name": "ring:4", "start": 2}])


@pytest.mark.quick
def test_parse_learners_applies_supported_episode_rules():
    learners = components.parse_learners(
        sorted(components.LEARNERS.keys() - {"optimistic"}),
        episodes=["vm", "dt"],
        policy=[0, 1],
        span_bound=2,
    )
    assert learners["UCRL2B-DT"] == jm.UCRL2B(jm.Doubling())
    assert [label for label in learners if "IMED" in label] == ["IMED-RL"]
    rules = [{"name": "vm", "scale": 2, "label": "wide"}, "pt"]
    labelled = components.parse_learners(
        ["ucrl2", {"name": "klucrl", "label": "KL"}], episodes=rules
    )
    assert list(labelled) == ["UCRL2-wide", "UCRL2-PT", "KL-wide", "KL-PT"]


def test_plot_and_summary_read_saved_results(run_command):
    for name in ("format_1.nc", "format_1_identification.nc"):
        assert run_command(f"plot {DATA / name} --out figure.svg")[0] == 0
        assert "<svg" in Path("figure.svg").read_text()
        assert run_command(f"summary {DATA / name} --latex")[1].count(r"\\") == 3


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("horizn = 5", "did you mean 'horizon'"),
        ("", "needs the key 'horizon'"),
        ("horizon = ", "is not TOML in UTF-8"),
        ("horizon = '5'", "horizon must be a"),
        ("horizon = 5; learners = []", "did you mean 'learner'"),
        ("horizon = 5; learner = []", "is empty"),
        ("horizon = 5; learner = 'klucl'", "did you mean 'klucrl'"),
        ("horizon = 5; learner = {name = 'ucrl2', detla = 0.1}", "did you mean 'delta'"),
        ("horizon = 5; learner = {name = 'ucycle', prior = 'none'}", "each key of ucycle"),
        ("horizon = 5; learner = {delta = 0.1}", "a table with a name"),
        ("horizon = 5; learner = 'robust'", "needs the key 'policy'"),
        ("horizon = 5; episodes = ['vm', 'vm']", "two learners are called 'KLUCRL-VM'"),
        ("horizon = 5; episodes = {name = 'vm', f = '1/t'}", "f must be a function"),
        ("horizon = 5; windows = {length = [1]}", "did you mean 'lengths'"),
        ("horizon = 5; windows = 3", "windows must be"),
    ],
)
@pytest.mark.quick
def test_run_reports_invalid_toml(run_command, lines, message):
    Path("e.toml").write_text(f"kind = 'regret'; model = 'ring:3'; {lines}".replace("; ", "\n"))
    exit_code, stdout, stderr = run_command("run e.toml")
    assert exit_code == 2 and not stdout and message in stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve river", "is not a model's name"),
        ("solve riverswim:1", "between 2 and"),
        ("solve random:100000x4", "between 1 and 4,096"),
        ("identify riverswim:3", "state 0, action 1 has several successors"),
        ("identify ring:4 --method holdout --sample-by-sample", "cannot go sample by sample"),
        ("solve absent.npz", "absent.npz"),
        ("regret riverswim:3 --horizon 1e10", "2,100,000,000"),
        ("regret riverswim:3 --horizon 1.5", "expected an integer"),
        ("regret riverswim:3 --seeds nan", "expected an integer"),
        ("regret riverswim:3 --learner ucrl2 --delta 2", "delta"),
        ("regret riverswim:3 --delta 0.1", "none of the chosen learners"),
        ("regret riverswim:3 --burn-in 5", "needs --proxy"),
        ("regret riverswim:3 --horizon 2e9 --out absent/runs.nc", "cannot write absent/runs.nc"),
        ("regret riverswim:3 --horizon 2e9 --plot regret.txt", "extension"),
        ("regret riverswim:3 --learner imedrl --episodes dt", "none of the chosen learners"),
        ("regret riverswim:3 --rank 1", "given together"),
        ("regret riverswim:3 --slurm", "need --out"),
        ("solve riverswim:3 --layout ass", "not a named model"),
        ("plot absent.nc --out figure.png", "absent.nc"),
    ],
)
def test_main_reports_invalid_arguments(run_command, line, message):
    exit_code, stdout, stderr = run_command(line)
    assert exit_code == 2 and not stdout and message in stderr


@pytest.mark.parametrize("name", ["figure.png", "figure.pdf", "figure.svg"])
def test_plot_replaces_only_its_own_figures(run_command, name):
    Path(name).write_text("the user's figure")
    for line in (f"plot {DATA / 'format_1.nc'} --out", "regret riverswim:3 --horizon 2e9 --plot"):
        exit_code, _, stderr = run_command(f"{line} {name}")
        assert exit_code == 2 and "was not drawn by jaxmdp" in stderr
    assert Path(name).read_text() == "the user's figure"
    Path(name).unlink()
    assert run_command(f"plot {DATA / 'format_1_identification.nc'} --out {name}")[0] == 0
    check_figure_path(name)


def test_solve_never_overwrites_file_with_confusing_model(run_command):
    jm.save(jm.envs.ring(3), "other.npz")
    before = Path("other.npz").read_bytes()
    exit_code, _, stderr = run_command("solve riverswim:3 --confusing-model other.npz")
    assert (
        exit_code == 2
        and "has different content" in stderr
        and Path("other.npz").read_bytes() == before
    )
    assert [run_command("solve riverswim:3 --confusing-model new.npz")[0] for _ in range(2)] == [
        0,
        0,
    ]

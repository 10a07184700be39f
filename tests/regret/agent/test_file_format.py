"""Never regenerate the format 1 files: they stand for the files that users have saved."""

import numpy as np
import pytest

import jaxmdp as jm
from tests.helpers import DATA
from tests.regret.agent.helpers import MixingLearner, ProbeLearner, RandomOnlineLearner, run_agent

pytestmark = pytest.mark.usefixtures("disabled_optimizations")

FORMAT_1_PATH = DATA / "agent_format_1.npz"
FORMAT_1_LEARNER = jm.UCRL2(levels="tight")


def test_format_1_file_continues_to_recorded_result():
    """The code that saved the file after 200 steps also continued it to these counts."""
    agent = jm.Agent.load(FORMAT_1_PATH, FORMAT_1_LEARNER)
    assert agent.step_count == 200
    run_agent(agent, 300)
    assert (agent.visits.tolist(), agent.episode_count) == ([[174, 40], [23, 72], [191, 0]], 36)


def test_file_of_legacy_generator_round_trips_and_completes_its_episode(tmp_path):
    """The code that saved the file took action 1 at these steps of its 17th episode."""
    path = DATA / "agent_format_1_psrl.npz"
    agent = jm.Agent.load(path, jm.PSRL())
    agent.save(tmp_path / "agent.npz")
    with np.load(path) as expected, np.load(tmp_path / "agent.npz") as actual:
        np.testing.assert_equal(dict(actual), dict(expected))
    steps = [3, 7, 13, 17, 24, 28, 34, 38, 45, 49, 55, 59, 66, 70, 76, 80]
    assert np.flatnonzero(run_agent(agent, 84)).tolist() == steps and agent.episode_count == 17


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (MixingLearner(), {"seed": 2**64 - 1, "kernel": np.full((3, 2, 3), 1 / 3)}),
        (RandomOnlineLearner(), {"reward_range": (-1, 1), "support": np.ones((3, 2, 3), bool)}),
    ],
    ids=["episodic", "online"],
)
def test_loaded_agent_continues_exactly(learner, options, tmp_path):
    path, expected = tmp_path / "agent.npz", run_agent(jm.Agent(learner, 3, 2, **options), 200)
    agent, actions = jm.Agent(learner, 3, 2, **options), []
    for step_count in (0, 1, 60, 139):
        actions += run_agent(agent, step_count).tolist()
        agent.select_action(1)
        agent.save(path)
        agent = jm.Agent.load(path, learner)
    assert actions == expected.tolist()


def test_loaded_agent_keeps_reward_statistics(tmp_path):
    agent = jm.Agent(ProbeLearner(), 3, 2)
    run_agent(agent, 20)
    agent.save(tmp_path / "agent.npz")
    loaded = jm.Agent.load(tmp_path / "agent.npz", ProbeLearner())
    for each in (agent, loaded):
        run_agent(each, 3)
    np.testing.assert_equal(loaded.get_diagnostics(), agent.get_diagnostics())


@pytest.mark.quick
@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (jm.UCRL2(levels="tight", delta=0.1), "stored learner.region.delta=0.05, requested"),
        (jm.UCRL2(jm.Doubling(), "tight"), "stored learner.episodes=Vanishing"),
        (ProbeLearner(), "learner differs"),
    ],
)
def test_load_rejects_other_learner(learner, message):
    with pytest.raises(ValueError, match=f"another learner: {message}"):
        jm.Agent.load(FORMAT_1_PATH, learner)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"jaxmdp_agent_format": None}, "not a saved Agent"),
        ({"jaxmdp_agent_format": 2}, "format version 2"),
        ({"time": None}, "it lacks 'time'"),
        ({"episode.policy": np.zeros(2)}, r"episode.policy has shape \(2,\)"),
        ({"time": np.array([{}])}, "allow_pickle"),
    ],
)
def test_load_rejects_invalid_file(changes, message, tmp_path):
    with np.load(FORMAT_1_PATH) as stored:
        arrays = {key: x for key, x in (dict(stored) | changes).items() if x is not None}
    np.savez(tmp_path / "agent.npz", **arrays)
    with pytest.raises(ValueError, match=f"cannot load an Agent from .*{message}"):
        jm.Agent.load(tmp_path / "agent.npz", FORMAT_1_LEARNER)

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.identification.methods import GLR
from tests.helpers import GRAPHS

pytestmark = pytest.mark.usefixtures("disabled_optimizations")

GRAPH = GRAPHS["ragged_holes"]


def run_until_stopped(identifier, generator, sigma, offset=0, limit=10**6):
    while not identifier.stopped:
        arcs = identifier.ask(limit)[::-1]
        identifier.tell(arcs, generator.normal(GRAPH.reward[*arcs.T] + offset, sigma))
    return identifier


def run_bandit(identifier, generator, deviation):
    while not identifier.stopped:
        arcs = identifier.ask()
        identifier.tell(arcs, generator.normal(100 + arcs[:, 1], deviation))
    return identifier.policy.item()


@pytest.mark.parametrize(
    ("method", "growth", "sigma"), [("glr", 1.1, 0.3), ("holdout", 1.1, 0.3), ("imp", None, 0.05)]
)
def test_identifier_matches_mean_stopping_time_of_identify(method, growth, sigma):
    generator, options = np.random.default_rng(0), {"sigma": sigma, "growth": growth}
    expected = jm.identify(GRAPH, method, seeds=256, **options)
    identifiers = [
        run_until_stopped(
            jm.Identifier(GRAPH.next_state, method, valid=GRAPH.valid, seed=i, **options),
            generator,
            sigma,
        )
        for i in range(40)
    ]
    error = abs(
        np.mean([identifier.samples for identifier in identifiers]) - expected.stopping_time.mean()
    )
    assert error < 4 * expected.stopping_time.std() * np.sqrt(1 / 40 + 1 / 256)
    assert (
        np.mean(
            [(identifier.policy == expected.optimal_policy).all() for identifier in identifiers]
        )
        >= 0.9
    )


def test_identifier_is_invariant_to_request_limit_and_reward_offset():
    def compute_counts(**options):
        identifier = jm.Identifier(GRAPH.next_state, sigma=0.3, valid=GRAPH.valid)
        return run_until_stopped(identifier, np.random.default_rng(0), 0, **options).counts

    np.testing.assert_array_equal(compute_counts(), compute_counts(limit=7, offset=2**40))


@pytest.mark.quick
def test_tell_rejects_invalid_samples_and_keeps_state():
    identifier = jm.Identifier([[0, 0], [0, 0]], sigma=0.01, valid=[[1, 1], [1, 0]])
    identifier.tell([0, 0], 1.0)
    for arcs, rewards, message in [
        ([[0, 1], [1, 1]], [0, 0], "state 1 has no action 1"),
        ([[2, 0]], [0], "states"),
        ([[0, 1]], [np.nan], "finite"),
        ([[0, 1]], [0, 1], "k rewards"),
    ]:
        with pytest.raises(ValueError, match=message):
            identifier.tell(arcs, rewards)
    assert identifier.ask().tolist() == [[0, 1], [1, 0]] and identifier.policy is None
    identifier.tell(identifier.ask(), [0, 0])
    assert identifier.policy.tolist() == [0, 0] and len(identifier.ask()) == 0
    with pytest.raises(ValueError, match="has stopped"):
        identifier.tell([0, 0], 1.0)


@pytest.mark.quick
def test_identifier_requires_sigma():
    with pytest.raises(TypeError, match="needs sigma"):
        jm.Identifier([[0, 0]], delta=0.01)


@pytest.mark.parametrize("deviation", [3, 10])
@pytest.mark.parametrize("growth", [1.1, None])
def test_identifier_raises_or_keeps_error_probability_with_understated_sigma(deviation, growth):
    generator, wrong_count = np.random.default_rng(0), 0
    for _ in range(200):
        try:
            identifier = jm.Identifier([[0, 0]], delta=0.01, sigma=1, growth=growth)
            wrong_count += run_bandit(identifier, generator, deviation) != 1
        except ValueError as error:
            assert "contradict sigma=1" in str(error)
    assert wrong_count <= 2


def test_set_sigma_continues_from_contradicting_samples():
    identifier = jm.Identifier([[0, 0]], sigma=1)
    with pytest.raises(ValueError, match=r"state 0, action 1 have a standard deviation of 5\.01"):
        identifier.tell([[0, 0]] * 2000 + [[0, 1]] * 200, [0] * 2000 + [-2, 8] * 100)
    for call in (identifier.ask, lambda: identifier.set_sigma(2)):
        with pytest.raises(ValueError, match="contradict sigma"):
            call()
    assert identifier.policy is None
    identifier.set_sigma(5)
    assert identifier.samples == 2200 and identifier.policy.tolist() == [1]


@pytest.mark.parametrize(("method", "growth", "sigma"), [("holdout", 1.1, 1), ("imp", None, 0.05)])
def test_identifier_copies_continue_identically_from_partial_block(method, growth, sigma, tmp_path):
    original = jm.Identifier(GRAPH.to_mdp(), method, 0.1, sigma, growth=growth, seed=2**64 - 1)
    generator = np.random.default_rng(0)
    for _ in range(9):
        arcs = original.ask(3)
        original.tell(arcs, generator.normal(GRAPH.reward[*arcs.T], sigma))
    original.save(tmp_path / "state.npz")
    copies = [jm.Identifier.load(tmp_path / "state.npz"), pickle.loads(pickle.dumps(original))]
    assert not original.stopped
    for identifier in (*copies, copy.copy(original), original):
        run_until_stopped(identifier, np.random.default_rng(1), sigma)
        np.testing.assert_equal(identifier.__getstate__(), copies[0].__getstate__())
    original.save(tmp_path / "state.npz")
    assert jm.Identifier.load(tmp_path / "state.npz").policy.tolist() == original.policy.tolist()


@dataclass(frozen=True)
class UserMethod(GLR):
    parameter: float = 1.0


def test_load_rejects_other_methods_and_files(tmp_path):
    path = tmp_path / "state.npz"
    jm.Identifier([[0, 0]], UserMethod(), sigma=0.123).save(path)
    assert len(jm.Identifier.load(path, UserMethod()).ask()) == 2
    for method in (None, UserMethod(2.0)):
        with pytest.raises(ValueError, match="saved with the method UserMethod"):
            jm.Identifier.load(path, method)
    content = bytearray(path.read_bytes())
    content[content.index(b"sigma.npy") + 50] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"cannot load an Identifier from .*state\.npz"):
        jm.Identifier.load(path, UserMethod())
    jm.save(GRAPH, path)
    with pytest.raises(ValueError, match="not a saved Identifier"):
        jm.Identifier.load(path)

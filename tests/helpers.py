"""Expected values, small models and learners that several test files share."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.regret import Episode, Learner

DATA = Path(__file__).parent / "data"
LEGACY_GENERATOR = "threefry13-xor"  # of every run in `DATA`
CASES = json.loads((DATA / "regret_cases.json").read_text())
GRAPH_CASES = json.loads((DATA / "dmdp_cases.json").read_text())["cases"]
GRAPHS = {
    case["name"]: jm.DeterministicMDP.from_arrays(
        case["next_state"], case["reward"], case.get("mask")
    )
    for case in GRAPH_CASES
}


def parametrize_cases(kind):
    return pytest.mark.parametrize("case", CASES[kind], ids=lambda case: case["name"])


def make_case_learner(spec, **options):
    rule = jm.Vanishing() if spec["rule"] == "vm" else jm.Doubling()
    if spec["region"] == "ucycle":
        return jm.UCYCLE(rule)
    make_learner = {"kl": jm.KLUCRL, "l1": jm.UCRL2, "bernstein": jm.UCRL2B}[spec["region"]]
    prior = "support" if spec["known_support"] else "none"
    return make_learner(rule, "tight" if spec["tight"] else "default", prior, **options)


def assert_close(actual, expected, tolerance, scale=()):
    magnitude = max(1, np.abs(expected).max(), np.abs(scale).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * magnitude)


def assert_mean(samples, expected, slack):
    """Assert agreement within 4 standard errors plus relative `slack`. Seeds are on axis 0."""
    samples, mean = np.asarray(samples, float), np.array(expected["mean"])
    standard_error = samples.std(0, ddof=1) / np.sqrt(len(samples))
    max_error = 4 * np.hypot(expected["se"], standard_error) + slack * mean
    assert (abs(samples.mean(0) - mean) <= max_error).all(), (samples.mean(0), mean, max_error)


def make_sparse_arrays(seed, states, actions, successors):
    """Make a communicating model with missing actions. Action 0 can reach the next state."""
    generator = np.random.default_rng(seed)
    kernel = np.zeros((states, actions, states))
    for s, a in np.ndindex(states, actions):
        targets = generator.choice(states, successors, replace=False)
        targets[0] = (s + 1) % states if a == 0 else targets[0]
        np.add.at(kernel[s, a], targets, generator.dirichlet(np.ones(successors)))
    valid = (generator.random((states, actions)) < 0.8) | (np.arange(actions) == 0)
    return kernel * valid[..., None], generator.random((states, actions)) * valid, valid


@dataclass(frozen=True)
class RandomPolicyLearner(Learner):
    """Samples a random policy, is ready after three calls, and runs episode k for k steps."""

    def init(self, observations):
        return {"call_count": observations.t * 0, "policy": observations.visits[:, 0]}

    def plan(self, learner_state, observations, keys):
        noise = jax.vmap(
            lambda key: jax.random.uniform(key, observations.valid.shape[:2]), out_axes=-1
        )
        policy = jnp.where(observations.valid, noise(keys), -1).argmax(1)
        call_count = learner_state["call_count"] + 1
        return {"call_count": call_count, "policy": policy}, call_count % 3 == 0

    def episode(self, learner_state, observations):
        return Episode(learner_state["policy"], steps=learner_state["call_count"] // 3)

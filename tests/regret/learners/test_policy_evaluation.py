"""Policy evaluation against NumPy's linear solver, and its effect on the number of sweeps."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.core.xla import FAST_COMPILE_OPTIONS
from jaxmdp.regret import Observations, Plan
from jaxmdp.regret.learners.policy_evaluation import evaluate_policy
from jaxmdp.testing.fixtures import make_synthetic_data

jit = partial(jax.jit, compiler_options=FAST_COMPILE_OPTIONS)


@pytest.mark.quick
def test_evaluate_policy_converges_to_bias_of_slow_and_periodic_chains():
    kernels = np.array([jm.envs.riverswim(5).kernel[:, 1], np.roll(np.eye(5), 1, 1)], np.float32)
    kernels[0] = 0.9 * np.eye(5) + 0.1 * kernels[0]
    rewards = np.random.default_rng(0).random((2, 5), np.float32)
    plan = Plan.init(Observations.from_counts(np.ones((5, 1, 5)), np.ones((5, 1)), 1))
    plan = jax.tree.map(lambda field: np.repeat(field, 2, -1), plan)
    evaluate = jit(partial(evaluate_policy, lambda _: (rewards.T, kernels.T)))
    for _ in range(3):
        plan = evaluate(plan)
    for kernel, reward, actual in zip(kernels, rewards, np.transpose(plan.bias), strict=True):
        bias = np.linalg.solve(np.eye(5) - kernel + 1, reward)
        np.testing.assert_allclose(actual, bias - bias.max(), atol=1e-4 * np.ptp(bias))


@pytest.mark.parametrize(
    ("learner", "dense"), [(jm.PSRL(), False), (jm.IMEDRL(), True)], ids=["PSRL", "IMED-RL"]
)
def test_plan_finishes_in_few_sweeps(learner, dense):
    observations = make_synthetic_data(0, dense=dense, max_visits=1000).observations

    @jit
    def run_sweeps(observations):
        keys = jax.random.split(jax.random.key(0), len(observations.t))
        prepared = learner.prepare(observations, keys)

        def run_sweep(learner_state, _):
            return learner.plan(learner_state, observations, prepared)

        return jax.lax.scan(run_sweep, learner.init(observations), length=6)[1]

    assert np.any(run_sweeps(observations), 0).all()


@pytest.mark.quick
def test_psrl_values_stay_small_on_multichain_sample():
    learner = jm.PSRL(concentration=1e-12)
    observations = Observations.from_counts([[[100, 0]], [[0, 100]]], [[10], [90]], 201)

    @jit
    def run_sweep(key):
        prepared = learner.prepare(observations, key[None])
        return learner.plan(learner.init(observations), observations, prepared)[0]

    assert np.ptp(run_sweep(jax.random.key(0)).best.bias) < 1

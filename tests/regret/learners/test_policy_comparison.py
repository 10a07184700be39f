"""The performance test and the biased learners, decision by decision."""

import math
from dataclasses import dataclass
from itertools import pairwise

import jax
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.regret import Consistent, EpisodeRule, Robust, kl_max, kl_upper

RIVER = jm.envs.riverswim(3)


def extract_history(runs):
    """Return the steps of the traced seed, and its counts before each step, with time last."""
    run = runs.isel(traced_seed=0)
    state, action = run.trajectory_state.values, run.trajectory_action.values
    steps = np.arange(1, len(state))
    transition_counts, reward_sums = np.zeros((3, 3, 2, len(state))), np.zeros((3, 2, len(state)))
    transition_counts[state[1:], state[:-1], action[:-1], steps] = 1
    reward_sums[state[:-1], action[:-1], steps] = run.trajectory_reward.values[:-1]
    return (
        state,
        action,
        run.episode_start.values,
        transition_counts.cumsum(-1),
        reward_sums.cumsum(-1),
    )


def compute_optimistic_gains(transition_counts, reward_sums, t, compute_levels):
    """Return the gains, [policy, time], by value iteration on each of the 8 policies."""
    transition_counts, reward_sums = transition_counts[..., t - 1], reward_sums[..., t - 1]
    n = transition_counts.sum(0)
    positive_n = np.maximum(n, 1)
    reward_level, kernel_level = compute_levels(positive_n, t)
    policies = np.array(list(np.ndindex(2, 2, 2))).T
    pairs = np.arange(3)[:, None], policies
    with jax.enable_x64(True):
        reward = np.where(n > 0, kl_upper(reward_sums / positive_n, reward_level / positive_n), 1)[
            pairs
        ]
        p, radius = (transition_counts / positive_n)[:, *pairs], (kernel_level / positive_n)[pairs]
        values, change, jitted_kl_max = np.zeros(reward.shape), reward, jax.jit(kl_max)
        while np.ptp(change, axis=0).max() > 1e-4:
            future = np.where(
                n[pairs] > 0, jitted_kl_max(p, values[:, None], radius), values.max(0)
            )
            change = reward + future - values
            values += change / 2
    return change.mean(0)


def test_performance_test_ends_episode_when_gain_gap_exceeds_margin():
    mdp = jm.envs.random_ergodic(1, 3, 2)
    runs = jm.simulate(
        mdp, jm.KLUCRL(jm.PerformanceTest(0.25)), 20_000, 2, seed=1, trajectories=[0]
    )
    state, action, starts, transition_counts, reward_sums = extract_history(runs)
    visits, policies, ends = transition_counts.sum(0), [], []
    for first, end in pairwise(np.flatnonzero(starts)):
        policy = dict(zip(state[first:end], action[first:end], strict=True))
        if len(policy) == 3:
            pair = state[end], policy[state[end]]
            if visits[*pair, end] < max(1, 2 * visits[*pair, first]):
                policies.append(4 * policy[0] + 2 * policy[1] + policy[2])
                ends.append(end + 1)

    def compute_relative_gap(t):
        gains = compute_optimistic_gains(
            transition_counts,
            reward_sums,
            t,
            lambda n, t: [k * np.log(2 * math.e * t) for k in (1, 3)],
        )
        gain_gap = gains.max(0) - gains[policies, range(len(t))]
        return gain_gap / (0.25 * np.sqrt(np.log1p(t) / t))

    # Each of the two gains is planned to within ψ/20, and the reference to about ψ/100.
    assert len(ends) >= 5
    assert (compute_relative_gap(np.array(ends)) > 0.88).all() and (
        compute_relative_gap(np.array(ends) - 1) < 1.12
    ).all()


@pytest.mark.parametrize(
    ("make_learner", "forced_length", "margin"),
    [
        (Robust, lambda t: t ** (2 / 3), lambda t: np.log(t) / t ** (1 / 3)),
        (Consistent, lambda t: np.log(t) ** 2, lambda t: np.log(t) ** -0.5),
    ],
)
@pytest.mark.usefixtures("disabled_optimizations")
def test_biased_learner_deviates_only_above_margin(make_learner, forced_length, margin):
    """Action 0, which the learner prefers, has reward 0, and action 1 has reward 1."""
    mdp = jm.MDP.from_arrays(np.full((3, 2, 3), 1 / 3), [[0, 1]] * 3)
    runs = jm.simulate(mdp, make_learner([0, 0, 0], tolerance=0.01), 2**11 - 1, 2, trajectories=[1])
    _, action, starts, transition_counts, reward_sums = extract_history(runs)

    def compute_levels(n, t):
        return [np.log(2 * t) + d * np.log(math.e * (1 + n / max(d - 1, 1))) for d in (1, 3)]

    forced = np.zeros(len(action), bool)
    for epoch in 2 ** np.arange(11):
        length = min(max(math.ceil(forced_length(epoch) - 1e-9), 1), epoch)
        forced[epoch - 1 :][:length] = True
        assert starts[epoch - 1] and not starts[epoch:][: length - 1].any()
        assert starts[epoch - 1 + length]
    assert not action[forced].any()

    unforced = np.flatnonzero(starts & ~forced)
    gains = compute_optimistic_gains(transition_counts, reward_sums, unforced + 1, compute_levels)
    lead = gains.max(0) - gains[0] - margin(unforced + 1)
    is_decisive = abs(lead) > 0.005
    np.testing.assert_array_equal(action[unforced][is_decisive], lead[is_decisive] > 0)
    assert 0 < action[unforced].mean() < 1


@pytest.mark.usefixtures("disabled_optimizations")
def test_robust_regret_on_two_cycles_matches_closed_form():
    mdp = jm.envs.two_cycles()
    learners = {
        "optimal": Robust([0, 1, 0, 0, 0, 0], "support"),
        "suboptimal": Robust([0] * 6, "support"),
    }
    optimal, suboptimal = jm.simulate(mdp, learners, 2**20, 2, times=[2**18, 2**20]).regret.values
    assert (optimal == 0).all()
    # The unvisited cycle's optimistic gain is 0.82 against 0.64: a gap below c(t) up to t = 2^18.
    np.testing.assert_allclose(suboptimal[:, 0], 0.32 * 2**18 / 3, atol=0.32)
    assert (suboptimal[:, 1] > 3.9 * suboptimal[:, 0]).all()


@pytest.mark.usefixtures("disabled_optimizations")
def test_performance_test_has_low_regret_with_support_prior():
    runs = jm.simulate(RIVER, jm.KLUCRL(jm.PerformanceTest(), prior="support"), 2000, 16)
    assert not runs.status.any()
    assert runs.final_regret.mean() < 0.05 * 2000 * runs.gain


@pytest.mark.usefixtures("disabled_optimizations")
def test_episode_rule_steps_limits_episode_length():
    @dataclass(frozen=True)
    class LinearLengthRule(EpisodeRule):
        def steps(self, t, previous):
            return previous + 2

    runs = jm.simulate(RIVER, jm.UCYCLE(LinearLengthRule()), 400, 2, trajectories=[1])
    starts = np.flatnonzero(runs.episode_start[0].values)
    np.testing.assert_array_equal(np.diff(starts), 2 * np.arange(1, 20))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 0], "each of the 3 states"),
        ([0, 0, 0.5], "integer|integer"),
        ([0, 0, 2], "policy's actions"),
    ],
)
def test_robust_rejects_invalid_policy(policy, message):
    with pytest.raises(ValueError, match=message):
        jm.simulate(RIVER, Robust(policy), 10, 2)

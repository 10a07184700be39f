import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import rel_entr

import jaxmdp as jm
from jaxmdp.models.base import PRIORS
from tests.helpers import make_sparse_arrays


def make_bandit(*means):
    return jm.MDP.from_arrays(np.ones((1, len(means), 1)), [means])


def make_random_model():
    generator = np.random.default_rng(0)
    return jm.MDP.from_arrays(generator.dirichlet(np.ones(5), (5, 2)), generator.random((5, 2)))


def search_divergence(reward, kernel_row, bias, target, prior):
    """Minimize over (x, q) directly. Return inf if the constraint is infeasible."""
    if prior == "kernel":
        kernel_row, bias = np.ones(1), np.array([kernel_row @ bias])
    elif prior == "support":
        kernel_row, bias = kernel_row[kernel_row > 0], bias[kernel_row > 0]
    if 1 + bias.max() < target + 1e-9:
        return np.inf
    truth, values = np.r_[1 - reward, reward, kernel_row], np.r_[0, 1, bias]
    constraints = [
        {"type": "eq", "fun": lambda point: [point[:2].sum() - 1, point[2:].sum() - 1]},
        {"type": "ineq", "fun": lambda point: point @ values - target},
    ]
    return minimize(
        lambda point: (rel_entr(truth, point).sum(), -truth / point),
        truth.clip(1e-3),
        jac=True,
        method="SLSQP",
        bounds=[(1e-12, 1)] * len(truth),
        constraints=constraints,
        options={"ftol": 1e-14, "maxiter": 500},
    ).fun


@pytest.mark.quick
@pytest.mark.parametrize(
    ("mdp", "expected"),
    [
        (make_bandit(0.5, 0.4, 0.2), [6.5228122] * 3),
        (jm.envs.riverswim(3), [3.9678569, 1.0143562, 1.0143562]),
        (jm.envs.riverswim(6), [21.182323, 1.0409257, 1.0409257]),
        (make_random_model(), [7.3223040, 7.3223040, 5.1981451]),
    ],
)
def test_lower_bound_matches_reference_values(mdp, expected):
    bounds = [jm.compute_regret_lower_bound(mdp, prior) for prior in PRIORS]
    np.testing.assert_allclose([bound.constant for bound in bounds], expected, rtol=0, atol=1e-6)
    assert all(bound.is_tight is True for bound in bounds)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(("seed", "states"), [(0, 4), (1, 5), (2, 10)])
def test_lower_bound_matches_direct_search_with_missing_actions(seed, states, prior):
    mdp = jm.MDP.from_arrays(*make_sparse_arrays(seed, states, 3, 2))
    gain, bias, gaps, policy = jm.solve(mdp)
    lazy_chain = (mdp.kernel[np.arange(states), policy] + np.eye(states)) / 2
    is_recurrent = np.linalg.matrix_power(lazy_chain, 2**14)[0] > 1e-12
    expected = np.zeros(gaps.shape)
    for state, action in np.argwhere((gaps > 0) & is_recurrent[:, None]):
        pair = state, action
        expected[pair] = 1 / search_divergence(
            mdp.reward[pair], mdp.kernel[pair], bias, gain + bias[state], prior
        )
    bound = jm.compute_regret_lower_bound(mdp, prior)
    np.testing.assert_allclose(bound.visit_rates, expected, rtol=1e-6)
    assert bound.constant == pytest.approx((gaps * expected).sum(), rel=1e-6)
    assert bound.is_tight == is_recurrent.all()


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ((0.5, 0.5 - 2**-40), 2**39),  # 2 · variance / gap
        ((0.5, 0), 0.5 / np.log(2)),
        ((1e-30, 0), 1),
        ((1, 0.5), 0),
        ((0.5,), 0),
    ],
)
def test_lower_bound_matches_closed_form_on_extreme_bandits(means, expected):
    constant = jm.compute_regret_lower_bound(make_bandit(*means)).constant
    assert constant == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("reward", [0.1, 0.3, 0.7, 0.9])
@pytest.mark.parametrize("prior", ["support", "kernel"])
def test_lower_bound_ignores_pair_that_can_only_tie(reward, prior):
    graph = jm.DeterministicMDP.from_arrays([[1, 1], [0, 0]], [[1, 0.2], [reward, -np.inf]])
    assert jm.compute_regret_lower_bound(graph.to_mdp(), prior).constant == 0


def test_lower_bound_scales_with_reward_range():
    mdp = make_random_model()
    scaled = jm.MDP.from_arrays(mdp.kernel, 30 * mdp.reward - 10, reward_range=(-10, 20))
    assert jm.compute_regret_lower_bound(scaled).constant == pytest.approx(30 * 7.3223040)


def test_lower_bound_is_not_tight_with_transient_state():
    assert jm.compute_regret_lower_bound(jm.envs.three_state()).is_tight is False


def test_lower_bound_maps_over_stack():
    bound = jm.compute_regret_lower_bound(jm.stack([make_bandit(0.5, 0), make_bandit(1, 0.5)]))
    np.testing.assert_allclose(bound.constant, [0.5 / np.log(2), 0])
    assert bound.is_tight.tolist() == [True, True] and bound.visit_rates.shape == (2, 1, 2)


@pytest.mark.parametrize("prior", ["none", "support", "kernel"])
def test_lower_bound_of_stack_matches_single_models(prior):
    models = [jm.envs.random_ergodic(seed, 3, 2).paying((-seed, 1), True) for seed in range(3)]
    bound = jm.compute_regret_lower_bound(jm.stack(models), prior)
    expected = [jm.compute_regret_lower_bound(mdp, prior).visit_rates for mdp in models]
    np.testing.assert_allclose(bound.visit_rates, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("mdp", "prior", "message"),
    [
        (make_bandit(0.5, 0.5), "none", "degenerate: state 0 has several optimal actions"),
        (jm.MDP.from_arrays(np.eye(2)[:, None], [0.1, 0.2]), "none", "2 recurrent classes"),
        (jm.envs.riverswim(3, "osband"), "none", "needs Bernoulli rewards"),
        (make_bandit(0.5, 1.5), "none", "outside the reward range"),
        (make_bandit(0.5, 0.4), "suport", "did you mean 'support'"),
        (
            jm.MDP.from_arrays(np.full((2, 2, 2), 0.5), [[[0.9, 0.9], [0, 1]]] * 2),
            "none",
            "do not depend on the next state, but those of state 0, action 1",
        ),
    ],
)
def test_lower_bound_rejects_unsupported_input(mdp, prior, message):
    with pytest.raises(ValueError, match=message):
        jm.compute_regret_lower_bound(mdp, prior)

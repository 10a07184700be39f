from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import jaxmdp as jm
from tests.helpers import make_sparse_arrays
from tests.planning.helpers import assert_accurate, build_birth_death_model


def compute_diameter_by_linear_programs(kernel, valid):
    states = len(kernel)

    def compute_max_hitting_time(target):
        rows = (np.eye(states)[:, None] - kernel)[valid & (np.arange(states) != target)[:, None]]
        bounds = [(0, 0 if state == target else None) for state in range(states)]
        return linprog(-np.ones(states), rows, np.ones(len(rows)), bounds=bounds).x.max()

    return max(map(compute_max_hitting_time, range(states)))


@given(st.integers(0, 10**6), st.integers(2, 9))
def test_diameter_matches_linear_program(seed, states):
    kernel, reward, valid = make_sparse_arrays(seed, states, 3, 2)
    expected = compute_diameter_by_linear_programs(kernel, valid)
    assert jm.diameter(jm.MDP.from_arrays(kernel, reward, valid)) == pytest.approx(expected, 1e-7)


@pytest.mark.parametrize(
    "name",
    [
        "random:20x2",
        "garnet:50x3x4",
        "admission-control:12",
        "jump-riverswim:30",
        "grid:S.........../" + "#" * 10 + "../G...........",
        "deep-sea:5",
    ],
)
def test_diameter_of_named_model_matches_linear_program(name):
    mdp = jm.envs.named(name)
    expected = compute_diameter_by_linear_programs(mdp.kernel, mdp.valid)
    assert jm.diameter(mdp) == pytest.approx(expected, 1e-7)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("orders_of_magnitude", [1, 12])
def test_diameter_of_shuffled_chain_matches_closed_form(seed, orders_of_magnitude):
    generator = np.random.default_rng(seed)
    up, down = 0.5 * 10 ** -generator.uniform(0, orders_of_magnitude, (2, 40, 1))
    crossing_times = []
    for forward, backward in ((up, down), (down[::-1], up[::-1])):
        step_times = [0]
        for state in range(39):
            step_times.append((1 + backward[state, 0] * step_times[-1]) / forward[state, 0])
        crossing_times.append(sum(step_times))
    order, reward = generator.permutation(40), np.zeros((40, 1))
    kernel = build_birth_death_model(up, down, reward).kernel[order][..., order]
    assert_accurate(jm.diameter(jm.MDP.from_arrays(kernel, reward)), max(crossing_times))


def test_diameter_handles_rows_that_round_to_a_self_loop():
    up = np.where(np.arange(20) % 4, 0.5, 1e-30)[:, None]
    kernel = build_birth_death_model(up, 0, np.zeros((20, 1))).kernel
    kernel[-1, 0] = np.eye(20)[0]
    assert_accurate(jm.diameter(jm.MDP.from_arrays(kernel, np.zeros((20, 1)))), 5e30)


@pytest.mark.parametrize("services", [(0.7, 0.5), (0.5, 0.7), (0.5 + 1e-9, 0.5)])
def test_diameter_of_queue_matches_closed_form(services):
    step_time = expected = 0
    for _ in range(50):
        step_time = (1 + step_time / Fraction(2)) * 5
        expected += step_time
    queue = build_birth_death_model(0.2, services, np.zeros((51, 2)))
    assert_accurate(jm.diameter(queue), expected)

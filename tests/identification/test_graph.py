import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmdp.identification.graph import UNREACHABLE, Graph, Paths, argmin_over_arcs


@pytest.mark.quick
def test_argmin_over_arcs_returns_first_minimum_on_each_platform(monkeypatch):
    values = np.random.default_rng(0).choice([0, 1, 2, np.inf], (3, 2, 64)).astype(np.float32)
    expected = values.reshape(6, 64).argmin(0)
    np.testing.assert_array_equal(argmin_over_arcs(jnp.asarray(values)), expected)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda tree, cpu, default: default(tree))
    np.testing.assert_array_equal(argmin_over_arcs(jnp.asarray(values)), expected)


@pytest.mark.parametrize("state_count", [1, 16, 17])
def test_paths_match_step_by_step_traversal(state_count, disabled_optimizations):
    """Graphs of up to 16 states use int8. The first graph is a ring, with the longest paths."""
    successors = np.random.default_rng(0).integers(state_count, size=(state_count, 8), dtype="i4")
    successors[:, 0] = np.roll(np.arange(state_count), -1)
    expected_times = np.full((state_count, *successors.shape), UNREACHABLE)
    expected_lengths = np.zeros_like(successors)
    for source, seed in np.ndindex(successors.shape):
        state, time = source, 0
        while expected_times[source, state, seed] == UNREACHABLE:
            expected_times[source, state, seed] = time
            state, time = successors[state, seed], time + 1
        expected_lengths[source, seed] = time if state == source else 0

    graph = Graph(successors[:, None], np.ones_like(successors[:, None], bool))
    paths = jax.jit(Paths.from_policy)(graph, np.zeros_like(successors))
    np.testing.assert_array_equal(paths.hitting_times, expected_times)
    np.testing.assert_array_equal(paths.cycle_lengths, expected_lengths)

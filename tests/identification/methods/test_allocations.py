import jax
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp import identification
from jaxmdp.identification import Cone, View
from jaxmdp.identification.graph import Graph
from jaxmdp.identification.methods import allocations

pytestmark = pytest.mark.usefixtures("disabled_optimizations")


def test_allocations_match_host_analysis():
    graph = jm.envs.random_deterministic(3, 6, 3)
    policy, bounds = jm.blackwell(graph).policy, identification.bounds(graph, iterations=5)

    @jax.jit
    def compute_allocations(models):
        cone = Cone.from_policy(Graph.from_models(models), policy[:, None], float)
        view = View.from_rewards(cone, models.reward[0, ..., None], np.zeros(1))
        return allocations.optimize_weights(view, 5), allocations.widest_box(view, 5)

    with jax.enable_x64(True):
        time, box = jax.tree.map(
            lambda x: np.asarray(x)[..., 0], compute_allocations(graph.take(None))
        )
    for actual, expected in zip(jm.characteristic_time(graph, iterations=5), time, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-9)
    np.testing.assert_allclose(bounds.half_widths["box"] ** -2.0, box, 1e-9)


def test_boxes_in_float32_match_host_analysis_at_every_scale():
    """Only float32 takes cube roots by Newton's method. Each seed scales the rewards."""
    graph, scales = jm.envs.random_deterministic(3, 6, 3), np.logspace(-12, 12, 64)
    policy = np.tile(jm.blackwell(graph).policy[:, None], len(scales))
    half_widths = identification.bounds(graph, iterations=5).half_widths

    @jax.jit
    def compute_boxes(models, rewards):
        cone = Cone.from_policy(Graph.from_models(models), policy, np.float32)
        view = View.from_rewards(cone, rewards, np.zeros(len(scales), np.float32))
        return {"imp": allocations.improved_box(view), "box": allocations.widest_box(view, 5)}

    boxes = compute_boxes(graph.take(None), np.float32(graph.reward[..., None] * scales))
    for name, box in boxes.items():
        np.testing.assert_allclose(box, (half_widths[name][..., None] * scales) ** -2.0, 2e-5)

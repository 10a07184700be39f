"""The diameter of a model or a stack."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray
from scipy.sparse.csgraph import connected_components, shortest_path

from jaxmdp.models import MDP
from jaxmdp.planning.bellman import BellmanOperator, check_mdp
from jaxmdp.planning.diameter.search import DiameterSearch, build_state_graph


def diameter(mdp: MDP) -> float | ndarray:
    """Compute the diameter: the maximum over s ≠ y of the minimum expected time from s to y.

    Args:
        mdp: A model or a stack.

    Returns:
        The diameter, or one per model of a stack. It is inf if some state cannot reach another.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: A finite diameter exceeds 1e308, or the model needs decimal arithmetic and is
            too large for it.

    >>> from jaxmdp.envs import riverswim
    >>> round(diameter(riverswim(3)), 4)
    4.7619
    """
    check_mdp(mdp)
    if mdp.stacked:
        return np.array([diameter(mdp.take(index)) for index in range(len(mdp.valid))])
    return compute_diameter(mdp, lambda _: None)


def compute_diameter(mdp: MDP, report_progress: Callable[[float], object]) -> float:
    """Return `diameter(mdp)`. `report_progress` receives the fraction of finished targets."""
    bellman = BellmanOperator(mdp.take(None))
    graph = build_state_graph(bellman)
    if connected_components(graph, connection="strong")[0] > 1:
        return np.inf
    if bellman.is_deterministic:
        return float(shortest_path(graph, "D", unweighted=True).max())
    with np.errstate(all="ignore"):
        return DiameterSearch(bellman, graph, report_progress).compute_diameter()

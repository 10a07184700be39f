"""The validated settings of `identify`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from jaxmdp.core.prng import parse_root_seed
from jaxmdp.experiments.seeds import count_seeds, parse_seeds
from jaxmdp.identification import settings
from jaxmdp.identification.engine import MAX_SAMPLES_32, MAX_SAMPLES_64
from jaxmdp.identification.rewards import RewardDistribution
from jaxmdp.models import DeterministicMDP
from jaxmdp.models.validation import parse_float_array
from jaxmdp.runtime.resources import check_result_size
from jaxmdp.validation import check_scalar, parse_integer


@dataclass(frozen=True)
class IdentificationConfig:
    """The settings that all cells of a sweep share."""

    seeds: ndarray
    is_seed_count: bool  # the user gave a count, not a list of indices
    root_seed: int
    rewards: str
    distribution: RewardDistribution
    sigmas: list[Any]  # the scalars of the `sigma` dimension, or else one scalar or [S, A] table
    has_sigma_dimension: bool
    growth: float | None
    max_samples: int
    result_bytes: int  # of all cells

    @classmethod
    def parse(
        cls,
        graphs: list[DeterministicMDP],
        cells_per_graph: int,
        *,
        sigma: ArrayLike | None,
        rewards: str,
        seeds: int | Sequence[int] | ndarray | None,
        root_seed: int,
        growth: float | None,
        max_samples: float | None,
    ) -> Self:
        check_scalar("growth", growth)
        if max_samples is None:
            max_samples = settings.get_default_max_samples(growth)
        sample_limit = MAX_SAMPLES_32 if growth is None else MAX_SAMPLES_64
        max_samples = parse_integer("max_samples", max_samples, 1, sample_limit)

        sigma_list = _parse_sigma_list(sigma)
        cells_per_graph *= len(sigma_list or [sigma])
        stack_sizes = {len(graph.valid) for graph in graphs if graph.stacked}
        seed_bytes = max(8 * graph.states * (graph.actions + 1) + 58 for graph in graphs)
        result_bytes = len(graphs) * cells_per_graph * count_seeds(seeds, stack_sizes) * seed_bytes
        check_result_size(result_bytes)

        distribution, resolved_sigma = settings.parse_reward_distribution(
            rewards, np.array(sigma_list) if sigma_list else settings.parse_sigma(sigma, *graphs)
        )
        for graph in graphs:
            settings.check_graph(graph, distribution)
        return cls(
            seeds=parse_seeds(seeds, stack_sizes),
            is_seed_count=seeds is None or np.ndim(seeds) == 0,
            root_seed=parse_root_seed(root_seed),
            rewards=rewards,
            distribution=distribution,
            sigmas=sigma_list or [resolved_sigma],
            has_sigma_dimension=bool(sigma_list),
            growth=growth,
            max_samples=max_samples,
            result_bytes=result_bytes,
        )

    def select_deltas(self, delta: ndarray) -> ndarray:
        """Return a scalar `delta` as it is, and of an array the entries of the seeds."""
        if delta.ndim == 0:
            return delta
        if (
            delta.ndim > 1
            or len(delta) <= self.seeds.max()
            or (self.is_seed_count and len(delta) != len(self.seeds))
        ):
            raise ValueError(
                f"an array gives seed i the i-th delta, but its shape is {delta.shape} and the"
                f" seeds go up to {self.seeds.max()}; set seeds to its length, or to compare"
                " deltas, pass them as a list"
            )
        return delta[self.seeds]


def _parse_sigma_list(sigma: Any) -> list[float] | None:
    """Return the values of a flat list or array, or None for any other `sigma`."""
    if settings.is_scalar(sigma) or (values := parse_float_array("sigma", sigma)).ndim != 1:
        return None
    if not 0 < len(values) == len(np.unique(values)):
        raise ValueError("a list of sigmas must hold distinct numbers, and at least one")
    return values.tolist()

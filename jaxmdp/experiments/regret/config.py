"""The validated settings of `simulate`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy import ndarray

from jaxmdp.core.prng import parse_root_seed
from jaxmdp.experiments.regret.diagnostics import DiagnosticLayout
from jaxmdp.experiments.regret.windows import Windows, parse_windows
from jaxmdp.experiments.seeds import count_seeds, parse_seeds
from jaxmdp.models import MDP
from jaxmdp.regret import MAX_HORIZON, BaseLearner
from jaxmdp.runtime.resources import check_result_size
from jaxmdp.validation import check_choice, check_length, parse_integer, parse_integers

RECORDABLE_TOTALS = ("visits", "reward", "episodes", "explorations")
RECORDABLE = (*RECORDABLE_TOTALS, "diagnostics")


@dataclass(frozen=True)
class RegretConfig:
    """The settings that all cells of a sweep share."""

    horizon: int
    seeds: ndarray
    root_seed: int
    times: ndarray
    start: int
    record: tuple[str, ...]
    trajectories: ndarray  # seed indices
    windows: Windows | None
    diagnostics: DiagnosticLayout
    seed_bytes: int  # of one seed's results, without the diagnostics
    cell_bytes: int  # of one cell's results

    @classmethod
    def parse(
        cls,
        models: list[MDP],
        learner_count: int,
        *,
        horizon: float,
        seeds: int | Sequence[int] | ndarray | None,
        root_seed: int,
        times: Sequence[float] | ndarray | None,
        start: int,
        record: str | Sequence[str],
        trajectories: Sequence[int] | None,
        windows: Windows | None,
    ) -> Self:
        horizon = parse_integer("horizon", horizon, 1, MAX_HORIZON)
        if times is None:
            times = -(-np.arange(1, 101) * horizon // 100)
        check_length("times", times)
        if not isinstance(times, range):  # a range is listed only once its results are known to fit
            times = np.unique(parse_integers("times", times, 0, horizon))
        record, trajectory_seeds = _parse_record(record), _parse_trajectories(trajectories)
        windows = None if windows is None else parse_windows(windows, horizon)

        stack_sizes = {len(mdp.valid) for mdp in models if mdp.stacked}
        pair_count = max(mdp.states for mdp in models) * max(mdp.actions for mdp in models)
        totals = set(record) & set(RECORDABLE_TOTALS)
        time_bytes = 8 + sum(4 * pair_count if name == "visits" else 8 for name in totals)
        seed_bytes = len(times) * time_bytes + 4 * pair_count + 48
        seed_bytes += 16 * len(windows.lengths) if windows else 0
        cell_bytes = count_seeds(seeds, stack_sizes) * seed_bytes
        cell_bytes += 32 * len(trajectory_seeds) * horizon
        check_result_size(len(models) * learner_count * cell_bytes)

        if isinstance(times, range):
            times = parse_integers("times", times if times.step > 0 else times[::-1], 0, horizon)
        seeds = parse_seeds(seeds, stack_sizes)
        if len(missing := np.setdiff1d(trajectory_seeds, seeds)):
            raise ValueError(f"trajectories lists seed {missing[0]}, which is not among the seeds")
        return cls(
            horizon=horizon,
            seeds=seeds,
            root_seed=parse_root_seed(root_seed),
            times=times,
            start=parse_integer("start", start, 0, min(mdp.states for mdp in models) - 1),
            record=record,
            trajectories=trajectory_seeds,
            windows=windows,
            diagnostics=DiagnosticLayout("diagnostics" in record),
            seed_bytes=seed_bytes,
            cell_bytes=cell_bytes,
        )

    def include_diagnostics(
        self, models: Collection[MDP], learners: Collection[BaseLearner]
    ) -> Self:
        """Validate the diagnostics of all cells together, and add their size to `cell_bytes`."""
        element_count = self.diagnostics.align_cells(models, learners)
        cell_bytes = self.cell_bytes + 8 * element_count * len(self.times) * len(self.seeds)
        check_result_size(len(models) * len(learners) * cell_bytes)
        return replace(self, cell_bytes=cell_bytes)

    @property
    def recorded_totals(self) -> list[str]:
        return [name for name in self.record if name in RECORDABLE_TOTALS]

    @property
    def logs_episodes(self) -> bool:
        return bool(self.windows or len(self.trajectories))


def _parse_record(record: str | Sequence[str]) -> tuple[str, ...]:
    names = record if isinstance(record, list | tuple | set) else (record,) if record else ()
    for name in names:
        check_choice("each of record", name, RECORDABLE)
    return tuple(name for name in RECORDABLE if name in names)


def _parse_trajectories(trajectories: Sequence[int] | None) -> ndarray:
    check_length("trajectories", trajectories)
    if trajectories is None or np.size(trajectories) == 0:
        return np.zeros(0, np.int64)
    if np.ndim(trajectories) == 0:
        raise ValueError(f"trajectories must list seeds, such as [0, 17], got {trajectories!r}")
    return np.unique(parse_integers("trajectories", trajectories, 0, 2**32 - 1))

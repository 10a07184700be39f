"""Estimates of the engine's device memory, in bytes.

The coefficients are upper bounds fitted to XLA's `memory_analysis` of the built-in learners.
"""

from jaxmdp.core.schedules import Schedule
from jaxmdp.models import MDP
from jaxmdp.regret.engine.fixed_schedule import (
    count_chunk_elements,
    count_max_chunks,
    count_max_rounds,
)
from jaxmdp.regret.learner import BaseLearner
from jaxmdp.regret.learners.imed import MinimumDivergence
from jaxmdp.regret.learners.pmevi import ProjectedMitigated
from jaxmdp.regret.learners.posterior import PosteriorSampling
from jaxmdp.regret.learners.scal import SpanConstrained
from jaxmdp.regret.learners.ucrl3 import NearOptimistic
from jaxmdp.regret.online import OnlineLearner
from jaxmdp.regret.regions.dense import MAX_ENTRIES


def estimate_table_bytes(mdp: MDP) -> int:
    """Return the size of the `ModelTables` of one model."""
    return 12 * mdp.size + 4 * _count_alias_entries(mdp) + (mdp.actions + 1) * mdp.states**2 // 8


def estimate_engine_bytes(
    mdp: MDP, learner: BaseLearner, schedule: Schedule, record_size: int, lane_count: int
) -> int:
    """Return the size of the state and temporary arrays of `lane_count` seeds, without logs.

    `record_size` is the number of integers in one record of one seed.
    """
    state = 6 * mdp.size + 80 * mdp.states * mdp.actions + 1000
    if isinstance(learner, OnlineLearner):  # the learner's tables, and a copy of one record
        return lane_count * (state + 12 * learner.footprint(mdp) + 4 * record_size)

    planning = _estimate_planning_bytes(mdp, learner)
    classification = mdp.states**2 // 2
    if schedule != "fixed":
        return lane_count * (state + planning + classification)

    chunk_size = count_chunk_elements(mdp.states, mdp.slots)
    chunk_count = count_max_chunks(lane_count, chunk_size)
    round_count = count_max_rounds(lane_count, mdp.states, record_size)
    events = 12 * round_count * (record_size + mdp.states)
    temporary = max(planning, 10 * chunk_count * chunk_size, round_count * classification)
    return lane_count * (state + events + temporary)


def add_table_bytes(mdp: MDP, lane_count: int, tile_bytes: int) -> int:
    """Return the peak usage of a tile that builds `ModelTables` and then uses `tile_bytes`.

    The tables themselves count only for a stack: those of a single model are shared by all tiles.
    """
    if not mdp.stacked:
        return max(tile_bytes, _estimate_construction_bytes(mdp))
    temporary = max(tile_bytes, lane_count * _estimate_construction_bytes(mdp))
    return temporary + lane_count * estimate_table_bytes(mdp)


def estimate_run_bytes(
    mdp: MDP, learner: BaseLearner, schedule: Schedule, time_count: int, lane_count: int
) -> int:
    """Return the peak usage of one tile of `regret.run`, which holds `time_count` records."""
    record_size = mdp.states * mdp.actions
    tile_bytes = estimate_engine_bytes(mdp, learner, schedule, record_size, lane_count)
    tile_bytes += 4 * lane_count * time_count * (record_size + 6)
    return add_table_bytes(mdp, lane_count, tile_bytes) + estimate_table_bytes(mdp)


def get_max_dense_width(mdp: MDP, learner: BaseLearner) -> int | None:
    """Return the widest tile that `MAX_ENTRIES` allows if `learner` densifies a sparse `mdp`."""
    footprint = learner.footprint(mdp)
    return max(MAX_ENTRIES // footprint, 1) if footprint > mdp.size else None


def _estimate_planning_bytes(mdp: MDP, learner: BaseLearner) -> int:
    """Return the size of the learner's own arrays, for one seed."""
    if isinstance(learner, SpanConstrained):  # two backups per sweep
        return 2 * _estimate_planning_bytes(mdp, learner.unconstrained)
    if isinstance(learner, ProjectedMitigated):  # the mitigation, and the tables of [S, S]
        estimator = 16 * mdp.size + 75 * mdp.states**2 if learner.observes_transitions else 0
        return estimator + _estimate_planning_bytes(mdp, learner.unconstrained)
    footprint = learner.footprint(mdp)
    dense_tables = 15 * footprint if footprint > mdp.size else 0
    return _get_planning_coefficient(learner) * mdp.size + dense_tables


def _get_planning_coefficient(learner: BaseLearner) -> int:
    """Return the bytes of the learner's temporary arrays, per seed and per slot of a pair."""
    if isinstance(learner, PosteriorSampling | NearOptimistic):
        return 42
    if isinstance(learner, MinimumDivergence):
        return 12
    return 20 if getattr(getattr(learner, "region", None), "iterative", True) else 10


def _estimate_construction_bytes(mdp: MDP) -> int:
    """Return the size of the temporary arrays of `build_model_tables`, for one model."""
    return 24 * mdp.size + 44 * _count_alias_entries(mdp)


def _count_alias_entries(mdp: MDP) -> int:
    return mdp.states * mdp.actions * (1 << (2 * mdp.slots - 1).bit_length())

"""The learner: given the samples so far, it stops or chooses the next samples to draw.

It never reads the true rewards, so both the engine and `Identifier` can drive it.
"""

from itertools import starmap
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Bool, Float, Int

from jaxmdp.core.arrays import make_indices, select_seeds
from jaxmdp.core.prng import Keys, convert_to_signed_uniform, expand_bits, generate_extra_bits
from jaxmdp.core.xla import materialize, prevent_fusion
from jaxmdp.identification.cone import Cone, View, build_cone
from jaxmdp.identification.graph import Graph, argmin_over_arcs, reduce_arcs
from jaxmdp.identification.howard import get_step_limit, improve_policy, iterate_policy
from jaxmdp.identification.methods.base import (
    Evidence,
    Method,
    MethodState,
    compute_sampling_weights,
)
from jaxmdp.identification.methods.validation import (
    check_initial_state,
    check_output_shape,
    check_verdict,
)
from jaxmdp.models import DeterministicMDP

_MIN_RELATIVE_VARIANCE = 1e-24  # float32 must not round a variance to 0; a larger one is safe


class LearnerConfig(NamedTuple):
    """The learner's settings. Means have the dtype of `sigma`, and counts that of `max_samples`."""

    graph: Graph
    method: Method
    keys: Keys
    log_delta: Float[Array, " #B"]
    sigma: Float[Array, " #B"]  # with a σ per arc, the largest
    growth: Float[Array, " #B"] | None  # None: sample by sample
    max_samples: Int[Array, " #B"]
    relative_sigma: Float[Array, "n A #B"] | None = None  # σ_j / `sigma`; None: σ is a scalar

    @classmethod
    def create(
        cls,
        *,
        keys: Keys,
        models: DeterministicMDP,
        method: Method,
        log_delta: ArrayLike,
        sigma: ArrayLike,
        growth: ArrayLike | None,
        max_samples: ArrayLike,
        dtype: DTypeLike,
    ) -> "LearnerConfig":
        """Convert a stack of models and [#B] settings. Counts get the bit width of `dtype`.

        A `sigma` per arc has shape [#B, n, A].
        """
        sigma, relative_sigma = jnp.asarray(sigma, dtype), None
        if sigma.ndim > 1:
            arc_sigma = jnp.moveaxis(jnp.where(models.valid, sigma, 0), 0, -1)
            sigma = arc_sigma.max((0, 1))
            relative_sigma = arc_sigma / sigma[None, None]
        return cls(
            graph=Graph.from_models(models),
            method=method,
            keys=keys,
            log_delta=jnp.asarray(log_delta, dtype),
            sigma=sigma,
            growth=None if growth is None else jnp.asarray(growth, dtype),
            max_samples=jnp.asarray(max_samples, jnp.int64 if dtype == jnp.float64 else jnp.int32),
            relative_sigma=relative_sigma,
        )

    @property
    def arc_sigma(self) -> Float[Array, "#n #A #B"]:
        sigma = self.sigma[None, None]
        return sigma if self.relative_sigma is None else sigma * self.relative_sigma

    @property
    def relative_variance(self) -> Float[Array, "n A #B"] | None:
        if self.relative_sigma is None:
            return None
        return jnp.maximum(self.relative_sigma**2, _MIN_RELATIVE_VARIANCE)


class SampleStatistics(NamedTuple):
    sample_count: Int[Array, " B"]
    counts: Int[Array, "n A B"]
    means: Float[Array, "n A B"]
    # The latest block alone, in batched runs.
    block_counts: Int[Array, "n A B"] | None = None
    block_means: Float[Array, "n A B"] | None = None


class LearnerState(NamedTuple):
    """What the learner carries from one decision to the next."""

    cones: tuple[Cone, ...]  # of the means; sample by sample, also of the perturbed means
    steps_left: tuple[Int[Array, " B"], ...]  # per cone: positive while policy iteration is paused
    tie_tolerance: Float[Array, " B"]  # smaller gaps count as 0
    last_plan_time: Int[Array, " B"]  # the sample count when policy iteration last started, or -1
    needs_replan: Bool[Array, " B"]  # a cone is outdated, so the seed waits for `replan_seeds`
    method_state: MethodState
    stopped: Bool[Array, " B"]
    answer: Int[Array, "n B"]  # the identified policy; -1 until the seed stops

    @classmethod
    def init(cls, config: LearnerConfig) -> "LearnerState":
        seed_count, dtype = len(config.keys[0]), config.sigma.dtype
        cone = Cone.from_policy(config.graph, config.graph.make_initial_policy(seed_count), dtype)
        cone_count = 2 if config.growth is None else 1
        method_state = config.method.init(cone)
        check_initial_state(config.method, method_state, seed_count)
        all_false = jnp.zeros(seed_count, bool)
        return cls(
            cones=(cone,) * cone_count,
            last_plan_time=jnp.full(seed_count, -1, config.max_samples.dtype),
            steps_left=(jnp.zeros(seed_count, jnp.int32),) * cone_count,
            tie_tolerance=jnp.zeros(seed_count, dtype),
            needs_replan=all_false,
            method_state=method_state,
            stopped=all_false,
            answer=jnp.full_like(cone.policy, -1),
        )

    @property
    def is_iterating(self) -> Bool[Array, " B"]:
        """Whether `replan_seeds` has paused policy iteration before convergence."""
        return sum(self.steps_left[1:], self.steps_left[0]) > 0


def replan_seeds(
    config: LearnerConfig,
    state: LearnerState,
    statistics: SampleStatistics,
    seed_mask: Bool[Array, " B"],
    step_count: int | None = None,
) -> LearnerState:
    """Run policy iteration for the seeds in `seed_mask`.

    Few steps need it, so it is separate from `choose_samples`. Given `step_count`, it runs that
    many steps and has no data-dependent loop. A seed that has not converged by then keeps waiting,
    and the next call resumes its iteration. Until then, only its cone's `policy` is valid.
    """
    graph, is_starting = config.graph, seed_mask & ~state.is_iterating
    tolerance = graph.compute_tie_tolerance(statistics.means)
    tolerance = select_seeds(is_starting, tolerance, state.tie_tolerance)

    def update_cone(cone: Cone, steps_left: Array, reward: Array) -> tuple[Cone, Array]:
        view = View.from_rewards(cone, reward, tolerance)
        is_outdated = is_starting & view.outdated
        policy = select_seeds(is_outdated, improve_policy(view, tolerance), cone.policy)

        def run_iteration(loop: tuple[Cone, Array]) -> tuple[Cone, Array]:
            result = iterate_policy(graph, reward, policy, loop[1], step_count)
            return build_cone(graph, result.policy, result.paths, reward.dtype), result.steps_left

        loop = cone, jnp.where(is_outdated, get_step_limit(graph), steps_left)
        if step_count is not None:
            return run_iteration(loop)
        # The loop runs once if any seed needs policy iteration, and otherwise not at all.
        return lax.while_loop(lambda loop: loop[1].any(), run_iteration, loop)

    estimates = _estimate_rewards(config, statistics)
    arguments = zip(state.cones, state.steps_left, estimates, strict=True)
    cones, steps_left = zip(*starmap(update_cone, arguments), strict=True)
    return state._replace(
        cones=cones,
        steps_left=steps_left,
        tie_tolerance=tolerance,
        last_plan_time=select_seeds(is_starting, statistics.sample_count, state.last_plan_time),
    )


def choose_samples(
    config: LearnerConfig,
    state: LearnerState,
    statistics: SampleStatistics,
    done: Bool[Array, " B"] | None = None,
) -> tuple[LearnerState, Array]:
    """Run the stopping test, and return the new state and each arc's number of new samples.

    `done` marks the seeds that have had their last test: by default, those that have stopped. They
    get no samples, nor do seeds that need replanning. Sample by sample, the [n, A, B] result is a
    one-hot mask.
    """
    graph, method = config.graph, config.method
    done = state.stopped if done is None else done
    sample_count, counts = statistics.sample_count, statistics.counts
    views = [
        View.from_rewards(cone, reward, state.tie_tolerance, config.relative_variance)
        for cone, reward in zip(state.cones, _estimate_rewards(config, statistics), strict=True)
    ]
    test_view, sampling_view = views[0], views[-1]
    min_count = reduce_arcs(jnp.min, jnp.where(graph.valid, counts, config.max_samples[None, None]))
    is_outdated = (min_count > 0) & (
        test_view.outdated | sampling_view.outdated | (state.last_plan_time < 0)
    )
    needs_replan = is_outdated & (state.last_plan_time != sample_count) | state.is_iterating
    needs_replan &= ~done

    evidence = _make_evidence(config, statistics)
    verdict = method.review(state.method_state, test_view, evidence)
    check_verdict(method, verdict, state.method_state, state.answer.shape)
    is_tested = (min_count > 0) & ~needs_replan & ~done
    has_choice = graph.arcs > len(graph.valid)
    # Copies of a threshold test in two kernels could round differently, and so disagree.
    needs_replan, stops = materialize((needs_replan, is_tested & (verdict.stops | ~has_choice)))
    state = state._replace(
        needs_replan=needs_replan,
        method_state=select_seeds(is_tested, verdict.memory, state.method_state),
        stopped=state.stopped | stops,
        answer=select_seeds(stops, verdict.policy, state.answer),
    )

    budget = jnp.where(needs_replan | state.stopped, 0, config.max_samples - sample_count)
    budget = materialize(budget)
    if config.growth is None:
        weights = compute_sampling_weights(method, sampling_view, graph)
        return state, _choose_arc(evidence, weights, min_count) & (budget > 0)[None, None]
    return state, _choose_block(config, state, sampling_view, evidence, min_count, budget)


def _make_evidence(config: LearnerConfig, statistics: SampleStatistics) -> Evidence:
    dtype, block_counts = config.sigma.dtype, statistics.block_counts
    return Evidence(
        graph=config.graph,
        log_delta=config.log_delta,
        sigma=config.sigma,
        samples=statistics.sample_count.astype(dtype),
        counts=statistics.counts.astype(dtype),
        block=None if block_counts is None else block_counts.astype(dtype),
        block_means=statistics.block_means,
        means=statistics.means,
        arc_sigma=config.arc_sigma * jnp.ones_like(config.graph.valid[..., :1], dtype),
    )


def _estimate_rewards(config: LearnerConfig, statistics: SampleStatistics) -> tuple[Array, ...]:
    """Return the means and, for tracking sample by sample, a copy with ties broken by noise."""
    means = statistics.means
    if config.growth is not None:
        return (means,)
    seed_bits = prevent_fusion(generate_extra_bits(config.keys, statistics.sample_count, 1)[0])
    arc_bits = expand_bits(seed_bits, means[..., 0].size).reshape(means.shape)
    scale = prevent_fusion(1 / (1 + statistics.sample_count.astype(means.dtype)))[None, None]
    perturbed = (1 - scale) * means + scale * convert_to_signed_uniform(arc_bits, means.dtype)
    return means, prevent_fusion(perturbed)


def _choose_arc(evidence: Evidence, weights: Array, min_count: Array) -> Bool[Array, "n A B"]:
    """D-tracking: the arc of least N - t w or, if a count is below √t - m/2, the least sampled."""
    t, graph = evidence.samples + 1, evidence.graph
    must_explore = min_count < jnp.maximum(1, jnp.sqrt(t) - graph.arcs / 2)
    surplus = evidence.counts - prevent_fusion(jnp.where(must_explore, 0, t))[None, None] * weights
    arc = make_indices(surplus[..., 0].size).reshape(*surplus.shape[:2], 1)
    return arc == argmin_over_arcs(jnp.where(graph.valid, surplus, jnp.inf))[None, None]


def _choose_block(
    config: LearnerConfig,
    state: LearnerState,
    view: View,
    evidence: Evidence,
    min_count: Array,
    budget: Array,
) -> Array:
    """One sample of every arc at first, and then blocks that multiply the total by `growth`."""
    assert config.growth is not None
    graph, t = config.graph, evidence.samples
    target = jnp.minimum(jnp.ceil(config.growth * t), config.max_samples)
    target = jnp.maximum(target, t + graph.arcs)
    block = config.method.plan_block(state.method_state, view, evidence, target.astype(t.dtype))
    check_output_shape(config.method, "plan_block()", block, view.gaps.shape)
    # Near 1e9 samples, float32 can round a small block to 0, which would stall the run.
    block = jnp.where((reduce_arcs(jnp.max, block * graph.valid) >= 1)[None, None], block, 1)
    block = jnp.where((min_count > 0)[None, None], block, evidence.counts == 0)
    block = materialize(jnp.where(graph.valid, block, 0).astype(budget.dtype)).reshape(-1, len(t))
    # The last block is truncated, so that a run ends at exactly `max_samples`.
    offsets = block.cumsum(0, budget.dtype) - block
    return jnp.clip(budget[None] - offsets, 0, block).reshape(view.gaps.shape)

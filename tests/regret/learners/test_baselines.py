"""UCRL3, PSRL, TSDE and IMED-RL against NumPy references and closed forms."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxmdp as jm
from jaxmdp.core.distributions import sample_gamma
from jaxmdp.core.tiling import choose_default_width
from jaxmdp.core.xla import FAST_COMPILE_OPTIONS
from jaxmdp.models.mdp import scatter_to_dense
from jaxmdp.regret import Observations, Plan, kl_max
from jaxmdp.regret.learners.imed import compute_min_divergence
from jaxmdp.regret.regions.intervals import bound_probability
from jaxmdp.testing.fixtures import make_synthetic_data
from tests.regret.learners import numpy_reference

jit = partial(jax.jit, compiler_options=FAST_COMPILE_OPTIONS)

# Four states in two slots, a missing action, and rewards by transition.
SUCCESSOR = np.array(
    [[[0, 3], [0, 1]], [[0, 1], [1, 2]], [[1, 2], [2, 3]], [[0, 1], [0, 3]]], np.int32
)
FIRST_SLOT_PROBABILITY = np.array([[0.9, 0.3], [0.8, 0.4], [0.7, 0.5], [0, 0.3]])
VALID = FIRST_SLOT_PROBABILITY > 0
KERNEL = scatter_to_dense(
    SUCCESSOR,
    np.stack([FIRST_SLOT_PROBABILITY, 1 - FIRST_SLOT_PROBABILITY], -1) * VALID[..., None],
    4,
)
PAYOUT = np.array([[0.3, 0.1], [0.2, 0.1], [0.4, 0.2], [0, 0.7]])[..., None] + [0, 0.1, 0.05, 0.25]


def make_model(bernoulli):
    dense = jm.MDP.from_arrays(
        KERNEL, 8 * PAYOUT - 3, VALID, reward_range=(-3, 5), bernoulli=bernoulli
    )
    gather_slots = partial(np.take_along_axis, indices=SUCCESSOR, axis=2)
    return replace(
        dense,
        successor=SUCCESSOR,
        probability=gather_slots(KERNEL),
        payout=gather_slots(dense.payout),
    )


def make_reference_learner(name, bernoulli, generator):
    if name == "IMEDRL":
        return partial(numpy_reference.choose_imed_action, PAYOUT, bernoulli)
    if name == "UCRL3":
        return numpy_reference.EpisodicAgent(numpy_reference.plan_ucrl3_policy)
    return numpy_reference.EpisodicAgent(
        partial(numpy_reference.sample_psrl_policy, generator), dynamic=name == "TSDE"
    )


@pytest.mark.parametrize(
    ("name", "horizon", "seed_count"),
    [("UCRL3", 1500, 16), ("PSRL", 300, 100), ("TSDE", 300, 40), ("IMEDRL", 120, 30)],
)
@pytest.mark.usefixtures("disabled_optimizations")
def test_learner_matches_numpy_reference_in_distribution(name, horizon, seed_count):
    stack = jm.stack([make_model(False), make_model(True)] * 256)
    runs = jm.simulate(stack, getattr(jm, name)(), horizon, tile=512)
    assert not runs.status.any()
    generator = np.random.default_rng(0)
    for bernoulli in (False, True):
        subset, expected = runs.isel(seed=slice(int(bernoulli), None, 2)), []
        for _ in range(seed_count):
            choose_action = make_reference_learner(name, bernoulli, generator)
            visits = numpy_reference.run_learner(
                choose_action, KERNEL, PAYOUT, VALID, bernoulli, horizon, generator
            )
            regret = (visits * subset.gaps.values[0]).sum()
            expected.append([regret, *visits[VALID], getattr(choose_action, "episode_count", 0)])
        episodes = subset.episodes * (name != "IMEDRL")
        actual = np.column_stack([subset.final_regret, subset.visits.values[:, VALID], episodes])
        error = np.hypot(stats.sem(actual), stats.sem(expected))
        assert (abs(actual.mean(0) - np.mean(expected, 0)) <= 4 * error).all()


def extract_counts(observations, seed):
    """Return one seed's `numpy_reference.Counts` and its successor table."""
    observations = jax.tree.map(
        lambda field: field[..., seed % field.shape[-1]].astype(float), observations
    )
    counts = numpy_reference.Counts(observations.valid > 0)
    successor, moves = (
        np.moveaxis(x, 0, -1) for x in (observations.successor.astype(int), observations.moves)
    )
    counts.transition_counts = scatter_to_dense(successor, moves, observations.states)
    counts.visits, counts.reward_sums = observations.visits, observations.rewards
    counts.squared_reward_sums = (
        (observations.moves * observations.payouts**2).sum(0)
        if observations.payouts.any()
        else observations.rewards
    )
    return counts, successor


@pytest.mark.parametrize(
    ("prior", "dense", "variant"),
    [("none", False, "authors"), ("none", True, "analysis"), ("support", False, "authors")],
)
def test_ucrl3_bounds_match_numpy_reference(prior, dense, variant):
    observations, region = (
        make_synthetic_data(3, prior, dense, max_visits=10**4).observations,
        jm.UCRL3(variant=variant).region,
    )
    values = -3 * np.random.default_rng(0).random(observations.policy.shape, np.float32)

    @jit
    def compute_bounds(observations):
        box = region.prepare(observations)
        return region.reward(box, None).value, region.future(box, values, None).value

    actual = np.array(compute_bounds(observations))
    for seed in range(16):
        (counts, successor), u = extract_counts(observations, seed), values[:, seed].astype(float)
        reward, lower, upper = numpy_reference.compute_ucrl3_bounds(counts, variant)
        if prior == "support":
            upper = upper * scatter_to_dense(successor, 1, observations.states)
        future = numpy_reference.compute_ucrl3_future(
            counts, lower, upper, u, 10 * (prior == "none")
        )
        visited = counts.visits > 0
        np.testing.assert_allclose(actual[0, visited, seed].clip(max=1), reward[visited], atol=1e-5)
        excess = actual[1, visited, seed] - future[visited]
        assert (excess > -1e-5).all() and (excess < 3e-3).all()


def test_bound_probability_is_valid_at_extreme_means_and_counts():
    p, n = np.meshgrid(np.float32([0, 1e-9, 0.5, 1]), np.float32([1, 1e9]))
    compute_endpoints = jit(
        lambda: [bound_probability(p[None], n, -8.0, upper)[0] for upper in (False, True)]
    )
    lower, upper = np.array(compute_endpoints())
    assert ((lower >= 0) & (lower <= p) & (p <= upper) & (upper <= 1)).all()
    assert (upper - lower)[0].min() > 0.9 and (upper - lower)[1].max() < 3e-4


@pytest.mark.quick
def test_bound_probability_contains_exact_interval_and_is_tight():
    n, p = (x.ravel() for x in np.meshgrid([*range(1, 40), 100, 300, 10**4], np.linspace(0, 1, 41)))
    counts = numpy_reference.Counts(np.ones((2, len(n)), bool))
    counts.visits[:], counts.transition_counts[:] = n, np.stack([n * p, n * (1 - p)], 1)
    # This δ gives each interval the error probability e⁻⁸.
    _, *expected = numpy_reference.compute_ucrl3_bounds(counts, "analysis", 18 * len(n) / np.e**8)
    lower, upper = np.array(expected)[:, 0, :, 0]
    compute_endpoints = jit(
        lambda p, n: [bound_probability(p[None], n, -8.0, upper)[0] for upper in (False, True)]
    )
    actual_lower, actual_upper = compute_endpoints(np.float32(p), np.float32(n))
    for excess in (lower - np.array(actual_lower), np.array(actual_upper) - upper):
        assert (excess > -1e-6).all() and (excess < 1e-3 * (upper - lower)).all()


def test_sample_gamma_matches_gamma_distribution():
    alpha = np.float32([0, 1, 1.3, 2, 30, 1e4, 2e9])
    keys = jax.random.split(jax.random.key(0), 50_000)
    samples = np.array(jit(sample_gamma)(keys, np.repeat(alpha[:, None], len(keys), 1)), float)
    assert (samples[0] == 0).all() and abs(np.corrcoef(samples[1:]) - np.eye(6)).max() < 0.02
    for shape, sample in zip(alpha[1:].tolist(), samples[1:], strict=True):
        assert stats.kstest(sample, stats.gamma(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("prior", "dense"), [("none", False), ("none", True), ("support", False), ("kernel", False)]
)
def test_psrl_samples_match_posterior_mean_and_variance(prior, dense):
    sample_count, learner = 4096, jm.PSRL(prior=prior)
    base = make_synthetic_data(1, prior, dense, max_visits=30).observations
    observations = jax.tree.map(lambda field: field[..., :1].repeat(sample_count, -1), base)
    values = np.linspace(-1, 0, observations.states, dtype=np.float32)

    @jit
    def backup(observations, key):
        plan = Plan.init(observations)._replace(bias=values[:, None].repeat(sample_count, 1))
        bounds = learner.backup(
            observations, learner.prepare(observations, jax.random.split(key, sample_count)), plan
        )
        return [bound.value for bound in bounds]

    reward, future = (
        np.array(x)[base.valid[..., 0]] for x in backup(observations, jax.random.key(0))
    )
    counts, successor = extract_counts(base, 0)
    alpha = counts.transition_counts + (
        1 if prior == "none" else scatter_to_dense(successor, 1, observations.states)
    )
    if prior == "kernel":
        alpha = 1e12 * scatter_to_dense(
            successor, np.moveaxis(base.kernel[..., 0], 0, -1), observations.states
        )
    beta_parameters = np.stack([1 + counts.visits - counts.reward_sums, 1 + counts.reward_sums], -1)
    for samples, weights, outcomes in (
        (reward, beta_parameters, np.arange(2)),
        (future, alpha, values),
    ):
        mass = weights[counts.valid].sum(1)
        mean, square = (weights[counts.valid] @ outcomes**power / mass for power in (1, 2))
        deviation = np.sqrt((square - mean**2) / (mass + 1))
        assert (abs(samples.mean(1) - mean) < 4.5 * deviation / sample_count**0.5 + 1e-5).all()
        np.testing.assert_allclose(samples.std(1), deviation, 0.08, 1e-5)


@pytest.mark.quick
def test_imed_variants_differ_by_log_span():
    observations = make_synthetic_data(2, max_visits=100).observations
    bias = -3 * np.random.default_rng(0).random(observations.policy.shape, np.float32)
    learners = [jm.IMEDRL(variant=variant) for variant in ("analysis", "authors")]
    analysis, authors = jit(
        lambda observations: [
            learner.compute_divergences(bias, observations) for learner in learners
        ]
    )(observations)
    valid = observations.valid[observations.state, :, np.arange(len(observations.state))].T
    term = (analysis != 0) * np.log(1 + np.ptp(bias, 0))[None]
    assert term[valid].any()
    np.testing.assert_allclose(authors[valid], (analysis + term)[valid], 1e-5)


@pytest.mark.quick
def test_compute_min_divergence_inverts_kl_max():
    generator = np.random.default_rng(0)
    p, outcomes = generator.dirichlet(np.ones(5), 200).T, generator.random((5, 200))
    p, outcomes = np.vstack([p, np.zeros(200)]), np.vstack([outcomes, np.ones(200)])
    target = 1 - (1 - (p * outcomes).sum(0)) * generator.uniform(0.02, 1, 200)
    radius = jit(compute_min_divergence)(p, outcomes, target, jnp.ones(200))
    np.testing.assert_allclose(jit(kl_max)(p, outcomes, radius), target, atol=2e-5)


@pytest.mark.parametrize(
    ("make_learner", "message"),
    [
        (lambda: jm.IMEDRL(prior="support"), 'only prior="none"'),
        (lambda: jm.IMEDRL(tolerance=0), "tolerance must be"),
        (lambda: jm.UCRL3(delta=1), "delta must be"),
        (lambda: jm.TSDE(prior="suport"), "did you mean 'support'"),
    ],
)
@pytest.mark.quick
def test_baseline_factories_reject_invalid_settings(make_learner, message):
    with pytest.raises(ValueError, match=message):
        make_learner()


@pytest.mark.parametrize("make_learner", [jm.UCRL3, jm.PSRL])
@pytest.mark.quick
def test_footprint_keeps_default_tile_within_dense_limit(make_learner):
    rooms = jm.envs.two_room()
    assert choose_default_width("gpu", make_learner().footprint(rooms), 2**15) * 55**2 * 4 <= 2**28
    assert (
        make_learner(prior="support").footprint(rooms) == jm.KLUCRL().footprint(rooms) == 55 * 4 * 4
    )


@pytest.mark.parametrize("make_learner", [jm.UCRL3, jm.PSRL])
def test_plan_rejects_tile_above_dense_limit(make_learner):
    def enlarge(field):
        sizes = {7: 4096, 3: 2}
        return jax.ShapeDtypeStruct([sizes.get(n, n) for n in field.shape], field.dtype)

    observations, learner = (
        jax.tree.map(enlarge, make_synthetic_data(0).observations),
        make_learner(),
    )

    def plan(observations: Observations):
        keys = jax.random.split(jax.random.key(0), len(observations.t))
        return learner.plan(
            learner.init(observations), observations, learner.prepare(observations, keys)
        )

    with pytest.raises(ValueError, match="or tile=8"):
        jax.eval_shape(plan, observations)

"""UCRL3, PSRL, TSDE and IMED-RL in NumPy: one seed, one step and one pair at a time."""

import numpy as np
from scipy.optimize import brentq


class Counts:
    def __init__(self, valid):
        self.valid, self.t = valid, 1
        self.transition_counts = np.zeros((*valid.shape, len(valid)))
        self.visits, self.reward_sums, self.squared_reward_sums = np.zeros((3, *valid.shape))
        self.bias = np.zeros(len(valid))

    def solve(self, compute_q_values, valid, tolerance):
        """Value iteration, given the Q-values as a function of the values and the sweep index."""
        for sweep in range(10**5):
            q_values = np.where(valid, compute_q_values(self.bias, sweep), -np.inf)
            change = q_values.max(1) - self.bias
            if change.max() - change.min() < tolerance:
                break
            self.bias = self.bias + (change - change.max()) / 2
        return (q_values >= q_values.max(1, keepdims=True) - 1e-6).argmax(1)


def run_learner(choose_action, kernel, payout, valid, bernoulli, horizon, generator):
    """Return the visit counts of one run. `payout` is by transition, in [0, 1]."""
    counts, state, cumulative = Counts(valid), 0, kernel.cumsum(2)
    for transition_uniform, reward_uniform in generator.random((horizon, 2)):
        pair = state, choose_action(counts, state)
        state = cumulative[pair].searchsorted(transition_uniform)
        reward = reward_uniform < payout[pair][state] if bernoulli else payout[pair][state]
        counts.transition_counts[pair][state] += 1
        counts.visits[pair] += 1
        counts.reward_sums[pair] += reward
        counts.squared_reward_sums[pair] += reward * reward
        counts.t += 1
    return counts.visits


class EpisodicAgent:
    """Keep a policy until a count would double or, if `dynamic`, the last length is exceeded."""

    def __init__(self, plan, dynamic=False):
        self.plan, self.dynamic = plan, dynamic
        self.policy, self.start_time, self.previous_length, self.episode_count = None, 1, 0, 0

    def __call__(self, counts, s):
        if (
            self.policy is None
            or counts.visits[s, self.policy[s]] >= self.visit_limit[s, self.policy[s]]
            or (self.dynamic and counts.t > self.start_time + self.previous_length)
        ):
            self.policy, self.visit_limit = self.plan(counts), np.maximum(1, 2 * counts.visits)
            self.previous_length, self.start_time, self.episode_count = (
                counts.t - self.start_time,
                counts.t,
                self.episode_count + 1,
            )
        return self.policy[s]


def sample_psrl_policy(generator, counts):
    reward = generator.beta(1 + counts.reward_sums, 1 + counts.visits - counts.reward_sums)
    kernel = generator.gamma(1 + counts.transition_counts)
    kernel /= kernel.sum(2, keepdims=True)
    # The published algorithm follows the sample's optimal policy, so the tolerance is small.
    return counts.solve(lambda u, _: reward + kernel @ u, counts.valid, 0.01)


def compute_ucrl3_bounds(counts, variant="authors", delta=0.05):
    """Optimistic rewards, and each probability's lower and upper end."""
    n, d, eta = (
        np.maximum(counts.visits, 1),
        delta / counts.valid.sum() / (3 + 3 * len(counts.bias)),
        1.12,
    )
    ell = eta * np.log(np.log(eta * n) * np.log(eta**2 * n) / (d * np.log(eta) ** 2))
    variance = np.maximum(counts.squared_reward_sums / n - (counts.reward_sums / n) ** 2, 0)
    radius = np.minimum(
        np.sqrt(2 * variance * ell / n) + 7 * ell / (3 * n),
        np.sqrt((1 + 1 / n) * np.log(np.sqrt(n + 1) / d) / (2 * n)),
    )
    reward = np.minimum(counts.reward_sums / n + radius, 1)
    n, ell = n[..., None], ell[..., None]
    p, b = (
        counts.transition_counts / n,
        np.sqrt(2 * (1 + 1 / n) * np.log(2 * np.sqrt(n + 1) / d) / n),
    )
    inside, outside = np.stack([p, p]), np.reshape([0, 1], (2, 1, 1, 1))
    for _ in range(30):
        q = np.clip((inside + outside) / 2, 1e-12, 1 - 1e-12) + 1e-13
        g = np.where((q < p) & (q > 0.5), q * (1 - q), (0.5 - q) / np.log(1 / q - 1))
        bernstein = np.sqrt(2 * q * (1 - q) * ell / n) + ell / (3 * n)
        plausible = abs(p - q) <= np.minimum(bernstein, b * np.sqrt(g))
        inside, outside = np.where(plausible, q, inside), np.where(plausible, outside, q)
    if variant == "authors":
        outside[0] = np.maximum(outside[0], (p == 1) * 0.5 ** (1 / n))
    return reward, *outside


def allocate_greedily(values, lower, upper, states):
    """Return the maximum mean when only `states`, sorted by value, exceed their lower ends."""
    free_mass, mean = 1 - sum(lower), sum(q * v for q, v in zip(lower, values, strict=True))
    for y in states:
        allocation = min(free_mass, upper[y] - lower[y])
        free_mass, mean = free_mass - allocation, mean + allocation * values[y]
    return mean


def compute_ucrl3_future(counts, lower, upper, u, pruning_factor=10):
    future, order = np.full(counts.valid.shape, u.max()), np.argsort(-u, kind="stable").tolist()
    excess, zeros = (u - u.min()).tolist(), [0] * len(u)
    for pair in zip(*counts.visits.nonzero(), strict=True):
        observed, low, high = (
            x[pair].tolist() for x in (counts.transition_counts > 0, lower, upper)
        )
        kappa = pruning_factor * max(excess) * sum(observed) / counts.visits.max() ** (2 / 3)
        pruned = [y for y in order[1:] if not observed[y]]
        while True:
            inside = allocate_greedily(excess, low, high, [y for y in order if y not in pruned])
            if allocate_greedily(excess, zeros, high, pruned) <= min(kappa, inside):
                break
            pruned.pop(0)
        future[pair] = u.min() + inside
    return future


def plan_ucrl3_policy(counts):
    reward, lower, upper = compute_ucrl3_bounds(counts)

    def compute_q_values(u, sweep):
        return reward + compute_ucrl3_future(counts, lower, upper, u, 10 * (sweep < 100))

    return counts.solve(compute_q_values, counts.valid, counts.t**-0.5)


def choose_imed_action(payout, bernoulli, counts, s):
    states, samples = len(counts.bias), counts.visits + 1
    reward, kernel = (
        (counts.reward_sums + 0.5) / samples,
        (counts.transition_counts + 1 / states) / samples[..., None],
    )
    skeleton = counts.visits >= np.log(np.maximum(counts.visits.max(1, keepdims=True), 1)) ** 2
    counts.solve(lambda u, _: reward + kernel @ u, counts.valid & skeleton, 1e-3)
    h, indices = counts.bias, {}
    means = np.where(counts.valid[s], reward[s] + kernel[s] @ h, -np.inf)
    for a in counts.valid[s].nonzero()[0]:
        n, transition_counts, k = counts.visits[s, a], counts.transition_counts[s, a], 0
        if n == 0:
            return a
        if means[a] < means.max():
            success_rate, deterministic_reward = (
                (counts.reward_sums[s, a] / n, 0) if bernoulli else (0, payout[s, a])
            )
            p = np.concatenate(
                [
                    transition_counts * (1 - success_rate),
                    transition_counts * success_rate,
                    [1 / states] * states,
                ]
            )
            x = np.concatenate([h + deterministic_reward, h + 1, h + 0.5])
            k = compute_k_inf(p / (n + 1), x - means.max(), 1 + h.max() - means.max())
            k += np.log(1 + h.max() - h.min())  # the authors' term
        indices[a] = n * k + np.log(n)
    return min(indices, key=indices.get)


def compute_k_inf(p, excess, max_excess):
    def compute_slope(x):
        return -p @ (excess / (1 - x * excess))

    end = (1 - 1e-9) / max_excess
    best = (
        0
        if compute_slope(0) <= 0
        else end
        if compute_slope(end) >= 0
        else brentq(compute_slope, 0, end, rtol=1e-4)
    )
    return p @ np.log1p(-best * excess)

"""The expected times to reach a target: estimates, error bounds and certified minima."""

from contextlib import suppress

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import splu

from jaxmdp.models import MDP
from jaxmdp.planning.bellman import BellmanOperator, max_over_actions, select_policy_rows
from jaxmdp.planning.decimal_chains import DecimalChain
from jaxmdp.planning.decimal_model import PairList, use_decimal_precision
from jaxmdp.planning.float_evaluation import ACCURACY
from jaxmdp.planning.markov_chains import compute_expected_visits

# If no action saves more than this many steps, the policy's times have at most this relative error.
TOLERANCE = ACCURACY / 2
_BASE_DIGITS = 24
_MAX_ESTIMATE = 1e308  # an expectation of such values cannot overflow


def expect_next_times(
    bellman: BellmanOperator, times: Float[ndarray, "S T"]
) -> Float[ndarray, "S A T"]:
    """Return each pair's expected next time to each of T targets, or inf for a missing action."""
    next_times = bellman.expect_next(times[None])[0]
    next_times[~bellman.valid[0]] = np.inf
    return next_times


def bound_drift(
    bellman: BellmanOperator, values: Float[ndarray, "S T"], targets: Int[ndarray, " T"]
) -> tuple[Float[ndarray, " T"], Float[ndarray, " T"], Float[ndarray, "S T"]]:
    """Return a ≥ 0, b and v = min_a p·u, such that a ≤ u - v ≤ b outside the target, unless a = 0.

    If u = `values` is 0 at the target and a > 0, the minimum times are between u / b and u / a.
    This holds for any u, however inaccurately it was computed.
    """
    next_values = expect_next_times(bellman, values).min(1)
    drift, columns = values - next_values, np.arange(len(targets))
    drift[targets, columns] = drift[targets - 1, columns]
    error = bellman.slot_rounding * abs(values).max(0)
    return np.maximum(drift.min(0) - error, 0), drift.max(0) + error, next_values


def sweep_times(
    bellman: BellmanOperator, times: Float[ndarray, " S"], target: int, sweep_count: int
) -> Float[ndarray, " S"]:
    """Run value iteration, rounding up so that an upper bound on the minimum times remains one."""
    for _ in range(sweep_count):
        next_times = expect_next_times(bellman, times[:, None])
        times = 1 - max_over_actions(-next_times.transpose(2, 0, 1))[0]
        times *= 1 + bellman.slot_rounding
        times[target] = 0
    return times


def evaluate_by_lu(
    bellman: BellmanOperator, policy: Int[ndarray, " S"], target: int
) -> Float[ndarray, " S"]:
    """Return the approximate hitting times of `policy`, or NaN if the factorisation fails."""
    successor, probability = (
        select_policy_rows(np.asarray(table), policy[None])[0]
        for table in (bellman.models.successor, bellman.models.probability)
    )
    (state_count, slots), cost = probability.shape, 1.0 * (np.arange(len(policy)) != target)
    mass = probability.sum(1, float)
    # Strict diagonal dominance keeps the matrix regular: SuperLU can crash on a singular one.
    scale = np.where(mass > 0, cost / mass, 0) * (1 - bellman.slot_rounding)
    probability = probability * scale[:, None]
    with suppress(np.linalg.LinAlgError, RuntimeError):
        if slots == state_count:
            return np.linalg.solve(np.eye(state_count) - probability, cost) * cost
        entries = probability.ravel(), successor.ravel(), np.arange(0, successor.size + 1, slots)
        matrix = eye_array(state_count) - csr_array(entries, (state_count, state_count))
        factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, relax=1, panel_size=1)
        return factors.solve(cost) * cost
    return np.full(state_count, np.nan)


def minimize_times(
    bellman: BellmanOperator, estimate: Float[ndarray, " S"], target: int
) -> tuple[Float[ndarray, " S"], Int[ndarray, " S"], bool]:
    """Run policy iteration from an `estimate` of the times, evaluating without subtraction.

    Return the times, which are inf after an overflow, the policy and whether it is certified.
    """
    policy = _build_proper_policy(bellman, estimate, target)
    is_not_target, visited_policies = np.arange(len(policy)) != target, set()
    while True:
        visited_policies.add(policy.tobytes())
        transition_matrix = bellman.build_transition_matrix(policy[None])
        exit_probability = np.where(is_not_target, transition_matrix[..., target], 1)
        transition_matrix[:, target] = transition_matrix[..., target] = 0
        times = compute_expected_visits(transition_matrix, exit_probability)[0] @ is_not_target
        if not np.isfinite(times).all():
            return np.full(len(policy), np.inf), policy, False
        costs = 1 + expect_next_times(bellman, times[:, None])[..., 0]
        saving = (times[:, None] - costs) * is_not_target[:, None]
        error = bellman.rounding * times[:, None]
        improved = np.where((saving > 2 * error).any(1), costs.argmin(1), policy)
        if improved.tobytes() in visited_policies:
            is_unresolved = (saving + 2 * error > TOLERANCE)[None]
            is_unresolved &= ~bellman.match_transitions(policy[None], is_unresolved)
            return times, policy, not is_unresolved.any()
        policy = improved


def _build_proper_policy(
    bellman: BellmanOperator, estimate: Float[ndarray, " S"], target: int
) -> Int[ndarray, " S"]:
    """Build a policy that reaches `target` almost surely, adding the cheapest actions first."""
    costs = expect_next_times(bellman, estimate.clip(max=_MAX_ESTIMATE)[:, None])[..., 0]
    excess_cost = costs - costs.min(1, keepdims=True)
    policy, reached = excess_cost.argmin(1), np.arange(len(costs)) == target
    while not reached.all():
        enters_reached = bellman.expect_next(1.0 * reached[None])[0] > 0
        candidate_cost = np.where(enters_reached & ~reached[:, None], excess_cost, np.inf)
        is_added = candidate_cost.min(1) == candidate_cost.min()
        policy[is_added], reached = candidate_cost.argmin(1)[is_added], reached | is_added
    return policy


def minimize_times_in_decimal(mdp: MDP, actions: ndarray, target: int) -> Float[ndarray, " S"]:
    """Run policy iteration with enough digits to resolve a fraction of a step in every time."""
    pairs, is_target = PairList.from_mdp(mdp, mdp.valid), np.arange(mdp.states) == target
    policy, digit_count = pairs.find_pairs(actions), 2 * _BASE_DIGITS
    while True:
        with use_decimal_precision(digit_count):
            rows, _ = pairs.convert_numbers()
            times = DecimalChain(rows.select_rows(policy), is_target).hitting_time
            if digit_count < (required := _BASE_DIGITS + times.max().adjusted()):
                digit_count = required + 1
                continue
            saving = times[pairs.state] - 1 - rows.expect_next(times)
            better = np.flatnonzero((saving.astype(float) > TOLERANCE) & (pairs.state != target))
            for pair in better[np.argsort(saving[better])]:
                policy[pairs.state[pair]] = pair
        if not len(better):
            break
    if float(times.max()) == np.inf:
        raise ValueError(
            f"the diameter overflows: reaching state {target} takes {times.max():.3g} steps"
        )
    return times.astype(float)

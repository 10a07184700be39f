"""The instance-dependent lower bound on the regret of consistent learners."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from jaxmdp.models import MDP
from jaxmdp.models.base import PRIORS
from jaxmdp.planning.bellman import check_mdp
from jaxmdp.planning.explorativity import parse_reward_bound
from jaxmdp.planning.float_evaluation import ACCURACY
from jaxmdp.planning.kl_projection import compute_min_divergence
from jaxmdp.planning.optimal import Solution
from jaxmdp.planning.structure import Structure, iterate_structures
from jaxmdp.validation import check_choice

_ROUNDING = 1e-13  # relative to the values compared
_BLOCK_ENTRIES = 2**15  # keeps the arrays of one bisection in the CPU cache


class RegretLowerBound(NamedTuple):
    """An asymptotic lower bound on the expected regret: `constant` · log T.

    Attributes:
        constant: K, in the model's reward units. For a stack, one per model.
        is_tight: Whether K is known to be the best constant. This holds if every state is
            recurrent under the optimal policy.
        visit_rates: Each suboptimal pair's least number of visits per unit of log T, 1 / C(s, a).
            It is 0 for the pairs that do not contribute to K.
    """

    constant: float | ndarray
    is_tight: bool | ndarray
    visit_rates: Float[ndarray, "*stack S A"]


def compute_regret_lower_bound(mdp: MDP, prior: str = "none") -> RegretLowerBound:
    """Compute a constant K such that every consistent learner has liminf E Reg(T) / log T ≥ K.

    K = Σ Δ(s, a) / C(s, a), over the pairs with a gap Δ > 0 whose state is recurrent under the
    optimal policy. With rewards scaled to [0, 1], the gain g and the bias h,

        C(s, a) = inf { kl(r(s, a), x) + KL(p(s, a) ‖ q) : x + q·h > g + h(s) },

    where q ranges over the distributions that `prior` allows. A pair adds 0 if no (x, q) meets
    the constraint by more than its rounding error. The bound is that of Lai and Robbins (1985)
    for a bandit, and of Burnetas and Katehakis (1997) for an ergodic model. It is asymptotic: a
    learner's regret can be below K log T at any finite T.

    Args:
        mdp: A non-degenerate model with Bernoulli rewards, or a stack of them.
        prior: What the learner knows about the kernel: "none", "support" or "kernel".

    Returns:
        The constant K, whether it is tight, and the visit rates.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: `prior` is unknown, `solve` fails, the model is degenerate, or its rewards are
            not Bernoulli, lie outside its `reward_range` or depend on a suboptimal pair's next
            state.

    >>> bandit = MDP.from_arrays([[[1], [1], [1]]], [[0.5, 0.4, 0.2]])
    >>> bound = compute_regret_lower_bound(bandit)
    >>> round(bound.constant, 6), bound.is_tight
    (6.522812, True)
    """
    check_mdp(mdp)
    check_choice("prior", prior, PRIORS)
    if not mdp.stacked:
        return compute_bound_from_structure(Structure(mdp), prior)
    return _compute_stack_bound(mdp, list(iterate_structures(mdp)), prior)


def compute_bound_from_structure(structure: Structure, prior: str) -> RegretLowerBound:
    """Return `compute_regret_lower_bound(structure.mdp, prior)` without solving the model again."""
    bound = _compute_stack_bound(structure.mdp.take(None), [structure], prior)
    constant, is_tight, visit_rates = (np.asarray(field)[0] for field in bound)
    return RegretLowerBound(float(constant), bool(is_tight), visit_rates)


def _compute_stack_bound(stack: MDP, structures: list[Structure], prior: str) -> RegretLowerBound:
    """Bisect for the pairs of all models together, since a small model does not fill a block."""
    contributes = np.array([_select_contributing_pairs(structure) for structure in structures])
    solutions = [structure.solution for structure in structures]
    solution = Solution._make(map(np.array, zip(*solutions, strict=True)))
    indices, visit_rates = np.argwhere(contributes), np.zeros(contributes.shape)
    block_size = max(1, _BLOCK_ENTRIES // stack.slots)
    with np.errstate(all="ignore"):
        for start in range(0, len(indices), block_size):
            pairs = tuple(indices[start : start + block_size].T)
            visit_rates[pairs] = _compute_visit_rates(stack, solution, prior, pairs)
        constant = (solution.gaps * visit_rates).sum((1, 2), where=contributes)
    if not np.isfinite(constant).all():
        raise ValueError("the regret lower bound overflows float64: a gap or the bias is extreme")
    is_tight = np.array([structure.optimal.any(1).all() for structure in structures])
    return RegretLowerBound(constant, is_tight, visit_rates)


def _select_contributing_pairs(structure: Structure) -> Bool[ndarray, "S A"]:
    """Mask the suboptimal pairs of recurrent states, after checking the bound's assumptions."""
    mdp = structure.mdp
    if not mdp.bernoulli:
        raise ValueError(
            "the regret lower bound needs Bernoulli rewards, but the model has bernoulli=False:"
            " one sample reveals a deterministic reward"
        )
    if not structure.non_degenerate:
        raise ValueError(
            "the regret lower bound needs a non-degenerate model, but this one is degenerate: "
            + _describe_degeneracy(structure)
        )
    parse_reward_bound(mdp, None)  # checks that the mean rewards are in `reward_range`
    contributes = structure.optimal.any(1)[:, None] & mdp.valid & (structure.solution.gaps > 0)
    _check_reward_independence(mdp, *np.nonzero(contributes))
    return contributes


def _describe_degeneracy(structure: Structure) -> str:
    if (is_tied := structure.weakly_optimal.sum(1) > 1).any():
        return f"state {is_tied.argmax()} has several optimal actions"
    return f"its optimal policy has {structure.classes} recurrent classes"


def _check_reward_independence(
    mdp: MDP, state: Int[ndarray, " N"], action: Int[ndarray, " N"]
) -> None:
    """C(s, a) adds two divergences, which assumes a reward that is independent of the successor."""
    pairs, tolerance = (state, action), _ROUNDING * abs(mdp.reward_range).max()
    differs = abs(mdp.payout[pairs] - mdp.reward[pairs][:, None]) > tolerance
    if (is_dependent := (differs & (mdp.probability[pairs] > 0)).any(1)).any():
        index = is_dependent.argmax()
        raise ValueError(
            "the regret lower bound needs rewards that do not depend on the next state, but those"
            f" of state {state[index]}, action {action[index]} do"
        )


def _compute_visit_rates(
    stack: MDP, solution: Solution, prior: str, pairs: tuple[ndarray, ...]
) -> Float[ndarray, " N"]:
    """Return 1 / C(s, a) for N suboptimal `pairs`, given as (model, state, action) indices."""
    (model, state, _), bias = pairs, solution.bias
    gain, (low, high) = np.asarray(solution.gain)[model], stack.reward_range[model].T
    probability, next_bias = stack.probability[pairs], bias[model[:, None], stack.successor[pairs]]
    probability = probability / probability.sum(1, keepdims=True)
    if prior == "kernel":  # equivalent to a single successor, whose bias is the expectation
        next_bias = (probability * next_bias).sum(1, keepdims=True)
        probability = np.ones_like(next_bias)
    if prior == "none":
        max_bias = bias.max(1)[model]
    else:
        max_bias = next_bias.max(1, where=probability > 0, initial=-np.inf)

    slack = high - gain + max_bias - bias[model, state]
    magnitude = abs(high) + abs(gain) + abs(max_bias) + abs(bias[model, state])
    is_feasible = slack > ACCURACY / 10 * abs(high - gain) + _ROUNDING * magnitude
    scale = high - low
    divergence = compute_min_divergence(
        ((stack.reward[pairs] - low) / scale).clip(0, 1),
        probability,
        next_bias / scale[:, None],
        max_bias / scale,
        solution.gaps[pairs] / scale,
    )
    return np.where(is_feasible, 1 / divergence, 0)

"""The optimal pairs of a model, and whether a learner must keep exploring the others."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int
from numpy import ndarray
from numpy.typing import ArrayLike

from jaxmdp.models import MDP
from jaxmdp.models.base import PRIORS
from jaxmdp.planning import explorativity
from jaxmdp.planning.bellman import check_mdp
from jaxmdp.planning.markov_chains import find_components
from jaxmdp.planning.optimal import Solution, solve
from jaxmdp.validation import check_choice


class Structure:
    """The optimal pairs of a model (Boone and Gaujal 2025, section 2 and appendices F and G).

    Args:
        mdp: A single model.

    Attributes:
        mdp: The model.
        solution: `solve(mdp)`.
        weakly_optimal: Z*, the pairs with no gap, as a mask [S, A].
        optimal: Z**, the pairs of Z* that are recurrent under some gain-optimal policy.
        classes: The number of communicating classes of Z**.
        non_degenerate: Whether each state has one pair in Z*, and Z** is one class.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: `mdp` is a stack, or `solve` fails on it.

    >>> from jaxmdp.envs import riverswim
    >>> Structure(riverswim(2)).optimal.tolist()
    [[False, True], [False, True]]
    """

    def __init__(self, mdp: MDP) -> None:
        check_mdp(mdp)
        if mdp.stacked:
            raise ValueError("mdp must be a single model, not a stack: select one with take(i)")
        self._classify_pairs(mdp, solve(mdp))

    def _classify_pairs(self, mdp: MDP, solution: Solution) -> None:
        self.mdp, self.solution = mdp, solution
        self.weakly_optimal = mdp.valid & (solution.gaps == 0)
        self.optimal, label = _find_end_components(mdp.kernel > 0, self.weakly_optimal)
        self.classes = len(set(label[self.optimal.any(1)]))
        self.non_degenerate = self.classes == 1 and int(self.weakly_optimal.sum()) == mdp.states

    @cached_property
    def _is_communicating(self) -> bool:
        return np.ptp(find_components((self.mdp.kernel > 0).max(1)[None])[0]) == 0

    def is_explorative(self, prior: str = "none", reward_bound: ArrayLike | None = None) -> bool:
        """Return `is_explorative(mdp, prior, reward_bound)` without solving the model again.

        Args:
            prior: What is known of the kernel: "none", "support" or "kernel".
            reward_bound: A known upper bound on the mean rewards.
        """
        return self._find_improving_policy(prior, reward_bound) is not None

    def confusing_model(
        self, prior: str = "none", reward_bound: ArrayLike | None = None
    ) -> MDP | None:
        """Return `confusing_model(mdp, prior, reward_bound)` without solving the model again.

        Args:
            prior: What is known of the kernel: "none", "support" or "kernel".
            reward_bound: A known upper bound on the mean rewards.
        """
        improving = self._find_improving_policy(prior, reward_bound)
        if not self.non_degenerate:
            raise ValueError("the model is degenerate: confusing_model needs a non-degenerate one")
        return improving and explorativity.build_confusing_model(
            self.mdp, improving, float(self.solution.gain)
        )

    def _find_improving_policy(
        self, prior: str, reward_bound: ArrayLike | None
    ) -> explorativity.ImprovingPolicy | None:
        check_choice("prior", prior, PRIORS)
        if not self.non_degenerate:
            return None
        if not self._is_communicating:
            raise ValueError("explorativity needs a model in which every state can reach any other")
        max_reward = explorativity.parse_reward_bound(self.mdp, reward_bound)
        return explorativity.find_improving_policy(
            self.mdp, self.solution, self.optimal, prior, max_reward
        )


def is_non_degenerate(mdp: MDP) -> bool | ndarray:
    """Test whether each state has one action with no gap, and these form one recurrent class.

    In a communicating model, this holds exactly if small changes of the rewards leave Z*
    unchanged. Theorem 33 of Boone and Gaujal (2025) lacks the second condition.

    Args:
        mdp: A model or a stack.

    Returns:
        A bool, or one per model of a stack.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: `solve` fails on the model.

    >>> is_non_degenerate(MDP.from_arrays([[[1], [1]]], [[0.5, 0.5]]))
    False
    """
    return _map_over_models(mdp, lambda structure: structure.non_degenerate)


def is_explorative(
    mdp: MDP, prior: str = "none", reward_bound: ArrayLike | None = None
) -> bool | ndarray:
    """Test whether the model is non-degenerate and has a `confusing_model`.

    Every learner with sublinear regret and few episodes then explores infinitely often. The learner
    is assumed to know the reward range, the `prior` and any `reward_bound`.

    Args:
        mdp: A model or a stack.
        prior: What the learner knows about the kernel: "none", "support" or "kernel".
        reward_bound: A known upper bound on the mean rewards, a number or [S, A].

    Returns:
        A bool, or one per model of a stack.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: An argument is invalid, or a non-degenerate model is not communicating or has
            a mean reward outside its range or above `reward_bound`.

    >>> bandit = MDP.from_arrays([[[1], [1]]], [[0.3, 0.6]])
    >>> is_explorative(bandit), is_explorative(bandit, reward_bound=[[0.5, 1]])
    (True, False)
    """
    return _map_over_models(mdp, lambda structure: structure.is_explorative(prior, reward_bound))


def confusing_model(
    mdp: MDP, prior: str = "none", reward_bound: ArrayLike | None = None
) -> MDP | None:
    """Find a model that equals `mdp` on Z** and shares no gain-optimal policy with it.

    An optimal policy cannot distinguish the two. The result satisfies `prior` and `reward_bound`,
    and every outcome that is possible in `mdp` is possible in it.

    Args:
        mdp: A single non-degenerate model.
        prior: As in `is_explorative`.
        reward_bound: As in `is_explorative`.

    Returns:
        The confusing model, or None if there is none.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: `mdp` is degenerate or a stack, `is_explorative` raises, or the confusing
            model's advantage is too small for float64.

    >>> confusing_model(MDP.from_arrays([[[1], [1]]], [[0.3, 0.6]])).reward.round(2)
    array([[0.93, 0.6 ]])
    """
    return Structure(mdp).confusing_model(prior, reward_bound)


def iterate_structures(stack: MDP) -> Iterator[Structure]:
    """Yield the `Structure` of each model. Solving a stack at once is far faster than a loop."""
    gains, *fields = solve(stack)
    for index, gain in enumerate(np.asarray(gains)):
        gain = float(gain.max()) if np.ptp(gain) == 0 else gain
        solution = Solution(gain, *(field[index] for field in fields))
        structure = Structure.__new__(Structure)
        structure._classify_pairs(stack.take(index), solution)
        yield structure


def _map_over_models(mdp: MDP, predicate: Callable[[Structure], bool]) -> bool | ndarray:
    check_mdp(mdp)
    if mdp.stacked:
        return np.array(list(map(predicate, iterate_structures(mdp))))
    return predicate(Structure(mdp))


def _find_end_components(
    possible: Bool[ndarray, "S A S"], pairs: Bool[ndarray, "S A"]
) -> tuple[Bool[ndarray, "S A"], Int[ndarray, " S"]]:
    """Return the `pairs` that can recur when only `pairs` are used, and each state's class."""
    changes_state = possible & ~np.eye(len(pairs), dtype=bool)[:, None]
    can_exit = changes_state.any(2)
    while True:
        label = find_components((changes_state & pairs[..., None]).max(1)[None])[0][0]
        leaving = pairs & (changes_state & (label[:, None, None] != label)).any(2)
        if not leaving.any():
            return pairs, label
        # Also drop the pairs that lead to a state with no exit, since they cannot recur. This
        # saves a long chain one component search per state.
        while leaving.any():
            pairs = pairs & ~leaving
            has_no_exit = leaving.any(1) & ~(pairs & can_exit).any(1)
            leaving = pairs & changes_state[..., has_no_exit].any(2)

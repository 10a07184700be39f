"""Exact analysis of a known model, computed on the host in float64."""

from jaxmdp.planning.diameter.api import diameter
from jaxmdp.planning.optimal import Evaluation, Solution, evaluate, solve
from jaxmdp.planning.regret_bound import RegretLowerBound, compute_regret_lower_bound
from jaxmdp.planning.structure import Structure, confusing_model, is_explorative, is_non_degenerate

__all__ = [
    "Evaluation",
    "RegretLowerBound",
    "Solution",
    "Structure",
    "compute_regret_lower_bound",
    "confusing_model",
    "diameter",
    "evaluate",
    "is_explorative",
    "is_non_degenerate",
    "solve",
]

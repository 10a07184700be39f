"""Complete runs against the means of an independent sequential simulator."""

import numpy as np
import pytest

import jaxmdp as jm
from tests.helpers import CASES, assert_mean, make_case_learner


def is_statistics_case_selected(case, spec):
    """Each pair of a model shape and a learner compiles an engine, so not all pairs are run.

    Every learner runs on the short RiverSwim(3), and only KLUCRL-VM on the long one. The larger
    models omit Doubling and the tight radii.
    """
    if case["name"] == "riverswim3":
        return (spec["region"], spec["rule"]) == ("kl", "vm")
    is_default_variant = spec["rule"] == "vm" and not spec["tight"]
    return is_default_variant or case["name"].startswith(("riverswim3", "two cycles"))


def is_window_case_selected(case, spec):
    """Windows depend on the episode rule, and not on the region."""
    return spec["region"] == "kl"


def parametrize_selected_cases(kind, is_selected):
    parameters = [
        pytest.param(case, spec, id=f"{case['name']}-{spec['region']}-{spec['rule']}")
        for case in CASES[kind]
        for spec in case["learners"]
        if is_selected(case, spec)
    ]
    return pytest.mark.parametrize(("case", "spec"), parameters)


def assert_statistics_match(case, spec, learner):
    mdp, times, expected = jm.MDP.from_arrays(**case["mdp"]), case["checkpoints"], spec["expect"]
    runs = jm.simulate(mdp, learner, times[-1], spec["seeds"], times=times, start=case["start"])
    assert not runs.status.any()
    assert_mean(runs.regret, expected["regret"], 0.01)
    assert_mean(runs.episodes, expected["episodes"], 0.03)
    assert_mean(runs.explorations, expected["explorations"], 0.10)


@parametrize_selected_cases("statistics", is_statistics_case_selected)
def test_simulate_matches_reference_statistics(case, spec, request):
    if case["checkpoints"][-1] >= 10**6:  # long runs repay the optimisation, and test it
        request.getfixturevalue("production_xla_flags")
    assert_statistics_match(case, spec, make_case_learner(spec))


def test_klucrl_with_bisection_matches_reference_statistics():
    case = next(case for case in CASES["statistics"] if case["name"] == "random5x2, short")
    assert_statistics_match(case, case["learners"][0], jm.KLUCRL(newton=False))


@parametrize_selected_cases("proxy_statistics", is_window_case_selected)
def test_windows_match_reference_statistics(case, spec):
    mdp, windows = jm.MDP.from_arrays(**case["mdp"]), jm.Windows(case["burn_in"], case["windows"])
    runs = jm.simulate(
        mdp,
        make_case_learner(spec),
        case["t_max"],
        spec["seeds"],
        start=case["start"],
        windows=windows,
    )
    has_window = runs.window_count.values > 0
    assert_mean(has_window, spec["expect"]["share_used"], 0.05)
    assert_mean(runs.window_max[has_window], spec["expect"]["mean_of_max"], 0.05)
    np.testing.assert_allclose(jm.exploration_proxy(runs), runs.window_max[has_window].mean("seed"))

"""jaxmdp against compiled or NumPy code for the same task. A ratio above 1 favours jaxmdp."""

import json
import math
import subprocess
from argparse import Namespace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import reference.identification
import reference.online
import reference.regret

import jaxmdp as jm
from benchmarks.timing import (
    EPISODE_RULES,
    REFERENCE_REGIONS,
    LearnerFactory,
    Row,
    Rows,
    time_call,
    time_command,
    time_reference,
    time_simulation,
)

ROOT = Path(__file__).parents[2]
GRAPH_NAMES = ("ring_4", "bench_8", "bench_16")
RING_SAMPLES = 20_000
UNSEEN_MODEL_HORIZONS = {
    "random:4x4:1": 10**5,
    "riverswim:9": 10**6,
    "garnet:14x3x4:1": 10**5,
    "four-room": 10**6,
    "random:27x2:1": 10**5,
}
DIAMETER_MODELS = {
    name: name
    for name in ("riverswim:500", "admission-control:200", "garnet:1000x4x3", "random:1000x4")
} | {"32x32 grid": "grid:" + "/".join(["S" + "." * 31, *["." * 32] * 30, "." * 31 + "G"])}


def measure_regret(arguments: Namespace) -> Rows:
    for name, (kernel, reward, horizon) in reference.regret.WORKLOADS.items():
        yield from _compare_learners(name, jm.MDP.from_arrays(kernel, reward), horizon, arguments)


def measure_unseen(arguments: Namespace) -> Rows:
    """Repeat the suite `regret` on models for which the engine was not tuned."""
    for name, horizon in UNSEEN_MODEL_HORIZONS.items():
        yield from _compare_learners(name, jm.envs.named(name), horizon, arguments)


def measure_sparse(arguments: Namespace) -> Rows:
    seed_count = arguments.seeds or 256
    row = _compare_with_reference(jm.envs.two_room(), jm.KLUCRL, "dt", 10**6, seed_count)
    yield {"model": "two-room"} | row
    with TemporaryDirectory() as cache_directory:
        command = f"regret riverswim:500 --episodes dt --horizon 1e5 --seeds {seed_count}"
        seconds, peak_gigabytes = time_command(command, cache_directory)
    yield {"model": "riverswim:500, as a command", "s": seconds, "peak GB": peak_gigabytes}


def measure_online(arguments: Namespace) -> Rows:
    for name, (kernel, reward, horizon) in reference.regret.WORKLOADS.items():
        mdp = jm.MDP.from_arrays(kernel, reward)
        seed_count = arguments.seeds or (1024 if horizon < 10**6 else 256)
        row = time_simulation(mdp, jm.OptimisticQLearning(), horizon, seed_count)
        run_baseline = partial(reference.online.simulate, kernel, reward)
        run_baseline(1, 1)  # compile
        setup_seconds, _ = time_call(partial(run_baseline, 1, 1), budget_seconds=0.1)
        baseline_seed_count = math.ceil(5e7 / horizon)
        seconds, regret = time_call(partial(run_baseline, horizon, baseline_seed_count))
        speed = baseline_seed_count * horizon / (seconds - setup_seconds) / 1e6
        baseline = {"baseline": speed, "baseline regret": regret.mean()}
        yield {"model": name} | row | baseline | {"ratio": row["M steps/s"] / speed}


def measure_peer(arguments: Namespace) -> Rows:
    report = json.loads(subprocess.check_output([arguments.peer, ROOT / "scripts/peer_speed.py"]))
    mdp = jm.envs.riverswim(6, "statisticalrl")
    for name, make_learner in (("KL-UCRL", jm.KLUCRL), ("UCRL2", jm.UCRL2)):
        learner = make_learner(EPISODE_RULES["dt"])
        row = time_simulation(mdp, learner, report["horizon"], arguments.seeds or 1024)
        speed = report["learners"][name]["steps_per_second"] / 1e6
        yield {"learner": name, **row, "peer": speed, "ratio": row["M steps/s"] / speed}


def measure_identification(arguments: Namespace) -> Rows:
    cases = json.loads((ROOT / "tests/data/dmdp_cases.json").read_text())["cases"]
    arrays = {case["name"]: (case["next_state"], case["reward"]) for case in cases}
    seed_count = arguments.seeds or 1024
    for name, method in product(GRAPH_NAMES, ("cst", "imp")):
        graph = jm.DeterministicMDP.from_arrays(*arrays[name])
        row = _compare_identification(graph, method, 0.1, 10**7, seed_count)
        run_batched = partial(jm.identify, graph, method, seeds=seed_count, progress=False)
        run_batched(max_samples=1)  # compile
        seconds, runs = time_call(run_batched)
        yield {
            "model": name,
            "method": method,
            **row,
            "batched runs/s": seed_count / seconds,
            "batched ratio": float(runs.samples.sum()) / 1e6 / row["baseline"] / seconds,
        }


def measure_rings(arguments: Namespace) -> Rows:
    """Time identification sample by sample on rings of 5 to 12 states, in two regimes.

    At σ = 0.1, runs are censored early, while their empirical policies still change. At the second
    σ, they stop after about `RING_SAMPLES` samples.
    """
    seed_count = arguments.seeds or 1024
    for state_count, method in product(range(5, 13), ("cst", "imp")):
        graph = jm.envs.ring(state_count)
        limit = float(jm.identification.bounds(graph).limits[method])
        level = math.log(4 * graph.valid.sum() * RING_SAMPLES**3 / 0.1)
        small_sigma = math.sqrt(RING_SAMPLES / level / limit)
        for sigma, max_samples in ((0.1, RING_SAMPLES), (small_sigma, 10**7)):
            row = _compare_identification(graph, method, sigma, max_samples, seed_count)
            yield {"states": state_count, "method": method, "sigma": sigma} | row


def measure_planning(arguments: Namespace) -> Rows:
    for model_count, state_count in ((1000, 20), (1, 2000)):
        models = [jm.envs.random_ergodic(seed, state_count, 4) for seed in range(model_count)]
        seconds, solution = time_call(partial(jm.solve, jm.stack(models)))
        numpy_seconds, gains = time_call(lambda models=models: list(map(_compute_gain, models)))
        yield {
            "models": f"{model_count} of {state_count}x4",
            "ms": 1e3 * seconds,
            "NumPy loop": 1e3 * numpy_seconds,
            "ratio": numpy_seconds / seconds,
            "gains differ by": np.abs(solution.gain - gains).max(),
        }
    for name, model_name in DIAMETER_MODELS.items():
        mdp = jm.envs.named(model_name)
        seconds, _ = time_call(partial(jm.solve, mdp))
        diameter_seconds, _ = time_call(partial(jm.diameter, mdp))
        yield {
            "models": name,
            "ms": 1e3 * seconds,
            "diameter ms": 1e3 * diameter_seconds,
            "diameter / solve": diameter_seconds / seconds,
        }


def _compare_learners(name: str, mdp: jm.MDP, horizon: int, arguments: Namespace) -> Rows:
    seed_count = arguments.seeds or (1024 if mdp.states < 10 else 256)
    for make_learner, rule in product(REFERENCE_REGIONS, ("vm", "dt")):
        row = _compare_with_reference(mdp, make_learner, rule, horizon, seed_count)
        yield {"model": name, "learner": make_learner(EPISODE_RULES[rule]).name} | row


def _compare_with_reference(
    mdp: jm.MDP, make_learner: LearnerFactory, rule: str, horizon: int, seed_count: int
) -> Row:
    row = time_simulation(mdp, make_learner(EPISODE_RULES[rule]), horizon, seed_count)
    row |= time_reference(mdp, make_learner, rule, horizon)
    return row | {"ratio": row["M steps/s"] / row["baseline"]}


def _compare_identification(
    graph: jm.DeterministicMDP, method: str, sigma: float, max_samples: int, seed_count: int
) -> Row:
    run = partial(
        jm.identify, graph, method, sigma=sigma, growth=None, seeds=seed_count, progress=False
    )
    compile_seconds, _ = time_call(partial(run, max_samples=1), budget_seconds=0)
    seconds, runs = time_call(partial(run, max_samples=max_samples))
    mean_samples = float(runs.samples.mean())
    speed = seed_count * mean_samples / seconds / 1e6

    run_baseline = partial(
        reference.identification.simulate,
        graph.next_state,
        graph.reward,
        variant=method,
        sigma=sigma,
    )
    run_baseline(runs=1, max_samples=1)  # compile
    baseline_seconds, baseline_runs = time_call(
        partial(run_baseline, runs=math.ceil(3e6 / mean_samples), max_samples=max_samples)
    )
    baseline_speed = baseline_runs.stopping_time.sum() / baseline_seconds / 1e6
    return {
        "compile s": compile_seconds,
        "M samples/s": speed,
        "baseline": baseline_speed,
        "ratio": speed / baseline_speed,
        "mean time": mean_samples,
        "baseline mean time": baseline_runs.stopping_time.mean(),
    }


def _compute_gain(mdp: jm.MDP) -> float:
    """Return the optimal gain, by relative value iteration in NumPy."""
    kernel, values = mdp.probability.reshape(-1, mdp.states), np.zeros(mdp.states)
    while True:
        new_values = (mdp.reward + (kernel @ values).reshape(mdp.reward.shape)).max(1)
        residual, values = new_values - values, new_values - new_values[0]
        if residual.max() - residual.min() < 1e-8:
            return residual.mean()

"""Time calls, commands and the reference implementation."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import reference.regret

import jaxmdp as jm
from jaxmdp.regret import BaseLearner

type Row = dict[str, Any]
type Rows = Iterator[Row]
type LearnerFactory = Callable[..., BaseLearner]

EPISODE_RULES = {"vm": jm.Vanishing(), "dt": jm.Doubling(), "pt": jm.PerformanceTest()}
REFERENCE_REGIONS = {jm.KLUCRL: "kl", jm.UCRL2: "l1", jm.UCRL2B: "bernstein"}
_MAX_REPEATS = 5


def time_call[Result](
    function: Callable[[], Result], budget_seconds: float = 1.0
) -> tuple[float, Result]:
    """Return the minimum duration of up to five calls, and the last result.

    No call starts once the total duration has reached `budget_seconds`.
    """
    durations = []
    while True:
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
        if sum(durations) >= budget_seconds or len(durations) == _MAX_REPEATS:
            return min(durations), result


def time_simulation(
    mdp: jm.MDP,
    learner: BaseLearner,
    horizon: int,
    seed_count: int,
    windows: jm.Windows | None = None,
) -> Row:
    run = partial(jm.simulate, mdp, learner, seeds=seed_count, windows=windows, progress=False)
    compile_seconds, _ = time_call(partial(run, 1), budget_seconds=0)
    seconds, runs = time_call(partial(run, horizon))
    return {
        "compile s": compile_seconds,
        "s": seconds,
        "M steps/s": seed_count * horizon / seconds / 1e6,
        "regret": float(runs.final_regret.mean()),
    }


def time_reference(mdp: jm.MDP, make_learner: LearnerFactory, rule: str, horizon: int) -> Row:
    """Time the sequential reference implementation, on as many seeds as take about a second."""
    options = {"region": REFERENCE_REGIONS[make_learner], "rule": rule, "valid": mdp.valid}
    run = partial(reference.regret.simulate, mdp.kernel, mdp.reward, **options)
    run([1], [0])  # compile
    setup_seconds, _ = time_call(partial(run, [1], [0]), budget_seconds=0.1)
    one_seed_seconds, _ = time_call(partial(run, [horizon], [0]), budget_seconds=0)
    seed_count = min(int(0.5 / max(one_seed_seconds - setup_seconds, 1e-4)) + 2, 1024)
    seconds, runs = time_call(partial(run, [horizon], range(seed_count)))
    speed = seed_count * horizon / (seconds - setup_seconds) / 1e6
    return {"baseline": speed, "baseline regret": runs.regret[:, -1].mean()}


def time_command(arguments: str, cache_directory: str) -> tuple[float, float]:
    """Return the seconds and peak gigabytes of `jaxmdp <arguments>` with this compilation cache."""
    return _time_python(["-m", "jaxmdp", *arguments.split(), "--quiet"], cache_directory)


def time_script(function: Callable[[], object], cache_directory: str) -> tuple[float, float]:
    """Like `time_command`, for a script that enables the cache and calls a picklable `function`."""
    script = "import pickle, sys, jaxmdp; jaxmdp.enable_compilation_cache()"
    script += "; pickle.loads(bytes.fromhex(sys.argv[1]))()"
    return _time_python(["-c", script, pickle.dumps(function).hex()], cache_directory)


def _time_python(arguments: list[str], cache_directory: str) -> tuple[float, float]:
    start_time = time.perf_counter()
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache_directory}
    command = [sys.executable, *arguments]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e9

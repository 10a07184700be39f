"""Every learner and method, the exploration proxy, and each interface that calls them."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory

import jax

import jaxmdp as jm
from benchmarks.timing import (
    EPISODE_RULES,
    Row,
    Rows,
    time_call,
    time_command,
    time_script,
    time_simulation,
)
from jaxmdp.identification.methods import METHODS

EPISODIC_LEARNERS = (jm.KLUCRL, jm.UCRL2, jm.UCRL2B, jm.UCYCLE, jm.UCRL3, jm.PSRL, jm.TSDE)


def measure_learners(arguments: Namespace) -> Rows:
    """Time each learner on RiverSwim-6. Those that plan before every step get a shorter horizon."""
    mdp, seed_count = jm.envs.riverswim(6), arguments.seeds or 256
    cases = [
        (make_learner(EPISODE_RULES[rule]), 10**3 if rule == "pt" else 10**5)
        for make_learner, rule in product(EPISODIC_LEARNERS, EPISODE_RULES)
    ]
    cases += [
        (jm.regret.Robust([1] * 6), 10**5),
        (jm.regret.Consistent([1] * 6), 10**5),
        (jm.IMEDRL(), 10**3),
    ]
    for learner, horizon in cases:
        row = time_simulation(mdp, learner, horizon, seed_count)
        yield {"learner": learner.name, "horizon": horizon} | row


def measure_methods(arguments: Namespace) -> Rows:
    """Time each method on the ring of 8 states. Sample-by-sample runs are censored at 5,000."""
    graph, seed_count = jm.envs.ring(8), arguments.seeds or 1024
    for name, growth in product(METHODS, (1.1, None)):
        if growth is None and METHODS[name].batched_only:
            continue
        run = partial(jm.identify, graph, name, growth=growth, seeds=seed_count, progress=False)
        compile_seconds, _ = time_call(partial(run, max_samples=1), budget_seconds=0)
        seconds, runs = time_call(partial(run, max_samples=None if growth else 5000))
        yield {
            "method": name,
            "mode": runs.attrs["mode"],
            "compile s": compile_seconds,
            "s": seconds,
            "M samples/s": float(runs.samples.sum()) / seconds / 1e6,
        }


def measure_proxy(arguments: Namespace) -> Rows:
    """Measure the overhead of recording windows of every length from 1 to 1000."""
    horizons = {
        "riverswim:3": 10**6,
        "riverswim:6": 10**6,
        "random:5x2": 10**5,
        "random:20x4": 10**5,
    }
    for (name, horizon), rule in product(horizons.items(), ("vm", "dt")):
        mdp = jm.envs.named(name)
        seed_count = arguments.seeds or (1024 if mdp.states < 10 else 128)
        run = partial(time_simulation, mdp, jm.KLUCRL(EPISODE_RULES[rule]), horizon, seed_count)
        seconds = run()["s"]
        overhead = run(windows=jm.Windows())["s"] / seconds - 1
        yield {"model": name, "rule": rule, "s": seconds, "extra %": 100 * overhead}


def measure_interfaces(arguments: Namespace) -> Rows:
    """Time the host function, the functional API under `jit` and `vmap`, and whole processes.

    A script that calls the host function, and the command, each run twice with one new cache.
    """
    mdp, graph, learner = jm.envs.riverswim(6), jm.envs.ring(8), jm.KLUCRL()
    gaps = jm.solve(mdp).gaps
    for seed_count, horizon in ((16, 10**3), (arguments.seeds or 1024, 10**6)):
        yield _time_interfaces(
            f"regret riverswim:6 --seeds {seed_count} --horizon {horizon}",
            partial(jm.simulate, mdp, learner, horizon, seed_count, progress=False),
            partial(jm.regret.run, mdp=mdp, gaps=gaps, learner=learner, times=horizon),
            seed_count,
        )
    for seed_count in (16, arguments.seeds or 4096):
        yield _time_interfaces(
            f"identify ring:8 --seeds {seed_count}",
            partial(jm.identify, graph, seeds=seed_count, progress=False),
            partial(jm.identification.run, graph=graph),
            seed_count,
        )


def _time_interfaces(
    command: str,
    host_function: Callable[[], object],
    pure_function: Callable[[jax.Array], object],
    seed_count: int,
) -> Row:
    keys = jm.seed_keys(seed_count)
    program = jax.jit(jax.vmap(pure_function)).lower(keys).compile()
    host_function()  # compile
    row = {
        "job": command,
        "function": time_call(host_function)[0],
        "functional API": time_call(lambda: jax.block_until_ready(program(keys)))[0],
    }
    time_process_by_name = {
        "script": partial(time_script, host_function),
        "command": partial(time_command, command),
    }
    for name, time_process in time_process_by_name.items():
        with TemporaryDirectory() as cache_directory:
            row[name], _ = time_process(cache_directory)
            row[f"cached {name}"], _ = time_process(cache_directory)
    return row

"""Time jaxmdp against the reference implementations and StatisticalRL. Needs numba.

    python scripts/benchmark.py                      # the CPU's suites, on one pinned core
    python scripts/benchmark.py regret --all-cores   # the baseline still uses one core
    python scripts/benchmark.py cuda crossover --gpu
    python scripts/benchmark.py launches             # needs JAX's CUDA plugin, but no GPU
    python scripts/benchmark.py seeds --plot speed.png

Times are wall-clock. Compile time is the duration of a first, minimal call, and has its own column.
Each row goes to standard error once it is measured, and each finished table to standard output.
"""

import argparse
import os
import sys
from importlib import import_module
from statistics import geometric_mean

# Each suite is a function `measure_<suite>`, in a module of `benchmarks`, that yields rows.
SUITES_BY_MODULE = {
    "baselines": (
        "regret",
        "unseen",
        "sparse",
        "online",
        "peer",
        "identification",
        "rings",
        "planning",
    ),
    "features": ("learners", "methods", "proxy", "interfaces"),
    "scaling": ("seeds", "horizons", "states"),
    "accelerator": ("cuda", "saturation", "crossover", "jobs"),
    "launches": ("launches",),
}
MODULE_BY_SUITE = {suite: module for module, suites in SUITES_BY_MODULE.items() for suite in suites}
OPT_IN_SUITES = ("peer", *SUITES_BY_MODULE["accelerator"], *SUITES_BY_MODULE["launches"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(MODULE_BY_SUITE))
    parser.add_argument("--seeds", type=int, help="override jaxmdp's seed count in each suite")
    parser.add_argument("--horizon", type=int, help="override the horizon in the GPU suites")
    parser.add_argument("--all-cores", action="store_true")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that runs peer_speed.py")
    parser.add_argument("--plot", metavar="PATH", help="save a figure of the suite `seeds`")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in MODULE_BY_SUITE]:
        parser.error(f"unknown suite {unknown[0]!r}; choose from {', '.join(MODULE_BY_SUITE)}")
    if not arguments.suites:
        arguments.suites = [name for name in MODULE_BY_SUITE if name not in OPT_IN_SUITES]
        if arguments.peer:
            arguments.suites.append("peer")
    if "peer" in arguments.suites and not arguments.peer:
        parser.error("the suite `peer` needs --peer")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # These settings must precede the import of JAX, whose threads inherit the affinity.
    os.environ["JAX_PLATFORMS"] = "cuda,cpu" if arguments.gpu else "cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # CuPy shares the GPU
    if not arguments.gpu:
        os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # `launches` compiles without a GPU
    if not (arguments.all_cores or arguments.gpu):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    import jax
    import pandas as pd

    core_count = len(os.sched_getaffinity(0))
    hardware = f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {core_count} CPU core(s)"
    print(hardware)
    for name in arguments.suites:
        module = import_module(f"benchmarks.{MODULE_BY_SUITE[name]}")
        rows = []
        for row in getattr(module, f"measure_{name}")(arguments):
            rows.append(row)
            print(*(f"{key}={value}" for key, value in row.items()), file=sys.stderr, flush=True)
        table = pd.DataFrame(rows)
        print(f"\n{name}", table.to_string(index=False, na_rep="-", float_format="%.4g"), sep="\n")
        if "ratio" in table:
            ratios = table["ratio"].dropna()
            print(
                f"ratios: geometric mean {geometric_mean(ratios):.2f}, minimum {ratios.min():.2f}"
            )
        if name == "seeds" and arguments.plot:
            module.draw_seed_scaling(table, hardware).savefig(arguments.plot)
        print(end="", flush=True)


if __name__ == "__main__":
    main()

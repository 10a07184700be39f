"""The `jaxmdp` command, which translates arguments to calls of the public API."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from jaxmdp.version import __version__

# Each command is a module with `add_arguments` and `execute`.
_COMMANDS = {
    "solve": "analyse a model exactly",
    "regret": "simulate learners and measure their regret",
    "identify": "identify a Blackwell-optimal policy from samples",
    "run": "run the sweep that a TOML file describes",
    "summary": "print the table of saved results",
    "plot": "draw saved results",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The arguments after the program's name. If None, they are read from `sys.argv`, JAX
            is configured for the whole process, and an error exits the process immediately.

    Returns:
        The exit code: 0 on success, 2 after an error and 130 after an interrupt.

    Raises:
        SystemExit: `argv` cannot be parsed, or has `--help` or `--version`.
    """
    try:
        arguments = _parse_arguments(sys.argv[1:] if argv is None else argv)
        if argv is None:
            _configure_process()
        arguments.execute(arguments)
    except (ValueError, OSError, MemoryError) as error:
        exit_code, message = 2, f"error: {error}"
    except KeyboardInterrupt:
        exit_code, message = 130, "interrupted"
    else:
        return 0
    print(f"jaxmdp: {message}", file=sys.stderr, flush=True)
    if argv is None:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(exit_code)  # a normal exit waits for compiler threads and other processes
    return exit_code


def _configure_process() -> None:
    from jaxmdp.runtime.compilation_cache import enable_compilation_cache

    warnings.formatwarning = lambda message, *_, **__: f"jaxmdp: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # GPUs may be shared
    enable_compilation_cache()
    atexit.register(gc.freeze)  # or the interpreter's last collections visit all of JAX's objects


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="jaxmdp", description="Thousands of seeds of tabular MDP learners in parallel."
    )
    parser.add_argument("--version", action="version", version=f"jaxmdp {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, help_text in _COMMANDS.items():
        command = commands.add_parser(name, help=help_text)
        if name in argv[:1]:  # import only this command, so that --help does not import JAX
            module = import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            command.set_defaults(execute=module.execute)
            module.add_arguments(command)
    return parser.parse_args(_bind_single_delta(argv))


def _bind_single_delta(argv: Sequence[str]) -> list[str]:
    """Rewrite `--delta 0.1 MODEL` as `--delta=0.1 MODEL`, or the list would consume MODEL."""
    arguments = list(argv)
    for index in reversed(range(len(arguments) - 2)):
        option, value, following = argv[index : index + 3]
        if option == "--delta" and _is_number(value) and not _is_number(following):
            arguments[index : index + 2] = [f"{option}={value}"]
    return arguments


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True

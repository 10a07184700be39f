"""Print a model's optimal values and policy, diameter, structure and regret lower bound."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmdp.cli.arguments import add_model_arguments, read_model
from jaxmdp.cli.config import convert_to_mdp
from jaxmdp.cli.output import check_output_path, print_json, print_table
from jaxmdp.models import MDP, load, save
from jaxmdp.models.base import PRIORS
from jaxmdp.planning import Structure
from jaxmdp.planning.diameter.api import compute_diameter
from jaxmdp.planning.regret_bound import compute_bound_from_structure
from jaxmdp.runtime.progress import ProgressBar

_STAGES = ("optimal policy", "diameter", "explorativity", "lower bound")
_YES_NO = {True: "yes", False: "no"}


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--quiet", action="store_true", help="show no progress bar")
    add("--no-diameter", action="store_true", help="skip the diameter, which can be slow")
    add("--reward-range", nargs=2, type=float, metavar=("LOW", "HIGH"), help="default: the model's")
    add("--confusing-model", metavar="PATH", help="save a confusing model to this .npz file")
    add(
        "--prior", type=str.lower, choices=PRIORS, help="the confusing model's prior; default: none"
    )


def execute(arguments: Namespace) -> None:
    if arguments.prior and not arguments.confusing_model:
        raise ValueError("--prior needs --confusing-model: the report covers every prior")
    target = arguments.confusing_model
    if target and _resolve_path(target) == _resolve_path(arguments.model):
        raise ValueError(f"--confusing-model would replace the model itself, {target}")
    check_output_path(target, [".npz"])
    mdp = convert_to_mdp(read_model(arguments))
    with ProgressBar(
        total=len(_STAGES),
        desc=_STAGES[0],
        bar_format="{l_bar}{bar}| {elapsed}",
        miniters=0,
        disable=arguments.quiet,
        leave=False,
    ) as progress_bar:
        report = _compute_report(mdp, arguments, progress_bar)
    if arguments.json:
        print_json({name: np.asarray(value).tolist() for name, value in report.items()})
    else:
        _print_text(arguments.model, report)


def _compute_report(mdp: MDP, arguments: Namespace, progress_bar: ProgressBar) -> dict[str, Any]:
    def show_progress(stage: str, fraction: float = 0) -> None:
        progress_bar.update(_STAGES.index(stage) + fraction - progress_bar.n)
        progress_bar.set_description_str(stage, refresh=not fraction)

    structure, diameter = Structure(mdp), None
    if arguments.confusing_model:
        _save_confusing_model(structure, arguments.prior or "none", arguments.confusing_model)
    if not arguments.no_diameter:
        show_progress("diameter")
        diameter = compute_diameter(mdp, partial(show_progress, "diameter"))
    report = {
        "states": mdp.states,
        "actions": mdp.actions,
        **structure.solution._asdict(),
        "diameter": diameter,
        "valid": mdp.valid,
        "weakly_optimal_pairs": structure.weakly_optimal,
        "optimal_pairs": structure.optimal,
        "non_degenerate": structure.non_degenerate,
    }
    show_progress("explorativity")
    report |= _report_explorativity(structure)
    show_progress("lower bound")
    return report | _report_lower_bound(structure)


def _resolve_path(path: str) -> Path:
    return Path(path).expanduser().resolve()


def _save_confusing_model(structure: Structure, prior: str, path: str) -> None:
    confusing_model = structure.confusing_model(prior)
    if confusing_model is None:
        raise ValueError(
            f"with --prior {prior}, the model is not explorative: it has no confusing model"
        )
    target = _resolve_path(path)
    if not (target.exists() and target.stat().st_size):
        save(confusing_model, path)
    elif not _contains_model(target, confusing_model):
        raise FileExistsError(
            f"--confusing-model would replace {path}, which has different content: delete it, or"
            " choose another file"
        )


def _contains_model(path: Path, mdp: MDP) -> bool:
    with suppress(ValueError):
        return jax.tree.all(jax.tree.map(np.array_equal, load(path), mdp))
    return False


def _report_explorativity(structure: Structure) -> dict[str, Any]:
    """Return an error as a field, so that the rest of the report is still printed."""
    try:
        return {"explorative": {prior: structure.is_explorative(prior) for prior in PRIORS}}
    except ValueError as error:
        return {"explorative": None, "explorative_error": str(error)}


def _report_lower_bound(structure: Structure) -> dict[str, Any]:
    """Return the bound for each prior, or the reason why the model has none."""
    try:
        bounds = {prior: compute_bound_from_structure(structure, prior) for prior in PRIORS}
    except ValueError as error:
        return {"regret_lower_bound": None, "regret_lower_bound_error": str(error)}
    return {
        "regret_lower_bound": {prior: bound.constant for prior, bound in bounds.items()},
        "regret_lower_bound_is_tight": bounds["none"].is_tight,
    }


def _format_lower_bound(report: dict[str, Any]) -> str:
    if (constants := report["regret_lower_bound"]) is None:
        return f"unknown: {report['regret_lower_bound_error']}"
    terms = (f"{constant:.8g} log T (prior {prior})" for prior, constant in constants.items())
    tightness = "tight" if report["regret_lower_bound_is_tight"] else "not known to be tight"
    return f"regret >= {', '.join(terms)}; asymptotic, {tightness}"


def _print_text(name: str, report: dict[str, Any]) -> None:
    import pandas as pd

    gain, explorative = report["gain"], report["explorative"]
    print(f"{name}: {report['states']} states, {report['actions']} actions")
    print("gain      " + ("differs between states" if np.ndim(gain) else f"{gain:.10g}"))
    if report["diameter"] is not None:
        print(f"diameter  {report['diameter']:.10g}")
    print(f"\nnon-degenerate  {_YES_NO[report['non_degenerate']]}")
    if explorative is None:
        print(f"explorative     unknown: {report['explorative_error']}")
    else:
        answers = (f"{_YES_NO[answer]} (prior {prior})" for prior, answer in explorative.items())
        print(f"explorative     {', '.join(answers)}")
    print(f"lower bound     {_format_lower_bound(report)}\n")

    columns = {"state": range(report["states"]), "policy": report["policy"], "bias": report["bias"]}
    columns |= {"gain": gain} if np.ndim(gain) else {}
    for heading, field in (("Z*", "weakly_optimal_pairs"), ("Z**", "optimal_pairs")):
        columns[heading] = [",".join(map(str, row.nonzero()[0])) or "-" for row in report[field]]
    gaps = np.where(report["valid"], report["gaps"], np.nan)
    columns |= {f"gap {action}": column for action, column in enumerate(gaps.T)}
    print_table(pd.DataFrame(columns))

"""How often `subsystems` blames a rate law: in correct published models, and in models with one law made wrong.

    python benchmarks/subsystems_blame.py {correct,wrong} [--models 10 48] [--seed 1] [--limit 10] [--out FILE]

The problems are those of `recovery.py`. In a wrong model, one reaction's law is divided by `1 + 10 S / max(S)` for its
first reactant S, or multiplied by `S / max(S)` if it already has a denominator. The reaction is the first, in a random
order, whose change raises `chi2` at least tenfold at the true values and at least by half after a local fit, so that
the data can tell. The right subsystem is one that holds a species of that reaction.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

import libsbml
import numpy as np
import pandas as pd
import recovery
import recovery_problem
from corpus import CORPUS
from subsystem_cases import find_local_optimum

import sbml_estimate as se
from sbml_estimate.estimation.runtime import clock
from sbml_estimate.fitting import pipeline

MAX_TRIED_REACTIONS = 8


def alter_rate_law(directory: Path, original: Path, index: int) -> tuple[str, set[str]] | None:
    """Write the model with reaction `index` altered. Return its id and species, or None without a measured reactant."""
    document, data = libsbml.readSBML(str(original / "model.xml")), pd.read_csv(original / "data.csv")
    reaction = document.getModel().getReaction(index)
    reactants = [reference.species for reference in reaction.getListOfReactants()]
    if not reactants or f"[{reactants[0]}]" not in data:
        return None
    law = libsbml.formulaToL3String(reaction.getKineticLaw().getMath())
    level = f"({reactants[0]} / {data[f'[{reactants[0]}]'].max():.6g})"
    formula = f"({law}) * {level}" if "/" in law else f"({law}) / (1 + 10 * {level})"
    reaction.getKineticLaw().setMath(libsbml.parseL3FormulaWithModel(formula, document.getModel()))
    libsbml.writeSBMLToFile(document, str(directory / "model.xml"))
    return reaction.id, {*reactants, *(reference.species for reference in reaction.getListOfProducts())}


def write_wrong_model(directory: Path, original: Path, seed: int) -> tuple[str, set[str]] | None:
    """Write a problem with one detectably wrong law. Return its reaction's id and species, or None if there is none."""
    shutil.copytree(original, directory, dirs_exist_ok=True)
    truth, document = json.loads((original / "truth.json").read_text()), libsbml.readSBML(str(original / "model.xml"))
    for index in np.random.default_rng(seed).permutation(document.getModel().getNumReactions())[:MAX_TRIED_REACTIONS]:
        try:
            if not (altered := alter_rate_law(directory, original, int(index))):
                continue
            if recovery_problem.compute_chi2(directory, truth["parameters"]) < 10 * truth["chi2_at_truth"]:
                continue
            problem = recovery.load_problem(directory)
            score = problem.evaluate(truth["parameters"])
        except (RuntimeError, se.SimulationError):
            continue
        chi2 = score.chi2 + 2 * (find_local_optimum(problem, truth["parameters"]) - score.objective)
        if 1.5 * truth["chi2_at_truth"] < chi2 < np.inf:
            return altered
    return None


def measure_blame(directory: Path, seed: int, time_limit: float) -> dict:
    """Fit one problem, and return the species of each suspect, and the notes that blame a rate law."""
    problem, start_time = recovery.load_problem(directory), time.process_time()
    build_fields = pipeline._build_fit_fields
    with (
        mock.patch.object(clock, "time", mock.Mock(monotonic=time.process_time)),
        # The profiles that follow a fit do not affect the blame, and can take longer than the fit.
        mock.patch.object(pipeline, "_build_fit_fields", lambda scored, *_, **__: build_fields(scored, True)),
    ):
        result = se.fit(problem, "subsystems", seed=seed, workers=1, time_limit=time_limit, progress=False)
    species = {entry["name"]: entry["species"] for entry in result.details.get("subsystems", ())}
    truth = json.loads((directory / "truth.json").read_text())
    return {
        "suspects": [list(species[name]) for name in result.details.get("suspects", ())],
        "is_blamed": any("rate law" in note or "may be wrong" in note for note in result.notes),
        "is_solved": bool(result.chi2 <= truth["chi2_at_truth"] + recovery.SOLVED_WITHIN),
        "chi2_ratio": round(result.chi2 / truth["chi2_at_truth"], 2),
        "ending": result.ending,
        "seconds": round(time.process_time() - start_time, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["correct", "wrong"])
    parser.add_argument("--models", type=int, nargs="+", help="BioModels numbers; by default, all the smaller models")
    parser.add_argument("--count", type=int, help="stop after this many models; by default 10 wrong or all correct")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--limit", type=float, default=10, help="CPU seconds for each fit")
    parser.add_argument("--out", type=Path, help="a JSON file for the rows")
    arguments, rows = parser.parse_args(), []
    paths = {int(path.stem[5:]): path for path in sorted(CORPUS.glob("biomodels/BIOMD*.xml"))}
    is_wrong = arguments.kind == "wrong"
    for number in arguments.models or np.random.default_rng(arguments.seed).permutation(list(paths)).tolist():
        if len(rows) == (arguments.count or (10 if is_wrong else None)):
            break
        if not (original := recovery.generate_problem(paths[number], arguments.seed, 1.0)):
            continue
        with tempfile.TemporaryDirectory() as directory:
            if is_wrong and not (altered := write_wrong_model(Path(directory), original, arguments.seed)):
                continue
            row = measure_blame(Path(directory) if is_wrong else original, arguments.seed, arguments.limit)
        if is_wrong:
            is_right = bool(row["suspects"] and altered[1].intersection(row["suspects"][0]))
            row = {"reaction": altered[0], "species": sorted(altered[1]), "is_first_suspect": is_right, **row}
        rows.append({"model": number, **row})
        print(json.dumps(rows[-1]), flush=True)
        if arguments.out:
            settings = {name: getattr(arguments, name) for name in ("kind", "seed", "limit")}
            arguments.out.write_text(json.dumps({**settings, "rows": rows}, indent=1) + "\n")
    for key in ("is_first_suspect",) if is_wrong else ("is_blamed", "is_solved"):
        print(f"{key}: {sum(row[key] for row in rows)} of {len(rows)}")


if __name__ == "__main__":
    main()

"""Seeded problems with a known truth, each written as PEtab v1 and as a wide table.

    python benchmarks/synthetic_problem.py NAME SEED OUTPUT_DIRECTORY

NAME is cascade5, dream6, dream6_perturbed or grnN (a random network of N genes). The corpus uses seed 1.
Uses libSBML and libRoadRunner only, so it is independent of the product.
"""

import json
import sys
from pathlib import Path

import libsbml
import numpy as np
import pandas as pd
import roadrunner

PAPERS = Path(__file__).resolve().parent / "papers"


def build_gene_network(gene_count, rng):
    """Return a random network of mRNA/protein pairs, each gene with one or two Hill regulators."""
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()
    model.setId(f"grn{gene_count}")
    cell = model.createCompartment()
    cell.setId("cell")
    cell.setSize(1)
    cell.setConstant(True)

    def add_parameter(name, low, high):
        p = model.createParameter()
        p.setId(name)
        p.setConstant(True)
        p.setValue(float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}"))
        return name

    def add_reaction(name, species, is_product, law, modifiers=()):
        r = model.createReaction()
        r.setId(name)
        r.setReversible(False)
        ref = r.createProduct() if is_product else r.createReactant()
        ref.setSpecies(species)
        ref.setStoichiometry(1)
        ref.setConstant(True)
        for modifier in modifiers:
            r.createModifier().setSpecies(modifier)
        r.createKineticLaw().setMath(libsbml.parseL3Formula(f"cell * {law}"))

    for name in (f"{kind}{i}" for i in range(gene_count) for kind in "mp"):
        s = model.createSpecies()
        s.setId(name)
        s.setCompartment("cell")
        s.setInitialConcentration(1)
        s.setConstant(False)
        s.setBoundaryCondition(False)
        s.setHasOnlySubstanceUnits(False)
    for i in range(gene_count):
        regulators = rng.choice([j for j in range(gene_count) if j != i], rng.integers(1, 3), replace=False)
        law = add_parameter(f"tx{i}", 1.5, 5)
        for j in regulators:
            ratio = f"(p{j} / {add_parameter(f'K{i}_{j}', 0.7, 2.5)})^{add_parameter(f'h{i}_{j}', 1.5, 3.5)}"
            law += f" * {ratio if rng.random() < 0.35 else 1} / (1 + {ratio})"
        add_reaction(f"transcribe{i}", f"m{i}", True, law, [f"p{j}" for j in regulators])
        add_reaction(f"decay_m{i}", f"m{i}", False, f"{add_parameter(f'dm{i}', 0.6, 1.5)} * m{i}")
        add_reaction(f"translate{i}", f"p{i}", True, f"{add_parameter(f'tl{i}', 0.5, 1.5)} * m{i}", [f"m{i}"])
        add_reaction(f"decay_p{i}", f"p{i}", False, f"{add_parameter(f'dp{i}', 0.3, 0.9)} * p{i}")
    return document


def build_design(name, rng):
    """Return the model, each experiment's initial values, the times, the noise SD of a value, and bounds."""
    if name.startswith("grn"):
        document = build_gene_network(int(name[3:]), rng)
        times, sd, bounds = np.linspace(0, 10, 21), lambda x: np.hypot(0.02, 0.05 * x), (1e-3, 1e2)
    else:
        document = libsbml.readSBMLFromString((PAPERS / name.split("_")[0] / "model.xml").read_text("utf-8"))
        if name == "cascade5":
            times = np.array([0, 1, 2, 4, 5, 7, 10, 15, 20, 30, 40, 50, 60, 80, 100.0])
            sd, bounds = lambda x: np.full_like(x, 0.01), (1e-4, 1e2)
        else:
            times, sd, bounds = np.linspace(0, 20, 41), lambda x: np.hypot(0.1, 0.2 * x), (1e-3, 1e2)
    species = [s.id for s in document.getModel().getListOfSpecies()]
    initial_values = {"e1": {s.id: s.initial_concentration for s in document.getModel().getListOfSpecies()}}
    for k in range(2, 2 + (3 if name.startswith("grn") or name.endswith("perturbed") else 0)):
        max_initial_value = 5 if name.startswith("grn") else 20
        initial_values[f"e{k}"] = dict(
            zip(
                species, np.exp(rng.uniform(np.log(0.1), np.log(max_initial_value), len(species))).round(2), strict=True
            )
        )
    return document, initial_values, times, sd, bounds


def write_problem(name, seed, output_directory):
    rng = np.random.default_rng(seed)
    document, initial_values, times, sd, bounds = build_design(name, rng)
    model, output_directory = document.getModel(), Path(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    truth = {p.id: p.value for p in model.getListOfParameters() if p.constant}
    species = list(initial_values["e1"])
    runner = roadrunner.RoadRunner(libsbml.writeSBMLToString(document))
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = 1e-10, 1e-13
    tables, nll = [], 0.0
    for experiment, start in initial_values.items():
        runner.reset()
        for s, value in start.items():
            runner[f"[{s}]"] = value
        exact = np.array(runner.simulate(times=list(times), selections=[f"[{s}]" for s in species]))
        sigma = sd(exact).round(4)
        noisy = (exact + sigma * rng.standard_normal(exact.shape)).round(4)
        nll += 0.5 * np.sum(np.log(2 * np.pi * sigma**2) + ((noisy - exact) / sigma) ** 2)
        columns = {"experiment": experiment, "time": times, **dict(zip(species, noisy.T, strict=True))}
        columns |= {f"{s}_sd": column for s, column in zip(species, sigma.T, strict=True)}
        columns |= {f"{s}_0": value for s, value in start.items() if len(initial_values) > 1}
        tables.append(pd.DataFrame(columns))
    wide = pd.concat(tables)
    wide.to_csv(output_directory / "data.csv", index=False)

    limits = {p: (1, 4) if p.endswith("_h") or p.startswith("h") else bounds for p in truth}
    for p, (low, high) in limits.items():  # The written model must not contain the true values.
        model.getParameter(p).setValue(float(f"{np.sqrt(low * high):.3g}"))
    (output_directory / "model.xml").write_text(libsbml.writeSBMLToString(document), encoding="utf-8")

    def write_tsv(file, rows):
        pd.DataFrame(rows).to_csv(output_directory / f"{file}.tsv", sep="\t", index=False)

    write_tsv(
        "parameters",
        [
            {
                "parameterId": p,
                "parameterScale": "log10",
                "lowerBound": low,
                "upperBound": high,
                "nominalValue": model.getParameter(p).value,
                "estimate": 1,
            }
            for p, (low, high) in limits.items()
        ],
    )
    write_tsv(
        "conditions",
        [dict(conditionId=e, **(start if len(initial_values) > 1 else {})) for e, start in initial_values.items()],
    )
    write_tsv(
        "observables",
        [
            {"observableId": f"obs_{s}", "observableFormula": s, "noiseFormula": f"noiseParameter1_obs_{s}"}
            for s in species
        ],
    )
    write_tsv(
        "measurements",
        pd.concat(
            pd.DataFrame(
                {
                    "observableId": f"obs_{s}",
                    "simulationConditionId": wide.experiment,
                    "time": wide.time,
                    "measurement": wide[s],
                    "noiseParameters": wide[f"{s}_sd"],
                }
            )
            for s in species
        ),
    )
    (output_directory / "problem.yaml").write_text(
        "format_version: 1\nparameter_file: parameters.tsv\nproblems:\n- sbml_files: [model.xml]\n"
        "  condition_files: [conditions.tsv]\n  observable_files: [observables.tsv]\n"
        "  measurement_files: [measurements.tsv]\n"
    )
    (output_directory / "truth.json").write_text(
        json.dumps({"nll_at_truth": round(nll, 4), "parameters": truth}, indent=1)
    )
    return nll


if __name__ == "__main__":
    print(write_problem(sys.argv[1], int(sys.argv[2]), sys.argv[3]))

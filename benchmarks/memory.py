"""Does memory stay flat over a million evaluations, and over many different models in one process? Needs Linux.

python benchmarks/memory.py evaluations [--count 1000000] [--engine compiled]
python benchmarks/memory.py models [--count 200]
"""

import argparse
import gc
import os
import tempfile
from pathlib import Path

import libsbml
import numpy as np

import sbml_estimate as se
from sbml_estimate.testing import build_gene_problem

READINGS = 10
SPECIES = 12
LAWS = ("{k} * {a}", "{k} * {a} * {b}", "{k} * {a} / (1 + {b})", "{k} * {a} * {b}^2 / (1 + {b}^2)")


def measure_resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def monitor_memory(step, count, label):
    """Call `step` with each number up to `count`, and print the memory along the way."""
    readings = []
    for part in np.array_split(np.arange(count), READINGS):
        for iteration in map(int, part):
            step(iteration)
        readings.append(measure_resident_megabytes())
        print(f"{iteration + 1:9,} {label}: {readings[-1]:7.1f} MB", flush=True)
    growth = readings[-1] - readings[READINGS // 2 - 1]
    print(f"Growth over the second half: {growth:+.1f} MB, {growth / readings[-1]:+.1%}")


def measure_evaluations(arguments):
    problem, rng = se.Problem.from_core(build_gene_problem()), np.random.default_rng(0)
    objective = problem.objective(arguments.engine)

    def to_named_values(x):
        problem.evaluate(objective.transform.to_dict(x), gradient=True, engine=arguments.engine)

    variants = [objective.value] * 7 + [objective.gradient, objective.linearize, to_named_values]
    monitor_memory(
        lambda n: variants[n % len(variants)](rng.normal(size=4)), arguments.count or 1_000_000, "evaluations"
    )


def generate_network(rng):
    """Return an SBML document whose wiring and rate laws are its own, so that it shares no compiled code."""
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel("network")
    cell = model.createCompartment()
    cell.initDefaults(), cell.setId("cell"), cell.setSize(1)
    for index in range(SPECIES):
        species = model.createSpecies()
        species.initDefaults(), species.setId(f"x{index}"), species.setCompartment("cell")
        species.setInitialConcentration(1)
    for index in range(2 * SPECIES):
        rate, (source, target, modifier) = f"k{index}", (f"x{n}" for n in rng.choice(SPECIES, 3, replace=False))
        parameter = model.createParameter()
        parameter.initDefaults(), parameter.setId(rate), parameter.setValue(rng.uniform(0.1, 1))
        reaction = model.createReaction()
        reaction.initDefaults(), reaction.setId(f"r{index}")
        reaction.addReactant(model.getSpecies(source)), reaction.addProduct(model.getSpecies(target))
        reaction.addModifier(model.getSpecies(modifier))
        law = rng.choice(LAWS).format(k=rate, a=source, b=modifier)
        reaction.createKineticLaw().setMath(libsbml.parseL3Formula(law))
    return document


def measure_models(arguments):
    def load_simulate_and_fit(iteration):
        model = se.load_model(generate_network(np.random.default_rng(iteration)))
        data = model.simulate(np.arange(8.0))
        se.fit(se.Problem(model, data, noise=0.01), "multistart", {"starts": 1}, progress=False)

    with tempfile.TemporaryDirectory() as cache:
        os.environ["SBML_ESTIMATE_CACHE"] = cache
        monitor_memory(load_simulate_and_fit, arguments.count or 200, "models")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("topic", choices=["evaluations", "models"])
    parser.add_argument("--count", type=int)
    parser.add_argument("--engine", choices=["compiled", "roadrunner"], default="compiled")
    chosen = parser.parse_args()
    {"evaluations": measure_evaluations, "models": measure_models}[chosen.topic](chosen)

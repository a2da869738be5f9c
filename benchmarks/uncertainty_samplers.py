"""What `sample` gains over PyMC's samplers as they come, given the same compiled likelihood and prior.

python benchmarks/uncertainty_samplers.py ridge|modes [--seeds 1]

ridge: cascade5 with k4 written as a product of two rates. PyMC's NUTS starts at the fit and adapts a dense matrix.
modes: cascade5 with k4 written so that it has two peaks, of which the lower holds 3/4 of the posterior. PyMC's
sequential Monte Carlo starts from the prior.
"""

import argparse
import time
import warnings
from typing import Any

import libsbml
import numpy as np
from subsystem_cases import SYNTHETIC
from uncertainty_cases import QUIET, NoisyCase

import sbml_estimate as se
from sbml_estimate.analysis.sampling.lazy_imports import import_quietly

pymc, arviz = import_quietly("pymc"), import_quietly("arviz")
FORMS = {
    "ridge": ("p * q", {"p": (1e-3, 1e3), "q": (1e-3, 1e3)}),
    "modes": ("piecewise(-p, p < 0, 3 * p)", {"p": (-1, 1, "lin")}),
}
SHORT = {"chains": 2, "tune": 400, "draws": 500}


def fit_variant(formula: str, new: dict[str, tuple]) -> se.Result:
    document = libsbml.readSBML(str(SYNTHETIC / "cascade5" / "model.xml"))
    model = document.getModel()
    for name in new:
        parameter = model.createParameter()
        parameter.setId(name), parameter.setValue(0.5), parameter.setConstant(True)
    assignment = model.createInitialAssignment()
    assignment.setSymbol("k4"), assignment.setMath(libsbml.parseL3Formula(formula))
    bounds = {name: ends for name, ends in NoisyCase("cascade5").bounds.items() if name != "k4"}
    return se.fit(se.Problem(document, SYNTHETIC / "cascade5" / "data.csv", bounds | new), "multistart", **QUIET)


def sample_with_library_defaults(result: se.Result, case: str, seed: int) -> Any:
    space, quiet = result.problem.objective().transform, {"random_seed": seed, "cores": 1, "progressbar": False}
    with pymc.Model():
        x = pymc.Uniform("x", space.lower, space.upper)
        linear = {
            name: pymc.math.exp(x[index]) if space.signs[index] else x[index] for index, name in enumerate(space.ids)
        }
        pymc.Potential("data", se.log_likelihood(result, {n: pymc.Deterministic(n, v) for n, v in linear.items()}))
        if case == "modes":
            return pymc.sample_smc(1000, chains=2, compute_convergence_checks=False, **quiet)
        start = np.clip(
            space.to_search(np.array(list(result.estimates.values()))), space.lower + 0.01, space.upper - 0.01
        )
        return pymc.sample(**SHORT, init="adapt_full", initvals={"x": start}, compute_convergence_checks=False, **quiet)


def sample_with_sbml_estimate(result: se.Result, case: str, seed: int) -> Any:
    return se.sample(result, seed, **SHORT, **QUIET)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=FORMS)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    result = fit_variant(*FORMS[arguments.case])
    for seed in range(arguments.seeds):
        for sampler in (sample_with_sbml_estimate, sample_with_library_defaults):
            start = time.process_time()
            draws = sampler(result, arguments.case, seed).posterior
            seconds, chains = time.process_time() - start, [draws[name].values for name in result.estimates]
            size, rhat = (
                min(float(arviz.ess(entry)) for entry in chains),
                max(float(arviz.rhat(entry)) for entry in chains),
            )
            fractions = f", lower peak by chain {(draws['p'].values < 0).mean(axis=1)}" * (arguments.case == "modes")
            print(
                f"{sampler.__name__}: {seconds:.1f} CPU s, worst ESS {size:.0f}, R-hat {rhat:.3f}{fractions}",
                flush=True,
            )


if __name__ == "__main__":
    main()

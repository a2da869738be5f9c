"""How much of SBML is simulated correctly, and whether published models can be fitted.

python benchmarks/conformance.py suite [CASE ...]       the SBML test suite, on each engine
python benchmarks/conformance.py biomodels [ID ...]     both engines against libRoadRunner on the original files
python benchmarks/conformance.py fits [ID ...]          simulated noisy data, with bounds centred on the truth

libRoadRunner alone never fires a trigger such as `time == next_dose`, so `biomodels` counts such models as wrong.
"""

import argparse
import time
from collections import Counter

import numpy as np
import pandas as pd
import roadrunner
from corpus import CORPUS

import sbml_estimate as se
from sbml_estimate.problem.constant_kinds import KINETIC, classify_constants

OUT_OF_SCOPE = ("AlgebraicRule", "CSymbolDelay", "FastReaction", "fbc:")
FIT_SECONDS = 20


def read_index(corpus, requested):
    table = pd.read_csv(CORPUS / corpus / "index.tsv", sep="\t", dtype=str, keep_default_na=False)
    return [row for row in table.itertuples(index=False) if not requested or any(row[0].endswith(w) for w in requested)]


def classify_outcome(check, label):
    """`right`, `wrong`, `refused` or `failed`. All but the first are printed with their reason."""
    try:
        failure = check()
        outcome = "wrong" if failure else "right"
    except se.InputError as error:
        outcome, failure = "refused" if isinstance(error, se.UnsupportedError) else "failed", str(error)
    if failure:
        print(f"{label}: {outcome}: {failure[:160]}", flush=True)
    return outcome


def find_suite_failure(case, engine):
    model = se.load_model(CORPUS / "sbml-test-suite" / f"{case.case}.xml")
    spelling = {name: f"amount({name})" for name in case.amount.split(",") if name in model.species}
    spelling |= {name: f"[{name}]" for name in case.concentration.split(",") if name in model.species}
    names = case.variables.split(",")
    times = float(case.start) + np.arange(int(case.steps) + 1) * float(case.duration) / int(case.steps)
    actual = model.simulate(times, select=[spelling.get(name, name) for name in names], engine=engine).to_numpy()[:, 1:]
    expected = np.genfromtxt(CORPUS / "sbml-test-suite" / f"{case.case}.csv", delimiter=",", skip_header=1)[:, 1:]
    close = np.isclose(actual, expected, rtol=float(case.relative), atol=float(case.absolute), equal_nan=True)
    for row, column in np.argwhere(~close):
        return f"{names[column]} at {times[row]:g} is {actual[row, column]:g}, not {expected[row, column]:g}"
    return None


def is_refused(case):
    try:
        se.load_model(CORPUS / "sbml-test-suite" / f"{case.case}.xml")
    except se.UnsupportedError:
        return True
    return False


def check_suite(arguments):
    cases = read_index("sbml-test-suite", arguments.only)
    out_of_bounds = [case for case in cases if any(tag in case.tags for tag in OUT_OF_SCOPE)]
    within_bounds = [case for case in cases if case not in out_of_bounds]
    for engine in arguments.engine or ("auto", "compiled", "roadrunner"):
        counts = Counter(
            classify_outcome(lambda case=case, engine=engine: find_suite_failure(case, engine), f"{case.case} {engine}")
            for case in within_bounds
        )
        print(f"== {engine}: of {len(within_bounds)} cases in scope, {dict(counts)}")
    print(f"== refused by name: {sum(map(is_refused, out_of_bounds))} of {len(out_of_bounds)} cases out of scope")


def simulate_reference(entry, names, times, tolerance):
    """libRoadRunner's own reading of the file, which shares nothing with ours."""
    runner = roadrunner.RoadRunner(str(CORPUS / "biomodels" / f"{entry.id}.xml"))
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = tolerance, 1e-6 * tolerance
    runner.integrator.maximum_num_steps = 1_000_000
    runner.integrator.maximum_time_step = times[-1] / 20_000  # It would step over short pulses.
    return np.array(runner.simulate(times=times, selections=names))


def list_dynamic_quantities(model):
    """Return each species as a concentration, and the other states."""
    others = [id_ for id_ in model.core.states if id_.isidentifier() and id_ not in model.species]
    return [f"[{id_}]" for id_ in model.species] + others


def find_biomodel_failure(entry, engine):
    model = se.load_model(CORPUS / "biomodels" / f"{entry.id}.xml")
    names, times = list_dynamic_quantities(model), np.linspace(0, float(entry.end_time), 101)
    actual = model.simulate(times, select=names, engine=engine).to_numpy()[:, 1:]
    expected = simulate_reference(entry, names, times, 1e-10)
    sizes = np.abs(expected).max(axis=0)
    errors = np.abs(actual - expected) / (sizes + 1e-12 * sizes.max() + 1e-300)
    row, column = np.unravel_index(np.argmax(errors), errors.shape)
    if errors[row, column] <= 1e-3:
        return None
    return f"{names[column]} at {times[row]:g} is {actual[row, column]:g}, not {expected[row, column]:g}"


def check_biomodels(arguments):
    entries = read_index("biomodels", arguments.only)
    loaded = [se.load_model(CORPUS / "biomodels" / f"{entry.id}.xml") for entry in entries]
    print(f"== {len(loaded)} models load")
    for engine in arguments.engine or ("compiled", "roadrunner"):
        counts = Counter(
            classify_outcome(
                lambda entry=entry, engine=engine: find_biomodel_failure(entry, engine), f"{entry.id} {engine}"
            )
            for entry in entries
        )
        print(f"== {engine}, within 0.1% of each quantity's largest value: {dict(counts)}")


def build_perturbed_problem(entry, rng):
    """Return up to 8 constants, started up to twofold off, and every changing quantity at 20 times with 5% noise."""
    model = se.load_model(CORPUS / "biomodels" / f"{entry.id}.xml")
    values = model.parameters
    rates = [id_ for id_, kind in classify_constants(model.core).items() if kind in KINETIC and values[id_]]
    if not rates:
        return None, {}
    truth = {str(id_): values[id_] for id_ in rng.permutation(rates)[:8]}
    curves = model.simulate(np.linspace(0, float(entry.end_time), 21)[1:], select=list_dynamic_quantities(model))
    data = curves.melt("time", var_name="observable")
    data["sd"] = 0.05 * data.groupby("observable").value.transform(lambda series: series.abs().max())
    data = data[data.sd > 1e-12 * data.sd.max()]
    data = data.assign(value=data.value + data.sd * rng.standard_normal(len(data)))
    bounds = {id_: tuple(sorted((value / 10, value * 10))) for id_, value in truth.items()}
    start = {id_: value * 2 ** rng.uniform(-1, 1) for id_, value in truth.items()}
    return se.Problem(model, data, estimate=bounds, start=start), truth


def find_fit_failure(problem, truth, arguments, seconds):
    start_time = time.perf_counter()
    result = se.fit(problem, seed=arguments.seed, workers=arguments.workers, time_limit=arguments.limit, progress=False)
    seconds.append(time.perf_counter() - start_time)
    excess = result.nll - problem.evaluate(truth, engine="roadrunner").nll
    if excess > 1e-3 or seconds[-1] > FIT_SECONDS:
        return f"nll is the truth's {excess:+.3g}, after {seconds[-1]:.1f} s"
    return None


def check_fits(arguments):
    counts, seconds = Counter(), []
    for entry in read_index("biomodels", arguments.only):
        problem, truth = build_perturbed_problem(entry, np.random.default_rng([arguments.seed, int(entry.id[5:])]))
        if problem is not None:
            counts[
                classify_outcome(lambda p=problem, t=truth: find_fit_failure(p, t, arguments, seconds), entry.id)
            ] += 1
    print(f"== as likely as the truth within {FIT_SECONDS} s: {counts['right']} of {counts.total()}, {dict(counts)}")
    print(f"== seconds a fit: median {np.median(seconds):.1f}, longest {max(seconds):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["suite", "biomodels", "fits"])
    parser.add_argument("only", nargs="*", help="the last digits of the cases or models to run")
    parser.add_argument("--engine", action="append")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--limit", type=float, help="the time limit of each fit; by default it stops by itself")
    arguments = parser.parse_args()
    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
    {"suite": check_suite, "biomodels": check_biomodels, "fits": check_fits}[arguments.part](arguments)


if __name__ == "__main__":
    main()

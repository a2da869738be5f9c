"""Input just past each limit. Run as a script, it loads each under a cap on memory and time and prints the errors."""

import json
import resource
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import sbml_estimate as se
from copasi_cases import TaskBuilder
from pysb_text import POLYMER, write_script
from sbml_estimate import limits
from sbml_estimate.analysis import covariance
from sbml_text import (
    COMP,
    DECAY,
    compartment,
    definitions,
    document,
    function,
    parameter,
    rate_rule,
    reaction,
    rule,
    species,
    submodel,
    tag,
)
from uncertain_cases import fit_line

MEMORY, CPU_SECONDS = 2**30, 60


def build_operation(name, *operands):
    return tag("apply", f"<{name}/>" + "".join(operands))


def build_nested_formula(depth):
    return document(*DECAY, rule("k", "<apply><sin/>" * depth + "<ci>A</ci>" + "</apply>" * depth))


def build_doubling_functions(levels):
    """Function n is 2^n terms once written out."""
    calls = (function(f"f{n + 1}", f"lambda(x, f{n}(x) + f{n}(sin(x)))") for n in range(levels))
    return [function("f0", "lambda(x, x)"), *calls]


def write_file(path, text, size=None):
    """A file with the text, padded to a size without taking up the disk."""
    with path.open("w") as file:
        file.write(text)
        file.truncate(size)
    return path


def build_many_terms(_):
    rules = (part for n in range(100) for part in (parameter(f"y{n}"), rule(f"y{n}", "f6(A)")))
    return document(*DECAY, *build_doubling_functions(6), *rules)


def build_submodels(_):
    levels = {f"m{n}": [submodel("a", f"m{n + 1}"), submodel("b", f"m{n + 1}")] for n in range(40)}
    return document(submodel("top", "m0"), packages=COMP, beside=definitions(**levels, m40=DECAY))


def build_single_submodel(_):
    return document(submodel("top", "m"), packages=COMP, beside=definitions(m=DECAY))


def build_long_sum(count):
    return build_operation("plus", "<ci>A</ci>" * count)


def write_polymer(directory):
    return write_script(directory, POLYMER)


def build_series(count):
    """Positive curves of so many variables."""
    times = np.linspace(0, 1, 40)
    curves = np.exp(np.outer(times, np.linspace(-1, 1, count)))
    return pd.DataFrame(curves).add_prefix("X").assign(time=times)


def build_decays(count):
    return document(*(part for n in range(count) for part in (parameter(f"x{n}", 1), rate_rule(f"x{n}", f"-x{n}"))))


SOURCES = {
    "larger than 100,000,000 bytes": lambda directory: write_file(
        directory / "huge.xml", "", limits.MAX_MODEL_BYTES + 1
    ),
    "nested over 200 deep": lambda _: build_nested_formula(limits.MAX_FORMULA_DEPTH + 1),
    "nested over 1,000 deep": lambda _: build_nested_formula(100 * limits.MAX_XML_DEPTH),
    "over 20,000 operands": lambda _: document(*DECAY, rule("k", build_long_sum(limits.MAX_OPERANDS + 1))),
    "a formula has over 100,000 terms": lambda _: document(
        *DECAY, rule("k", build_operation("max", build_long_sum(10_000) * 11))
    ),
    "written out, it has over 100,000 terms": lambda _: document(
        *DECAY, *build_doubling_functions(60), rule("k", "f60(A)")
    ),
    "over 20,000 species": lambda _: document(compartment(), species("A", 1) * (limits.MAX_SPECIES + 1)),
    "over 100,000 reactions": lambda _: document(reaction("R", "", "", None) * (limits.MAX_REACTIONS + 1)),
    "over 1,000 submodels": build_submodels,
}
# Reaching these limits' real values takes minutes.
LOWERED_LIMITS = {
    "the model's formulas have over 20,000 terms": ("MAX_MODEL_TERMS", 20_000, build_many_terms),
    "not merged in 0.001 s": ("MAX_MERGE_SECONDS", 0.001, build_single_submodel),
    "still grows after 5 rounds": ("MAX_NETWORK_ROUNDS", 5, write_polymer),
    "over 5 species": ("MAX_SPECIES", 5, write_polymer),
    "not finished in 0.5 s": ("MAX_NETWORK_SECONDS", 0.5, write_polymer),
    "timed out on": ("MAX_COPASI_SECONDS", 0, lambda directory: TaskBuilder(directory).save()),
}
ANALYSES = {
    "the limit is 200,000,000": lambda fit: se.sample(fit, draws=limits.MAX_SAMPLE_VALUES // 2 + 1, chains=1),
    "the limit is 150,000,000": lambda fit: se.predict(fit, [f"{n} * A" for n in range(1, 77)], np.arange(10**6)),
    "limited to 12,000": lambda _: covariance.compute_information(None, np.ones(limits.MAX_COVARIANCE_PARAMETERS + 1)),
    "2,001 variables, and the limit is 2,000": lambda _: se.identify(build_series(limits.MAX_POWER_LAW_VARIABLES + 1)),
    "the limit for power laws is 2,000": lambda _: se.approximate(build_decays(limits.MAX_POWER_LAW_VARIABLES + 1)),
    "and the limit is 20,000": lambda _: se.identify(build_series(30), options={"search": "exhaustive"}),
}
FORMULAS = {
    "over 100,000 characters": "A + " * 10**6,
    "nested too deep": "(" * 10_000 + "A" + ")" * 10_000,
    "too long or nested too deep": "A^" * 40_000 + "A",
    "it has over 100,000 terms": "A" + " % k" * 40,
}

TABLES = {
    "the limit is 1,000,000,000": ("time,A\n", limits.MAX_TABLE_BYTES + 1),
    "2,000,000 rows": ("time,A\n" + "1,2\n" * (limits.MAX_TABLE_ROWS + 1), None),
    "30,000,000 cells": ("time" + ",A" * 9_999 + "\n" + "1,2\n" * 3_001, None),
}


def get_error_message(action, *arguments):
    try:
        action(*arguments)
    except se.InputError as error:
        return str(error)
    return "accepted"


if __name__ == "__main__":
    directory, model, fit = Path(sys.argv[1]), se.load_model(document(*DECAY)), fit_line()[0]
    if sys.platform == "linux":
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY, mapped + MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + CPU_SECONDS,) * 2)
    messages = {expected: get_error_message(model.simulate, [1], None, [text]) for expected, text in FORMULAS.items()}
    messages |= {expected: get_error_message(se.load_model, make(directory)) for expected, make in SOURCES.items()}
    messages |= {expected: get_error_message(ask, fit) for expected, ask in ANALYSES.items()}
    for expected, (name, value, make) in LOWERED_LIMITS.items():
        with mock.patch.object(limits, name, value):
            messages[expected] = get_error_message(se.load_model, make(directory))
    for expected, (text, size) in TABLES.items():
        messages[expected] = get_error_message(se.Problem, model, write_file(directory / "data.csv", text, size))
    index = write_file(directory / "problem.yaml", "#" * (limits.MAX_PETAB_INDEX_CHARACTERS + 1))
    messages["longer than 200,000 characters"] = get_error_message(se.load_problem, index)
    print(json.dumps(messages))

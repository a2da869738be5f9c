"""The comparison as Markdown."""

import math
from collections.abc import Iterable, Iterator, Sequence

from peers import store
from peers.environment import SOLVED_WITHIN, read_reference_values

from comparison import metrics, problems
from comparison.measurements import FIRST_RESULTS, OURS, SEARCHERS
from comparison.metrics import Time, format_number

FILES = ("cost", "compile", "first", "best", "defaults", "records", "cores", "startup")


def render_markdown(plot: str) -> str:
    sections = {
        "Gradient, against AMICI's quicker mode": _render_cost(),
        "Gradient and Fisher matrix, against AMICI's forward mode": _render_fisher_cost(),
        "Time to the best known fit": _render_races(),
        "Default fits on two cores": _render_defaults(),
        "Fits that beat the best known value": _render_records(),
        "From new files to a first result": _render_first_results(),
        "Cores and start-up": _render_latencies(),
    }
    parts = ["# Comparison with other tools", *_render_conditions(), f"![Times of each tool on each problem]({plot})"]
    for title, paragraphs in sections.items():
        if body := list(paragraphs):
            parts += [f"## {title}", *body]
    return "\n\n".join(parts) + "\n"


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _format_name(problem: str) -> str:
    return problem if problem in problems.TUNING else f"{problem}†"


def _render_summary(ratios: dict[str, Time]) -> Iterator[str]:
    groups = {
        "all": ratios,
        "tuning": {name: ratio for name, ratio in ratios.items() if name in problems.TUNING},
        "held out": {name: ratio for name, ratio in ratios.items() if name not in problems.TUNING},
    }
    rows = []
    for label, group in groups.items():
        if group:
            worst = min(group, key=lambda name: group[name].value)
            rows.append(
                (label, len(group), metrics.compute_geometric_mean(group.values()), f"{group[worst]} ({worst})")
            )
    if rows:
        yield _format_table(("Problems", "Count", "Geometric mean of the ratio", "Lowest"), rows)


def _render_conditions() -> Iterator[str]:
    files = [document for document in map(store.read_results, FILES) if document["results"]]
    hardware = "; ".join(sorted({document["hardware"] for document in files}))
    versions = ", ".join(
        sorted({f"{name} {release}" for document in files for name, release in document["versions"].items()})
    )
    yield f"Written by `python benchmarks/compare.py` on {hardware}, with {versions}."
    yield "† marks a problem that was held out when the search was tuned, and > a lower bound."
    yield "[Benchmarks](benchmarks.md) says how the peers are set up, and has the other figures."


def _render_cost() -> Iterator[str]:
    if not (costs := metrics.read_quickest_costs()):
        return
    yield (
        "Milliseconds at the nominal values, on one core: ours with Python's share, AMICI's in C++ alone. An error is "
        "the gradient's relative distance from AMICI's at its tightest tolerance. AMICI is given the quickest "
        "tolerance whose error is at most three times ours, or our own, 1e-8, if that is quicker. The last column "
        "always gives it 1e-8."
    )
    rows = [
        (
            _format_name(cost.problem),
            format_number(cost.ours["ms"]),
            f"{cost.ours['error']:.0e}",
            metrics.get_step_time(cost.matched),
            cost.mode,
            "unfinished" if cost.matched["error"] is None else f"{cost.matched['error']:.0e}",
            f"{cost.matched['rtol']:.0e}",
            cost.ratio(cost.matched),
            cost.ratio(cost.usual) if cost.usual else "AMICI fails",
        )
        for cost in costs
    ]
    header = ("Problem", "Ours", "Error", "AMICI", "Mode", "Error", "Tolerance", "Ratio", "Ratio at 1e-8")
    yield _format_table(header, rows)
    if len(adjoint_costs := metrics.read_costs("adjoint")) < len(costs):
        yield f"AMICI's adjoint was timed only on {', '.join(cost.problem for cost in adjoint_costs)}."
    yield from _render_summary({cost.problem: cost.ratio(cost.matched) for cost in costs})
    if default_step := [cost.ratio(cost.usual) for cost in costs if cost.usual]:
        yield f"At 1e-8 the geometric mean is {metrics.compute_geometric_mean(default_step)}."
    references = metrics.read_results_by_problem("reference")
    for cost in (cost for cost in costs if cost.problem in references):
        own_result, peer_result = cost.ours["objective"], references[cost.problem]["AMICI"]["objective"]
        if not math.isclose(own_result, peer_result, rel_tol=1e-4):
            yield (
                f"On {cost.problem} the errors cannot be compared. With sensitivities on, AMICI's objective is "
                f"{peer_result:.2f}; ours is {own_result:.2f}, and the corpus gives "
                f"{read_reference_values()[cost.problem]['objective_at_nominal']}."
            )


def _render_fisher_cost() -> Iterator[str]:
    if not (costs := [cost for cost in metrics.read_costs("forward") if "fisher_ms" in cost.ours]):
        return
    ratios = {cost.problem: metrics.get_step_time(cost.matched).over(cost.ours["fisher_ms"]) for cost in costs}
    rows = [(_format_name(cost.problem), format_number(cost.ours["fisher_ms"]), ratios[cost.problem]) for cost in costs]
    yield _format_table(("Problem", "Ours, ms", "Ratio"), rows)
    yield from _render_summary(ratios)


def _render_races() -> Iterator[str]:
    if not (races := metrics.read_races()):
        return
    yield (
        f"CPU seconds on one core from random starts to within {SOLVED_WITHIN} of the best known value, once the "
        "problem is loaded and compiled: all the time spent over the number of searches that got there, which is in "
        "brackets. The ratio is the best peer's time over ours, and 0 where we did not get there. With `--race`, a "
        "peer is stopped once another has been quicker. Our first start is the middle of the bounds, and the others "
        "are random."
    )
    tools = {OURS: "Ours", **SEARCHERS}

    def cell(race: metrics.Race, tool: str) -> str:
        if tool not in race.times:
            return "cannot express it" if tool in race.records else "not run"
        solved = race.records[tool]["solved"]
        return f"{race.times[tool]} ({solved})" if solved else str(race.times[tool])

    rows = [(_format_name(race.problem), *(cell(race, tool) for tool in tools), race.ratio or "") for race in races]
    yield _format_table(("Problem", *tools.values(), "Ratio"), rows)
    yield from _render_summary({race.problem: race.ratio for race in races if race.ratio})
    for race in races:
        for tool, record in race.records.items():
            if "unable" in record:
                yield f"{tools[tool]} on {race.problem}: {record['unable']}."
    peaks = {
        label: max(record)
        for tool, label in tools.items()
        if (record := [race.records[tool]["peak_mb"] for race in races if tool in race.times])
    }
    yield f"Peak memory of these searches, in MB: {', '.join(f'{label} {peak}' for label, peak in peaks.items())}."


def _render_defaults() -> Iterator[str]:
    if not (fits := metrics.read_results_by_problem("defaults")):
        return
    rows, verdicts = [], {}
    for problem, runs in sorted(fits.items(), key=lambda item: not problems.is_from_grein(item[0])):
        best = problems.get_best_known(problem)
        solved = sum(best is not None and run["objective"] <= best + SOLVED_WITHIN for run in runs.values())
        if problems.is_from_grein(problem):
            verdicts[problem] = solved >= 2
        rows.append(
            (
                _format_name(problem),
                "none" if best is None else f"{best:.2f} ({'Grein' if problem in verdicts else 'nominal'})",
                "" if best is None else f"{solved} of {len(runs)}",
                ", ".join(f"{run['objective']:.2f}" for run in runs.values()),
                ", ".join(format_number(run["target_seconds"] or math.inf) for run in runs.values()),
                ", ".join(f"{format_number(run['process_seconds'])} ({run['ending']})" for run in runs.values()),
                max(run["peak_mb"] for run in runs.values()),
            )
        )
    limits = " or ".join(sorted({f"{run['limit']:g}" for runs in fits.values() for run in runs.values()}))
    yield (
        f"`fit` from random starts with a limit of {limits} s, scored by libRoadRunner. The search is not told the "
        "best known value. A third seed is run only if two disagree."
    )
    yield _format_table(
        ("Problem", "Best known", "Solved", "Objectives", "Seconds to solve", "Whole process", "Peak MB"), rows
    )
    held_out = [solved for problem, solved in verdicts.items() if problem not in problems.TUNING]
    yield (
        f"Solved with two of three seeds: {sum(verdicts.values())} of {len(verdicts)} problems whose best value is "
        f"from Grein et al. (2026); held out, {sum(held_out)} of {len(held_out)}."
    )


def _render_records() -> Iterator[str]:
    rows = [
        (
            _format_name(problem),
            problems.get_best_known(problem) or "none",
            f"{record['objective']:.4f}",
            "fails" if record["amici"] is None else f"{record['amici']:.4f}",
        )
        for problem, record in store.read_results("records")["results"].items()
        if record["objective"] < (problems.get_best_known(problem) or math.inf) - SOLVED_WITHIN
    ]
    if rows:
        yield "The parameters are in benchmarks/results/records.json."
        yield _format_table(("Problem", "Best known", "Ours", "AMICI's score of our parameters"), rows)


def _render_first_results() -> Iterator[str]:
    tools, compiled = (
        {OURS: "Ours"} | {tool: SEARCHERS[tool] for tool in FIRST_RESULTS},
        metrics.read_results_by_problem("compile"),
    )
    rows = []
    for problem, results in metrics.read_results_by_problem("first").items():
        if set(results) == set(tools):
            own_result, amici = (
                compiled[problem][OURS]["cpu_seconds"],
                results["pypesto_multistart"]["build"]["cpu_seconds"],
            )
            cells = (
                f"{format_number(results[tool]['process_seconds'])} s, {results[tool]['peak_mb']} MB" for tool in tools
            )
            rows.append(
                (
                    _format_name(problem),
                    *cells,
                    f"{format_number(own_result)} s",
                    f"{format_number(amici)} s",
                    format_number(amici / own_result),
                )
            )
    if rows:
        yield (
            "A whole process on one core, with its peak memory, from files that it has never seen to the end of one "
            "local fit from the nominal values. Compiling takes the files to a model that gives gradients."
        )
        yield _format_table(("Problem", *tools.values(), "Our compiling", "AMICI's", "Ratio"), rows)


def _render_latencies() -> Iterator[str]:
    rows = [
        (
            _format_name(problem),
            run["starts"],
            run["one_core"],
            run["two_cores"],
            format_number(run["one_core"] / run["two_cores"]),
        )
        for problem, run in store.read_results("cores")["results"].items()
    ]
    if rows:
        yield _format_table(("Problem", "Starts", "Seconds on one core", "On two", "Speed-up"), rows)
    labels = {"help": "`sbml-estimate --help`", "fit": "A second `sbml-estimate fit` of cascade5, with its report"}
    if commands := store.read_results("startup")["results"]:
        yield _format_table(
            ("Whole process", "Seconds"), ((labels[name], run["seconds"]) for name, run in commands.items())
        )

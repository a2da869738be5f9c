"""Table 1 of Chou, Martens and Voit (2006) by both variants, and the default's speed beside a plain NumPy loop.

python benchmarks/ssystem_regression.py
"""

import time

import numpy as np
from ssystem_cases import load_published

from sbml_estimate_alternating_regression.constraints import build_constraints
from sbml_estimate_alternating_regression.options import RegressionOptions
from sbml_estimate_alternating_regression.regression import SlopeEquation
from sbml_estimate_alternating_regression.series import LogSeries

REGRESSORS = {"A": "all", "B": "union", "C": "own"}


def run_numpy_loop(logs, slopes, g, h, regressors):
    """The paper's loop, with both pseudo-inverses built once. Returns the number of iterations."""
    design, own = np.column_stack([np.ones(len(logs)), logs]), np.array([[1, *g], [1, *h]]) != 0
    masks = {"own": own, "union": own | own[::-1], "all": np.ones_like(own)}[regressors]
    production_inverse, degradation_inverse = (
        np.linalg.pinv(design * columns) * mask[:, None] for columns, mask in zip(masks, own, strict=True)
    )
    for beta in 15 * 2.0 ** np.arange(40):
        degradation = design @ (own[1] * np.append(np.log(beta), np.ones(len(h))))
        for iteration in range(1, 100_001):
            if (production_response := np.exp(degradation) + slopes).min() <= 0:
                break
            production_response = np.log(production_response)
            production = design @ (production_inverse @ production_response)
            if (degradation_response := np.exp(production) - slopes).min() <= 0:
                break
            degradation_response = np.log(degradation_response)
            degradation = design @ (degradation_inverse @ degradation_response)
            production_response -= production
            degradation_response -= degradation
            if max(production_response @ production_response, degradation_response @ degradation_response) < 1e-7:
                return iteration
    raise RuntimeError("The plain loop did not converge.")


def regress_equation(series, samples, index, constraints, options):
    """The whole regression stage of one equation: its matrices, its starts and their fits."""
    equation = SlopeEquation(series, index, constraints, samples, options)
    result = equation.regress_pattern(tuple(np.flatnonzero(constraints.required)))
    return result, equation.uncentre_coefficients(result.theta)


def measure_min_seconds(function, repeats, *arguments):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    data, (alpha, g, beta, h) = load_published("branched4")
    data = data[data["experiment"] == "e1"]
    names, logs = tuple(data.columns[2:]), np.log(data.iloc[:, 2:].to_numpy())
    slopes = alpha * np.exp(logs @ g.T) - beta * np.exp(logs @ h.T)
    series = LogSeries(names, (), ("e1",), np.zeros(50, int), data["time"].to_numpy(), logs, np.ones_like(logs), slopes)
    orders = {f"{k}[{names[i]},{names[j]}]": "free" for k, m in (("g", g), ("h", h)) for i, j in np.argwhere(m)}
    samples, numpy_seconds, default_seconds, correct_count = series.compute_slopes("spline"), 0.0, 0.0, 0
    for i, constraints in enumerate(build_constraints(names, 4, orders, only_listed=True)):
        truth = np.concatenate([[np.log(alpha[i])], g[i], [np.log(beta[i])], h[i]])
        for letter, regressors in REGRESSORS.items():
            case = series, samples, i, constraints
            paper, _ = regress_equation(*case, RegressionOptions("published", regressors))
            error = np.abs(regress_equation(*case, RegressionOptions(regressors=regressors))[1] - truth).max()
            correct_count += error < 1e-4
            line = f"{names[i]} {letter}: published {paper.outcome} ({len(paper.history)}); default error {error:.0e}"
            if paper.outcome == "converged":
                numpy_seconds += measure_min_seconds(run_numpy_loop, 2, logs, slopes[:, i], g[i], h[i], regressors)
                default_seconds += measure_min_seconds(
                    regress_equation, 10, *case, RegressionOptions(regressors=regressors)
                )
            print(line)
    print(f"The default is right in {correct_count} of 12 cases.")
    print(f"Where the loop converges: NumPy {numpy_seconds:.3f} s, default {1e3 * default_seconds:.2f} ms")
    print(f"The default is {numpy_seconds / default_seconds:.0f} times faster.")


if __name__ == "__main__":
    main()

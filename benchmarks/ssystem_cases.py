"""Test systems for the S-system benchmarks: the published three, and random sparse ones."""

import re

import numpy as np
import pandas as pd
from corpus import CORPUS
from scipy.integrate import solve_ivp


def load_published(name):
    """Return the samples of the published system `name`, and its true (alpha, g, beta, h)."""
    directory = CORPUS / "papers" / name
    data = pd.read_csv(directory / "reference.tsv", sep="\t")
    size = data.shape[1] - 2
    truth = {"alpha": np.zeros(size), "g": np.zeros((size, size)), "beta": np.zeros(size), "h": np.zeros((size, size))}
    text = (directory / "model.xml").read_text()
    for kind, indices, value in re.findall(r'id="(alpha|beta|g|h)([\d_]+)" value="([^"]+)"', text):
        truth[kind][tuple(int(k) - 1 for k in indices.split("_"))] = float(value)
    return data, tuple(truth.values())


def draw_system(size, seed):
    """Ten experiments of 16 points on a stable system with 1 to 3 regulators per variable, a fifth on degradation."""
    rng = np.random.default_rng([size, seed])
    while True:
        g, h = np.zeros((size, size)), np.diag(rng.uniform(0.5, 2, size))
        for i in range(size):
            for j in rng.choice(np.delete(np.arange(size), i), rng.integers(1, 4), replace=False):
                (h if rng.random() < 0.2 else g)[i, j] = rng.choice([-1, 1]) * rng.uniform(0.2, 1)
        alpha, beta = rng.uniform(1, 5, (2, size))
        steady = np.linalg.solve(g - h, np.log(beta / alpha))
        if np.abs(steady).max() > 3:
            continue
        if np.linalg.eigvals((alpha * np.exp(g @ steady - steady))[:, None] * (g - h)).real.max() > -0.05:
            continue
        times = np.linspace(0, 3, 16)
        runs = [
            _simulate_experiment((alpha, g, beta, h), rng.uniform(0.2, 2.5, size), f"e{k}", times) for k in range(10)
        ]
        if all(run is not None for run in runs):
            return pd.concat(runs, ignore_index=True), (alpha, g, beta, h)


def add_experiments(data, system, count):
    """Return `data` with `count` more experiments at the same times, from initial values uniform on 0.1 to 2."""
    starts = np.random.default_rng(0).uniform(0.1, 2, (count, len(system[0])))
    runs = [_simulate_experiment(system, start, f"more{k}", data["time"].unique()) for k, start in enumerate(starts)]
    return pd.concat([data, *runs], ignore_index=True)


def _simulate_experiment(system, start, label, times):
    alpha, g, beta, h = system
    with np.errstate(all="ignore"):
        run = solve_ivp(
            lambda _, z: alpha * np.exp(g @ z - z) - beta * np.exp(h @ z - z),
            (0, times[-1]), np.log(start), "LSODA", times, rtol=1e-10, atol=1e-10,
        )  # fmt: skip
    if not run.success or not np.abs(run.y).max() < 6:
        return None
    return pd.DataFrame({"experiment": label, "time": times} | {f"X{i + 1}": np.exp(z) for i, z in enumerate(run.y)})


def add_noise(data, level, seed):
    """Return `data` with every sample multiplied by 1 + `level` x a standard normal."""
    noisy, columns = data.copy(), data.columns[2:]
    noisy[columns] *= 1 + level * np.random.default_rng(seed).standard_normal((len(data), len(columns)))
    return noisy


def count_errors(g, h, truth):
    """Return the counts of false and of missed orders. One in the wrong term counts as both."""
    is_identified, true = np.array([g, h]) != 0, np.array([truth[1], truth[3]]) != 0
    return int((is_identified & ~true).sum()), int((true & ~is_identified).sum())

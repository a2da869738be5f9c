"""Edge precision and recall on the measured sos and irma data, beside chance and PySINDy.

    pip install --target /tmp/sindy pysindy
    PYTHONPATH=/tmp/sindy python benchmarks/ssystem_measured.py

Edges are directed and unsigned, without self-edges: the 7 of sos and the 6 of irma that Nair et al. (2015) score.
"top k" takes as many of a method's strongest edges as there are true ones. PySINDy fits a linear library to
variables scaled by their SD, over time scaled by the experiment's length, with smoothed finite differences.
"""

import numpy as np
import pandas as pd
from corpus import CORPUS

import sbml_estimate as se

try:
    import pysindy
except ImportError:
    pysindy = None


def load_true_edges(name, genes):
    edges = pd.read_csv(CORPUS / "papers" / name / "edges.tsv", sep="\t")
    edges = edges[edges.iloc[:, 3].isin(["yes", "transcription"])]
    truth = np.zeros((len(genes), len(genes)), bool)
    truth[[*map(genes.index, edges["target"])], [*map(genes.index, edges["regulator"])]] = True
    return truth


def fit_sindy(path, genes, threshold):
    table = pd.read_csv(path, sep="\t").pivot_table("value", ["experiment", "time"], "gene")[genes]
    runs = [run.droplevel(0) for _, run in (table / table.std()).groupby("experiment")]
    model = pysindy.SINDy(
        optimizer=pysindy.STLSQ(threshold=threshold),
        feature_library=pysindy.PolynomialLibrary(degree=1),
        differentiation_method=pysindy.SmoothedFiniteDifference(),
    )
    model.fit([run.to_numpy() for run in runs], t=[run.index.to_numpy() / run.index.max() for run in runs])
    return np.abs(model.coefficients()[:, 1:])


def print_scores(label, selected, strengths, truth):
    off_diagonal = ~np.eye(len(truth), dtype=bool)
    selected, strengths, truth = selected[off_diagonal], strengths[off_diagonal], truth[off_diagonal]
    true_positives, top = (selected & truth).sum(), truth[np.argsort(-strengths, kind="stable")[: truth.sum()]]
    precision = f"{true_positives / selected.sum():.2f}" if selected.any() else "none"
    print(
        f"  {label}: {selected.sum()} edges, precision {precision}, recall {true_positives / truth.sum():.2f}; "
        f"top k {top.mean():.2f}"
    )


def main():
    for name in ("sos", "irma"):
        path = CORPUS / "papers" / name / "data.tsv"
        identified = se.identify(path)
        genes = identified.variables
        truth = load_true_edges(name, genes)
        print(f"{name}: precision by chance {truth.sum() / (truth.size - len(truth)):.3f}")
        print_scores("identify", (identified.g != 0) | (identified.h != 0), identified.support.to_numpy(), truth)
        for threshold in (0.1, 1.0, 3.0) if pysindy else ():
            sizes = fit_sindy(path, genes, threshold)
            print_scores(f"PySINDy {pysindy.__version__}, threshold {threshold}", sizes > 0, sizes, truth)


if __name__ == "__main__":
    main()

"""Which experiment each row of a table belongs to, and what each experiment sets."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter

import numpy as np

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.file import Table
from sbml_estimate.formats.tables.numbers import format_cell

_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


def read_experiment_labels(table: Table, column: int, time: np.ndarray) -> list[str]:
    """Return each row's label. A label that is written once, or in a merged cell, holds for the rows below it."""
    labels = table.get_labels(column)
    labelled_rows = [row for row, label in enumerate(labels) if label]
    is_unique = len({labels[row] for row in labelled_rows}) == len(labelled_rows)
    for row, next_row in zip([-1, *labelled_rows], [*labelled_rows, len(labels)], strict=True):
        if next_row == row + 1:
            continue
        enclosed = next_row < len(labels) and labels[next_row] == labels[row]
        if row < 0 or not (is_unique or enclosed or (next_row == len(labels) and time[row] <= time[row + 1])):
            raise InputError(f"{table.locate(row + 1, column)}: the cell is empty. Enter the row's experiment.")
        labels[row + 1 : next_row] = [labels[row]] * (next_row - row - 1)
    _check_label_typos(table, column, labels)
    return labels


def check_no_summary_row(table: Table, column: int) -> None:
    """Refuse a last row of sums or means, which only its label in a text column tells from data."""
    labels = table.get_labels(column)
    if labels[-1].casefold().rstrip(":") in _SUMMARIES and labels.count(labels[-1]) == 1 < len(labels):
        raise InputError(
            f"{table.locate(len(labels) - 1, column)}: {format_cell(labels[-1])} looks like a summary of the rows "
            "above. Remove the row, or change its label if it holds data."
        )


def _check_label_typos(table: Table, column: int, labels: list[str]) -> None:
    """Raise `InputError` for a label that is commented out, or is a rare variant of another label."""
    counts = Counter(labels)
    canonical = {_normalize_label(label): label for label, _ in reversed(counts.most_common())}
    for label, count in counts.items():
        if label.startswith("#") and label[1:].strip() in counts:
            reason = "looks like a row that was commented out. Remove the row, or the '#'."
        elif 2 * count <= counts[other := canonical[_normalize_label(label)]]:
            reason = (
                f"differs from {format_cell(other)} in case or punctuation alone. Spell them alike, or clearly apart."
            )
        else:
            continue
        raise InputError(f"{table.locate(labels.index(label), column)}: {format_cell(label)} {reason}")


def _normalize_label(label: str) -> str:
    """Return `label` without case, spaces and trailing punctuation. Signs and decimal points remain."""
    return re.sub(r"[ _]|[.,;:]+$", "", unicodedata.normalize("NFKC", label).casefold())


def infer_experiments(
    table: Table, time: np.ndarray, settings: dict[int, np.ndarray], initial: bool, restarts: np.ndarray
) -> np.ndarray:
    """Return each row's experiment, numbered from 0 in order of appearance, in a table with no experiment column.

    Rows that set the same values are one experiment, unless one of `restarts` lies between them. `initial` tells
    whether the initial values differ between rows, which proves that there are several experiments.
    """
    filled = [_forward_fill(table, column, values, time) for column, values in settings.items()]
    blocks = np.cumsum(restarts)
    _, first, groups = np.unique(np.column_stack([blocks, *filled]), axis=0, return_index=True, return_inverse=True)
    groups = np.argsort(np.argsort(first))[groups.ravel()]
    if groups.max() > blocks[-1] and not initial and _are_sequential(groups, time):
        row = int(np.flatnonzero(groups != groups[0])[0])
        column = next(c for c, values in zip(settings, filled, strict=True) if len(np.unique(values)) > 1)
        raise _build_time_varying_error(table, row, column)
    return groups


def split_experiments(labels: list[str], groups: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the names of the experiments that `labels` and `groups` define together, and each row's index into them.

    A label with one group is the name. Otherwise its groups are numbered: `treated_1`, `treated_2`.
    """
    keys = list(zip(labels, groups.tolist(), strict=True))
    indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    counts, numbers, names = Counter(label for label, _ in indices), Counter[str](), []
    for label, _ in indices:
        numbers[label] += 1
        name = label if counts[label] == 1 else f"{label}_{numbers[label]}"
        while name != label and name in counts:
            name += "_"
        names.append(name)
    return names, np.array([indices[key] for key in keys])


def check_constant_setting(table: Table, column: int, values: np.ndarray, time: np.ndarray) -> None:
    """Refuse a constant that changes as time increases, in a table of time courses with no experiment column.

    Rows that are shuffled, or sorted by time across experiments, do not form time courses of three or more times.
    """
    increases, decreases = time[1:] > time[:-1], time[1:] < time[:-1]
    time_course = np.concatenate([[0], np.cumsum(decreases)])
    if np.bincount(time_course[1:][increases], minlength=time_course[-1] + 1).min() < 2:
        return
    rows = np.flatnonzero(~np.isnan(values))
    changes = (np.diff(values[rows]) != 0) & (np.diff(time_course[rows]) == 0)
    if changes.any() and (time[rows[1:]] > time[rows[:-1]])[changes].all():
        raise _build_time_varying_error(table, int(rows[1:][changes][0]), column)


def _build_time_varying_error(table: Table, row: int, column: int) -> InputError:
    return InputError(
        f"{table.locate(row, column)}: the value changes to {format_cell(table.columns[column][row])} as time goes on, "
        "but a constant has one value in an experiment. If the rows are separate experiments, add an 'experiment' "
        "column. If it is a time-varying input, name it in `inputs=` (--input NAME=step or NAME=linear)."
    )


def find_time_restarts(table: Table, time: np.ndarray, without_gaps: bool) -> np.ndarray:
    """Return a mask of the rows at which a new time course starts, in a table of ascending time courses.

    As in COPASI's files, an empty row parts two of them only where time starts again; elsewhere it means nothing.
    With `without_gaps`, a return to the first time is enough.
    """
    time_decreases = np.concatenate([[False], time[1:] < time[:-1]])
    marked = table.after_gap | (without_gaps & (time == time[0]))
    return time_decreases if marked[time_decreases].all() else np.zeros_like(time_decreases)


def get_experiment_values(table: Table, column: int, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the one value that each experiment has in a column, or NaN where it has none."""
    rows = np.flatnonzero(~np.isnan(values))
    present, first = np.unique(groups[rows], return_index=True)
    by_group = np.full(groups.max() + 1, np.nan)
    by_group[present] = values[rows[first]]
    if len(differing := rows[values[rows] != by_group[groups[rows]]]):
        row = int(differing[0])
        raise InputError(
            f"{table.locate(row, column)}: {values[row]:g} differs from the {by_group[groups[row]]:g} higher up in "
            "the same experiment. This column sets one value for each experiment; give the rows an experiment of their "
            "own. If it is a time-varying input, name it in `inputs=` (--input NAME=step or NAME=linear)."
        )
    return by_group


def _forward_fill(table: Table, column: int, values: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return `values` forward-filled in each time course. COPASI's files have a value in the first row only."""
    is_present = ~np.isnan(values)
    if is_present.sum() == 1 and (is_present[0] or len(np.unique(time)) == len(time)):
        return np.full_like(values, values[is_present][0])
    starts = np.concatenate([[True], time[1:] < time[:-1]])
    if len(ambiguous := np.flatnonzero(starts & ~is_present)):
        raise InputError(
            f"{table.locate(int(ambiguous[0]), column)}: the cell is empty where a time course starts. "
            "Fill it in, or add an 'experiment' column; an experiment with no value then keeps the model's."
        )
    return values[np.maximum.accumulate(np.where(is_present, np.arange(len(values)), 0))]


def _are_sequential(groups: np.ndarray, time: np.ndarray) -> bool:
    """Return whether no two `groups` overlap in `time`, so that they could be intervals of one time course."""
    order = np.lexsort((groups, time))
    changes = np.flatnonzero(np.diff(groups[order]))
    return bool((time[order][changes] < time[order][changes + 1]).all()) and len(changes) <= groups.max() + 1

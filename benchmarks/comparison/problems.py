"""Which published problems each part of the comparison uses. They go by their first authors' names."""

from peers.environment import find_problem_file, read_reference_values

TUNING = (
    "Bachmann", "Blasi", "Boehm", "Borghans", "Brannmark", "Chen", "Crauste", "Fiedler", "Giordano", "Perelson",
    "SalazarCavazos", "Sneyd",
)  # fmt: skip
"""The search was tuned on these. The others are held out, and reported apart."""

RACED = ("Elowitz", "Fiedler", "Brannmark", "Crauste", "Raia", "Sneyd", "Boehm", "Blasi", "Bruno")
"""The hardest come first, so that the cores finish together."""

WITH_ADJOINT = ("Chen", "Lang")
FROM_NEW_FILES = ("Boehm", "Elowitz", "Raia")
ON_TWO_CORES = ("Bachmann", "Brannmark", "Sneyd")


def list_problems() -> list[str]:
    return list(read_reference_values())


def list_by_descending_cost() -> list[str]:
    """Long jobs start first, so that the cores finish together. The size of a problem's files estimates its cost."""
    return sorted(
        read_reference_values(),
        key=lambda name: -sum(path.stat().st_size for path in find_problem_file(name).parent.iterdir()),
    )


def resolve_name(start: str) -> str:
    """Return the problem whose name starts with `start`."""
    matches = [name for name in read_reference_values() if name.lower().startswith(start.lower())]
    if len(matches) != 1:
        raise ValueError(start)
    return matches[0]


def is_from_grein(problem: str) -> bool:
    return read_reference_values()[problem]["best_known_source"].startswith("Grein")


def get_best_known(problem: str) -> float | None:
    value = read_reference_values()[problem]["best_known"]
    return float(value) if value else None

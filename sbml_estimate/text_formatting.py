"""Text formatting for messages and notes."""

from collections.abc import Iterable


def format_list(names: Iterable[str], max_count: int = 12, separator: str = ", ") -> str:
    """Return the first `max_count` of `names`, joined by `separator`, and the count of the remainder."""
    names = list(names)
    return separator.join(names[:max_count]) + (
        f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    )


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the matching number: `1 value`, `1,200 values`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""Keywords, suffixes and units in table headers, which are independent of the model."""

from __future__ import annotations

import re
import unicodedata

_KEYWORDS = {
    "time": ("time", "times", "timepoint", "t"),
    "date": ("date", "dates", "datetime", "timestamp"),
    "experiment": ("experiment", "experimentid", "exp", "condition", "conditionid"),
    "observable": ("observable", "observableid", "variable", "species", "quantity", "gene"),
    "value": ("value", "measurement", "mean"),
    "sd": ("sd", "std", "stdev", "stddev", "sem", "var", "variance"),
    "bookkeeping": ("replicate", "rep", "well", "index", "note", "notes", "comment", "comments", "sample", "id"),
    "identifier": ("sample", "id"),
}
_SUFFIXES = {
    "sd": re.compile(rf"(.+?)(?:[_ .](?:{'|'.join(_KEYWORDS['sd'])})| ?\(sd\))", re.IGNORECASE),
    "initial": re.compile(r"(.+?)(?:[_ ]0|\.InitialValue|\.InitialVolume)", re.IGNORECASE),
    "before": re.compile(r"(.+?)[_ ]pre", re.IGNORECASE),
    "measured": re.compile(r"(.+?)[_ ](?:rep(?:licate)?[_ ]?\d+|mean)", re.IGNORECASE),
}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_BRACKETED = re.compile(r"(.+?) ?(?:\(([^()]+)\)|\[([^\[\]]+)\])")


def normalize_text(text: str) -> str:
    """Return `text` in NFC form, without invisible characters, and with whitespace collapsed and stripped."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


def get_keyword_rank(header: str, keyword: str) -> int | None:
    """Return the index of `header` among the synonyms of `keyword`, ignoring case and unit, or None."""
    word = re.sub(r"[ _#]", "", split_unit(header)[0]).casefold()
    return _KEYWORDS[keyword].index(word) if word in _KEYWORDS[keyword] else None


def split_unit(header: str) -> tuple[str, str | None]:
    """Return (`A`, `nM`) for `A (nM)`. Time may also be written `time_min`, `time/min` or `time in min`."""
    if match := _BRACKETED.fullmatch(header):
        unit = (match[2] or match[3]).strip()
        # The unit of a variance is returned as that of its square root.
        is_variance = re.search(r"(?:^|[_ .])var(?:iance)?$", match[1], re.IGNORECASE)
        return match[1], re.sub(r"(?:\^2|\N{SUPERSCRIPT TWO})$", "", unit) if is_variance else unit
    if match := re.fullmatch(
        r"(time)(?: in |_| ?/ ?| )(s|secs?|seconds|mins?|minutes|h|hrs?|hours|days?)", header, re.I
    ):
        return match[1], match[2]
    return header, None


def is_sem_header(header: str) -> bool:
    """Return whether the header of a column of errors says that they are standard errors of the mean."""
    return split_unit(header)[0].casefold().endswith("sem")


def is_variance_header(header: str) -> bool:
    """Return whether the header of a column of errors says that they are variances."""
    return split_unit(header)[0].casefold().endswith(("var", "variance"))


def get_unit_subject(header: str) -> str | None:
    """Return `time` for `time_unit`, the empty text for `unit`, and None for a header that names no unit column."""
    match = re.fullmatch(r"(.*?)[_ .]?units?", header, re.IGNORECASE)
    return match[1] if match else None


def split_suffix(header: str) -> tuple[str, str] | None:
    """Return the stem and the role of the suffix, such as (`A`, `sd`) for `A_sd`, or None without a suffix."""
    for role, pattern in _SUFFIXES.items():
        if match := pattern.fullmatch(header):
            return match[1], role
    return None

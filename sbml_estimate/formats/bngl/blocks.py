"""The lines and blocks of BNGL and `.net` files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sbml_estimate.errors import InputError
from sbml_estimate.model.sbml.xml import read_model_file

ACTION_BLOCKS = ("", "actions", "protocol")

_DELIMITER = re.compile(r"(begin|end)\s+(.*)")
_INVALID_CHARACTER = re.compile(r"[^\t -\[\]-~]")


class Statement(NamedTuple):
    """A logical line, with its continuations joined.

    Attributes:
        block: The name of the enclosing block, or "" outside of blocks.
        first_line: The 1-based number of its first physical line.
        text: The code. Outside of `ACTION_BLOCKS` it is printable ASCII without a backslash.
    """

    block: str
    first_line: int
    last_line: int
    text: str
    comment: str


def read_source(path: Path) -> str:
    """Return the text at `path`. Bytes that are not UTF-8, which comments may hold, become surrogates."""
    content = read_model_file(path)
    if b"\0" in content:
        raise InputError(f"{path} is not UTF-8 text. Save it with that encoding.")
    return content.decode("utf-8-sig", errors="surrogateescape")


def split_lines(text: str) -> list[str]:
    """Return the physical lines of `text` with their terminators. Unlike in `str.splitlines`, only CR and LF count."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def parse_statements(text: str, location: str) -> list[Statement]:
    """Return the statements of `text`, without the `begin` and `end` lines."""
    statements = []
    block = ""
    for statement in _join_lines(text):
        context = f"{location}, line {statement.first_line}"
        if block not in ACTION_BLOCKS and (invalid := _INVALID_CHARACTER.search(statement.text)):
            raise InputError(f"{context}: the character {invalid[0]!a} is invalid outside of a comment. Remove it.")
        if not (delimiter := _DELIMITER.fullmatch(statement.text)):
            statements.append(statement._replace(block=block))
            continue
        keyword, name = delimiter[1], " ".join(delimiter[2].split())
        if block and (keyword, name) != ("end", block):
            raise InputError(f"{context}: expected 'end {block}', got '{statement.text:.80}'. Close the block.")
        if not block and keyword == "end" and name != "model":
            raise InputError(f"{context}: 'end {name:.80}' has no 'begin'. Remove it, or open the block.")
        block = name if keyword == "begin" and name != "model" else ""
    if block:
        raise InputError(f"{location}: 'begin {block:.80}' has no 'end {block:.80}'. Is the file complete?")
    return statements


def _join_lines(text: str) -> Iterator[Statement]:
    parts: list[str] = []
    for line_number, line in enumerate([*split_lines(text), ""], 1):
        code, _, comment = line.partition("#")
        code = code.rstrip()
        parts.append(code.removesuffix("\\"))
        if not code.endswith("\\"):
            if joined := "".join(parts).strip():
                yield Statement("", line_number - len(parts) + 1, line_number, joined, comment.strip())
            parts = []

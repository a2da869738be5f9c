"""Species written as patterns: `A(b=1, s='u') ** cell % B(a=1) ** cell` in PySB, `@cell:A(b!1,s~u).B(a!1)` in BNGL."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

_MAX_PATTERN_LENGTH = 5_000
_BNGL_COMPLEX = re.compile(r"(?:@(\w+)::?)?\$?(.+)")
_BNGL_MOLECULE = re.compile(r"(\w+)(?:\(([^()]*)\))?(?:@(\w+))?")
_BNGL_SITE = re.compile(r"(\w+)((?:~\w+|!\d+)*)")


class _Monomer(NamedTuple):
    """A monomer pattern. Each site is (name, state, bond numbers)."""

    name: str
    compartment: str
    sites: list[tuple[str, str, list[int]]]


def find_species_by_pattern(species: Iterable[str], text: str) -> list[str]:
    """Return the ids in `species` that are the complex `text`, up to order and bond numbers.

    If `text` names no compartment, it matches the complex in every compartment.
    """
    has_compartments = "@" in text or "**" in text
    if (key := _compute_pattern_key(text, has_compartments)) is None:
        return []
    separator_count = _count_separators(text)
    candidates = (id_ for id_ in species if _count_separators(id_) == separator_count)
    return [id_ for id_ in candidates if _compute_pattern_key(id_, has_compartments) == key]


def _count_separators(text: str) -> int:
    return text.count("%") + text.count(".")


@lru_cache(maxsize=4096)
def _compute_pattern_key(text: str, has_compartments: bool) -> int | None:
    """Return a hash of the complex `text` that ignores order and bond numbers, or None if it is not a pattern."""
    if len(text) > _MAX_PATTERN_LENGTH or ("(" not in text and "@" not in text):
        return None
    try:
        is_pysb = any(operator in text for operator in ("=", "%", "**"))
        monomers = _parse_monomers(ast.parse(text, mode="eval").body, "") if is_pysb else _parse_bngl_complex(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    # Weisfeiler-Leman color refinement: each monomer's color is hashed with those of its binding partners.
    colors = [hash((monomer.name, monomer.compartment if has_compartments else "")) for monomer in monomers]
    for _ in monomers:
        endpoints = defaultdict(list)
        for color, monomer in zip(colors, monomers, strict=True):
            for site, state, bonds in monomer.sites:
                for bond in bonds:
                    endpoints[bond].append((color, site, state))
        links = {bond: hash(tuple(sorted(pair))) for bond, pair in endpoints.items()}
        colors = [
            hash((color, *sorted((site, state, *sorted(links[b] for b in bonds)) for site, state, bonds in m.sites)))
            for color, m in zip(colors, monomers, strict=True)
        ]
    return hash(tuple(sorted(colors)))


def _match_bngl(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    if match := pattern.fullmatch(text.strip()):
        return match.groups("")
    raise ValueError("not a pattern")


def _parse_bngl_complex(text: str) -> list[_Monomer]:
    default_compartment, molecules = _match_bngl(_BNGL_COMPLEX, text)
    monomers = []
    for molecule in molecules.split("."):
        name, site_list, compartment = _match_bngl(_BNGL_MOLECULE, molecule)
        conditions = [_match_bngl(_BNGL_SITE, site) for site in site_list.split(",")] if site_list.strip() else []
        sites = [
            (site, "".join(re.findall(r"~(\w+)", suffix)), [int(bond) for bond in re.findall(r"!(\d+)", suffix)])
            for site, suffix in conditions
        ]
        monomers.append(_Monomer(name, compartment or default_compartment, sites))
    return monomers


def _parse_monomers(node: ast.expr, compartment: str) -> list[_Monomer]:
    match node:
        case ast.BinOp(op=ast.Mod()):
            return _parse_monomers(node.left, compartment) + _parse_monomers(node.right, compartment)
        case ast.BinOp(op=ast.Pow(), right=ast.Name(id=inner)):
            return _parse_monomers(node.left, inner)
        case ast.Call(func=ast.Name(id=name), args=[]):
            sites = [(str(site.arg), *condition) for site in node.keywords for condition in _parse_site(site.value)]
            return [_Monomer(name, compartment, sites)]
    raise ValueError("not a pattern")


def _parse_site(node: Any) -> list[tuple[str, list[int]]]:
    """Return the state and bonds of a site, or of each of several sites with one name."""
    match node:
        case ast.Call(func=ast.Name(id="MultiState")):
            return [condition for argument in node.args for condition in _parse_site(argument)]
        case ast.Tuple() | ast.List():
            parts = [condition for element in node.elts for condition in _parse_site(element)]
            return [("".join(state for state, _ in parts), [bond for _, bonds in parts for bond in bonds])]
        case ast.Constant(value=None | str() as state):
            return [(state or "", [])]
        case ast.Constant(value=int(bond)):
            return [("", [bond])]
    raise ValueError("not a site condition")

"""The Jinja environment of the report pages. A plugin's own page may extend `base.html` and import `parts.html`."""

from __future__ import annotations

import base64
import math
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbml_estimate.report.style import render_png

if TYPE_CHECKING:
    from jinja2 import Environment

    from sbml_estimate.report.sections import Section

__all__ = ["load_templates", "render_section"]


MAX_TABLE_ROWS = 2000


@cache
def load_templates() -> Environment:
    """Return the environment, which escapes every value."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(number=_format_number, base64=lambda data: base64.b64encode(data).decode())
    environment.tests.update(numeric=lambda cell: isinstance(cell, Real | tuple) and not isinstance(cell, bool))
    environment.globals.update(max_rows=MAX_TABLE_ROWS)
    return environment


def render_section(section: Section, max_rows: int = MAX_TABLE_ROWS) -> str:
    """Return the HTML of `section`, as markup that a template does not escape again."""
    from markupsafe import Markup

    figure, columns = section.figure, {} if section.table is None else dict(section.table.items())
    image = figure if figure is None or isinstance(figure, bytes) else render_png(figure)
    rows = list(zip(*columns.values(), strict=True))
    template = load_templates().get_template("section.html")
    return Markup(template.render(section=section, image=image, headers=list(columns), rows=rows, max_rows=max_rows))


def _format_number(value: Any, digits: int = 4) -> str:
    if isinstance(value, Integral):
        return f"{value:,}"
    rounded = float(f"{value:.{digits}g}")
    return "\N{EN DASH}" if math.isnan(value) else f"{rounded:.{max(digits, 6)}g}".replace("inf", "\N{INFINITY}")

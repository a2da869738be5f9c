"""The generated parts of the manual, as Markdown. A page includes one with `<!-- generated: NAME -->`."""

import argparse
import ast
import inspect
import itertools
import re

import sbml_estimate as se
from sbml_estimate import cli, limits
from sbml_estimate.cli.methods import format_option_value

# Each section of the API page with its first name. The names are in the order of the package's `_EXPORTS`.
API_SECTIONS = {
    "Model": "Models and problems",
    "identify": "S-systems",
    "fit": "Fitting",
    "profile": "Identifiability, uncertainty and experimental design",
    "write_report": "Reports and plots",
    "InputError": "Errors",
}
# The classes that public functions return, but that the package does not export.
RETURN_TYPES = {
    "check": "sbml_estimate.api.check.ProblemCheck",
    "graph": "sbml_estimate.api.subsystems.DependencyGraph",
    "profile": "sbml_estimate.api.profile.ProfileResult",
}
# The exported classes that users get from functions, and never construct.
RETURNED_CLASSES = ("Model", "Result", "SSystem")
WITHOUT_CONSTRUCTOR = "\n    options:\n      merge_init_into_class: false"


def generate_api() -> str:
    """Return a mkdocstrings directive for each public name."""
    blocks = []
    for name in dict.fromkeys([*se._EXPORTS, *se.__all__]):
        if name in API_SECTIONS:
            blocks.append(f"## {API_SECTIONS[name]}")
        module = se._EXPORTS.get(name, "errors")
        blocks.append(f"::: sbml_estimate.{module}.{name}{WITHOUT_CONSTRUCTOR * (name in RETURNED_CLASSES)}")
        if name in RETURN_TYPES:
            blocks.append(f"::: {RETURN_TYPES[name]}{WITHOUT_CONSTRUCTOR}")
    return "\n\n".join(blocks)


def generate_commands() -> str:
    """Return a section for each command with its own arguments, and one for each named group that commands share."""
    blocks, groups = [], {}
    for name, description in cli.list_commands().items():
        parser = argparse.ArgumentParser(add_help=False)
        cli.import_command(name).add_arguments(parser)
        positionals, options, *shared_groups = parser._action_groups
        blocks += [f"## `{name}`", _escape_cell(f"{description} {parser.epilog or ''}")]
        blocks.append(_format_arguments([*positionals._group_actions, *options._group_actions]))
        if links := [f"[{group.title}](#options-for-{group.title.replace(' ', '-')})" for group in shared_groups]:
            blocks.append(f"It also takes the options for {', '.join(links)}.")
        groups = {group.title: group for group in shared_groups} | groups  # `fit` comes first, and has them in full.
    for title, group in groups.items():
        blocks += [f"## Options for {title}", _escape_cell(group.description or "")]
        blocks.append(_format_arguments(group._group_actions))
    return "\n\n".join(blocks)


def generate_method_options() -> str:
    """Return a section for each bundled estimator, with a table of its options."""
    blocks = []
    for method in se.methods().values():
        if method.package.split()[0] == "sbml-estimate":
            rows = [
                (f"`{option.name}`", format_option_value(option.default), f"{option.doc} Takes {option.accepts}.")
                for option in method.options
            ]
            blocks += [f"## `{method.name}`", method.purpose, _format_table(("Option", "Default", "Meaning"), rows)]
    return "\n\n".join(blocks)


def generate_limits() -> str:
    """Return a table of the constants in limits.py, with the docstring that follows each."""
    rows = []
    for statement, following in itertools.pairwise(ast.parse(inspect.getsource(limits)).body):
        if isinstance(statement, ast.Assign):
            name = statement.targets[0].id
            rows.append((ast.literal_eval(following.value), f"{getattr(limits, name):,}", f"`{name}`"))
    return _format_table(("What is limited", "Limit", "Name"), rows)


GENERATORS = {
    "api": generate_api,
    "commands": generate_commands,
    "method options": generate_method_options,
    "limits": generate_limits,
}


def expand_generated_parts(markdown: str) -> str:
    """Return `markdown` with generated text in place of each marker and of the fallback line that follows it."""
    return re.sub(r"^<!-- generated: (.*) -->\n.*$", lambda match: GENERATORS[match[1]](), markdown, flags=re.M)


def _format_arguments(actions: list[argparse.Action]) -> str:
    rows = [(_format_invocation(action), (action.help or "") % vars(action)) for action in actions]
    return _format_table(("Argument", "Meaning"), rows) if rows else ""


def _format_invocation(action: argparse.Action) -> str:
    value = action.metavar or (f"{{{','.join(map(str, action.choices))}}}" if action.choices else action.dest.upper())
    value = " ".join(value) if isinstance(value, tuple) else value
    value = {0: "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}.get(action.nargs, value)
    return f"`{' '.join([*action.option_strings, value]).strip()}`"


def _escape_cell(text: str) -> str:
    """Return `text` on one line, with Markdown's special characters escaped outside code spans."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = (re.sub(r"[*_|\[\]]", r"\\\g<0>", part).replace("<", "&lt;") for part in parts[::2])
    return "`".join(parts)


def _format_table(headers: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = (headers, ["---"] * len(headers), *rows)
    return "\n".join(f"| {' | '.join(map(_escape_cell, line))} |" for line in lines)

"""The manual's snippets and notebooks run, its links lead somewhere, and its reference is complete.

A page's blocks run in order, in a temporary directory that holds a copy of examples/. `<!-- not run -->`
on the line before a block leaves it out.
"""

import dataclasses
import inspect
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import sbml_estimate as se
from reference import expand_generated_parts
from run_notebooks import NOTEBOOKS, execute_notebook
from sbml_estimate import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?P<skipped><!-- not run -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)


@dataclasses.dataclass
class Block:
    line: int
    code: str
    runs: bool


def find_blocks(page, *languages):
    text = page.read_text(encoding="utf-8")
    matches = (match for match in BLOCK.finditer(text) if match["language"] in languages)
    return [Block(text.count("\n", 0, match.start("code")), match["code"], not match["skipped"]) for match in matches]


def list_commands(page):
    """Return the arguments of each `sbml-estimate` line, and whether its block may be run."""
    return [
        (shlex.split(line, comments=True)[1:], block.runs)
        for block in find_blocks(page, "sh", "bash")
        for line in block.code.replace("\\\n", " ").splitlines()
        if line.startswith("sbml-estimate ")
    ]


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.stem)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    if pysb := sys.modules.get("pysb.core"):
        pysb.SelfExporter.cleanup()


@parametrize_pages(page for page in PAGES if find_blocks(page, "python"))
def test_the_python_runs(page, working_directory):
    # Each line keeps its number on the page, so that a traceback leads to it.
    script = ""
    for block in find_blocks(page, "python"):
        compile(block.code, page.name, "exec")
        if block.runs:
            script += "\n" * (block.line - script.count("\n")) + block.code
    (working_directory / "page.py").write_text(script, encoding="utf-8")
    runpy.run_path(str(working_directory / "page.py"), run_name="__main__")


@parametrize_pages(page for page in PAGES if list_commands(page))
def test_the_commands_run_or_at_least_parse(page, working_directory):
    for command_arguments, may_run in list_commands(page):
        if may_run and command_arguments[1:] and Path(command_arguments[1]).exists():
            assert cli.main(command_arguments) == 0, command_arguments
        elif "--help" not in command_arguments:
            cli.parse_arguments(command_arguments)


@parametrize_pages(PAGES)
def test_the_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], target


def read_reference(name):
    return expand_generated_parts((ROOT / "docs" / name).read_text(encoding="utf-8"))


def test_the_reference_names_every_public_name_and_command():
    reference = read_reference("api.md") + read_reference("commands.md")
    expected_names = [rf"^::: sbml_estimate\.[\w.]+\.{name}$" for name in se.__all__]
    expected_names += [rf"^## `{name}`$" for name in cli.list_commands()]
    assert [pattern for pattern in expected_names if not re.search(pattern, reference, re.M)] == []
    assert [name for name in se.__all__ if not inspect.getdoc(getattr(se, name))] == []


@pytest.mark.parametrize("public_class", [se.Model, se.Problem, se.Result, se.SSystem])
def test_the_reference_describes_every_public_member(public_class):
    """The site shows a member only if it has a docstring, or an entry under the class's `Attributes`."""
    members = {name: value for name, value in vars(public_class).items() if not name.startswith("_")}
    documented = set(re.findall(r"^ +(\w+):", public_class.__doc__, re.M))
    documented |= {name for name, value in members.items() if hasattr(value, "__get__") and value.__doc__}
    assert set(members) - documented == set()


def test_the_reference_lists_arguments_and_method_options():
    assert "| `--time-limit S` | " in read_reference("commands.md")
    assert r"Takes auto \| nuts \| surrogate \| smc." in read_reference("method-options.md")
    assert re.search(r"^\| `hops` \| true \| .*[Bb]asin hopping", read_reference("method-options.md"), re.M)


@parametrize_pages(NOTEBOOKS)
def test_the_notebook_runs_and_displays_its_results(page, tmp_path):
    if page.stem == "pysb" and shutil.which("perl") is None:
        pytest.skip("BioNetGen needs perl, which is not on the PATH")
    cells = execute_notebook(page, tmp_path).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    # IPython turns an exception in `_repr_html_` into an output, and continues.
    assert [output for output in outputs if output.output_type == "error"] == []
    assert any("profile-likelihood intervals" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert "image/png" in cells[-1].outputs[-1].data


@parametrize_pages(NOTEBOOKS)
def test_the_stored_notebook_is_executed_small_and_free_of_local_paths(page):
    text = page.read_text(encoding="utf-8")
    assert '"execution_count": null' not in text and len(text) < 400_000
    assert not re.search(r"""[\s"'>]/(home|root|tmp|Users|work)/|site-packages""", text)

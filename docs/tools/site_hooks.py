"""MkDocs hooks: the repository's top-level pages, the notebooks' stored outputs, and the generated reference."""

import html
import json
import os
import re
from pathlib import Path

from mkdocs.structure.files import File

from reference import expand_generated_parts

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
# The page of each source file that is not Markdown in docs/.
PAGE_PATHS = {
    ROOT / "README.md": DOCS / "index.md",
    ROOT / "CONTRIBUTING.md": DOCS / "contributing.md",
    ROOT / "CHANGELOG.md": DOCS / "changelog.md",
    **{path: path.with_suffix(".md") for path in DOCS.rglob("[!.]*/*.ipynb")},
}
LINK = re.compile(r"\[(?P<text>[^\[\]]*)\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>#[^)\s]*)?\)")


def on_files(files, config):
    for source, page_path in PAGE_PATHS.items():
        text = source.read_text(encoding="utf-8")
        text = convert_notebook(json.loads(text)) if source.suffix == ".ipynb" else text
        files.append(File.generated(config, page_path.relative_to(DOCS).as_posix(), content=text))
    return files


def on_page_markdown(markdown, page, **_):
    page_path = DOCS / page.file.src_uri
    source = next((source for source, path in PAGE_PATHS.items() if path == page_path), page_path)
    markdown = LINK.sub(lambda link: rewrite_link(link, source.parent, page_path.parent), markdown)
    if source.suffix == ".ipynb":
        markdown += f"\n\nTo run this [notebook]({source.name}), open it in a clone's `docs/tutorials/`.\n"
    return expand_generated_parts(markdown)


def rewrite_link(link: re.Match, source_directory: Path, page_directory: Path) -> str:
    """Return `link` relative to its page, or its text alone if it names a repository file that the site lacks."""
    target = (source_directory / link["path"]).resolve()
    if not target.exists():
        return link[0]  # MkDocs reports it.
    target = PAGE_PATHS.get(target, target)
    if not target.is_relative_to(DOCS):
        return link["text"]
    return f"[{link['text']}]({Path(os.path.relpath(target, page_directory)).as_posix()}{link['anchor'] or ''})"


def convert_notebook(notebook: dict) -> str:
    """Return the cells and their stored outputs as Markdown. Nothing is executed."""
    blocks = []
    for cell in notebook["cells"]:
        source = "".join(cell["source"])
        blocks.append(f"```python\n{source}\n```" if cell["cell_type"] == "code" else source)
        blocks += (f'<div class="notebook-output">{render_output(output)}</div>' for output in cell.get("outputs", ()))
    return "\n\n".join(blocks)


def render_output(output: dict) -> str:
    data = output.get("data") or {"text/plain": output["text"]}
    if "image/png" in data:
        return f'<img alt="The plot of the code above" src="data:image/png;base64,{"".join(data["image/png"])}">'
    if "text/html" in data:
        return "".join(data["text/html"])
    return f"<pre>{html.escape(''.join(data['text/plain']))}</pre>"

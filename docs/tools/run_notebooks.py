"""Execute the tutorials and store their outputs: `python docs/tools/run_notebooks.py [NOTEBOOK ...]`."""

import base64
import io
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

ROOT = Path(__file__).parents[2]
TUTORIALS = Path("docs", "tutorials")
NOTEBOOKS = sorted((ROOT / TUTORIALS).glob("*.ipynb"))


def execute_notebook(path: Path, temporary_directory: Path) -> nbformat.NotebookNode:
    """Return the notebook at `path` with new outputs. It runs beside a copy of examples/, and raises on any error."""
    shutil.copytree(ROOT / "examples", temporary_directory / "examples")
    (working_directory := temporary_directory / TUTORIALS).mkdir(parents=True)
    notebook = nbformat.read(path, as_version=4)
    return NotebookClient(notebook, timeout=600, record_timing=False).execute(cwd=str(working_directory))


def compress_image(encoded: str) -> str:
    """Return the base64 PNG `encoded` with a palette of 64 colours, which takes about a quarter of the bytes."""
    image, buffer = Image.open(io.BytesIO(base64.b64decode(encoded))), io.BytesIO()
    image.convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def minimize_outputs(notebook: nbformat.NotebookNode) -> None:
    """Drop stderr, which holds the progress bars, and compress the images."""
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for data in (output.data for output in cell.outputs if "data" in output):
            if "image/png" in data:
                data["image/png"] = compress_image(data["image/png"])
            if "text/html" in data:
                data["text/html"] = re.sub(r'(?<=;base64,)[^"]+', lambda m: compress_image(m[0]), data["text/html"])
                data["text/plain"] = data["text/plain"].partition("\n")[0]


def main() -> None:
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        with tempfile.TemporaryDirectory() as directory:
            notebook = execute_notebook(path, Path(directory))
        minimize_outputs(notebook)
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main()

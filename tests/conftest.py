import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def corpus():
    """Return the directory of published models and data, which is not part of the project."""
    directory = Path(os.environ.get("SBML_ESTIMATE_CORPUS", ROOT.parent / "shared"))
    if not (directory / "petab-benchmarks").is_dir():
        pytest.skip(f"no corpus at {directory}; set SBML_ESTIMATE_CORPUS")
    return directory


@pytest.fixture(scope="session", autouse=shutil.which("perl") is None)
def skip_network_generation():
    """Without perl, skip each test when it would run BioNetGen."""
    with pytest.MonkeyPatch.context() as patch:
        for target in ("sbml_estimate.formats.bngl.generation._run_bionetgen", "pysb.bng.BngFileInterface.execute"):
            patch.setattr(target, lambda *_, **__: pytest.skip("BioNetGen needs perl, which is not on the PATH"))
        yield

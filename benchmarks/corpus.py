"""Where the published models and data are."""

import os
from pathlib import Path

CORPUS = Path(os.environ.get("SBML_ESTIMATE_CORPUS", Path(__file__).resolve().parents[2] / "shared"))

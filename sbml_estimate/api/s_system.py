"""The public `SSystem`, which `identify` and `approximate` return, and its files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sbml_estimate.api.model import Model
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.codec import DECODE_ERRORS, from_json_data
from sbml_estimate.formats.atomic import as_path, write_atomically
from sbml_estimate.formats.csv_text import format_csv
from sbml_estimate.formats.json_file import build_corruption_error, format_json, read_json
from sbml_estimate.formats.output_files import Inputs, check_directory, check_file, write_directory, write_file
from sbml_estimate.formats.pysb.script import run_script
from sbml_estimate.formats.results.checkpoint_store import list_unfinished_jobs
from sbml_estimate.formats.results.input_paths import locate_inputs
from sbml_estimate.model.sbml.writer import write_sbml
from sbml_estimate.report.notebook import render_display
from sbml_estimate.report.sections import Section
from sbml_estimate.report.style import render_png
from sbml_estimate_alternating_regression.plots import NETWORK_CAPTION
from sbml_estimate_alternating_regression.pysb_export import format_pysb_script
from sbml_estimate_alternating_regression.record import SSystemRecord
from sbml_estimate_alternating_regression.system import PowerLawSystem

RECORD = "s_system.json"
_FORMAT_VERSION = 1
_TABLE_FILES = ("equations.csv", "edges.csv", "alternatives.csv")
_FILES = (RECORD, "model.xml", "model.py", "network.png", "report.html", *_TABLE_FILES)


class SSystem(PowerLawSystem):
    """An S-system or a generalised mass action system, with the attributes of `PowerLawSystem`.

    Attributes:
        provenance: The input files' hashes, the settings and the library versions, as in a fit's result.
        ending: "finished", "time limit" or "interrupted".
        folder: The directory that the system was last saved in or loaded from, or None.
    """

    def __init__(self, record: SSystemRecord, provenance: Mapping[str, Any], ending: str = "finished") -> None:
        super().__init__(record)
        self.provenance, self.ending = dict(provenance), ending
        self.folder: Path | None = None
        self._inputs = locate_inputs(provenance["inputs"])

    def _repr_html_(self) -> str:
        tables = (Section(name.capitalize(), table=table) for name, table in self._get_tables().items() if len(table))
        sections = [Section("", NETWORK_CAPTION, self.plot_network()), *tables]
        return render_display(self._record.headline, self.notes, sections)

    @property
    def model(self) -> Model:
        """The system as a model, to simulate or to fit."""
        return Model(self._laws.to_model(self._record.id), inputs=self._inputs)

    def to_sbml(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the system as SBML, with the parameters `alpha1`, `g1_3` and so on."""
        self.model.to_sbml(path, overwrite=overwrite)

    def to_pysb(self, path: str | os.PathLike[str] | None = None, overwrite: bool = False) -> Any:
        """Return the system as a `pysb.Model`, with an observable per variable. `path` receives its script."""
        script = format_pysb_script(self.model.core)
        if path is not None:
            write_file(path, script, overwrite, self._inputs)
        with tempfile.TemporaryDirectory() as directory:
            write_atomically(Path(directory, "s_system.py"), script)
            return run_script(Path(directory, "s_system.py"))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the report, the tables and both models into the directory `path`, or one `.xml` or `.py` model."""
        path, core = as_path(path), self.model.core
        if is_model_file(path):
            text = format_pysb_script(core) if path.suffix.lower() == ".py" else write_sbml(core)
            write_file(path, text, overwrite, self._inputs)
            return
        image = render_png(self.plot_network())
        contents: list[str | bytes] = [self._format_json(), write_sbml(core), format_pysb_script(core), image]
        contents.append(self._render_page(image))
        contents += [format_csv(list(table), table.to_numpy().tolist()) for table in self._get_tables().values()]
        write_directory(path, dict(zip(_FILES, contents, strict=True)), overwrite, self._inputs, obsolete=[RECORD])
        self.folder = path

    def _format_json(self) -> str:
        keys = ["variables", "independent", "fluxes", "operating_point", "notes", "ending", "provenance"]
        keys += ["alpha", "g", "beta", "h"] if self._record.is_s_system else ["stoichiometry", "gamma", "f"]
        data = {key: getattr(self, key) for key in keys}
        return format_json({"format_version": _FORMAT_VERSION, **data, "record": self._record})


def load_s_system(path: str | os.PathLike[str]) -> SSystem:
    """Return the system that `identify` or `approximate` saved in the directory `path`, or in its `s_system.json`."""
    path = as_path(path)
    path = path if path.name == RECORD else path / RECORD
    if not path.is_file():
        is_unfinished = "identify" in list_unfinished_jobs(path.parent)
        hint = f"Run `sbml-estimate resume {path.parent}`" if is_unfinished else "Give the `--out` directory of one"
        raise InputError(f"There is no saved S-system in {path.parent}. {hint}.")
    data = read_json(path)
    try:
        if data["format_version"] > _FORMAT_VERSION:
            raise InputError(f"{path} is in format {data['format_version']}. Upgrade sbml-estimate to read it.")
        if "record" not in data:
            raise InputError(f"{path} holds only coefficients, as 0.1.0 wrote them. Open model.xml with `load_model`.")
        system = SSystem(from_json_data(data["record"], SSystemRecord), data["provenance"], data["ending"])
    except InputError:
        raise
    except DECODE_ERRORS as error:
        raise build_corruption_error(path, error) from error
    system.folder = path.parent
    return system


def write_saved_report(directory: Path, path: str | None, overwrite: bool) -> Path:
    """Write the page of the system in `directory` to `path`, or else to its `report.html`, and return that path."""
    system = load_s_system(directory)
    page = system._render_page(render_png(system.plot_network()))
    if path is None:
        write_directory(directory, {"report.html": page}, overwrite, system._inputs, is_update=True)
        return directory / "report.html"
    write_file(path, page, overwrite, system._inputs)
    return as_path(path)


def check_output(path: Path, overwrite: bool, inputs: Inputs = ()) -> None:
    """Raise InputError if `SSystem.save(path, overwrite)` would refuse, for a system computed from `inputs`."""
    if is_model_file(path):
        check_file(path, overwrite, inputs)
    else:
        check_directory(path, dict.fromkeys(_FILES), overwrite, inputs)


def is_model_file(path: Path) -> bool:
    """Return whether `path` names an SBML or PySB file, and not a directory."""
    return path.suffix.lower() in (".xml", ".sbml", ".py")

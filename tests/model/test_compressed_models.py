"""Model files that are compressed with gzip."""

import gzip

import libsbml
import pytest

import sbml_estimate as se
from sbml_estimate import limits
from table_models import build_chain_document

CONTENT = libsbml.writeSBMLToString(build_chain_document()).encode()


def test_compressed_model_is_read_within_the_size_limit(tmp_path, monkeypatch):
    path = tmp_path / "model.sbml.GZ"
    path.write_bytes(gzip.compress(CONTENT))
    assert se.load_model(path).parameters["k1"] == 0.5
    monkeypatch.setattr(limits, "MAX_MODEL_BYTES", len(CONTENT) - 1)
    with pytest.raises(se.InputError, match="the limit for a model file"):
        se.load_model(path)


@pytest.mark.parametrize("content", [CONTENT, gzip.compress(CONTENT)[:-30]], ids=["uncompressed", "truncated"])
def test_invalid_gzip_file_is_refused(tmp_path, content):
    (tmp_path / "model.xml.gz").write_bytes(content)
    with pytest.raises(se.InputError, match="not a valid gzip file"):
        se.load_model(tmp_path / "model.xml.gz")

"""PySB scripts as files."""

POLYMER = """
Monomer("A", ["left", "right"]), Parameter("k", 1)
Initial(A(left=None, right=None), k)
Rule("grow", A(left=None, right=None) + A(left=None) >> A(left=None, right=1) % A(left=1), k)
"""


def write_script(directory, text, name="model.py"):
    (directory / name).write_text(f"from pysb import *\nModel()\n{text}")
    return directory / name

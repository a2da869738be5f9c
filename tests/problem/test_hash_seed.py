"""A problem does not depend on the hash seed of the process that builds it."""

import os
import subprocess
import sys

SCRIPT = """
import sbml_estimate as se
from table_models import build_table_model

laws = {f"{source} -> {target}": f"k{source} * {source}" for source, target in zip("ABCD", "BCDE")}
model = build_table_model(laws, dict.fromkeys("ABCDE", 1), {f"k{name}": 1 for name in "ABCD"})
data = {"time": list(range(12)), **{name: list(range(1, 13)) for name in "ABCDE"}}
print(*se.Problem(model, data, estimate=["kA", "kB"]).parameters)
"""


def test_noise_parameters_have_the_same_order_for_every_hash_seed():
    for hash_seed in ("1", "2"):
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": os.pathsep.join(sys.path)}
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
        assert output.split() == ["kA", "kB", "sd_A", "sd_B", "sd_C", "sd_D", "sd_E"]

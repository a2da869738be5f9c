"""The published suite, over every installed estimator."""

from sbml_estimate.estimation.runtime.registry import list_method_names
from sbml_estimate.testing import EstimatorSuite

SMALL_BUDGETS = {"multistart": {"starts": 6}, "mcmc": {"draws": 10, "tune": 10, "chains": 2, "sampler": "nuts"}}

for name in list_method_names():
    title = f"Test{name.title().replace('-', '')}"
    globals()[title] = type(title, (EstimatorSuite,), {"method": name, "options": SMALL_BUDGETS.get(name, {})})

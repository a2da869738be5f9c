"""The private PyMC names on which `analysis.sampling.pymc_internals` depends."""

import inspect

import numpy as np

from sbml_estimate.analysis.sampling.density import PosteriorDensity
from sbml_estimate.analysis.sampling.lazy_imports import import_quietly
from sbml_estimate.analysis.sampling.pymc_internals import build_sampler
from uncertain_cases import fit_line


def test_state_and_integrator_have_the_expected_signatures():
    import_quietly("pymc")
    from pymc.blocking import RaveledVars
    from pymc.step_methods.hmc.integration import CpuLeapfrogIntegrator, State

    assert State._fields == ("q", "p", "v", "q_grad", "energy", "model_logp", "index_in_trajectory")
    assert RaveledVars._fields == ("data", "point_map_info")
    assert list(inspect.signature(CpuLeapfrogIntegrator.compute_state).parameters) == ["self", "q", "p"]
    assert list(inspect.signature(CpuLeapfrogIntegrator.step).parameters) == ["self", "epsilon", "state"]


def test_nuts_steps_with_the_replaced_integrator():
    result, mean, covariance = fit_line()
    density = PosteriorDensity(result.problem.objective(result.engine))
    sampler = build_sampler(density, np.linalg.cholesky(covariance), 0.5, False, 0.8, np.random.default_rng(0))
    point, (statistics,) = sampler.step({"x": mean})
    # PyMC's own integrator would report the flat model's log density, which is 0.
    np.testing.assert_allclose(statistics["model_logp"], density.value(point["x"]), atol=1e-4)
    assert not np.array_equal(point["x"], mean)
    assert {"diverging", "step_size_bar"} <= statistics.keys()

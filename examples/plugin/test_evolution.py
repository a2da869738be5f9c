from sbml_estimate.testing import EstimatorSuite


class TestEvolution(EstimatorSuite):
    method = "evolution"

"""A ligand binds its receptor, and the complex is taken into the cell. Run this file to fit the three rates.

data.csv was simulated with k_on = 0.02, k_off = 0.1 and k_in = 0.05, at two doses, with a noise of 0.5.
"""

from pathlib import Path

from pysb import Initial, Model, Monomer, Observable, Parameter, Rule

import sbml_estimate as se

model = Model()

L = Monomer("L", ["r"])
R = Monomer("R", ["l", "place"], {"place": ["surface", "inside"]})
free, bound = R(l=None, place="surface"), L(r=1) % R(l=1, place="surface")

Initial(L(r=None), Parameter("ligand", 10))
Initial(free, Parameter("receptor", 30))

Rule("binding", L(r=None) + free | bound, Parameter("k_on", 1), Parameter("k_off", 1))
Rule("uptake", bound >> L(r=1) % R(l=1, place="inside"), Parameter("k_in", 1))

Observable("on_surface", bound)
Observable("taken_up", R(place="inside"))

if __name__ == "__main__":
    result = se.fit(se.Problem(model, Path(__file__).with_name("data.csv")))
    result.apply(model)
    print(result)

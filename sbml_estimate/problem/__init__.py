"""Parameters, observables, measurements and noise, and the objective over them."""

"""The compiled engine: generated kernels, a BDF integrator and a tape for derivatives."""

"""Distance of a trace from the posterior: empirical curves, bounds from lagged couplings, and the report."""

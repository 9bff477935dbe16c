"""Arrays in, numbers out: how far draws can be trusted. Users import what they need from `mcmc`."""

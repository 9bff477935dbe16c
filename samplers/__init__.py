"""Targets, proposals, the accept/reject loop and warm-up. Users import what they need from `mcmc`."""

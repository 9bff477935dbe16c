"""Estimates of the posterior's shape from a window of warm-up draws."""

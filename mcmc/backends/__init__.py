"""Backends turn a model into a target: traced, compiled by Numba, or called as Python."""

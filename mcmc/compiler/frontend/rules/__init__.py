"""Tracing rules for the functions of NumPy, SciPy and Python."""

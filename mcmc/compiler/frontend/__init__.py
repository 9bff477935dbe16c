"""Tracing a Python function into a graph."""

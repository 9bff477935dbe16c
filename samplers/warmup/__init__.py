"""Adapting a kernel to its target, and freezing it."""

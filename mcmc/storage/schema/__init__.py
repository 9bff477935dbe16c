"""The stored format of a run: the mapping between the literal keys in files and Python's classes and fields.

A stored key, the order of a stored list and the layout of a proposal's settings change only with `FORMAT_VERSION` and
an entry in `migrations.MIGRATIONS`. Optional keys may be added without either. Python names may change at any time.
"""

FORMAT_VERSION = 3
"""It covers the groups `sampler_state` and `run_state`, and checkpoints."""

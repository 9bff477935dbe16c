"""Taking a run from its start, or from a saved state, to its end."""

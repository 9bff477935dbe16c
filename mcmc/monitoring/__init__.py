"""The checks on a run's draws, and the rule that stops it."""

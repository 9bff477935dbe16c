"""The state and draws of a run: in memory, as a DataTree, and in a checkpoint."""

"""Accuracy and speed benchmarks on real posteriors. Run them from the repository's root."""

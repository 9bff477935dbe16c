"""Exact theory for Markov chains on finitely many states, exposed by `chain.FiniteChain`."""

"""Theorems that bound a Markov chain's distance from its stationary distribution, and their constants."""

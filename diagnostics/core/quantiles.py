"""Empirical quantiles and equal-mass bins."""

import numpy as np


def subsample_sorted(values: np.ndarray, max_count: int) -> np.ndarray:
    """Take up to `max_count` evenly spaced draws of (chain, draw, column) values, as sorted (column, draw) rows."""
    chain_count, draw_count, _ = values.shape
    total = chain_count * draw_count
    indices = np.linspace(0, total - 1, min(max_count, total)).astype(int)
    return np.sort(np.ascontiguousarray(values[indices // draw_count, indices % draw_count].T))


def compute_bin_edges(sorted_values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the interior edges of equal-mass bins along the last axis. A heavy atom gets its own bin."""
    edges = np.ascontiguousarray(
        sorted_values[..., (np.arange(1, bin_count) * sorted_values.shape[-1] - 1) // bin_count]
    )
    repeated = edges[..., :-1] == edges[..., 1:]
    edges[..., :-1][repeated] = np.nextafter(edges[..., :-1][repeated], -np.inf)
    return edges

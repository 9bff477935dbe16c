"""Sanity checks that a trace must pass before its statistics are meaningful."""

import math
from typing import NamedTuple

import numpy as np

from diagnostics.core.draws import Draws
from diagnostics.core.stuck_chains import MIN_RELIABLE_DRAWS, find_stuck_columns, get_second_half

_MAX_LISTED_CHAINS = 8
_MIN_SWAPPED_CORRELATION = 0.1
_SWAPPED_STANDARD_ERRORS = 5
"""Correlation between adjacent chains must exceed both of these limits to indicate swapped axes."""
_SUSPICIOUS_CHAINS_PER_DRAW = 10
_CLEAR_AUTOCORRELATION = 0.2
"""A lag-one autocorrelation above this confirms the order of the axes."""
_NORMAL_ABSOLUTE_QUARTILE = 0.32
"""A quarter of normal draws lie within this many standard deviations of the mean."""
_LOW_LOGP_MARGIN = 10
_LOW_LOGP_DEVIATIONS = 4
"""A chain is an outlier if its log density is low by the margin plus this many standard deviations."""
_SUBSET_CHAINS = 2000
_SUBSET_DRAWS = 50
_SUBSET_COLUMNS = 4


class SanityCheckResult(NamedTuple):
    """Messages for the user. Chains are identified by their zero-based index."""

    problems: list[str]
    """Failures. A trace with any of these is never reported as converged."""
    notes: list[str]
    """Limits on what the trace can show."""


def run_sanity_checks(draws: Draws) -> SanityCheckResult:
    """Check for NaN, stuck chains, chains with low log density, swapped axes and too little data.

    The checks for stuck and low chains use the second half of the draws, so they ignore an initial transient.
    """
    chain_count, draw_count, _ = draws.values.shape
    with np.errstate(all="ignore"):
        problems = [*check_finite(draws), *_check_stuck_chains(draws), *_check_log_density(draws.logp)]
        chain_correlation, draw_correlation = _compute_adjacent_correlations(draws.values)
    notes = []
    swap_hint = (
        f"the axes may be swapped: they were read as {chain_count} chains of {draw_count} draws. For an array in "
        "emcee's order, pass axes=('draw', 'chain'); for one chain of vectors, axes=('draw',)."
    )
    noise_limit = _SWAPPED_STANDARD_ERRORS / np.sqrt(chain_count)
    if chain_correlation > max(2 * draw_correlation, _MIN_SWAPPED_CORRELATION, noise_limit):
        problems.insert(0, f"Adjacent chains are more correlated than successive draws, so {swap_hint}")
    elif chain_count >= _SUSPICIOUS_CHAINS_PER_DRAW * draw_count and not draw_correlation > _CLEAR_AUTOCORRELATION:
        notes.append(f"There are far more chains than draws, so {swap_hint}")
    if chain_count == 1:
        notes.append("There is only one chain, so dependence on the initial point cannot be detected.")
    if draw_count < MIN_RELIABLE_DRAWS:
        notes.append(f"There are very few draws ({draw_count} per chain), too few to assess convergence.")
    return SanityCheckResult(problems, notes)


def format_chains(mask: np.ndarray) -> str:
    """Format a boolean mask over chains as a phrase such as "Chains 2, 5"."""
    indices = np.flatnonzero(mask)
    noun = "Chains" if len(indices) > 1 else "Chain"
    suffix = f" and {len(indices) - _MAX_LISTED_CHAINS} more" if len(indices) > _MAX_LISTED_CHAINS else ""
    return f"{noun} {', '.join(map(str, indices[:_MAX_LISTED_CHAINS]))}{suffix}"


def format_columns(draws: Draws, mask: np.ndarray) -> str:
    """Format a boolean mask over columns as a phrase such as "z[3] and 2 more"."""
    other_count = int(mask.sum()) - 1
    return draws.get_label(int(mask.argmax())) + (f" and {other_count} more" if other_count else "")


def locate_non_finite(draws: Draws) -> tuple[str, str] | None:
    """Return phrases for the chains and the columns that contain NaN or infinity, or None if there are none."""
    finite = np.isfinite(draws.values)
    if finite.all():
        return None
    invalid = ~finite.all(axis=1)
    return format_chains(invalid.any(axis=1)), format_columns(draws, invalid.any(axis=0))


def check_finite(draws: Draws) -> list[str]:
    """Return a message if the trace contains NaN or infinity."""
    location = locate_non_finite(draws)
    if location is None:
        return []
    chains, columns = location
    return [f"{chains} had NaN or infinity in {columns}."]


def _check_stuck_chains(draws: Draws) -> list[str]:
    is_stuck = find_stuck_columns(draws.values)
    if not is_stuck.any():
        return []
    chains = format_chains(is_stuck.any(axis=1))
    columns = format_columns(draws, is_stuck.any(axis=0))
    return [f"{chains} got stuck: {columns} did not move in the last {get_second_half(draws.values).shape[1]} draws."]


def _check_log_density(logp: np.ndarray | None) -> list[str]:
    """Report chains whose log density is not finite or is far below that of the others."""
    if logp is None:
        return []
    if (invalid := ~np.isfinite(logp).all(axis=1)).any():
        return [f"{format_chains(invalid)} had a log density that is NaN or infinite."]
    second_half = get_second_half(logp)
    chain_medians = np.median(second_half, axis=1)
    typical_logp = np.sort(chain_medians)[len(chain_medians) // 2]
    # The lower quartile estimates the standard deviation even if half the chains are outliers.
    standard_deviation = np.quantile(np.abs(second_half - typical_logp), 0.25) / _NORMAL_ABSOLUTE_QUARTILE
    low = typical_logp - chain_medians > _LOW_LOGP_MARGIN + _LOW_LOGP_DEVIATIONS * standard_deviation
    if not low.any():
        return []
    return [
        f"{format_chains(low)} stayed far below the others in log density "
        f"(by {typical_logp - chain_medians.min():.3g}), in another mode or still in a transient."
    ]


def _compute_adjacent_correlations(values: np.ndarray) -> tuple[float, float]:
    """Correlate adjacent chains and successive draws in a subset of the trace, after removing each draw's mean."""
    subset = values[:_SUBSET_CHAINS, -_SUBSET_DRAWS:, :: math.ceil(values.shape[2] / _SUBSET_COLUMNS)]
    subset = subset - subset.mean(axis=0)
    subset = subset / np.abs(subset).max(axis=(0, 1))
    subset = subset[..., np.isfinite(subset).all(axis=(0, 1))]
    if not subset.size or subset.shape[1] < 2:
        return 0.0, 0.0
    subset = subset / subset.std(axis=(0, 1))
    return float(np.mean(subset[1:] * subset[:-1])), float(np.mean(subset[:, 1:] * subset[:, :-1]))

"""Upper limits on distances to the target, and unbiased estimates, from lagged couplings.

Chain X runs `lag` steps ahead of Y, and a pair's meeting time is the first u with X[lag + u] = Y[u]. By the
triangle inequality along times t, t + lag, t + 2 lag, ... (Biswas, Jacob and Vanetti 2019), with D[u] the distance
between X[lag + u] and Y[u]:

    TV(distribution of X[t], target) <= sum over j >= 0 of Pr(meeting > t + j lag)
    W1(distribution of X[t], target) <= sum over j >= 0 of E D[t + j lag]
"""

import math
from typing import Any, NamedTuple

import numpy as np

from diagnostics.core.draws import Draws

CONFIDENCE = 0.95
MIN_UNCOUPLED_PAIRS = 10
"""With fewer uncoupled pairs than this, there is no Wasserstein limit."""


class PairedDraws(NamedTuple):
    """The paths of independent coupled pairs, with the same columns as `draws`."""

    leading_path: np.ndarray
    """(pair, t, column): X at times 0 to the lag."""
    meeting_times: np.ndarray
    """Infinite for a pair that did not meet."""
    pair_index: np.ndarray
    step_index: np.ndarray
    x: np.ndarray
    y: np.ndarray
    """These four have a row for each pair and each u before it met: X[lag + u] and Y[u]."""
    draws: Draws
    """The trace of the run whose kernel was coupled."""

    @property
    def lag(self) -> int:
        return self.leading_path.shape[1] - 1

    def compute_distances(self, scales: np.ndarray) -> np.ndarray:
        """Return D as a (pair, u) array of Euclidean distances, after dividing each column by its scale."""
        table = np.zeros((len(self.leading_path), self.step_index.max(initial=0) + 1))
        table[self.pair_index, self.step_index] = np.linalg.norm((self.x - self.y) / scales, axis=1)
        return table


def compute_min_pair_count(tolerance: float) -> int:
    """Return the minimum number of pairs for which the upper limit on a probability can reach `tolerance`."""
    return math.ceil(math.log1p(-CONFIDENCE) / math.log1p(-tolerance))


def compute_proportion_upper(successes: Any, trials: int) -> Any:
    """Compute the Clopper-Pearson upper limit on a probability, from the counts of `successes` and `trials`."""
    from scipy.special import betaincinv

    return np.where(successes < trials, betaincinv(successes + 1, np.maximum(trials - successes, 1), CONFIDENCE), 1)


def compute_tv_upper(meeting_times: np.ndarray, lag: int, length: int) -> np.ndarray:
    """Compute upper limits on total variation at times 0 to `length - 1`.

    The first term gets Clopper and Pearson's exact limit, which holds when all pairs have met; the later terms, which
    a long lag makes small, get a normal one.
    """
    from scipy.special import ndtri

    pair_count = len(meeting_times)
    times = np.arange(min(length, int(meeting_times.max()) + 1))
    terms = np.maximum(0, np.ceil((meeting_times[:, None] - times) / lag))
    uncoupled_counts = np.sum(terms > 0, axis=0)
    later_terms = np.maximum(terms - 1, 0)
    first_term = compute_proportion_upper(uncoupled_counts, pair_count)
    margin = ndtri(CONFIDENCE) * later_terms.std(axis=0, ddof=1) / math.sqrt(pair_count)
    limit = first_term + later_terms.mean(axis=0) + margin
    return np.pad(np.minimum(limit, 1), (0, length - len(times)), mode="edge")


def compute_wasserstein_upper(distances: np.ndarray, lag: int, length: int) -> np.ndarray:
    """Compute upper limits on Wasserstein-1 at times 0 to `length - 1`, from (pair, u) distances ending in zeros.

    The sums are mostly zero and skewed, so a normal limit would undercover. This is the gamma limit of Fay and Feuer
    (1997), which allows for one more pair as far apart as any seen.
    """
    from scipy.special import gammaincinv

    sums = distances.astype(float)
    for t in range(sums.shape[1] - lag - 1, -1, -1):
        sums[:, t] += sums[:, t + lag]
    sums = sums[:, :length]
    valid_times = np.flatnonzero(np.count_nonzero(sums, axis=0) >= MIN_UNCOUPLED_PAIRS)
    pair_count = len(sums)
    sums = sums[:, valid_times]
    extra = sums.max(axis=0) / pair_count
    mean = sums.mean(axis=0) + extra
    variance = sums.var(axis=0, ddof=1) / pair_count + extra**2
    limit = np.full(length, np.nan)
    limit[valid_times] = gammaincinv(mean**2 / variance, CONFIDENCE) * variance / mean
    return limit


def compute_unbiased_estimates(
    leading_path: np.ndarray, lag: int, pair_index: np.ndarray, step_index: np.ndarray, differences: np.ndarray
) -> np.ndarray:
    """Compute one unbiased estimate of a function's mean from each pair (Jacob, O'Leary and Atchadé 2020).

    `leading_path` is (pair, t, column): the function of X at consecutive times that end at the lag. Each row of
    `differences` is the function of X[lag + u] minus that of Y[u], for one `pair_index` and `step_index` u.
    """
    totals = leading_path.sum(axis=1)
    starts = np.arange(lag + 1 - leading_path.shape[1], lag + 1)
    # The estimate that starts at time r adds the differences at r, r + lag, ..., so count the r that reach each u.
    steps = range(step_index.max(initial=0) + 1)
    multiplicities = np.array([np.sum((starts <= u) & ((u - starts) % lag == 0)) for u in steps])
    np.add.at(totals, pair_index, multiplicities[step_index, None] * differences)
    return totals / len(starts)

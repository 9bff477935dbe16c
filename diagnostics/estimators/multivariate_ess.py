"""One effective sample size for a whole vector of averages (Vats, Flegal and Jones, 2019)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diagnostics.core.autocorrelation import MIN_ESS_PER_CHAIN, estimate_long_run_variance, standardize_in_place
from diagnostics.core.draw_functions import map_draws
from diagnostics.core.draws import SAMPLE_DIMS, Draws, read_trace
from diagnostics.core.sanity_checks import check_finite, run_sanity_checks
from diagnostics.estimators.burn_in import BurnIn
from diagnostics.estimators.ergodic_average import discard_burn_in

_BATCH_TIMES = 8
"""Batches this many autocorrelation times long understate the variance by about 6%."""
_EXTRA_BATCHES = 10
"""The minimum batch count is twice the rank plus this, so that the covariance estimate is well conditioned."""
_RANK_TOLERANCE = 1e-12
"""Eigenvalues below this relative size are rounding errors."""
_SLOW_DIRECTION_RATIO = 4
"""A direction gets a note if its ESS is this many times lower than the multivariate ESS."""


class MultivariateESS(float):
    """The result of `multivariate_ess`: a number, with a list of `notes` that are printed beside it."""

    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join([f"Multivariate effective sample size: {self:.0f}", *self.notes])


def multivariate_ess(
    trace: Any, f: Callable[..., Any] | None = None, burn_in: int | BurnIn = 0, *, axes: Sequence[str] = SAMPLE_DIMS
) -> MultivariateESS:
    """The number of independent draws whose mean would have a confidence region of the same volume.

    That is N (det Lambda / det Sigma)^(1/p), for N draws of p columns with covariance Lambda and long-run covariance
    Sigma, which is estimated from batch means. Constant and linearly dependent columns do not count.

    Parameters
    ----------
    trace, f, burn_in, axes
        As for `ergodic_average`.

    Returns
    -------
    MultivariateESS
        A float with `notes`.

    Raises
    ------
    ValueError
        If there are too few batches for so many columns, or a chain is stuck, has NaN or lies far below the others.
    """
    from scipy.special import digamma

    retained = discard_burn_in(read_trace(trace, axes), burn_in)
    draws = map_draws(f, retained)
    problems, notes = run_sanity_checks(retained)
    if problems := problems or check_finite(draws):
        raise ValueError(f"this trace has no effective sample size. {' '.join(problems)}")
    whitened, autocorrelation_time = _whiten(draws)
    rank, chain_count, draw_count = whitened.shape
    total_draws = chain_count * draw_count
    min_batch_count = 2 * rank + _EXTRA_BATCHES
    # Whole chains are independent however short they are. They are split only as far as precision requires.
    target_batch_count = max(4 * min_batch_count, total_draws**0.5)
    batches_per_chain = max(
        1, int(min(draw_count / (_BATCH_TIMES * autocorrelation_time), np.ceil(target_batch_count / chain_count)))
    )
    batch_count = chain_count * batches_per_chain
    if batch_count < min_batch_count:
        raise ValueError(
            f"too few batches: {rank} columns need {min_batch_count} nearly independent ones, and with an "
            f"autocorrelation time of {autocorrelation_time:.3g} the trace holds {batch_count}. Take more draws, "
            "choose fewer columns with f, or use the ESS of each column from ergodic_average"
        )
    edges = np.linspace(0, draw_count, batches_per_chain + 1).astype(int)
    sums = (np.add.reduceat(whitened, edges[:-1], axis=2) / np.sqrt(np.diff(edges))).reshape(rank, batch_count)
    eigenvalues = np.linalg.eigvalsh(sums @ sums.T)
    if eigenvalues[0] < _RANK_TOLERANCE * batch_count:
        raise ValueError("the batch means do not vary in some direction: the chains are periodic, or copies")
    # The mean log eigenvalue of a Wishart matrix exceeds that of its scale matrix by this much.
    wishart_bias = np.log(2) + digamma((batch_count - 1 - np.arange(rank)) / 2).mean()
    result = MultivariateESS(total_draws * np.exp(wishart_bias - np.log(eigenvalues).mean()))
    result.notes = notes
    if rank < draws.values.shape[2]:
        notes.append(f"The {draws.values.shape[2]} columns vary in only {rank} directions, which are those measured.")
    if total_draws / autocorrelation_time < result / _SLOW_DIRECTION_RATIO:
        notes.append(f"The slowest direction has an ESS of only {total_draws / autocorrelation_time:.0f}.")
    if draw_count < MIN_ESS_PER_CHAIN * autocorrelation_time:
        notes.append("The chains disagree, or are too short to mix.")
    return result


def _whiten(draws: Draws) -> tuple[np.ndarray, float]:
    """Return unit-variance principal components as (component, chain, draw), and the largest autocorrelation time."""
    varying = [values / values.std() for values in draws.iter_columns() if standardize_in_place(values)[1] > 0]
    if not varying:
        raise ValueError("there is no effective sample size, because every column is constant")
    flat = np.reshape(varying, (len(varying), -1))
    if len(flat) >= flat.shape[1]:
        raise ValueError(f"too few batches: there are {len(flat)} columns and only {flat.shape[1]} draws")
    variances, directions = np.linalg.eigh(flat @ flat.T / flat.shape[1])
    nonzero = variances > _RANK_TOLERANCE * variances[-1]
    whitened = ((directions[:, nonzero] / np.sqrt(variances[nonzero])).T @ flat).reshape(-1, *varying[0].shape)
    return whitened, max(
        1.0, *(estimate_long_run_variance(values).autocorrelation_time for values in (*varying, *whitened))
    )

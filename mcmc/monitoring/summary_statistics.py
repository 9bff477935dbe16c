"""ESS and R-hat of a whole run, computed a few columns at a time to limit memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diagnostics.core.ess_rhat import EssRhat, compute_ess_rhat, compute_rhat
from diagnostics.core.stuck_chains import find_stuck_columns
from mcmc.model.model import Model
from mcmc.model.transforms import Integer
from mcmc.storage.draw_store import SAMPLE_STATS, DrawStore
from mcmc.storage.records import RunningStatistics

_COARSE_DRAW_COUNT = 2000
"""The first pass thins each chain to at most this many draws."""
_MAX_COLUMN_SIZE = 2**21
_MIN_DRAWS_PER_TARGET_ESS = 8
"""The second pass thins a column to the larger of that size and this multiple of `target_ess`."""


class SummaryStatistics(NamedTuple):
    """As in `EssRhat`, for each stored column, then each unstored coordinate, and last the log density."""

    ess: np.ndarray
    """NaN for a constant that should vary, and infinite where it is not checked."""
    rhat: np.ndarray
    outlier_chain: np.ndarray
    stuck_chains: np.ndarray
    """The indices of the chains in which a continuous column has stopped moving."""
    get_label: Callable[[np.intp], str]

    @property
    def has_constant(self) -> bool:
        return bool(np.isnan(self.ess).any())


def list_strides(store: DrawStore, target_ess: float) -> list[int]:
    """Return the thinning of a coarse pass over the draws, and then that of a fine pass if it differs."""
    coarse = math.ceil(store.length / _COARSE_DRAW_COUNT)
    column_size = int(max(_MAX_COLUMN_SIZE, _MIN_DRAWS_PER_TARGET_ESS * target_ess))
    fine = math.ceil(store.length * store.chain_count / column_size)
    return [coarse, fine] if fine < coarse else [coarse]


def compute_summary_statistics(
    model: Model, store: DrawStore, statistics: RunningStatistics, stride: int
) -> SummaryStatistics:
    """Summarise one draw in every `stride`."""
    stored, stuck_chains = _summarize_stored_columns(model, store, stride)
    unstored = _summarize_unstored_coordinates(model, statistics, store.length)
    ess, rhat, outlier_chain = map(np.concatenate, zip(stored, unstored, _summarize_logp(store, stride), strict=True))

    def get_label(index: np.intp) -> str:
        stored_columns = [model.slots[variable.name].columns for variable in store.parameters]
        columns = np.r_[(*stored_columns, model.coordinate_columns[statistics.unstored_coordinates])]
        return model.label_column(int(columns[index])) if index < len(columns) else "the log density"

    return SummaryStatistics(ess, rhat, outlier_chain, stuck_chains, get_label)


def _summarize_stored_columns(model: Model, store: DrawStore, stride: int) -> tuple[EssRhat, np.ndarray]:
    """Return the columns' statistics, and the indices of the stuck chains."""
    summaries = []
    is_stuck = np.zeros(store.chain_count, bool)
    for variable in store.parameters:
        parameter = model.slots[variable.name].parameter
        is_integer = isinstance(parameter, Integer)
        for block in store.iter_column_blocks(variable, stride):
            summary = compute_ess_rhat(block)
            is_constant = np.isnan(summary.ess)
            # An integer may have all its mass on one value, and a matrix or a simplex may have fixed entries.
            if is_integer or not parameter.is_elementwise:
                summary.ess[is_constant] = np.inf
                summary.rhat[is_constant] = 1
            if not is_integer:
                is_stuck |= find_stuck_columns(block)[:, ~is_constant].any(axis=1)
            summaries.append(summary)
    return EssRhat(*map(np.concatenate, zip(*summaries, strict=True))), np.flatnonzero(is_stuck)


@np.errstate(all="ignore")
def _summarize_unstored_coordinates(model: Model, statistics: RunningStatistics, draw_count: int) -> EssRhat:
    """Running sums give R-hat without splitting, and no ESS."""
    mean, mean_square = statistics.sums / draw_count
    between = (statistics.shift + mean).var(axis=0, ddof=1) if len(mean) > 1 else 0
    rhat = compute_rhat(between, (mean_square - mean**2).mean(axis=0), draw_count)
    is_constant = np.isnan(rhat) & ~model.is_integer[statistics.unstored_coordinates]
    return EssRhat(np.where(is_constant, np.nan, np.inf), np.nan_to_num(rhat, posinf=np.inf), np.full(len(rhat), -1))


def _summarize_logp(store: DrawStore, stride: int) -> EssRhat:
    """Chains in different modes may differ more in log density than in any one coordinate. Its ESS is not checked."""
    logp = next(variable for variable in store.variables if (variable.group, variable.name) == (SAMPLE_STATS, "lp"))
    summary = compute_ess_rhat(*store.iter_column_blocks(logp, stride))
    return EssRhat(np.array([np.inf]), np.nan_to_num(summary.rhat, posinf=np.inf), summary.outlier_chain)

"""Rescaling moves for a funnel, in which one coordinate is the log scale of a group of others.

No single step size suits both its large-scale and its small-scale region. Rescaling the group together with its scale
coordinate is a move in the non-centred form of the model (Yu and Meng 2011), which has no small-scale region.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samplers.estimation.window import Window
from samplers.kernel.layout import Block, evaluate_masked
from samplers.kernel.loop import accept_or_reject
from samplers.kernel.validation import read_integer, require_finite_vector
from samplers.simd.jit import jit_helper
from samplers.simd.numba_types import Doubles, Mask, Rows, exp, splat, where

COUNT, IS_EXACT, RECORDS = range(3)  # packed funnels
SCALE, START, STOP, POWER, MAX_SHIFT, RECORD_LENGTH = range(6)  # the record of one funnel
FUNNEL_CHOICE, SHIFT, ACCEPT, UNIFORM_COUNT = range(4)  # the noise

MIN_GROUP_SIZE = 3
MIN_EFFECTIVE_SIZE = 250
"""Fewer members give no usable standard deviation, and fewer effective draws make the tests below unreliable."""
MIN_DEPTH = 0.15
MAX_DEPTH = 0.4
"""The depth is the standard deviation of the group's log scale. Trajectories handle a funnel below the minimum, and
rescaling moves grow no longer beyond the maximum."""
MIN_RELATIVE_DEPTH = 0.7
"""All funnels share one move in each iteration, so those below this fraction of the largest depth are dropped."""
MAX_SHIFT_IN_DEPTHS = 9.0
"""One move can cross the whole range of the log scale."""
MIN_TAIL_SKEWNESS = 0.5
"""A coordinate with this skewness has a long tail."""
MIN_SCALE_CORRELATION = 0.6
"""Between the scale coordinate and the group's log scale. Below it, the data keep the group from small scales."""
POWER_THRESHOLD = 0.75
"""Midway between the powers of a variance and of a standard deviation."""
MIN_GRADIENT_RATIO = 0.1
MAX_GRADIENT_RATIO = 2
MIN_GRADIENT_CORRELATION = 0.3
"""The scale's gradient must depend on the group about as it would under a normal prior, for which the ratio is 1."""
PRIOR_TERMS = 4
"""The gradient of the scale's own prior is approximated by a cubic."""
MAX_EXPONENT = 20
"""Keeps an outlying draw from overflowing a regressor."""
MAX_EXACT_VARIANCE_RATIO = 1.7
"""The unexplained variance of the scale's gradient, relative to its value for normal members about one centre."""
SMALL_SCALE_QUANTILES = 5
MAX_SMALL_SCALE_GRADIENT_RATIO = 1.15
"""An inexact funnel is dropped if the gradient along the move is this much larger in the lowest quintile of scales."""


class Funnel(NamedTuple):
    scale: int
    """The index of the scale coordinate."""
    start: int
    stop: int
    """The range of the group's coordinates, which may include `scale`."""
    power: float
    """The group's log scale per unit of that coordinate: 1 for a log standard deviation, 1/2 for a log variance."""
    depth: float
    is_exact: bool
    """Whether the members appear normal about one centre, so that the move works at arbitrarily small scales."""


@jit_helper
def rescale_group(block: Block, funnels: Doubles, lanes: Mask, uniforms: Rows) -> None:
    """Propose to rescale one of the packed `funnels`, and accept or reject that as the new `block.current`."""
    current = block.current
    proposed = block.proposed
    choice = funnels[COUNT] * uniforms[FUNNEL_CHOICE]
    for k in range(int(funnels[COUNT])):
        funnel = funnels + (RECORDS + RECORD_LENGTH * k)
        is_chosen = lanes & (choice >= k) & (choice < k + 1)
        scale = int(funnel[SCALE])
        shift = funnel[MAX_SHIFT] * (2 * uniforms[SHIFT] - 1)
        factor = exp(funnel[POWER] * shift)
        total = splat(0)
        count = 0
        for i in range(int(funnel[START]), int(funnel[STOP])):
            if i != scale:
                total += current.x[i]
                count += 1
        centre = total / count
        for i in range(int(funnel[START]), int(funnel[STOP])):
            proposed.x[i] = where(is_chosen, centre + factor * (current.x[i] - centre), proposed.x[i])
        proposed.x[scale] = where(is_chosen, current.x[scale] + shift, proposed.x[scale])
        negative_log_jacobian = -max(count - 1, 0) * funnel[POWER] * shift
        proposed.auxiliary[0] = where(is_chosen, negative_log_jacobian, proposed.auxiliary[0])
    evaluate_masked(block, lanes, splat(0) > 0)  # after so long a move, a NaN is not an error in the model
    accept_or_reject(block, current, proposed, lanes, uniforms[ACCEPT])


def find_funnels(window: Window, groups: Sequence[range]) -> list[Funnel]:
    """Return the deepest funnels among `groups`, or if there is none, the long tails of the small groups."""
    candidates = [_fit_funnel(window, group) for group in groups if len(group) >= MIN_GROUP_SIZE]
    funnels = [funnel for funnel in candidates if funnel]
    if not funnels:
        return _find_long_tails(window, [i for group in groups if len(group) < MIN_GROUP_SIZE for i in group])
    min_depth = MIN_RELATIVE_DEPTH * max(funnel.depth for funnel in funnels)
    return [funnel for funnel in funnels if funnel.depth > min_depth]


def _find_long_tails(window: Window, coordinates: list[int]) -> list[Funnel]:
    """In a non-centred model the scale coordinate alone has a long tail, which is a funnel with no members."""
    x = window.positions[:, coordinates] - window.positions[:, coordinates].mean(axis=0)
    depths = np.sqrt(np.mean(x * x, axis=0))
    is_long = (abs(np.mean(x * x * x, axis=0)) > MIN_TAIL_SKEWNESS * depths**3) & (depths > MIN_DEPTH)
    return [Funnel(coordinates[k], 0, 0, 1, min(depths[k], MAX_DEPTH), is_exact=False) for k in np.flatnonzero(is_long)]


def _fit_funnel(window: Window, group: range) -> Funnel | None:
    """Return a funnel if both the draws and the gradient show that one coordinate scales `group`."""
    assert window.gradient is not None
    members = window.positions[:, group.start : group.stop]
    member_gradients = window.gradient[:, group.start : group.stop]
    log_std = _compute_centred_log_std(members)
    scale = int(np.nan_to_num(abs(log_std @ window.x / window.std)).argmax())
    if scale in group:
        members = np.delete(members, scale - group.start, axis=1)
        member_gradients = np.delete(member_gradients, scale - group.start, axis=1)
        log_std = _compute_centred_log_std(members)
    scale_values = window.positions[:, scale] - window.positions[:, scale].mean()
    scale_gradient = window.gradient[:, scale]
    if not abs(_compute_correlation(scale_values, log_std)) > MIN_SCALE_CORRELATION:
        return None
    estimated_power = log_std @ log_std / (log_std @ scale_values)
    power = math.copysign(1 if abs(estimated_power) > POWER_THRESHOLD else 0.5, estimated_power)
    depth = min(abs(power) * scale_values.std(), MAX_DEPTH)

    # Under a normal prior, n members add n power exp(2 excess) to the scale's gradient. What remains is the scale's
    # own prior, and a chi-square from their mean, of variance 2 power^2.
    excess = log_std - power * scale_values
    gradient_ratio = scale_gradient @ excess / (excess @ excess) / (2 * power * members.shape[1])
    if not (
        depth > MIN_DEPTH
        and MIN_GRADIENT_RATIO < gradient_ratio < MAX_GRADIENT_RATIO
        and abs(_compute_correlation(scale_gradient, excess)) > MIN_GRADIENT_CORRELATION
    ):
        return None
    prior_terms = np.vander(scale_values, PRIOR_TERMS)
    regressors = np.column_stack([np.exp(np.minimum(2 * excess, MAX_EXPONENT)), prior_terms])
    variance_ratio = _compute_residuals(scale_gradient, regressors).var() / (2 * power**2)
    funnel = Funnel(scale, group.start, group.stop, power, depth, is_exact=variance_ratio < MAX_EXACT_VARIANCE_RATIO)

    # If the gradient along the move grows at small scales, the members have several centres, and the move would only
    # mislead the convergence checks.
    deviations = members - members.mean(axis=1, keepdims=True)
    move_gradient = scale_gradient + power * np.einsum("ij,ij->i", deviations, member_gradients)
    residual_magnitudes = abs(_compute_residuals(move_gradient, prior_terms))[np.argsort(power * scale_values)]
    at_small_scales, elsewhere = np.split(residual_magnitudes, [len(residual_magnitudes) // SMALL_SCALE_QUANTILES])
    is_scale_invariant = at_small_scales.mean() < MAX_SMALL_SCALE_GRADIENT_RATIO * elsewhere.mean()
    return funnel if funnel.is_exact or is_scale_invariant else None


def _compute_centred_log_std(members: np.ndarray) -> np.ndarray:
    """Return the log standard deviation of each row, minus its mean over the rows."""
    log_std = np.log(members.std(axis=1))
    return log_std - log_std.mean()


def _compute_residuals(values: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    return values - regressors @ np.linalg.lstsq(regressors, values)[0]


def _compute_correlation(a: np.ndarray, b: np.ndarray) -> float:
    return a @ b / np.sqrt((a @ a) * (b @ b))


def pack_funnels(funnels: list[Funnel]) -> np.ndarray:
    """Without `funnels` the result is empty, and the zero that terminates all settings serves as the count."""
    if not funnels:
        return np.empty(0)
    packed: list[float] = [len(funnels), all(funnel.is_exact for funnel in funnels)]
    for funnel in funnels:
        max_shift = MAX_SHIFT_IN_DEPTHS * funnel.depth / abs(funnel.power)
        packed += [funnel.scale, funnel.start, funnel.stop, funnel.power, max_shift]
    return np.array(packed, float)


def validate_funnels(packed: np.ndarray, dim: int) -> None:
    """Raise ValueError unless `packed` holds at least one funnel, with indices below `dim`."""
    count = read_integer(packed, COUNT, "funnel count", 1, dim)
    read_integer(packed, IS_EXACT, "funnel flag", 0, 1)
    require_finite_vector(packed, RECORDS + RECORD_LENGTH * count, "funnel table")
    for record in packed[RECORDS:].reshape(count, RECORD_LENGTH):
        read_integer(record, SCALE, "funnel's scale index", 0, dim - 1)
        start = read_integer(record, START, "funnel's start index", 0, dim)
        read_integer(record, STOP, "funnel's stop index", start, dim)

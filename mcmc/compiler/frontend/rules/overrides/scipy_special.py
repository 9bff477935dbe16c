"""Overrides of the functions of `scipy.special` that are not ufuncs."""

import math
from typing import Any

import numpy as np

from mcmc.compiler.frontend.rules.overrides.registry import register_override
from mcmc.compiler.frontend.rules.reductions import trace_logsumexp
from mcmc.compiler.frontend.tracer import (
    Array,
    Tape,
)


@register_override("scipy.logsumexp")
def _trace_logsumexp(tape: Tape, a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Array:
    if b is None:
        return trace_logsumexp(tape, a, axis, keepdims=keepdims)
    a = tape.lift(a)
    b = tape.lift(b)
    a = np.where(b == 0, -math.inf, a)
    shift = np.floor(a.max(axis, keepdims=True))
    shift = np.where(np.isfinite(shift), shift, 0.0)
    total = np.log((b * np.exp(a - shift)).sum(axis, keepdims=True)) + shift
    return total if keepdims else np.squeeze(total, axis)[()]


@register_override("scipy.log_softmax")
def _trace_log_softmax(tape: Tape, x: Any, axis: Any = None) -> Array:
    x = tape.lift(x)
    if x.is_boolean:
        tape.raise_unsupported("log_softmax of booleans")
    shift = np.floor(x.max(axis, keepdims=True))  # `floor` stops the gradient, which would cancel
    shifted = x - np.where(np.isfinite(shift), shift, 0.0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@register_override("scipy.softmax")
def _trace_softmax(tape: Tape, x: Any, axis: Any = None) -> Array:
    x = tape.lift(x)
    weights = np.exp(x - np.floor(x.max(axis, keepdims=True)))
    return weights / weights.sum(axis, keepdims=True)

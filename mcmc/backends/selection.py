"""Selection of the fastest backend that works, with the reason for each fallback."""

import logging
from typing import NamedTuple

import numba
import numpy as np

from mcmc.backends.fallback_reasons import describe_trace_failure, join_failure_reasons
from mcmc.backends.generated_density import GeneratedDensity
from mcmc.backends.nonfinite_gradients import describe_gradient_failure
from mcmc.backends.pointwise import PythonTarget
from mcmc.backends.probes import Probes, find_probes
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.traced import compile_traced_target
from mcmc.backends.validation import check_gradient, check_vectorization, compare_with_reference, make_nearby_points
from samplers.kernel.target import Target

BACKENDS = ("auto", "traced", "numba", "python")
"""The values of the option `route`."""
PROBE_COUNT = 3
"""The number of points in each comparison of compiled code with the reference density."""
NOISE_DESCRIPTION = "not repeatable, giving different values at one point"

logger = logging.getLogger("mcmc")


class Backend(NamedTuple):
    target: Target
    name: str
    reason: str = ""
    """Why the faster backends, or the gradient, could not be used."""


def select_backend(
    density: ReferenceDensity, requested: str, with_gradient: bool, given: np.ndarray, keep_gradient: bool = False
) -> Backend:
    """Return the fastest backend that works, among those that `requested`, one of `BACKENDS`, allows.

    The user's function is called at the rows of `given`, with random values in place of NaN. A gradient that is not
    finite in a region near them is dropped, unless `keep_gradient` is set.
    """
    probes = find_probes(density, given)
    backend = _find_working_backend(density, requested, with_gradient, probes)
    if backend.name != "traced":
        _check_wrappers(density, backend.target, probes.x)
    if backend.target.has_gradient and not keep_gradient:
        backend = _drop_unusable_gradient(density, backend, probes)
    if backend.reason:
        name = backend.name if backend.name == "traced" else f"slower {backend.name}"
        gradients = "with your gradient" if backend.target.has_gradient else "without gradients"
        logger.warning("mcmc: sampling on the %s route, %s: %s", name, gradients, backend.reason)
    return backend


def _find_working_backend(density: ReferenceDensity, requested: str, with_gradient: bool, probes: Probes) -> Backend:
    with_user_gradient = with_gradient and density.gradient is not None
    if requested == "python":
        _detect_noise(density, probes)
        if density.is_noisy:
            logger.warning("mcmc: the log density is %s", NOISE_DESCRIPTION)
        return Backend(PythonTarget(density, with_user_gradient), "python")
    reasons: list[str] = []
    for name in _list_compiled_backends(density, requested):
        if name == "traced":
            outcome = _try_tracing(density, with_gradient, probes)
        else:
            outcome = _try_numba(density, with_user_gradient, probes)
        if not isinstance(outcome, str):
            return Backend(outcome, name, "".join(reasons))
        reasons.append(outcome)
        if len(reasons) == 1:
            _detect_noise(density, probes)
        if density.is_noisy:
            break
    reason = f"it is {NOISE_DESCRIPTION}" if density.is_noisy else join_failure_reasons(*reasons)
    if requested != "auto":
        raise ValueError(f"the log density cannot take the {requested} route: {reason}")
    return Backend(PythonTarget(density, with_user_gradient), "python", reason)


def _list_compiled_backends(density: ReferenceDensity, requested: str) -> list[str]:
    if requested != "auto":
        return [requested]
    # Numba would call a vectorized function on one point at a time, and can seldom compile one.
    if density.value.is_vectorized or isinstance(density.value.fn, GeneratedDensity):
        return ["traced"]
    return ["traced", "numba"]


def _try_tracing(density: ReferenceDensity, with_gradient: bool, probes: Probes) -> Target | str:
    """Return the validated target, or the reason for the failure."""
    fn = density.value.fn
    if isinstance(fn, GeneratedDensity) and fn.untraceable_reason:
        return fn.untraceable_reason
    try:
        target = compile_traced_target(density.model, density.evaluate_constrained, with_gradient)
        compare_with_reference(density, target, probes.x, probes.logp)
    except Exception as error:
        return describe_trace_failure(error)
    return target


def _try_numba(density: ReferenceDensity, with_gradient: bool, probes: Probes) -> Target | str:
    """Return the validated target, or the reason for the failure."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return "NUMBA_DISABLE_JIT is set"
    from mcmc.backends.numba_target import NumbaTarget  # Numba's compiler is slow to import

    target = None
    try:
        target = NumbaTarget(density, with_gradient)
        compare_with_reference(density, target, probes.x, probes.logp)
    except Exception as error:
        if target and isinstance(error, IndexError):  # a user's own `njit` code would silently read out of bounds
            raise
        return str(error).partition("\n")[0]
    return target


def _detect_noise(density: ReferenceDensity, probes: Probes) -> None:
    """Evaluate the probes again, which also overwrites any traced values that the user's function has stored."""
    density.is_noisy = not np.array_equal(density(probes.x), probes.logp, equal_nan=True)


def _check_wrappers(density: ReferenceDensity, target: Target, probes: np.ndarray) -> None:
    """Check what `with_gradient` and `vectorized` declare, at points near `probes`, where the function may raise."""
    points = make_nearby_points(density, probes)
    if target.has_gradient:
        target(probes[:1])  # an exception at a probe is an error in the user's gradient
        with density.suppress_exceptions():
            check_gradient(density, target, points)
    if density.value.is_vectorized:
        check_vectorization(density, points)


def _drop_unusable_gradient(density: ReferenceDensity, backend: Backend, probes: Probes) -> Backend:
    reason = describe_gradient_failure(density, backend.target, probes.x, is_traced=backend.name == "traced")
    if not reason:
        return backend
    target = _find_working_backend(density, backend.name, False, probes).target
    return Backend(target, backend.name, "; and ".join(filter(None, [backend.reason, reason])))

"""Distributions of counts. Each is shifted by `loc`, and its formulas are for the count before the shift."""

from typing import Any

import numpy as np
import scipy

from mcmc.compiler.frontend.composites import (
    compute_log_beta_tail,
    compute_log_gamma_tail,
    compute_log_rising,
    fold_or,
    is_always_false,
    is_traced,
    multiply_by_log,
    replace_where,
)
from mcmc.stats.base import (
    MAX_FLOAT,
    Mass,
    Tails,
    as_float_array,
    ignore_float_errors,
    is_not_positive,
    log1mexp,
    set_nan_where,
    subtract_loc,
)

_MAX_DIRECT_SIZE = 64
"""Up to this many observations, a lookup table saves too little to be built."""
_MIN_MEAN_REPEATS = 4
"""A lookup table is used only if there are more than this many observations for each possible count."""
_MIN_TABLE_BITS = 5
"""The smallest lookup table has 2**5 entries."""
_POISSON_LIMIT_PHI = 1e30
"""With this `phi`, the negative binomial distribution equals the Poisson to within rounding."""


class Count(Mass):
    value_name = "k"
    support: tuple[Any, Any] = (0.0, MAX_FLOAT)
    loc: Any
    propagates_nan = False
    """Whether the formula itself gives NaN for invalid parameters, which saves a test per observation."""

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        """Return the log probability of a count `k` that is in the support."""
        raise NotImplementedError

    def _compute_logpmf(self, k: Any) -> Any:
        k = subtract_loc(k, self.loc)
        is_outside = fold_or(fold_or(k < self.support[0], k > self.support[1]), np.floor(k) < k)
        if self.propagates_nan and is_always_false(is_outside):
            return self._compute_logpmf_in_support(k)
        return set_nan_where(self.is_invalid, replace_where(is_outside, -np.inf, self._compute_logpmf_in_support(k)))

    def _locate_value(self, k: Any) -> tuple[Any, Any, Any]:
        k = np.floor(subtract_loc(k, self.loc))
        return k, k < self.support[0], k >= self.support[1]


def is_not_count(n: Any) -> Any:
    return fold_or(~(n >= 0), np.floor(n) < n)


def _is_not_probability(p: Any) -> Any:
    return fold_or(~(p >= 0), p > 1)


def _compute_log_binomial(n: Any, k: Any) -> Any:
    """Return the logarithm of the binomial coefficient (n, k)."""
    smaller = np.minimum(k, n - k)
    return compute_log_rising(n - smaller + 1, smaller) - scipy.special.gammaln(smaller + 1)


def _compute_log_multiset_count(n: Any, k: Any) -> Any:
    """Return the logarithm of the binomial coefficient (n + k - 1, k)."""
    if _is_lookup_cheaper(n, k):
        # The table's size is a power of two, so that new data seldom need recompilation.
        counts = np.arange(2.0 ** max(_MIN_TABLE_BITS, int(k.max()).bit_length()))
        return (compute_log_rising(n, counts) - scipy.special.gammaln(counts + 1))[k.astype(int)]
    return compute_log_rising(n, k) - scipy.special.gammaln(k + 1)


def _is_lookup_cheaper(n: Any, k: Any) -> bool:
    """Return whether `n` is a traced scalar, and `k` is data with many repeats of a few small counts."""
    if not is_traced(n) or n.ndim or is_traced(k):
        return False
    return is_always_false(is_not_count(k) | (k >= k.size / _MIN_MEAN_REPEATS)) and k.size > _MAX_DIRECT_SIZE


def _compute_trials_logp(successes: Any, failures: Any, logit: Any) -> Any:
    """Return successes * log(p) + failures * log(1 - p), where p = expit(logit), with one exponential."""
    negative_magnitude = np.where(logit < 0, logit, -logit)
    linear_term = multiply_by_log(np.where(logit < 0, successes, failures), negative_magnitude)
    return linear_term - (successes + failures) * np.logaddexp(0, negative_magnitude)


def _compute_trials_log_tail(k: Any, failures: Any, logit: Any, is_upper: bool) -> Any:
    """Return a log tail probability, at `k`, of the number of successes before `failures` failures."""
    return compute_log_beta_tail(k + 1, failures, logit) if is_upper else compute_log_beta_tail(failures, k + 1, -logit)


class binom(Count, Tails):
    """The number of successes in `n` trials, each with probability `p`."""

    def __init__(self, n: Any, p: Any, loc: Any = 0) -> None:
        self.n = as_float_array(n)
        self.p = as_float_array(p)
        self.loc = as_float_array(loc)
        self.support = (0.0, self.n)
        self.is_invalid = fold_or(is_not_count(self.n), _is_not_probability(self.p))

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        return (
            _compute_log_binomial(self.n, k)
            + multiply_by_log(k, np.log(self.p))
            + multiply_by_log(self.n - k, np.log1p(-self.p))
        )

    def _compute_log_tail(self, k: Any, is_upper: bool) -> Any:
        return _compute_trials_log_tail(k, self.n - k, scipy.special.logit(self.p), is_upper)


class binom_logit(Count, Tails):
    """`binom` with p = expit(`logit`). It stays accurate where p would round to 0 or 1."""

    def __init__(self, n: Any, logit: Any, loc: Any = 0) -> None:
        self.n = as_float_array(n)
        self.logit = as_float_array(logit)
        self.loc = as_float_array(loc)
        self.support = (0.0, self.n)
        self.is_invalid = fold_or(is_not_count(self.n), np.isnan(self.logit))

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        return _compute_log_binomial(self.n, k) + _compute_trials_logp(k, self.n - k, self.logit)

    def _compute_log_tail(self, k: Any, is_upper: bool) -> Any:
        return _compute_trials_log_tail(k, self.n - k, self.logit, is_upper)


class bernoulli(binom):
    """One trial that gives 1 with probability `p`, and otherwise 0."""

    def __init__(self, p: Any, loc: Any = 0) -> None:
        super().__init__(1, p, loc)

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        return np.log((1 - k) + (2 * k - 1) * self.p)


class bernoulli_logit(binom_logit):
    """`bernoulli` with p = expit(`logit`). It stays accurate where p would round to 0 or 1."""

    propagates_nan = True

    def __init__(self, logit: Any, loc: Any = 0) -> None:
        super().__init__(1, logit, loc)

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        return -np.logaddexp(0, (1 - 2 * k) * self.logit)


class poisson(Count, Tails):
    """The Poisson distribution, with mean `mu`."""

    propagates_nan = True

    def __init__(self, mu: Any, loc: Any = 0) -> None:
        self.mu = as_float_array(mu)
        self.loc = as_float_array(loc)
        self.is_invalid = ~(self.mu >= 0)

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        return multiply_by_log(k, np.log(self.mu)) - self.mu - scipy.special.gammaln(k + 1)

    def _compute_log_tail(self, k: Any, is_upper: bool) -> Any:
        return compute_log_gamma_tail(k + 1, self.mu, not is_upper)


class poisson_log(poisson):
    """`poisson` with mu = exp(`log_mu`)."""

    @ignore_float_errors
    def __init__(self, log_mu: Any, loc: Any = 0) -> None:
        self.log_mu = as_float_array(log_mu)
        super().__init__(np.exp(self.log_mu), loc)

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        return k * replace_where(k == 0, 0.0, self.log_mu) - self.mu - scipy.special.gammaln(k + 1)


class nbinom(Count, Tails):
    """The number of failures before `n` successes, each with probability `p`. `n` need not be an integer."""

    def __init__(self, n: Any, p: Any, loc: Any = 0) -> None:
        self.n = as_float_array(n)
        self.p = as_float_array(p)
        self.loc = as_float_array(loc)
        self.is_invalid = fold_or(is_not_positive(self.n, self.p), self.p > 1)

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        return _compute_log_multiset_count(self.n, k) + self.n * np.log(self.p) + multiply_by_log(k, np.log1p(-self.p))

    def _compute_log_tail(self, k: Any, is_upper: bool) -> Any:
        return _compute_trials_log_tail(k, self.n, -scipy.special.logit(self.p), is_upper)


class nbinom_log(Count, Tails):
    """The negative binomial distribution with mean mu = exp(`log_mu`) and variance `mu + mu**2 / phi`."""

    @ignore_float_errors
    def __init__(self, log_mu: Any, phi: Any, loc: Any = 0) -> None:
        log_mu = as_float_array(log_mu)
        phi = as_float_array(phi)
        self.loc = as_float_array(loc)
        self.phi = replace_where(phi > _POISSON_LIMIT_PHI, _POISSON_LIMIT_PHI, phi)
        self.logit = log_mu - np.log(self.phi)
        self.is_invalid = fold_or(is_not_positive(phi), np.isnan(log_mu))

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        return _compute_log_multiset_count(self.phi, k) + _compute_trials_logp(k, self.phi, self.logit)

    def _compute_log_tail(self, k: Any, is_upper: bool) -> Any:
        return _compute_trials_log_tail(k, self.phi, self.logit, is_upper)


class nbinom_mean(nbinom_log):
    """The negative binomial distribution with mean `mu` and variance `mu + mu**2 / phi`."""

    @ignore_float_errors
    def __init__(self, mu: Any, phi: Any, loc: Any = 0) -> None:
        super().__init__(np.log(as_float_array(mu)), phi, loc)


class geom(Count, Tails):
    """The number of trials up to and including the first success, each with probability `p`."""

    support = (1.0, MAX_FLOAT)

    def __init__(self, p: Any, loc: Any = 0) -> None:
        self.p = as_float_array(p)
        self.loc = as_float_array(loc)
        self.is_invalid = fold_or(is_not_positive(self.p), self.p > 1)

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        return multiply_by_log(k - 1, np.log1p(-self.p)) + np.log(self.p)

    def _compute_log_tail(self, k: Any, is_upper: bool) -> Any:
        log_survival = k * np.log1p(-self.p)
        return log_survival if is_upper else log1mexp(log_survival)


class betabinom(Count):
    """`binom`, where p has a beta distribution with shapes `a` and `b`."""

    def __init__(self, n: Any, a: Any, b: Any, loc: Any = 0) -> None:
        self.n = as_float_array(n)
        self.a = as_float_array(a)
        self.b = as_float_array(b)
        self.loc = as_float_array(loc)
        self.support = (0.0, self.n)
        self.is_invalid = fold_or(is_not_count(self.n), is_not_positive(self.a, self.b))

    def _compute_logpmf_in_support(self, k: Any) -> Any:
        constant = _compute_log_binomial(self.n, k) - compute_log_rising(self.a + self.b, self.n)
        return constant + compute_log_rising(self.a, k) + compute_log_rising(self.b, self.n - k)

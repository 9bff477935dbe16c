"""Posteriors from posteriordb, written as NumPy log densities. A parameter with no prior term has a flat prior."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray
from scipy.special import logsumexp

import mcmc
from benchmarks import datasets
from benchmarks.runge_kutta import STEPS_PER_YEAR, advance_populations
from mcmc import stats


def build_schools() -> mcmc.Model:
    """Coaching effects in eight schools: a hierarchical model, non-centred."""

    def log_density(mu: float, tau: float, z: ndarray, y: ndarray, sigma: ndarray) -> float:
        return (
            stats.norm.logpdf(mu, 0, 5)
            + stats.halfcauchy.logpdf(tau, scale=5)
            + stats.norm.logpdf(z).sum()
            + stats.norm.logpdf(y, mu + tau * z, sigma).sum()
        )

    params = {"mu": mcmc.real(), "tau": mcmc.positive(), "z": mcmc.real(8)}
    return mcmc.Model(log_density, params=params, data=datasets.load_schools())


def build_kidiq() -> mcmc.Model:
    """Children's test scores: a regression with an interaction, whose coefficients are strongly correlated."""

    def log_density(beta: ndarray, sigma: float, X: ndarray, y: ndarray) -> float:
        return stats.halfcauchy.logpdf(sigma, scale=2.5) + stats.norm.logpdf(y, X @ beta, sigma).sum()

    params = {"beta": mcmc.real(4), "sigma": mcmc.positive()}
    return mcmc.Model(log_density, params=params, data=datasets.load_kidiq())


def build_wells() -> mcmc.Model:
    """Whether 3,020 households switched wells: a logistic regression."""

    def log_density(b: ndarray, X: ndarray, y: ndarray) -> float:
        return stats.bernoulli_logit.logpmf(y, X @ b).sum()

    return mcmc.Model(log_density, params={"b": mcmc.real(3)}, data=datasets.load_wells())


def build_diamonds() -> mcmc.Model:
    """Prices of 5,000 diamonds: a regression on 24 correlated predictors."""

    def log_density(b: ndarray, Intercept: float, sigma: float, X: ndarray, y: ndarray) -> float:
        return (
            stats.norm.logpdf(b).sum()
            + stats.t.logpdf(Intercept, 3, 8, 10)
            + stats.t.logpdf(sigma, 3, 0, 10)
            + stats.norm.logpdf(y, Intercept + X @ b, sigma).sum()
        )

    params = {"b": mcmc.real(24), "Intercept": mcmc.real(), "sigma": mcmc.positive()}
    return mcmc.Model(log_density, params=params, data=datasets.load_diamonds())


def build_radon(dataset: str = "radon_mn") -> mcmc.Model:
    """Radon in Minnesota homes: a regression with a non-centred intercept for each of 85 counties."""

    def log_density(
        z: ndarray, b: ndarray, mu: float, s_a: float, s_y: float, X: ndarray, county: ndarray, y: ndarray
    ) -> float:
        alpha = mu + s_a * z
        return (
            stats.norm.logpdf(z).sum()
            + stats.norm.logpdf(b, 0, 10).sum()
            + stats.norm.logpdf(mu, 0, 10)
            + stats.halfnorm.logpdf(s_a)
            + stats.halfnorm.logpdf(s_y)
            + stats.norm.logpdf(y, alpha[county] + X @ b, s_y).sum()
        )

    data = datasets.load_radon(dataset)
    params = {"z": mcmc.real(data["county"].max() + 1), "b": mcmc.real(2), "mu": mcmc.real()}
    return mcmc.Model(log_density, params=params | {"s_a": mcmc.positive(), "s_y": mcmc.positive()}, data=data)


def build_radon_all() -> mcmc.Model:
    """The radon model for 12,573 homes in 386 counties."""
    return build_radon("radon_all")


def build_irt() -> mcmc.Model:
    """Answers of 100 people to 20 questions: a two-parameter item response model, centred."""

    def log_density(
        s_t: float, s_a: float, s_b: float, m: float, theta: ndarray, a: ndarray, b: ndarray, y: ndarray
    ) -> float:
        return (
            stats.halfcauchy.logpdf(s_t, scale=2)
            + stats.halfcauchy.logpdf(s_a, scale=2)
            + stats.halfcauchy.logpdf(s_b, scale=2)
            + stats.norm.logpdf(m, 0, 5)
            + stats.norm.logpdf(theta, 0, s_t).sum()
            + stats.lognorm.logpdf(a, s_a).sum()
            + stats.norm.logpdf(b, m, s_b).sum()
            + stats.bernoulli_logit.logpmf(y, a[:, None] * (theta - b[:, None])).sum()
        )

    params = {
        "s_t": mcmc.positive(),
        "s_a": mcmc.positive(),
        "s_b": mcmc.positive(),
        "m": mcmc.real(),
        "theta": mcmc.real(100),
        "a": mcmc.positive(20),
        "b": mcmc.real(20),
    }
    return mcmc.Model(log_density, params=params, data=datasets.load_irt())


def build_earnings() -> mcmc.Model:
    """Earnings against height: a regression with scales near 10,000, far from any default initial point."""

    def log_density(beta: ndarray, sigma: float, X: ndarray, y: ndarray) -> float:
        return stats.norm.logpdf(y, X @ beta, sigma).sum()

    params = {"beta": mcmc.real(2), "sigma": mcmc.positive()}
    return mcmc.Model(log_density, params=params, data=datasets.load_earnings())


def build_ar() -> mcmc.Model:
    """An autoregression of order five."""

    def log_density(alpha: float, beta: ndarray, sigma: float, y: ndarray) -> float:
        mean = alpha + sum(beta[k] * y[4 - k : -1 - k] for k in range(5))
        prior = stats.norm.logpdf(alpha, 0, 10) + stats.norm.logpdf(beta, 0, 10).sum()
        return prior + stats.halfcauchy.logpdf(sigma, scale=2.5) + stats.norm.logpdf(y[5:], mean, sigma).sum()

    params = {"alpha": mcmc.real(), "beta": mcmc.real(5), "sigma": mcmc.positive()}
    return mcmc.Model(log_density, params=params, data=datasets.load_ar())


def build_garch() -> mcmc.Model:
    """Returns whose variance follows a recurrence, with a bound that depends on another parameter."""

    def log_density(mu: float, alpha0: float, alpha1: float, beta1: float, y: ndarray, sigma1: float) -> float:
        def update_variance(variance: float, value: float) -> tuple[float, float]:
            return alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance, variance

        _, variances = mcmc.scan(update_variance, sigma1**2, y)
        return stats.norm.logpdf(y, mu, np.sqrt(variances)).sum()

    params = {"mu": mcmc.real(), "alpha0": mcmc.positive(), "alpha1": mcmc.interval(0, 1)}
    params["beta1"] = mcmc.interval(0, lambda alpha1: 1 - alpha1)
    return mcmc.Model(log_density, params=params, data=datasets.load_garch())


def build_mixture() -> mcmc.Model:
    """1,000 points from two normal distributions."""

    def log_density(mu: ndarray, sigma: ndarray, theta: float, y: ndarray) -> float:
        first = np.log(theta) + stats.norm.logpdf(y, mu[0], sigma[0])
        second = np.log1p(-theta) + stats.norm.logpdf(y, mu[1], sigma[1])
        prior = stats.norm.logpdf(mu, 0, 2).sum() + stats.halfnorm.logpdf(sigma, scale=2).sum()
        return prior + stats.beta.logpdf(theta, 5, 5) + np.logaddexp(first, second).sum()

    params = {"mu": mcmc.ordered(2), "sigma": mcmc.positive(2), "theta": mcmc.interval(0, 1)}
    return mcmc.Model(log_density, params=params, data=datasets.load_mixture())


def compute_latent_function(rho: float, alpha: float, z: ndarray, x: ndarray) -> ndarray:
    covariance = alpha**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(len(x))
    return np.linalg.cholesky(covariance) @ z


def build_gp() -> mcmc.Model:
    """Counts whose log rate is a Gaussian process."""

    def log_density(rho: float, alpha: float, z: ndarray, x: ndarray, k: ndarray) -> float:
        prior = stats.gamma.logpdf(rho, 25, scale=1 / 4) + stats.halfnorm.logpdf(alpha, scale=2)
        return (
            prior
            + stats.norm.logpdf(z).sum()
            + stats.poisson_log.logpmf(k, compute_latent_function(rho, alpha, z, x)).sum()
        )

    params = {"rho": mcmc.positive(), "alpha": mcmc.positive(), "z": mcmc.real(11)}
    return mcmc.Model(log_density, params=params, data=datasets.load_gp())


def build_hmm() -> mcmc.Model:
    """A hidden Markov model with two states, which the forward algorithm marginalises."""

    def log_density(theta1: ndarray, theta2: ndarray, mu: ndarray, y: ndarray) -> float:
        transition = np.log([theta1, theta2])
        emission = stats.norm.logpdf(y[:, None], mu)

        def update_forward(forward: ndarray, log_emission: ndarray) -> tuple[ndarray, None]:
            return logsumexp(forward[:, None] + transition, axis=0) + log_emission, None

        forward, _ = mcmc.scan(update_forward, emission[0], emission[1:])
        return stats.norm.logpdf(mu, [3, 10]).sum() + logsumexp(forward)

    params = {"theta1": mcmc.simplex(2), "theta2": mcmc.simplex(2), "mu": mcmc.ordered(2, lower=0)}
    return mcmc.Model(log_density, params=params, data=datasets.load_hmm())


def build_lynx() -> mcmc.Model:
    """Pelts of hares and lynxes under the Lotka-Volterra equations, solved with a fixed step."""

    def log_density(theta: ndarray, z_init: ndarray, sigma: ndarray, y: ndarray) -> float:
        def update_state(z: tuple[float, float], _: None) -> tuple[tuple[float, float], ndarray]:
            z = advance_populations(*z, theta, 1 / STEPS_PER_YEAR)
            return z, np.array(z)

        _, states = mcmc.scan(update_state, tuple(z_init), length=(len(y) - 1) * STEPS_PER_YEAR)
        path = np.concatenate([z_init[None], states])[::STEPS_PER_YEAR]
        return (
            stats.norm.logpdf(theta, [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]).sum()
            + stats.lognorm.logpdf(z_init, 1, scale=10).sum()
            + stats.lognorm.logpdf(sigma, 1, scale=np.exp(-1)).sum()
            + stats.lognorm.logpdf(y, sigma, scale=path).sum()
        )

    params = {"theta": mcmc.positive(4), "z_init": mcmc.positive(2), "sigma": mcmc.positive(2)}
    return mcmc.Model(log_density, params=params, data=datasets.load_lynx())


def build_funnel() -> mcmc.Model:
    """The eight schools, centred. Default NUTS is biased in its funnel: a sampler should be accurate, or warn."""

    def log_density(mu: float, tau: float, theta: ndarray, y: ndarray, sigma: ndarray) -> float:
        return (
            stats.norm.logpdf(mu, 0, 5)
            + stats.halfcauchy.logpdf(tau, scale=5)
            + stats.norm.logpdf(theta, mu, tau).sum()
            + stats.norm.logpdf(y, theta, sigma).sum()
        )

    params = {"mu": mcmc.real(), "tau": mcmc.positive(), "theta": mcmc.real(8)}
    return mcmc.Model(log_density, params=params, data=datasets.load_schools())


POSTERIORS: dict[str, Callable[[], mcmc.Model]] = {
    "schools": build_schools,
    "kidiq": build_kidiq,
    "wells": build_wells,
    "diamonds": build_diamonds,
    "radon": build_radon,
    "irt": build_irt,
    "earnings": build_earnings,
    "ar": build_ar,
    "garch": build_garch,
    "mixture": build_mixture,
    "gp": build_gp,
    "hmm": build_hmm,
    "lynx": build_lynx,
    "radon_all": build_radon_all,
    "funnel": build_funnel,
}

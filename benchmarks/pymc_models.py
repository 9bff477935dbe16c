"""The posteriors of `benchmarks.posteriors` in PyMC, with the same parameter names and parameterisation."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from benchmarks import datasets
from benchmarks.runge_kutta import STEPS_PER_YEAR, advance_populations


def build_schools() -> pm.Model:
    data = datasets.load_schools()
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        z = pm.Normal("z", shape=8)
        pm.Normal("y", mu + tau * z, data["sigma"], observed=data["y"])
    return model


def build_kidiq() -> pm.Model:
    data = datasets.load_kidiq()
    with pm.Model() as model:
        beta = pm.Flat("beta", shape=4)
        sigma = pm.HalfCauchy("sigma", 2.5)
        pm.Normal("y", data["X"] @ beta, sigma, observed=data["y"])
    return model


def build_wells() -> pm.Model:
    data = datasets.load_wells()
    with pm.Model() as model:
        b = pm.Flat("b", shape=3)
        pm.Bernoulli("y", logit_p=data["X"] @ b, observed=data["y"])
    return model


def build_diamonds() -> pm.Model:
    data = datasets.load_diamonds()
    with pm.Model() as model:
        b = pm.Normal("b", shape=24)
        intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
        sigma = pm.HalfStudentT("sigma", nu=3, sigma=10)
        pm.Normal("y", intercept + data["X"] @ b, sigma, observed=data["y"])
    return model


def build_radon(dataset: str = "radon_mn") -> pm.Model:
    data = datasets.load_radon(dataset)
    with pm.Model() as model:
        z = pm.Normal("z", shape=int(data["county"].max()) + 1)
        b = pm.Normal("b", 0, 10, shape=2)
        mu = pm.Normal("mu", 0, 10)
        s_a = pm.HalfNormal("s_a", 1)
        s_y = pm.HalfNormal("s_y", 1)
        alpha = mu + s_a * z
        pm.Normal("y", alpha[data["county"]] + data["X"] @ b, s_y, observed=data["y"])
    return model


def build_irt() -> pm.Model:
    data = datasets.load_irt()
    with pm.Model() as model:
        s_t = pm.HalfCauchy("s_t", 2)
        s_a = pm.HalfCauchy("s_a", 2)
        s_b = pm.HalfCauchy("s_b", 2)
        m = pm.Normal("m", 0, 5)
        theta = pm.Normal("theta", 0, s_t, shape=100)
        a = pm.LogNormal("a", 0, s_a, shape=20)
        b = pm.Normal("b", m, s_b, shape=20)
        pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=data["y"])
    return model


def build_earnings() -> pm.Model:
    data = datasets.load_earnings()
    with pm.Model() as model:
        beta = pm.Flat("beta", shape=2)
        sigma = pm.HalfFlat("sigma")
        pm.Normal("y", data["X"] @ beta, sigma, observed=data["y"])
    return model


def build_radon_all() -> pm.Model:
    return build_radon("radon_all")


def build_ar() -> pm.Model:
    y = datasets.load_ar()["y"]
    lagged = np.column_stack([y[4 - k : -1 - k] for k in range(5)])
    with pm.Model() as model:
        alpha = pm.Normal("alpha", 0, 10)
        beta = pm.Normal("beta", 0, 10, shape=5)
        sigma = pm.HalfCauchy("sigma", 2.5)
        pm.Normal("y", alpha + lagged @ beta, sigma, observed=y[5:])
    return model


def build_garch() -> pm.Model:
    data = datasets.load_garch()
    with pm.Model() as model:
        mu = pm.Flat("mu")
        alpha0 = pm.HalfFlat("alpha0")
        alpha1 = pm.Uniform("alpha1", 0, 1)
        beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
        pm.Potential("flat", pt.log1p(-alpha1))  # cancels the normalising constant of beta1's prior
        initial_variance = pt.as_tensor(np.float64(data["sigma1"] ** 2))
        variances = pytensor.scan(
            lambda shock, variance, alpha0, beta1: alpha0 + shock + beta1 * variance,
            sequences=[alpha1 * (data["y"][:-1] - mu) ** 2],
            outputs_info=[initial_variance],
            non_sequences=[alpha0, beta1],
            return_updates=False,
        )
        pm.Normal("y", mu, pt.sqrt(pt.concatenate([initial_variance[None], variances])), observed=data["y"])
    return model


def build_mixture() -> pm.Model:
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        sigma = pm.HalfNormal("sigma", 2, shape=2)
        theta = pm.Beta("theta", 5, 5)
        pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma, observed=datasets.load_mixture()["y"])
    return model


def build_gp() -> pm.Model:
    data = datasets.load_gp()
    with pm.Model() as model:
        rho = pm.Gamma("rho", 25, 4)
        alpha = pm.HalfNormal("alpha", 2)
        z = pm.Normal("z", shape=11)
        covariance = alpha**2 * pt.exp(-((data["x"][:, None] - data["x"]) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(11)
        pm.Poisson("k", pt.exp(pt.linalg.cholesky(covariance) @ z), observed=data["k"])
    return model


def build_hmm() -> pm.Model:
    with pm.Model() as model:
        theta1 = pm.Dirichlet("theta1", np.ones(2))
        theta2 = pm.Dirichlet("theta2", np.ones(2))
        increasing = pm.distributions.transforms.Ordered(positive=True)
        mu = pm.Normal("mu", [3, 10], 1, transform=increasing)
        emission = pm.logp(pm.Normal.dist(mu, 1), datasets.load_hmm()["y"][:, None])
        forward = pytensor.scan(
            lambda log_emission, forward, transition: (
                pt.logsumexp(forward[:, None] + transition, axis=0) + log_emission
            ),
            sequences=[emission[1:]],
            outputs_info=[emission[0]],
            non_sequences=[pt.log(pt.stack([theta1, theta2]))],
            return_updates=False,
        )
        pm.Potential("y", pt.logsumexp(forward[-1]))
    return model


def build_lynx() -> pm.Model:
    y = datasets.load_lynx()["y"]
    with pm.Model() as model:
        prior_mean = np.array([1, 0.05, 1, 0.05])  # The solver overflows at PyMC's default initial point, all ones.
        theta = pm.TruncatedNormal("theta", prior_mean, [0.5, 0.05, 0.5, 0.05], lower=0, initval=prior_mean)
        z_init = pm.LogNormal("z_init", np.log(10), 1, shape=2)
        sigma = pm.LogNormal("sigma", -1, 1, shape=2)
        states = pytensor.scan(
            lambda u, v, *theta: advance_populations(u, v, theta, 1 / STEPS_PER_YEAR),
            outputs_info=[z_init[0], z_init[1]],
            non_sequences=[theta[k] for k in range(4)],
            n_steps=(len(y) - 1) * STEPS_PER_YEAR,
            return_updates=False,
        )
        path = pt.concatenate([z_init[None], pt.stack(states, axis=1)])[::STEPS_PER_YEAR]
        pm.LogNormal("y", pt.log(path), sigma, observed=y)
    return model


def build_funnel() -> pm.Model:
    data = datasets.load_schools()
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, shape=8)
        pm.Normal("y", theta, data["sigma"], observed=data["y"])
    return model


PYMC_MODELS: dict[str, Callable[[], pm.Model]] = {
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

"""Log densities of two parameters, as users write them for emcee. Each has bounds that contain nearly all its mass.

The functions imitate users' code, so their style is part of the test.
"""

import math
from dataclasses import dataclass
from functools import partial
from math import exp, log, pi
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
from scipy import integrate, interpolate, linalg, special

rng = np.random.default_rng(7)
X = np.sort(rng.uniform(0, 4, 25))
ERR = rng.uniform(0.3, 0.6, 25)
Y = 0.8 * X + 1 + ERR * rng.normal(size=25)
DECAY = 3 * np.exp(-0.7 * X) + 0.3 * rng.normal(size=25)
COUNTS = rng.poisson(np.exp(0.3 + 0.4 * X))


class Idiom(NamedTuple):
    fn: object
    bounds: tuple
    args: tuple = ()
    backend: str = "traced"


IDIOMS = {}


def register_idiom(*bounds, args=(), backend="traced"):
    def register_function(fn):
        IDIOMS[fn.__name__] = Idiom(fn, bounds, args, backend)
        return fn

    return register_function


def log_prior(theta):
    m, b = theta
    if 0.0 < m < 0.85 and -5 < b < 5:
        return 0.0
    return -np.inf


def log_likelihood(theta, x, y, yerr):
    m, b = theta
    return -0.5 * np.sum((y - (m * x + b)) ** 2 / yerr**2 + np.log(yerr**2))


@register_idiom((0.2, 0.85), (0, 2.5), args=(X, Y, ERR))
def prior_and_likelihood(theta, x, y, yerr):
    lp = log_prior(theta)
    if not np.isfinite(lp):
        return -np.inf
    return lp + log_likelihood(theta, x, y, yerr)


LOWER, UPPER = np.array([2.5, 0.0]), np.array([6.0, 0.8])


@register_idiom((2.5, 5), (0.3, 0.8))
def any_on_global_bounds(p):
    if np.any(p < LOWER) or (p > UPPER).any():
        return -1e100
    residual = DECAY - p[0] * np.exp(-p[1] * X)
    return -np.dot(residual, residual) / (2 * 0.3**2)


@register_idiom((0.2, 1.4), (0.9, 2.5))
def loop_over_data_with_math(theta):
    total = 0.0
    for i in range(len(X)):
        total += -0.5 * ((Y[i] - theta[0] * X[i] - theta[1]) / ERR[i]) ** 2 - math.log(ERR[i] * math.sqrt(2 * pi))
    return total if theta[1] >= 0.9 else float("-inf")


@register_idiom((0, 1.6), (-1, 3))
def huber_loss(theta):
    loss = 0
    for x, y, s in zip(X, Y, ERR, strict=True):
        r = abs(y - theta[0] * x - theta[1]) / s
        if r <= 1.0:
            loss += 0.5 * r * r
        else:
            loss += r - 0.5
    return -loss


@register_idiom((1.5, 5), (0.05, 0.35))
def zeros_then_fill(theta):
    if not all(low < t < high for t, (low, high) in zip(theta, [(0, 10), (0, 1)], strict=True)):
        return -np.inf
    model = np.zeros(len(X))
    model[0] = theta[0]
    for t in range(1, len(X)):
        model[t] = model[t - 1] * (1 - theta[1])
    return -0.5 * np.sum((DECAY - model) ** 2) / 0.4**2


@register_idiom((0.2, 1.4), (-0.5, 2.5))
def in_place_updates(theta):
    residual = Y.copy()
    residual -= theta[0] * X
    residual[:] -= theta[1]
    residual /= ERR
    residual[residual > 2] = 2 + 0.9 * (residual[residual > 2] - 2)
    return -0.5 * (residual**2).sum()


class Posterior:
    def __init__(self, x, y):
        self.x, self.y, self.params, self.calls = x, y, {}, []

    def set_parameters(self, theta):
        self.params["amplitude"], self.params["rate"] = theta
        self.valid = self.params["rate"] > 0.6

    def predict(self):
        return self.params["amplitude"] * np.exp(-self.params["rate"] * self.x)

    def __call__(self, theta):
        self.set_parameters(theta)
        if not self.valid:
            return -np.inf
        return -0.5 * np.sum(((self.y - self.predict()) / 0.3) ** 2)


IDIOMS["attributes"] = Idiom(Posterior(X, DECAY), ((1.5, 5), (0.6, 1.4)))


@dataclass
class Line:
    slope: float
    intercept: float

    def at(self, x):
        return np.polyval([self.slope, self.intercept], x)


def uniform_prior(value, low, high):
    return -log(high - low) if low <= value <= high else -math.inf


def summed_priors(theta, bounds):
    lp = sum(uniform_prior(t, *bound) for t, bound in zip(theta, bounds, strict=True))
    return lp if lp == -np.inf else lp - 0.5 * np.sum((Y - Line(*theta).at(X)) ** 2 / ERR**2)


IDIOMS["partial"] = Idiom(partial(summed_priors, bounds=[(0.7, 0.9), (0.5, 1.2)]), ((0.7, 0.9), (0.5, 1.2)))


@register_idiom((0.05, 1.5), (0.1, 3))
def inverse_and_determinant(theta):
    amplitude, length = theta
    if amplitude <= 0.05 or amplitude > 1.5 or length < 0.1 or length > 3:
        return -np.inf
    x, r = X[::3], (Y - 0.8 * X - 1)[::3]
    cov = np.diag(ERR[::3] ** 2)
    cov += amplitude**2 * np.exp(-0.5 * np.subtract.outer(x, x) ** 2 / length**2)
    return -0.5 * (r.dot(np.linalg.inv(cov)).dot(r) + np.log(np.linalg.det(cov)))


@register_idiom((-1, 1), (-3, 3))
def cholesky_in_a_try(theta):
    cov = np.array([[1, theta[0]], [theta[0], 1]])
    try:
        factor = linalg.cholesky(cov, lower=True)
    except linalg.LinAlgError:
        return -np.inf
    z = linalg.solve_triangular(factor, np.array([DECAY[10:20], DECAY[15:] * 4]) - theta[1], lower=True)
    return -0.5 * np.sum(z**2) - 10 * np.log(np.diag(factor)).sum()


@register_idiom((0, 6), (0, 14))
def catching_everything(theta):
    try:
        return 2 * log(theta[0]) - 3 * theta[0] + log(theta[1]) - 1.2 * theta[1] - exp(-theta[0] * theta[1])
    except Exception:
        return -np.inf


@register_idiom((-0.5, 2.2), (0, 0.9))
def scipy_distributions(theta):
    lp = scipy.stats.norm(0, 2).logpdf(theta[0]) + scipy.stats.halfnorm.logpdf(theta[1], scale=0.3)
    return lp + scipy.stats.norm.logpdf(np.log1p(COUNTS), loc=theta[0] + theta[1] * X, scale=0.5).sum()


@register_idiom((0, 1), (0.2, 1.4))
def outlier_mixture(theta):
    fraction, slope = theta
    if fraction < 0 or fraction > 1:
        return -np.inf
    good = np.log(1 - fraction) - 0.5 * ((Y - slope * X - 1) / ERR) ** 2 - np.log(ERR)
    bad = np.log(fraction) - 0.5 * ((Y - 2) / 2) ** 2 - np.log(2)
    return special.logsumexp([good, bad], axis=0).sum()


@register_idiom((0.5, 3.5), (0, 2))
def elementwise_selection(theta):
    knee, slope = theta[0], theta[-1]
    if not (0.5 < knee < 3.5) or not (0 < slope < 2):
        return -np.inf
    model = np.where(knee > X, 1 + 0.8 * X, 1 + 0.8 * knee + slope * (X - knee))
    return -0.5 * np.sum(np.clip(Y - model, -3, 3) ** 2 / ERR**2)


GRID = np.linspace(-2, 6, 60)
TEMPLATE = interpolate.interp1d(GRID, np.exp(-0.7 * GRID), bounds_error=False, fill_value=0.0)


@register_idiom((-1, 1), (1, 8))
def interpolation(theta):
    shift, height = theta
    if abs(shift) > 1 or not 1 < height < 8:
        return -np.inf
    model = height * TEMPLATE(X + shift) + np.interp(shift, [-1, 0, 1], [0.1, 0, 0.05])
    return -0.5 * np.sum((DECAY - model) ** 2) / 0.5**2


@register_idiom((-5, 5), (-5, 5))
def one_element_array_and_ordering(theta):
    if theta[0] > theta[1]:
        return -np.inf
    return -0.5 * (theta[:1] ** 2 + theta[1:] ** 2)


@register_idiom((-0.8, 1.4), (-0.1, 0.9), args=(pd.DataFrame({"x": X, "n": COUNTS}, index=np.arange(25)[::-1]),))
def data_frame_and_special_functions(theta, table):
    terms = []
    for start in range(0, len(table), 5):
        part = table.iloc[start : start + 5]
        rate = np.exp(theta[0] + theta[1] * part.x.values)
        terms.append(np.sum(special.xlogy(part["n"].to_numpy(), rate) - rate - special.gammaln(part.n.values + 1)))
    return np.sum(terms)


@register_idiom((1.5, 5), (0.2, 1.4))
def euler_steps_with_a_break(theta):
    state, path, step = float(theta[0]), [], 0
    while step < 24:
        path.append(state)
        state = max(state - theta[1] * state * (X[step + 1] - X[step]), 0.0)
        step += 1
        if state > 1e3:
            break
    else:
        return -0.5 * np.sum((np.array(path) - DECAY[:24]) ** 2) / 0.3**2 - (0 if 0.2 < theta[1] < 1.4 else np.inf)
    return -np.inf


@register_idiom((0, 0.9), (0.2, 3), backend="numba")
def iterating_until_converged(theta):
    e, anomaly = theta[0], theta[1]
    if not (0 <= e < 0.9 and 0.2 < anomaly < 3):
        return -np.inf
    guess = anomaly
    while abs(guess - e * math.sin(guess) - anomaly) > 1e-12:
        guess -= (guess - e * math.sin(guess) - anomaly) / (1 - e * math.cos(guess))
    return -0.5 * ((guess - 1.5) / 0.3) ** 2


@register_idiom((1.5, 5), (0.2, 1.5), backend="python")
def ode_solver(theta):
    if min(theta) <= 0:
        return -np.inf
    path = integrate.odeint(lambda u, t: -theta[1] * u, theta[0], X[::2], rtol=1e-5)[:, 0]
    return -0.5 * np.sum((path - DECAY[::2]) ** 2) / 0.25**2


@register_idiom((0.2, 1.4), (-0.5, 2.5), backend="python")
def external_program_and_a_log(theta, log=[]):  # noqa: B006
    request = f"{theta[0]:.17g} {theta[1]:.17g}"
    log[:] = [request]
    slope, intercept = map(float, request.split())
    return -0.5 * np.sum(((Y - slope * X - intercept) / ERR) ** 2)

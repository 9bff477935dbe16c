"""The univariate distributions, with edge values for each of their arguments."""

import itertools

import numpy as np

INF = np.inf
NAN = np.nan
X = [-INF, -3, -1, 0, 0.25, 1, 1.5, 4, INF, NAN]
LOC = [-1, 0, NAN]
SCALE = [-1, 0, 0.5, 1, NAN]
K = [-INF, -1, 0, 0.5, 1, 2, 5, 6, INF, NAN]
SHIFT = [0, 1]
SHAPE = [-0.5, 0, 0.3, 1, 4.5, NAN]
P = [-0.1, 0, 0.3, 1, 1.1, NAN]
N = [-1, 0, 2.5, 5, NAN]
LOGIT = [-INF, -2, 0, 3, NAN]

CONTINUOUS = {  # values of the shape parameters
    **dict.fromkeys(["norm", "halfnorm", "cauchy", "halfcauchy", "laplace", "logistic", "uniform", "expon"], ()),
    **dict.fromkeys(["lognorm", "gamma", "invgamma", "chi2", "weibull_min", "pareto", "vonmises"], (SHAPE,)),
    "gumbel_r": (),
    "t": ([*SHAPE, INF],),
    "skewnorm": ([-2, 0, 0.5, INF, NAN],),
    "truncnorm": ([-INF, -1, 0, 2, NAN], [-1, 1.5, INF]),
    "loguniform": ([-1, 0, 0.25, 2], [0.25, 4, NAN]),
    "beta": (SHAPE, SHAPE),
}
DISCRETE = {
    "bernoulli": (P,),
    "bernoulli_logit": ([*LOGIT, INF],),
    "binom": (N, P),
    "binom_logit": (N, [*LOGIT, INF]),
    "poisson": (SHAPE,),
    "poisson_log": (LOGIT,),
    "nbinom": (SHAPE, P),
    "nbinom_mean": (SHAPE, SHAPE),
    "nbinom_log": (LOGIT, SHAPE),
    "geom": (P,),
    "betabinom": (N, SHAPE, SHAPE),
}
UNIVARIATE = CONTINUOUS | DISCRETE


def make_argument_grid(name):
    axes = (X, *CONTINUOUS[name], LOC, SCALE) if name in CONTINUOUS else (K, *DISCRETE[name], SHIFT)
    return np.array(list(itertools.product(*axes)), float)

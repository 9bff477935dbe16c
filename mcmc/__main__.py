"""`python -m mcmc`: fit the eight schools data (Rubin 1981), and report on the draws in words and a figure."""

from typing import Any

import arviz as az
import numpy as np
from matplotlib.figure import Figure

import mcmc
from mcmc import stats

FIGURE = "eight_schools.png"
SCHOOLS = list("ABCDEFGH")
EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18])


def schools(mu: Any, tau: Any, z: Any, y: np.ndarray, sigma: np.ndarray) -> Any:
    prior = stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, scale=5) + stats.norm.logpdf(z).sum()
    return prior + stats.norm.logpdf(y, mu + tau * z, sigma).sum()


def main() -> None:
    params = {"mu": mcmc.real(), "tau": mcmc.positive(), "z": mcmc.real(8, dims="school")}
    model = mcmc.Model(schools, params, data={"y": EFFECTS, "sigma": ERRORS}, coords={"school": SCHOOLS})
    idata = mcmc.sample(model, seed=1)
    print(az.summary(idata))

    report = mcmc.convergence(idata, model, seed=1)
    print(f"\n{report}")
    figure = Figure(figsize=(7, 6), layout="constrained")
    report.plot(figure.subplots(2, sharex=True))
    figure.savefig(FIGURE, dpi=110)
    print(f"\nSaved {FIGURE}")


if __name__ == "__main__":
    main()

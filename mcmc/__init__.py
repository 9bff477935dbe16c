"""Fast Metropolis-Hastings sampling of NumPy log densities."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import mcmc.utils.shadowing  # noqa: F401 (it must run before `samplers` or `diagnostics` is imported)
from mcmc.utils.garbage_collection import pause_garbage_collection

with pause_garbage_collection():
    from diagnostics.convergence.unbiased_average import unbiased_average
    from diagnostics.distances.sample_distances import tv_distance, wasserstein_distance
    from diagnostics.estimators.burn_in import burn_in
    from diagnostics.estimators.ergodic_average import ergodic_average
    from diagnostics.estimators.multivariate_ess import multivariate_ess
    from diagnostics.theory.autoregressive import AutoregressiveChain
    from diagnostics.theory.bound import Bound, HypothesisError
    from diagnostics.theory.constants import density_minorization, derivative_test, estimate_contraction, estimate_drift
    from diagnostics.theory.contraction import contraction_bound, generalized_contraction_bound, wasserstein_to_tv
    from diagnostics.theory.coupling import (
        coupling_bound,
        doeblin_bound,
        law_tv,
        law_wasserstein,
        maximal_coupling,
        shift_coupling_bound,
    )
    from diagnostics.theory.drift import (
        Drift,
        baxendale_bound,
        baxendale_floor,
        roberts_rosenthal_bound,
        rosenthal_bound,
        rosenthal_floor,
    )
    from diagnostics.theory.plots import plot_bounds
    from diagnostics.theory.simple_walk import SimpleWalk
    from mcmc import stats
    from mcmc.api.convergence import convergence
    from mcmc.api.derive import derive
    from mcmc.api.random_map import random_map
    from mcmc.api.sample import sample
    from mcmc.compiler.frontend.scan import scan
    from mcmc.model.model import Model
    from mcmc.model.parameters import cholesky_corr, integer, interval, ordered, positive, real, simplex
    from mcmc.model.wrappers import vectorized, with_gradient
    from mcmc.monitoring.checks import ConvergenceWarning
    from mcmc.storage.checkpoint import read_checkpoint
    from samplers.proposals.barker import Barker
    from samplers.proposals.composite import Cycle, Mixture
    from samplers.proposals.custom import Proposal
    from samplers.proposals.differential_evolution import DifferentialEvolution
    from samplers.proposals.hamiltonian import Hamiltonian
    from samplers.proposals.independence import Independence
    from samplers.proposals.integer_walk import IntegerWalk
    from samplers.proposals.langevin import Langevin
    from samplers.proposals.metropolis import Metropolis, MetropolisHastings, Tempering
    from samplers.proposals.random_walk import RandomWalk

if TYPE_CHECKING:
    from diagnostics.finite.chain import FiniteChain
    from mcmc.api.check_proposal import check_proposal

_SLOW_TO_IMPORT = {"FiniteChain": "diagnostics.finite.chain", "check_proposal": "mcmc.api.check_proposal"}


def __getattr__(name: str) -> Any:
    if name not in _SLOW_TO_IMPORT:
        raise AttributeError(f"module 'mcmc' has no attribute {name!r}")
    return getattr(import_module(_SLOW_TO_IMPORT[name]), name)


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "AutoregressiveChain",
    "Barker",
    "Bound",
    "ConvergenceWarning",
    "Cycle",
    "DifferentialEvolution",
    "Drift",
    "FiniteChain",
    "Hamiltonian",
    "HypothesisError",
    "Independence",
    "IntegerWalk",
    "Langevin",
    "Metropolis",
    "MetropolisHastings",
    "Mixture",
    "Model",
    "Proposal",
    "RandomWalk",
    "SimpleWalk",
    "Tempering",
    "baxendale_bound",
    "baxendale_floor",
    "burn_in",
    "check_proposal",
    "cholesky_corr",
    "contraction_bound",
    "convergence",
    "coupling_bound",
    "density_minorization",
    "derivative_test",
    "derive",
    "doeblin_bound",
    "ergodic_average",
    "estimate_contraction",
    "estimate_drift",
    "generalized_contraction_bound",
    "integer",
    "interval",
    "law_tv",
    "law_wasserstein",
    "maximal_coupling",
    "multivariate_ess",
    "ordered",
    "plot_bounds",
    "positive",
    "random_map",
    "read_checkpoint",
    "real",
    "roberts_rosenthal_bound",
    "rosenthal_bound",
    "rosenthal_floor",
    "sample",
    "scan",
    "shift_coupling_bound",
    "simplex",
    "stats",
    "tv_distance",
    "unbiased_average",
    "vectorized",
    "wasserstein_distance",
    "wasserstein_to_tv",
    "with_gradient",
]

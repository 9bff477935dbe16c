"""Kernels with fixed settings, run directly on the engine, and statistical tests of them."""

from dataclasses import dataclass

import numpy as np
import scipy.stats

import mcmc
from mcmc.backends.proposal_space import make_parameter_space
from mcmc.compiler.frontend.tracing import trace
from mcmc.compiler.pipeline import compile_target
from samplers.estimation.metric import Metric
from samplers.proposals import hamiltonian, random_walk
from samplers.proposals.base import Move, SingleProposal
from samplers.proposals.kernel_builder import KernelBuilder
from samplers.runtime.engine import DrawBuffer, Engine
from samplers.simd.random import seed_streams
from tests.support.helpers import load_mutant

CHAIN_COUNT = 100_000
MIXING_MATRIX = np.array([[1.0, 0.0, 0.0], [0.8, 0.6, 0.0], [-1.0, 2.0, 3.0]])
SKEWED = scipy.stats.loggamma(2)


def compute_flat_logp(x):
    return 0 * x.sum()


def compute_skewed_logp(x):
    z = np.linalg.inv(MIXING_MATRIX) @ x
    return np.sum(2 * z - np.exp(z))


@dataclass(frozen=True, eq=False, repr=False)
class FixedProposal(SingleProposal):
    """A move whose settings are chosen by the test."""

    move: Move
    step_size: float
    coupling_address: int = 0

    def initialize_move(self, x, gradient):
        return self.move, self.step_size

    def get_coupling_address(self):
        return self.coupling_address


def prepare_engine(log_density, x, proposal, seed=1):
    """Return an engine, chains at the rows of `x`, and the initial kernel of `proposal`, with its coupling."""
    target = compile_target(*trace(log_density, x.shape[1]), with_gradient=True)
    model = mcmc.Model(log_density, {"x": mcmc.real(x.shape[1])})
    builder = KernelBuilder(proposal, make_parameter_space(model, target, x))
    chains = builder.make_chains(x, *target(x), np.random.SeedSequence(seed))
    return Engine(target, cores=1), chains, builder.build_kernel([builder.initialize_tuning(chains)], is_coupled=True)


def run_move(log_density, x, move, step_size, draw_count):
    engine, chains, kernel = prepare_engine(log_density, x, FixedProposal(move, step_size))
    with engine:
        return engine.advance(DrawBuffer.allocate(len(x), draw_count, x.shape[1]), chains, kernel)


def load_hamiltonian_mutant(import_chain, original, replacement, directory):
    """Mutate the first module of `import_chain`, and make each later one, then `hamiltonian`, import the mutant."""
    for index, module in enumerate([*import_chain, hamiltonian]):
        subdirectory = directory / f"{directory.name}_{index}"
        subdirectory.mkdir()
        mutant = load_mutant(module, original, replacement, subdirectory)
        original = f"from {module.__name__} import"
        replacement = f"from {mutant.__name__} import"
    return mutant


def compute_invariance_p_value(move, step_size):
    """Start chains at exact draws, move them, and test whether their distribution has changed."""
    x = SKEWED.rvs((CHAIN_COUNT, 3), random_state=0) @ MIXING_MATRIX.T
    final_x = run_move(compute_skewed_logp, x, move, step_size, 20).values[:, -1]
    assert np.mean(final_x != x) > 0.9
    return min(scipy.stats.kstest(z, SKEWED.cdf).pvalue for z in np.linalg.solve(MIXING_MATRIX, final_x.T))


def make_packed_metric():
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 2)))[0]
    return Metric(np.array([0.7, 1.0, 2.0]), np.array([3.0, 0.4]), directions).pack()


def make_initial_move(proposal, dim=3):
    return proposal.initialize_move(np.zeros((1, dim)), np.zeros((1, dim)))[0]


def make_walk_move(steps="normal"):
    move = make_initial_move(mcmc.RandomWalk(steps=steps))
    return move._replace(settings=np.r_[move.settings[: random_walk.METRIC], make_packed_metric()])


def make_leapfrog_move(step_count=4):
    move = make_initial_move(hamiltonian.Trajectory())
    move.settings[hamiltonian.STEP_COUNT] = step_count
    move.settings[hamiltonian.RETRY] = True
    return move._replace(settings=np.r_[move.settings[: hamiltonian.METRIC], make_packed_metric()])


def make_barker_move():
    return make_initial_move(mcmc.Barker())._replace(settings=make_packed_metric())


def run_coupled_and_uncoupled(engine, chains, kernel):
    """Advance consecutive pairs of `chains` by one coupled iteration, and by one uncoupled one with new streams.

    Both results have one row for each pair, with the two positions side by side.
    """
    pair_count = len(chains) // 2
    dim = engine.target.dim
    pairs = chains.copy().reshape(pair_count, 2)
    with engine:
        coupled = engine.advance(DrawBuffer.allocate(pair_count, 1, 2 * dim + 1), pairs, kernel)
        chains["stream"] = seed_streams(np.random.SeedSequence(2), len(chains))
        uncoupled = engine.advance(DrawBuffer.allocate(2 * pair_count, 1, dim), chains, kernel)
    return coupled.values[:, 0, :-1], uncoupled.values.reshape(pair_count, 2 * dim)


def compute_min_p_value(coupled, uncoupled):
    """Return the smallest p-value of two-sample Kolmogorov-Smirnov tests between corresponding columns."""
    columns = zip(coupled.T, uncoupled.T, strict=True)
    return min(scipy.stats.ks_2samp(first, second, method="asymp").pvalue for first, second in columns)

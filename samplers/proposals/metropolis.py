"""The samplers: a proposal and the rule that accepts or rejects it."""

from dataclasses import dataclass, replace

from samplers.proposals.base import BaseProposal


@dataclass(frozen=True, eq=False)
class MetropolisHastings:
    """Accept y, proposed from x, with probability min(1, p(y) q(x | y) / (p(x) q(y | x))).

    Parameters
    ----------
    proposal
        Such as `RandomWalk()` or `Hamiltonian()`.
    """

    proposal: BaseProposal

    def __post_init__(self) -> None:
        if not isinstance(self.proposal, BaseProposal):
            raise TypeError(f"{type(self).__name__} takes a proposal, such as RandomWalk(); got {self.proposal!r}")


@dataclass(frozen=True, eq=False)
class Metropolis(MetropolisHastings):
    """Accept y, proposed from x, with probability min(1, p(y) / p(x)).

    Parameters
    ----------
    proposal
        A symmetric proposal, such as `RandomWalk()`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.proposal.is_symmetric:
            raise ValueError(f"Metropolis needs a symmetric proposal: use MetropolisHastings({self.proposal!r})")


@dataclass(frozen=True, eq=False)
class Tempering:
    """Non-reversible parallel tempering (Syed et al. 2022), which carries chains between far-apart modes.

    Each chain has a replica at each temperature level, on targets that range from the posterior to a wide normal
    distribution, and adjacent replicas swap their points. Warm-up chooses the levels, and tunes the sampler for each.

    Parameters
    ----------
    sampler
        The sampler at each level; by default, the one that `sample` would choose.
    reach
        The width of that normal, in standard deviations of the mode where warm-up begins; it is at least `reach` / 10
        on the unconstrained scale. Modes much further away than this are not found.
    """

    sampler: MetropolisHastings | None = None
    reach: float = 100.0

    def __post_init__(self) -> None:
        if not isinstance(self.sampler, MetropolisHastings | None):
            raise TypeError(f"Tempering takes a sampler, such as Metropolis(RandomWalk()); got {self.sampler!r}")
        if not 1 <= self.reach < float("inf"):
            raise ValueError(f"reach must be a finite number of at least 1, got {self.reach!r}")


Sampler = MetropolisHastings | Tempering


def get_proposal(sampler: Sampler | None) -> BaseProposal | None:
    """Return the proposal of `sampler`, or None if the default is to be used."""
    inner = sampler.sampler if isinstance(sampler, Tempering) else sampler
    return None if inner is None else inner.proposal


def with_proposal(sampler: Sampler | None, proposal: BaseProposal) -> Sampler:
    """Return `sampler`, with `proposal` if it has none."""
    if isinstance(sampler, Tempering):
        return replace(sampler, sampler=sampler.sampler or MetropolisHastings(proposal))
    return sampler or MetropolisHastings(proposal)

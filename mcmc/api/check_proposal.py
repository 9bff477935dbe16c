"""`check_proposal`: run the tests that the built-in proposals pass on any proposal."""

import itertools
from collections.abc import Mapping

import numpy as np

from mcmc.api.proposal_parameters import VECTOR_SIZES, infer_params, list_supports
from mcmc.api.proposal_report import Check, ProposalReport
from mcmc.api.proposal_test_case import ProposalTestCase
from mcmc.model.transforms import Parameter
from mcmc.utils.validation import check_count
from samplers.proposals.base import BaseProposal
from samplers.proposals.callbacks import share_compiled_callbacks


class _UnsupportedTargetError(Exception):
    """The proposal is not defined on any inferred parameters."""


def check_proposal(
    proposal: BaseProposal, params: Mapping[str, Parameter] | None = None, *, seed: int | None = None
) -> ProposalReport:
    """Test that a proposal's `log_q` matches its `draw`, and that it leaves known target distributions invariant.

    A correct proposal fails at most once in 1,000 checks, provided that it can move on targets with a standard
    deviation of about 1. A pass is evidence and not proof: a small error, or one far from these targets, can be missed.

    Parameters
    ----------
    proposal
        Any proposal, or a `Mixture` or `Cycle` of them.
    params
        Declarations, as for `Model`, on which a skewed and a correlated target are built. Parameters that the
        proposal does not update get a random walk. By default they are inferred, with the names in its `on`: vectors
        of up to three reals (positive ones, if it needs that) or integers, and a third target has bounds on both sides.
    seed
        The same seed gives the same report.

    Returns
    -------
    ProposalReport
        With `passed`, `failed`, `inconclusive` and `p_values`. Printed, it says what failed and the likely cause.
    """
    if not isinstance(proposal, BaseProposal):
        raise TypeError(f"check_proposal takes a proposal, such as Proposal(draw, log_q); got {proposal!r}")
    check_count("seed", seed, 0)
    rng = np.random.default_rng(seed)
    report = ProposalReport(checks=[], movement={}, skipped={})
    target_names = ["skewed", "correlated", "bounded"] if params is None else ["skewed", "correlated"]
    with share_compiled_callbacks():
        for name in target_names:
            try:
                case = (
                    _infer_test_case(proposal, name, rng)
                    if params is None
                    else ProposalTestCase(proposal, params, name, rng)
                )
            except _UnsupportedTargetError as error:
                report.skipped[name] = str(error)
                continue
            case.run_warm_up()
            report.checks.extend(case.check_user_proposals())
            p_value, report.movement[name] = case.check_invariance()
            report.checks.append(Check("invariance", name, p_value))
    if not report.checks:
        raise ValueError(f"no built-in target suits {proposal!r}, so give params: {report.skipped['skewed']}")
    return report


def _infer_test_case(proposal: BaseProposal, name: str, rng: np.random.Generator) -> ProposalTestCase:
    """Use the longest vectors that `proposal` accepts, and the widest support on which it is defined."""
    reasons = []
    for size, support in itertools.product(VECTOR_SIZES, list_supports(is_bounded=name == "bounded")):
        try:
            with np.errstate(all="ignore"):
                case = ProposalTestCase(proposal, infer_params(proposal, size, *support), name, rng)
            if case.is_defined():
                return case
            reasons.append("draw or log_q returns NaN on it")
        except (ValueError, IndexError, TypeError) as error:
            reasons.append(str(error))
    raise _UnsupportedTargetError(reasons[0])

"""The context and the work rows of a Hamiltonian move, which its integrator and boundary handling share."""

from samplers.kernel.layout import POINT_FIELDS
from samplers.kernel.records import Fields, define_locator, define_row_counter
from samplers.kernel.target import EntryPoint

BOUNDS, DEPTH_FUNCTION, DEPTH_DATA = range(3)
"""The context: the addresses of the coordinates' bounds and of the entry point of `Target.penalty_depth`, or 0."""

# Each vector has `Block.dim` rows, in units of the metric's scales.
_VECTOR_FIELDS: Fields = {
    "momentum": "size",
    "velocity": "size",
    "normal": "size",
    "saved_momentum": "size",
    "depth_call": 0,  # where `_DEPTH_CALL_FIELDS` begin
}
_DEPTH_CALL_FIELDS: Fields = {**POINT_FIELDS, "failed": 1, "scratch": 0}
"""The arguments of `Target.penalty_depth`, whose `logp` is the depth and whose `gradient` is the normal."""

locate_vectors = define_locator("TrajectoryVectors", _VECTOR_FIELDS)
locate_depth_call = define_locator("DepthCall", _DEPTH_CALL_FIELDS)
_count_vector_rows = define_row_counter(_VECTOR_FIELDS)
_count_depth_call_rows = define_row_counter(_DEPTH_CALL_FIELDS)


def count_work_rows(dim: int, penalty_depth: EntryPoint) -> int:
    return _count_vector_rows(dim) + _count_depth_call_rows(penalty_depth.dim) + penalty_depth.scratch_rows

"""LLVM vectors with Python's operators, so that formulas which emit code read like formulas."""

from collections.abc import Callable
from dataclasses import dataclass

from llvmlite import ir

LANES = 8
"""Chains in a block. LLVM splits the vectors to fit the processor's registers."""

DOUBLE = ir.DoubleType()
INT = ir.IntType(64)
FLOATS = ir.VectorType(DOUBLE, LANES)
INTS = ir.VectorType(INT, LANES)
MASK = ir.VectorType(ir.IntType(1), LANES)

BinaryMethod = Callable[["Vector", "Vector | float"], "Vector"]


def _make_arithmetic(
    float_instruction: str | None, integer_instruction: str | None, is_reflected: bool = False
) -> BinaryMethod:
    def method(self: Vector, other: Vector | float) -> Vector:
        operands = [self.value, self.coerce(other).value]
        if is_reflected:
            operands.reverse()
        if self.value.type == FLOATS:
            # Fused multiply-add is the only fast-math flag: infinities and NaN keep their meaning.
            return self.wrap(getattr(self.builder, str(float_instruction))(*operands, flags=("contract",)))
        return self.wrap(getattr(self.builder, str(integer_instruction))(*operands))

    return method


def _make_comparison(symbol: str) -> BinaryMethod:
    def method(self: Vector, other: Vector | float) -> Vector:
        compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        return self.wrap(compare(symbol, self.value, self.coerce(other).value))

    return method


@dataclass(frozen=True, eq=False)
class Vector:
    """One double, unsigned integer or boolean per lane. Each operation appends an instruction."""

    builder: ir.IRBuilder
    value: ir.Value

    @classmethod
    def splat(cls, builder: ir.IRBuilder, scalar: ir.Value) -> Vector:
        """Broadcast `scalar` to every lane."""
        empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
        first = builder.insert_element(empty, scalar, INT(0))
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        return cls(builder, builder.shuffle_vector(first, empty, zeros))

    @classmethod
    def load(cls, builder: ir.IRBuilder, rows: ir.Value, index: ir.Value) -> Vector:
        return cls(builder, builder.load(builder.gep(rows, [index]), align=8))

    def store(self, rows: ir.Value, index: ir.Value) -> None:
        self.builder.store(self.value, self.builder.gep(rows, [index]), align=8)

    def wrap(self, value: ir.Value) -> Vector:
        return Vector(self.builder, value)

    def coerce(self, other: Vector | float) -> Vector:
        """Return `other` if it is a vector, else a constant of this vector's type."""
        return other if isinstance(other, Vector) else self.wrap(ir.Constant(self.value.type, other))

    __add__ = _make_arithmetic("fadd", "add")
    __radd__ = _make_arithmetic("fadd", "add", is_reflected=True)
    __sub__ = _make_arithmetic("fsub", "sub")
    __rsub__ = _make_arithmetic("fsub", "sub", is_reflected=True)
    __mul__ = _make_arithmetic("fmul", "mul")
    __rmul__ = _make_arithmetic("fmul", "mul", is_reflected=True)
    __truediv__ = _make_arithmetic("fdiv", None)
    __rtruediv__ = _make_arithmetic("fdiv", None, is_reflected=True)
    __and__ = _make_arithmetic(None, "and_")
    __or__ = _make_arithmetic(None, "or_")
    __xor__ = _make_arithmetic(None, "xor")
    __lshift__ = _make_arithmetic(None, "shl")
    __rshift__ = _make_arithmetic(None, "lshr")
    __lt__ = _make_comparison("<")
    __le__ = _make_comparison("<=")
    __gt__ = _make_comparison(">")
    __ge__ = _make_comparison(">=")
    equals = _make_comparison("==")
    not_equals = _make_comparison("!=")

    def __neg__(self) -> Vector:
        return self.wrap(self.builder.fneg(self.value))

    def __invert__(self) -> Vector:
        return self ^ 1

    def __abs__(self) -> Vector:
        return self.call_intrinsic("fabs")

    def call_intrinsic(self, name: str, *others: Vector) -> Vector:
        """Apply `llvm.<name>` to this vector and `others`."""
        arguments = [self.value, *(other.value for other in others)]
        signature = ir.FunctionType(FLOATS, [FLOATS] * len(arguments))
        function = self.builder.module.declare_intrinsic(f"llvm.{name}.v{LANES}f64", fnty=signature)
        return self.wrap(self.builder.call(function, arguments))

    def to_bits(self) -> Vector:
        return self.wrap(self.builder.bitcast(self.value, INTS))

    def from_bits(self) -> Vector:
        return self.wrap(self.builder.bitcast(self.value, FLOATS))

    def select(self, if_true: Vector | float, if_false: Vector | float) -> Vector:
        """Choose between doubles, lane by lane, with this vector as the mask."""
        floats = self.wrap(ir.Constant(FLOATS, None))
        return self.wrap(self.builder.select(self.value, floats.coerce(if_true).value, floats.coerce(if_false).value))

"""Several rows side by side in a vector register. Arithmetic on them writes LLVM instructions.

So an operation's code, run once on `Lanes`, becomes its machine code, vectorised by construction.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeAlias, TypeVar, cast

from llvmlite import ir

DOUBLE, INTEGER = ir.DoubleType(), ir.IntType(64)

Operand: TypeAlias = "Lanes | float"
Writer = TypeVar("Writer", bound=Callable[..., Any])


def _arithmetic(of_floats: str, of_integers: str = "", swapped: bool = False) -> Any:
    def method(self: Lanes, other: Operand) -> Lanes:
        if of_floats == "fmul" and not isinstance(other, Lanes) and other == 1:
            return self
        write = getattr(self.builder, of_floats if self.element == DOUBLE else of_integers)
        operands = self.value, self.like(other).value
        result = Lanes(self.builder, write(*(operands[::-1] if swapped else operands)))
        if of_floats == "fsub" and not swapped and isinstance(other, int) and other > 0:
            result.lowered = self, other
        return result

    return method


def _comparison(sign: str) -> Any:
    def method(self: Lanes, other: Operand) -> Lanes:
        builder = self.builder
        of_floats = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        write = of_floats if self.element == DOUBLE else builder.icmp_signed
        return Lanes(builder, write(sign, self.value, self.like(other).value))

    return method


class Lanes:
    """A vector of floats, 64-bit integers or truth values."""

    # If these are other lanes less a whole number: those and the number. Slopes of powers ask.
    lowered: tuple[Lanes, int] | None = None

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.width, self.element = value.type.count, value.type.element

    def like(self, other: Operand, element: Any = None) -> Lanes:
        """Return `other` as lanes of this width. A plain number is repeated in each."""
        if isinstance(other, Lanes):
            return other
        element = element or self.element
        text = float(other).hex() if element == DOUBLE else str(int(other))
        return Lanes(self.builder, _constant(text, element, self.width))

    def viewed_as(self, element: Any) -> Lanes:
        kind = ir.VectorType(element, self.width)
        return Lanes(self.builder, self.builder.bitcast(self.value, kind))

    def any(self) -> Any:
        """Return whether any lane is true, as one LLVM truth value to branch on."""
        packed = self.builder.bitcast(self.value, ir.IntType(self.width))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", swapped=True)
    __and__ = __rand__ = _arithmetic("", "and_")
    __or__ = __ror__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __invert__(self) -> Lanes:
        return Lanes(self.builder, self.builder.xor(self.value, self.like(1).value))

    def __neg__(self) -> Lanes:
        return Lanes(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> Lanes:
        return instruction("fabs", self)

    def __pow__(self, exponent: int) -> Lanes:
        if exponent == 1:
            return self
        root = self ** (exponent // 2)
        power: Lanes = root * root * self if exponent % 2 else root * root
        return power

    def __bool__(self) -> bool:
        raise TypeError("Rows differ, so code for them cannot branch. Use select.")


@lru_cache(maxsize=4096)
def _constant(text: str, element: Any, width: int) -> Any:
    """Return a number repeated in every lane. It comes as text, since -0 equals 0 as a key."""
    one = element(float.fromhex(text) if element == DOUBLE else int(text))
    return ir.Constant(ir.VectorType(element, width), [one] * width)


def repeated(builder: Any, number: Any, width: int) -> Lanes:
    """Return one LLVM number, repeated in every lane."""
    blank = ir.Constant(ir.VectorType(number.type, width), None)
    first = builder.insert_element(blank, number, INTEGER(0))
    lanes = ir.Constant(ir.VectorType(ir.IntType(32), width), [0] * width)
    return Lanes(builder, builder.shuffle_vector(first, blank, lanes))


def floats(*operands: Operand) -> list[Lanes]:
    """Return all operands as `Lanes`, repeating plain numbers. At least one must be `Lanes`."""
    model = next(operand for operand in operands if isinstance(operand, Lanes))
    return [model.like(operand, DOUBLE) for operand in operands]


def _declared(module: Any, name: str, kind: Any, arity: int) -> Any:
    return module.globals.get(name) or ir.Function(
        module, ir.FunctionType(kind, [kind] * arity), name
    )


def _written_before(builder: Any) -> dict[object, Any]:
    known: dict[object, Any] = vars(builder).setdefault("written_before", {})
    return known


def shared(write: Writer) -> Writer:
    """Make a function write its instructions only once for the same operands.

    A value and its slopes often need the same exponential or logarithm.
    """

    @wraps(write)
    def once(*operands: Lanes) -> Any:
        known = _written_before(operands[0].builder)
        key = write, *(operand.value for operand in operands)
        if key not in known:
            known[key] = write(*operands)
        return known[key]

    return cast(Writer, once)


def instruction(name: str, *operands: Operand) -> Lanes:
    """Call one of LLVM's exactly rounded functions, such as sqrt."""
    first, *_ = lanes = floats(*operands)
    full_name = f"llvm.{name}.v{first.width}f64"
    function = _declared(first.builder.module, full_name, first.value.type, len(operands))
    return Lanes(first.builder, first.builder.call(function, [one.value for one in lanes]))


def library_call(name: str, *operands: Operand) -> Lanes:
    """Call a function of the C library, for one lane after another."""
    first, *_ = lanes = floats(*operands)
    module = first.builder.module
    function = _declared(module, f"{name}.lanes", first.value.type, len(lanes))
    if function.is_declaration:
        _write_lane_by_lane(function, _declared(module, name, DOUBLE, len(lanes)), first.width)
    return Lanes(first.builder, first.builder.call(function, [one.value for one in lanes]))


def _write_lane_by_lane(function: Any, scalar: Any, width: int) -> None:
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    result = function.args[0]
    for lane in map(INTEGER, range(width)):
        arguments = [builder.extract_element(argument, lane) for argument in function.args]
        result = builder.insert_element(result, builder.call(scalar, arguments), lane)
    builder.ret(result)


def select(test: Lanes, then: Operand, otherwise: Operand) -> Lanes:
    """Return `then` in the lanes where the test holds and `otherwise` elsewhere, as np.where."""
    _, first, second = floats(test, then, otherwise)
    return Lanes(test.builder, test.builder.select(test.value, first.value, second.value))


def rarely(test: Lanes, then: Callable[[], Lanes], otherwise: Lanes) -> Lanes:
    """Like `select`, but `then` costs nothing unless some lane needs it."""
    builder = test.builder
    usual, known = builder.block, dict(_written_before(builder))
    with builder.if_then(test.any(), likely=False):
        mended = select(test, then(), otherwise)
        rare = builder.block
    builder.written_before = known  # what the branch wrote does not exist after it
    merged = builder.phi(otherwise.value.type)
    merged.add_incoming(otherwise.value, usual)
    merged.add_incoming(mended.value, rare)
    return Lanes(builder, merged)


def fma(a: Operand, b: Operand, c: Operand) -> Lanes:
    """a·b + c with one rounding. A processor without the instruction emulates it, slowly."""
    return instruction("fma", a, b, c)


def copysign(size: Operand, sign: Operand) -> Lanes:
    return instruction("copysign", size, sign)


def bits(x: Lanes) -> Lanes:
    """Return the floats' bits as 64-bit integers."""
    return x.viewed_as(INTEGER)


def from_bits(x: Lanes) -> Lanes:
    """Return the floats that have these bits."""
    return x.viewed_as(DOUBLE)

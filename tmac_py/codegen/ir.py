"""Short spellings of the TVM IR that the kernels are made of."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from tvm import tirx
from tvm.script.ir_builder import tirx as T

Expr: TypeAlias = Any  # TVM ships no type information
Index: TypeAlias = Any  # an int, or an int64 expression

ROUNDER = 1.5 * 2**23
"""Adding it to a float32 rounds half to even and leaves the integer in the low bits. That also works backwards."""


def int64(value: Index) -> Expr:
    return tirx.IntImm("int64", value) if isinstance(value, int) else value


def parse_dtype(dtype: str) -> tuple[str, int, int]:
    """The element type, its bytes and the lane count."""
    match = re.fullmatch(r"([a-z]+(\d+))(?:x(\d+))?", dtype)
    assert match, dtype
    return match[1], int(match[2]) // 8, int(match[3] or 1)


def dtype_of(value: Expr) -> str:
    return str(value.ty.dtype)


def lanes_of(value: Expr) -> int:
    return parse_dtype(dtype_of(value))[2]


def let(value: Expr) -> Expr:
    """Computes the value here, once. Without this, TVM repeats an expression at each use."""
    return T.bind(value)


def splat(value: Expr, lanes: int) -> Expr:
    return tirx.Broadcast(value, lanes) if lanes > 1 else value


def constant(value: float, dtype: str) -> Expr:
    element, _, lanes = parse_dtype(dtype)
    return splat(tirx.const(value, element), lanes)


def pattern(values: Sequence[float], dtype: str) -> Expr:
    """A vector constant that repeats `values`."""
    element, _, lanes = parse_dtype(dtype)
    return tirx.Shuffle([tirx.const(values[lane % len(values)], element) for lane in range(lanes)], list(range(lanes)))


def view(value: Expr, dtype: str) -> Expr:
    """The same bits as another type."""
    return tirx.reinterpret(dtype, value)


def cast(value: Expr, dtype: str) -> Expr:
    return tirx.Cast(dtype, value)


def shuffle(vectors: Sequence[Expr], lanes: Sequence[int]) -> Expr:
    """A vector of these lanes, which are numbered through all of `vectors`."""
    # TVM wants at least as many lanes in as out, even where lanes repeat.
    copies = -(-len(lanes) // sum(map(lanes_of, vectors)))
    return tirx.Shuffle(list(vectors) * copies, list(lanes))


def intrinsic(dtype: str, name: str, *arguments: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(dtype, f"llvm.{name}", *arguments)


def effect(dtype: str, name: str, *arguments: Expr) -> Expr:
    """An intrinsic that reads or changes some state, and so runs where it stands."""
    call = tirx.call_llvm_intrin(dtype, f"llvm.{name}", *arguments)
    return T.evaluate(call) if dtype == "void" else let(call)


def vector_scale() -> Expr:
    """A scalable vector's length, in 128 bits."""
    return intrinsic("int64", "vscale")


@contextmanager
def in_streaming_mode() -> Iterator[None]:
    """Tells LLVM that the function is called in SME's streaming mode."""
    with T.attr(0, "pragma_aarch64_pstate_sm", "enabled"):
        yield


def fma(a: Expr, b: Expr, c: Expr) -> Expr:
    """Explicit, so that every schedule rounds alike."""
    return intrinsic(dtype_of(c), "fma", a, b, c)


def maximum(a: Expr, b: Expr) -> Expr:
    return tirx.Max(a, b)


def minimum(a: Expr, b: Expr) -> Expr:
    return tirx.Min(a, b)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return tirx.Select(condition, then, otherwise)


def reduce_lanes(vector: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Reduces a vector to a scalar by halves."""
    while (half := lanes_of(vector) // 2) >= 1:
        vector = let(combine(shuffle([vector], range(half)), shuffle([vector], range(half, 2 * half))))
    return vector


@contextmanager
def repeat(count: Index) -> Iterator[Expr]:
    """A loop that runs at least once, and so needs no test before its first iteration."""
    with T.serial(int64(0), int64(count) if isinstance(count, int) else maximum(count, int64(1))) as index:
        yield index


@contextmanager
def loop(count: Expr) -> Iterator[Expr]:
    """A loop that may not run at all."""
    with T.serial(int64(0), count) as index:
        yield index


def int_argument(name: str) -> Expr:
    return T.arg(name, tirx.Var(name, "int64"))


def float_argument(name: str) -> Expr:
    return T.arg(name, tirx.Var(name, "float32"))


class Memory:
    """A pointer argument, addressed in bytes."""

    def __init__(self, buffer: Expr) -> None:
        self._buffer = buffer

    @staticmethod
    def argument(name: str) -> Expr:
        return T.arg(name, T.handle("uint8"))

    @classmethod
    def at(cls, pointer: Expr) -> "Memory":
        return cls(T.decl_buffer((int64(1 << 46),), "uint8", data=pointer))

    @staticmethod
    def _span(offset: Index, dtype: str) -> tuple[Expr, str]:
        _, size, lanes = parse_dtype(dtype)
        if size * lanes == 1:
            return int64(offset), "uint8"
        return tirx.Ramp(int64(offset), int64(1), size * lanes), f"uint8x{size * lanes}"

    def load(self, offset: Index, dtype: str) -> Expr:
        return let(view(tirx.BufferLoad(self._buffer, [self._span(offset, dtype)[0]]), dtype))

    def store(self, offset: Index, value: Expr) -> None:
        span, as_bytes = self._span(offset, dtype_of(value))
        T.buffer_store(self._buffer, view(value, as_bytes), [span])

    def after(self, offset: Index) -> "Memory":
        return Memory.at(let(self.address(offset)))

    def address(self, offset: Index) -> Expr:
        return tirx.address_of(tirx.BufferLoad(self._buffer, [int64(offset)]))

    def prefetch(self, offset: Index) -> None:
        effect("void", "prefetch", self.address(offset), 0, 3, 1)


class StackArray:
    """Vectors on the stack."""

    def __init__(self, count: int, dtype: str) -> None:
        self._buffer = T.alloc_buffer((int64(count),), dtype, scope="local")

    def __getitem__(self, index: Index) -> Expr:
        return tirx.BufferLoad(self._buffer, [int64(index)])

    def __setitem__(self, index: Index, value: Expr) -> None:
        T.buffer_store(self._buffer, value, [int64(index)])

    def store_vector(self, first: Index, vector: Expr) -> None:
        """Into an array of scalars."""
        T.buffer_store(self._buffer, vector, [tirx.Ramp(int64(first), int64(1), lanes_of(vector))])


class Register:
    """A variable that loops may update. LLVM keeps it in a register."""

    def __init__(self, initial: Expr) -> None:
        self._buffer = T.alloc_buffer((1,), dtype_of(initial), scope="local")
        self.set(initial)

    def get(self) -> Expr:
        return tirx.BufferLoad(self._buffer, [0])

    def set(self, value: Expr) -> None:
        T.buffer_store(self._buffer, value, [0])

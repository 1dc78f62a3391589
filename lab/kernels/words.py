"""Operations on one 64-bit word, for use inside kernels. Bit i of a word is the voxel at x = 64 * word + i.

numba turns a mix of uint64 and a plain integer into int64 or float64, so every constant here is unsigned.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from .jit import helper

Word: TypeAlias = Any  # a uint64, which NumPy's stubs lose track of in arithmetic
Words: TypeAlias = NDArray[np.uint64]
Indices: TypeAlias = NDArray[np.int64]

ZERO = np.uint64(0)
ONE = np.uint64(1)
TOP = np.uint64(63)
FULL = ~ZERO


def inner_words(rows: int, length: int) -> Words:
    """For rows of `length` words laid end to end, all ones for each word that has another before it in its row."""
    inner = np.full((rows, length), FULL)
    inner[:, :1] = ZERO
    return inner.reshape(-1)


def _popcount(_context: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


def _trailing_zeros(_context: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda c, builder, _s, args: builder.cttz(
        args[0], c.get_constant(types.boolean, False)
    )


def _leading_zeros(_context: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda c, builder, _s, args: builder.ctlz(
        args[0], c.get_constant(types.boolean, False)
    )


def _prefetch(_context: Any, array: Any, _index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        data, number = context.make_array(array)(context, builder, args[0]).data, ir.IntType(32)
        arguments = [builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t), number(0), number(3), number(1)]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind), arguments)

    return types.void(array, types.int64), generate


prefetch: Callable[[Any, int], None] = intrinsic(_prefetch)

# numba has none of these, and each is one instruction. The last two give 64 for an empty word.
popcount: Callable[[Word], int] = intrinsic(_popcount)
trailing_zeros: Callable[[Word], int] = intrinsic(_trailing_zeros)
leading_zeros: Callable[[Word], int] = intrinsic(_leading_zeros)


@helper
def lowest_bit(word: Word) -> Word:
    return word & (~word + ONE)


@helper
def lowest_run(word: Word) -> Word:
    """The lowest stretch of consecutive set bits."""
    return word & ~(word + lowest_bit(word))


@helper
def run_starts(word: Word) -> Word:
    """The first bit of each stretch of set bits."""
    return word & ~(word << ONE)


@helper
def from_left(word: Word, previous: Word) -> Word:
    """At each x, the voxel at x - 1."""
    return (word << ONE) | (previous >> TOP)


@helper
def from_right(word: Word, following: Word) -> Word:
    """At each x, the voxel at x + 1."""
    return (word >> ONE) | (following << TOP)


@helper
def across(low: Word, high: Word, shift: int) -> Word:
    """The 64 bits that start `shift` (0 to 63) bits into `low` and run on into `high`."""
    return (low >> np.uint64(shift)) | ((high << ONE) << (TOP - np.uint64(shift)))


@helper
def is_set(words: Words, z: int, y: int, x: int) -> bool:
    """The voxel of a packed (z, y, word) volume."""
    return bool((words[z, y, x >> 6] >> np.uint64(x & 63)) & ONE)

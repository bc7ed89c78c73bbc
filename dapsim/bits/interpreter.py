"""The array itself: one compiled loop that obeys micro-instructions on packed bit planes.

A plane is the grid's PEs in reading order, one bit each, padded to whole 512-bit vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from dapsim import cache
from dapsim.dtypes import uint64
from dapsim.fast import arithmetic, raw, vector
from dapsim.micro import isa
from dapsim.micro.isa import Action, Source

Integers = NDArray[np.int64]

LANES = 8
CALL, RETURN = (
    len(Action),
    len(Action) + 1,
)  # the control unit's loops, which overlap the array's work

# The columns of the code. NUMBERS says where an instruction's further numbers start.
ACTION, SOURCE, FLIP, X_BASE, X_OFFSET, TO_BASE, TO_OFFSET, AXIS, NUMBERS = COLUMNS = range(9)
# The control unit's state.
PC, LEVEL, N, L, PORT, CYCLES, ROWS, COLS, WORDS = STATE = range(9)
# One level of calls: where it came from, and its base registers. The first of those points at
# the PEs' registers, so that every input is a plane at an address.
CALLER, ROUND, BASES, FRAME = 0, 1, 2, 12
LEVELS = 16
# The planes of the register file. Q is copied to the middle of the last five to be shifted.
PLANE_OF = {Source.ZERO: 0, Source.NUMBER: 0, Source.Q: 1, Source.C: 2, Source.A: 3}
PLANE_OF |= {Source.EVERY_ROW: 4, Source.EVERY_COL: 4}
SLIDING, REGISTER_PLANES = 7, 10

_PLANES = vector.Vector(uint64, LANES)
_load, _store, _splat, _and, _or, _xor, _shl, _shr, _or_across, _scalar = (
    vector.FUNCTIONS[name]
    for name in (
        "load",
        "store",
        "splat",
        "and_",
        "or_",
        "xor_",
        "shl_",
        "shr_",
        "or_across",
        "scalar",
    )
)
_inline: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(inline="always")


@_inline
def _get(plane: int, word: int) -> Any:
    return _load(_PLANES, plane, word)


@_inline
def _put(plane: int, word: int, bits: Any) -> None:
    _store(_PLANES, plane, word, bits)


@_inline
def _choose(mask: Any, if_true: Any, if_false: Any) -> Any:
    return _xor(if_false, _and(mask, _xor(if_true, if_false)))


@_inline
def _displaced(plane: int, word: int, places: int) -> Any:
    """Bits that lie `places` further on in a plane."""
    low, high = _get(plane, word + (places >> 6)), _get(plane, word + (places >> 6) + 1)
    high = _shl(_shl(high, _splat(_PLANES, 1)), _splat(_PLANES, 63 - (places & 63)))
    return _or(_shr(low, _splat(_PLANES, places & 63)), high)


@cache.jit(isa, vector, arithmetic, raw, _nrt=False)
def execute(
    code: NDArray[np.int32],
    numbers: Integers,
    state: Integers,
    frames: Integers,
    lines: Integers,
    r: NDArray[np.uint8],
    port: NDArray[np.uint8],
    budget: int,
) -> bool:
    """Go on for up to `budget` cycles. True once the outermost routine has ended.

    `lines[axis, k]` is the address of a plane that is true in line k. R holds one bit a byte, and
    `port` holds the host's lines, packed.
    """
    pc, level, words, cols = state[PC], state[LEVEL], state[WORDS], state[COLS]
    size, frame = 8 * words, level * FRAME + BASES
    registers = frames[BASES]
    q, c, a, spread = (
        registers + size,
        registers + 2 * size,
        registers + 3 * size,
        registers + 4 * size,
    )
    sliding = registers + SLIDING * size
    spent = 0
    while True:
        action = code[pc, ACTION]
        if action == CALL:
            at = code[pc, NUMBERS]
            level += 1
            frames[level * FRAME + CALLER], frames[level * FRAME + ROUND] = pc, numbers[at + 1]
            frames[frame + FRAME] = registers
            for k in range(numbers[at + 2]):
                base, offset = numbers[at + 3 + 3 * k], numbers[at + 4 + 3 * k]
                frames[frame + FRAME + 1 + k] = frames[frame + base] + offset * size
            pc, frame = numbers[at], frame + FRAME
            continue
        if action == RETURN:
            if level == 0:
                break
            caller = frames[level * FRAME + CALLER]
            frames[level * FRAME + ROUND] -= 1
            if frames[level * FRAME + ROUND]:
                at = code[caller, NUMBERS]
                for k in range(numbers[at + 2]):
                    frames[frame + 1 + k] += numbers[at + 5 + 3 * k] * size
                pc = numbers[at]
            else:
                pc, level, frame = caller + 1, level - 1, frame - FRAME
            continue
        if spent == budget:
            break

        x = frames[frame + code[pc, X_BASE]] + code[pc, X_OFFSET] * size
        to = frames[frame + code[pc, TO_BASE]] + code[pc, TO_OFFSET] * size
        flip, source = np.int64(code[pc, FLIP]), code[pc, SOURCE]
        if source == Source.NUMBER:
            flip ^= -(state[N] >> numbers[code[pc, NUMBERS]] & 1)
        elif source >= Source.EVERY_ROW:
            along = 1 if source == Source.EVERY_ROW else 0
            for w in range(0, words, LANES):
                bits = _splat(_PLANES, 0)
                for k in range(state[ROWS + along]):
                    bits = _or(
                        bits, _and(_get(lines[along, k], w), _splat(_PLANES, -np.int64(r[k])))
                    )
                _put(spread, w, bits)
        flips = _splat(_PLANES, flip)

        if action <= Action.LOAD_A or action == Action.STORE:
            to = to if action == Action.STORE else q + action * size
            for w in range(0, words, LANES):
                _put(to, w, _xor(_get(x, w), flips))
        elif action == Action.STORE_ACTIVE:
            for w in range(0, words, LANES):
                _put(to, w, _choose(_get(a, w), _xor(_get(x, w), flips), _get(to, w)))
        elif Action.ADD_Q <= action <= Action.ADD_ONE:
            other = q if action == Action.ADD_Q else registers
            ones = _splat(_PLANES, -1 if action == Action.ADD_ONE else 0)
            for w in range(0, words, LANES):
                first, second, carry = (
                    _xor(_get(x, w), flips),
                    _or(_get(other, w), ones),
                    _get(c, w),
                )
                _put(q, w, _xor(_xor(first, second), carry))
                _put(c, w, _choose(_xor(first, second), carry, first))
        elif action == Action.XOR_Q:
            for w in range(0, words, LANES):
                _put(q, w, _xor(_get(q, w), _xor(_get(x, w), flips)))
        elif action == Action.OR_Q:
            for w in range(0, words, LANES):
                _put(q, w, _or(_get(q, w), _xor(_get(x, w), flips)))
        elif action == Action.AND_Q or action == Action.AND_A:
            to = q if action == Action.AND_Q else a
            for w in range(0, words, LANES):
                _put(to, w, _and(_get(to, w), _xor(_get(x, w), flips)))
        else:
            axis, at = code[pc, AXIS], code[pc, NUMBERS]
            length, across = state[ROWS + axis], state[COLS - axis]
            pitch, across_pitch = (1, cols) if axis else (cols, 1)
            if action == Action.SHIFT or action == Action.ROTATE:
                step = numbers[at] * pitch
                edge = lines[axis, length - 1 if step > 0 else 0]
                joined = _splat(_PLANES, -1 if action == Action.ROTATE else 0)
                for w in range(0, words, LANES):
                    _put(sliding, w, _get(q, w))
                for w in range(0, words, LANES):
                    wrapped = _and(_displaced(sliding, w, step * (1 - length)), joined)
                    _put(q, w, _choose(_get(edge, w), wrapped, _displaced(sliding, w, step)))
            elif action == Action.GATHER:
                for k in range(across):
                    bits = _splat(_PLANES, 0)
                    for w in range(0, words, LANES):
                        active = _and(_get(a, w), _get(lines[1 - axis, k], w))
                        bits = _or(bits, _and(active, _xor(_get(x, w), flips)))
                    r[k] = _scalar(_or_across(bits)) != 0
            elif action == Action.FETCH:
                for k in range(across):
                    pe = state[L] * pitch + k * across_pitch
                    r[k] = (raw.words(x)[pe >> 6] ^ flip) >> (pe & 63) & 1
            elif action == Action.PUT:
                for k in range(across):
                    pe = state[L] * pitch + k * across_pitch
                    cleared = raw.words(to)[pe >> 6] & ~(1 << (pe & 63))
                    raw.words(to)[pe >> 6] = cleared | np.int64(r[k]) << (pe & 63)
            elif action == Action.READ:
                state[N] = 2 * state[N] + ((raw.words(x)[0] ^ flip) & 1)
            elif action == Action.SET_R:
                for k in range(len(r)):
                    r[k] = numbers[at + (k >> 5)] >> (k & 31) & 1
            elif action == Action.SET_N:
                state[N] = numbers[at]
            elif action == Action.SET_L:
                state[L] = state[N] // numbers[at] % numbers[at + 1]
            elif action == Action.ADVANCE:
                planes = state[N] // numbers[at] % numbers[at + 1] * numbers[at + 2]
                frames[frame + code[pc, TO_BASE]] += planes * size
            else:
                for k in range(across):
                    if action == Action.RECEIVE:
                        r[k] = port[state[PORT] + (k >> 3)] >> (k & 7) & 1
                    else:
                        port[state[PORT] + (k >> 3)] |= r[k] << (k & 7)
                state[PORT] += (across + 7) >> 3
        pc, spent = pc + 1, spent + 1
    state[PC], state[LEVEL] = pc, level
    state[CYCLES] += spent
    return bool(action == RETURN)

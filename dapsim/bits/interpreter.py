"""The array itself: one compiled loop that obeys micro-instructions on packed bit planes.

A plane is the grid's PEs in reading order, one bit each, padded to whole 512-bit vectors. Planes
are passed by their addresses in the host's memory.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from dapsim import cache
from dapsim.bits import planes
from dapsim.bits.planes import LANES, and_, load, or_, or_across, shl, shr, splat, store, xor
from dapsim.fast import arithmetic, raw, vector
from dapsim.machine import MAX_ALU_BITS, MAX_SHIFT_REGISTER
from dapsim.micro import isa
from dapsim.micro.isa import CARRY_REACH, Action, Source

Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]

# The control unit's calls and repeats, which overlap the array's work.
CALL, RETURN = len(Action), len(Action) + 1

# The columns of the code. NUMBERS says where an instruction's further numbers start, and WIDE
# where the fields of its `Wide` do, or is 0.
COLUMNS = range(10)
ACTION, SOURCE, FLIP, X_BASE, X_OFFSET, TO_BASE, TO_OFFSET, AXIS, WIDE, NUMBERS = COLUMNS
# The control unit's state.
PC, LEVEL, N, L, PORT, CYCLES, ROWS, COLS, WORDS, SR_HEAD = STATE = range(10)
# One level of calls: where it came from, its rounds to go, and its base registers. The first of
# those points at the PEs' registers, so that every input is a plane at an address.
CALLER, ROUNDS, BASES, FRAME = 0, 1, 2, 12
LEVELS = 16
# The planes of the register file. The lower slices of Q and C lie just below them. Q is copied
# to SLIDING, the middle of five planes, to be shifted. The shift register is a ring from SR on.
Q, C, A = MAX_ALU_BITS, 2 * MAX_ALU_BITS, 3 * MAX_ALU_BITS
PLANE_OF = {Source.ZERO: 0, Source.NUMBER: 0, Source.Q: Q, Source.C: C, Source.A: A}
PLANE_OF |= {Source.EVERY_ROW: A + 1, Source.EVERY_COL: A + 1}
SLIDING, SR = A + 4, A + 7
REGISTER_PLANES = SR + MAX_SHIFT_REGISTER

_inline: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(inline="always")


@_inline
def _choose(mask: Any, if_true: Any, if_false: Any) -> Any:
    return xor(if_false, and_(mask, xor(if_true, if_false)))


@_inline
def _displaced(plane: int, word: int, places: int) -> Any:
    """Bits that lie `places` further on in a plane."""
    low, high = load(plane, word + (places >> 6)), load(plane, word + (places >> 6) + 1)
    high = shl(shl(high, splat(1)), splat(63 - (places & 63)))
    return or_(shr(low, splat(places & 63)), high)


@_inline
def _compute(action: int, x: int, flip: int, to: int, zero: int, words: int) -> None:
    """An instruction that stays inside each PE."""
    q, c, a = zero + 8 * words * Q, zero + 8 * words * C, zero + 8 * words * A
    flips = splat(flip)
    if action <= Action.LOAD_A or action == Action.STORE:
        into = to if action == Action.STORE else q + (c - q) * action
        for w in range(0, words, LANES):
            store(into, w, xor(load(x, w), flips))
    elif action == Action.STORE_ACTIVE:
        for w in range(0, words, LANES):
            store(to, w, _choose(load(a, w), xor(load(x, w), flips), load(to, w)))
    elif action >= Action.ADD_Q:
        addend = q if action == Action.ADD_Q else zero
        ones = splat(-1 if action == Action.ADD_ONE else 0)
        for w in range(0, words, LANES):
            bits, carry = xor(load(x, w), flips), load(c, w)
            unlike = xor(bits, or_(load(addend, w), ones))
            store(q, w, xor(unlike, carry))
            store(c, w, _choose(unlike, carry, bits))
    elif action == Action.XOR_Q:
        for w in range(0, words, LANES):
            store(q, w, xor(load(q, w), xor(load(x, w), flips)))
    elif action == Action.OR_Q:
        for w in range(0, words, LANES):
            store(q, w, or_(load(q, w), xor(load(x, w), flips)))
    else:
        into = q if action == Action.AND_Q else a
        for w in range(0, words, LANES):
            store(into, w, and_(load(into, w), xor(load(x, w), flips)))


@_inline
def _input(x: int, step: int, flips: int, k: int, word: int) -> Any:
    """The X of slice k."""
    return xor(load(x + k * step, word), splat(-(flips >> k & 1)))


@_inline
def _compute_wide(action: int, x: int, to: int, zero: int, words: int, wide: Any) -> None:
    """The same in several slices. `wide` points at the fields of a `Wide`."""
    size, bits, flips, ones = 8 * words, wide[0], wide[4], wide[5]
    q, c, a = zero + size * (Q - wide[1]), zero + size * C, zero + size * A
    x_step, q_step = size * wide[2], size * min(wide[1], 1)
    into, step = q, q_step
    if action >= Action.STORE:
        into, step = to, size * wide[3]
    elif action == Action.LOAD_C:
        into = c - size * wide[1]
    elif action == Action.AND_A:
        into, step = a, 0
    for w in range(0, words, LANES):
        if action <= Action.LOAD_C or action == Action.STORE:
            for k in range(bits):
                store(into + k * step, w, _input(x, x_step, flips, k, w))
        elif action == Action.STORE_ACTIVE:
            active = load(a, w)
            for k in range(bits):
                old = load(into + k * step, w)
                store(into + k * step, w, _choose(active, _input(x, x_step, flips, k, w), old))
        elif action >= Action.ADD_Q:
            carry = load(c, w)
            for k in range(bits):
                given, addend = _input(x, x_step, flips, k, w), load(q + k * size, w)
                if action != Action.ADD_Q:
                    addend = splat(-(ones >> k & 1))
                unlike = xor(given, addend)
                store(q + k * size, w, xor(unlike, carry))
                carry = _choose(unlike, carry, given)
            store(c, w, carry)
        else:
            for k in range(bits):
                given, old = _input(x, x_step, flips, k, w), load(into + k * step, w)
                if action == Action.XOR_Q:
                    store(into + k * step, w, xor(old, given))
                elif action == Action.OR_Q:
                    store(into + k * step, w, or_(old, given))
                else:
                    store(into + k * step, w, and_(old, given))


@_inline
def _circulate(
    action: int, x: int, flip: int, to: int, length: int, zero: int, state: Integers
) -> None:
    """One step of the shift register, whose output is `length` places from its input."""
    words, head = state[WORDS], state[SR_HEAD]
    size = 8 * words
    c, a, ring = zero + size * C, zero + size * A, zero + size * SR
    entering = ring + size * (head % MAX_SHIFT_REGISTER)
    leaving = ring + size * ((head - length) % MAX_SHIFT_REGISTER)
    for w in range(0, words, LANES):
        carry, out = load(c, w), load(leaving, w)
        if action == Action.ADD_SR:
            bits = and_(xor(load(x, w), splat(flip)), load(a, w))
            unlike = xor(bits, out)
            store(entering, w, xor(unlike, carry))
            store(c, w, _choose(unlike, carry, bits))
        else:
            store(to, w, out)
            store(entering, w, carry)
            store(c, w, splat(0))
    state[SR_HEAD] = head + 1


@_inline
def _shift(
    cyclic: bool, axis: int, direction: int, q: int, zero: int, state: Integers, lines: Integers
) -> None:
    words, last = state[WORDS], state[ROWS + axis] - 1
    sliding = zero + 8 * words * SLIDING
    step = direction * (1 if axis else state[COLS])
    edge, joined = lines[axis, last if direction > 0 else 0], splat(-1 if cyclic else 0)
    for w in range(0, words, LANES):
        store(sliding, w, load(q, w))
    for w in range(0, words, LANES):
        wrapped = and_(_displaced(sliding, w, -step * last), joined)
        store(q, w, _choose(load(edge, w), wrapped, _displaced(sliding, w, step)))


@_inline
def _spread(plane: int, axis: int, state: Integers, lines: Integers, r: Bytes) -> None:
    """Put R in every line along `axis`."""
    for w in range(0, state[WORDS], LANES):
        bits = splat(0)
        for k in range(state[COLS - axis]):
            bits = or_(bits, and_(load(lines[1 - axis, k], w), splat(-np.int64(r[k]))))
        store(plane, w, bits)


@_inline
def _gather(
    x: int, flip: int, zero: int, axis: int, state: Integers, lines: Integers, r: Bytes
) -> None:
    a = zero + 8 * state[WORDS] * A
    for k in range(state[COLS - axis]):
        bits = splat(0)
        for w in range(0, state[WORDS], LANES):
            active = and_(load(a, w), load(lines[1 - axis, k], w))
            bits = or_(bits, and_(active, xor(load(x, w), splat(flip))))
        r[k] = or_across(bits) != 0


@_inline
def _exchange(
    action: int, x: int, flip: int, to: int, axis: int, state: Integers, r: Bytes, port: Bytes
) -> None:
    """Pass one line between R and either the store or the host."""
    length, cols, line = state[COLS - axis], state[COLS], state[L]
    for k in range(length):
        pe = k * cols + line if axis else line * cols + k
        if action == Action.FETCH:
            r[k] = (raw.words(x)[pe >> 6] ^ flip) >> (pe & 63) & 1
        elif action == Action.PUT:
            cleared = raw.words(to)[pe >> 6] & ~(1 << (pe & 63))
            raw.words(to)[pe >> 6] = cleared | np.int64(r[k]) << (pe & 63)
        elif action == Action.RECEIVE:
            r[k] = port[state[PORT] + (k >> 3)] >> (k & 7) & 1
        else:
            port[state[PORT] + (k >> 3)] |= r[k] << (k & 7)
    if action >= Action.RECEIVE:
        state[PORT] += (length + 7) >> 3


@cache.jit(isa, planes, vector, arithmetic, raw)
def execute(
    code: NDArray[np.int32],
    numbers: Integers,
    state: Integers,
    frames: Integers,
    lines: Integers,
    r: Bytes,
    port: Bytes,
    budget: int,
) -> bool:
    """Go on for up to `budget` cycles. True once the outermost routine has ended.

    A call's numbers are its routine, its rounds, a count of bases, and each one's register, offset
    and stride. `lines[axis, k]` is a plane that is true in line k. R holds one bit a byte, and
    `port` holds the host's lines, packed.
    """
    pc, level, words, zero = state[PC], state[LEVEL], state[WORDS], frames[BASES]
    size, spent, fields = 8 * words, 0, np.int64(numbers.ctypes.data)
    while True:
        row = np.uint64(pc)  # unsigned indices need no test for wrapping round
        action, at, frame = code[row, ACTION], code[row, NUMBERS], level * FRAME
        if action == CALL:
            callee = frame + FRAME
            frames[callee + CALLER], frames[callee + ROUNDS] = pc, numbers[at + 1]
            frames[callee + BASES] = zero
            for k in range(numbers[at + 2]):
                base, offset = numbers[at + 3 + 3 * k], numbers[at + 4 + 3 * k]
                frames[callee + BASES + 1 + k] = frames[frame + BASES + base] + offset * size
            pc, level = numbers[at], level + 1
            continue
        if action == RETURN and level:
            frames[frame + ROUNDS] -= 1
            if frames[frame + ROUNDS]:
                at = code[frames[frame + CALLER], NUMBERS]
                for k in range(numbers[at + 2]):
                    frames[frame + BASES + 1 + k] += numbers[at + 5 + 3 * k] * size
                pc = numbers[at]
            else:
                pc, level = frames[frame + CALLER] + 1, level - 1
            continue
        if action == RETURN or spent == budget:
            break

        x = frames[np.uint64(frame + BASES + code[row, X_BASE])] + code[row, X_OFFSET] * size
        to = frames[np.uint64(frame + BASES + code[row, TO_BASE])] + code[row, TO_OFFSET] * size
        flip, source, axis = np.int64(code[row, FLIP]), code[row, SOURCE], code[row, AXIS]
        wide = code[row, WIDE]
        if source == Source.NUMBER:
            flip ^= -(state[N] >> numbers[at] & 1)
        elif source >= Source.EVERY_ROW:
            _spread(x, 0 if source == Source.EVERY_ROW else 1, state, lines, r)

        if action <= Action.STORE_ACTIVE:
            if wide:
                _compute_wide(action, x, to, zero, words, raw.words(fields + 8 * wide))
            else:
                _compute(action, x, flip, to, zero, words)
        elif action <= Action.DIAGONAL:
            q = zero + size * Q
            if wide:
                q -= size * numbers[wide + 1]
            diagonal = action == Action.DIAGONAL
            for k in range(1 + diagonal):
                cyclic, direction = action == Action.ROTATE, numbers[at + k]
                if diagonal:
                    cyclic = numbers[at + 2 + k] != 0
                _shift(cyclic, axis + k, direction, q, zero, state, lines)
        elif action == Action.CARRY:
            q, c = zero + size * Q, zero + size * C
            for _ in range(CARRY_REACH):
                for w in range(0, words, LANES):
                    bits = xor(load(x, w), splat(flip))
                    store(c, w, _choose(xor(bits, load(q, w)), load(c, w), bits))
                _shift(False, 1, -1, c, zero, state, lines)
        elif action == Action.ADD_SR or action == Action.STORE_SR:
            _circulate(action, x, flip, to, numbers[at], zero, state)
        elif action == Action.CLEAR_SR:
            for w in range(0, words, LANES):
                store(zero + size * C, w, splat(0))
            for w in range(0, words * MAX_SHIFT_REGISTER, LANES):
                store(zero + size * SR, w, splat(0))
        elif action == Action.GATHER:
            _gather(x, flip, zero, axis, state, lines, r)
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
            ahead = state[N] // numbers[at] % numbers[at + 1] * numbers[at + 2]
            frames[frame + BASES + code[row, TO_BASE]] += ahead * size
        else:
            _exchange(action, x, flip, to, axis, state, r, port)
        pc, spent = pc + 1, spent + 1
    state[PC], state[LEVEL] = pc, level
    state[CYCLES] += spent
    return bool(action == RETURN)

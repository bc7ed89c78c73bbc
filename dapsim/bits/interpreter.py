"""The machine itself: one compiled loop that obeys decoded instructions on packed bit planes.

A plane is the grid's PEs in reading order, one bit each. Each row is padded to a power of two, the
pitch, and the plane to whole vectors. Planes and rows are passed by their addresses in the host's
memory.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

from dapsim import cache
from dapsim.bits import code, control, planes
from dapsim.bits.code import (
    CYCLES,
    FIRST,
    FLIP,
    KIND,
    NUMBERS,
    ROW_BYTES,
    SECOND,
    SLIDING,
    SR,
    THIRD,
    TO,
    TO_BASE,
    X_BASE,
    A,
    C,
    Kind,
    X,
)
from dapsim.bits.control import N
from dapsim.bits.planes import LANES, and_, calculate, load, ones, or_, shl, shr, splat, store, xor
from dapsim.fast import arithmetic, raw, vector
from dapsim.machine import MAX_SHIFT_REGISTER

R_WORDS = code.MAX_SIDE // 64
# The words of the state. PC, TOP, MEMORY, STORE, PORT and MASKS are addresses: of the next row, the
# running routine's frame, the control unit's memory, the store, the host's next line and the masks.
PC, TOP, MEMORY, STORE, PORT, MASKS, SPENT, L, SR_HEAD, ROWS, COLS, PITCH, WORDS, R = range(14)
STATE = R + R_WORDS
# A frame for each level of calls: the row that it returns to, or 0 for the outermost, its first
# row, its rounds to go, how many bases it steps after each round, and those bases and their steps.
BACK, START, ROUNDS, STEPPED, BASES, STRIDES, FRAME = 0, 1, 2, 3, 4, 14, 24
LEVELS = 17
ENDED, OUT_OF_CYCLES, PAUSED = range(3)

_inline: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(inline="always")


@_inline
def _choose(mask: Any, if_true: Any, if_false: Any) -> Any:
    return xor(if_false, and_(mask, xor(if_true, if_false)))


@_inline
def _add(bits: Any, addend: Any, to: int, c: int, w: int) -> None:
    """The full adder."""
    carry, unlike = load(c, w), xor(bits, addend)
    store(to, w, xor(unlike, carry))
    store(c, w, _choose(unlike, carry, bits))


@_inline
def _compute(row: Any, x: int, to: int, zero: int, words: int) -> None:
    """An instruction that stays inside each PE, in one slice after another."""
    kind, flip, size = row[KIND], splat(row[FLIP]), 8 * words
    slices, x_step, to_step = row[FIRST], size * row[SECOND], size * row[THIRD]
    while True:
        for w in range(0, words, LANES):
            bits = xor(load(x, w), flip)
            if kind == Kind.COPY:
                store(to, w, bits)
            elif kind == Kind.COPY_ACTIVE:
                store(to, w, _choose(load(zero + size * A, w), bits, load(to, w)))
            elif kind == Kind.ADD:
                _add(bits, load(to, w), to, zero + size * C, w)
            elif kind <= Kind.ADD_ONE:
                _add(bits, splat(-(kind == Kind.ADD_ONE)), to, zero + size * C, w)
            elif kind == Kind.AND:
                store(to, w, and_(load(to, w), bits))
            elif kind == Kind.OR:
                store(to, w, or_(load(to, w), bits))
            else:
                store(to, w, xor(load(to, w), bits))
        slices, x, to = slices - 1, x + x_step, to + to_step
        if not slices:
            break


@_inline
def _planes(row: Any, frame: Any, size: int) -> tuple[int, int]:
    """The addresses of X and TO."""
    x, to = frame[BASES + row[X_BASE]], frame[BASES + row[TO_BASE]]
    return x + size * row[X], to + size * row[TO]


@_inline
def _compute_on(pc: int, left: int, frame: Any, words: int) -> tuple[int, int]:
    """Most rows stay inside the PEs, so they have this short loop to themselves."""
    row, zero = raw.words(pc), frame[BASES]
    while row[KIND] < Kind.SHIFT and row[CYCLES] <= left:
        pc, left = pc + ROW_BYTES, left - row[CYCLES]
        x, to = _planes(row, frame, 8 * words)
        _compute(row, x, to, zero, words)
        row = raw.words(pc)
    return pc, left


@_inline
def _fill(plane: int, words: int, bits: Any) -> None:
    for w in range(0, words, LANES):
        store(plane, w, bits)


@_inline
def _circulate(row: Any, x: int, to: int, zero: int, state: Any) -> None:
    """One step of the shift register, whose output is some places from its input."""
    size, head = 8 * state[WORDS], state[SR_HEAD]
    c, a, ring = zero + size * C, zero + size * A, zero + size * SR
    entering = ring + size * (head % MAX_SHIFT_REGISTER)
    leaving = ring + size * ((head - row[FIRST]) % MAX_SHIFT_REGISTER)
    adding, flip = row[KIND] == Kind.ADD_SR, splat(row[FLIP])
    for w in range(0, state[WORDS], LANES):
        out = load(leaving, w)
        if adding:
            _add(and_(xor(load(x, w), flip), load(a, w)), out, entering, c, w)
        else:
            store(to, w, out)
            store(entering, w, load(c, w))
            store(c, w, splat(0))
    state[SR_HEAD] = head + 1


@_inline
def _before(axis: int, line: int, state: Any) -> Any:
    """The plane that is true in the rows, or the columns, before this one."""
    return state[MASKS] + 8 * state[WORDS] * (2 * line + axis)


@_inline
def _displaced(plane: int, word: int, places: int) -> Any:
    """Bits that lie `places` further on in a plane."""
    low, high = load(plane, word + (places >> 6)), load(plane, word + (places >> 6) + 1)
    high = shl(shl(high, splat(1)), splat(63 - (places & 63)))
    return or_(shr(low, splat(places & 63)), high)


@_inline
def _shift(row: Any, to: int, zero: int, state: Any) -> None:
    """Each line takes from the one `ahead` of it, and the last lines from round the edge."""
    axis, steps, cyclic = row[FIRST], row[SECOND], row[KIND] == Kind.ROTATE
    words, length, unit = state[WORDS], state[ROWS + axis], 1 if axis else state[PITCH]
    if cyclic:
        ahead = steps % length
    else:
        ahead = min(steps, length) if steps > 0 else max(length + steps, 0)
    forward, backward = splat(-(cyclic or steps > 0)), splat(-(cyclic or steps < 0))
    sliding, first = zero + 8 * words * SLIDING, _before(axis, length - ahead, state)
    within_words = axis == 1 and length <= 64
    if not within_words:
        for w in range(0, words, LANES):
            store(sliding, w, load(to, w))
    for w in range(0, words, LANES):
        if within_words:
            further = shr(load(to, w), splat(ahead & 63))
            nearer = shl(load(to, w), splat(length - ahead & 63))
        else:
            further = _displaced(sliding, w, unit * ahead)
            nearer = _displaced(sliding, w, unit * (ahead - length))
        store(to, w, _choose(load(first, w), and_(further, forward), and_(nearer, backward)))


@_inline
def _get(plane: int, place: int, bits: int) -> Any:
    """Some bits of a plane or of R, which lie in one word."""
    return raw.words(plane)[place >> 6] >> (place & 63) & (2 << bits - 1) - 1


@_inline
def _put(plane: int, place: int, bits: int, value: int) -> None:
    word, mask = raw.words(plane + 8 * (place >> 6)), (2 << bits - 1) - 1 << (place & 63)
    word[0] ^= (word[0] ^ value << (place & 63)) & mask


@_inline
def _spread(axis: int, to: int, state: Any, r: int) -> None:
    """Put R in every line along `axis`."""
    pitch = state[PITCH]
    piece = min(pitch, 64)
    if axis:
        for line in range(state[ROWS]):
            for col in range(0, pitch, 64):
                _put(to, line * pitch + col, piece, -_get(r, line, 1))
    else:
        word = _get(r, 0, piece)
        while piece < 64:
            word, piece = word | word << piece, 2 * piece
        bits = splat(word)
        for col in range(64, state[COLS], 64):
            bits = _choose(load(_before(1, col, state), 0), bits, splat(state[R + (col >> 6)]))
        _fill(to, state[WORDS], bits)


@_inline
def _gather(axis: int, x: int, flip: int, a: int, state: Any) -> None:
    """R = X & A, ORed along `axis`."""
    for k in range(R_WORDS):
        state[R + k] = 0
    for line in range(state[ROWS]):
        for col in range(0, state[COLS], 64):
            place, piece = line * state[PITCH] + col, min(state[COLS] - col, 64)
            bits = (_get(x, place, piece) ^ flip) & _get(a, place, piece)
            if axis:
                state[R + (line >> 6)] |= (bits != 0) << (line & 63)
            else:
                state[R + (col >> 6)] |= bits


@_inline
def _exchange(row: Any, x: int, to: int, state: Any, r: int) -> None:
    """Pass line L between R and the store: a row by words, and a column by bits."""
    axis, pitch = row[FIRST], state[PITCH]
    place, step = (state[L], pitch) if axis else (state[L] * pitch, 64)
    piece = 1 if axis else min(pitch, 64)
    k = 0
    while k < state[COLS - axis]:
        if row[KIND] == Kind.FETCH:
            _put(r, k, piece, _get(x, place, piece) ^ row[FLIP])
        else:
            _put(to, place, piece, _get(r, k, piece))
        k, place = k + piece, place + step


@_inline
def _communicate(row: Any, x: int, to: int, zero: int, state: Any, r: int) -> None:
    """An instruction that uses the links, the highways or the shift register."""
    kind, words, memory = row[KIND], state[WORDS], raw.words(state[MEMORY])
    if kind <= Kind.ROTATE:
        _shift(row, to, zero, state)
    elif kind == Kind.SPREAD:
        _spread(row[FIRST], to, state, r)
    elif kind == Kind.NUMBER:
        _fill(to, words, splat(-(memory[N] >> row[FIRST] & 1)))
    elif kind == Kind.GATHER:
        _gather(row[FIRST], x, row[FLIP], zero + 8 * words * A, state)
    elif kind <= Kind.PUT:
        _exchange(row, x, to, state, r)
    elif kind == Kind.READ:
        memory[N] = 2 * memory[N] + ((raw.words(x)[0] ^ row[FLIP]) & 1)
    elif kind == Kind.CLEAR_SR:
        raw.zero(zero + 8 * words * C, 8 * words)
        raw.zero(zero + 8 * words * SR, 8 * words * MAX_SHIFT_REGISTER)
    else:
        _circulate(row, x, to, zero, state)


@_inline
def _control(kind: int, n: Any, frame: Any, state: Any, r: int) -> None:
    """The control unit's own work, other than calls and jumps. `n` is the row's numbers."""
    memory, size = raw.words(state[MEMORY]), 8 * state[WORDS]
    if kind == Kind.BASE:
        frame[FRAME + BASES + n[0]] = frame[BASES + n[1]] + size * n[2]
        frame[FRAME + STRIDES + n[0]] = size * n[3]
    elif kind == Kind.POINT:
        entry = n[1] + 2 * memory[n[2]]
        plane = memory[memory[entry]] + memory[entry + 1]
        frame[FRAME + BASES + n[0]] = state[STORE] + size * plane
    elif kind == Kind.ORDER:
        result = calculate(n[0], memory[n[2]], memory[n[3]], memory[n[4]])
        memory[n[1]], memory[n[1] + 1] = (result - n[5] & n[6]) + n[5], True
    elif kind == Kind.SET_R:
        for k in range(R_WORDS):
            state[R + k] = n[k]
    elif kind == Kind.SET_N:
        memory[N] = n[0]
    elif kind == Kind.SET_L:
        state[L] = memory[N] // n[0] % n[1]
    elif kind == Kind.ADVANCE:
        frame[BASES + n[3]] += memory[N] // n[0] % n[1] * n[2] * size
    elif kind == Kind.RECEIVE or kind == Kind.SEND:
        port, length = state[PORT], state[COLS - n[0]] + 7 >> 3
        to, source = (r, port) if kind == Kind.RECEIVE else (port, r)
        raw.copy(to, source, length)
        state[PORT] += length
    elif kind == Kind.COUNT:
        mask, occupied = raw.words(frame[FRAME + BASES + 1]), raw.words(n[1])
        for w in range(n[2] * state[WORDS]):
            memory[n[0]] += ones(mask[w] & occupied[w])


@cache.jit(code, control, planes, vector, arithmetic, raw)
def execute(address: int, cycles: int, burst: int) -> int:
    """Go on from the state at `address` to the end of the outermost code. Stop before a row that
    would pass `cycles`, and pause after about `burst` rows."""
    state, r = raw.words(address), address + 8 * R
    pc, top, words, left, outcome = state[PC], state[TOP], state[WORDS], cycles, PAUSED
    while cycles - left < burst:
        frame, burst = raw.words(top), burst - 1  # a loop may take no cycles
        if words == LANES:  # up to 32x32 PEs: the compiler drops the loops over a plane
            pc, left = _compute_on(pc, left, frame, LANES)
        else:
            pc, left = _compute_on(pc, left, frame, words)
        row = raw.words(pc)
        if row[CYCLES] > left:
            outcome = OUT_OF_CYCLES
            break
        kind, n = row[KIND], raw.words(pc + 8 * NUMBERS)
        pc, left = pc + ROW_BYTES, left - row[CYCLES]
        if kind < Kind.BASE:
            x, to = _planes(row, frame, 8 * words)
            _communicate(row, x, to, frame[BASES], state, r)
        elif kind == Kind.CALL:
            top += 8 * FRAME
            frame = raw.words(top)
            frame[BACK], frame[START], frame[ROUNDS], frame[STEPPED] = pc, n[0], n[1], n[2]
            pc = n[0]
        elif kind == Kind.RETURN:
            frame[ROUNDS] -= 1
            if frame[ROUNDS] > 0:
                for k in range(1, 1 + frame[STEPPED]):
                    frame[BASES + k] += frame[STRIDES + k]
                pc = frame[START]
            elif frame[BACK]:
                pc, top = frame[BACK], top - 8 * FRAME
            else:
                pc, outcome = pc - ROW_BYTES, ENDED
                break
        elif kind == Kind.JUMP:
            memory = raw.words(state[MEMORY])
            if memory[n[1]] == memory[n[2]]:
                pc += n[0]
        else:
            _control(kind, n, frame, state, r)
    state[PC], state[TOP] = pc, top
    state[SPENT] += cycles - left
    return outcome

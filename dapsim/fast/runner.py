"""Steps through a plan, calling kernels, without the GIL.

A plan is rows of five integers: an instruction and its operands. Planes are named by slots, whose
table holds their addresses.

Work for other threads goes into their mailboxes. The caller takes back whatever has not been
started by the time that its own share is done, so a sleeping or crowded-out thread delays nobody.
"""

from __future__ import annotations

import atexit
import threading
from functools import cache

import numba
import numpy as np
from numba import types

from dapsim.cache import jit
from dapsim.fast import raw
from dapsim.fast.layout import LINE, Buffer

(
    CALL,  # kernel, table, first row, stop row
    COPY,  # to slot, from slot, bytes
    ZERO,  # slot, bytes
    SWAP,  # slot, slot
    START,  # counter slot, first value
    TEST,  # counter slot, limit slot, row to go to when the limit is reached
    LEAVE,  # bool slot, row to go to when it is true
    NEXT,  # counter slot, row of the loop's TEST, mask of the trips after which to go straight on
    TALLY,  # slot of the int64 total, int32 slot to add
    FORK,  # row after all shares; the first share follows
    SHARE,  # row of the next share, or of the end of the fork; also ends the share before it
    STOP,
) = range(12)
WIDTH = 5

_EMPTY, _POSTED, _TAKEN = range(3)
_STATE, _PLAN, _ROW, _SLOTS = range(4)  # the words of a mailbox
_BUSY, _CLOSING = range(2)  # the words of the board, which the mailboxes follow
_MAILBOX = 2 * LINE
_PATIENCE = 40_000  # idle turns before a thread sleeps: under a millisecond


@jit(raw)
def _steps(plan: int, row: int, table: int) -> int:
    """Run from `row` to the next FORK, SHARE or STOP, or a loop's pause, and return that row."""
    slots = raw.words(table)
    while True:
        code = raw.words(plan + 8 * WIDTH * row)
        instruction, a, b, c = code[0], code[1], code[2], code[3]
        if instruction >= FORK:
            return row
        row += 1
        if instruction == CALL:
            raw.call(a, b, table, c, code[4])
        elif instruction == COPY:
            raw.copy(slots[a], slots[b], c)
        elif instruction == ZERO:
            raw.zero(slots[a], b)
        elif instruction == SWAP:
            slots[a], slots[b] = slots[b], slots[a]
        elif instruction == START:
            raw.counter(slots[a])[0] = b
        elif instruction == TEST:
            row = row if raw.counter(slots[a])[0] < raw.counter(slots[b])[0] else c
        elif instruction == LEAVE:
            row = b if raw.flag(slots[a])[0] else row
        elif instruction == NEXT:
            raw.counter(slots[a])[0] += 1
            if not raw.counter(slots[a])[0] & c:
                return int(b)
            row = b
        else:
            raw.words(slots[a])[0] += raw.counter(slots[b])[0]


@jit(raw)
def _run(plan: int, row: int, table: int, board: int) -> int:
    """Run to a pause and return its row, or to the end and return 0.

    With no board, this thread does every share.
    """
    if board:
        raw.post(board + 8 * _BUSY, 1)
    row = _steps(plan, row, table)
    while raw.words(plan)[WIDTH * row] == FORK:
        end, share = raw.words(plan)[WIDTH * row + 1], raw.words(plan)[WIDTH * (row + 1) + 1]
        mailbox = board
        while board and share != end:
            mailbox += _MAILBOX
            letter = raw.words(mailbox)
            letter[_PLAN], letter[_ROW], letter[_SLOTS] = plan, share + 1, table
            raw.post(mailbox, _POSTED)
            share = raw.words(plan)[WIDTH * share + 1]
        share = _steps(plan, row + 2, table)
        while not board and share != end:
            share = _steps(plan, share + 1, table)
        while mailbox != board:
            if raw.peek(mailbox) == _POSTED and raw.claim(mailbox, _POSTED, _EMPTY):
                _steps(plan, raw.words(mailbox)[_ROW], table)
            while raw.peek(mailbox) != _EMPTY:
                raw.pause(0)
            mailbox -= _MAILBOX
        row = _steps(plan, end + 1, table)
    if board:
        raw.post(board + 8 * _BUSY, 0)
    return 0 if raw.words(plan)[WIDTH * row] == STOP else row


@jit(raw)
def _serve(board: int, mailbox: int) -> None:
    """Do the shares that arrive, until none has for a while."""
    idle = 0
    while idle < _PATIENCE and not raw.peek(board + 8 * _CLOSING):
        for _ in range(100):
            if raw.peek(mailbox) == _POSTED and raw.claim(mailbox, _POSTED, _TAKEN):
                letter = raw.words(mailbox)
                _steps(letter[_PLAN], letter[_ROW], letter[_SLOTS])
                raw.post(mailbox, _EMPTY)
                idle = 0
            raw.pause(0)
        idle = 0 if raw.peek(board + 8 * _BUSY) else idle + 100


def cores() -> int:
    """The threads that a plan may use: the process's cores, or NUMBA_NUM_THREADS."""
    return int(numba.config.NUMBA_NUM_THREADS)


def run(plan: int, table: int, board: int = 0) -> None:
    """A long loop pauses now and then, so that Python can notice Ctrl-C."""
    row = 0
    while row := _run(plan, row, table, board):
        pass


class Crew:
    """The threads that take shares. One plan at a time has them, and others run alone."""

    def __init__(self) -> None:
        self._board = Buffer(_MAILBOX * cores())
        self._in_use = threading.Lock()
        self._wanted = [threading.Event() for _ in range(cores() - 1)]
        self._closing = self._board.bytes.view(np.int64)[_CLOSING:]
        self._threads = [
            threading.Thread(target=self._work, args=[n], name="dapsim", daemon=True)
            for n in range(cores() - 1)
        ]
        _serve.compile((types.int64, types.int64))  # type: ignore[attr-defined]
        for thread in self._threads:
            thread.start()
        atexit.register(self._close)  # before Python frees the code that they are running

    def run(self, plan: int, table: int, helpers: int) -> None:
        if not self._in_use.acquire(blocking=False):
            return run(plan, table)
        try:
            for wanted in self._wanted[:helpers]:
                if not wanted.is_set():
                    wanted.set()
            run(plan, table, self._board.address)
        finally:
            self._in_use.release()

    def _work(self, number: int) -> None:
        wanted, board = self._wanted[number], self._board.address
        while wanted.wait() and not self._closing[0]:
            _serve(board, board + _MAILBOX * (number + 1))
            if not self._closing[0]:
                wanted.clear()

    def _close(self) -> None:
        self._closing[0] = 1
        for wanted, thread in zip(self._wanted, self._threads, strict=True):
            while thread.is_alive():
                wanted.set()
                thread.join(0.01)


crew = cache(Crew)

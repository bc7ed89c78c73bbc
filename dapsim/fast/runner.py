"""Steps through a plan, calling kernels, without the GIL.

A plan is rows of eight integers: an instruction, six operands, and an estimate of its work. Planes
are named by slots, whose table holds their addresses.

Parallel work is fork and join. The caller runs the first task and posts each other one to a
worker's mailbox. It then steals those that have not started, so a sleeping worker delays nobody.

Every thread pauses after a fixed amount of work. The caller returns to Python, which raises a
pending Ctrl-C, and a worker looks whether its task has been cancelled. The caller also returns at
each HOST row, for Python to do that step.
"""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable, Mapping
from functools import cache, partial

import numba
import numpy as np
from numba import types

from dapsim.cache import jit
from dapsim.fast import raw
from dapsim.fast.layout import LINE, Buffer

(
    CALL,  # kernel, table, first plane, stop plane, first row, stop row
    COPY,  # to slot, from slot, bytes
    REFOLD,  # to slot, from slot, table of how each lies (see `_refold`), bytes
    ZERO,  # slot, bytes
    SWAP,  # slot, slot
    BIND,  # slot, slot whose buffer it is to share
    START,  # counter slot, first value; a counter has 64 bits, and an int32 is its low half
    TEST,  # counter slot, limit slot, row to go to when the limit is reached, bits of the limit
    LEAVE,  # bool slot, row to go to when it is true
    NEXT,  # counter slot, row of the loop's TEST
    TALLY,  # slot of the int64 total, slot to add, its bits
    FORK,  # row of the first task's JOIN, number of other tasks; the first task follows
    JOIN,  # row of the next task's JOIN, row after the last JOIN, number of other tasks
    HOST,  # never in a task
    STOP,
) = range(15)
WORK, WIDTH = 7, 8

Hosts = Mapping[int, Callable[[], None]]  # what to call at each HOST row

_EMPTY, _POSTED, _TAKEN = range(3)
_STATE, _PLAN, _ROW, _SLOTS = range(4)  # the words of a mailbox
_BUSY, _CANCELLED, _CLOSING = range(3)  # the words of the board, which the mailboxes follow
_MAILBOX = 2 * LINE
_PATIENCE = 40_000  # idle turns before a thread sleeps: under a millisecond
_BETWEEN_PAUSES = 1 << 24  # work, in rough host cycles
_TURN = 50  # the work of one idle turn


@jit(raw)
def _integer(address: int, bits: int) -> int:
    return int(raw.words(address)[0] if bits == 64 else raw.counter(address)[0])


@jit(raw)
def _refold(target: int, source: int, table: int, size: int) -> None:
    """Copy bytes between two values whose padding differs.

    For each, the table has the bytes in a run, the runs in a group, and the steps between both.
    """
    to, of = raw.words(table), raw.words(table + 32)
    to_byte = to_run = of_byte = of_run = 0
    while size > 0:
        count = min(size, to[0] - to_byte, of[0] - of_byte)
        raw.copy(target + to_run * to[2] + to_byte, source + of_run * of[2] + of_byte, count)
        size, to_byte, of_byte = size - count, to_byte + count, of_byte + count
        if to_byte == to[0]:
            to_byte, to_run = 0, to_run + 1
            if to_run == to[1]:
                to_run, target = 0, target + to[3]
        if of_byte == of[0]:
            of_byte, of_run = 0, of_run + 1
            if of_run == of[1]:
                of_run, source = 0, source + of[3]


@jit(raw)
def _steps(plan: int, row: int, table: int, budget: int) -> tuple[int, int]:
    """Run to a FORK or a later instruction, or out of budget. Gives the row and what is left."""
    slots = raw.words(table)
    while True:
        code = raw.words(plan + 8 * WIDTH * row)
        instruction, a, b, c = code[0], code[1], code[2], code[3]
        if instruction >= FORK or budget <= 0:
            return row, budget
        row, budget = row + 1, budget - code[WORK]
        if instruction == CALL:
            raw.call(a, b, table, c, code[4], code[5], code[6])
        elif instruction == COPY:
            raw.copy(slots[a], slots[b], c)
        elif instruction == REFOLD:
            _refold(slots[a], slots[b], c, code[4])
        elif instruction == ZERO:
            raw.zero(slots[a], b)
        elif instruction == SWAP:
            slots[a], slots[b] = slots[b], slots[a]
        elif instruction == BIND:
            slots[a] = slots[b]
        elif instruction == START:
            raw.words(slots[a])[0] = b
        elif instruction == TEST:
            row = row if raw.words(slots[a])[0] < _integer(slots[b], code[4]) else c
        elif instruction == LEAVE:
            row = b if raw.flag(slots[a])[0] else row
        elif instruction == NEXT:
            raw.words(slots[a])[0] += 1
            row = b
        else:
            raw.words(slots[a])[0] += _integer(slots[b], c)


@jit(raw)
def _run(plan: int, row: int, table: int, board: int) -> int:
    """Run to a pause or a HOST and return its row, or to the end and return -1.

    With no board, this thread runs every task in turn.
    """
    if board:
        raw.post(board + 8 * _BUSY, 1)
    budget = int(_BETWEEN_PAUSES)
    while True:
        row, budget = _steps(plan, row, table, budget)
        code = raw.words(plan + 8 * WIDTH * row)
        if code[0] >= HOST:
            if board:
                raw.post(board + 8 * _BUSY, 0)
            return row if code[0] == HOST else -1
        if budget <= 0:
            return row
        if not board:
            row += 1
        elif code[0] == FORK:
            join = code[1]
            for worker in range(code[2]):
                mailbox = board + _MAILBOX * (worker + 1)
                letter = raw.words(mailbox)
                letter[_PLAN], letter[_ROW], letter[_SLOTS] = plan, join + 1, table
                raw.post(mailbox, _POSTED)
                join = raw.words(plan)[WIDTH * join + 1]
            row += 1
        else:
            after = code[2]
            for mailbox in range(board + _MAILBOX * code[3], board, -_MAILBOX):
                state = raw.peek(mailbox)
                if state == _POSTED and raw.claim(mailbox, _POSTED, _EMPTY):
                    after = raw.words(mailbox)[_ROW]
                    break
                if state != _EMPTY:
                    after = row
            if after == row:
                raw.pause(0)
            row, budget = after, budget - _TURN


@jit(raw)
def _cancel(board: int, workers: int) -> None:
    """Abandon every task, and return when no worker is running one."""
    raw.post(board + 8 * _CANCELLED, 1)
    for worker in range(workers):
        mailbox = board + _MAILBOX * (worker + 1)
        while not raw.claim(mailbox, _POSTED, _EMPTY) and raw.peek(mailbox) != _EMPTY:
            raw.pause(0)
    raw.post(board + 8 * _CANCELLED, 0)
    raw.post(board + 8 * _BUSY, 0)


@jit(raw)
def _serve(board: int, mailbox: int) -> None:
    """Run the tasks that arrive, until none has for a while."""
    idle = 0
    while idle < _PATIENCE and not raw.peek(board + 8 * _CLOSING):
        for _ in range(100):
            if raw.peek(mailbox) == _POSTED and raw.claim(mailbox, _POSTED, _TAKEN):
                letter = raw.words(mailbox)
                plan, row, table = letter[_PLAN], letter[_ROW], letter[_SLOTS]
                while raw.words(plan)[WIDTH * row] != JOIN:
                    row = _steps(plan, row, table, int(_BETWEEN_PAUSES))[0]
                    if raw.peek(board + 8 * _CANCELLED):
                        break
                raw.post(mailbox, _EMPTY)
                idle = 0
            raw.pause(0)
        idle = 0 if raw.peek(board + 8 * _BUSY) else idle + 100


def cores() -> int:
    """The threads that a plan may use: the process's cores, or NUMBA_NUM_THREADS."""
    return int(numba.config.NUMBA_NUM_THREADS)


def run(
    plan: int, table: int, hosts: Hosts, board: int = 0, wake: Callable[[], object] = int
) -> None:
    row = 0
    while (row := _run(plan, row, table, board)) >= 0:
        if row in hosts:
            hosts[row]()
            wake()  # the workers may have gone to sleep meanwhile
            row += 1


class Pool:
    """The worker threads. One plan at a time has them, and others run alone."""

    def __init__(self) -> None:
        self._board = Buffer(_MAILBOX * cores())
        self._in_use = threading.Lock()
        self._wanted = [threading.Event() for _ in range(cores() - 1)]
        self._closing = self._board.bytes.view(np.int64)[_CLOSING:]
        self._threads = [
            threading.Thread(target=self._work, args=[n], name="dapsim", daemon=True)
            for n in range(cores() - 1)
        ]
        for function in _serve, _cancel:
            function.compile((types.int64, types.int64))  # type: ignore[union-attr]
        atexit.register(self._close)  # before Python frees the code that they are running
        for thread in self._threads:
            thread.start()

    def run(self, plan: int, table: int, hosts: Hosts, workers: int) -> None:
        if self._in_use.locked():
            return run(plan, table, hosts)
        with self._in_use:  # unlike acquire(), this leaves no gap for Ctrl-C to fall in
            self._wake(workers)
            try:
                run(plan, table, hosts, self._board.address, partial(self._wake, workers))
            except BaseException:
                _cancel(self._board.address, workers)
                raise

    def _wake(self, workers: int) -> None:
        for wanted in self._wanted[:workers]:
            if not wanted.is_set():
                wanted.set()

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


pool = cache(Pool)

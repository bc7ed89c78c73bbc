"""The state of a simulated array: its store, its registers and the code that it has loaded."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.bits import interpreter as unit
from dapsim.bits.planes import LANES
from dapsim.errors import InputError
from dapsim.machine import MAX_SHIFT_REGISTER, PE, Machine
from dapsim.micro.isa import Action, Call, Instruction, Routine, Source

MAX_SIDE = 256

_VECTOR_BITS = 64 * LANES
_BETWEEN_PAUSES = 1 << 22  # cycles times a plane's words: a small part of a second
_NO_PORT = np.zeros(0, np.uint8)


@dataclass(eq=False)
class Region:
    """Planes of the store, which are free again once nothing refers to the region."""

    address: int
    planes: int


class Processor:
    def __init__(self, machine: Machine) -> None:
        self.shape = rows, cols = machine.rows, machine.cols
        if max(rows, cols) > MAX_SIDE:
            raise InputError(
                f"the bit engine simulates up to {MAX_SIDE}x{MAX_SIDE} PEs, not {rows}x{cols}: "
                "use the fast engine, which gives the same cycles"
            )
        self._limit = machine.memory_bits
        self._words = -(-rows * cols // _VECTOR_BITS) * LANES
        self._set_store(self._planes(0), {})
        self._regions: weakref.WeakSet[Region] = weakref.WeakSet()

        self._state = np.zeros(len(unit.STATE), np.int64)
        self._state[[unit.ROWS, unit.COLS, unit.WORDS]] = rows, cols, self._words
        self._registers = self._planes(unit.REGISTER_PLANES)
        self._frames = np.zeros(unit.LEVELS * unit.FRAME, np.int64)
        self._frames[unit.BASES] = self._registers.ctypes.data
        self._r = np.zeros(max(rows, cols), np.uint8)
        numbers = np.arange(len(self._r))[:, None, None]
        self._masks = self.pack(np.indices(self.shape)[:, None] == numbers)
        planes = np.arange(len(self._masks)).reshape(2, -1)
        self._lines = self._masks.ctypes.data + 8 * self._words * planes

        self._entries: dict[Routine, int] = {}
        self._source: list[Instruction | Call | None] = []
        self._code = np.zeros((0, len(unit.COLUMNS)), np.int32)
        self._numbers = np.zeros(1, np.int64)
        self._number_count = 1  # place 0 stands for none

    def _planes(self, count: int) -> NDArray[np.uint64]:
        """Zeroed planes that start on a cache line."""
        block = np.zeros(count * self._words + LANES, np.uint64)
        start = -block.ctypes.data // 8 % LANES
        return block[start : start + count * self._words].reshape(count, self._words)

    def _set_store(self, store: NDArray[np.uint64], addresses: dict[Region, int]) -> None:
        self.store, self._origin = store, store.ctypes.data
        for region, address in addresses.items():
            region.address = address

    def pack(self, grids: NDArray[np.bool_]) -> NDArray[np.uint64]:
        packed = np.packbits(grids.reshape(-1, self.shape[0] * self.shape[1]), 1, "little")
        planes = self._planes(len(packed))
        planes.view(np.uint8)[:, : packed.shape[1]] = packed
        return planes

    def unpack(self, plane: NDArray[np.uint64]) -> NDArray[np.bool_]:
        bits = np.unpackbits(plane.view(np.uint8), bitorder="little")
        return bits[: self.shape[0] * self.shape[1]].reshape(self.shape).astype(bool)

    def register(self, source: Source) -> NDArray[np.bool_]:
        return self.unpack(self._registers[unit.PLANE_OF[source]])

    def registers(self, pe: PE) -> dict[str, list[NDArray[np.bool_]]]:
        """Each slice of Q and C from the top down, A, and the shift register from its input on."""
        slices, head = np.arange(pe.alu_bits), self._state[unit.SR_HEAD]
        ring = (head - 1 - np.arange(pe.shift_register)) % MAX_SHIFT_REGISTER
        planes = {
            "Q": unit.Q - slices,
            "C": unit.C - slices,
            "A": np.array([unit.A]),
            "SR": unit.SR + ring,
        }
        return {name: [*map(self.unpack, self._registers[at])] for name, at in planes.items()}

    @property
    def cycles(self) -> int:
        """The instructions run so far."""
        return int(self._state[unit.CYCLES])

    @property
    def number(self) -> int:
        """The control unit's N, as 64 unsigned bits."""
        return int(self._state.view(np.uint64)[unit.N])

    @number.setter
    def number(self, value: int) -> None:
        self._state.view(np.uint64)[unit.N] = value

    def find_room(self, planes: int) -> int:
        """The address of a free run of planes. The regions may be closed up to make one."""
        regions = sorted(self._regions, key=lambda region: region.address)
        free = 0
        for region in regions:
            if region.address - free >= planes:
                return free
            free = region.address + region.planes
        if free + planes > len(self.store):
            needed = planes + sum(region.planes for region in regions)
            store = self._planes(max(needed, min(2 * needed, self._limit)))
            addresses, free = {}, 0
            for region in regions:
                store[free : free + region.planes] = self.store[region.address :][: region.planes]
                addresses[region], free = free, free + region.planes
            try:
                self._set_store(store, addresses)
            except KeyboardInterrupt:  # planes would be lost if only some had moved
                self._set_store(store, addresses)
                raise
        return free

    def hold(self, address: int, planes: int) -> Region:
        self._regions.add(region := Region(address, planes))
        return region

    def start(self, routine: Routine, addresses: Sequence[int]) -> None:
        """Get ready to run a routine. The addresses are its scratch's and its operands'."""
        state = self._state
        state[unit.PC], state[unit.LEVEL], state[unit.PORT] = self._link(routine), 0, 0
        for k, address in enumerate(addresses, unit.BASES + 1):
            self._frames[k] = self._origin + 8 * self._words * address

    def run(self, cycles: int = sys.maxsize, port: NDArray[np.uint8] = _NO_PORT) -> bool:
        """Run on for up to `cycles`, and say whether the routine has ended."""
        arrays = self._code, self._numbers, self._state, self._frames, self._lines, self._r
        burst = _BETWEEN_PAUSES // self._words  # Python sees Ctrl-C only between bursts
        while not (ended := unit.execute(*arrays, port, min(cycles, burst))) and cycles > burst:
            cycles -= burst
        return ended

    def upcoming(self) -> tuple[Instruction, list[int]]:
        """The instruction that a stopped routine will run next, and its base registers."""
        instruction = self._source[self._state[unit.PC]]
        assert isinstance(instruction, Instruction)
        frame = self._frames.reshape(unit.LEVELS, -1)[self._state[unit.LEVEL]]
        return instruction, ((frame[unit.BASES + 1 :] - self._origin) // (8 * self._words)).tolist()

    def _link(self, routine: Routine) -> int:
        """Where a routine starts in the code, to which it and its callees are added once."""
        if routine not in self._entries:
            for item in routine.code:
                if isinstance(item, Call):
                    self._link(item.routine)
            numbers: list[int] = []
            rows = [self._encode(item, numbers) for item in routine.code]
            rows.append([unit.RETURN, *[0] * (len(unit.COLUMNS) - 1)])
            entry = len(self._source)
            self._code = _appended(self._code, entry, rows)
            self._numbers = _appended(self._numbers, self._number_count, numbers)
            self._source += [*routine.code, None]
            self._number_count += len(numbers)
            self._entries[routine] = entry  # last, so that Ctrl-C leaves no half-linked routine
        return self._entries[routine]

    def _encode(self, item: Instruction | Call, numbers: list[int]) -> list[int]:
        first = self._number_count + len(numbers)
        if isinstance(item, Call):
            numbers += [self._entries[item.routine], item.times, len(item.bases)]
            for (base, offset), stride in zip(item.bases, item.strides, strict=True):
                numbers += [1 + base, offset, stride]
            return [unit.CALL, *[0] * (len(unit.COLUMNS) - 2), first]
        action, (source, at, inverted), to, axis, more, wide = item
        if action is Action.SET_R:
            more = tuple(more[0] >> k & 0xFFFFFFFF for k in range(0, len(self._r), 32))
        numbers += (at.offset,) if source is Source.NUMBER else more
        x = (1 + at.base, at.offset) if source is Source.STORE else (0, unit.PLANE_OF[source])
        slices = 0
        if wide:
            slices = self._number_count + len(numbers)
            numbers += wide
            if source in (Source.Q, Source.C) and wide.x_step:
                x = 0, x[1] - (wide.bits - 1)
        return [action, source, -inverted, *x, 1 + to.base, to.offset, axis, slices, first]


def _appended(array: NDArray[Any], used: int, rows: Sequence[Any]) -> NDArray[Any]:
    """Write rows after the used ones, in an array that doubles when it is full."""
    if used + len(rows) > len(array):
        array = np.resize(array, (2 * (used + len(rows)), *array.shape[1:]))
    array[used : used + len(rows)] = rows
    return array

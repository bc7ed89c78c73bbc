"""The state of a simulated array: its store, its registers and its place in the code."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dapsim.bits import code
from dapsim.bits import interpreter as unit
from dapsim.bits.code import MAX_SIDE, ROW_BYTES, Code, Part
from dapsim.bits.planes import LANES
from dapsim.errors import InputError
from dapsim.machine import MAX_SHIFT_REGISTER, PE, Machine
from dapsim.micro.isa import Routine, Source

_VECTOR_BITS = 64 * LANES
_BETWEEN_PAUSES = 1 << 24  # rows of code times a plane's words: a small part of a second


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
        self._pitch = 1 << (cols - 1).bit_length()
        self._words = -(-rows * self._pitch // _VECTOR_BITS) * LANES
        self._state = np.zeros(unit.STATE, np.int64)
        self._set_store(self._planes(0), {})
        self._regions: weakref.WeakSet[Region] = weakref.WeakSet()

        self._registers = self._planes(code.REGISTER_PLANES)
        self._frames = np.zeros((unit.LEVELS, unit.FRAME), np.int64)
        self._frames[:, unit.BASES] = self._registers.ctypes.data
        padded = np.indices((64 * self._words // self._pitch, self._pitch), np.int16)
        self._masks = self.pack(padded < np.arange(max(rows, cols) + 1)[:, None, None, None])
        self._state[[unit.ROWS, unit.COLS, unit.PITCH]] = rows, cols, self._pitch
        self._state[[unit.WORDS, unit.MASKS]] = self._words, self._masks.ctypes.data

    def _planes(self, count: int) -> NDArray[np.uint64]:
        """Zeroed planes that start on a cache line."""
        block = np.zeros(count * self._words + LANES, np.uint64)
        start = -block.ctypes.data // 8 % LANES
        return block[start : start + count * self._words].reshape(count, self._words)

    def _set_store(self, store: NDArray[np.uint64], addresses: dict[Region, int]) -> None:
        self.store, self._state[unit.STORE] = store, store.ctypes.data
        for region, address in addresses.items():
            region.address = address

    def pack(self, grids: NDArray[np.bool_]) -> NDArray[np.uint64]:
        grids = grids.reshape(-1, *grids.shape[-2:])
        padded = np.pad(grids, ((0, 0), (0, 0), (0, self._pitch - grids.shape[2])))
        packed = np.packbits(padded.reshape(len(grids), -1), 1, "little")
        planes = self._planes(len(packed))
        planes.view(np.uint8)[:, : packed.shape[1]] = packed
        return planes

    def unpack(self, plane: NDArray[np.uint64]) -> NDArray[np.bool_]:
        bits = np.unpackbits(plane.view(np.uint8), bitorder="little").reshape(-1, self._pitch)
        return bits[: self.shape[0], : self.shape[1]].astype(bool)

    def register(self, source: Source) -> NDArray[np.bool_]:
        return self.unpack(self._registers[code.PLANE_OF[source]])

    def registers(self, pe: PE) -> dict[str, list[NDArray[np.bool_]]]:
        """Each slice of Q and C from the top down, A, and the shift register from its input on."""
        slices, head = np.arange(pe.alu_bits), self._state[unit.SR_HEAD]
        ring = (head - 1 - np.arange(pe.shift_register)) % MAX_SHIFT_REGISTER
        planes = {
            "Q": code.Q - slices,
            "C": code.C - slices,
            "A": np.array([code.A]),
            "SR": code.SR + ring,
        }
        return {name: [*map(self.unpack, self._registers[at])] for name, at in planes.items()}

    @property
    def cycles(self) -> int:
        """The instructions run so far."""
        return int(self._state[unit.SPENT])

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

    def start(self, outermost: Code, memory: NDArray[np.uint64], bases: Sequence[int] = ()) -> None:
        """Get ready to run some code, with this as the control unit's memory."""
        self._outermost, self._memory = outermost, memory  # alive for as long as it may run
        state = self._state
        state[unit.PC], state[unit.TOP] = outermost.address, self._frames.ctypes.data
        state[unit.MEMORY] = memory.ctypes.data
        for k, address in enumerate(bases, unit.BASES + 1):
            self._frames[0, k] = state[unit.STORE] + 8 * self._words * address

    def transfer(self, routine: Routine, region: Region, lines: NDArray[np.uint8]) -> None:
        """Run a routine that passes a region's planes from or to the host's packed lines."""
        self.start(code.decoded(routine), np.zeros(1, np.uint64), [0, region.address])
        self._state[unit.PORT] = lines.ctypes.data
        self.run()

    def run(self, cycles: int = sys.maxsize) -> bool:
        """Run on for up to `cycles`, and say whether the code has ended."""
        state, burst = self._state.ctypes.data, _BETWEEN_PAUSES // self._words
        start, outcome = self.cycles, unit.PAUSED
        while outcome == unit.PAUSED:  # Python sees Ctrl-C only between bursts
            outcome = unit.execute(state, cycles - (self.cycles - start), burst)
        return outcome == unit.ENDED

    def upcoming(self) -> tuple[list[Part], list[int]]:
        """Where the code has stopped, from the outermost part inward, and the base registers."""
        level = (self._state[unit.TOP] - self._frames.ctypes.data) // (8 * unit.FRAME)
        calls = self._frames[1 : level + 1, unit.BACK] - ROW_BYTES
        parts, within = [], self._outermost
        for address in (*calls, self._state[unit.PC]):
            parts.append(within.part_at(address))
            within = parts[-1].callee or within
        bases = self._frames[level, unit.BASES + 1 : unit.STRIDES] - self._state[unit.STORE]
        return parts, (bases // (8 * self._words)).tolist()

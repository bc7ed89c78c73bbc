"""A lattice with its neighbours, and a colouring of sites."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Offset = tuple[int, ...]
Colors = NDArray[np.unsignedinteger]


@dataclass(frozen=True, eq=False)
class Coloring:
    """A colour from 0 to `count - 1` for each site. No colouring has fewer than `lower_bound`."""

    colors: Colors
    count: int
    lower_bound: int
    reason: str  # why the lower bound holds

    @property
    def proven_minimal(self) -> bool:
        return self.count == self.lower_bound

    def __str__(self) -> str:
        verdict = "proven minimal" if self.proven_minimal else f"at least {self.lower_bound} needed"
        return f"{self.count} colour{'s' * (self.count != 1)}, {verdict}: {self.reason}"


@dataclass(frozen=True)
class Lattice:
    """Sites on a box, each the neighbour of those at plus and minus each offset."""

    shape: tuple[int, ...]
    offsets: tuple[Offset, ...]
    periodic: tuple[bool, ...]

    def shortest(self, offset: Iterable[int]) -> Offset:
        """The same move, the short way round each periodic axis."""
        return tuple(
            (step + length // 2) % length - length // 2 if wraps else step
            for step, length, wraps in zip(offset, self.shape, self.periodic, strict=True)
        )

    def steps(self) -> list[Offset]:
        """The moves from a site to its neighbours: none that stays put or leaves the lattice."""
        moves = {self.shortest(sign * s for s in o) for o in self.offsets for sign in (1, -1)}
        return sorted(
            move
            for move in moves
            if any(move) and all(abs(s) < n for s, n in zip(move, self.shape, strict=True))
        )

    def separates(self, colors: Colors) -> bool:
        """Whether every pair of neighbours differs in colour."""
        for step in self.steps():
            if self.shortest(-s for s in step) > step:
                continue  # the opposite step compares the same pairs
            inside = tuple(
                slice(None) if wraps else slice(max(s, 0), n + min(s, 0))
                for s, n, wraps in zip(step, self.shape, self.periodic, strict=True)
            )
            if (colors == np.roll(colors, step, range(colors.ndim)))[inside].any():
                return False
        return True

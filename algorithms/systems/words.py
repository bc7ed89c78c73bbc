"""The word types of a system's tables and sums. In floats they are all one.

In fixed point, an operand lies between 0 and 1, or -1 and 1. A product costs the bits of one factor
times those of the other, so each table has only as many as it needs.
"""

from __future__ import annotations

import math

import dapsim as dap
from dapsim.algorithms.problem import Identity, ParallelBeam, System

# The fraction bits of each kind of table. They grow with an operand of over LONGEST bits.
POSITION = 6  # where a row falls between two cells, whose error differs from row to row
SURVIVAL = 8  # and from pixel to pixel
WEIGHT = 10
LOSS = 11  # the attenuation in one voxel, whose errors add up along a ray
LONGEST = 18


def system_dtype(system: System, precision: int | str) -> dap.DType:
    """The word that a `Method`'s precision stands for.

    Attenuation leaves less of each operand, and EM magnifies the errors that a blur hides.
    """
    if precision != "fixed":
        return dap.dtype(f"float{precision}")
    if isinstance(system, Identity):  # which has nothing to compute
        return dap.float24
    if not isinstance(system, ParallelBeam) or (system.blur and not system.geometry.slices):
        return dap.fixed(0, LONGEST, signed=False)
    plain = system.attenuation is None and not system.blur
    return dap.fixed(0, 14 if plain else 15, signed=False)


def real_word(word: dap.DType) -> dap.DType:
    """For work that needs a float's range."""
    return dap.float32 if word.is_fixed else word


def table_word(word: dap.DType, bits: int, below: float = 1) -> dap.DType:
    """For numbers from 0 to just `below`. Its `cast` takes a step off one that reaches that."""
    if not word.is_fixed:
        return word
    more = max(word.fraction_bits - LONGEST, 0)
    return dap.fixed(math.ceil(math.log2(below)), bits + more, signed=False)


def sum_word(word: dap.DType, terms: int) -> dap.DType:
    """With room for so many terms."""
    return _longer(word, (terms - 1).bit_length(), 0)


def part_word(word: dap.DType, parts: int) -> dap.DType:
    """Fine enough that so many equal parts add up to within half a step of the whole."""
    return _longer(word, 0, (parts - 1).bit_length())


def attenuated_word(word: dap.DType) -> dap.DType:
    """For the back-projection, of which little survives to the middle of a body."""
    return part_word(word, 8)


def _longer(word: dap.DType, whole_bits: int, fraction_bits: int) -> dap.DType:
    if not isinstance(word, dap.FixedType):
        return word
    return dap.fixed(word.whole_bits + whole_bits, word.point + fraction_bits, word.min < 0)

"""Running totals along an axis."""

from dapsim.language.plane import Plane
from dapsim.language.rules import sum_dtype
from dapsim.language.trace import misuse


def cumsum(x: Plane, axis: int, *, reverse: bool = False) -> Plane:
    """Running sums along an axis, each including its own element, by doubling the reach."""
    if axis not in (0, 1) or len(x.shape) != 2:
        raise misuse("dap.cumsum takes a plane and axis 0 or 1")
    total = sum_dtype(x.dtype, x.shape[axis])
    for stage in range((x.shape[axis] - 1).bit_length()):
        if total.is_integer:  # each stage needs one more bit
            kind = "int" if x.dtype.kind == "int" else "uint"
            x = x.astype(f"{kind}{min(x.dtype.bits + 1, 64)}")
        offset = (1 if reverse else -1) << stage
        x = x + x.neighbor(offset * (1 - axis), offset * axis, edges="planar")
    return x.astype(total)

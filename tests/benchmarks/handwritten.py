"""Life, Poisson and the 3-D heat equation as a numba programmer would write them, and in NumPy."""

import numba
import numpy as np


def _life_rows(old, new):
    for r in numba.prange(old.shape[0] - 2):
        up, mid, down, out = old[r], old[r + 1], old[r + 2], new[r + 1]
        for c in range(old.shape[1] - 2):
            above, below = up[c] + up[c + 1] + up[c + 2], down[c] + down[c + 1] + down[c + 2]
            around = np.uint8(above + mid[c] + mid[c + 2] + below)
            out[c + 1] = np.uint8(around | mid[c + 1]) == np.uint8(3)


def _relax_rows(u, source, color, relaxation, changes):
    for r in numba.prange(source.shape[0]):
        up, mid, down, given = u[r], u[r + 1], u[r + 2], source[r]
        largest, first = changes[r], np.uint64((r + color) % 2)
        for k in range((source.shape[1] - np.int64(first) + 1) // 2):
            c = first + np.uint64(2 * k)
            here, right = c + np.uint64(1), c + np.uint64(2)
            mean = (up[here] + down[here] + mid[right] + mid[c] + given[c]) * np.float32(0.25)
            step = relaxation * (mean - mid[here])
            mid[here] += step
            largest = max(largest, abs(step))
        changes[r] = largest


def _heat_planes(old, new, rate):
    depth, rows, cols = old.shape
    six = np.float32(6)
    for d in numba.prange(depth):
        for r in range(rows):
            mid, out = old[d, r], new[d, r]
            up, down = old[d, r - 1], old[d, r + 1 if r + 1 < rows else 0]
            front, back = old[np.int64(d) - 1, r], old[(np.int64(d) + 1) % depth, r]
            for k in range(cols - 2):  # from zero, so that numba sees no negative index
                c = k + 1
                around = up[c] + down[c] + mid[k + 2] + mid[k] + front[c] + back[c]
                out[c] = mid[c] + rate * (around - six * mid[c])
            for c, east in (0, 1), (cols - 1, 0):
                around = up[c] + down[c] + mid[east] + mid[c - 1] + front[c] + back[c]
                out[c] = mid[c] + rate * (around - six * mid[c])


def programs(parallel):
    """`life` and `poisson`, with the tutorial's arguments, and `heat`."""
    compile = numba.njit(parallel=parallel, error_model="numpy")
    generation, relax, diffuse = map(compile, (_life_rows, _relax_rows, _heat_planes))

    @numba.njit
    def life(cells, generations):
        rows, cols = cells.shape
        old = np.zeros((rows + 2, cols + 2), np.uint8)
        new = np.zeros_like(old)
        old[1:-1, 1:-1] = cells
        for _ in range(generations):
            for r in range(1, rows + 1):
                old[r, 0], old[r, cols + 1] = old[r, cols], old[r, 1]
            for c in range(cols + 2):
                old[0, c], old[rows + 1, c] = old[rows, c], old[1, c]
            generation(old, new)
            old, new = new, old
        return old[1:-1, 1:-1] != 0

    @numba.njit
    def poisson(source, relaxation, tolerance, most_sweeps):
        u = np.zeros((source.shape[0] + 2, source.shape[1] + 2), np.float32)
        for _ in range(most_sweeps):
            changes = np.zeros(source.shape[0], np.float32)
            for color in range(2):
                relax(u, source, color, np.float32(relaxation), changes)
            if changes.max() < tolerance:
                break
        return u[1:-1, 1:-1]

    @numba.njit
    def heat(start, rate, steps):
        old, new = start.copy(), np.empty_like(start)
        for _ in range(steps):
            diffuse(old, new, np.float32(rate))
            old, new = new, old
        return old

    return life, poisson, heat


def numpy_heat(u, rate, steps):
    for _ in range(steps):
        around = sum(np.roll(u, step, axis) for axis in range(3) for step in (-1, 1))
        u = u + rate * (around - 6 * u)
    return u


def numpy_poisson(source, relaxation, tolerance, most_sweeps):
    """Strided slices touch only the colour that changes. The sides must be even."""
    u = np.pad(np.zeros_like(source), 1)
    rows, cols = source.shape

    def part(r, c):
        return u[r : r + rows - 1 : 2, c : c + cols - 1 : 2]

    for _ in range(most_sweeps):
        largest = 0
        for r, c in (0, 0), (1, 1), (0, 1), (1, 0):
            around = part(r, c + 1) + part(r + 2, c + 1) + part(r + 1, c + 2) + part(r + 1, c)
            step = relaxation * ((around + source[r::2, c::2]) / 4 - part(r + 1, c + 1))
            part(r + 1, c + 1)[...] += step
            largest = max(largest, abs(step).max())
        if largest < tolerance:
            break
    return u[1:-1, 1:-1]

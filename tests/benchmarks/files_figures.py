"""The figures in docs/cli.md: `python tests/benchmarks/files_figures.py`, on Linux."""

import tempfile
from pathlib import Path

import numpy as np
from clock import SPECT, command


def peak_megabytes(folder, *arguments):
    return command(folder, "reconstruct", *arguments, "--out", "out", "--overwrite")[1]


def main(folder):
    if SPECT.is_dir():
        scan = SPECT / "input.hs"
        print(f"the rod phantom, by default: {peak_megabytes(folder, scan):.0f} MB")
    brief = ("--radius", 260, "--iterations", 2)
    for size, slices, views in ((128, 64, 120), (256, 160, 240)):
        counts = np.random.default_rng(0).poisson(20, (views, slices, size)).astype(np.uint16)
        np.save(folder / "counts.npy", counts)
        np.save(folder / "mu.npy", np.full((slices, size, size), 0.05, np.float32))
        physics = ("--attenuation", folder / "mu.npy", "--pixel-size", 2, "--blur", "4,0.05")
        peak = peak_megabytes(folder, folder / "counts.npy", *physics, *brief)
        print(f"{size}x{size}x{slices}, {views} views, with attenuation and blur: {peak:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

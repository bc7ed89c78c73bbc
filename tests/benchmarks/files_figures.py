"""The figures in docs/cli.md: `python tests/benchmarks/files_figures.py`, on Linux."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SPECT = Path(__file__).parents[3] / "shared" / "data" / "stir_spect"
DAPSIM = [sys.executable, "-c", "from dapsim.scenarios.cli import main; raise SystemExit(main())"]


def peak_megabytes(out, *arguments):
    """Run one reconstruction in a process of its own."""
    line = [*DAPSIM, "reconstruct", *map(str, arguments), "--out", out, "--overwrite", "--quiet"]
    _, status, usage = os.wait4(subprocess.Popen(line).pid, 0)
    assert status == 0
    return usage.ru_maxrss * 1024 / 1e6


def main(folder):
    out = folder / "out"
    if SPECT.is_dir():
        scan = SPECT / "input.hs"
        peak_megabytes(out, scan, "--slice", 32, "--penalty", "none", "--iterations", 20)
        ours, stirs = np.load(out / "image.npy"), np.load(SPECT / "stir_mlem20_slice32.npy")
        print(f"slice 32 from STIR's: {np.linalg.norm(ours - stirs) / np.linalg.norm(stirs):.2%}")
        print(f"the rod phantom, by default: {peak_megabytes(out, scan):.0f} MB")
    for size, slices, views in ((128, 64, 120), (256, 160, 240)):
        counts = np.random.default_rng(0).poisson(20, (views, slices, size)).astype(np.uint16)
        np.save(folder / "counts.npy", counts)
        np.save(folder / "mu.npy", np.full((slices, size, size), 0.05, np.float32))
        physics = ("--attenuation", folder / "mu.npy", "--pixel-size", 2, "--machine", "dap610")
        peak = peak_megabytes(out, folder / "counts.npy", *physics, "--iterations", 3)
        print(f"{size}x{size}x{slices}, {views} views, with attenuation: {peak:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

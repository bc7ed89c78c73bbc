"""How the files in the folder `release_0_1` were made.

Run it with release 0.1 installed, in an empty folder. Never remake the files with a later release.
"""

from pathlib import Path

import numpy as np

import dapsim
from dapsim.scenarios.cli import main

MACHINE = """\
format = 1
name = "with-multiplier"
rows = 4
cols = 8
clock_hz = 20e6
memory_bits = 524288
edges = ["planar", "cyclic"]
rounding = "nearest"
host_link_bytes_per_second = 2e6
fast_io_bytes_per_second = 40e6
fast_io_steal = 0.05

[[overrides]]
operation = "float32.mul"
cycles = 200
source = "a data sheet"
"""
SPECT = "--arc 270 --start-angle 30 --direction cw --center-offset 0.5 --blur 2,0.01 --radius 150"
SCENARIOS = "annealing bias-variance density emission precision radar ramp scaling"
FORMATS = "--format interfile --format nifti"

points = np.zeros((3, 12, 12))
points[[0, 1, 2], [3, 8, 4], [7, 6, 2]] = 100, 200, 300
np.save("points.npy", points)
Path("machine.toml").write_text(MACHINE)
for command in (
    f"project points.npy --views 9 --bins 16 --pixel-size 4 {SPECT} {FORMATS} --out spect",
    "project points.npy --views 9 --bins 16 --pixel-size 4 --modality pet --arc 180 "
    "--direction cw --start-angle -10 --center-offset 0.5 --format interfile --out pet",
    "reconstruct spect/sinogram.hs --size 12 --penalty good --weight 0.01 --iterations 20 "
    f"--machine machine.toml {FORMATS} --out result",
    *(f"run {name} --copy {name}.toml" for name in SCENARIOS.split()),
):
    assert main(command.split()) == 0

# No command reads the pictures or the report, and they are most of the bytes.
for path in [*Path().rglob("*.png"), *Path().rglob("*.html"), Path("points.npy")]:
    path.unlink()
# A profile names the source files of its run, so take out where they were installed.
profile, installed = Path("result/profile.json"), Path(dapsim.__file__).resolve().parents[1]
profile.write_text(profile.read_text().replace(str(installed), "site-packages"))

"""Hounsfield units as attenuation at the energy of the emitted photons."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import HOUNSFIELD, Dataset

# keV, then cm2/g of water and of cortical bone: Hubbell and Seltzer, NISTIR 5632, table 4.
MASS_ATTENUATION = np.array(
    [
        (20, 0.8096, 4.001),
        (30, 0.3756, 1.331),
        (40, 0.2683, 0.6655),
        (50, 0.2269, 0.4242),
        (60, 0.2059, 0.3148),
        (80, 0.1837, 0.2229),
        (100, 0.1707, 0.1855),
        (150, 0.1505, 0.1480),
        (200, 0.1370, 0.1309),
        (300, 0.1186, 0.1113),
        (400, 0.1061, 0.09908),
        (500, 0.09687, 0.09022),
        (600, 0.08956, 0.08332),
    ]
)
BONE_DENSITY = 1.92  # g/cm3
EFFECTIVE_ENERGY = 0.6  # an assumption: a CT's beam acts as if it had this many keV for each kV
USUAL_KILOVOLTS = 120
AIR = -1000


def is_hounsfield(image: Dataset) -> bool:
    """Unstated units show in the air. A map in 1/cm that marks its gaps with -999 is no CT."""
    values = image.values
    if image.header.units == HOUNSFIELD or values.dtype.kind not in "if":
        return image.header.units == HOUNSFIELD
    return bool(values.min() < AIR / 2 and not 0 < values.max() < 1)


def water_and_bone(kev: float) -> tuple[float, float]:
    """Their linear attenuation coefficients, in 1/cm."""
    energies, *materials = np.log(MASS_ATTENUATION.T)
    water, bone = (float(np.exp(np.interp(np.log(kev), energies, each))) for each in materials)
    return water, BONE_DENSITY * bone


def to_attenuation(ct: Dataset, kev: float) -> Dataset:
    """Tissue is taken as a mixture of air and water below 0 HU, and of water and bone above."""
    lowest, highest = MASS_ATTENUATION[[0, -1], 0]
    if not lowest <= kev <= highest:
        raise InputError(
            f"the photon energy is {kev:g} keV: give --photon-energy from {lowest:g} to "
            f"{highest:g}, such as 140 for Tc-99m"
        )
    if ct.values.min() >= 0:
        raise InputError(
            "the CT has no negative values, although air is -1000 HU, so it has lost its Rescale "
            "Intercept: export it again"
        )
    water, bone = water_and_bone(kev)
    seen = water_and_bone(EFFECTIVE_ENERGY * (ct.header.kilovolts or USUAL_KILOVOLTS))
    bone_units = -AIR * (seen[1] / seen[0] - 1)
    values = np.empty(ct.values.shape, np.float32)
    for part, units in zip(values, ct.values, strict=True):  # a whole CT's temporaries are large
        slope = np.where(units < 0, water / -AIR, (bone - water) / bone_units)
        part[...] = np.maximum(water + slope * units, 0)
    note = f"converted Hounsfield units for {kev:.4g} keV, at which water has {water:.3f}/cm"
    return Dataset(values, replace(ct.header, units="1/cm").noting(note))

"""Estimation of a radar scene from speckled intensities, on the array."""

"""The processor that kernels are compiled for: this one, unless numba's settings name another."""

import numba
from llvmlite import binding

CPU: str = numba.config.CPU_NAME or binding.get_host_cpu_name()
FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if numba.config.CPU_FEATURES is None
    else numba.config.CPU_FEATURES
)


def has(feature: str) -> bool:
    return f"+{feature}" in FEATURES.split(",")

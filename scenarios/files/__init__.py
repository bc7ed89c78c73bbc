"""People's data files: projections, images and attenuation maps in, images out."""

from dapsim.scenarios.files.dataset import Dataset, Header
from dapsim.scenarios.files.formats import read

__all__ = ["Dataset", "Header", "read"]

"""People's data files: projections, images and attenuation maps in, images out."""

from dapsim.scenarios.files.dataset import Dataset, Header
from dapsim.scenarios.files.formats import check_formats, read, read_projections, write_image

__all__ = ["Dataset", "Header", "check_formats", "read", "read_projections", "write_image"]

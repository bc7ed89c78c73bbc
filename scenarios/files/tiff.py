"""TIFF and GeoTIFF, through rasterio. GDAL sees the one file that was named, and no other."""

from __future__ import annotations

import json
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import rasterio  # type: ignore[import-untyped]
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, Interleaving, MaskFlags  # type: ignore[import-untyped]
from rasterio.errors import NotGeoreferencedWarning  # type: ignore[import-untyped]

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import (
    Dataset,
    Header,
    Request,
    check_gray,
    check_length,
    check_size,
    pick_band,
    sides,
)

ALIAS = "image.tif"  # GDAL reads meaning into a path, so it never sees the user's
RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
SIDECARS = ("{name}.aux.xml", "{name}.msk", "{stem}.tfw", "{stem}.tifw", "{stem}.wld")
MAX_DIRECTORIES = 65_535  # GDAL lists no more


def read(path: Path, request: Request) -> Dataset:
    def only_this_file(name: str, mode: str = "rb") -> IO[bytes]:
        if name != ALIAS:
            raise FileNotFoundError(name)
        return path.open("rb")

    with (
        rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"),
        rasterio.open(ALIAS, driver="GTiff", opener=only_this_file) as file,
    ):
        _check_page(file)
        offsets = list(_directories(path))
        numbers = [int(name.split(":")[1]) for name in file.subdatasets] or [1]
        pages = [f"GTIFF_DIR:off:{offsets[number - 1]}:{file.name}" for number in numbers]
        bands = _measured(file)
        color = request.band is None and _is_color(file)
        names = _band_names(file, bands[:1] if color else bands, len(pages))
        if request.band is not None:
            page, band = divmod(pick_band(names, request.band), len(bands))
            pages, bands = [pages[page]], [bands[band]]
        check_size((len(pages) * len(bands), *file.shape) if len(names) > 1 else file.shape)
        if len(numbers) > 1 and _has_mask(file):  # GDAL finds only the first page's
            raise InputError("its pages have masks: save them as bands, or with a no-data value")
        layers = [_layers(page, bands, color, file) for page in pages]
        kept = [layer for layer in layers if layer is not None]
        if not kept:
            raise InputError("that page differs in size from the first: save it on its own")
        notes = [f"left out {n} pages of another size"] if (n := len(pages) - len(kept)) else []
        values = kept[0] if len(kept) == 1 else np.concatenate(kept)
        if request.band is None:
            _check_stack(file.tags().get("TIFFTAG_IMAGEDESCRIPTION", ""), values.size, file.shape)
        header = Header(
            bands=tuple(names[: len(values)]) if len(values) > 1 else (),
            georeference=_georeference(file),
        )
    for pattern in SIDECARS:
        if (sidecar := path.with_name(pattern.format(name=path.name, stem=path.stem))).exists():
            notes.append(f"{sidecar.name} is not read: gdal_translate merges it into a TIFF")
    return Dataset(values if len(values) > 1 else values[0], header.noting(*notes))


def _check_page(page: Any) -> None:
    if page.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):  # GDAL would open it, wherever it is
        raise InputError("it refers to another file for its overviews: save it without them")
    check_size(page.block_shapes[0])  # a tile is decoded whole, however little of it is used


def _directories(path: Path) -> Iterator[int]:
    """Where each image starts. GDAL opens a page sooner by its offset than by its number, and it
    would take a chain of pages that is cut short for a shorter stack."""
    size = path.stat().st_size
    with path.open("rb") as file:
        little = file.read(2) == b"II"

        def number(at: int, width: int) -> int:
            check_length("it", at + width, size)
            file.seek(at)
            return int.from_bytes(file.read(width), "little" if little else "big")

        counter, entry, link = (8, 20, 8) if number(2, 2) == 43 else (2, 12, 4)  # 43 is BigTIFF
        offset = number(link, link)
        for _ in range(MAX_DIRECTORIES):
            yield offset
            if not (offset := number(offset + counter + entry * number(offset, counter), link)):
                return
    raise InputError(f"it has over {MAX_DIRECTORIES:,} pages, or is damaged: save it as .npy")


def _has_mask(file: Any) -> bool:
    return bool(file.mask_flag_enums[0] == [MaskFlags.per_dataset])


def _is_color(page: Any) -> bool:
    return bool(page.colorinterp[:3] == RGB and page.interleaving == Interleaving.pixel)


def _measured(page: Any) -> list[int]:
    """The bands that are not transparency. Writers store four frames as planes of RGBA."""
    frames = page.colorinterp[:3] == RGB and not _is_color(page) and not page.crs
    kinds = zip(page.indexes, page.colorinterp, strict=True)
    return [band for band, kind in kinds if frames or kind != ColorInterp.alpha]


def _band_names(file: Any, bands: list[int], pages: int) -> list[str]:
    if pages > 1:
        check_size((pages, len(bands)))
        return [str(number) for number in range(1, pages * len(bands) + 1)]
    return [file.descriptions[band - 1] or str(band) for band in bands]


def _layers(name: str, bands: list[int], color: bool, first: Any) -> NDArray[Any] | None:
    """A page's bands, scaled, with NaN for no data. None for a page such as a thumbnail."""
    with rasterio.open(name, driver="GTiff") as page:
        if (page.count, page.shape) != (first.count, first.shape):
            return None
        _check_page(page)
        values: NDArray[Any] = page.read(bands)
        if color:
            check_gray(values)
            values, bands = values[:1], bands[:1]
        missing = np.zeros(values.shape, bool) if page.nodata is None else values == page.nodata
        for alpha in set(page.indexes) - set(_measured(page)):
            missing |= page.read(alpha) == 0
        if _has_mask(first):
            missing |= first.read_masks(1) == 0
        values = _shades(page, values)
        scaling = np.array([(page.scales[band - 1], page.offsets[band - 1]) for band in bands])
    if missing.any() or (scaling != (1, 0)).any():
        values = values.astype(np.result_type(values, np.float32), copy=False)
        values[missing] = np.nan
        values *= scaling[:, :1, None]
        values += scaling[:, 1:, None]
    return values


def _shades(page: Any, values: NDArray[Any]) -> NDArray[Any]:
    """A table of greys holds the values. One of colours only says how to display them."""
    structure = page.tags(ns="IMAGE_STRUCTURE") | page.tags(1, ns="IMAGE_STRUCTURE")
    paletted = page.colorinterp[0] == ColorInterp.palette and values.dtype == np.uint8
    if not paletted or "MINISWHITE" in structure or structure.get("NBITS") == "1":
        return values
    table = np.array(list(page.colormap(1).values()), np.uint8)[:, :3]
    return table[values, 0] if (table == table[:, :1]).all() else values


def _check_stack(description: str, present: int, frame: tuple[int, int]) -> None:
    """ImageJ, OME and tifffile say in the description how the pages are arranged."""
    shape = None
    if found := re.match(r'\{"shape": (\[[\d, ]+\])', description):
        shape = json.loads(found[1])[: -1 if re.search(r", [34]\]", found[1]) else None]
    elif description.startswith("ImageJ=") or "<OME " in description:
        counts = re.findall(r'\b(?:channels=|slices=|frames=|Size[ZT]=")(\d+)', description)
        shape = [*map(int, counts[: 2 if "<OME " in description else 3]), *frame]
    if shape and sum(side > 1 for side in shape) > 3:
        raise InputError(f"it is a series of volumes ({sides(shape)}): export one of them")
    if shape and math.prod(shape) > present:
        raise InputError(
            f"it describes {sides(shape)} values, and its pages hold {present:,}: "
            "save it with a page for each frame"
        )


def _georeference(file: Any) -> dict[str, Any] | None:
    """The arguments with which rasterio writes a file at the same place on the ground."""
    points, points_crs = file.gcps
    place = {
        "crs": file.crs or points_crs,
        "transform": None if file.transform.is_identity else file.transform,
        "gcps": points,
        "rpcs": file.rpcs,
    }
    return {name: value for name, value in place.items() if value} or None


def write(stem: Path, dataset: Dataset) -> None:
    """Write STEM.tif, with a band for each slice of an image, or each view of a volume's scan."""
    values, header = dataset.values, dataset.header
    bands = values.reshape(-1, *values.shape[-2:]).astype(np.result_type(values, np.float32))
    layout = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    layout |= {"dtype": bands.dtype, "nodata": np.nan, **(header.georeference or {})}
    quiet = warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
    with quiet, rasterio.MemoryFile() as memory:  # GDAL cannot spell every folder's name
        with memory.open(driver="GTiff", interleave="band", **layout) as file:
            file.write(bands)
            file.units = [header.units or ""] * len(bands)
        stem.with_suffix(".tif").write_bytes(memory.getbuffer())

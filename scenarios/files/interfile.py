"""Interfile: a text header beside raw values, in the dialects of the programs that write it."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import (
    Dataset,
    Header,
    Request,
    Window,
    check_content,
    check_length,
    check_size,
    check_square,
    refuse_planar,
    sides,
)
from dapsim.scenarios.files.interfile_keys import Keys, squeezed
from dapsim.scenarios.files.orbit import BACK, orbit, pick_window, refuse_collimator

BLOCK = 2048
NUMBER_FORMATS = {  # NumPy's kind, and the bytes that it may have, the default first
    "unsignedinteger": ("u", (0, 1, 2, 4, 8)),
    "signedinteger": ("i", (0, 1, 2, 4, 8)),
    "float": ("f", (4, 8)),
    "shortfloat": ("f", (4,)),
    "longfloat": ("f", (8,)),
}
COLLIMATORS = {"pinhole": "pinhole", "fan": "fan beam", "cone": "cone beam", "slant": "slant hole"}
SCALE_KEYS = ("image scaling factor", "NUD/rescale slope", "quantification units")
MODALITY_KEYS = ("imaging modality", "NUD/imaging modality", "type of data")
WITH_DEFAULTS = (
    "imagedata byte order",
    "start angle",
    "direction of rotation",
    "extent of rotation",
)
PLANAR = ("static", "dynamic", "gated")


class Convention(NamedTuple):
    """How a program counts `start angle`."""

    writer: str
    rule: str
    zero: float  # dapsim's angle for its 0
    sense: int | None  # 1 is anticlockwise, and None is the direction of rotation


STIR = Convention("STIR and dapsim", "anticlockwise from below", BACK, 1)
GATE = Convention("GATE", "from the top, along the rotation", 0, None)
SIMIND = Convention("SIMIND", "anticlockwise from the top", 0, 1)
MEDCON = Convention("MedCon", "clockwise from the top", 0, -1)


def read(path: Path, request: Request) -> Dataset:
    keys = Keys(path)
    _check_not_siemens_raw(keys)
    keys.check_spelling(*WITH_DEFAULTS)
    status = keys.word("process status")
    if keys.word("matrix axis label [1]").startswith("tangential"):
        reader = _pet
    elif status == "acquired" or (
        status != "reconstructed"
        and (keys.texts("number of projections") or keys.texts("extent of rotation"))
    ):
        reader = _spect
    else:
        reader = _image
    if reader is _image and request.content == "projections":
        # Dialects that know nothing of SPECT call a volume static too.
        volume = status == "reconstructed" or keys.count("matrix size [3]", 1) > 1
        if (kind := keys.word("type of data")) in PLANAR and not volume:
            raise refuse_planar(kind)
    check_content("image" if reader is _image else "projections", request)
    for key in ("number of time frames", "number of time windows", "number of gates"):
        if keys.count(key, 1) > 1:
            raise InputError(f"it is dynamic or gated (`{key}` is over 1): export one frame")
    return reader(path, keys, request)


def _check_not_siemens_raw(keys: Keys) -> None:
    siemens = keys.texts("SMS-MI version number") or keys.texts("SMS-MI header name space")
    described = keys.word("SMS-MI header name space") + keys.word("data format")
    if siemens and "sinogram" in described:
        raise InputError(
            "it is a Siemens PET sinogram, which has oblique segments and uneven bins, and dapsim "
            "models direct slices with even bins: rebin it to 2-D (SSRB or FORE) and arc-correct "
            "it, with STIR for example"
        )
    if siemens and "list" in described:
        raise InputError("it is Siemens list-mode data: sort its events into 2-D sinograms first")


def _spacing(keys: Keys, axis: int) -> float | None:
    names = (f"{word} factor (mm/pixel) [{axis}]" for word in ("scaling", "scale"))  # or Siemens's
    return next(filter(None, map(keys.number, names)), None)


def _image(path: Path, keys: Keys, request: Request) -> Dataset:
    depths = ("matrix size [3]", "number of slices", "total number of images")
    slices = next((keys.count(key) for key in depths if keys.texts(key)), 1)
    width, height, depth = (_spacing(keys, axis) for axis in (1, 2, 3))
    check_square(width, height)
    if width and not depth:
        depth = width * (keys.number("centre-centre slice separation (pixels)") or 0) or None
    values = _values(path, keys, (slices, *_frame(keys)))
    corner = [keys.number(f"first pixel offset (mm) [{axis}]") for axis in (1, 2, 3)]
    center = tuple(
        first + mm * (side - 1) / 2 if first and mm else None  # STIR leaves an unknown one at 0
        for first, mm, side in zip(corner, (width, width, depth), values.shape[::-1], strict=True)
    )
    header = Header("image", pixel_size=width, slice_spacing=depth, center=center)
    return Dataset(values, replace(header, units=keys.text("image units")))


def _spect(path: Path, keys: Keys, request: Request) -> Dataset:
    _check_parallel(keys)
    windows = keys.count("number of energy windows", 1) or 1
    views = keys.count("number of projections")
    check_size((windows, views, *_frame(keys)))
    described = tuple(_window(keys, n) for n in range(1, min(windows, 99) + 1))
    window = pick_window(described, request)
    starts = _start_angles(keys, windows, views)
    frames = _values(path, keys, (windows, len(starts) * views, *_frame(keys)))[window]
    direction = keys.word("direction of rotation") or "cw"
    if direction not in ("cw", "ccw"):
        raise InputError(f"`direction of rotation` is {direction!r}: write CW or CCW")
    extent = keys.number("extent of rotation")
    turn, convention = 1 if direction == "ccw" else -1, _convention(keys)
    step = (360 if extent is None else extent) / views * turn
    firsts = convention.zero + (convention.sense or turn) * np.array(starts)
    pet = any(keys.word(key) in ("pt", "pet") for key in MODALITY_KEYS)
    header = Header(
        modality="pet" if pet else "spect",
        pixel_size=_spacing(keys, 1),
        slice_spacing=_spacing(keys, 2),
        windows=described,
        window=window + 1,
        notes=(f"angles are counted as by {convention.writer}: {convention.rule}",),
    )
    if convention is SIMIND and turn < 0 and starts[0] % 180:
        header = header.noting(
            "that is unverified for a clockwise scan from this angle: if the image is turned, "
            f"add --start-angle {-starts[0] % 360:g}"
        )
    corrected = keys.word("centre of rotation") == "corrected"
    return orbit(
        frames,
        np.add.outer(firsts, step * np.arange(views)).ravel(),
        step,
        header,
        radii=_radii(keys, convention, windows, len(starts), views),
        offsets=[] if corrected else keys.numbers("X_offset"),
    )


def _convention(keys: Keys) -> Convention:
    """MedCon copies the angles of an Interfile source, so a named first writer comes first."""
    origin = keys.word("originating system")
    if "simind" in origin:
        # Converters for STIR keep the name, and change the angles, the format and the credits.
        converted = keys.word("number format") == "float" and "programauthor" in keys.commented_out
        return STIR if converted else SIMIND
    if "gatesimulation" in keys.word("data description") or origin == "gate":
        return GATE
    return MEDCON if "medcon" in keys.word("conversion program") and origin != "dapsim" else STIR


def _radii(
    keys: Keys, convention: Convention, windows: int, heads: int, views: int
) -> NDArray[np.float64]:
    """In mm, for each frame if the header has one for each head or view, in one window or all."""
    old = convention is SIMIND and re.match(r"v[1-7]\b", keys.word("program version"))
    listed = [] if keys.word("orbit") == "circular" else keys.numbers("radii")
    radii = np.array(listed or keys.numbers("radius") or keys.numbers("radii"), float)
    radii *= 10 if old else 1  # SIMIND gave centimetres before its version 8
    if len(radii) in (views, heads * views, windows * heads * views):
        return np.resize(radii, heads * views)
    if heads > 1 and len(radii) in (heads, windows * heads):
        return radii[:heads].repeat(views)
    return radii


def _check_parallel(keys: Keys) -> None:
    described = (keys.texts(f"collimator{part}") for part in ("", " type", " name", " geometry"))
    text = squeezed(" ".join(value for values in described for value in values))
    for word, kind in COLLIMATORS.items():
        if word in text:
            raise refuse_collimator(kind)


def _window(keys: Keys, number: int) -> Window:
    low, high = (keys.number(f"energy window {end} level [{number}]") for end in ("lower", "upper"))
    return Window(((low, high),) if low and high else ())


def _start_angles(keys: Keys, windows: int, views: int) -> list[float]:
    """One for each head whose `views` frames follow the last head's."""
    heads = keys.count("number of detector heads", 1)
    images = keys.count("total number of images", 0) // windows
    first = "first projection angle in data set"
    key = first if keys.texts(first) else "start angle"
    if heads <= 1 or images == views or (not images and len(keys.texts(key)) <= 1):
        return [keys.number(key) or 0.0]
    starts = keys.numbers(key)
    if len(starts) not in (heads, heads * windows):
        raise InputError(f"it has {heads} heads: give a `start angle` for each of them")
    return starts[:heads]


def _pet(path: Path, keys: Keys, request: Request) -> Dataset:
    pick_window([Window()], request)
    if keys.count("matrix size [5]", 1) > 1:
        raise InputError("it is time-of-flight PET, which dapsim does not model: add up those bins")
    tilts = [keys.numbers(f"{end} ring difference per segment") for end in ("minimum", "maximum")]
    if keys.count("matrix size [4]", 1) > 1 or sum(tilts[0]) + sum(tilts[1]):
        raise InputError(
            "it has oblique PET segments, and dapsim models direct slices only: "
            "rebin it to 2-D first (SSRB or FORE)"
        )
    if "arccorrection" not in (keys.word("applied corrections") or "arccorrection"):
        raise InputError(
            "it is not arc-corrected, and dapsim needs even bins: arc-correct it first"
        )
    labels = [keys.word(f"matrix axis label [{n}]") for n in (3, 2)]
    if labels.count("view") != 1:
        raise InputError("one of `matrix axis label [2]` and `[3]` must be `view`: correct them")
    values = _values(path, keys, (keys.count("matrix size [3]"), *_frame(keys)))
    width = keys.number("effective central bin size (cm)") or keys.number("default bin size (cm)")
    rings = keys.number("distance between rings (cm)")
    bins = values.shape[-1]
    header = Header(
        "projections",
        "pet",
        arc=180.0,
        start_angle=-(keys.number("view offset (degrees)") or 0.0) % 360,
        direction="cw",  # STIR's y axis points down
        center_offset=bins // 2 - (bins - 1) / 2,
        pixel_size=width and 10 * width,
        slice_spacing=rings and 10 * rings / (2 if any(tilts[1]) else 1),  # cross planes interleave
    )
    return Dataset(values if labels[0] == "view" else values.swapaxes(0, 1), header)


def _frame(keys: Keys) -> tuple[int, int]:
    return keys.count("matrix size [2]"), keys.count("matrix size [1]")


def _values(path: Path, keys: Keys, shape: tuple[int, ...]) -> NDArray[Any]:
    check_size(shape)
    dtype, data = _dtype(keys), _data_file(path, keys)
    offset = keys.count("data offset in bytes", BLOCK * keys.count("data starting block", 0))
    needed, present = offset + math.prod(shape) * dtype.itemsize, data.stat().st_size
    check_length(data.name, needed, present)
    padding = present % 512 == 0 and present - needed < BLOCK
    if present - needed >= shape[-1] * dtype.itemsize and not padding:
        raise InputError(
            f"{data.name} has {present:,} bytes, and {sides(shape)} values fill only {needed:,}: "
            "correct the header's sizes, number format or data offset"
        )
    values = np.fromfile(data, dtype, math.prod(shape), offset=offset).reshape(shape)
    scale, intercept = _scale(keys, shape[-3]), keys.number("NUD/rescale intercept") or 0
    return values * scale + intercept if (scale != 1).any() or intercept else values


def _scale(keys: Keys, frames: int) -> NDArray[np.float32]:
    """The factor for each frame. Writers state it under any of three keys, or under several."""
    for key in SCALE_KEYS:
        named_units = key == SCALE_KEYS[-1] and keys.word(key)[:1].isalpha()
        factors = [] if named_units else keys.numbers(key)
        if len(set(factors)) > 1 and len(factors) != frames:
            raise InputError(f"`{key}` has {len(factors)} values: give 1 or {frames}")
        if set(factors) - {1.0}:
            return np.resize(factors, (frames, 1, 1)).astype(np.float32)
    return np.ones(1, np.float32)


def _dtype(keys: Keys) -> np.dtype[Any]:
    name = keys.word("number format")
    if name not in NUMBER_FORMATS:
        raise InputError(
            f"`number format` is {keys.text('number format') or 'missing'}: write unsigned "
            "integer, signed integer, short float or long float"
        )
    kind, widths = NUMBER_FORMATS[name]
    width = keys.count("number of bytes per pixel", widths[0] or None)
    if not width or width not in widths:
        raise InputError(f"`number of bytes per pixel` is {width}, which its number format lacks")
    order = keys.word("imagedata byte order") or "bigendian"
    if order not in ("bigendian", "littleendian"):
        raise InputError(f"`imagedata byte order` is {order!r}: write LITTLEENDIAN or BIGENDIAN")
    return np.dtype(f"{'>' if order == 'bigendian' else '<'}{kind}{width}")


def _data_file(header: Path, keys: Keys) -> Path:
    """Headers outlive their folders, so the data may be beside one, whatever path it gives."""
    name = (keys.text("name of data file") or "").strip("\"'")
    if not name:
        raise InputError("it lacks the key `name of data file`: add it to the header")
    base = PureWindowsPath(name).name
    beside = (path for path in header.parent.iterdir() if path.name.lower() == base.lower())
    for path in (header.parent / name, *beside):
        if path.is_file():
            return path
    raise InputError(f"its data file {base} is missing: put it beside the header")


def write(stem: Path, dataset: Dataset) -> None:
    """Write STEM.hv and STEM.v for an image, or STEM.hs and STEM.s for projections."""
    values, header = dataset.values, dataset.header
    projections = header.content == "projections"
    if values.ndim == 2:
        values = values[:, None] if projections else values[None]
    values = values.astype("<f8" if values.dtype == np.float64 else "<f4")
    data = stem.with_suffix(".s" if projections else ".v")
    header = replace(header, slice_spacing=header.slice_spacing or header.pixel_size)
    pet = header.modality == "pet"
    keys = {
        "!INTERFILE": "",
        "!imaging modality": "PT" if pet else "nucmed",
        "originating system": "dapsim" if projections else None,
        "!version of keys": "3.3",
        "!name of data file": data.name,
        "!GENERAL DATA": "",
        "NUD/imaging modality": "PT" if pet else None,  # MedCon's key
        "!GENERAL IMAGE DATA": "",
        "!type of data": "Tomographic",
        "!total number of images": len(values),
        "imagedata byte order": "LITTLEENDIAN",
        "!SPECT STUDY (general)": "",
        "!number format": "float",
        # STIR refuses the standard's name for 64 bits. MedCon needs it, and finds it in this key.
        "standard number format": "long float" if values.itemsize == 8 else None,
        "!number of bytes per pixel": values.itemsize,
        **(_projection_keys if projections else _image_keys)(values.shape, header),
        "!END OF INTERFILE": "",
    }
    lines = [f"{key} := {value}".strip() for key, value in keys.items() if value is not None]
    data.with_suffix(f".h{data.suffix[1:]}").write_text("\n".join(lines) + "\n", "utf-8")
    values.tofile(data)


def _axis_keys(shape: tuple[int, ...], spacings: tuple[float | None, ...]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for axis, spacing in enumerate(spacings, 1):
        keys[f"!matrix size [{axis}]"] = shape[-axis]
        keys[f"scaling factor (mm/pixel) [{axis}]"] = spacing
    return keys


def _image_keys(shape: tuple[int, ...], header: Header) -> dict[str, Any]:
    return {
        "!process status": "Reconstructed",
        "number of dimensions": 3,  # in projections, this key makes MedCon read one view
        **_axis_keys(shape, (header.pixel_size, header.pixel_size, header.slice_spacing)),
        "!SPECT STUDY (reconstructed data)": "",
        "!number of slices": shape[0],
        "image units": header.units,
    }


def _projection_keys(shape: tuple[int, ...], header: Header) -> dict[str, Any]:
    if header.center_offset and not header.pixel_size:
        raise InputError("Interfile states the centre offset in mm: add --pixel-size")
    return {
        "number of detector heads": 1,  # without it, MedCon loses the pixel size
        "!number of images/energy window": shape[0],
        "!process status": "Acquired",
        **_axis_keys(shape, (header.pixel_size, header.slice_spacing)),
        "!number of projections": shape[0],
        "!extent of rotation": header.arc,
        "!SPECT STUDY (acquired data)": "",
        "!direction of rotation": (header.direction or "ccw").upper(),
        "start angle": ((header.start_angle or 0) - STIR.zero) % 360,
        "Centre_of_rotation": "Single_value" if header.center_offset else None,
        "!X_offset": (header.center_offset or 0) * (header.pixel_size or 0) or None,
        **_orbit_keys(header.radius),
    }


def _orbit_keys(radius: float | tuple[float, ...] | None) -> dict[str, Any]:
    if isinstance(radius, tuple):
        return {"orbit": "Non-circular", "radii": f"{{{', '.join(map(str, radius))}}}"}
    return {"orbit": "Circular", "radius": radius or 0}  # STIR insists on the key

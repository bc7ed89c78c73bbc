"""A SPECT/CT study of a chest, in DICOM's patient coordinates and with none of dapsim's code.

Lengths are in mm; x runs to the patient's left, y to the back, and z to the head. Each source point
is attenuated along its exact path through the ellipsoids, and spread by the collimator's Gaussian.
"""

import numpy as np
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scans import dicom, item
from scipy.special import ndtr

AXIS = np.array([0.0, -160.0, -820.0])  # the middle of the camera's field
FRAME = "1.2.3.4"
BLUR = (4.0, 0.05)
WINDOWS = ((119.0, 126.0), (126.0, 154.0), (154.0, 161.0))
HOT_SPOT = np.add(AXIS, (62, 22, 17))

# Centre, half-axes, and what each adds: activity, attenuation at 140 keV in 1/mm, and HU.
PARTS = (
    (np.add(AXIS, (18, -12, 0)), (125, 85, 260), 1.0, 0.01537, 1000),
    (np.add(AXIS, (-40, -22, 25)), (42, 46, 60), -0.8, -0.01076, -700),
    (np.add(AXIS, (14, 48, 0)), (16, 16, 150), 0.0, 0.00640, 700),
    (HOT_SPOT, (17, 17, 17), 9.0, 0.0, 0),
)


def _summed(points, column):
    inside = ((((points - center) / half) ** 2).sum(axis=-1) < 1 for center, half, *_ in PARTS)
    return sum(mask * part[column] for mask, part in zip(inside, PARTS, strict=True))


def activity(points):
    """It ends short of the field's ends, so that the camera sees all of it."""
    return _summed(points, 2) * (abs(points[..., 2] - AXIS[2]) < 45)


def attenuation(points):
    """In 1/cm."""
    return 10 * _summed(points, 3)


def _escaping(points, towards):
    depth = 0
    for center, half, _, mu, _ in PARTS:
        start, ray = (points - center) / half, towards / half
        a, b, c = ray @ ray, start @ ray, (start**2).sum(axis=1) - 1
        root = np.sqrt(np.maximum(b**2 - a * c, 0))
        depth += mu * (np.maximum(root - b, 0) - np.maximum(-root - b, 0)) / a
    return np.exp(-depth)


def radius(degrees):
    """A contoured orbit: 25 mm beyond the body's furthest point towards the camera."""
    (x, y, _), (a, b, _) = PARTS[0][0] - AXIS, PARTS[0][1]
    sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    return (x * sin + y * cos + np.hypot(a * sin, b * cos) + 25).round(1)


def expected_counts(angles, rows, bins, pixel, total):
    """Unscattered and scattered counts, from `total` photons a view if none were absorbed."""
    spans = [np.arange(-side, side, 6) + 3 for side in (150, 108, 48)]
    points = AXIS + np.stack(np.meshgrid(*spans), axis=-1).reshape(-1, 3)
    points = points + np.random.default_rng(0).uniform(-3, 3, points.shape)
    points = points[activity(points) > 0]
    strengths = activity(points) * total / activity(points).sum()

    def spread(places, sigmas, count):
        edges = pixel * (np.arange(count + 1) - count / 2)
        return np.diff(ndtr((edges - places[:, None]) / sigmas[:, None]).astype(np.float32))

    def frame(chosen, weights, right, sigmas):
        offsets = points[chosen] - AXIS
        down, across = spread(-offsets[:, 2], sigmas, rows), spread(offsets @ right, sigmas, bins)
        return (down.T * weights) @ across

    frames, few = [], np.s_[::7]
    for degrees in angles:  # from the back, towards the left
        sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
        towards, right = np.array([sin, cos, 0]), np.array([-cos, sin, 0])
        sigmas = (BLUR[0] + BLUR[1] * (radius(degrees) - (points - AXIS) @ towards)) / 2.355
        escaping = _escaping(points, towards)
        scattered = (strengths * escaping * -0.35 * np.log(escaping))[few] * 7  # more from deeper
        frames.append(
            [
                frame(np.s_[:], strengths * escaping, right, sigmas),
                frame(few, scattered, right, np.full(len(scattered), 25.0)),
            ]
        )
    return np.array(frames).swapaxes(0, 1)


def acquire(views=24, rows=12, bins=32, pixel=10.0, total=3e5):
    """Counts as [window, head, view, row, bin], and each head's clockwise angles."""
    angles = np.array([[30.0], [210.0]]) - 360 / views * np.arange(views // 2)
    direct, scattered = expected_counts(angles.ravel(), rows, bins, pixel, total)
    # The scattered photons' spectrum falls in a straight line, to nothing at 162 keV.
    parts = np.array([(162 - (low + high) / 2) * (high - low) for low, high in WINDOWS])
    means = np.multiply.outer(parts / parts[1], scattered)
    means[1] += direct
    return np.random.default_rng(1).poisson(means).reshape(3, 2, -1, rows, bins), angles


def write_scan(path, counts, angles, pixel, maker, edit=None):
    *_, rows, bins = counts.shape
    x, y, z = AXIS + pixel * np.array([1 - bins, 1 - bins, rows - 1]) / 2

    def describe(file):
        file.update({"Manufacturer": maker, "FrameOfReferenceUID": FRAME})
        file.PixelSpacing = [pixel, pixel]
        file.RotationInformationSequence[0].TableHeight = -AXIS[1]
        for window, limits in zip(file.EnergyWindowInformationSequence, WINDOWS, strict=True):
            [span] = window.EnergyWindowRangeSequence
            span.EnergyWindowLowerLimit, span.EnergyWindowUpperLimit = limits
        for head, own in zip(file.DetectorInformationSequence, angles, strict=True):
            head.RadialPosition = radius(own).tolist()
            corner = (x, y, z) if maker.startswith("GE") else (0, 0, z)
            head.ImagePositionPatient = np.round(corner, 3).tolist()
        if edit:
            edit(file)

    step = angles[0, 0] - angles[0, 1]
    return dicom(path, counts, angles[:, 0].tolist(), step, "CW", shuffle=True, edit=describe)


def write_ct(folder, heights=None, side=90, pixel=4.0, cosines=(1, 0, 0, 0, 1, 0), **attributes):
    """A file for each slice, at `heights` above the axis's middle, with names in no order."""
    folder.mkdir(exist_ok=True)
    heights = np.arange(-73, 70, 4.0) if heights is None else heights
    across, down = pixel * np.reshape(cosines, (2, 3))
    row, col = np.indices((side, side))[..., None]
    series = {"SeriesInstanceUID": generate_uid(), "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"]}
    for height in heights:
        corner = (np.add(AXIS, (9, -6, height)) - (across + down) * (side - 1) / 2).round(3)
        units = _summed(corner + row * down + col * across, 4) - 1000
        file = item(
            **series,
            SOPClassUID=CTImageStorage,
            SOPInstanceUID=generate_uid(entropy_srcs=[f"{height} {attributes}"]),
            Modality="CT",
            KVP=120,
            FrameOfReferenceUID=FRAME,
            ImagePositionPatient=corner.tolist(),
            ImageOrientationPatient=np.round(cosines, 6).tolist(),
            PixelSpacing=[pixel, pixel],
            RescaleSlope=1,
            RescaleIntercept=-1024,
        )
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        stored = (units + 1024).astype("<i2")
        file.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        file.update(attributes)
        file.save_as(folder / f"IM{file.SOPInstanceUID[-9:]}", enforce_file_format=True)
    return folder

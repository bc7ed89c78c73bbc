"""Interfile and DICOM projection files, written from the standards and not by dapsim."""

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, NuclearMedicineImageStorage, generate_uid


def interfile(path, frames, dtype="<f4", offset=0, keys=None):
    """SPECT frames [view, slice, bin]. A key set to None is left out; a list repeats it."""
    dtype = np.dtype(dtype)
    formats = {"u": "unsigned integer", "i": "signed integer", "f": "float"}
    header = {
        "!INTERFILE": "",
        "!name of data file": path.with_suffix(".s").name,
        "!data offset in bytes": offset,
        "!type of data": "Tomographic",
        "imagedata byte order": "BIGENDIAN" if dtype.byteorder == ">" else "LITTLEENDIAN",
        "!number format": formats[dtype.kind],
        "!number of bytes per pixel": dtype.itemsize,
        "!matrix size [1]": frames.shape[2],
        "!matrix size [2]": frames.shape[1],
        "scaling factor (mm/pixel) [1]": 4.5,
        "scaling factor (mm/pixel) [2]": 9,
        "!number of projections": len(frames),
        "!extent of rotation": 360,
        "!process status": "acquired",
        "!direction of rotation": "CW",
        "start angle": 180,
        "radius": 150,
        **(keys or {}),
        "!END OF INTERFILE": "",
    }
    lines = [
        f"{key} := {value}"
        for key, values in header.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    path.write_text("\n".join(lines) + "\n")
    path.with_suffix(".s").write_bytes(bytes(offset) + frames.astype(dtype).tobytes())
    return path


def item(**attributes):
    made = Dataset()
    for keyword, value in attributes.items():
        setattr(made, keyword, value)
    return made


def dicom(path, frames, starts, step, direction="CC", shuffle=False, edit=None):
    """NM TOMO frames [window, head, view, row, column]. `edit` may change the data set."""
    windows, heads, views, rows, cols = frames.shape
    order = np.arange(windows * heads * views)
    if shuffle:
        np.random.default_rng(1).shuffle(order)
    window, head, view = np.indices(frames.shape[:3]).reshape(3, -1)[:, order] + 1
    file = item(
        SOPClassUID=NuclearMedicineImageStorage,
        SOPInstanceUID=generate_uid(),
        Modality="NM",
        ImageType=["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        NumberOfFrames=len(order),
        Rows=rows,
        Columns=cols,
        PixelSpacing=[9, 4.5],
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=0,
        FrameIncrementPointer=[0x00540010, 0x00540020, 0x00540050, 0x00540090],
        EnergyWindowVector=window.tolist(),
        DetectorVector=head.tolist(),
        RotationVector=[1] * len(order),
        AngularViewVector=view.tolist(),
        NumberOfEnergyWindows=windows,
        NumberOfDetectors=heads,
        NumberOfRotations=1,
        EnergyWindowInformationSequence=[
            item(
                EnergyWindowRangeSequence=[
                    item(EnergyWindowLowerLimit=100 + 26 * k, EnergyWindowUpperLimit=126 + 26 * k)
                ]
            )
            for k in range(windows)
        ],
        DetectorInformationSequence=[
            item(CollimatorType="PARA", StartAngle=start, RadialPosition=150) for start in starts
        ],
        RotationInformationSequence=[
            item(
                StartAngle=starts[0],
                AngularStep=step,
                ScanArc=step * views,
                RotationDirection=direction,
                NumberOfFramesInRotation=views,
            )
        ],
        PixelData=frames.reshape(-1, rows, cols)[order].astype("<u2").tobytes(),
    )
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    if edit:
        edit(file)
    file.save_as(path, enforce_file_format=True)
    return path

"""The peak memory of a model's server, under requests at and past its limits. For Linux.

python -m tests.inference.memory RUN/model
"""

import gzip
import io
import re
import sys
import time
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pydicom
import requests
from pydicom.data import get_testdata_file

from tests.helpers import head
from tests.inference.test_app import serving


def slab(side, dtype):
    """Blocks, which compress well, and one outlier, which takes the costliest path."""
    image = cv2.resize(head(), (side, side), interpolation=cv2.INTER_NEAREST).astype(dtype)
    image[0, 0] = 255 if dtype == np.uint8 else 30_000
    return image


def picture(side, dtype):
    return cv2.imencode(".png", slab(side, dtype), [cv2.IMWRITE_PNG_COMPRESSION, 6])[1].tobytes()


def volume(side, count, dtype, slope=1):
    voxels = slab(side, np.int16)[..., None].repeat(count, 2).astype(dtype)
    image = nibabel.Nifti1Image(voxels, np.diag([1, 1, 9, 1]))
    image.header.set_slope_inter(slope, 0)
    return gzip.compress(image.to_bytes(), 1)


def dicom(side, count):
    file, content = pydicom.dcmread(get_testdata_file("MR_small.dcm")), io.BytesIO()
    file.set_pixel_data(slab(side, np.int16)[None].repeat(count, 0), "MONOCHROME1", 16)
    file.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    file.save_as(content)
    return content.getvalue()


REQUESTS = {
    "48 PNGs of 8000²": lambda: [picture(8000, np.uint8)] * 48,
    "8 PNGs of 4096², 16 bits": lambda: [picture(4096, np.uint16)] * 8,
    "2 scaled volumes of 3 × 4096²": lambda: [volume(4096, 3, np.int16, 1.5)] * 2,
    "2 float volumes of 3 × 4096²": lambda: [volume(4096, 3, np.float32)] * 2,
    "2 DICOM files of 3 × 4096²": lambda: [dicom(4096, 3)] * 2,
    "3 scaled volumes of 170 × 512²": lambda: [volume(512, 170, np.int16, 1.5)] * 3,
}

if __name__ == "__main__":
    with serving(sys.argv[1]) as (url, process):
        for name, contents in REQUESTS.items():
            files, began = [("file", ("scan", x)) for x in contents()], time.monotonic()
            reply = requests.post(f"{url}/api/page", files=files, timeout=900).json()
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
            outcome = reply["errors"][:1] or f"{len(reply['scans'])} answers"
            seconds = time.monotonic() - began
            print(
                f"{name}: {outcome}, {seconds:.0f} s; peak so far {int(peak) * 1024 / 1e9:.2f} GB",
                flush=True,
            )

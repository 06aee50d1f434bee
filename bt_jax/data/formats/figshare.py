"""DS1's MATLAB files."""

import io

from bt_jax.data.formats.scan import Limits, Scan
from bt_jax.errors import UserError

FIGSHARE_LABELS = {1: "meningioma", 2: "glioma", 3: "pituitary"}


def read_figshare(content: bytes, limits: Limits) -> Scan:
    import h5py

    with h5py.File(io.BytesIO(content)) as file:
        if "cjdata" not in file:
            raise UserError("a MATLAB file without the `cjdata` of a Figshare slice")
        record = file["cjdata"]
        limits.check(1, *record["image"].shape)
        return Scan(
            record["image"][()].T[None],  # MATLAB stores columns first
            "MATLAB",
            patient="".join(map(chr, record["PID"][()].ravel())),
            label=FIGSHARE_LABELS[int(record["label"][()].item())],
            tumor_mask=record["tumorMask"][()].T.astype(bool),
        )

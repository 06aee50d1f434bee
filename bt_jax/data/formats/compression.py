"""A DICOM file's pixels, through pydicom's decoder plugins."""

import contextlib
import io
import threading
from typing import Any

import numpy as np

from bt_jax.errors import UserError

# One file at a time goes to the other process, so that a crash names the file that caused it.
TURN = threading.Lock()
IDLE_SECONDS = 10
NO_TRACEBACK = {"PYTHONFAULTHANDLER": ""}


def stored_pixels(file: Any, content: bytes) -> np.ndarray:
    """`file` is the data set that `content` holds.

    GDCM alone has lossless JPEG and JPEG-LS under a permissive licence, but some damaged files make
    it abort. So it comes last, and runs in a process of its own.
    """
    from joblib.externals.loky import BrokenProcessPool, get_reusable_executor
    from pydicom.pixels import get_decoder, pixel_array

    syntax = file.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        return pixel_array(file)
    for plugin in sorted(set(get_decoder(syntax).available_plugins) - {"gdcm"}, reverse=True):
        with contextlib.suppress(RuntimeError):
            return pixel_array(file, decoding_plugin=plugin)
    try:
        with TURN:
            process = get_reusable_executor(1, timeout=IDLE_SECONDS, env=NO_TRACEBACK)
            return process.submit(pixel_array, io.BytesIO(content)).result()
    except BrokenProcessPool as error:
        raise UserError(f"its pixels, as {syntax.name}, are damaged") from error
    except RuntimeError as error:  # its first line names neither the compression nor the cause
        causes = " ".join(str(error).split()[:60])
        raise UserError(f"its pixels, as {syntax.name}, cannot be decoded ({causes})") from error

"""JPEG, PNG, TIFF, BMP and WebP."""

import io

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from bt_jax.data.formats.scan import Limits, Scan
from bt_jax.errors import UserError

PICTURE_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")


def grey(picture: Image.Image) -> np.ndarray:
    if picture.mode.startswith(("I", "F")):  # Pillow's conversion would clip these to white
        return np.asarray(picture)
    if picture.has_transparency_data:
        black = Image.new("RGBA", picture.size, "black")
        picture = Image.alpha_composite(black, picture.convert("RGBA"))
    return np.asarray(picture if picture.mode == "L" else picture.convert("L"))


def read_picture(content: bytes, limits: Limits) -> Scan:
    with Image.open(io.BytesIO(content), formats=PICTURE_FORMATS) as picture:
        kind = f"{picture.format} {picture.mode}"
        count = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
        limits.check(count, picture.height, picture.width)
        if count == 1 and picture.mode.startswith("RGB") and ";16" in str(picture.tile):
            # Pillow would keep only the high byte of 16-bit colour.
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_GRAYSCALE
            image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
            if image is None:
                raise UserError("a damaged 16-bit image")
            return Scan(image[None], kind)
        picture.draft("L", None)  # a JPEG's colour planes need not be decoded
        frames = []
        for index in range(count):
            picture.seek(index)
            limits.check(count, picture.height, picture.width)
            is_turned = picture.getexif().get(ExifTags.Base.Orientation, 1) != 1
            frames.append(grey(ImageOps.exif_transpose(picture) if is_turned else picture))
    return Scan(np.stack(frames) if count > 1 else frames[0][None], kind)

"""Classify images, folders, DICOM series, volumes and tables, and print the answers as CSV.

An unreadable file is named on stderr, the others are still classified, and the exit status is 1.
"""

import itertools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bt_jax.cli import common
from bt_jax.errors import UserError


def map_writer(predictor: Any, folder: Path) -> Callable[[Any, Any, int], None]:
    from PIL import Image

    from bt_jax.inference.maps import overlay

    numbers = itertools.count(1)

    def write(piece: Any, assessment: Any, index: int) -> None:
        number, maps = next(numbers), predictor.heat_maps(piece.image, assessment, index)
        if not maps and number == 1:
            print(
                "No heat maps: this model votes among neighbours, so it has no gradient.",
                file=sys.stderr,
            )
        # The row's number keeps apart files that have the same name in different folders.
        stem = re.sub(r"[^\w-]+", "_", Path(piece.path).name)[-50:]
        for name, heat in maps.items():
            Image.fromarray(overlay(piece.image, heat, predictor.locates)).save(
                folder / f"{number}-{stem}-{name}.png", compress_level=1
            )

    return write


def main(arguments: list[str]) -> None:
    parser = common.new_parser("predict", __doc__)
    common.add_model_flags(parser)
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders and tables")
    common.add_data_flags(parser)
    parser.add_argument(
        "--gradcam",
        "--maps",
        type=Path,
        metavar="DIR",
        help="write heat maps here: a locating head's own, or else Grad-CAM",
    )
    options = parser.parse_intermixed_args(arguments)

    from bt_jax.data.csv_files import write_csv

    predictor, errors = common.load_predictor(options), list[UserError]()
    writer = options.gradcam and map_writer(
        predictor, common.output_folder(options.gradcam, "gradcam")
    )
    table = predictor.predict(options.inputs, errors.append, writer, common.data_settings(options))
    if predictor.model.about["synthetic"]:
        print("This model was trained on synthetic phantoms, not on real MRI.", file=sys.stderr)
    write_csv(sys.stdout, table)
    if errors:
        raise UserError(
            f"{len(errors)} files cannot be used:" + "".join(f"\n  {error}" for error in errors)
        )

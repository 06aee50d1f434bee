"""From uploaded files to answers, for the page and the API alike. Nothing is kept."""

import io
import itertools
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bt_jax.data import crop
from bt_jax.data.csv_files import write_csv
from bt_jax.data.formats.scan import Limits
from bt_jax.data.formats.volumes import join_pair, pair_of
from bt_jax.errors import UserError
from bt_jax.inference.assessor import Assessment
from bt_jax.inference.inputs import Slice, in_series_order, slices_of
from bt_jax.inference.maps import overlay
from bt_jax.inference.predictor import Predictor
from bt_jax.reports.pages import jpeg_uri, scaled_to

MAX_UPLOAD_BYTES = 64 * 2**20
# A small request can unpack to any size. Within these, none takes the server past 2 GB.
FILE_LIMITS = Limits(pixels=4096**2, voxels=3 * 4096**2, bytes=2**28)
MAX_SLICES, MAX_PIXELS = 512, 2**27
PICTURE_SIDE = 420
NOTICE = "For research only, not for diagnosis."
TOO_LARGE = f"The upload is past the limit of {MAX_UPLOAD_BYTES >> 20} MB."

# One request already uses every core, and a queue keeps the memory flat.
TURN = threading.Lock()

Result = dict[str, Any]


class Scan(NamedTuple):
    """A picture or a volume."""

    whole: Result
    slices: list[Result]  # in order


def as_scans(files: Iterable[tuple[str, bytes]]) -> dict[str, bytes]:
    """Each upload under its own name, since two patients' files may share one. Pairs are joined."""
    contents: dict[str, bytes] = {}
    for name, content in files:
        names = itertools.chain([name], (f"({number}) {name}" for number in itertools.count(2)))
        contents[next(own for own in names if own not in contents)] = content
    for pair in set(filter(None, (pair_of(name, contents.__contains__) for name in contents))):
        contents[pair[0]] = join_pair(pair[0], contents[pair[0]], contents.pop(pair[1], b""))
    return contents


def read_uploads(files: Iterable[tuple[str, bytes]]) -> tuple[list[Slice], list[str]]:
    slices, errors = [], []
    for name, content in as_scans(files).items():
        try:
            slices += slices_of(name, content, FILE_LIMITS)
        except UserError as error:
            errors.append(f"{name}: {error}")
        if len(slices) > MAX_SLICES or sum(piece.image.size for piece in slices) > MAX_PIXELS:
            limits = f"{MAX_SLICES} slices, or {MAX_PIXELS:,} pixels"
            return [], [f"The upload is past the limit of {limits}."]
    return list(in_series_order(slices)), errors


def pictures(
    predictor: Predictor, image: np.ndarray, assessment: Assessment, index: int
) -> dict[str, str]:
    image = scaled_to(image, PICTURE_SIDE)
    heat = predictor.heat_maps(image, assessment, index)
    views = {"image": image, "crop": crop.crop_box(image, predictor.model.crop).cut(image)}
    views |= {"heat": overlay(image, heat["ensemble"], predictor.locates)} if heat else {}
    return {name: jpeg_uri(view, max(view.shape[:2])) for name, view in views.items()}


def as_result(predictor: Predictor, row: dict[str, Any]) -> Result:
    probabilities = {name: row.pop(f"p_{name}") for name in predictor.classes}
    (chosen,) = predictor.model.calibration.sets(np.array([list(probabilities.values())]))
    names = np.array(predictor.classes)[chosen].tolist() if row["prediction_set"] else []
    return row | {"probabilities": probabilities, "prediction_set": names}


def as_csv(table: pd.DataFrame) -> str:
    text = io.StringIO()
    write_csv(text, table)
    return text.getvalue()


def scans(results: list[Result]) -> list[Scan]:
    volumes = {result["path"]: result for result in results if result["kind"] == "volume"}
    found: dict[Any, list[Result]] = {}
    for number, result in enumerate(results):
        if result["kind"] == "slice":
            found.setdefault(result["volume"] or number, []).append(result)
    return [
        Scan(volumes.get(name, slices[0]), sorted(slices, key=lambda result: result["position"]))
        for name, slices in found.items()
    ]


def answer(
    predictor: Predictor, files: Iterable[tuple[str, bytes]], for_page: bool = False
) -> dict[str, Any]:
    details: list[Result] = []

    def describe(piece: Slice, assessment: Assessment, index: int) -> None:
        members = [
            {
                "name": name,
                "prediction": predictor.classes[own.argmax()],
                "probability": own.max(),
                "weight": weight,
            }
            for name, own, weight in predictor.votes(assessment, index)
        ]
        drawn = (
            {"pictures": pictures(predictor, piece.image, assessment, index)} if for_page else {}
        )
        details.append({"position": piece.position, "members": members} | drawn)

    with TURN:
        slices, errors = read_uploads(files)
        reply: dict[str, Any] = {"results": [], "errors": errors, "notice": NOTICE}
        if not slices:
            return reply
        table = predictor.table(predictor.examine(slices, describe))
        reply["results"] = [as_result(predictor, row) for row in table.to_dict("records")]
        for result, own in zip(reply["results"], details, strict=False):
            result |= own
        return reply | ({"csv": as_csv(table)} if for_page else {})

"""TensorFlow Datasets without TensorFlow: builders for the papers' sets, and `tfds:NAME`."""

import importlib.util
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from bt_jax import identity, store
from bt_jax.data.dataset import Dataset, build_dataset, map_images
from bt_jax.data.layouts.local import list_path
from bt_jax.data.listing import Entry, Listing
from bt_jax.data.names import KNOWN_CLASSES, PARTS, bare, natural_order
from bt_jax.data.public import PUBLIC_SETS, fetch_public
from bt_jax.errors import UserError, first_line
from bt_jax.settings import DataSettings

FORMAT = "array_record"  # the one that can be read without TensorFlow
TEXT_FIELDS = ("path", "patient", "fold")


class PublicBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Grey slices in their published parts. `source` is a local copy to use, not a download."""

    VERSION = tfds.core.Version("1.0.0")
    public_name: str
    classes: tuple[str, ...] = KNOWN_CLASSES

    def __init__(self, source: str = "", **options: Any) -> None:
        self.source = source
        super().__init__(**{"file_format": FORMAT} | options)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(shape=(None, None, 1)),
            "label": tfds.features.ClassLabel(names=self.classes),
            **{field: tfds.features.Text() for field in TEXT_FIELDS},
        }
        public = PUBLIC_SETS[self.public_name]
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"Brain MRI slices. {public.credit}. {public.kaggle_handle}",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        listing = list_path(self.source or str(fetch_public(self.public_name)), DataSettings())
        dataset = build_dataset(listing, DataSettings())
        parts = dataset.rows["published"].replace("", "train").to_numpy()
        return {
            part: self._generate_examples(dataset, parts == part) for part in sorted(set(parts))
        }

    def _generate_examples(self, dataset: Dataset, chosen: np.ndarray) -> Iterator:
        rows = dataset.rows[chosen]
        for position, png in map_images(as_png, rows, "Writing records"):
            example = rows.iloc[position][["label", *TEXT_FIELDS]].to_dict()
            yield example["path"], example | {"image": io.BytesIO(png)}


class BrainTumorDs1(PublicBuilder):
    public_name = "ds1"
    classes = ("glioma", "meningioma", "pituitary")


class BrainTumorDs2(PublicBuilder):
    public_name = "ds2"


class BrainTumorDs3(PublicBuilder):
    public_name = "ds3"


class BrainTumorCrystalClean(PublicBuilder):
    public_name = "crystal_clean"


def as_png(image: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image.squeeze()).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def export(builder: tfds.core.DatasetBuilder, folder: Path) -> None:
    """Write each record's image as a file, so that the usual reader takes over."""
    features = builder.info.features
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    kinds = {image_key: tfds.features.Image, label_key: tfds.features.ClassLabel}
    if not all(key in features and isinstance(features[key], kind) for key, kind in kinds.items()):
        raise UserError(f"tfds:{builder.name} is not an image-classification data set.")
    rows = []
    for split, records in builder.as_data_source().items():
        for index, record in enumerate(records):
            if record[label_key] < 0:  # TFDS's mark for a withheld label
                continue
            file = f"{split}-{index}.png"
            (folder / file).write_bytes(as_png(record[image_key]))
            path, patient, fold = (as_string(record.get(field, "")) for field in TEXT_FIELDS)
            label, part = features[label_key].int2str(record[label_key]), PARTS.get(bare(split), "")
            rows.append((path or file, file, label, patient, fold, part))
    rows.sort(key=lambda row: natural_order(row[0]))  # TFDS shuffles its records
    store.write_json(folder / "records.json", rows)


def as_string(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def list_tfds(name: str) -> Listing:
    if importlib.util.find_spec("array_record") is None:  # TFDS installs it on Linux alone
        raise UserError(
            f"tfds:{name} needs `pip install array-record`, which has no build for Windows. "
            "There, give the images as a folder or a table."
        )
    try:
        builder = tfds.builder(name, file_format=FORMAT)
        builder.download_and_prepare()
    except UserError:
        raise
    except Exception as error:  # a builder can fail in any way of its own
        raise UserError(f"Cannot prepare tfds:{name}: {first_line(error)}") from error
    description = Path(builder.data_dir, "dataset_info.json")
    inputs = [str(description), store.file_digest(description), identity.of_code(export).digest]
    folder = store.stored("tfds", inputs, lambda folder: export(builder, folder))
    return Listing(
        [
            Entry(path, folder / file, label, patient, fold=fold, published=part)
            for path, file, label, patient, fold, part in store.read_json(folder / "records.json")
        ]
    )

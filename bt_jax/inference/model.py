"""The model folder: all that prediction needs, as JSON and safetensors."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from bt_jax import store
from bt_jax.data.names import positive_class
from bt_jax.errors import UserError, first_line
from bt_jax.evaluation.calibration import Calibration
from bt_jax.inference.card import model_card
from bt_jax.inference.combiners import Combiner, pack, unpack
from bt_jax.inference.familiarity import Familiar
from bt_jax.models.classifier import Classifier
from bt_jax.models.layers import Variables
from bt_jax.models.registry import find_spec
from bt_jax.models.spec import Normalization, network_code
from bt_jax.models.weights import load_variables, save_variables
from bt_jax.settings import HeadSettings, from_dict

FORMAT_VERSION = 3
OWN_CODE = "For code of your own, pass its config file as --backbones."


class Member(NamedTuple):
    classifier: Classifier
    variables: Variables


class Model(NamedTuple):
    classes: tuple[str, ...]
    crop: str
    members: tuple[Member, ...]
    combiner: Combiner
    calibration: Calibration
    familiar: Familiar
    seen: dict[
        str, np.ndarray
    ]  # the training images' fingerprints, to tell which others are not new
    about: dict[str, Any]  # how it was made and how it scored
    probe: dict[str, np.ndarray] | None = None  # with a user's code, its answers to `probe_images`
    bags: str = ""  # "volumes" or "patients", if it gives one answer for a bag of slices
    sequence: tuple[str, ...] = ()  # the names of the one that was chosen for training


def save_model(folder: Path, model: Model) -> None:
    scratch = folder.with_name(f".partial-{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    arrays = {f"network-{number}": member.variables for number, member in enumerate(model.members)}
    combiner, arrays["combiner"] = pack(model.combiner)
    arrays["familiar"] = model.familiar._asdict()
    arrays["seen"] = model.seen
    if model.probe:
        arrays["probe"] = model.probe
    for name, variables in arrays.items():
        save_variables(scratch / f"{name}.safetensors", variables)
    description = {
        "format_version": FORMAT_VERSION,
        "classes": model.classes,
        "crop": model.crop,
        "networks": [member.classifier.description() for member in model.members],
        "combiner": combiner,
        "calibration": model.calibration._asdict(),
        "about": model.about,
        "bags": model.bags,
        "sequence": model.sequence,
        "sha256": {name: store.file_digest(scratch / f"{name}.safetensors") for name in arrays},
    }
    store.write_json(scratch / "model.json", description | {"digest": store.digest(description)})
    (scratch / "README.md").write_text(model_card(description), "utf-8", "backslashreplace")
    shutil.rmtree(folder, ignore_errors=True)  # an interrupted attempt of the same run
    scratch.rename(folder)


def as_classifier(values: dict[str, Any]) -> Classifier:
    spec, head = find_spec(values["backbone"]), values["head"]
    built = {
        "spec": spec,
        "code": network_code(spec, values["input_size"]),
        "head": head and from_dict(HeadSettings, head),
        "normalization": Normalization(*map(tuple, values["normalization"])),
    }
    return Classifier(**values | built)


def read_model(folder: Path) -> Model:
    description = store.read_json(folder / "model.json")
    if description["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{folder} has model format {description['format_version']}, and this bt_jax reads up "
            f"to {FORMAT_VERSION}. Upgrade bt_jax."
        )
    if description.pop("digest") != store.digest(description):
        raise ValueError("model.json does not match its checksum")

    def arrays(name: str) -> Variables:
        path = folder / f"{name}.safetensors"
        if store.file_digest(path) != description["sha256"][name]:
            raise ValueError(f"{path.name} does not match its checksum")
        return load_variables(path)

    try:
        classifiers = list(map(as_classifier, description["networks"]))
        combiner = unpack(description["combiner"], arrays("combiner"))
    except UserError as error:
        raise UserError(f"{error} {OWN_CODE}") from error
    positive = positive_class(description["classes"], "")  # formats 1 and 2 name none
    return Model(
        classes=tuple(description["classes"]),
        crop=description["crop"],
        members=tuple(Member(c, arrays(f"network-{n}")) for n, c in enumerate(classifiers)),
        combiner=combiner,
        calibration=Calibration(**{"positive": positive} | description["calibration"]),
        familiar=Familiar(**arrays("familiar")),
        seen=arrays("seen"),
        bags=description.get("bags", ""),
        sequence=tuple(description.get("sequence", ())),
        about=description["about"],
        probe=arrays("probe") if "probe" in description["sha256"] else None,
    )


def load_model(folder: Path) -> Model:
    if not (folder / "model.json").is_file():
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
        raise UserError(f"{folder} is not a model folder: it has no model.json.{hint}")
    try:
        return read_model(folder)
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"The model in {folder} is damaged: {first_line(error)}.") from error

"""The networks that a config names, and the weights that each starts from."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from bt_jax.data.names import class_names
from bt_jax.errors import UserError, suggest
from bt_jax.models.backbone import random_variables
from bt_jax.models.classifier import Classifier
from bt_jax.models.layers import Variables
from bt_jax.models.registry import BACKBONES, canonical_name, find_spec
from bt_jax.models.spec import UNIT_RANGE, BackboneSpec, network_code
from bt_jax.models.weights import converted_folder, load_variables, origin
from bt_jax.settings import HeadSettings, Settings


class Start(NamedTuple):
    """A member before training."""

    name: str
    spec: BackboneSpec
    input_size: int
    random_seed: int | None
    code: str  # the spec's `network_code`
    origin: str = ""  # the checkpoint's SHA-256, once `require_weights` has got it

    @property
    def description(self) -> str:
        if self.random_seed is not None:
            return "random weights"
        if isinstance(self.spec.weights, Path):
            return "local weights"
        return "ImageNet" if self.spec.top else "published weights"

    @property
    def is_packaged(self) -> bool:
        return BACKBONES.is_packaged(self.name.partition(".")[0])

    def key(self) -> Any:
        """What determines the network and its weights."""
        return self.code, self.origin, self.random_seed

    def variables(self, part: str) -> Variables:
        """Those of the "trunk" or of the ImageNet "top"."""
        if self.random_seed is None:
            return load_variables(converted_folder(self.spec, self.origin) / f"{part}.safetensors")
        return random_variables(self.spec, part, self.input_size, self.random_seed)

    def classifier(self, settings: Settings, classes: tuple[str, ...]) -> Classifier:
        method, locates = settings.data.normalization, settings.head.pooling == "locate"
        return Classifier(
            self.name,
            self.spec,
            self.code,
            self.input_size,
            self.spec.normalization if method == "weights" else UNIT_RANGE,
            settings.head,
            len(classes),
            centred=method == "centred",
            tissue_scale=method == "tissue",
            background=background_class(settings.head.nothing_found, classes) if locates else 0,
        )


def background_class(name: str, classes: tuple[str, ...]) -> int:
    """The number of the class that means "nothing found", or one past the last without one."""
    *spelt, wanted = class_names([*classes, name])
    if wanted not in spelt and name not in ("", HeadSettings.nothing_found):
        raise UserError(f"head.nothing_found cannot be {name!r}. {suggest(name, classes)}")
    return [*spelt, wanted].index(wanted)


def resolve_members(settings: Settings) -> list[Start]:
    names = [canonical_name(name) for name in settings.members]
    if len(set(names)) < len(names):
        raise UserError(f"members names a network twice: {', '.join(names)}.")

    def member(name: str, setting: str) -> str:
        if canonical_name(name) not in names:
            raise UserError(f"{setting} names {name}, which is not a member ({', '.join(names)}).")
        return canonical_name(name)

    files = {}
    for pair in settings.weight_files:
        name, _, file = pair.partition("=")
        if not file:
            raise UserError(f"weight_files takes NAME=FILE, not {pair!r}.")
        files[member(name, "weight_files")] = Path(file).expanduser()
    asked = names if "all" in settings.random_weights else settings.random_weights
    random = {member(name, "random_weights") for name in asked}

    starts = []
    for name in names:
        spec = find_spec(name)
        spec = dataclasses.replace(spec, weights=files.get(name, spec.weights))
        size = settings.data.image_size or spec.input_size
        if size < spec.smallest_input:
            raise UserError(f"{name} needs data.image_size of at least {spec.smallest_input}.")
        is_random = name in random or spec.weights is None
        seed = settings.seed if is_random else None
        starts.append(Start(name, spec, size, seed, network_code(spec, size)))
    return starts


class MissingWeights(UserError):
    def __init__(self, failures: dict[str, UserError]) -> None:
        self.names = set(failures)
        super().__init__(
            "Nothing was trained, because some weights cannot be had:"
            + "".join(f"\n  {name}: {error}" for name, error in failures.items())
            + "\nRun `bt-jax convert_weights` where there is internet and copy the cache, give "
            "--config.weight_files=NAME=FILE, choose other --config.members, or ask for "
            f"--config.random_weights={','.join(failures)}."
        )

    def remedy(self, settings: Settings) -> dict[str, tuple[str, ...]]:
        """The settings that name members, without the missing ones."""

        def is_kept(item: str) -> bool:
            return item == "all" or canonical_name(item.partition("=")[0]) not in self.names

        names = "members", "weight_files", "random_weights"
        return {name: tuple(filter(is_kept, getattr(settings, name))) for name in names}


def require_weights(starts: Iterable[Start]) -> tuple[Start, ...]:
    """The members with their weights at hand, or one error that names all that cannot be had."""
    found, failures = [], {}
    for start in starts:
        try:
            if start.random_seed is None:
                start = start._replace(origin=origin(start.spec))
                converted_folder(start.spec, start.origin)
            found.append(start)
        except UserError as error:
            failures[start.name] = error
    if failures:
        raise MissingWeights(failures)
    return tuple(found)

"""From a config, by its name or file or as a `ConfigDict`, to checked settings."""

import copy
import importlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from bt_jax.errors import UserError, suggest
from bt_jax.settings import Settings, from_dict, leaves, plain

Config: TypeAlias = str | os.PathLike | ConfigDict
PACKAGED = Path(str(importlib.import_module("bt_jax.configs").__file__)).parent
TYPES = {name: field.type for name, field, _ in leaves(Settings())}


def setting_type(name: str) -> Any:
    if name not in TYPES:
        raise UserError(f"There is no setting {name}. {suggest(name, TYPES)}")
    return TYPES[name]


def import_config(name: str) -> ModuleType:
    """A config file, or a packaged config by its name."""
    packaged = {f.stem: f for f in PACKAGED.glob("[!_]*.py")}
    path = (
        Path(name) if Path(name).is_file() else packaged.get(re.sub(r"^configs/|\.py$", "", name))
    )
    if path is None or path.suffix != ".py":
        raise UserError(f"There is no config {name}. {suggest(Path(name).stem, packaged)}")
    module = ModuleType(f"bt_jax_config_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path.absolute()), module
    # Not imported, because Python's bytecode cache misses an edit within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def split_variant(config_flag: str) -> list[str]:
    return [*re.split(r":(?=[\w,]*$)", config_flag), ""][:2]


def load_settings(config: Config, overrides: Mapping[str, Any]) -> Settings:
    """`config` is `NAME[:VARIANT,...]`, such a file, or a `ConfigDict`, which is left as it is."""
    for name in overrides:
        setting_type(name)
    name, variant = ("", "") if isinstance(config, ConfigDict) else split_variant(os.fspath(config))
    try:
        values: Any = import_config(name).get_config(variant) if name else copy.deepcopy(config)
        values.update_from_flattened_dict({key: plain(x) for key, x in overrides.items()})
    except (AttributeError, KeyError, TypeError, SyntaxError) as error:
        raise UserError(f"In the config {name}".rstrip() + f": {error}") from error
    return from_dict(Settings, values.to_dict())

"""The parser, argument types and flags that several commands share."""

import argparse
import dataclasses
import shlex
import sys
from pathlib import Path
from typing import Any

import bt_jax
from bt_jax.cli.flags import parse_value
from bt_jax.config import import_config
from bt_jax.errors import UserError
from bt_jax.settings import DataSettings, Settings

DATA_HELP = "a folder, a zip archive, a label table or tfds:NAME"
DATA_FLAGS = "patient_column", "label_column", "sequence", "subgroups"


def new_parser(command: str, description: str | None, **options: Any) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        f"bt-jax {command}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        **options,
    )


def invocation(command: str) -> str:
    """Another command, spelt as the user called this one."""
    return f"python scripts/{command}.py" if sys.argv[0].endswith(".py") else f"bt-jax {command}"


def with_way_out(
    missing: Any, command: str, arguments: list[str], runs: list[Settings]
) -> UserError:
    """`MissingWeights`, ending with the user's command less those members, if any are left."""
    remedies = [missing.remedy(settings) for settings in runs]
    if not (remedies := [remedy for remedy in remedies if remedy["members"]]):
        return missing
    for name in remedies[0]:
        before = {",".join(getattr(settings, name)) for settings in runs}
        after = list(dict.fromkeys(",".join(remedy[name]) for remedy in remedies))
        if before != set(after):  # the last flag for a setting is the one that counts
            arguments = [x for x in arguments if not x.startswith(f"--config.{name}=")]
            is_swept = command == "sweep" and (len(before) > 1 or name in arguments)
            arguments += ["--grid", name, *after] if is_swept else [f"--config.{name}={after[0]}"]
    line = f"{invocation(command)} {shlex.join(arguments)}"
    return UserError(f"{missing}\nThis runs without them:\n  {line}")


def natural(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def positive(text: str) -> int:
    return natural(str(int(text) - 1)) + 1


def output_folder(folder: Path, command: str) -> Path:
    """A folder that is new, empty, or holds only an earlier output of the same command."""
    marker = folder / f".bt_jax-{command}"
    if folder.is_file() or (not marker.exists() and any(folder.glob("[!.]*"))):
        raise UserError(f"{folder} already holds other files. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()
    return folder


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, required=True, metavar="RUN/model")
    parser.add_argument(
        "--backbones",
        metavar="CONFIG",
        help="the config file that defines its backbones or its combiner, if they are your own",
    )


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    """What `--config.data.NAME` says to `train`."""
    meanings = {field.name: field.metadata["meaning"] for field in dataclasses.fields(DataSettings)}
    for name in DATA_FLAGS:
        parser.add_argument(
            f"--{name.replace('_', '-')}", default="", metavar="NAME", help=meanings[name]
        )


def data_settings(options: argparse.Namespace, **more: Any) -> DataSettings:
    given = {name: parse_value(f"data.{name}", getattr(options, name)) for name in DATA_FLAGS}
    return DataSettings(**given, **more)


def load_predictor(options: argparse.Namespace) -> Any:
    if options.backbones:
        import_config(options.backbones)
    return bt_jax.Predictor.load(options.model)

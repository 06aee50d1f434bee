"""Reading the flags `--config.NAME=VALUE`."""

from typing import Any

from bt_jax.config import TYPES, setting_type
from bt_jax.errors import UserError
from bt_jax.settings import KINDS, Settings, leaves

TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse_value(name: str, text: str) -> Any:
    kind = setting_type(name)
    try:
        if kind is bool:
            return TRUTHS[text.lower()]
        if kind in (int, float, str):
            return kind(text)
        items = (item.strip(" '\"") for item in text.strip("()[] ").split(","))
        return tuple(kind.__args__[0](item) for item in items if item)
    except (ValueError, KeyError) as error:
        raise UserError(
            f"{name} takes {KINDS.get(kind, 'numbers with commas between')}, not {text!r}."
        ) from error


def parse_overrides(arguments: list[str]) -> dict[str, Any]:
    overrides, remaining = {}, list(arguments)
    while remaining:
        flag, equals, text = remaining.pop(0).partition("=")
        name = flag.removeprefix("--config.")
        if name == flag:
            raise UserError(
                f"{flag} is not an option. Settings are --config.NAME=VALUE; see --help."
            )
        if not equals and remaining and not remaining[0].startswith("--"):
            text = remaining.pop(0)
        elif not equals and TYPES.get(name) is bool:
            text = "True"
        overrides[name] = parse_value(name, text)
    return overrides


def settings_help() -> str:
    lines = ["settings, each as --config.NAME=VALUE (a config gives its own defaults):"]
    for name, field, _ in leaves(Settings()):
        choices = "|".join(filter(None, field.metadata["choices"]))
        lines.append(f"  {name:32}{field.metadata['meaning']}{choices and f' [{choices}]'}")
    return "\n".join(lines)

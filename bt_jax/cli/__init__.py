"""The commands. Each module has `main(arguments)`, and imports JAX only once flags are read."""

import importlib
import io
import logging
import os
import sys
import warnings

from bt_jax.errors import UserError, suggest

COMMANDS = {
    "train": "train and score a config",
    "sweep": "run many trials over local GPUs or a Slurm cluster",
    "audit": "check a data set for copies, leaks and shortcuts",
    "predict": "classify images and volumes with a trained model",
    "evaluate": "score a trained model on outside data",
    "report": "compare runs",
    "serve": "run the web app",
    "export": "write a trained model as ONNX",
    "benchmark": "time each feature beside its peers",
    "cache": "show and prune the cache",
    "convert_weights": "put published weights in the cache, for offline use",
    "fingerprint": "compute the table that links images to DS1's patients",
}
USAGE = "usage: bt-jax COMMAND [--help]\n\n" + "\n".join(
    f"  {name:17}{purpose}" for name, purpose in COMMANDS.items()
)


def configure_jax() -> None:
    """Defaults for this process alone, which the user's environment overrides."""
    from bt_jax.store import cache_folder

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def quieten_libraries() -> None:
    """Here and not on import, because only a command has its process to itself."""
    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)  # each retry
    warnings.filterwarnings("ignore", ".*decompression bomb")  # our lower limit gives an error


def main(command: str = "") -> None:
    arguments = sys.argv[1:]
    if not command:
        command, *arguments = arguments or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return
    try:
        if command not in COMMANDS:
            raise UserError(f"There is no command {command!r}. {suggest(command, COMMANDS)}")
        configure_jax()
        quieten_libraries()
        if isinstance(sys.stdout, io.TextIOWrapper):  # names in any script, under any locale
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        importlib.import_module(f"bt_jax.cli.{command}").main(arguments)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)

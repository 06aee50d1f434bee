"""Brain-tumour MRI classification in JAX."""

from typing import Any

__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and config errors do not wait for JAX.
    if name == "Predictor":
        from bt_jax.inference.predictor import Predictor

        return Predictor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

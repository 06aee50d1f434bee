"""Brain-tumour MRI classification in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bt_jax.data.dataset import Dataset
    from bt_jax.inference.predictor import Predictor
    from bt_jax.runs.record import Run
    from bt_jax.runs.run import train

__version__ = "0.3.0"
__all__ = ["Dataset", "Predictor", "Run", "train"]

HOMES = {
    "Dataset": "data.dataset",
    "Predictor": "inference.predictor",
    "Run": "runs.record",
    "train": "runs.run",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and config errors do not wait for JAX.
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"bt_jax.{HOMES[name]}"), name)

"""What depends on the platform: precision, compiler options and room for data."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# XLA's CPU default sends convolutions and products to YNNPACK, which is slower at our shapes than
# its Eigen kernels. Reductions are the exception.
CPU_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_cpu_prefer_vector_width": 512,
}
CPU_RESIDENT_BYTES = 2**30


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def describe() -> str:
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"


def compute_dtype(precision: str) -> str:
    if precision == "auto":
        return "float32" if on_cpu() else "bfloat16"
    return precision


@functools.cache
def compiler_options() -> dict[str, Any] | None:
    if not on_cpu():
        return None
    try:
        jax.jit(lambda: 0, compiler_options=CPU_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:  # the option is experimental, and may go in any release
        return None
    return CPU_OPTIONS


def tuned_jit(**options: Any) -> Callable[[Callable], Callable]:
    """`jax.jit` with the platform's compiler options, which only an outermost function may have."""

    def decorate(function: Callable) -> Callable:
        @functools.cache  # on first use, because importing must not start a backend
        def jitted() -> Callable:
            return jax.jit(function, compiler_options=compiler_options(), **options)

        return functools.wraps(function)(lambda *arguments: jitted()(*arguments))

    return decorate


def fits_on_device(array: np.ndarray) -> bool:
    """Whether this can stay on the device and leave most of it to the network."""
    memory = jax.local_devices()[0].memory_stats()
    room = memory["bytes_limit"] // 3 if memory else CPU_RESIDENT_BYTES
    return array.nbytes <= room

"""What depends on the platform: precision, sharding, compiler options and room for data."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# XLA's CPU default sends convolutions and products to YNNPACK, which is slower at our shapes than
# its Eigen kernels. Reductions are the exception.
CPU_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_cpu_prefer_vector_width": 512,
}
GPU_DEVICE_FILES = (Path("/dev/nvidiactl"),)
CPU_RESIDENT_BYTES = 2**30


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def describe() -> str:
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"


def idle_gpu_notice() -> str:
    has_gpu = any(path.exists() for path in GPU_DEVICE_FILES)
    if has_gpu and on_cpu() and jax.config.values["jax_platforms"] != "cpu":
        return (
            'This machine has a GPU, but JAX sees only the CPU. Install: pip install -e ".[cuda]"'
        )
    return ""


def everywhere() -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec())


def by_rows() -> NamedSharding:
    return NamedSharding(everywhere().mesh, PartitionSpec("rows"))


def replicate(tree: Any) -> Any:
    sharding = everywhere()
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)

    def place(leaf: Any) -> jax.Array:  # `device_put` would send it round, to compare the copies
        if getattr(leaf, "sharding", None) == sharding:
            return leaf
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, lambda _: array)

    return jax.tree.map(place, tree)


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
    room = memory["bytes_limit"] // 3 if memory else CPU_RESIDENT_BYTES // jax.local_device_count()
    return array.nbytes <= room

"""What depends on the platform: precision, sharding and room for data."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bt_jax.errors import install_line
from bt_jax.host import on_cpu

GPU_DEVICE_FILES = (Path("/dev/nvidiactl"),)
CPU_RESIDENT_BYTES = 2**30
AMD_WITH_BFLOAT16 = r"gfx(908|90a|9[4-9].|1[1-9]..)"  # CDNA, and RDNA from 3 on


def describe() -> str:
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"


def idle_gpu_notice() -> str:
    has_gpu = any(path.exists() for path in GPU_DEVICE_FILES)
    if has_gpu and on_cpu() and jax.config.values["jax_platforms"] != "cpu":
        return f"This machine has a GPU, but JAX sees only the CPU. Run: {install_line('cuda')}"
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


def has_bfloat16(device: Any) -> bool:
    """In hardware. Older GPUs, such as the T4 and V100, emulate it more slowly than float32."""
    if device.platform != "gpu":
        return device.platform == "tpu"
    capability = getattr(device, "compute_capability", "0")
    if capability.startswith("gfx"):
        return bool(re.match(AMD_WITH_BFLOAT16, capability))
    return float(capability) >= 8


def compute_dtype(precision: str) -> str:
    if precision == "auto":
        return "bfloat16" if all(map(has_bfloat16, jax.local_devices())) else "float32"
    return precision


def fits_on_device(array: np.ndarray) -> bool:
    """Whether this can stay on the device and leave most of it to the network."""
    memory = jax.local_devices()[0].memory_stats()
    room = memory["bytes_limit"] // 3 if memory else CPU_RESIDENT_BYTES // jax.local_device_count()
    return array.nbytes <= room

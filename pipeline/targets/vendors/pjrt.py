"""PJRT through jaxlib."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opverify.pipeline.targets.vendors import Array, Files, Wanted


def at_highest_precision(files: Files) -> Files:
    """A GPU would multiply float32 as TF32."""
    text = files["model.mlir"].replace(b"#stablehlo<precision DEFAULT>", b"#stablehlo<precision HIGHEST>")
    return {"model.mlir": text.replace(b"precision = [DEFAULT, DEFAULT]", b"precision = [HIGHEST, HIGHEST]")}


def client(platform: str, environment: Mapping[str, str]) -> Any:
    os.environ.update(environment)
    import jax.extend

    jax.config.update("jax_enable_x64", True)  # 64-bit inputs would otherwise be narrowed in silence
    return jax.extend.backend.get_backend(platform)


class Model:
    def __init__(self, files: Files, platform: str, environment: Mapping[str, str], dtypes: Sequence[str]) -> None:
        backend = client(platform, environment)
        from jaxlib import xla_client

        self.device, self.dtypes = backend.local_devices()[0], dtypes
        devices = xla_client.DeviceList((self.device,))
        self.program = backend.compile_and_load(files["model.mlir"].decode(), devices, xla_client.CompileOptions())

    def feed(self, arrays: Sequence[Array]) -> list[Any]:
        import jax

        return [jax.device_put(values, self.device) for values in map(np.asarray, arrays, self.dtypes)]

    def run(self, fed: list[Any], wanted: Wanted) -> dict[str, Array]:
        results = self.program.execute_sharded(fed).disassemble_into_single_device_arrays()
        return {key: np.array(results[place][0]) for key, place in wanted.items()}

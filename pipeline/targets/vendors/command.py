"""A command target's two commands on this host. Only a reproducer calls this; the target also serves boards."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opverify.pipeline.targets.vendors import Array, Files, Wanted


class Model:
    def __init__(
        self,
        files: Files,
        model: str,
        convert: Sequence[str],
        run: Sequence[str],
        environment: Mapping[str, str],
        tensors: str,
        manifest: Mapping[str, Any],
        written: Sequence[str],  # a pattern for each output's file
    ) -> None:
        self.command, self.environment = run, {**os.environ, **environment}
        self.format, self.manifest, self.written = tensors, manifest, written
        for folder in ("in", "out", "converted"):
            Path(folder).mkdir()
        Path(model).write_bytes(files["model.pb"])
        Path("tensors.json").write_text(json.dumps(manifest, indent=2))
        if convert:
            subprocess.run(convert, env=self.environment, check=True)

    def feed(self, arrays: Sequence[Array]) -> None:
        stored = [values.astype(bytes) if values.dtype == object else values for values in arrays]
        fed = list(zip(self.manifest["inputs"], stored, strict=True))
        if self.format == "npz":
            np.savez("inputs.npz", **{port["name"]: values for port, values in fed})  # type: ignore[arg-type]
        for port, values in fed:
            if self.format == "npy":
                np.save(port["file"], values)
            elif self.format == "bin":
                values.tofile(port["file"])
            elif self.format == "text":
                digits = "%.9g" if values.dtype in ("float32", "float16") else "%d" if values.dtype == bool else "%s"
                np.savetxt(port["file"], values.ravel(), digits)

    def run(self, fed: None, wanted: Wanted) -> dict[str, Array]:
        subprocess.run(self.command, env=self.environment, check=True)
        found = {key: self.read(self.manifest["outputs"][at], self.written[at]) for key, at in wanted.items()}
        return {key: values for key, values in found.items() if values is not None}

    def read(self, port: Any, pattern: str) -> Any:
        if self.format == "npz":
            stored = {key.removesuffix(":0"): values for key, values in np.load(port["file"]).items()}
            return stored.get(port["name"].removesuffix(":0"), stored.get(port["tensor"].removesuffix(":0")))
        if not (file := next(Path().glob(pattern), None)):
            return None
        if self.format == "npy":
            return np.load(file)
        shape = -1 if port["shape"] is None else port["shape"]
        return np.fromfile(file, port["dtype"], sep=" " if self.format == "text" else "").reshape(shape)

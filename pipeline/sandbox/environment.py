"""What a sandbox child finds in its environment, and what it must not."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from opverify.pipeline.sandbox.heap import heap_settings

QUIET_SETTINGS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "KERAS_BACKEND": "tensorflow",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_ENABLE_ONEDNN_OPTS": "0",  # the reference uses TensorFlow's plain kernels
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # or the first child to touch a GPU would take all of its memory
    # One thread each: cases run side by side, and a process that has started threads cannot fork safely.
    "OPENBLAS_NUM_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
}

_SECRET_NAME = re.compile(r"^OPVERIFY_|^PG[A-Z]+$|TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)KEY(_|$)|API_?KEY", re.IGNORECASE)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]*@")


def child_environment(libraries: Sequence[Path] = ()) -> dict[str, str]:
    """Ours without credentials. The rest stays, because vendors' toolchains are set up through it."""
    harmless = {
        name: value
        for name, value in os.environ.items()
        if not _SECRET_NAME.search(name) and not _URL_WITH_PASSWORD.search(value)
    }
    if libraries:
        harmless["LD_LIBRARY_PATH"] = ":".join(filter(None, (*map(str, libraries), harmless.get("LD_LIBRARY_PATH"))))
    return harmless | QUIET_SETTINGS | heap_settings()


def silence_usage_reports() -> None:
    """Call before a runtime is imported. People verify unreleased models with this."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # None makes the import fail: OpenVINO and NNCF then take silent stubs, and MNN's reporting tools cannot load.
    sys.modules.update(dict.fromkeys(("openvino_telemetry", "MNN.tools")))  # type: ignore[arg-type]

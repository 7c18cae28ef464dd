"""Qualcomm's plugin for ONNX Runtime, on the NPU or in its emulator."""

import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opverify.pipeline.targets.vendors import Array, Files
from opverify.pipeline.targets.vendors.onnxruntime import (
    Inspected,
    Model,
    calibration_reader,
    preprocessed,
    quantises_its_activations,
    wide_nodes,
)
from opverify.pipeline.targets.vendors.wide import Wiring


def quantise_for_the_npu(
    files: Files,
    inputs: Sequence[str],
    calibration: Mapping[str, Array],
    per_channel: bool,
    activations: str,
    wiring: Wiring = (),
    wide: Sequence[str] = (),
) -> Files:
    import onnx
    from onnxruntime.quantization import QuantType, quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

    if quantises_its_activations(files):
        return files
    bare = onnx.load(plain := preprocessed(files))
    bare.ClearField("metadata_props")  # the next step trips on any
    model = "fused.onnx" if qnn_preprocess_model(bare, "fused.onnx") else plain
    types = {"activation_type": QuantType[activations], "weight_type": QuantType.QInt8}
    reader = calibration_reader(files, inputs, calibration)
    config = get_qnn_qdq_config(model, reader, per_channel=per_channel, **types)
    config.nodes_to_exclude = wide_nodes(onnx.load(model), wiring, wide)
    quantize(model, "model.onnx", config)
    return {"model.onnx": Path("model.onnx").read_bytes()}


def has_an_emulator() -> bool:
    """The library for x86-64 is one. That for Arm needs the chip."""
    return platform.machine().lower() in ("x86_64", "amd64")


def npus() -> list[Any]:
    """The emulator stands under the host's processor."""
    import onnxruntime as ort
    import onnxruntime_qnn as plugin

    if not any(each.ep_name == plugin.EP_NAME for each in ort.get_ep_devices()):
        ort.register_execution_provider_library(plugin.EP_NAME, plugin.get_library_path())
    kind = ort.OrtHardwareDeviceType.CPU if has_an_emulator() else ort.OrtHardwareDeviceType.NPU
    return [each for each in ort.get_ep_devices() if (each.ep_name, each.device.type) == (plugin.EP_NAME, kind)][:1]


class OnTheNpu(Model):
    def started(self, model: bytes | str, settings: Any, provider: str, provider_options: Mapping[str, str]) -> Any:
        """`provider_options` describe the chip to emulate."""
        import onnxruntime as ort
        import onnxruntime_qnn as plugin

        options = {"backend_path": plugin.get_qnn_htp_path(), "enable_htp_fp16_precision": "1"}
        options["offload_graph_io_quantization"] = "0"  # by default the CPU quantises the inputs
        settings.add_provider_for_devices(npus(), options | dict(provider_options if has_an_emulator() else {}))
        return ort.InferenceSession(model, settings, enable_fallback=False)


class InspectedOnTheNpu(Inspected, OnTheNpu):
    pass

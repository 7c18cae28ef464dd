"""Where MNN puts each op. It gives the CPU any op that the device lacks, and a release build logs nothing of that."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opverify.pipeline.core.errors import Unsupported
from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.targets.base import Unproven

_MOST_NAMED = 5


def refuse_fallback(model: Path, device: str, precision: str, threads: int, shapes: Mapping[str, Shape]) -> None:
    config = {"backend": device.upper(), "precision": "low" if precision == "float16" else "high", "numThread": threads}
    placed = _placed_ops(model, config, shapes)
    if on_the_cpu := list(dict.fromkeys(name for name, is_on_the_host in placed if is_on_the_host)):
        more = f" and {len(on_the_cpu) - _MOST_NAMED} more" if len(on_the_cpu) > _MOST_NAMED else ""
        named = ", ".join(on_the_cpu[:_MOST_NAMED]) + more
        raise Unsupported(f"MNN's {device} back end declines {named}, which would run on the CPU instead.")
    if not placed:
        raise Unproven(
            f"MNN does not show whether this graph runs on {device} or falls back to the CPU. It shows that only for "
            "graphs with no control flow and no shape that depends on the data."
        )


def _placed_ops(model: Path, config: Mapping[str, object], shapes: Mapping[str, Shape]) -> list[tuple[str, bool]]:
    """Each op, and whether its result is in the host's memory. Only MNN's older API, of sessions, shows them."""
    import MNN

    placed: list[tuple[str, bool]] = []

    def look(results: Any, op: Any) -> bool:
        if op.getType() != "Copy":
            placed.append((f'{op.getType()} "{op.getName()}"', any(map(_is_on_the_host, results))))
        return True

    try:
        interpreter = MNN.Interpreter(str(model))
        session = interpreter.createSession(dict(config))
        for name, shape in shapes.items():
            interpreter.resizeTensor(interpreter.getSessionInput(session, name), shape)
        interpreter.resizeSession(session)
        failed = interpreter.runSessionWithCallBackInfo(session, lambda *_: False, look)  # False skips the kernel
    except Exception as error:  # noqa: BLE001  (MNN raises Exception itself)
        print(f"MNN opens no session: {error!r}")
        return []
    return [] if failed else placed


def _is_on_the_host(tensor: Any) -> bool:
    try:
        tensor.getHost()
    except ValueError:  # Python wraps no null pointer
        return False
    return True

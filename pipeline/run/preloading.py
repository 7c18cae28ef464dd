"""What a reference's zygote imports. It takes seconds, so this module is light enough to start it first."""

from opverify.pipeline.frontends.registry import FORMATS
from opverify.pipeline.sandbox.zygotes import Zygotes


def reference_modules(format: str) -> tuple[str, ...]:
    # Pydantic reads the source of our specs, which takes longer the more modules there are; so they come first.
    return "opverify.pipeline.run.prepare", *FORMATS[format].modules


def preload_reference(zygotes: Zygotes, format: str) -> None:
    zygotes.server_for(modules := reference_modules(format)).preload(modules)


def preload_targets(zygotes: Zygotes) -> None:
    """Our own side of the runtimes."""
    zygotes.server_for(()).preload(("opverify.pipeline.targets.halves",))

"""What the reference's zygote imports. It takes seconds, so this module is light enough to start it first."""

from opverify.pipeline.frontends.registry import FORMATS
from opverify.pipeline.sandbox.zygotes import Zygotes

# Pydantic reads the source of our specs, which takes longer the more modules there are; so they come first.
REFERENCE_MODULES = ("opverify.pipeline.run.prepare", *FORMATS[-1].modules)


def preload_reference(zygotes: Zygotes) -> Zygotes:
    zygotes.server_for(REFERENCE_MODULES).preload(REFERENCE_MODULES)
    return zygotes

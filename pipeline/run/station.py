"""What the stages work with on one core."""

from dataclasses import dataclass

from opverify.pipeline.run.cache import Cache
from opverify.pipeline.run.children import Children
from opverify.pipeline.run.exclusion import MachineLock
from opverify.pipeline.run.executors import InChild
from opverify.pipeline.targets.base import Target


@dataclass(frozen=True)
class Station:
    """For one thread."""

    children: Children
    cache: Cache
    machine: MachineLock

    def executor(self, target: Target) -> InChild:
        return InChild(target, lambda: self.children.runtime(target), self.machine.alone)

    def close(self) -> None:
        self.children.close()
        self.machine.close()

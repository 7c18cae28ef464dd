"""Which child does what. The reference, each converter and each runtime have their own, so none can damage another."""

import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

from opverify.pipeline.core.errors import InvalidInput, OpverifyError, Unavailable
from opverify.pipeline.core.host import installed_versions
from opverify.pipeline.core.limits import GIB
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.run.preloading import preload_reference, reference_modules
from opverify.pipeline.sandbox.forkserver import OURS, Interpreter
from opverify.pipeline.sandbox.installing import installed
from opverify.pipeline.sandbox.pinned import Environment
from opverify.pipeline.sandbox.sandbox import Answer, Arguments, ChildDied, DeadlinePassed, OutOfMemory, Sandbox
from opverify.pipeline.sandbox.zygotes import Zygotes
from opverify.pipeline.targets import halves
from opverify.pipeline.targets.base import FORMAT_NAMES, Target
from opverify.pipeline.targets.halves import Runtime

_REMEMBERED_SECONDS = 60  # a worker outlives an index's outage, and a toolchain's upgrade
LONG_SECONDS = 600  # the least deadline of a call that says nothing about a target


class Children:
    """Those of one station, started when first called. For one thread, but for `interrupt`."""

    def __init__(self, zygotes: Zygotes, settings: Settings) -> None:
        self._zygotes, self._settings = zygotes, settings
        self._sandboxes: dict[tuple[str, Interpreter], Sandbox] = {}
        self._failed_builds: dict[Environment, tuple[float, str]] = {}
        self._versions: dict[str, tuple[float, Mapping[str, str]]] = {}
        self._interrupted = False

    def reference(self, format: str) -> Sandbox:
        return self._sandbox(f"the reference for {format}", reference_modules(format))

    def ask_reference(
        self, format: str, function: Callable[[*Arguments], Answer], *arguments: *Arguments, timeout: float
    ) -> Answer:
        """Its death is no finding against any target."""
        if not find_spec(format):
            way_out = "Install opverify again, without --no-deps."
            raise Unavailable(f"This case needs {FORMAT_NAMES[format]}, which is not installed. {way_out}")
        try:
            return self.reference(format).call(function, *arguments, timeout=max(timeout, LONG_SECONDS))
        except (OutOfMemory, DeadlinePassed) as error:
            raise Unavailable(f"The reference {error} while it prepared the case.") from None
        except ChildDied as error:
            raise InvalidInput(f"The reference {error} on this case.") from None

    def converter(self, target: Target, format: str) -> Sandbox:
        if target.is_supplied and not self._zygotes.server_for(reference_modules(format)).has_started:
            return self._sandbox(f"{target.name}'s reader", ())  # for a float32 file, the reference need not load
        if target.converts_beside_us:
            return self._sandbox(f"{target.name}'s converter from {format}", target.converter_modules_for(format))
        return self.compiler(target)

    def compiler(self, target: Target) -> Sandbox:
        """For a converter that comes with the runtime."""
        return self._with_the_runtime(f"{target.name}'s compiler", target)

    def runtime(self, target: Target) -> Sandbox:
        return self._with_the_runtime(target.name, target)

    def _with_the_runtime(self, name: str, target: Target) -> Sandbox:
        plugin = type(target).__module__.partition(".")[0]
        lent = () if plugin == "opverify" else (plugin,)
        interpreter = OURS
        if python := target.build.python:
            interpreter = Interpreter(python, lent)
        elif isinstance(environment := target.environment, Environment):  # a plugin may have an option of that name
            interpreter = replace(self._installed(environment), packages=lent)
        return self._sandbox(name, target.modules, interpreter)

    def runtime_of(self, target: Target) -> Runtime:
        """Asked apart from the halves, since one that died could not say what it was."""
        asked, versions = self._versions.get(repr(target), (0, {}))
        if not asked or time.monotonic() - asked > _REMEMBERED_SECONDS:
            versions = self._ask_versions(target)
            self._versions[repr(target)] = time.monotonic(), versions
        return Runtime(versions, target.known_device, socket.gethostname())

    def _ask_versions(self, target: Target) -> Mapping[str, str]:
        with suppress(OpverifyError):
            with suppress(ChildDied):  # the last model may have spoilt this child, and the next one is fresh
                return self.runtime(target).call(halves.versions, target, timeout=LONG_SECONDS)
            return self.runtime(target).call(halves.versions, target, timeout=LONG_SECONDS)
        return {}

    def converter_versions(self, target: Target, format: str) -> Mapping[str, str]:
        packages = target.converter_packages_for(format)
        beside_us = installed_versions(packages if target.converts_beside_us else ())
        asked = target if target.converts_beside_us else target.native
        found = {**beside_us, **(self.runtime_of(asked).versions if packages else {})}
        return {package: version for package, version in found.items() if package in packages}

    def warm_up(self, target: Target) -> None:
        """Have a runtime load on another core while the reference does, or the command itself."""
        if not (target.build.python or target.environment) and (target.name, OURS) not in self._sandboxes:
            readers = target.reader_modules if target.is_supplied and not self._zygotes.has_a_reference else ()
            self._zygotes.server_for(target.modules).preload((halves.__name__, *target.modules, *readers))
            self.runtime(target)

    def warm_up_the_reference(self, format: str) -> None:
        if not self._zygotes.server_for(reference_modules(format)).has_started and find_spec(format):
            preload_reference(self._zygotes, format)

    def renew(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.renew()

    def interrupt(self) -> None:
        self._interrupted = True
        for sandbox in list(self._sandboxes.values()):
            sandbox.interrupt()

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()

    def _installed(self, environment: Environment) -> Interpreter:
        failed, cause = self._failed_builds.get(environment, (0, ""))
        if cause and time.monotonic() - failed < _REMEMBERED_SECONDS:
            raise Unavailable(cause)
        try:
            return installed(self._settings.home, environment, self._sandbox("the installer", ()))
        except Unavailable as error:
            self._failed_builds[environment] = time.monotonic(), str(error)
            raise

    def _sandbox(self, name: str, modules: tuple[str, ...], interpreter: Interpreter = OURS) -> Sandbox:
        if (sandbox := self._sandboxes.get((name, interpreter))) is None:
            server, cap = self._zygotes.server_for(modules, interpreter), int(self._settings.memory_gb * GIB)
            sandbox = Sandbox(server, (halves.__name__, *modules), cap, self._settings.home)
            self._sandboxes[name, interpreter] = sandbox
        if self._interrupted:
            sandbox.interrupt()
        return sandbox

"""Build an environment with uv, once, however many processes want it."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.sandbox.sandbox import ChildDied, DeadlinePassed, Sandbox

_BUILD_SECONDS = 1800
_FINISHED = "finished"


def pinned_python(home: Path, packages: Sequence[str], version: str, sandbox: Sandbox) -> Path:
    """The interpreter that has this version of each package. The build runs in the sandbox, so it ends with us."""
    folder = home / "environments" / f"{packages[0]}-{version}-{sys.implementation.cache_tag}".lower()
    if not _is_ready(folder):
        requirements = [f"{package}=={version}" for package in packages]
        try:
            # With our whole environment, since an index may need credentials. Only uv sees them.
            sandbox.call(_build, folder, requirements, dict(os.environ), timeout=_BUILD_SECONDS)
        except (ChildDied, DeadlinePassed) as error:
            raise Unavailable(f"The installation of {requirements[0]} {error}.") from None
        finally:
            sandbox.renew()
    return folder / "bin" / "python"


def _is_ready(folder: Path) -> bool:
    return (folder / _FINISHED).exists() and (folder / "bin" / "python").exists()


def _build(folder: Path, requirements: Sequence[str], environment: Mapping[str, str]) -> None:
    from uv import find_uv_bin

    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_ready(folder):
            return
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted build left
        # Wheels alone, so that no package's build script runs.
        install = ["pip", "install", "--python", str(folder), "--only-binary", ":all:", *requirements]
        for step in (["venv", "--python", sys.executable, str(folder)], [*install, "numpy", "ml-dtypes"]):
            command = [find_uv_bin(), "--quiet", "--color=never", *step]
            done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            if done.returncode:
                shutil.rmtree(folder, ignore_errors=True)
                raise Unavailable(f"{requirements[0]} does not install: {' '.join(done.stderr.split())[:400]}")
        (folder / _FINISHED).touch()

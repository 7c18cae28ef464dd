"""NAME@latest in a schedule: the newest release of a runtime, looked up once for each run."""

import re
import subprocess
import sys
from functools import cache

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.targets import parse_target
from opverify.pipeline.targets.registry import definition_of, refuse_unless_allowed

LATEST = "latest"

_LOOK_UP_SECONDS = 120
_ANY_RELEASE = "999999.0"  # only NAME@* allows it


def with_latest_looked_up(suite: Suite) -> Suite:
    """Results then name the release, and a re-run gets the same one."""
    release_of = cache(latest_release)

    def pinned(text: str) -> str:
        spec = parse_target(text)
        if (spec.version or "").lower() != LATEST:
            return text
        _, colon, options = text.partition(":")
        return f"{spec.name}@{release_of(spec.name)}{colon}{options}"

    cases = [case.model_copy(update={"targets": tuple(map(pinned, case.targets))}) for case in suite.cases]
    return suite.model_copy(update={"targets": tuple(map(pinned, suite.targets)), "cases": tuple(cases)})


def latest_release(runtime: str) -> str:
    """The newest that installs on this Python, from the index that uv is set up to use."""
    from uv import find_uv_bin

    if not (packages := getattr(definition_of(runtime), "runtime_packages", ())):
        raise InvalidInput(f"{runtime} is no Python package, so it has no releases to follow. Leave @{LATEST} out.")
    _refuse_unless_it_may_follow(runtime)
    package = packages[0]
    choices = ["--no-deps", "--only-binary", ":all:", "--refresh", "--no-header", "--python", sys.executable]
    try:
        answer = subprocess.run(
            [find_uv_bin(), "pip", "compile", "-", *choices],
            input=package,
            capture_output=True,
            text=True,
            timeout=_LOOK_UP_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"The package index did not name the latest {package} in {_LOOK_UP_SECONDS} s.") from None
    if release := re.search(r"==(\S+)", answer.stdout):
        return release[1]
    raise Unavailable(f"Cannot look up the latest {package}: {' '.join(answer.stderr.split())}")


def _refuse_unless_it_may_follow(runtime: str) -> None:
    """Also while the latest is the installed one, so that this does not first show on the night of a release."""
    try:
        refuse_unless_allowed(parse_target(f"{runtime}@{_ANY_RELEASE}"))
    except InvalidInput:
        raise InvalidInput(
            f"To follow {runtime}@{LATEST}, the lab must be allowed to install its releases. "
            f'Put allowed_versions = ["{runtime}@*"] in the file that OPVERIFY_TARGETS_FILE names.'
        ) from None

"""How a submitted suite names a file. A device host reads these too, so nothing here needs the database."""

import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Self

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.store.artifacts import DIGEST

_REFERENCE = re.compile(rf"upload:(?P<digest>{DIGEST.pattern})/(?P<name>[^/]+)(?:/(?P<member>.+))?")
_HASH = re.compile(f"upload:{DIGEST.pattern}/")
_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True)
class Upload:
    digest: str
    name: str  # its suffix tells the format, and its stem names the case
    member: str | None = None  # a file or folder at the top of a zip file, which is unpacked around it

    @property
    def reference(self) -> str:
        """What stands in a suite where a path would."""
        return "/".join(filter(None, (f"upload:{self.digest}", self.name, self.member)))

    @property
    def own_name(self) -> str:
        """What its sender calls it."""
        return self.member or self.name

    @classmethod
    def parse(cls, reference: Path | str) -> Self:
        match = _REFERENCE.fullmatch(str(reference))
        if not match or any(part and part != plain_file_name(part) for part in match.group("name", "member")):
            raise InvalidInput(
                f'"{reference}" is not an upload, and a submitted suite cannot name files on the server. '
                'Send the file to POST /api/v1/uploads and write the "path" of the answer.'
            )
        return cls(match["digest"], match["name"], match["member"])


def without_hashes(text: str) -> str:
    """With each upload that it names called by its file's name."""
    return _HASH.sub("", text)


def plain_file_name(name: str) -> str:
    """Without folders, and without what would end a value in a target spec or disturb a terminal."""
    name = "".join(c if c.isprintable() and c != "," else "_" for c in PureWindowsPath("/", name).name).strip()
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        name = name[:25] + name[-25:]  # at most four bytes each
    return name if name.strip(".") else "upload"

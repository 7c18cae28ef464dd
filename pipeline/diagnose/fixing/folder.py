"""A fix's folder: the converted file, the changed source, and a page on both."""

import hashlib
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from opverify.pipeline.core.frozen import WEIGHTS_FILE
from opverify.pipeline.core.printable import printable
from opverify.pipeline.data.files import os_errors_reported
from opverify.pipeline.diagnose.fixing.workshop import Tried, with_options
from opverify.pipeline.diagnose.writing import file_name, templates
from opverify.pipeline.spec.fixes import Fix
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.targets import TargetSpec, spelled
from opverify.pipeline.targets.registry import REWRITTEN, options_of


@dataclass(frozen=True)
class Handover:
    """What is handed over for a conversion that passed."""

    tried: Tried
    spec: TargetSpec  # without the cure's options

    @property
    def source(self) -> str:
        return next(iter(self.tried.variant.graph.files)).replace("model", "source")

    @property
    def runs_a_file(self) -> bool:
        """Otherwise the target takes only sources, and nothing but the source can be verified and handed over."""
        return REWRITTEN not in options_of(self.spec.name)

    @property
    def files(self) -> Mapping[str, bytes]:
        """The one to ship is the first."""
        converted = self.tried.artifact.files if self.tried.artifact and self.runs_a_file else {}
        (_, source), *weights = self.tried.variant.graph.files.items()
        return {**converted, self.source: source, **dict(weights)}

    def spec_in(self, folder: Path) -> TargetSpec:
        file, remedies = str(folder / next(iter(self.files))), self.tried.cure.remedies
        kept = [each for each in remedies if each.setting or not self.runs_a_file]
        options = {key: value for each in kept for key, value in each.options.items()}
        if not self.runs_a_file:
            return with_options(self.spec, options | {REWRITTEN: file})
        spent = {key: "" for key in ("calibration",) if key in options_of(self.spec.name)}
        if WEIGHTS_FILE in self.files and self.files[next(iter(self.files))] == self.files[self.source]:
            return with_options(self.spec, options)  # the source itself, which is too large for `model=`
        return with_options(self.spec, options | spent | {"model": file})

    def spelled_in(self, folder: Path) -> str:
        name = "@".join(filter(None, (self.spec.name, self.spec.version)))
        return spelled(name, {key: text for key, text in self.spec_in(folder).options.items() if text})

    def place(self, parent: Path, result: Result) -> Path:
        """Its name ends in a hash, so that no other fix is written over."""
        digest = hashlib.sha256(repr((result.case_id, self.spelled_in(Path()))).encode())
        for content in self.files.values():
            digest.update(hashlib.sha256(content).digest())
        return parent / "-".join([file_name(result.case), file_name(self.spec.name), digest.hexdigest()[:8]])

    @contextmanager
    def on_trial(self, parent: Path) -> Iterator[Path]:
        """A hidden folder with its files, so that no file which failed its proof is ever found among the fixes."""
        with os_errors_reported("write", parent):
            parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(prefix=".unproven-", dir=parent)
        with scratch:
            self._write(Path(scratch.name), self.files)
            yield Path(scratch.name)

    def hand_over(self, fix: Fix, result: Result) -> None:
        graph = self.tried.variant.graph
        facts = {
            "fix": fix,
            "result": result,
            "files": list(self.files),
            "runs_a_file": self.runs_a_file,
            "spec": shlex.quote(self.spelled_in(Path())),
            "versions": result.environment.versions,
            "ports": {"Input": graph.inputs, "Output": graph.outputs},
            "format": graph.format,
        }
        page = printable(templates().get_template("fix.md.jinja").render(facts))
        self._write(Path(fix.folder), {**self.files, "README.md": page.encode()})

    @staticmethod
    def _write(folder: Path, files: Mapping[str, bytes]) -> None:
        with os_errors_reported("write", folder):
            folder.mkdir(exist_ok=True)
            for name, content in files.items():
                (folder / name).write_bytes(content)

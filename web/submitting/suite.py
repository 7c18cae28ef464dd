"""The form for a suite: built in, pasted or uploaded, with the files that it names."""

import shlex
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.ops.builtin import find_builtin_suite
from opverify.pipeline.report.commands import as_an_argument, from_standard_input
from opverify.pipeline.run.plan import located
from opverify.pipeline.spec.reading import parse_suite, read_suite
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.references import plain_file_name
from opverify.web.submitting.submission import Submission
from opverify.workers.periodic.nightly import with_smallest_cases


class SuiteSubmission(Submission):
    FILES = ("suite_file",)
    LISTS_OF_FILES = ("files",)
    NEEDS_TARGETS = False

    def read(self) -> Suite | None:
        form, suite = self.form, None
        with form.field("builtin" if form.text("builtin") else "suite_file" if form.upload("suite_file") else "suite"):
            suite = self._source()
        if suite and form.text("builtin"):
            self.format = suite.cases[0].format
        for entry in suite.cases if suite else ():
            with form.field("files"):
                located(entry, self.attached)
        return suite

    def command_for(self, suite: Suite) -> str:
        if self.form.text("builtin"):
            return f"opverify run {suite.name}"
        if file := self.form.upload("suite_file"):
            return shlex.join(["opverify", "run", as_an_argument(file.name)])
        return from_standard_input(self._pasted)

    def attached(self, path: Path) -> Path:
        """A browser sends a file without its folder, so files are known by their names, and a folder as NAME.zip."""
        if str(path).startswith("upload:"):
            return path
        name, files = plain_file_name(path.name), {each.name: each for each in self.form.uploads["files"]}
        if (other := self._paths.setdefault(name, path)) != path:
            raise InvalidInput(f"The suite has both {other} and {path}, but files go by their names. Rename one.")
        if name in files:
            return Path(files[name].reference)
        if f"{name}.zip" in files:
            return Path(replace(files[f"{name}.zip"], member=name).reference)
        raise InvalidInput(f'The suite names {path}. Add the file "{name}" here or, for a folder, "{name}.zip".')

    @cached_property
    def _paths(self) -> dict[str, Path]:
        return {}

    @property
    def _pasted(self) -> str:
        return self.form.typed.get("suite", "").replace("\r\n", "\n")

    def _source(self) -> Suite:
        if name := self.form.text("builtin"):
            return with_smallest_cases(self.lab.store, find_builtin_suite(name))
        if bool(file := self.form.upload("suite_file")) == bool(self._pasted.strip()):
            raise InvalidInput("A suite is pasted too. Keep one." if file else "Pick a suite, or paste or upload one.")
        if file:
            return read_suite(self.lab.store.artifacts.path_of(file.digest), called=Path(file.name))
        return parse_suite(self._pasted, "The suite")

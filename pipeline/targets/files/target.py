"""A target that can also run a file which the user has converted."""

import struct
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.targets.base import NO_OPTION, Artifact, Contents, Declaration, Interior, Target, coarsest
from opverify.pipeline.targets.binding import chosen_signature
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.files.rounding import added_rounding, possible_precisions

T = TypeVar("T")


@dataclass(frozen=True)
class FileTarget(Target):
    """It has the options `model` and `precision`."""

    takes_open_sizes = True

    # The options that were given, so that `precision=float32` can be told from the default.
    given: tuple[str, ...] = field(default=(), kw_only=True, metadata=NO_OPTION)

    @abstractmethod
    def supplied_files(self) -> Mapping[str, bytes]: ...

    @abstractmethod
    def read(self, files: Mapping[str, bytes]) -> Mapping[str, Entry]:
        """By signature, or under "" where there is none."""

    @property
    def goes_by_the_file(self) -> bool:
        """Whether the options leave the precision of a supplied file open."""
        return "precision" not in self.given

    @property
    def own_precisions(self) -> set[Precision]:
        """Each that may come back, whatever a supplied file holds."""
        return {self.declared_precision}

    @property
    def converts_beside_us(self) -> bool:
        return self.is_supplied or super().converts_beside_us  # a file is held against its source's graph

    @property
    def shows_inner_tensors(self) -> bool:
        """Our own float32 conversions are not read: a sweep makes thousands, and diagnosis slices their source."""
        return self.is_supplied or self.own_precisions != {"float32"}

    def accepts(self, format: str) -> bool:
        return self.is_supplied or super().accepts(format)

    def declaration(self) -> Declaration:
        precisions = self.own_precisions
        if not self.is_supplied:
            return Declaration(frozenset(precisions - {"float32"}))
        entries = self._entries(self.supplied_files())
        for entry in entries.values():
            precisions |= possible_precisions(entry.flow) if self.goes_by_the_file else set()
            precisions |= {"float16"} if entry.allows_float16 else set()
        inputs = {name: entry.bounded_inputs() for name, entry in entries.items()}
        return Declaration(frozenset(precisions - {"float32"}), inputs or {"": ()})

    def supplied_artifact(self, graph: FrozenGraph) -> Artifact:
        from opverify.pipeline.frontends.registry import format_of  # a bundle has no front ends

        files, contents, takes_state = self.supplied_files(), Contents(), False
        if entries := self._entries(files):
            if graph.one_of_several and graph.signature not in entries:
                way_out = "Name one that it has with --signature, or convert it with them all."
                raise InvalidInput(f'The converted file lacks the signature "{graph.signature}". {way_out}')
            entry = entries[chosen_signature(entries, graph.signature)]
            source = format_of(graph).front_end().thaw(graph).flow() if possible_precisions(entry.flow) else {}
            rounding = added_rounding(entry.flow, source)
            facts = entry.scales, entry.keeps_state, entry.allows_float16, entry.channels_first
            interior = _unless_damaged(entry.interior, Interior())
            contents = Contents(
                rounding.precision,
                rounding.found,
                *facts,
                interior=interior,
                random_ops=entry.random_ops,
            )
            own = len(graph.with_state_inside().inputs) + len(graph.unfed)
            takes_state = len(entry.inputs) >= max(len(graph.inputs), own + 1)  # as it does if we exported it
        graph = graph if takes_state else graph.with_state_inside()
        artifact = Artifact(
            files, graph.inputs, graph.outputs, True, graph.signature, graph.stateful, contents, graph.unfed
        )
        return self.adapted(artifact, graph, entry) if entries else artifact

    def adapted(self, artifact: Artifact, graph: FrozenGraph, entry: Entry) -> Artifact:
        """For a supplied file whose ports may not be laid out as its source's."""
        return artifact

    def described(self, artifact: Artifact) -> Artifact:
        if artifact.supplied or not self.shows_inner_tensors:
            return artifact
        try:
            entries = self._entries(artifact.files)
        except ImportError as error:  # another build's interpreter may have nothing but its runtime
            print(f"The file's inner tensors cannot be listed: {error}")
            return artifact
        interior = next((_unless_damaged(each.interior, Interior()) for each in entries.values()), Interior())
        return replace(artifact, contents=replace(artifact.contents, interior=interior))

    def left_in_float(self, files: Mapping[str, bytes]) -> bool:
        """For our own conversion. Converters quantise only some ops, and only weights of some size."""
        entries = self._entries(files) if self.declared_precision.startswith("int8") else {}
        found = (precision for each in entries.values() for precision in possible_precisions(each.flow))
        return bool(entries) and not any(precision.startswith("int8") for precision in found)

    def with_the_file(self, precision: Precision, artifact: Artifact) -> Precision:
        """What judges a run, given what the options and the device make of it."""
        return coarsest(precision, artifact.contents.precision) if self.goes_by_the_file else precision

    def file_notes(self, judged_as: Precision, artifact: Artifact, fed: Sequence[Port]) -> tuple[str, ...]:
        notes = []
        if (found := artifact.contents.found) and self.goes_by_the_file:
            notes.append(f"The file has {found}, and is judged as {judged_as}. precision=float32 holds it to float32.")
        elif found:
            notes.append(f"The file has {found}. It is judged as {judged_as}, as the options say.")
        if kept := ", ".join(f'"{port.name}"' for port in fed if port not in artifact.inputs):
            notes.append(f"The file also takes {kept}, which the case does not need. That was fed too.")
        return tuple(notes)

    def _entries(self, files: Mapping[str, bytes]) -> Mapping[str, Entry]:
        return _unless_damaged(lambda: self.read(files), {})


def _unless_damaged(read: Callable[[], T], otherwise: T) -> T:
    try:
        return read()
    except (struct.error, ValueError, LookupError, TypeError, AttributeError, StopIteration, ArithmeticError) as error:
        # Whether it is damaged is for its runtime to say. If it runs after all, float32 is the strictest.
        print(f"The file cannot be read: {error!r}")
        return otherwise

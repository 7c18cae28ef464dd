"""From the path that a user gave to a graph whose variables are constants."""

from dataclasses import replace
from pathlib import Path

from opverify.pipeline.core.archives import unpack_tar, unpack_zip
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.frontends.tensorflow.formats import Format, ModelFile
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.frontends.tensorflow.loaders.finding import find_model
from opverify.pipeline.frontends.tensorflow.loaders.graph_def import load_graph_def
from opverify.pipeline.frontends.tensorflow.loaders.meta_graph import load_checkpoint, load_saved_model
from opverify.pipeline.spec.cases import ModelCase

_UNPACKERS = {Format.ZIP: unpack_zip, Format.TAR: unpack_tar}
_MOST_NESTED = 2  # a .keras file is itself a zip, and may come in another


def load_model(case: ModelCase, scratch: Path) -> Model:
    """Read and freeze the case's model without running any part of it. `scratch` is an empty folder."""
    try:
        file = _unpacked(find_model(case.model), scratch)
        model = _load(file, case, scratch)
    except InvalidInput as error:
        # Users know a file inside an archive by the archive's name.
        message = str(error)
        for depth in range(_MOST_NESTED):
            message = message.replace(str(_unpacking_folder(scratch, depth)), str(case.model))
        raise InvalidInput(message) from None
    return replace(model, notes=file.notes + model.notes)


def _unpacking_folder(scratch: Path, depth: int) -> Path:
    return scratch / f"unpacked-{depth}"


def _unpacked(file: ModelFile, scratch: Path, depth: int = 0) -> ModelFile:
    if file.format not in _UNPACKERS:
        return file
    if depth == _MOST_NESTED:
        raise InvalidInput(f'"{file.path}" is an archive within archives. Unpack it and give the model inside.')
    folder = _unpacking_folder(scratch, depth)
    _UNPACKERS[file.format](file.path, folder)
    inner = find_model(folder)
    return _unpacked(replace(inner, notes=file.notes + inner.notes), scratch, depth + 1)


def _load(file: ModelFile, case: ModelCase, scratch: Path) -> Model:
    if file.format is Format.SAVED_MODEL:
        return load_saved_model(file, case, scratch)
    if file.format is Format.META_GRAPH:
        return load_checkpoint(file, case, scratch)
    if case.signature or case.tags:
        option, flag = ("signature", "--signature") if case.signature else ("tags", "--tag")
        raise InvalidInput(f'"{case.model}" is not a SavedModel, so it has no {option} to choose. Leave {flag} out.')
    if file.format is Format.GRAPH_DEF:
        return load_graph_def(file)

    from opverify.pipeline.frontends.tensorflow.loaders.keras_file import load_keras  # a GraphDef needs none of Keras

    return load_keras(file, case, scratch)

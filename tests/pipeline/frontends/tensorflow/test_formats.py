import io
import tarfile
import zipfile

import h5py
import pytest

from opverify.pipeline.frontends.tensorflow.formats import Format, ModelFile, identify, why_no_model

LICENCE = "# Licensed under the terms that follow.\n" * 300


def written(path, content):
    path.write_bytes(content)
    return path


def hdf5(**options):
    with h5py.File(content := io.BytesIO(), "w", **options) as file:
        file["weights"] = [1.0]
    return content.getvalue()


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", "{}")
    return content.getvalue()


@pytest.mark.parametrize(
    ("opening", "format_"),
    [
        ("node {", Format.GRAPH_DEF),
        ("versions: <", Format.GRAPH_DEF),
        ("saved_model_schema_version: 1", Format.SAVED_MODEL),
        ("meta_info_def\n{", Format.META_GRAPH),
    ],
)
@pytest.mark.parametrize("above", ["", "\n\n\n", "\ufeff", LICENCE], ids=["nothing", "blank", "mark", "licence"])
def test_text_is_of_the_message_that_has_its_first_field(tmp_path, above, opening, format_):
    path = written(tmp_path / "model", (above + opening).encode())
    assert identify(path) == ModelFile(format_, path, is_text=True)


@pytest.mark.parametrize("text", ["\n\n\nitem { id: 1 }", "\n#\nitem { id: 1 }", "\n/* labels */", "node count 3"])
def test_other_text_is_no_model(tmp_path, text):
    assert identify(written(tmp_path / "labels.pbtxt", text.encode())) is None


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt"])
@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_text_in_another_encoding_is_told_to_be_utf_8(tmp_path, name, encoding):
    path = written(tmp_path / name, "# \N{COPYRIGHT SIGN} us\nnode {}".encode(encoding))
    assert identify(path) is None
    assert "UTF-8" in why_no_model(path)


def test_hdf5_may_have_a_user_block(tmp_path):
    assert identify(written(tmp_path / "model", hdf5(userblock_size=512))).format is Format.KERAS_HDF5


@pytest.mark.parametrize(("content", "format_"), [(zipped, Format.ZIP), (hdf5, Format.KERAS_HDF5)])
def test_a_truncated_file_keeps_its_format_so_that_a_folder_does_not_pass_it_over(tmp_path, content, format_):
    assert identify(written(tmp_path / "model", content()[:30])).format is format_


@pytest.mark.parametrize("content", [zipped, hdf5])
@pytest.mark.parametrize("name", ["model", "node", "library/model"])
def test_a_plain_tar_is_not_taken_for_what_it_holds(tmp_path, name, content):
    with tarfile.open(tmp_path / "packed", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(written(tmp_path / "member", content()), name)
    assert identify(tmp_path / "packed").format is Format.TAR

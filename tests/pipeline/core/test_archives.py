import io
import stat
import tarfile
import zipfile

import pytest

from opverify.pipeline.core import limits
from opverify.pipeline.core.archives import unpack_tar, unpack_zip
from opverify.pipeline.core.errors import InvalidInput


def unpack_as_zip(folder, members):
    with zipfile.ZipFile(folder / "archive", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    unpack_zip(folder / "archive", folder / "out")


def unpack_as_tar(folder, members):
    with tarfile.open(folder / "archive", "w:gz") as archive:
        for name, content in members.items():
            info = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    unpack_tar(folder / "archive", folder / "out")


both = pytest.mark.parametrize("unpack", [unpack_as_zip, unpack_as_tar])


@both
def test_members_land_in_their_folders_whichever_separator_they_have(tmp_path, unpack):
    unpack(tmp_path, {"./a/one": b"1", "a\\two": b"2"})
    assert {path.name: path.read_bytes() for path in (tmp_path / "out/a").iterdir()} == {"one": b"1", "two": b"2"}


@both
@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "{tmp}/escaped", "C:\\escaped"])
def test_a_member_that_escapes_is_refused_before_anything_is_written(tmp_path, unpack, name):
    with pytest.raises(InvalidInput, match="outside its folder"):
        unpack(tmp_path, {"fine": b"1", name.format(tmp=tmp_path): b"2"})
    assert [path.name for path in tmp_path.iterdir()] == ["archive"]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_a_link_in_a_tar_is_refused(tmp_path, kind):
    link = tarfile.TarInfo("link")
    link.type, link.linkname = kind, "fine"
    with pytest.raises(InvalidInput, match="is a link"):
        unpack_as_tar(tmp_path, {"fine": b"1", link: b""})


def test_a_link_in_a_zip_is_refused(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(InvalidInput, match="is a link"):
        unpack_as_zip(tmp_path, {link: b"fine"})


@both
@pytest.mark.parametrize(("limit", "value"), [("UNPACKED_BYTES", 2999), ("ARCHIVE_MEMBERS", 2)])
def test_an_archive_past_a_limit_is_refused_before_anything_is_written(tmp_path, monkeypatch, unpack, limit, value):
    members = dict.fromkeys("abc", bytes(1000))
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InvalidInput, match="the limit"):
        unpack(tmp_path, members)
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(limits, limit, value + 1)
    unpack(tmp_path, members)
    assert len(list((tmp_path / "out").iterdir())) == 3


def test_a_huge_tar_header_is_not_read(tmp_path):
    with pytest.raises(InvalidInput, match="header claims"):
        unpack_as_tar(tmp_path, {"fine": b"1", "n" * (2 << 20): b""})


@pytest.mark.parametrize(("pack", "unpack"), [(unpack_as_zip, unpack_zip), (unpack_as_tar, unpack_tar)])
def test_a_truncated_archive_is_explained(tmp_path, pack, unpack):
    pack(tmp_path, {"a": bytes(range(256)) * 100})
    (tmp_path / "cut").write_bytes((tmp_path / "archive").read_bytes()[:200])
    with pytest.raises(InvalidInput, match="truncated or damaged"):
        unpack(tmp_path / "cut", tmp_path / "again")

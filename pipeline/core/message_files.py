"""A message and its shelves as one file or one member of an archive, written and read a piece at a time.

One without shelves is just the codec's bytes. One with them has a head, the size of each part, the parts, and a CRC-32.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from opverify.pipeline.core.codec import Unreadable
from opverify.pipeline.core.limits import UNPACKED_BYTES
from opverify.pipeline.core.nameless import NamelessFile
from opverify.pipeline.core.shelves import Message

_MAGIC = b"opv\x02"  # to a reader that knows no shelves, the codec's next version
_NUMBER = struct.Struct("<Q")
_PIECE_BYTES = 1 << 20


def write_message(message: Message, stream: IO[bytes]) -> None:
    if not message.files:
        stream.write(message.data)
        return
    stream.write(_MAGIC)
    checksum = 0
    for piece in _pieces(message):
        checksum = zlib.crc32(piece, checksum)
        stream.write(piece)
    stream.write(_NUMBER.pack(checksum))


def _pieces(message: Message) -> Iterator[bytes]:
    yield from (_NUMBER.pack(len(message.files)), _NUMBER.pack(len(message.data)), message.data)
    for file in message.files:
        yield _NUMBER.pack(file.size)
        yield from file.pieces()


def read_message(stream: IO[bytes]) -> Message:
    """Its shelves are copied, so that the stream may go."""
    if stream.read(len(_MAGIC)) != _MAGIC:
        stream.seek(0)
        return Message(stream.read())
    checksum = 0

    def take(size: int) -> bytes:
        nonlocal checksum
        if size > UNPACKED_BYTES or len(piece := stream.read(size)) < size:
            raise Unreadable("is damaged")
        checksum = zlib.crc32(piece, checksum)
        return piece

    def number() -> int:
        return int(_NUMBER.unpack(take(_NUMBER.size))[0])

    count, data, files = number(), take(number()), []
    for _ in range(count):
        files.append(file := NamelessFile.new())
        for left in range(number(), 0, -_PIECE_BYTES):
            file.append(take(min(left, _PIECE_BYTES)))
    if stream.read(_NUMBER.size + 1) != _NUMBER.pack(checksum):
        raise Unreadable("is damaged")
    return Message(data, tuple(files))


def write_member(archive: zipfile.ZipFile, name: str, message: Message) -> None:
    with archive.open(name, "w", force_zip64=True) as member:
        write_message(message, member)


def read_member(archive: zipfile.ZipFile, name: str) -> Message:
    with archive.open(name) as member:
        return read_message(member)


def is_past_the_limit(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    """Shelves have none, since they go to a disk and not into memory."""
    if member.file_size <= UNPACKED_BYTES:
        return False
    with archive.open(member) as stream:
        return stream.read(len(_MAGIC)) != _MAGIC

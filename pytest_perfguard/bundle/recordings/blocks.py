"""The file of a recording: a header, and then blocks of values that are written and read one at a time.

docs/recordings.md gives the format.
"""

import codecs
import hashlib
import io
import json
import os
import struct
import zlib
from collections.abc import Mapping
from typing import IO, Any, NamedTuple, cast

from ...arrays.libraries import Array, expect
from ...redaction import Secrets
from ..allowance import Allowance
from ..array_files import read_array
from ..decoding import Decoder, Lookup
from ..encoding import Encoder
from ..file_names import WORTH_SHARING
from ..hiding import LookedUp, RefusingSecrets, refuse_secrets_in
from ..refusals import exactly
from ..staging import Fill

FORMAT = 1
_MAGIC = b"perfguard recording\0"  # The zero byte tells git that this is no text.
_HEADER = struct.Struct(f"<{len(_MAGIC)}sI32s")  # These are the magic, the format and the digest of all that follows.
_BLOCK = struct.Struct("<QQ")  # These are the sizes of its arrays and of its tree.
_LFS_POINTER = b"version https://git-lfs"
_LARGEST_TREE = 2**28
_SLAB_BYTES = 2**20
FIRST_BLOCK = _HEADER.size


class UnreadableError(Exception):
    """Its text ends the sentence "The recording ...", and may give a remedy other than recording again."""


def size_of_file(file: io.BufferedIOBase) -> int:
    return file.seek(0, os.SEEK_END)


def _digest(file: io.BufferedIOBase, start: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(start)
    while slab := file.read(_SLAB_BYTES):
        digest.update(slab)
    return digest.digest()


def verify(file: io.BufferedIOBase) -> None:
    file.seek(0)
    header = file.read(_HEADER.size)
    if header.removeprefix(codecs.BOM_UTF8).startswith(_LFS_POINTER):
        raise UnreadableError("is a Git LFS pointer in place of the data, which `git lfs pull` fetches")
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        raise UnreadableError("is damaged: it does not begin as a recording does")
    _, version, digest = _HEADER.unpack(header)
    if version > FORMAT:
        raise UnreadableError(f"has format {version}, and this release reads up to {FORMAT}; a newer one reads it")
    if not version or digest != _digest(file, FIRST_BLOCK):
        raise UnreadableError("is damaged: it was cut short or changed, as by a conversion of line ends")


class BlockWriter:
    """Equal arrays are stored once: small ones in each block, and large ones in the whole file."""

    files: tuple[str, ...] = ()  # The names that the encoder proposes are not used, so none is taken.

    def __init__(self, file: io.BufferedIOBase) -> None:
        self.secrets, self._file = Secrets(), file
        self._small: dict[bytes, int] = {}
        self._large: dict[bytes, int] = {}
        self._arrays = 0
        file.write(bytes(_HEADER.size))

    def write(self, name: str, size: int, fill: Fill) -> str:
        file = self._file
        start = size_of_file(file)
        fill(cast(IO[bytes], RefusingSecrets(cast(IO[bytes], file), self.secrets)))
        length = file.tell() - start
        known = self._small if length < WORTH_SHARING else self._large
        if (first := known.setdefault(_digest(file, start), start)) != start:
            file.truncate(start)
        self._arrays += 1
        return f"{first} {length} {self._arrays}"  # Equal bytes need not be one array, so each gets a number.

    def add(self, values: Mapping[str, object]) -> None:
        file, self._small, self._arrays = self._file, {}, 0
        start = size_of_file(file)
        file.write(bytes(_BLOCK.size))
        tree = Encoder(self, "").encode(values)
        text = json.dumps({"values": tree, "secrets": self.secrets.marks_used()}, separators=(",", ":")).encode()
        refuse_secrets_in(text, self.secrets)
        arrays, packed = size_of_file(file) - start - _BLOCK.size, zlib.compress(text)
        file.write(packed)
        file.seek(start)
        file.write(_BLOCK.pack(arrays, len(packed)))

    def finish(self) -> None:
        header = _HEADER.pack(_MAGIC, FORMAT, _digest(self._file, FIRST_BLOCK))
        self._file.seek(0)
        self._file.write(header)


class Block(NamedTuple):
    """The place of a block's tree, with which the block ends."""

    start: int
    end: int


def block_at(file: io.BufferedIOBase, offset: int) -> Block | None:
    """Give None at the end of the file."""
    if offset == (size := size_of_file(file)):
        return None
    file.seek(offset)
    arrays, tree = _BLOCK.unpack(file.read(_BLOCK.size))
    block = Block(offset + _BLOCK.size + arrays, offset + _BLOCK.size + arrays + tree)
    expect(block.end <= size, "a block that ends inside the file")
    return block


def read_block(
    file: io.BufferedIOBase, block: Block, lookup: Lookup, environment: Mapping[str, str]
) -> tuple[dict[str, Any], list[str]]:
    """Give its values, and the variables whose secrets it needs and ``environment`` lacks."""
    allowance = Allowance(size_of_file(file), "one case of a recording of this size may use")

    def read(name: str, allowance: Allowance) -> Array:
        start, length, _ = map(int, name.split())
        expect(FIRST_BLOCK <= start <= start + length <= block.start, "an array that lies before its tree")
        allowance.spend(length, "its arrays")
        file.seek(start)
        return read_array(file, length, allowance)

    file.seek(block.start)
    stored = allowance.parse_json(zlib.decompressobj().decompress(file.read(block.end - block.start), _LARGEST_TREE))
    secrets = LookedUp.of(exactly(dict, stored["secrets"]), environment)
    decoder = Decoder(read, lookup, allowance=allowance, reveal=secrets.reveal or None)
    return exactly(dict, decoder.decode(stored["values"])), secrets.unset
